# mypy: allow-untyped-defs
"""The filter and the smoother of one sequence, on square roots.

A filtered state is o + L z, where z is normal with mean ζ and unit covariance. A step writes what it involves as one
matrix X times independent sources of unit variance, plus an offset:

                           z before   process noise   measurement noise   offset
    predicted less y       H F L      H √Q            √R                  H (F o + control) - y
    state                  F L        √Q                                  F o + control
    z before               I
    (the sources' means)   ζ

Rotating the columns changes only which sources are used. Once the first two blocks of rows are triangular, the first
sources are fixed by the measurement, the next are the new z, and the rest touch only the z before. So the third block
is the smoother's link from one z to the one before, and it takes no inverse.

    states    [[L, o], [ζ, 0]] for each step
    links     z before = link [z, other sources less their means, 1]
    beliefs   [root of the covariance, mean] of z, given what the result is conditioned on
"""

import math

import numpy as np
from numba import float64, int64

from imunet.ops.cpu.kalman.roots.algebra import (
    COLUMNS,
    MATRIX,
    ROW,
    STEPS,
    TAPE,
    add,
    add_product,
    compiled,
    factor,
    triangularize,
)

NEAR = 1e4  # standard deviations. A smaller offset moves into ζ, where a measurement shrinks it without cancelling.


@compiled(STEPS, int64, returns=MATRIX)
def at_step(table, t):
    return table[min(t, len(table) - 1)]


@compiled(COLUMNS, *[MATRIX] * 7)
def write(columns, before, y, F, H, Q, R, control):
    """Fill X, as its `columns`. A missing channel is a noise of its own, measured as 0."""
    (M, N), X = H.shape, columns.T
    columns.fill(0.0)
    state, seen_noise = X[M : M + N], np.zeros((M, M))
    add_product(state[:, :N], F, before[:N, :N])
    add_product(state[:, -1:], F, before[:N, N:])
    add(state[:, -1:], control)
    factor(state[:, N : 2 * N], Q)
    for i in range(M):
        seen_noise[i, i] = 1.0
        if not math.isnan(y[i, 0]):
            add_product(X[i : i + 1], H[i : i + 1], state)
            X[i, -1] -= y[i, 0]
            for j in range(M):
                seen_noise[i, j] = 0.0 if math.isnan(y[j, 0]) else R[i, j]
    factor(X[:M, 2 * N : -1], seen_noise)
    for i in range(N):
        X[M + N + i, i], X[-1, i] = 1.0, before[N, i]


@compiled(COLUMNS, TAPE, ROW, MATRIX, returns=float64)
def solve(columns, tape, moved, y):
    """Rotate X, and note the offsets that were `moved` into ζ, or NaN. Returns the step's log-likelihood."""
    X, M, N, total = columns.T, len(y), len(moved) - len(y), 0.0
    triangularize(columns[:-1], tape, M + N)
    for i in range(M + N):
        moved[i] = X[i, -1] / X[i, i]
        if i >= M and not abs(moved[i]) <= NEAR:
            moved[i] = math.nan
            continue
        for k in range(i + 1, M + 2 * N):
            X[k, -1] -= X[k, i] * moved[i]
        X[i, -1] = 0.0
        X[-1, i] += moved[i]
        if i < M and not math.isnan(y[i, 0]):
            total -= 0.5 * (X[-1, i] ** 2 + math.log(2 * math.pi)) + math.log(abs(X[i, i]))
    add_product(X[M + N : -1, -1:], X[M + N : -1, M + N : -1], X[-1:, M + N : -1].T)
    return total


@compiled(*[STEPS] * 10, returns=float64)
def filter_steps(y, Fs, Hs, Qs, Rs, controls, m0, P0, states, links):
    """Fill `states`, after a first one of zeros, and `links` if there are any."""
    M, N = Hs.shape[1:]
    size, no_transition, total = M + 2 * N + 1, np.zeros((N, N)), 0.0
    columns, tape, moved = np.empty((size, size)), np.empty((size, size, 2)), np.empty(M + N)
    X = columns.T
    for t in range(len(y)):
        F, Q, control = (at_step(Fs, t), at_step(Qs, t), at_step(controls, t)) if t else (no_transition, P0[0], m0[0])
        write(columns, states[t], y[t], F, at_step(Hs, t), Q, at_step(Rs, t), control)
        total += solve(columns, tape, moved, y[t])
        add(states[t + 1, :N, :N], X[M:, M:])
        add(states[t + 1, :N, N:], X[M:, -1:])
        add(states[t + 1, N:, :N], X[-1:, M:])
        if len(links):
            add(links[t], X[M + N :, M:])
    return total


@compiled(COLUMNS, TAPE, MATRIX, MATRIX)
def spread_before(columns, tape, link, belief):
    """Leave the root for the z before in the first columns."""
    N, X = len(link), columns.T
    columns.fill(0.0)
    add_product(X[:, :N], link[:, :N], belief[:, :N])
    add(X[:, N:], link[:, N:])
    triangularize(columns, tape, N)


@compiled(STEPS, STEPS)
def smooth_steps(links, beliefs):
    """Turn the filter's `beliefs` into the smoother's."""
    N = links.shape[1]
    columns, tape = np.empty((2 * N, N)), np.empty((N, 2 * N, 2))
    for t in range(len(links) - 1, 0, -1):
        spread_before(columns, tape, links[t], beliefs[t])
        add(beliefs[t - 1, :, :N], columns.T)
        add(beliefs[t - 1, :, N:], links[t, :, -1:])
        add_product(beliefs[t - 1, :, N:], links[t, :, :N], beliefs[t, :, N:])
