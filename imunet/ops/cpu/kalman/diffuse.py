"""The Kalman ops under a prior so wide that a covariance matrix cannot hold it beside the noises.

The first state is written as m0 + L δ, with L L' = P0 and δ standard normal. Given δ it is known exactly, so the
ordinary kernels meet nothing wide, and each of their means and innovations is X [δ, 1] for some matrix X. The evidence
on δ is then a least-squares problem. QR solves that on square roots, which span half as many decades as the variances.

All of it is torch around the op itself, so autograd gives the gradients.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from imunet.ops.kalman import kalman as ordinary
from imunet.ops.reference.kalman.posterior import at_steps, shifted, symmetric

STEPS_TOGETHER = 8  # whose least-squares problems make one batch; its memory grows with the square

_under_way = ContextVar("under_way", default=False)


def applies(*args: Any) -> bool:
    """Not to the calls made from here, which must reach the ordinary kernels."""
    return not _under_way.get() and bool(args[7].isfinite().all())


@contextmanager
def _on_ordinary_kernels() -> Iterator[None]:
    token = _under_way.set(True)
    try:
        yield
    finally:
        _under_way.reset(token)


def _square_root(P0: Tensor) -> tuple[Tensor, Tensor]:
    """L, and P0 - L L'. That is 0, but carries the gradient where P0 is singular and L has none."""
    if not torch.linalg.cholesky_ex(P0.detach()).info.any():
        return torch.linalg.cholesky(P0), torch.zeros_like(P0)
    scales = P0.detach().diagonal(0, -2, -1).clamp(min=1e-150).sqrt()[..., None]
    sizes, directions = torch.linalg.eigh(P0.detach() / (scales * scales.mT))
    sizes = torch.where(sizes > 1e-14, sizes, 0)  # smaller ones are rounding
    return scales * directions * sizes.sqrt()[..., None, :], P0 - P0.detach()


def _given_the_start(model: tuple[Tensor, ...], start: Tensor, P0: Tensor, *options: Any) -> tuple[Tensor, Tensor]:
    """The means' X (batch, time, N, N + 1), from that of the `start`, and the covariances around them."""
    y, *matrices, control = model
    *columns, m0 = start.unbind(-1)
    silence, no_control = torch.where(y.isnan(), y.detach(), 0), torch.zeros_like(control[:1, :1])
    responses = [ordinary(silence, *matrices, no_control, column, P0, *options)[0] for column in columns]
    means, covariances, _ = ordinary(*model, m0, P0, *options)
    return torch.stack([*responses, means], -1), covariances


def _evidence(model: tuple[Tensor, ...], start: Tensor, P0: Tensor, X: Tensor, C: Tensor) -> tuple[Tensor, Tensor]:
    """The whitened innovations' X (batch, time, M, N + 1), and the log of their densities' constants (batch,)."""
    y, F, H, Q, R, control = model
    later, seen, last_column = torch.arange(y.shape[1])[None] > 0, ~y.isnan(), (F.shape[-1], 0)
    predicted = at_steps(later, F @ shifted(X, 1) + pad(control[..., None], last_column), start)
    P = at_steps(later, F @ shifted(C, 1) @ F.mT + Q, P0)
    S = torch.where(seen[..., None] & seen[..., None, :], symmetric(H @ P @ H.mT + R), torch.eye(y.shape[-1]))
    innovations = torch.where(seen[..., None], pad(y[..., None], last_column) - H @ predicted, 0)
    factor = torch.linalg.cholesky_ex(S).L
    constants = -factor.diagonal(0, -2, -1).log() - 0.5 * math.log(2 * math.pi) * seen.double()
    return torch.linalg.solve_triangular(factor, innovations, upper=False), constants.sum((1, 2))


def _roots(evidence: Tensor, smooth: bool) -> Tensor:
    """Triangles U with U'U = I + the sum of X'X up to each step, or if `smooth` just one, for all steps."""
    batch, _, _, size = evidence.shape
    roots = [torch.eye(size, dtype=evidence.dtype).expand(batch, 1, -1, -1)]
    for part in [evidence.flatten(1, 2)[:, None]] if smooth else evidence.split(STEPS_TOGETHER, 1):
        steps = part.shape[1]
        so_far = torch.ones(steps, steps).tril()[..., None, None] * part[:, None]
        roots.append(
            torch.linalg.qr(torch.cat([roots[-1][:, -1:].expand(-1, steps, -1, -1), so_far.flatten(2, 3)], 2)).R
        )
    return torch.cat(roots[1:], 1)


def _estimate(
    model: tuple[Tensor, ...], m0: Tensor, P0: Tensor, lengths: Tensor | None, shared: bool, smooth: bool
) -> tuple[Tensor, ...]:
    L, rest = _square_root(symmetric(P0))
    start = torch.cat(torch.broadcast_tensors(L, m0[..., None]), -1)[..., : L.shape[-1] + 1]
    X, C = _given_the_start(model, start, rest, lengths, shared, False)
    evidence, constant = _evidence(model, start, rest, X, C)
    if smooth:
        X, C = _given_the_start(model, start, rest, lengths, shared, True)
    roots = _roots(evidence, smooth)
    spread = torch.linalg.solve_triangular(roots[..., :-1, :-1], X[..., :-1], upper=True, left=False)
    means = X[..., -1] - (spread @ roots[..., :-1, -1:])[..., 0]
    diagonal = roots[:, -1].diagonal(0, -2, -1)
    log_likelihood = constant - diagonal[:, :-1].abs().log().sum(1) - 0.5 * (diagonal[:, -1].square() - 1)
    return means, C + spread[: len(C)] @ spread[: len(C)].mT, log_likelihood


@_on_ordinary_kernels()
def kalman(spoilt: int, *args: Any) -> tuple[Tensor, ...]:
    """The op's results. A filter leaves the steps after the first `spoilt` to the ordinary kernels."""
    y, *matrices, m0, P0 = (x.double() for x in args[:8])
    lengths, shared, smooth = args[8:]
    if lengths is not None:
        within = torch.arange(y.shape[1]) < lengths[:, None]
        y, matrices = at_steps(within, y, torch.nan), [at_steps(within, x) for x in matrices]
    # Step 0 ignores its transition, process noise and control, which may hold anything.
    F, H, Q, R, control = matrices
    F, Q, control = (at_steps(torch.arange(x.shape[1])[None] > 0, x) if x.shape[1] > 1 else x for x in (F, Q, control))
    model: tuple[Tensor, ...] = y, F, H, Q, R, control
    if smooth or spoilt >= y.shape[1]:
        results = _estimate(model, m0, P0, lengths, shared, smooth)
    else:
        head = _estimate(tuple(x[:, :spoilt] for x in model), m0, P0, lengths, shared, False)
        model = tuple(x[:, spoilt:] if x.shape[1] > 1 else x for x in model)
        F, Q, control = (x[:, min(spoilt, x.shape[1] - 1), None] for x in (F, Q, control))
        prior = (F @ head[0][:, -1:, :, None])[..., 0] + control, F @ head[1][:, -1:] @ F.mT + Q
        tail = ordinary(*model, *prior, None if lengths is None else (lengths - spoilt).clamp(min=0), shared, False)
        results = torch.cat([head[0], tail[0]], 1), torch.cat([head[1], tail[1]], 1), head[2] + tail[2]
    return tuple(x.to(args[0].dtype).contiguous() for x in results)


@_on_ordinary_kernels()
def kalman_backward(spoilt: int, *args: Any) -> list[Tensor]:
    # Autograd is switched off within an op, except under a transform.
    results, pull_back = torch.func.vjp(lambda *inputs: kalman(spoilt, *inputs, *args[8:11]), *args[:8])[:2]
    given = (torch.zeros_like(result) if x is None else x for result, x in zip(results, args[11:], strict=True))
    return [x.clone(memory_format=torch.contiguous_format) for x in pull_back(tuple(given), create_graph=False)]
