"""Time averages in numba."""

import numpy as np
import torch
from torch import Tensor

from imunet.ops.cpu.runtime import kernel


@kernel
def _average(values: np.ndarray, ticks: np.ndarray, frame_ticks: int, means: np.ndarray) -> None:
    channels, frames_per_step, steps = means.shape
    sample, now = 0, ticks[0]
    for step in range(steps):
        for frame in range(frames_per_step):
            end = (step * frames_per_step + frame + 1) * frame_ticks
            while now < end and sample < values.shape[1]:
                until = min(ticks[sample + 1], end)
                share = means.dtype.type(until - now) / means.dtype.type(frame_ticks)
                for channel in range(channels):
                    means[channel, frame, step] += share * values[channel, sample]
                now = until
                sample += until == ticks[sample + 1]


def frame_means(values: Tensor, ticks: Tensor, begun: Tensor, frame_ticks: int, steps: int) -> Tensor:
    array = np.ascontiguousarray(values.numpy())
    means = torch.from_numpy(np.empty((*begun.shape, steps), array.dtype)).zero_()  # numpy asks for huge pages
    means[..., 0] = begun
    _average(array, ticks.numpy(), frame_ticks, means.numpy())
    return means
