"""Averages of uneven samples over even frames. A GPU does well with the plain body, which is two gathers."""

import torch
from torch import Tensor

from imunet.ops.library import transformed
from imunet.ops.reference import framing as reference


def frame_means(values: Tensor, ticks: Tensor, begun: Tensor, frame_ticks: int, steps: int) -> Tensor:
    """(C, frames per step, `steps`): the mean over each frame, in which time after the last sample counts as 0.

    Args:
        values: (C, N). Sample i holds from `ticks[i]` to `ticks[i + 1]`.
        ticks: (N + 1,) int64, from the start of the first step. They do not fall, and end within `steps`.
        begun: (C, frames per step), the first step's means from the time before `ticks[0]`.
    """
    needs_derivative = values.requires_grad or begun.requires_grad or transformed()
    if torch.compiler.is_exporting() or needs_derivative or not values.is_cpu:
        return reference.frame_means(values, ticks, begun, frame_ticks, steps)
    from imunet.ops.cpu import framing  # numba is slow to import

    return framing.frame_means(values, ticks, begun, frame_ticks, steps)
