"""Signals that are read by name."""

from collections.abc import Iterable

import torch
from torch import Tensor

from imunet.nn.filter_bank import pick


class Signals:
    """`rows` (batch, channels, time) with a name for each. As one tensor, they are delayed or cut in one operation."""

    def __init__(self, rows: Tensor, names: Iterable[str]) -> None:
        self.rows, self.names = rows, {name: row for row, name in enumerate(names)}

    def __getitem__(self, name: str) -> Tensor:
        """(batch, time)."""
        return self.rows[:, self.names[name]]

    def pick(self, names: Iterable[str]) -> Tensor:
        """(batch, len(names), time)."""
        return pick(self.rows, self.names, names)

    def with_rows(self, names: Iterable[str], rows: Tensor) -> "Signals":
        """These signals and more, from `rows` (batch, len(names), time)."""
        return Signals(torch.cat([self.rows, rows], 1), (*self.names, *names))

    def split(self, steps: int) -> list["Signals"]:
        """In chunks of at most `steps`."""
        return [Signals(chunk, self.names) for chunk in self.rows.split(steps, 2)]
