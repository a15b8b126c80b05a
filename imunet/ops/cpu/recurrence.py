"""The running sum in numba."""

import numpy as np
from torch import Tensor

from imunet.ops.cpu.runtime import empty, kernel, run_split

THREADED_VALUES = 1 << 18  # fewer are summed before a second thread wakes


@kernel
def _run(
    first: int, last: int, values: np.ndarray, keep: np.ndarray, initial: np.ndarray, reverse: bool, sums: np.ndarray
) -> None:
    steps, channels = values.shape[1:]
    for b in range(first, last):
        previous = initial[b]
        for step in range(steps):
            t = steps - 1 - step if reverse else step
            share, new, total = keep[b, t], values[b, t], sums[b, t]
            for channel in range(channels):
                total[channel] = share * previous[channel] + new[channel]
            previous = total


def running_sum(values: Tensor, keep: Tensor, initial: Tensor, reverse: bool) -> Tensor:
    arrays = [np.ascontiguousarray(x.detach().numpy()) for x in (values, keep, initial)]
    sums = empty(tuple(values.shape), arrays[0].dtype)
    run_split(_run, len(values), *arrays, reverse, sums.numpy(), threaded=values.numel() >= THREADED_VALUES)
    return sums
