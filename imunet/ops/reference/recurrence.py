"""The running sum in plain torch."""

from torch import Tensor

from imunet.ops.reference.scan import Tensors, scan


def running_sum(values: Tensor, keep: Tensor, initial: Tensor, reverse: bool) -> Tensor:
    if reverse:
        return running_sum(values.flip(1), keep.flip(1), initial, False).flip(1)

    def step(carry: Tensors, inputs: Tensors) -> tuple[Tensors, Tensors]:
        total = inputs[1] * carry[0] + inputs[0]
        return (total,), (total.clone(),)

    return scan(step, (initial.contiguous(),), (values, keep.unsqueeze(-1)))[0]
