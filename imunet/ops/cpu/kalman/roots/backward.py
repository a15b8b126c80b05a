# mypy: allow-untyped-defs
"""`forward` in reverse mode, rotation by rotation. Its notation holds here, and `dX` is the gradient of X."""

import math

import numpy as np
from numba import float64, int64

from imunet.ops.cpu.kalman.roots.algebra import COLUMNS, MATRIX, ROW, STEPS, TAPE, add, add_product, compiled, swap
from imunet.ops.cpu.kalman.roots.forward import at_step, solve, spread_before, write


@compiled(MATRIX, MATRIX, MATRIX)
def _factor_backward(dS, L, dL):
    """Add to dS. Only L L' matters, so the whole of dL, which this overwrites, is 2 dS L."""
    size = len(L)
    for i in range(size):
        for j in range(size - 1, -1, -1):
            for k in range(j + 1, size):
                dL[i, j] -= dL[i, k] * L[k, j]
            dL[i, j] /= L[j, j]
            dS[i, j] += 0.25 * dL[i, j]
            dS[j, i] += 0.25 * dL[i, j]


@compiled(COLUMNS, COLUMNS, TAPE, int64)
def _triangularize_backward(columns, dcolumns, tape, count):
    """Undo `triangularize`, on the matrix and on its gradient."""
    for i in range(count - 1, -1, -1):
        for j in range(len(columns) - 1, i, -1):
            cosine, sine, pivot, dangle = tape[i, j, 0], tape[i, j, 1], columns[i, i], 0.0
            dcolumns[j, i] = 0.0
            for k in range(i, columns.shape[1]):
                p, q, dp, dq = columns[i, k], columns[j, k], dcolumns[i, k], dcolumns[j, k]
                dangle += dp * q - dq * p
                columns[i, k], columns[j, k] = cosine * p - sine * q, sine * p + cosine * q
                dcolumns[i, k], dcolumns[j, k] = cosine * dp - sine * dq, sine * dp + cosine * dq
            if pivot != 0:
                dcolumns[i, i] -= sine * dangle / pivot
                dcolumns[j, i] += cosine * dangle / pivot
        swap(columns, i, int(tape[i, i, 0]))
        swap(dcolumns, i, int(tape[i, i, 0]))


@compiled(COLUMNS, COLUMNS, TAPE, ROW, int64, float64)
def _solve_backward(columns, dcolumns, tape, moved, M, weight):
    """Take the gradient back to X as it was written. `weight` is the log-likelihood's gradient."""
    X, dX, N = columns.T, dcolumns.T, len(moved) - M
    add_product(dX[M + N : -1, M + N : -1], dX[M + N : -1, -1:], X[-1:, M + N : -1])
    add_product(dX[-1:, M + N : -1], dX[M + N : -1, -1:].T, X[M + N : -1, M + N : -1])
    for i in range(M + N - 1, -1, -1):
        if i < M:
            dX[-1, i] -= weight * X[-1, i]
            dX[i, i] -= weight / X[i, i]
        if i < M or not math.isnan(moved[i]):
            dmoved = dX[-1, i]
            for k in range(i + 1, M + 2 * N):
                dmoved -= X[k, i] * dX[k, -1]
                dX[k, i] -= moved[i] * dX[k, -1]
            dX[i, -1] = dmoved / X[i, i]
            dX[i, i] -= dX[i, -1] * moved[i]
            X[-1, i] -= moved[i]
    _triangularize_backward(columns[:-1], dcolumns[:-1], tape, M + N)


@compiled(*[STEPS] * 19, float64)
def filter_steps(
    y, Fs, Hs, Qs, Rs, controls, m0, P0, dy, dFs, dHs, dQs, dRs, dcontrols, dm0, dP0, states, dstates, dlinks, weight
):
    M, N = Hs.shape[1:]
    size, no_transition, unused = M + 2 * N + 1, np.zeros((N, N)), np.zeros((N, N))
    written, columns, dcolumns = np.empty((size, size)), np.empty((size, size)), np.empty((size, size))
    tape, moved, dnoise = np.empty((size, size, 2)), np.empty(M + N), np.empty((M, M))
    X, dX = written.T, dcolumns.T
    state, dstate = X[M : M + N], dX[M : M + N]
    for t in range(len(y) - 1, -1, -1):
        F, Q, control = (at_step(Fs, t), at_step(Qs, t), at_step(controls, t)) if t else (no_transition, P0[0], m0[0])
        dF, dQ, dcontrol = (at_step(dFs, t), at_step(dQs, t), at_step(dcontrols, t)) if t else (unused, dP0[0], dm0[0])
        H, dH, dR, before, dbefore = at_step(Hs, t), at_step(dHs, t), at_step(dRs, t), states[t], dstates[t]
        write(written, before, y[t], F, H, Q, at_step(Rs, t), control)
        columns.fill(0.0)
        add(columns, written)
        solve(columns, tape, moved, y[t])
        dcolumns.fill(0.0)
        add(dstate[:, M : M + N], dstates[t + 1])
        add(dstate[:, -1:], dstates[t + 1, :, N:])
        add(dX[-1:, M : M + N], dstates[t + 1, N:])
        if len(dlinks):
            add(dX[M + N : -1, M:], dlinks[t])
        _solve_backward(columns, dcolumns, tape, moved, M, weight)
        dnoise.fill(0.0)
        _factor_backward(dnoise, X[:M, 2 * N : -1], dX[:M, 2 * N : -1])
        for i in range(M):
            if not math.isnan(y[t, i, 0]):
                dy[t, i, 0] = -dX[i, -1]
                for j in range(M):
                    dR[i, j] += 0.0 if math.isnan(y[t, j, 0]) else dnoise[i, j]
                add_product(dH[i : i + 1], dX[i : i + 1], state.T)
                add_product(dstate, H[i : i + 1].T, dX[i : i + 1])
        _factor_backward(dQ, state[:, N : 2 * N], dstate[:, N : 2 * N])
        add(dcontrol, dstate[:, -1:])
        add_product(dF, dstate[:, :N], before[:N, :N].T)
        add_product(dF, dstate[:, -1:], before[:N, N:].T)
        add_product(dbefore[:N, :N], F.T, dstate[:, :N])
        add_product(dbefore[:N, N:], F.T, dstate[:, -1:])
        add(dbefore[N:, :N], dX[-1:])


@compiled(STEPS, STEPS, STEPS, STEPS)
def smooth_steps(links, beliefs, dlinks, dbeliefs):
    N = links.shape[1]
    columns, dcolumns, tape = np.empty((2 * N, N)), np.empty((2 * N, N)), np.empty((N, 2 * N, 2))
    for t in range(1, len(links)):
        spread_before(columns, tape, links[t], beliefs[t])
        dcolumns.fill(0.0)
        dX, dmean = dcolumns.T, dbeliefs[t - 1, :, N:]
        add(dX[:, :N], dbeliefs[t - 1])
        _triangularize_backward(columns, dcolumns, tape, N)
        add_product(dlinks[t, :, :N], dX[:, :N], beliefs[t, :, :N].T)
        add_product(dlinks[t, :, :N], dmean, beliefs[t, :, N:].T)
        add(dlinks[t, :, N:-1], dX[:, N:])
        add(dlinks[t, :, -1:], dmean)
        add_product(dbeliefs[t, :, :N], links[t, :, :N].T, dX[:, :N])
        add_product(dbeliefs[t, :, N:], links[t, :, :N].T, dmean)
