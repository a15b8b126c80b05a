# mypy: allow-untyped-defs
"""The filter's and the smoother's passes. Covariances do not depend on the data, so they have passes of their own.

Vectors are rows. Arguments are tables of matrices (see `matrix`), indexed by sequence and step. Step t
finds its gains at `slots[t]`: once a fixed model has settled, all later steps share one slot.

    F, H, Q, R   transition, observation, process noise, measurement noise
    P, C         covariance before and after a step's measurement
    W, G         inverse of the innovation's covariance H P H' + R, and the transposed gain W H P
    pull         smoothed mean = filtered mean + pull C     (the Bryson–Frazier form, which never inverts P)
    curvature    smoothed covariance = C - C curvature C
"""

import math

from imunet.ops.cpu.kalman.matrix import at, where_measured, zeros
from imunet.ops.cpu.runtime import kernel

LOG_2PI = math.log(2 * math.pi)
SETTLED = 1e-13  # relative change in a covariance that counts as none
DIFFUSE = 1e9  # a variance this many times a channel's noise leaves an update about seven digits


def inlined(function):
    return kernel(function, inline="always")


@inlined
def symmetric(x):
    return 0.5 * (x + x.T)


@inlined
def identity(like):
    x = zeros(like)
    for i in range(x.columns):
        x[i, i] = 1.0
    return x


@inlined
def negligible(change, scale):
    """Whether a change in a positive semi-definite matrix is lost beside its diagonal."""
    small = True
    for i in range(scale.columns):
        for j in range(i + 1):
            small &= change[i, j] ** 2 <= SETTLED**2 * abs(scale[i, i] * scale[j, j])
        if not small:
            break
    return small


@kernel
def filter_covariances(y, Fs, Hs, Qs, Rs, P0, lengths, slots, Cs, Gs, Ws, normalizers):
    """Fill `slots` and, for each slot, C, G, W and the log of the innovation density's constant.

    Returns the most slots that a sequence took, and whether an innovation's variance ever swamped its noise.
    """
    fixed = max(Fs.shape[1], Hs.shape[1], Qs.shape[1], Rs.shape[1]) == 1
    F, H, C = zeros(Fs), zeros(Hs), zeros(Fs)
    Ft, Ht, memory = zeros(F), zeros(H.T), zeros(F)
    R, unit, used, suspect = zeros(Rs), identity(Rs), 1, False
    for b in range(slots.shape[0]):
        slot, steady, settled = -1, False, False
        for t in range(lengths[b]):
            now, before = at(y, b, t), at(y, b, max(t - 1, 0))
            repeats = fixed and t > 0
            for i in range(now.columns):
                repeats &= math.isnan(now[0, i]) == math.isnan(before[0, i])
            if repeats and settled:
                slots[b, t] = slot
                continue
            slot += 1
            slots[b, t] = slot
            if t < Fs.shape[1]:
                F[:] = at(Fs, b, t)
                Ft[:] = F.T
            if t < Hs.shape[1]:
                H[:] = at(Hs, b, t)
                Ht[:] = H.T
            if t < Rs.shape[1]:
                R[:] = symmetric(at(Rs, b, t))
            P = symmetric(F @ C @ Ft + at(Qs, b, t))
            if t == 0:
                P[:] = symmetric(at(P0, b, 0))
            HP = H @ P
            S = HP @ Ht + R

            # Elimination turns Z into the inverse of S's Cholesky factor, over the channels that are there.
            Z = 1.0 * unit
            normalizer, product = 0.0, 1.0
            for i in range(S.columns):
                if math.isnan(now[0, i]):
                    Z[i][:] = zeros(now)
                    continue
                suspect |= S[i, i] > DIFFUSE * R[i, i]
                inverse = 1.0 / S[i, i]
                for j in range(i + 1, S.columns):
                    share = S[i, j] * inverse
                    S[j][:] = S[j] - share * S[i]
                    Z[j][:] = Z[j] - share * Z[i]
                Z[i][:] = math.sqrt(inverse) * Z[i]
                normalizer -= LOG_2PI
                product *= inverse
                if not 1e-100 < product < 1e100:
                    normalizer, product = normalizer + math.log(product), 1.0
            U = Z @ HP
            G, updated = Z.T @ U, P - U.T @ U

            # Standing still is not enough: the gradient is right only once the start is forgotten too.
            was_steady, steady, settled = steady, repeats and negligible(updated - C, updated), False
            if steady:
                if not was_steady:
                    memory[:] = P
                closed_loop = F - G.T @ (H @ F)
                memory[:] = closed_loop @ memory @ closed_loop.T
                settled = negligible(memory, P)
            C[:] = updated
            at(Cs, b, slot)[:] = updated
            at(Gs, b, slot)[:] = G
            at(Ws, b, slot)[:] = Z.T @ Z
            normalizers[b, slot] = 0.5 * (normalizer + math.log(product))
        used = max(used, slot + 1)
    return used, suspect


@kernel
def spoilt_steps(y, Fs, Hs, Qs, Rs, P0, lengths, slots, Cs):
    """The steps up to the last at which the prior, and not the process noise, lets rounding hide a channel's noise."""
    spoilt = 0
    for b in range(slots.shape[0]):
        prior, widest, swamped = at(P0, b, 0), 0.0, False
        for j in range(prior.columns):
            widest = max(widest, prior[j, j])
        for t in range(lengths[b]):
            if t == 0 or slots[b, t] != slots[b, t - 1]:
                F, H, R = at(Fs, b, t), at(Hs, b, t), at(Rs, b, t)
                inherited = F @ at(Cs, b, max(slots[b, t] - 1, 0)) @ F.T
                if t == 0:  # a later chunk's prior holds one step's noise
                    inherited[:] = prior - at(Qs, b, 1)
                swamped = False
                for i in range(R.columns):
                    spread = 0.0
                    for j in range(H.columns):
                        spread += H[i, j] * H[i, j] * min(inherited[j, j], widest)
                    swamped |= not (spread <= DIFFUSE * R[i, i] or math.isnan(at(y, b, t)[0, i]))
            if swamped:
                spoilt = max(spoilt, t + 1)
    return spoilt


@kernel
def filter_means(y, Fs, Hs, controls, m0, lengths, slots, Gs, Ws, normalizers, innovations, means, log_likelihoods):
    """Fill the innovations (0 where missing), the filtered means and the log-likelihoods."""
    Ft, Ht, mean = zeros(Fs), zeros(zeros(Hs).T), zeros(m0)
    for b in range(y.shape[0]):
        group = min(b, slots.shape[0] - 1)
        total = 0.0
        for t in range(lengths[b]):
            if t < Fs.shape[1]:
                Ft[:] = at(Fs, b, t).T
            if t < Hs.shape[1]:
                Ht[:] = at(Hs, b, t).T
            predicted = mean @ Ft + at(controls, b, t)
            if t == 0:
                predicted[:] = at(m0, b, 0)
            slot = slots[group, t]
            innovation = where_measured(at(y, b, t), at(y, b, t) - predicted @ Ht)
            mean[:] = predicted + innovation @ at(Gs, b, slot)
            total += normalizers[group, slot] - 0.5 * (innovation @ at(Ws, b, slot) @ innovation.T)[0, 0]
            at(innovations, b, t)[:] = innovation
            at(means, b, t)[:] = mean
        log_likelihoods[b] = total


@kernel
def smooth_means(Fs, Hs, lengths, slots, Cs, Gs, Ws, innovations, filtered, pulls, means):
    """Fill the pulls and the smoothed means."""
    F, H, K = zeros(Fs), zeros(Hs), zeros(zeros(Gs).T)
    for b in range(means.shape[0]):
        pull, slot = zeros(pulls), -1
        for t in range(lengths[b] - 1, -1, -1):
            later, slot = slot, slots[min(b, slots.shape[0] - 1), t]
            if slot != later:
                F[:] = at(Fs, b, t)
                H[:] = at(Hs, b, t)
                K[:] = at(Gs, b, slot).T
            at(pulls, b, t)[:] = pull
            at(means, b, t)[:] = at(filtered, b, t) + pull @ at(Cs, b, slot)
            residual = at(innovations, b, t) @ at(Ws, b, slot) - pull @ K
            pull[:] = (pull + residual @ H) @ F


@kernel
def smooth_covariances(Fs, Hs, lengths, slots, Cs, Gs, Ws, curvatures, covariances):
    """Fill the curvatures and the smoothed covariances.

    Returns the least share of a filtered variance at step 0 that the smoothed one keeps.
    """
    smoothed, least_share = zeros(Fs), 1.0
    for b in range(slots.shape[0]):
        curvature, slot, settled = zeros(Fs), -1, False
        for t in range(lengths[b] - 1, -1, -1):
            later, slot = slot, slots[b, t]
            at(curvatures, b, t)[:] = curvature
            if slot != later or not settled:
                F, C = at(Fs, b, t), at(Cs, b, slot)
                smoothed[:] = symmetric(C - C @ curvature @ C)
                HF = at(Hs, b, t) @ F
                closed_loop = F - at(Gs, b, slot).T @ HF
                earlier = HF.T @ (at(Ws, b, slot) @ HF) + closed_loop.T @ (curvature @ closed_loop)
                settled = slot == later and negligible(earlier - curvature, earlier)
                curvature[:] = earlier
            at(covariances, b, t)[:] = smoothed
        for i in range(smoothed.columns if lengths[b] else 0):
            filtered = at(Cs, b, 0)[i, i]
            if filtered > 0:
                least_share = min(least_share, smoothed[i, i] / filtered)
    return least_share


@kernel
def spread_covariances(lengths, slots, Cs, covariances):
    """Fill the filtered covariances."""
    for b in range(slots.shape[0]):
        for t in range(lengths[b]):
            at(covariances, b, t)[:] = at(Cs, b, slots[b, t])
