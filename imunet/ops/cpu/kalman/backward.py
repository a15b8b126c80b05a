# mypy: allow-untyped-defs
"""The passes of `forward` in reverse mode, in the order in which they run. Its notation holds here.

`dX` is the gradient of X, and each pass adds to it. The passes over means gather, slot by slot, the gradients of
C, of B = H P, of S = H P H' + R (as it acts through W alone) and of the normalizer. `filter_covariances` then
takes those back to the model, once for all the sequences that share them.
"""

from functools import partial

from imunet.ops.cpu.kalman.tables import at, identity, stacked, symmetric, unstack, zeros
from imunet.ops.cpu.runtime import kernel


@partial(kernel, inline="always")
def add(table, i, j, value):
    total = at(table, i, j)
    total += value


@kernel
def smooth_means(Fs, Hs, lengths, slots, Cs, Gs, Ws, innovations, pulls, dmeans, dinnovations, dCs, dBs, dSs, dFs, dHs):
    Ft, Ht, K = zeros(Fs), zeros(zeros(Hs).T), zeros(zeros(Gs).T)
    for b in range(innovations.shape[0]):
        dpull, slot = zeros(pulls), -1
        for t in range(lengths[b]):
            earlier, slot = slot, slots[min(b, slots.shape[0] - 1), t]
            G, W, pull, dmean = at(Gs, b, slot), at(Ws, b, slot), at(pulls, b, t), at(dmeans, b, t)
            if t < Fs.shape[1]:
                Ft[:] = at(Fs, b, t).T
            if t < Hs.shape[1]:
                Ht[:] = at(Hs, b, t).T
            if slot != earlier:
                K[:] = G.T
            weighted = at(innovations, b, t) @ W
            residual = weighted - pull @ K
            dprior = dpull @ Ft
            dresidual = dprior @ Ht
            dinnovation = dresidual @ W
            add(dFs, b, t, (pull + residual @ at(Hs, b, t)).T @ dpull)
            add(dHs, b, t, residual.T @ dprior)
            add(dSs, b, slot, (-1.0 * weighted).T @ dinnovation)
            add(dBs, b, slot, (-1.0 * dinnovation).T @ pull)
            add(dCs, b, slot, pull.T @ dmean)
            at(dinnovations, b, t)[:] = dinnovation
            dpull[:] = dprior - dresidual @ G + dmean @ at(Cs, b, slot)


@kernel
def smooth_covariances(Fs, Hs, lengths, slots, Cs, Gs, Ws, curvatures, dcovariances, dCs, dBs, dSs, dFs, dHs):
    unit = identity(Fs)
    for b in range(slots.shape[0]):
        dcurvature = zeros(Fs)
        for t in range(lengths[b]):
            slot = slots[b, t]
            F, H, C, G, curvature = at(Fs, b, t), at(Hs, b, t), at(Cs, b, slot), at(Gs, b, slot), at(curvatures, b, t)
            WH, A = at(Ws, b, slot) @ H, unit - G.T @ H
            bent, carried = curvature @ A, F @ dcurvature
            dprior = carried @ F.T
            dA, dsmoothed = 2.0 * (bent @ dprior), symmetric(at(dcovariances, b, t))
            add(dFs, b, t, 2.0 * ((H.T @ WH + A.T @ bent) @ carried))
            add(dHs, b, t, 2.0 * (WH @ dprior) - G @ dA)
            add(dSs, b, slot, -1.0 * (WH @ dprior @ WH.T))
            add(dBs, b, slot, -1.0 * (WH @ dA.T))
            add(dCs, b, slot, dsmoothed - 2.0 * (dsmoothed @ C @ curvature))
            dcurvature[:] = symmetric(A @ dprior @ A.T - C @ dsmoothed @ C)


@kernel
def spread_covariances(lengths, slots, dcovariances, dCs):
    for b in range(slots.shape[0]):
        for t in range(lengths[b]):
            add(dCs, b, slots[b, t], at(dcovariances, b, t))


@kernel
def filter_means(
    team, Fs, Hs, lengths, slots, Gs, Ws, innovations, means, dmeans, dlog_likelihoods, dinnovations,
    dBs, dSs, dnormalizers, dy, dFs, dHs, dcontrols, dm0,
):  # fmt: skip
    F, H, G, K, W = zeros(Fs), zeros(Hs), zeros(Gs), zeros(zeros(Gs).T), zeros(Ws)
    carried = stacked(means, 0, 0, zeros(team))
    for b in range(0, innovations.shape[0], carried.rows):
        group, members, slot = min(b, slots.shape[0] - 1), min(carried.rows, innovations.shape[0] - b), -1
        carried[:] = zeros(carried)
        for t in range(lengths[b] - 1, -1, -1):
            later, slot = slot, slots[group, t]
            if slot != later:
                F[:] = at(Fs, b, t)
                H[:] = at(Hs, b, t)
                G[:] = at(Gs, b, slot)
                K[:] = G.T
                W[:] = at(Ws, b, slot)
            innovation = stacked(innovations, b, t, carried)
            weighted = innovation @ W
            dmean, dinnovation, pulled = zeros(carried), zeros(innovation), zeros(innovation)
            for i in range(members):  # the other rows stay 0, and add nothing
                dmean[i][:] = carried[i] + at(dmeans, b + i, t)
                pulled[i][:] = dlog_likelihoods[b + i] * weighted[i]
                dinnovation[i][:] = at(dinnovations, b + i, t) - pulled[i]
                dnormalizers[group, slot] += dlog_likelihoods[b + i]
            dinnovation += dmean @ K
            dpredicted = dmean - dinnovation @ H
            unstack(dy, b, t, dinnovation)
            add(dHs, b, t, dinnovation.T @ (innovation @ G - stacked(means, b, t, carried)))
            add(dBs, b, slot, weighted.T @ dmean)
            add(dSs, b, slot, weighted.T @ (0.5 * pulled))
            for i in range(members):
                add(dcontrols if t else dm0, b + i, t, dpredicted[i])
            if t > 0:
                add(dFs, b, t, dpredicted.T @ stacked(means, b, t - 1, carried))
                carried[:] = dpredicted @ F


@kernel
def filter_covariances(
    Fs, Hs, lengths, slots, Cs, Gs, Ws, Qs, P0, dCs, dBs, dSs, dnormalizers, dFs, dHs, dQs, dRs, dP0
):
    for b in range(slots.shape[0]):
        carried = zeros(Fs)
        for t in range(lengths[b] - 1, -1, -1):
            slot = slots[b, t]
            if t > 0 and slots[b, t - 1] == slot:
                continue
            F, H, G = at(Fs, b, t), at(Hs, b, t), at(Gs, b, slot)
            FC = F @ at(Cs, b, max(slot - 1, 0))
            P = FC @ F.T + symmetric(at(Qs, b, t))
            if t == 0:
                P[:] = symmetric(at(P0, b, 0))
            dC = symmetric(carried + at(dCs, b, slot))
            GdC = G @ dC
            rest = GdC - at(dBs, b, slot)
            dS = symmetric(at(dSs, b, slot) + rest @ G.T) - 0.5 * dnormalizers[b, slot] * at(Ws, b, slot)
            dSH = dS @ H
            dB = dSH - rest - GdC
            dP = dC + symmetric(H.T @ dB)
            add(dRs, b, t, dS)
            add(dHs, b, t, (dB + dSH) @ P)
            if t == 0:
                add(dP0, b, 0, dP)
            else:
                add(dQs, b, t, dP)
                add(dFs, b, t, 2.0 * (dP @ FC))
                carried[:] = F.T @ (dP @ F)
