"""Signals that are read by name."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

import torch
from torch import Tensor

from imunet.nn.memory import Memory

CHUNK_STEPS = 6240  # keeps what is made of a long log in cache, and its memory bounded


class Signals:
    """Rows (batch, channels, time), in one tensor or several, with a name for each.

    They are kept apart, so that adding some copies nothing and only those that depend on a weight get a gradient.
    An exported graph joins them instead, since it then picks any of them with one node.
    """

    def __init__(self, rows: Tensor | Sequence[Tensor], names: Iterable[str]) -> None:
        self._blocks = [rows] if isinstance(rows, Tensor) else list(rows)
        self.names = {name: row for row, name in enumerate(names)}

    @cached_property
    def _joined(self) -> Tensor:
        return torch.cat(self._blocks, 1) if self._blocks[1:] else self._blocks[0]

    @cached_property
    def _each(self) -> dict[str, Tensor]:
        with torch.enable_grad():  # the first reader may want no gradient where a later one does
            return dict(zip(self.names, (row for block in self._blocks for row in block.unbind(1)), strict=True))

    def __getitem__(self, name: str) -> Tensor:
        """(batch, time)."""
        return self._joined[:, self.names[name]] if torch.compiler.is_exporting() else self._each[name]

    def needs_gradient(self, name: str) -> bool:
        return torch.is_grad_enabled() and not torch.compiler.is_exporting() and self[name].requires_grad

    def pick(self, names: Iterable[str]) -> Tensor:
        """(batch, len(names), time)."""
        if not (names := list(names)):
            return self._blocks[0][:, :0]
        if torch.compiler.is_exporting():
            return self._joined.index_select(1, torch.tensor([self.names[name] for name in names]))
        return torch.stack([self[name] for name in names], 1)

    def columns(self, *names: str) -> tuple[Tensor, ...]:
        """Each of the named signals as (batch, time, 1)."""
        if torch.compiler.is_exporting():
            return self.pick(names).mT.split(1, -1)
        return tuple(self[name][..., None] for name in names)

    def with_rows(self, names: Iterable[str], rows: Tensor) -> "Signals":
        """These signals and more, from `rows` (batch, len(names), time)."""
        return Signals([*self._blocks, rows], (*self.names, *names))

    def delayed(self, steps: int, memory: Memory) -> "Signals":
        """As they were `steps` steps earlier."""
        if not steps:
            return self
        return Signals([memory.delay(str(i), block, steps, dim=2) for i, block in enumerate(self._blocks)], self.names)

    def in_chunks(self, function: Callable[["Signals"], Tensor], dim: int) -> Tensor:
        """The results of `function` for each chunk of steps in turn, joined along `dim`. A graph takes them whole."""
        if torch.compiler.is_exporting() or self._blocks[0].shape[2] <= CHUNK_STEPS:
            return function(self)
        chunks = zip(*(block.split(CHUNK_STEPS, 2) for block in self._blocks), strict=True)
        return torch.cat([function(Signals(chunk, self.names)) for chunk in chunks], dim)
