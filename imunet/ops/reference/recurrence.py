"""The running sum in plain torch."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor
from torch.nn.functional import embedding

from imunet.ops.reference.scan import Tensors, scan

BLOCK_STEPS = 64
Forward = Callable[[Tensor, Tensor, Tensor], Tensor]  # of values, keep and initial


def stepwise_sum(values: Tensor, keep: Tensor, initial: Tensor) -> Tensor:
    def step(carry: Tensors, inputs: Tensors) -> tuple[Tensors, Tensors]:
        total = inputs[1] * carry[0] + inputs[0]
        return (total,), (total.clone(),)

    return scan(step, (initial.contiguous(),), (values, keep.unsqueeze(-1)))[0]


def blocked_sum(values: Tensor, keep: Tensor, initial: Tensor) -> Tensor:
    """For one sequence: (T, C), (T, 1) and (C,). A `Scan` costs by the step, so all blocks take theirs at once."""
    steps, channels = values.shape
    blocks = steps // BLOCK_STEPS + 2  # tracing would take a size of 1 for a constant
    time = torch.arange(BLOCK_STEPS)[:, None] + torch.arange(0, BLOCK_STEPS * blocks, BLOCK_STEPS)
    time = time.clamp(max=steps - 1)  # what comes after the end reaches no result

    def within(carry: Tensors, inputs: Tensors) -> tuple[Tensors, Tensors]:
        total, kept = inputs[1] * carry[0] + inputs[0], inputs[1] * carry[1]
        return (total, kept), (total.clone(), kept.clone())

    def between(carry: Tensors, inputs: Tensors) -> tuple[Tensors, Tensors]:
        return (inputs[1] * carry[0] + inputs[0],), (carry[0].clone(),)

    start = values.new_zeros(blocks, channels), values.new_ones(blocks, 1)
    own, kept = scan(within, start, (embedding(time, values), embedding(time, keep)), axis=0)
    (earlier,) = scan(between, (initial,), (own[-1], kept[-1]), axis=0)
    return (own + kept * earlier).transpose(0, 1).flatten(0, 1)[:steps]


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
