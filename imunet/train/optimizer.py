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
MAX_STEP = 3  # learning rates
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
            if weights := [weight for weight in group["params"] if weight.grad is not None]:
                self._move(weights, group["lr"], group["refresh"])
        return loss

    def _move(self, weights: list[Any], rate: float, refresh: int) -> None:
        """Adam's own arithmetic takes all the weights at once, which on a GPU is one launch for each line."""
        states = [self.state[weight] for weight in weights]
        gradients = [_observe(weight.grad, state, refresh) for weight, state in zip(weights, states, strict=True)]
        means, powers, steps = ([state[name] for state in states] for name in ("momentum", "power", "step"))
        torch._foreach_lerp_(means, gradients, 1 - MOMENTUM)
        torch._foreach_mul_(powers, MEMORY)
        torch._foreach_addcmul_(powers, gradients, gradients, 1 - MEMORY)
        sizes = torch._foreach_div(powers, [1 - MEMORY**step for step in steps])
        torch._foreach_sqrt_(sizes)
        torch._foreach_add_(sizes, 1e-9)
        directions = torch._foreach_div(means, [1 - MOMENTUM**step for step in steps])
        torch._foreach_div_(directions, sizes)
        torch._foreach_clamp_min_(directions, -MAX_STEP)
        torch._foreach_clamp_max_(directions, MAX_STEP)
        moves = [_rotated(direction, state, back=True) for direction, state in zip(directions, states, strict=True)]
        torch._foreach_sub_(weights, moves, alpha=rate)


def _axes(value: Tensor) -> list[int]:
    return [axis for axis in (0, 1) if value.ndim == 2 and value.shape[axis] <= MAX_ROTATED]


def _observe(gradient: Tensor, state: dict[str, Any], refresh: int) -> Tensor:
    """Bring the eigenbases up to date, and give the gradient in them. `momentum` and `power` are kept in them too."""
    if not state:
        state.update(step=0, momentum=torch.zeros_like(gradient), power=torch.zeros_like(gradient))
        for axis in _axes(gradient):
            unit = torch.eye(gradient.shape[axis], dtype=gradient.dtype, device=gradient.device)
            state[f"spread{axis}"], state[f"basis{axis}"] = torch.zeros_like(unit), unit
    if "mean" in state:  # older checkpoints hold the momentum in the weights' own axes
        state["momentum"] = _rotated(state.pop("mean"), state)
    state["step"] += 1
    for axis in _axes(gradient):
        rows, columns = (gradient, gradient.T) if axis == 0 else (gradient.T, gradient)
        state[f"spread{axis}"].addmm_(rows, columns, beta=MEMORY, alpha=1 - MEMORY)
        if state["step"] % refresh == 0:
            spread = state[f"spread{axis}"].double()
            basis = eigenbasis(spread / (spread.trace() + 1e-30), state[f"basis{axis}"]).to(gradient.dtype)
            change, state[f"basis{axis}"] = basis.T @ state[f"basis{axis}"], basis
            state["momentum"] = _along(axis, change, state["momentum"])
            # Each new direction inherits the power of the old ones that it is made of.
            state["power"] = _along(axis, change.square(), state["power"])
    return _rotated(gradient, state)


def _rotated(value: Tensor, state: dict[str, Any], back: bool = False) -> Tensor:
    """Into the eigenbases, or `back` out of them."""
    for axis in _axes(value):
        basis = state[f"basis{axis}"]
        value = _along(axis, basis if back else basis.T, value)
    return value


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
