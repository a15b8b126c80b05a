"""The Kalman op in plain torch: its two scans as loops over time. `posterior` has the notation."""

import math
from typing import Any

import torch
from torch import Tensor

from imunet.ops.reference.kalman.posterior import Gains, Posterior, Scans
from imunet.ops.reference.scan import Tensors, scan


def gains(seen: Tensor, F: Tensor, H: Tensor, Q: Tensor, R: Tensor, P0: Tensor) -> Gains:
    batch, steps, channels = seen.shape
    unit = torch.eye(F.shape[-1], dtype=F.dtype, device=F.device)
    later = torch.arange(steps, device=F.device).view(1, -1, 1, 1) > 0
    both = seen[..., None] & seen[..., None, :]
    R = torch.where(both, R, torch.eye(channels, dtype=F.dtype, device=F.device))
    model = torch.where(later, F, 0.0), torch.where(seen[..., None], H, 0.0), torch.where(later, Q, P0), R

    def step(carry: Tensors, inputs: Tensors) -> tuple[Tensors, Tensors]:
        F, H, Q, R = inputs
        P = F @ carry[0] @ F.mT + Q
        factor = torch.linalg.cholesky_ex(H @ P @ H.mT + R).L
        Z = torch.linalg.solve_triangular(factor, torch.diag_embed(torch.ones_like(R[:, 0])), upper=False)
        G = Z.mT @ (Z @ (H @ P))
        A = unit - G.mT @ H
        C = A @ P @ A.mT + G.mT @ R @ G
        return (C,), (P, C, G, Z.mT @ Z, A @ F, Z.diagonal(0, 1, 2).log().sum(1))

    P, C, G, W, L, normalizer = scan(step, (torch.zeros_like(unit).expand(batch, -1, -1),), model)
    return Gains(P, C, G, W * both, L, normalizer - 0.5 * math.log(2 * math.pi) * seen.sum(-1, dtype=F.dtype))


def affine(A: Tensor, b: Tensor, reverse: bool) -> Tensor:
    if reverse:
        return affine(A.flip(1), b.flip(1), False).flip(1)

    def step(carry: Tensors, inputs: Tensors) -> tuple[Tensors, Tensors]:
        (x,), (A, b) = carry, inputs
        x = b + (A @ x @ A.mT if x.ndim == 3 else (A @ x[..., None])[..., 0])
        return (x,), (x,)

    return scan(step, (torch.zeros_like(b[:, 0]),), (A, b))[0]


def product(a: Tensor, b: Tensor) -> Tensor:
    """Unlike `@`, einsum does not copy a matrix out along the axes that it broadcasts."""
    return torch.einsum("bt...i,btij->bt...j", a, b)


SCANS = Scans(gains, affine, product)


def kalman(*args: Any, scans: Scans = SCANS) -> Tensors:
    lengths, shared, smooth = args[8:]
    return Posterior(scans, args[:8], lengths, shared).outputs(smooth)


def kalman_backward(*args: Any, scans: Scans = SCANS) -> list[Tensor]:
    lengths, shared, smooth, *gradients = args[8:]
    return Posterior(scans, args[:8], lengths, shared).gradients(smooth, *gradients)
