"""The running sum in numba."""

import numpy as np
import torch
from torch import Tensor

from imunet.ops.cpu.runtime import kernel
from imunet.ops.cpu.threads import run_split

THREADED_VALUES = 1 << 18  # fewer are summed before a second thread wakes


@kernel
def _run(
    first: int, last: int, rows: np.ndarray, keep: np.ndarray, initial: np.ndarray, reverse: bool, sums: np.ndarray
) -> None:
    """With time last. Four rows go together, since each step of one must wait for the step before."""
    channels, steps = rows.shape[1:]
    for b in range(first, last):
        for i in range(0, channels, 4):
            j, k, m = min(i + 1, channels - 1), min(i + 2, channels - 1), min(i + 3, channels - 1)
            one, two, three, four = initial[b, i], initial[b, j], initial[b, k], initial[b, m]
            for step in range(steps):
                t = np.uint64(steps - 1 - step if reverse else step)
                share = keep[b, t]
                one, two = share * one + rows[b, i, t], share * two + rows[b, j, t]
                three, four = share * three + rows[b, k, t], share * four + rows[b, m, t]
                sums[b, i, t], sums[b, j, t], sums[b, k, t], sums[b, m, t] = one, two, three, four


def running_sum(values: Tensor, keep: Tensor, initial: Tensor, reverse: bool) -> Tensor:
    arrays = [x.detach().contiguous().numpy() for x in (values.mT, keep, initial)]
    sums = torch.from_numpy(np.empty_like(arrays[0]))  # numpy asks for huge pages
    run_split(_run, len(values), *arrays, reverse, sums.numpy(), threaded=values.numel() >= THREADED_VALUES)
    return sums.mT if values.mT.is_contiguous() else sums.mT.contiguous()
