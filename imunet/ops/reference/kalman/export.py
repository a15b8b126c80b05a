"""The Kalman filter and smoother as an ONNX graph wants them: no inverse, no branch, and few nodes for each step.

The mean rides in a last column beside the covariance, X = [[P, m], [0, 0]], so that one product moves both.
Channels update one at a time, in Joseph's form, which keeps float32 covariances positive.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from imunet.ops.reference.scan import Step, Tensors, scan


def _decorrelate(y: Tensor, H: Tensor, R: Tensor, seen: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    """Eliminate each channel from the later ones, which leaves independent noises and the same likelihood."""
    channels = y.shape[-2]
    unit = torch.eye(channels, dtype=y.dtype)
    if seen is not None:
        R = torch.where(seen & seen.mT, R, unit)
    below = torch.ones_like(unit).tril(-1)
    for i in range(channels - 1):
        share = R[..., i : i + 1] / R[..., i : i + 1, i : i + 1] * below[:, i : i + 1]
        y, H, R = (x - share * x[..., i : i + 1, :] for x in (y, H, R))
    return y, H, (R * unit).sum(-1, keepdim=True)


def _beside(square: Tensor, column: Tensor) -> Tensor:
    """[[square, column], [0, 0]]"""
    return pad(square, (0, 1, 0, 1)) + pad(column.unsqueeze(-1), (column.shape[-1], 0, 0, 1))


def _plus(total: Tensor, left: Tensor, right: Tensor, sign: int = 1) -> Tensor:
    """`total ± left @ right`, which is one node where there is no batch axis."""
    if left.ndim == 2:
        return torch.addmm(total, left, right, alpha=sign)
    return total + left @ right if sign > 0 else total - left @ right


def _scan(step: Step, start: Tensor, inputs: Tensors) -> Tensors:
    """A fixed batch of one goes without its axis."""
    if isinstance(start.shape[0], int) and start.shape[0] == 1:
        return tuple(y[None] for y in scan(step, (start[0].clone(),), tuple(x.squeeze(0) for x in inputs), axis=0))
    return scan(step, (start.contiguous(),), inputs)


def _replay(F: Tensor, predicted: Tensor, H: Tensor, R: Tensor, targets: Tensor, spreads: Tensors) -> Tensors:
    """Each step's updates again, for all steps at once, on [F, predicted mean]: how they depend on the step before.

    Gives the closed loop (B, T, N + 1, N + 1), and each channel's [slope, -innovation] and variance (B, T, M, ...).
    """
    last = torch.eye(F.shape[-1], dtype=F.dtype)[-1:]
    moved, residuals, variances = F * (1 - last) + predicted * last, [], []
    for h, r, target, spread in zip(*(x.split(1, -2) for x in (H, R, targets)), spreads, strict=True):
        residuals.append(h @ moved - target)
        variances.append(h @ spread + r)
        moved = moved - (spread / variances[-1]) @ residuals[-1]
    return moved * (1 - last) + last * last.T, torch.cat(residuals, -2), torch.cat(variances, -2)


def _from_later_steps(loop: Tensor, whitened: Tensor) -> Tensor:
    """[[curvature, -pull], [., .]] at each step, in the notation of `posterior`."""

    def step(carry: Tensors, inputs: Tensors) -> tuple[Tensors, Tensors]:
        (later,), (loop, rows) = carry, inputs
        return (_plus(rows.mT @ rows, loop.mT @ later, loop),), (later.clone(),)

    return _scan(step, loop.new_zeros(loop.shape[0], *loop.shape[2:]), (loop.flip(1), whitened.flip(1)))[0].flip(1)


def exportable_estimate(
    y: Tensor, F: Tensor, H: Tensor, Q: Tensor, R: Tensor, control: Tensor | None, m0: Tensor, P0: Tensor,
    lengths: Tensor | None, missing: bool, smooth: bool,
) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
    """Takes the op's inputs, but m0 and P0 have no time axis, and R may be variances (B, T, M)."""
    (batch, steps, _), states = y.shape, F.shape[-1]
    unit = torch.eye(states + 1, dtype=y.dtype)
    time = torch.arange(steps).view(1, -1, 1, 1)
    y = y.unsqueeze(-1)
    seen = y == y if missing else None
    if lengths is not None:
        within = time < lengths.view(-1, 1, 1, 1)
        seen = within.expand_as(y) if seen is None else seen & within
    if seen is not None:
        y, H = torch.where(seen, y, 0.0), torch.where(seen, H, 0.0)
    if R.ndim == 4:
        y, H, R = _decorrelate(y, H, R, seen)
    else:
        R = R.unsqueeze(-1) if seen is None else torch.where(seen, R.unsqueeze(-1), 1.0)

    later = time.bool()
    F = torch.where(later, pad(F, (0, 1, 0, 1)) + unit * unit[-1], unit)
    Q = torch.where(later, pad(Q, (0, 1, 0, 1)) if control is None else _beside(Q, control), 0.0)
    H = pad(H, (0, 1))
    H, R = (x.expand(-1, steps, -1, -1) if isinstance(x.shape[1], int) else x for x in (H, R))
    targets = y * unit[-1:]

    def step(carry: Tensors, inputs: Tensors) -> tuple[Tensors, Tensors]:
        F, Q, *rows = inputs
        X = _plus(Q, F @ carry[0], F.mT)
        spreads = []
        for h, r, target in zip(*(x.split(1, -2) for x in rows), strict=True):
            spread = X @ h.mT
            gain = spread / _plus(r, h, spread)
            keep = _plus(unit, gain, h, -1)
            X = _plus(gain @ _plus(target, r, gain.mT), keep @ X, keep.mT)
            spreads.append(spread)
        return (X,), (X.clone(), *spreads)

    start = _beside(P0, m0).expand(batch, -1, -1)
    X, *spreads = _scan(step, start, (F, Q, H, R, targets))
    means, covariances = X[..., :states, states], X[..., :states, :states]

    # A filter's graph drops all of this unless the log-likelihood is one of its outputs.
    before = torch.cat([start[:, None, :, states:], X[..., states:]], 1)[:, :-1]
    loop, residuals, variances = _replay(F, F @ before + Q[..., states:], H, R, targets, tuple(spreads))
    terms = residuals[..., states:].square() / variances + (2 * math.pi * variances).log()
    if seen is not None:
        terms = torch.where(seen, terms, 0.0)
    if smooth:
        whitened = residuals / variances.sqrt()
        if lengths is not None:
            loop, whitened = torch.where(within, loop, 0.0), torch.where(within, whitened, 0.0)
        bent = covariances @ _from_later_steps(loop, whitened)[..., :states, :]
        means, covariances = means - bent[..., states], covariances - bent[..., :states] @ covariances
    if lengths is not None:
        means, covariances = torch.where(within[..., 0], means, 0.0), torch.where(within, covariances, 0.0)
    return means, covariances, -0.5 * terms.sum((1, 2, 3))
