# mypy: allow-untyped-defs
"""The Kalman op on a GPU: the covariance recurrence in Triton, parallel over time. See `reference.kalman.posterior`.

A chunk of steps, run from a state known exactly, leaves a transition A, a covariance C and the information J that
it holds on that state. So the chunks are the steps of a shorter Kalman model, with F = A, Q = C, R = I and, for
H, a factor of the next chunk's J. That model's P are the covariances at the chunks' ends.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from imunet.ops import kalman as ops
from imunet.ops.cuda.launch import compiled_once
from imunet.ops.cuda.products import product, stepwise_product, warps_for
from imunet.ops.cuda.recurrence import affine, chunk_length
from imunet.ops.reference import kalman as reference
from imunet.ops.reference.kalman.posterior import Gains, Posterior, Scans

MOST_STATES = 32  # or channels. Larger matrices do not fit in registers, and take the plain loop.


@triton.jit
def _load(pointer, ROWS: tl.constexpr, COLUMNS: tl.constexpr, i, j):
    return tl.load(pointer + i[:, None] * COLUMNS + j[None, :], (i[:, None] < ROWS) & (j[None, :] < COLUMNS), 0.0)


@triton.jit
def _store(pointer, index, ROWS: tl.constexpr, COLUMNS: tl.constexpr, i, j, value):
    offsets = (index * ROWS + i[:, None]) * COLUMNS + j[None, :]
    tl.store(pointer + offsets, value, (i[:, None] < ROWS) & (j[None, :] < COLUMNS))


@triton.jit
def _eliminate(S, X, used, SIZE: tl.constexpr, i):
    """X divided on the left by the Cholesky factor of the used part of S, and that part's pivots (1 elsewhere)."""
    pivots = tl.where(used, 0.0, 1.0).to(S.dtype)
    for row in range(SIZE):
        here = i == row
        column = tl.sum(tl.where(here[None, :], S, 0.0), 1)
        pivot = tl.sum(tl.where(here & used, column, 0.0), 0)
        share = tl.where(i > row, column, 0.0) / tl.where(pivot > 0, pivot, float("inf"))
        S -= share[:, None] * column[None, :]
        X -= share[:, None] * tl.sum(tl.where(here[:, None], X, 0.0), 0)[None, :]
        pivots += tl.where(here, pivot, 0.0)
    return X / tl.sqrt(tl.where(used & (pivots > 0), pivots, float("inf")))[:, None], pivots


@compiled_once
def gains_kernel(
    seen, Fs, f_batch, f_step, Hs, h_batch, h_step, Qs, q_batch, q_step, Rs, r_batch, r_step, P0, p_batch,
    ends, Ps, Cs, Gs, Ws, Ls, pivots, steps, length, chunks,
    N: tl.constexpr, M: tl.constexpr, STATES: tl.constexpr, CHANNELS: tl.constexpr, REDUCE: tl.constexpr,
):  # fmt: skip
    """Run one chunk. `REDUCE` writes its A to `Ls`, C to `Cs` and J's factor to `Gs`; otherwise `ends` start it."""
    index = tl.program_id(0).to(tl.int64)
    b, chunk = index // chunks, index % chunks
    n, m = tl.arange(0, STATES), tl.arange(0, CHANNELS)
    diagonal = n[:, None] == n[None, :]
    prior = _load(P0 + b * p_batch, N, N, n, n)
    A, C, J = diagonal.to(prior.dtype), tl.zeros([STATES, STATES], prior.dtype), tl.zeros([STATES, STATES], prior.dtype)
    if not REDUCE:
        C = tl.where(chunk > 0, _load(ends + tl.maximum(index - 1, 0) * N * N, N, N, n, n), 0.0)
    t = chunk * length
    stop = tl.minimum(t + length, steps)
    while t < stop:
        step = b * steps + t
        F = tl.where(t > 0, _load(Fs + b * f_batch + t * f_step, N, N, n, n), 0.0)
        H = _load(Hs + b * h_batch + t * h_step, M, N, m, n)
        P = product(product(F, C), tl.trans(F)) + _load(Qs + b * q_batch + t * q_step, N, N, n, n)
        P = tl.where(t > 0, 0.5 * (P + tl.trans(P)), prior)
        HP = product(H, P)
        S = product(HP, tl.trans(H)) + _load(Rs + b * r_batch + t * r_step, M, M, m, m)
        used = tl.load(seen + step * M + m, m < M, 0) != 0
        Z, variances = _eliminate(S, (m[:, None] == m[None, :]).to(S.dtype), used, M, m)
        U = product(Z, HP)
        C = P - product(tl.trans(U), U)
        if REDUCE:
            A = product(F, A)
            X = product(Z, product(H, A))
            J += product(tl.trans(X), X)
            A -= product(tl.trans(U), X)
        else:
            G = product(tl.trans(Z), U)
            _store(Ps, step, N, N, n, n, P)
            _store(Cs, step, N, N, n, n, C)
            _store(Gs, step, M, N, m, n, G)
            _store(Ws, step, M, M, m, m, product(tl.trans(Z), Z))
            _store(Ls, step, N, N, n, n, F - product(tl.trans(G), product(H, F)))
            tl.store(pivots + step * M + m, variances, m < M)
        t += 1
    if REDUCE:
        J += tl.where(diagonal, J * 1e-14, 0.0)  # J is often singular, and rounding must not make it indefinite
        factor, _ = _eliminate(J, J, tl.sum(tl.where(diagonal, J, 0.0), 1) > 0, N, n)
        _store(Ls, index, N, N, n, n, A)
        _store(Cs, index, N, N, n, n, C)
        _store(Gs, index, N, N, n, n, factor)


def _with_strides(x: Tensor, axes: int = 2) -> tuple[Any, ...]:
    x = x.contiguous()
    return x, *(x.stride(axis) if x.shape[axis] > 1 else 0 for axis in range(axes))


def gains(seen: Tensor, F: Tensor, H: Tensor, Q: Tensor, R: Tensor, P0: Tensor) -> Gains:
    (batch, steps, M), N = seen.shape, F.shape[-1]
    length = chunk_length(steps, batch)
    chunks = triton.cdiv(steps, length)
    sizes = triton.next_power_of_2(N), triton.next_power_of_2(M)
    model = [seen.contiguous(), *(part for x in (F, H, Q, R) for part in _with_strides(x)), *_with_strides(P0, 1)]

    def launch(*tensors: Tensor, reduce: bool) -> None:
        with torch.cuda.device_of(F):
            gains_kernel[(batch * chunks,)](
                *model, *tensors, steps, length, chunks, N, M, *sizes, reduce, num_warps=warps_for(max(sizes) ** 3)
            )

    ends, A, C, factors = F.new_empty(4, batch, chunks, N, N)
    if chunks > 1:
        launch(ends, ends, C, factors, ends, A, ends, reduce=True)
        unit = torch.eye(N, dtype=F.dtype, device=F.device)[None, None]
        ends = gains(seen.new_ones(batch, chunks, N), A, factors.roll(-1, 1), C, unit, C[:, :1]).P
    *matrices, pivots = (F.new_empty(batch, steps, *shape) for shape in [(N, N), (N, N), (M, N), (M, M), (N, N), (M,)])
    launch(ends, *matrices, pivots, reduce=False)
    P, C, G, W, L = matrices
    return Gains(P, C, G, W, L, -0.5 * ((2 * torch.pi * pivots).log() * seen).sum(-1))


def _scans(observation: Tensor) -> Scans:
    return Scans(gains, affine, stepwise_product) if max(observation.shape[2:]) <= MOST_STATES else reference.SCANS


def kalman(*args: Any) -> tuple[Tensor, ...]:
    """Where covariances lose their digits, the CPU's square roots take over. Training does not wait to find out."""
    posterior, y, smooth = Posterior(_scans(args[2]), args[:8], *args[8:10]), args[0], args[10]
    results = posterior.outputs(smooth)
    hurried = any(x.requires_grad for x in args[:8]) or (y.is_cuda and torch.cuda.is_current_stream_capturing())
    if hurried or not posterior.lost_digits(smooth):
        return results
    return tuple(x.to(y.device) for x in ops.kalman(*(x.cpu() if isinstance(x, Tensor) else x for x in args)))


def kalman_backward(*args: Any) -> list[Tensor]:
    return reference.kalman_backward(*args, scans=_scans(args[2]))
