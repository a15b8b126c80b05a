"""Time averages in plain torch."""

import torch
from torch import Tensor, nn


def frame_means(values: Tensor, ticks: Tensor, begun: Tensor, frame_ticks: int, steps: int) -> Tensor:
    frames_per_step = begun.shape[1]
    starts, ends = ticks[:-1], ticks[1:]
    frame = ends // frame_ticks
    share = (ends - torch.maximum(starts, frame * frame_ticks)).to(values.dtype) / frame_ticks
    counted = nn.functional.pad(values * share, (0, 0, 0, 1), value=1)
    sums = nn.functional.pad(begun, (0, (steps - 1) * frames_per_step, 0, 1))
    sums, counts = sums.scatter_add(1, frame.expand_as(counted), counted).split([len(values), 1])
    # What is left of each frame belongs to the first sample after it, if that has come yet.
    following = counts[0].long().cumsum(0)
    left = torch.full_like(following, frame_ticks).cumsum(0) - ticks.index_select(0, following)
    rest = nn.functional.pad(values, (0, 1)).index_select(1, following)
    means = sums + rest * (left.to(values.dtype) / frame_ticks).clamp(0, 1)
    return means.reshape(len(values), -1, frames_per_step).mT
