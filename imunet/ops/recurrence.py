"""The running sum as an op: values (B, T, C), keep (B, T), initial (B, C). Its gradient is itself, in reverse."""

from typing import Any

import torch
from torch import Tensor

from imunet.ops.library import define
from imunet.ops.reference import recurrence as reference


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, keep, initial, ctx.reverse = inputs
    ctx.save_for_backward(keep, initial, output)


def _backward(ctx: Any, dsums: Tensor) -> tuple[Tensor | None, ...]:
    keep, initial, sums = ctx.saved_tensors
    onward, first = (-1, -1) if ctx.reverse else (1, 0)
    dvalues = running_sum(dsums, keep.roll(-onward, 1), torch.zeros_like(initial), not ctx.reverse)
    dkeep = None
    if ctx.needs_input_grad[1]:
        previous = sums.roll(onward, 1)
        previous[:, first] = initial
        dkeep = (dvalues * previous).sum(-1)
    return dvalues, dkeep, keep[:, first, None] * dvalues[:, first], None


running_sum = define(
    "running_sum(Tensor values, Tensor keep, Tensor initial, bool reverse) -> Tensor",
    reference.running_sum,
    lambda values, keep, initial, reverse: values.new_empty(values.shape),
    _backward,
    _save,
    plain=reference.running_sum,
)
