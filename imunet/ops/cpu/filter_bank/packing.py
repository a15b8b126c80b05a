"""Pads and orders the op's inputs, so that `passes` deal in whole tiles."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from imunet.ops.cpu.filter_bank import passes
from imunet.ops.cpu.filter_bank.passes import KERNELS, LANES, PIECE, ROWS, STEPS
from imunet.ops.cpu.runtime import aligned_zeros, round_up, run_split
from imunet.ops.cpu.staging import staged

THREADED_STEPS = 2048  # fewer are done before a second thread wakes


def _padded(values: np.ndarray, *shape: int) -> np.ndarray:
    padded = aligned_zeros(shape, np.float32)
    padded[tuple(map(slice, values.shape))] = values
    return padded


class _Packed:
    """The bias is the weight of a last row of the context, which is all ones."""

    def __init__(self, inputs: Sequence[Tensor], wanted: Sequence[bool]) -> None:
        history, context, weight, bias, rows, kernels, signs = (x.numpy(force=True) for x in inputs)
        (self.batch, count, self.steps), self.sides, self.span = context.shape, len(signs), kernels.shape[-1]
        self.threaded = self.batch * self.steps >= THREADED_STEPS
        self.history = _padded(history, *history.shape[:2], self.span - 1 + self.steps + STEPS)
        self.context = _padded(context, self.batch, count + 1, self.steps + STEPS)
        self.context[:, -1] = 1

        odd = np.append(signs[-1] < 0, False)
        bounds = np.cumsum([0, round_up((~odd).sum(), ROWS), round_up(odd.sum(), ROWS)])
        self.slots = np.where(odd, bounds[1] + odd.cumsum(), (~odd).cumsum()) - 1
        self.weights = aligned_zeros((bounds[-1], round_up(len(bias), LANES)), np.float32)
        self.weights[self.slots[:-1], : len(bias)], self.weights[self.slots[-1], : len(bias)] = weight.T, bias

        rows, kernels = rows.repeat(kernels.shape[1]), np.ascontiguousarray(kernels).reshape(-1, self.span)
        used = np.abs(kernels).reshape(-1, KERNELS, self.span).sum(1) > 0
        supports = np.stack([used.argmax(1), self.span - used[:, ::-1].argmax(1)], 1)
        slots_wanted = np.zeros(bounds[-1], np.int64)
        slots_wanted[self.slots[:-1]] = np.append(np.take(wanted, rows), wanted[history.shape[1] :])
        self._bank = self.history, self.context, kernels, rows, supports, self.slots, bounds, self.weights, slots_wanted

    def bank(self) -> tuple[np.ndarray, ...]:
        """With scratch of its own, for one thread."""
        return *self._bank, aligned_zeros((len(self.weights), PIECE), np.float32)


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
    dhistory, dcontext = (np.zeros(x.shape, x.dtype) for x in (packed.history, packed.context))
    totals: dict[int, np.ndarray] = {}

    def run(first: int, last: int) -> None:
        totals[first] = np.zeros_like(packed.weights)
        shapes = (2, PIECE, width), (width, PIECE + 2 * STEPS), (slots, PIECE), (2 * packed.span + PIECE + STEPS,)
        scratch = [aligned_zeros(shape, np.float32) for shape in shapes]
        gradients = totals[first], dhistory if any(wanted) else dhistory[:0], dcontext
        staged(passes.backward, label="f32")(first, last, wide, *gradients, *scratch, *packed.bank())

    run_split(run, packed.batch, threaded=packed.threaded)
    dweights = np.sum([totals[first] for first in sorted(totals)], 0)[packed.slots, : len(weight)]
    gradients = dhistory[..., : history.shape[2]], dcontext[:, :-1, : context.shape[2]], dweights[:-1].T, dweights[-1]
    return [torch.from_numpy(gradient.copy()) for gradient in gradients]
