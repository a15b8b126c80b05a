"""Adam in the eigenbasis of each matrix's gradient covariances (SOAP; Vyas and others, 2024).

Neighbouring taps of a signal, and neighbouring kernel values, are strongly correlated. Plain Adam crawls along the
narrow valleys that this makes, and the matrices are small enough to rotate at almost no cost.
"""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

MOMENTUM, MEMORY = 0.9, 0.99
MAX_ROTATED = 512  # a longer axis is left as it is
POWER_STEPS = 2


class Soap(torch.optim.Optimizer):
    """`refresh` is the number of steps between updates of the eigenbases."""

    def __init__(self, params: Iterable[Any], lr: float = 0.012, refresh: int = 20) -> None:
        if refresh < 1:
            raise ValueError(f"refresh must be 1 or more, not {refresh}")
        super().__init__(params, {"lr": lr, "refresh": refresh})

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is not None:
                    parameter.sub_(
                        _direction(parameter.grad, self.state[parameter], group["refresh"]), alpha=group["lr"]
                    )
        return loss


def _direction(gradient: Tensor, state: dict[str, Any], refresh: int) -> Tensor:
    axes = [axis for axis in (0, 1) if gradient.ndim == 2 and gradient.shape[axis] <= MAX_ROTATED]
    if not state:
        state.update(step=0, mean=torch.zeros_like(gradient), power=torch.zeros_like(gradient))
        for axis in axes:
            unit = torch.eye(gradient.shape[axis], dtype=gradient.dtype, device=gradient.device)
            state[f"spread{axis}"], state[f"basis{axis}"] = torch.zeros_like(unit), unit
    state["step"] += 1
    for axis in axes:
        rows = gradient.movedim(axis, 0)
        state[f"spread{axis}"].addmm_(rows, rows.T, beta=MEMORY, alpha=1 - MEMORY)
        if state["step"] % refresh == 0:
            spread = state[f"spread{axis}"].double()
            basis = eigenbasis(spread / (spread.trace() + 1e-30), state[f"basis{axis}"]).to(gradient.dtype)
            # Each new direction inherits the power of the old ones that it is made of.
            state["power"] = _along(axis, (basis.T @ state[f"basis{axis}"]).square(), state["power"])
            state[f"basis{axis}"] = basis

    mean, rotated = state["mean"].lerp_(gradient, 1 - MOMENTUM), gradient
    for axis in axes:
        mean, rotated = (_along(axis, state[f"basis{axis}"].T, value) for value in (mean, rotated))
    power = state["power"].lerp_(rotated.square(), 1 - MEMORY) / (1 - MEMORY ** state["step"])
    direction: Tensor = (mean / (1 - MOMENTUM ** state["step"]) / (power.sqrt() + 1e-9)).clamp(-3, 3)
    for axis in axes:
        direction = _along(axis, state[f"basis{axis}"], direction)
    return direction


def eigenbasis(spread: Tensor, previous: Tensor) -> Tensor:
    """Columns for a symmetric `spread` of unit trace. On a GPU `eigh` would make the host wait, and `qr` does not."""
    return torch.linalg.eigh(spread).eigenvectors if spread.is_cpu else tracked_basis(spread, previous)


def tracked_basis(spread: Tensor, previous: Tensor) -> Tensor:
    """Orthogonal iteration from the `previous` basis. Directions that no gradient has taken stay as they are."""
    basis = previous.to(spread.dtype)
    for _ in range(POWER_STEPS):
        image = spread @ basis + 1e-12 * basis
        strongest_first = (basis * image).sum(0).argsort(descending=True)
        basis = torch.linalg.qr(image.index_select(1, strongest_first)).Q
    return basis


def _along(axis: int, matrix: Tensor, value: Tensor) -> Tensor:
    return matrix @ value if axis == 0 else value @ matrix.T
