"""Sums and maxima over runs of steps, without a loop. Tensors here are (channels, tracks, time)."""

import torch
from torch import Tensor, nn

from imunet.nn.memory import Memory


class Runs:
    """One call's steps, cut where `begins` (1, tracks, steps) is true. The first run goes on from the call before.

    Each total is (channels, tracks, 1 + steps): that of the run which holds the step before the call, and then each
    of the call's own.
    """

    def __init__(self, begins: Tensor, memory: Memory) -> None:
        self._numbers, self._memory = nn.functional.pad(begins.long(), (1, 0)).cumsum(2), memory

    def sums(self, name: str, values: Tensor) -> Tensor:
        return self._totals(name, self._carried(name, values), values, "sum")

    def peaks(self, name: str, values: Tensor) -> Tensor:
        """The most that `values`, which are not negative, have been."""
        return self._totals(name, self._carried(name, values), values, "amax")

    def ages(self, name: str, marks: Tensor, left: Tensor) -> Tensor:
        """Steps from each run's first of `marks`, which are 1 or 0, to the call's end; 0 if it has none.

        `left` (steps,) counts down to 1.
        """
        carried = self._carried(name, marks)
        return self._totals(name, carried + carried.sign() * left[:1], marks * left, "amax")

    def _carried(self, name: str, values: Tensor) -> Tensor:
        return self._memory.recall(name, (*values.shape[:2], 1), values)

    def _totals(self, name: str, carried: Tensor, values: Tensor, reduce: str) -> Tensor:
        values = torch.cat([carried, values], 2)
        numbers, table = self._numbers.expand_as(values), torch.zeros_like(values)
        table = (
            table.scatter_add(2, numbers, values)
            if reduce == "sum"
            else table.scatter_reduce(2, numbers, values, reduce)
        )
        totals = table.gather(2, numbers)
        self._memory.store(name, totals[..., -1:])
        return totals


def chosen(columns: Tensor, wanted: Tensor) -> Tensor:
    """The `columns` (channels, N) where `wanted`, of N entries in any shape, is true."""
    places = wanted.reshape(-1).nonzero().squeeze(1)
    if torch.compiler.is_exporting():  # without a bound, the exporter's own overflows as soon as more is added
        torch._check(places.shape[0] < 2**31)
    return columns.index_select(1, places)
