"""A sum that forgets: the recurrence behind running means and first-order filters."""

import torch
from torch import Tensor

from imunet.functional.inputs import Array, as_tensor
from imunet.ops import recurrence as ops
from imunet.ops.library import exporting
from imunet.ops.reference import recurrence as reference


def running_sum(values: Array, keep: Array, initial: Array | None = None, reverse: bool = False) -> Tensor:
    """`y[t] = keep[t] * y[t-1] + values[t]`, of shape (batch, time, C). Differentiable in every input.

    Args:
        values: (batch, time, C).
        keep: (batch, time), the share of the sum that survives each step.
        initial: (batch, C), the sum before step 0. Zeros by default.
        reverse: run from the last step to the first, with `y[t+1]` for `y[t-1]`.
    """
    values = as_tensor("values", values)
    keep = as_tensor("keep", keep, values)
    if values.ndim != 3 or keep.shape != values.shape[:2]:
        raise ValueError(
            "values must have shape (batch, time, C) and keep (batch, time), "
            f"but they have shapes {tuple(values.shape)} and {tuple(keep.shape)}"
        )
    batch, steps, channels = values.shape
    initial = values.new_zeros(batch, channels) if initial is None else as_tensor("initial", initial, values)
    if initial.shape != (batch, channels):
        raise ValueError(f"initial must have shape {(batch, channels)}, but has shape {tuple(initial.shape)}")
    dtype = torch.float64 if torch.float64 in (values.dtype, keep.dtype, initial.dtype) else torch.float32
    values, keep, initial = (x if x.dtype == dtype else x.to(dtype) for x in (values, keep, initial))
    if exporting():
        return reference.running_sum(values, keep, initial, reverse)
    return ops.running_sum(values, keep, initial, reverse) if batch * steps * channels else values.clone()
