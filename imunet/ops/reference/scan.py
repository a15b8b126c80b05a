"""A loop over time that exports to an ONNX `Scan` of dynamic length."""

from collections.abc import Callable

import torch
from torch import Tensor

Tensors = tuple[Tensor, ...]
Step = Callable[[Tensors, Tensors], tuple[Tensors, Tensors]]


def scan(step: Step, carry: Tensors, inputs: Tensors, axis: int = 1) -> Tensors:
    """Run `carry, outputs = step(carry, inputs at t)` over an `axis` of `inputs`, and stack the outputs on that axis.

    Needs at least one step. For export, no output may alias an input, the carry or another output.
    """
    if torch.compiler.is_exporting():
        from torch._higher_order_ops.scan import scan as traced_scan

        _, stacked = traced_scan(step, carry, tuple(x.transpose(0, axis) for x in inputs))
        return tuple(y.transpose(0, axis) for y in stacked)
    steps = []
    for at_step in zip(*(x.unbind(axis) for x in inputs), strict=True):
        carry, outputs = step(carry, at_step)
        steps.append(outputs)
    return tuple(torch.stack(column, axis) for column in zip(*steps, strict=True))
