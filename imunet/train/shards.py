"""Drives prepared once into memory-mapped files, so that memory does not grow with the data."""

from collections.abc import Callable, Sequence
from hashlib import sha256
from pathlib import Path

import numpy as np
import torch
from rich.console import Console
from rich.progress import track
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from imunet.errors import InputError
from imunet.io.atomic import atomic_path
from imunet.train.examples import Drive, Example

SHARD_SECONDS = 4 * 3600
ANCHOR = "anchor"  # an optional column: a class number on one row of each label, and -1 elsewhere

Rows = dict[str, np.ndarray]  # columns of one length
Prepare = Callable[[Example], Rows]


def plan_shards(drives: Sequence[Drive], recipe: str, folder: Path) -> dict[Path, list[Drive]]:
    """Group drives into files, named for their content and for the `recipe` that prepares it."""
    groups: list[list[Drive]] = []
    seconds = float("inf")
    for drive in drives:
        if seconds >= SHARD_SECONDS:
            groups.append([])
            seconds = 0
        groups[-1].append(drive)
        seconds += max(drive.seconds, 60)
    names = (sha256(repr([recipe, *(drive.key for drive in group)]).encode()).hexdigest()[:24] for group in groups)
    return {folder / f"{name}.npy": group for name, group in zip(names, groups, strict=True)}


class _Writer(Dataset[str]):
    """Item i writes shard i, so that a `DataLoader` spreads the work over processes."""

    def __init__(self, shards: list[tuple[Path, list[Drive]]], prepare: Prepare) -> None:
        self.shards, self.prepare = shards, prepare

    def __len__(self) -> int:
        return len(self.shards)

    def __getitem__(self, index: int) -> str:
        """Returns what was wrong with the input, if anything: a worker's exception would come with a traceback."""
        path, drives = self.shards[index]
        try:
            parts = [self.prepare(drive.load()) for drive in drives]
        except InputError as error:
            return str(error)
        layout = np.dtype([(name, column.dtype, column.shape[1:]) for name, column in parts[0].items()], align=True)
        table = np.zeros(sum(len(next(iter(part.values()))) for part in parts), layout)
        for name in parts[0]:
            np.concatenate([part[name] for part in parts], out=table[name])
        with atomic_path(path) as temporary:
            np.save(temporary, table)
        return ""


def write_shards(plan: dict[Path, list[Drive]], prepare: Prepare) -> None:
    """Write those that are missing."""
    writer = _Writer([shard for shard in plan.items() if not shard[0].exists()], prepare)
    workers = min(torch.get_num_threads(), len(writer))
    loader = DataLoader(writer, batch_size=None, num_workers=workers if workers > 1 else 0, generator=torch.Generator())
    console = Console(stderr=True)
    for problem in track(loader, "Preparing drives", console=console, transient=True, disable=not console.is_terminal):
        if problem:
            raise InputError(problem)


class Crops(Dataset[dict[str, Tensor]]):
    """Runs of `length` rows, `stride` apart. A shard that is shorter than that wraps around.

    `balance` is the share of items that are centred on labels instead, with each class as likely as any other.
    """

    def __init__(self, shards: Sequence[Path], length: int, stride: int, balance: float = 0.0) -> None:
        self.shards, self.length, self.stride = list(shards), length, stride
        sizes = np.array([len(self._open(shard)) for shard in range(len(shards))], np.int64)
        self.firsts = np.append(0, np.cumsum(-(-sizes // stride)))
        self.anchored = self._anchored(int(self.firsts[-1] * balance / (1 - balance))) if balance else []

    def _open(self, shard: int) -> np.ndarray:
        """Mapped afresh each time, so that pages and file handles are let go."""
        return np.load(self.shards[shard], mmap_mode="r")

    def _anchored(self, count: int) -> list[tuple[int, int]]:
        by_class: dict[int, list[tuple[int, int]]] = {}
        for shard in range(len(self.shards)):
            table = self._open(shard)
            for row in np.flatnonzero(table[ANCHOR] >= 0).tolist() if ANCHOR in (table.dtype.names or ()) else []:
                by_class.setdefault(int(table[ANCHOR][row]), []).append((shard, row))
        rng, groups = np.random.default_rng(0), list(by_class.values())
        chosen = (group[rng.integers(len(group))] for group in groups for _ in range(-(-count // len(groups))))
        return [(shard, row - int(rng.uniform(0.2, 0.7) * self.length)) for shard, row in chosen]

    def __len__(self) -> int:
        return int(self.firsts[-1]) + len(self.anchored)

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        if index < self.firsts[-1]:
            shard = int(np.searchsorted(self.firsts, index, "right")) - 1
            start = (index - self.firsts[shard]) * self.stride
        else:
            shard, start = self.anchored[index - self.firsts[-1]]
        table = self._open(shard)
        rows = table[np.arange(start, start + self.length) % len(table)]
        return {name: torch.from_numpy(rows[name].copy()) for name in table.dtype.names or ()}
