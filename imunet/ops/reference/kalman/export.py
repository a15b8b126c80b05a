"""The Kalman filter as an ONNX graph wants it: no inverse, no branch, and few nodes for each step.

The mean rides in a last column beside the covariance, X = [[P, m], [0, 0]], so that one product moves both.
Channels update one at a time, in Joseph's form, which keeps float32 covariances positive.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from imunet.ops.reference.scan import Tensors, scan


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


def exportable_filter(
    y: Tensor, F: Tensor, H: Tensor, Q: Tensor, R: Tensor, control: Tensor | None, m0: Tensor, P0: Tensor,
    lengths: Tensor | None, missing: bool,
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
    last = unit[-1:]

    def step(carry: Tensors, inputs: Tensors) -> tuple[Tensors, Tensors]:
        F, Q, *rows = inputs
        X = F @ carry[0] @ F.mT + Q
        priors = []
        for h, r, target in zip(*(x.split(1, -2) for x in rows), strict=True):
            priors.append(X)
            spread = X @ h.mT
            gain = spread / (h @ spread + r)
            keep = unit - gain * h
            X = keep @ X @ keep.mT + gain * (r * gain.mT + target)
        return (X,), (X.clone(), *priors)

    start = _beside(P0, m0)
    X, *priors = scan(step, (start.expand(batch, -1, -1).contiguous(),), (F, Q, H, R, y * last))

    # The graph drops all of this unless the log-likelihood is one of its outputs.
    projected = (H.unsqueeze(-2) @ torch.stack(priors, 2)).squeeze(-2)
    variance = (projected * H).sum(-1, keepdim=True) + R
    terms = (y - projected[..., -1:]).square() / variance + (2 * math.pi * variance).log()
    if seen is not None:
        terms = torch.where(seen, terms, 0.0)
    if lengths is not None:
        X = torch.where(within, X, 0.0)
    return X[..., :states, states], X[..., :states, :states], -0.5 * terms.sum((1, 2, 3))
