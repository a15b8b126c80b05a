"""The running sum in plain torch."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor

from imunet.ops.reference.scan import Tensors, scan

BLOCK_STEPS = 64
Forward = Callable[[Tensor, Tensor, Tensor], Tensor]  # of values, keep and initial


def stepwise_sum(values: Tensor, keep: Tensor, initial: Tensor) -> Tensor:
    def step(carry: Tensors, inputs: Tensors) -> tuple[Tensors, Tensors]:
        total = inputs[1] * carry[0] + inputs[0]
        return (total,), (total.clone(),)

    return scan(step, (initial.contiguous(),), (values, keep.unsqueeze(-1)))[0]


def blocked_sum(values: Tensor, keep: Tensor, initial: Tensor) -> Tensor:
    """One scan within all blocks at once, and one from block to block. A `Scan` costs by the step, however small."""
    batch, steps, channels = values.shape
    blocks = steps // BLOCK_STEPS + 2  # tracing would take a size of 1 for a constant
    time = torch.arange(BLOCK_STEPS)[:, None] + BLOCK_STEPS * torch.arange(blocks)
    time = time.clamp(max=steps - 1)  # what comes after the end reaches no result

    def step(carry: Tensors, inputs: Tensors) -> tuple[Tensors, Tensors]:
        total, kept = inputs[1] * carry[0] + inputs[0], inputs[1] * carry[1]
        return (total, kept), (total.clone(), kept.clone())

    start = values.new_zeros(batch, blocks, channels), values.new_ones(batch, blocks, 1)
    own, kept = scan(step, start, (values[:, time], keep[:, time, None]))
    ends = stepwise_sum(own[:, -1], kept[:, -1, :, 0], initial)
    sums = own + kept * torch.cat([initial[:, None], ends], 1)[:, None, :-1]
    return sums.transpose(1, 2).flatten(1, 2).index_select(1, torch.arange(steps))


_FORWARD: ContextVar[Forward] = ContextVar("running_sum", default=stepwise_sum)


@contextmanager
def traced_as(forward: Forward) -> Iterator[None]:
    """Export each running sum as `forward`. The usual form has the fewest nodes, which suits only short chunks."""
    token = _FORWARD.set(forward)
    try:
        yield
    finally:
        _FORWARD.reset(token)


def running_sum(values: Tensor, keep: Tensor, initial: Tensor, reverse: bool) -> Tensor:
    forward = _FORWARD.get() if torch.compiler.is_exporting() else stepwise_sum
    return forward(values.flip(1), keep.flip(1), initial).flip(1) if reverse else forward(values, keep, initial)
