"""Runs the square-root kernels over a batch, a sequence at a time. `forward` has the notation."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from imunet.ops.cpu.kalman.roots import forward
from imunet.ops.cpu.threads import run_split


class _Sequence:
    """One sequence's results, from its `model` of (steps or 1, rows, columns) arrays."""

    def __init__(self, model: list[np.ndarray], smooth: bool) -> None:
        steps, N = len(model[0]), model[1].shape[-1]
        self.model = model
        self.states, self.links = np.zeros((steps + 1, N + 1, N + 1)), np.zeros((steps * smooth, N, 2 * N + 1))
        self.log_likelihood = forward.filter_steps(*model, self.states, self.links)
        self.own_beliefs = own = slice(-1 if smooth else 0, None)  # steps that learn nothing from later ones
        self.beliefs, self.L = np.zeros((steps, N, N + 1)), self.states[1:, :N, :N]
        self.beliefs[own, :, :N], self.beliefs[own, :, N] = np.eye(N), self.states[1:][own, N, :N]
        forward.smooth_steps(self.links, self.beliefs)
        scaled = self.L @ self.beliefs
        self.roots, self.means = scaled[..., :N], self.states[1:, :N, N] + scaled[..., N]

    def add_gradients(self, totals: list[np.ndarray], dmeans: Any, dcovariances: Any, weight: float) -> None:
        from imunet.ops.cpu.kalman.roots import backward  # compiles on import

        dscaled, dstates, dlinks = map(np.zeros_like, (self.beliefs, self.states, self.links))
        if dmeans is not None:
            dscaled[..., -1] = dstates[1:, :-1, -1] = dmeans
        if dcovariances is not None:
            dscaled[..., :-1] = (dcovariances + dcovariances.mT) @ self.roots
        dstates[1:, :-1, :-1], dbeliefs = dscaled @ self.beliefs.mT, self.L.mT @ dscaled
        backward.smooth_steps(self.links, self.beliefs, dlinks, dbeliefs)
        dstates[1:][self.own_beliefs, -1, :-1] = dbeliefs[self.own_beliefs, :, -1]
        backward.filter_steps(*self.model, *totals, self.states, dstates, dlinks, weight)


def _matrices(tensors: Any) -> list[np.ndarray]:
    """In float64, and with vectors as columns."""
    return [(x if x.ndim == 4 else x[..., None]).double().numpy(force=True) for x in tensors]


def _part(arrays: list[np.ndarray], b: int, length: int) -> list[np.ndarray]:
    return [x[min(b, len(x) - 1), :length] for x in arrays]


def _lengths(y: Tensor, lengths: Tensor | None) -> list[int]:
    return [y.shape[1]] * len(y) if lengths is None else lengths.clamp(0, y.shape[1]).tolist()


def estimate(*args: Any) -> tuple[Tensor, ...]:
    """The op's results, in float64."""
    arrays, lengths, (shared, smooth) = _matrices(args[:8]), _lengths(args[0], args[8]), args[9:]
    (batch, steps), N = args[0].shape[:2], args[1].shape[-1]
    means, covariances = np.zeros((batch, steps, N)), np.zeros((1 if shared else batch, steps, N, N))
    totals = np.zeros(batch)

    @np.errstate(all="ignore")
    def run(first: int, last: int) -> None:
        for b, length in enumerate(lengths[first:last], first):
            found = _Sequence(_part(arrays, b, length), smooth)
            means[b, :length], totals[b] = found.means, found.log_likelihood
            if b < len(covariances):
                covariances[b, :length] = found.roots @ found.roots.mT

    run_split(run, batch)
    return tuple(map(torch.from_numpy, (means, covariances, totals)))


def gradients(*args: Any) -> list[Tensor]:
    """The backward op's results, in float64. The given gradients may cover later steps too."""
    arrays, lengths = _matrices(args[:8]), _lengths(args[0], args[8])
    dmeans, dcovariances, weights = (None if x is None else x.double().numpy(force=True) for x in args[11:])
    totals: dict[int, list[np.ndarray]] = {}  # each thread's

    @np.errstate(all="ignore")
    def run(first: int, last: int) -> None:
        totals[first] = [np.zeros(x.shape) for x in arrays]
        for b, length in enumerate(lengths[first:last], first):
            by_means, by_covariances = (
                None if x is None or b >= len(x) else x[b, :length] for x in (dmeans, dcovariances)
            )
            found = _Sequence(_part(arrays, b, length), args[10])
            found.add_gradients(
                _part(totals[first], b, length), by_means, by_covariances, 0.0 if weights is None else weights[b]
            )

    run_split(run, len(lengths))
    by_input = zip(*(totals[first] for first in sorted(totals)), strict=True)
    return [torch.from_numpy(np.sum(parts, 0)).view(x.shape) for parts, x in zip(by_input, args[:8], strict=True)]
