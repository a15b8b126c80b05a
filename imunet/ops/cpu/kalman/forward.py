# mypy: allow-untyped-defs
"""The filter's and the smoother's passes. Covariances do not depend on the data, so they have passes of their own.

Vectors are rows. Arguments are tables of matrices (see `tables`), indexed by sequence and step. Step t
finds its gains at `slots[t]`: once a fixed model has settled, all later steps share one slot.

    F, H, Q, R   transition, observation, process noise, measurement noise
    P, C         covariance before and after a step's measurement
    W, G         inverse of the innovation's covariance H P H' + R, and the transposed gain W H P
    pull         smoothed mean = filtered mean + pull C     (the Bryson–Frazier form, which never inverts P)
    curvature    smoothed covariance = C - C curvature C
    team         a table whose matrix has a row for each sequence that a pass over means takes at once. Several must
                 share their gains, their F and H, and their length.
    resumes      whether m0 and P0 are the filtered state before step 0, instead of its prior
"""

import math

from imunet.ops.cpu.kalman.covariance import negligible, whitener
from imunet.ops.cpu.kalman.tables import at, diagonal, dot, measured, stacked, symmetric, unstack, where_measured, zeros
from imunet.ops.cpu.runtime import kernel
from imunet.ops.reference.kalman.limits import SWAMPED

PEAK_DENSITY = 1 / math.sqrt(2 * math.pi)  # of a standard normal
SETTLED = 1e-13  # relative change in a covariance that counts as none


@kernel
def filter_covariances(
    y, Fs, Hs, Qs, Rs, P0, lengths, slots, Cs, Gs, Ws, normalizers, resumes, for_gradient, tolerance
):
    """Fill `slots` and, for each slot, C, G and W. `normalizers` are each sequence's log-likelihood at no innovation.

    Returns the most slots that a sequence took, and the steps up to the last at which a variance swamped a noise.
    """
    fixed = max(Fs.shape[1], Hs.shape[1], Qs.shape[1], Rs.shape[1]) == 1
    F, H, C = zeros(Fs), zeros(Hs), zeros(Fs)
    Ft, Ht, memory = zeros(F), zeros(H.T), zeros(F)
    R, used, spoilt = zeros(Rs), 1, 0
    for b in range(slots.shape[0]):
        slot, seen, steady, settled = -1, 0, False, False
        total, product, settled_term = 0.0, 1.0, 0.0
        C[:] = symmetric(at(P0, b, 0))
        for t in range(lengths[b]):
            seen_before, seen = seen, measured(at(y, b, t))
            repeats = fixed and t > 0 and seen == seen_before
            if repeats and settled:
                slots[b, t] = slot
                total += settled_term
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
            if t == 0 and not resumes:
                P[:] = C
            HP = H @ P
            Z, reach = whitener(HP @ Ht + R, seen), diagonal(P) @ (Ht * Ht)
            U = Z @ HP
            G, updated = Z.T @ U, P - U.T @ U
            swamped = False
            for i in range(Z.columns):
                if seen >> i & 1:
                    swamped |= not abs(reach[0, i]) <= SWAMPED * R[i, i]
                    product *= PEAK_DENSITY * Z[i, i]
                    if not 1e-100 < product < 1e100:  # a logarithm at each step would take a tenth of the time
                        total, product = total + math.log(product), 1.0
            if swamped:
                spoilt = max(spoilt, t + 1)

            was_steady, steady = steady, repeats and not swamped and negligible(updated - C, updated, tolerance)
            settled = steady
            if steady and for_gradient:  # which is right only once the start is forgotten too
                if not was_steady:
                    memory[:] = P
                closed_loop = F - G.T @ (H @ F)
                memory[:] = closed_loop @ memory @ closed_loop.T
                settled = negligible(memory, P, SETTLED)
            if settled:
                settled_term = 0.0
                for i in range(Z.columns):
                    settled_term += math.log(PEAK_DENSITY * Z[i, i]) if seen >> i & 1 else 0.0
            C[:] = updated
            at(Cs, b, slot)[:] = updated
            at(Gs, b, slot)[:] = G
            at(Ws, b, slot)[:] = Z.T @ Z
        normalizers[b] = total + math.log(product)
        used = max(used, slot + 1)
    return used, spoilt


@kernel
def filter_means(
    team, y, Fs, Hs, controls, m0, lengths, slots, Gs, Ws, normalizers, resumes, innovations, means, last, totals
):
    """Fill the innovations (0 where missing), the filtered means and the `last` one, and add to the log-likelihoods."""
    Ft, Ht, G, W, total = zeros(Fs), zeros(zeros(Hs).T), zeros(Gs), zeros(Ws), zeros(team)
    mean = stacked(m0, 0, 0, total)
    control, squares = zeros(mean), zeros(stacked(y, 0, 0, mean))
    for b in range(0, y.shape[0], total.rows):
        group, slot = min(b, slots.shape[0] - 1), -1
        mean[:], squares[:] = stacked(m0, b, 0, mean), zeros(squares)
        for t in range(lengths[b]):
            earlier, slot = slot, slots[group, t]
            if t < Fs.shape[1]:
                Ft[:] = at(Fs, b, t).T
            if t < Hs.shape[1]:
                Ht[:] = at(Hs, b, t).T
            if slot != earlier:
                G[:] = at(Gs, b, slot)
                W[:] = at(Ws, b, slot)
            if t < controls.shape[1]:
                control[:] = stacked(controls, b, t, mean)
            predicted, measurement = mean @ Ft + control, stacked(y, b, t, mean)
            if t == 0 and not resumes:
                predicted[:] = mean
            innovation = where_measured(measurement, measurement - predicted @ Ht)
            mean[:] = predicted + innovation @ G
            squares += (innovation @ W) * innovation
            if t < innovations.shape[1]:
                unstack(innovations, b, t, innovation)
            unstack(means, b, t, mean)
        unstack(last, b, 0, mean)
        for i in range(min(total.rows, y.shape[0] - b)):
            totals[b + i] += normalizers[group]
            for channel in range(squares.columns):
                totals[b + i] -= 0.5 * squares[i, channel]


@kernel
def filter_settled_means(team, y, Fs, Hs, controls, Gs, Ws, slot, last, means):
    """Go on from the `last` mean, with one model and one slot. Returns the sum of squares of the whitened innovations.

    A step waits for one product, where it waits for three in `filter_means`, and a team of steps shares the others.
    `y` and `means` have a row for each step, and whole teams of them.
    """
    G, W, mean, control = zeros(Gs), zeros(Ws), zeros(last), stacked(controls, 0, 0, zeros(team))
    G[:], W[:], mean[:] = at(Gs, 0, slot), at(Ws, 0, slot), at(last, 0, 0)
    Ft, Ht = at(Fs, 0, 0).T, at(Hs, 0, 0).T
    FHt, offset = Ft @ Ht, control @ Ht
    closed_loop, drift = Ft - FHt @ G, control - offset @ G
    before, squares = zeros(control), zeros(offset)
    for t in range(0, len(y), before.rows):
        measurement = stacked(y, t, 0, before)
        pushes = where_measured(measurement, measurement) @ G + drift
        for i in range(before.rows):
            before[i][:] = mean
            mean[:] = mean @ closed_loop + pushes[i]
            at(means, t + i, 0)[:] = mean
        innovation = where_measured(measurement, measurement - offset - before @ FHt)
        squares += (innovation @ W) * innovation
    at(last, 0, 0)[:] = mean
    total = 0.0
    for i in range(squares.rows):
        for channel in range(squares.columns):
            total += squares[i, channel]
    return total


@kernel
def smooth_means(team, Fs, Hs, lengths, slots, Cs, Gs, Ws, innovations, filtered, pulls, means, carried):
    """Fill the pulls and the smoothed means. `carried` is the pull of any later steps, and becomes that of these."""
    F, H, C, K, W = zeros(Fs), zeros(Hs), zeros(Cs), zeros(zeros(Gs).T), zeros(Ws)
    pull = stacked(filtered, 0, 0, zeros(team))
    for b in range(0, means.shape[0], pull.rows):
        pull[:], slot = stacked(carried, 0, 0, pull), -1
        for t in range(lengths[b] - 1, -1, -1):
            later, slot = slot, slots[min(b, slots.shape[0] - 1), t]
            if slot != later:
                F[:] = at(Fs, b, t)
                H[:] = at(Hs, b, t)
                C[:] = at(Cs, b, slot)
                K[:] = at(Gs, b, slot).T
                W[:] = at(Ws, b, slot)
            unstack(pulls, b, t, pull)
            unstack(means, b, t, stacked(filtered, b, t, pull) + pull @ C)
            residual = stacked(innovations, b, t, pull) @ W - pull @ K
            pull[:] = (pull + residual @ H) @ F
    unstack(carried, 0, 0, pull)


@kernel
def smooth_covariances(Fs, Hs, lengths, slots, Cs, Gs, Ws, curvatures, covariances, most_cancelled, carried):
    """Fill the curvatures and the smoothed covariances. `carried` is a curvature, as `smooth_means` carries a pull.

    Returns whether a variance was what is left of terms more than `most_cancelled` times its size.
    """
    F, C, smoothed, curvature, spoilt = zeros(Fs), zeros(Fs), zeros(Fs), zeros(Fs), False
    for b in range(slots.shape[0]):
        curvature[:], slot, settled = at(carried, 0, 0), -1, False
        for t in range(lengths[b] - 1, -1, -1):
            later, slot = slot, slots[b, t]
            at(curvatures, b, t)[:] = curvature
            if slot != later or not settled:
                F[:] = at(Fs, b, t)
                C[:] = at(Cs, b, slot)
                smoothed[:] = symmetric(C - C @ curvature @ C)
                size = dot(diagonal(C), diagonal(curvature))
                for i in range(C.columns):
                    spoilt |= (C[i, i] > 0) & (C[i, i] * size > most_cancelled * smoothed[i, i])
                HF = at(Hs, b, t) @ F
                closed_loop = F - at(Gs, b, slot).T @ HF
                earlier = HF.T @ (at(Ws, b, slot) @ HF) + closed_loop.T @ (curvature @ closed_loop)
                settled = slot == later and negligible(earlier - curvature, earlier, SETTLED)
                curvature[:] = earlier
            at(covariances, b, t)[:] = smoothed
    at(carried, 0, 0)[:] = curvature
    return spoilt


@kernel
def spread_covariances(lengths, slots, Cs, covariances):
    """Fill the filtered covariances."""
    for b in range(slots.shape[0]):
        for t in range(lengths[b]):
            at(covariances, b, t)[:] = at(Cs, b, slots[b, t])
