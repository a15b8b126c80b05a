"""A loop over time that exports to an ONNX `Scan` of dynamic length."""

from collections.abc import Callable

import torch
from torch import Tensor

Tensors = tuple[Tensor, ...]


def scan(step: Callable[[Tensors, Tensors], tuple[Tensors, Tensors]], carry: Tensors, inputs: Tensors) -> Tensors:
    """Run `carry, outputs = step(carry, inputs at t)` over axis 1 of `inputs`, and stack the outputs on axis 1.

    Needs at least one step. For export, no output may alias an input, the carry or another output.
    """
    if torch.compiler.is_exporting():
        from torch._higher_order_ops.scan import scan as traced_scan

        _, stacked = traced_scan(step, carry, tuple(x.transpose(0, 1) for x in inputs))
        return tuple(y.transpose(0, 1) for y in stacked)
    steps = []
    for at_step in zip(*(x.unbind(1) for x in inputs), strict=True):
        carry, outputs = step(carry, at_step)
        steps.append(outputs)
    return tuple(torch.stack(column, 1) for column in zip(*steps, strict=True))
