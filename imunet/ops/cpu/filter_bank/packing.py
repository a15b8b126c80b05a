"""Pads and orders the op's inputs, so that `passes` deal in whole tiles."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from imunet.ops.cpu.filter_bank import passes
from imunet.ops.cpu.filter_bank.passes import KERNELS, LANES, PIECE, ROWS, STEPS
from imunet.ops.cpu.runtime import aligned_zeros, as_array, round_up
from imunet.ops.cpu.staging import staged
from imunet.ops.cpu.threads import run_split

THREADED_STEPS = 2048  # fewer are done before a second thread wakes


def _padded(values: np.ndarray, *shape: int) -> np.ndarray:
    padded = aligned_zeros(shape, np.float32)
    padded[tuple(map(slice, values.shape))] = values
    return padded


class _Layout(NamedTuple):
    """The parts of `passes._Bank` that training does not change."""

    kernels: np.ndarray
    rows: np.ndarray
    supports: np.ndarray
    slots: np.ndarray
    bounds: np.ndarray
    wanted: np.ndarray


@lru_cache(64)
def _layout(
    signals: int, span: int, kernel_bytes: bytes, row_bytes: bytes, odd_bytes: bytes, wanted: tuple[bool, ...]
) -> _Layout:
    kernels, rows = np.frombuffer(kernel_bytes, np.float32).reshape(-1, span), np.frombuffer(row_bytes, np.int64)
    used = np.abs(kernels).reshape(-1, KERNELS, span).sum(1) > 0
    supports = np.stack([used.argmax(1), span - used[:, ::-1].argmax(1)], 1)

    odd = np.append(np.frombuffer(odd_bytes, bool), False)
    bounds = np.cumsum([0, round_up((~odd).sum(), ROWS), round_up(odd.sum(), ROWS)])
    slots = np.where(odd, bounds[1] + odd.cumsum(), (~odd).cumsum()) - 1
    slots_wanted = np.zeros(bounds[-1], np.int64)
    slots_wanted[slots[:-1]] = np.append(np.take(wanted, rows), wanted[signals:])
    return _Layout(kernels, rows, supports, slots, bounds, slots_wanted)


class _Packed:
    """The bias is the weight of a last feature, which is all ones."""

    def __init__(self, inputs: Sequence[Tensor], wanted: Sequence[bool]) -> None:
        self.history, self.context, weight, bias, rows, kernels, signs = map(as_array, inputs)
        (self.batch, _, self.steps), self.sides, self.span = self.context.shape, len(signs), kernels.shape[-1]
        self.threaded = self.batch * self.steps >= THREADED_STEPS
        parts = kernels.astype(np.float32, copy=False), rows.astype(np.int64).repeat(kernels.shape[1]), signs[-1] < 0
        self.layout = _layout(self.history.shape[1], self.span, *(part.tobytes() for part in parts), tuple(wanted))
        self.slots = self.layout.slots
        self.weights = aligned_zeros((self.layout.bounds[-1], round_up(len(bias), LANES)), np.float32)
        self.weights[self.slots[:-1], : len(bias)], self.weights[self.slots[-1], : len(bias)] = weight.T, bias

    def bank(self) -> tuple[np.ndarray, ...]:
        """With scratch of its own, for one thread."""
        features = aligned_zeros((len(self.weights), PIECE), np.float32)
        features[self.slots[-1]] = 1
        signal = np.zeros(self.span + PIECE + STEPS, np.float32)
        return self.history, self.context, *self.layout, self.weights, features, signal


def project_features(*arguments: Any) -> Tensor:
    packed, width = _Packed(arguments[:-1], arguments[-1]), len(arguments[2])
    out = np.empty((packed.batch, packed.steps, packed.sides, packed.weights.shape[1]), np.float32)

    def run(first: int, last: int) -> None:
        staged(passes.forward, label="f32")(first, last, out, np.empty((2, ROWS, LANES), np.float32), *packed.bank())

    run_split(run, packed.batch * -(-packed.steps // PIECE), threaded=packed.threaded)
    return torch.from_numpy(out[..., :width]).flatten(0, 2).contiguous()


def project_features_backward(grad: Tensor, *arguments: Any) -> list[Tensor]:
    history, context, weight, *_, wanted = arguments
    packed = _Packed(arguments[:-1], wanted)
    slots, width = packed.weights.shape
    wide = grad.contiguous().numpy() if grad.shape[1] == width else _padded(grad.numpy(), len(grad), width)
    wide = wide.reshape(packed.batch, packed.steps, packed.sides, width)
    dhistory = np.zeros((*history.shape[:2], history.shape[2] + STEPS), np.float32)
    dcontext = np.zeros(context.shape, np.float32)
    totals: dict[int, np.ndarray] = {}

    def run(first: int, last: int) -> None:
        totals[first] = np.zeros_like(packed.weights)
        shapes = (2, PIECE, width), (width, PIECE + 2 * STEPS), (slots, PIECE), (2 * packed.span + PIECE + STEPS,)
        scratch = [aligned_zeros(shape, np.float32) for shape in shapes]
        gradients = totals[first], dhistory if any(wanted) else dhistory[:0], dcontext
        staged(passes.backward, label="f32")(first, last, wide, *gradients, *scratch, *packed.bank())

    run_split(run, packed.batch, threaded=packed.threaded)
    dweights = np.sum([totals[first] for first in sorted(totals)], 0)[packed.slots, : len(weight)]
    gradients = dhistory[..., : history.shape[2]], dcontext, dweights[:-1].T, dweights[-1]
    return [torch.from_numpy(np.ascontiguousarray(gradient)) for gradient in gradients]
