"""The Kalman filter and smoother as an ONNX graph wants them: no branch, and few nodes for each step.

The mean rides in a last column beside the covariance, X = [[P, m], [0, 0]], so that one product moves both.
Channels update one at a time, in Joseph's form, which keeps float32 covariances positive.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from imunet.ops.reference.kalman.posterior import shifted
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


def _keeping_the_mean(square: Tensor) -> Tensor:
    """[[square, 0], [0, 1]]"""
    unit = torch.eye(square.shape[-1] + 1, dtype=square.dtype)
    return pad(square, (0, 1, 0, 1)) + unit * unit[-1]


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


def _surprises(mean: Tensor, y: Tensor, H: Tensor, R: Tensor, spreads: Tensors) -> Tensor:
    """-2 log p(each measurement | those before it), (B, T, M, 1), from the predicted `mean` (B, T, N + 1, 1)."""
    terms = []
    for value, h, r, spread in zip(*(x.split(1, -2) for x in (y, H, R)), spreads, strict=True):
        innovation, variance = value - h @ mean, h @ spread + r
        terms.append(innovation.square() / variance + (2 * math.pi * variance).log())
        mean = mean + spread * (innovation / variance)
    return torch.cat(terms, -2)


def _solve(covariance: Tensor, right: Tensor) -> Tensor:
    """By Gauss and Jordan. A state that the ones before it fix, to rounding, gets a row of zeros."""
    size, rounding = covariance.shape[-1], 4 * torch.finfo(covariance.dtype).eps
    table = torch.cat([covariance, right], -1)
    for i in range(size):  # the pivot is always at the top left: its column is dropped, and its row goes last
        pivot, column, rest = table[..., :1, :1], table[..., 1:, :1], table[..., 1:, 1:]
        row = table[..., :1, 1:] / pivot.where(pivot > rounding * covariance[..., i : i + 1, i : i + 1], torch.inf)
        table = torch.cat([rest - column * row, row], -2)
    return table


def _smoothed(means: Tensor, C: Tensor, F: Tensor, Q: Tensor, updates: Tensor) -> Tensors:
    """Rauch, Tung and Striebel's pass, as a sum of covariances. A difference of them would lose float32's digits.

    `F`, `Q` and `updates` (B, T, N, 1), the filtered less the predicted means, are those of the step after each.
    """
    states, moved = C.shape[-1], F @ C
    gain = _solve(moved @ F.mT + Q, moved).mT
    keep = torch.eye(states, dtype=C.dtype) - gain @ F
    own = _beside(keep @ C @ keep.mT + gain @ Q @ gain.mT, (gain @ updates)[..., 0])

    def step(carry: Tensors, inputs: Tensors) -> tuple[Tensors, Tensors]:
        gain, own = inputs
        X = _plus(own, gain @ carry[0], gain.mT)
        return (X,), (X.clone(),)

    start = own.new_zeros(own.shape[0], states + 1, states + 1)
    X = _scan(step, start, (_keeping_the_mean(gain).flip(1), own.flip(1)))[0].flip(1)
    return means + X[..., :states, states], X[..., :states, :states]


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
    F = torch.where(later, _keeping_the_mean(F), unit)
    Q = torch.where(later, pad(Q, (0, 1, 0, 1)) if control is None else _beside(Q, control), 0.0)
    H = pad(H, (0, 1))
    H, R = (x.expand(-1, steps, -1, -1) if isinstance(x.shape[1], int) else x for x in (H, R))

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
    X, *spreads = _scan(step, start, (F, Q, H, R, y * unit[-1:]))
    if lengths is not None:
        X = torch.where(within, X, 0.0)
    means, covariances = X[..., :states, states], X[..., :states, :states]

    # A filter's graph drops all of this unless the log-likelihood is one of its outputs.
    predicted = F @ torch.cat([start[:, None, :, states:], X[..., states:]], 1)[:, :-1] + Q[..., states:]
    terms = _surprises(predicted, y, H, R, tuple(spreads))
    if seen is not None:
        terms = torch.where(seen, terms, 0.0)
    if smooth:
        model = F[..., :states, :states], Q[..., :states, :states], (X[..., states:] - predicted)[..., :states, :]
        following = (shifted(x if lengths is None else torch.where(within, x, 0.0), -1) for x in model)
        means, covariances = _smoothed(means, covariances, *following)
    return means, covariances, -0.5 * terms.sum((1, 2, 3))
