"""Drives prepared once into memory-mapped files, so that memory does not grow with the data."""

import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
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
from imunet.train.data.cache import STAMP_SECONDS, mark_used
from imunet.train.data.examples import DriveSource, Example, LabelledLog, own_logs

SHARD_SECONDS = 4 * 3600
ANCHOR = "anchor"  # an optional column: a class number on one row of each label, and -1 elsewhere
MAX_ANCHORS = 4096  # of a class; a random sample stands for any more

PreparedRows = dict[str, np.ndarray]  # columns of one length
Prepare = Callable[[Example], PreparedRows]


def plan_shards(drives: Sequence[DriveSource], recipe: str, folder: Path) -> dict[Path, list[DriveSource]]:
    """Group drives into files, named for their content and for the `recipe` that prepares it."""
    groups: list[list[DriveSource]] = []
    seconds = float("inf")
    for drive in drives:
        # Simulation has shards of its own, which outlast a change to the logs.
        if seconds >= SHARD_SECONDS or isinstance(drive, LabelledLog) != isinstance(groups[-1][-1], LabelledLog):
            groups.append([])
            seconds = 0
        groups[-1].append(drive)
        seconds += max(drive.seconds, 60)
    names = (sha256(repr([recipe, *(drive.key for drive in group)]).encode()).hexdigest()[:24] for group in groups)
    return {folder / f"{name}.npy": group for name, group in zip(names, groups, strict=True)}


class _Writer(Dataset[str]):
    """Item i writes shard i, so that a `DataLoader` spreads the work over processes."""

    def __init__(self, shards: list[tuple[Path, list[DriveSource]]], prepare: Prepare) -> None:
        self.shards, self.prepare = shards, prepare

    def __len__(self) -> int:
        return len(self.shards)

    def __getitem__(self, index: int) -> str:
        """Returns what was wrong with the input, if anything: a worker's exception would come with a traceback."""
        path, drives = self.shards[index]
        if path.exists():  # another node got here first
            return ""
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


def write_shards(plan: Mapping[Path, list[DriveSource]], prepare: Prepare, start: float = 0.0) -> None:
    """Write those that are missing. Nodes that share a folder share the work, if each has its own `start` in [0, 1)."""
    mark_used(plan)
    missing = [shard for shard in plan.items() if not shard[0].exists()]
    first = int(start * len(missing))
    # Logs before simulation, so that a mistake in one is found early.
    writer = _Writer(sorted(missing[first:] + missing[:first], key=lambda shard: not own_logs(shard[1])), prepare)
    workers = min(torch.get_num_threads(), len(writer))
    loader = DataLoader(writer, batch_size=None, num_workers=workers if workers > 1 else 0, generator=torch.Generator())
    console = Console(stderr=True)
    for problem in track(loader, "Preparing drives", console=console, transient=True, disable=not console.is_terminal):
        if problem:
            raise InputError(problem)


class Crops(Dataset[dict[str, Tensor]]):
    """Runs of `length` rows, `stride` apart. A run that passes the end of its shard wraps around.

    `balance` is the share of items that are centred on labels instead, with each class as likely as any other.
    The stride shrinks where there would be fewer than `fewest` items.
    """

    def __init__(
        self, shards: Sequence[Path], length: int, stride: int, balance: float = 0.0, fewest: int = 0, seed: int = 0
    ) -> None:
        self.shards, self.length, self.seed, self._marked = list(shards), length, seed, time.monotonic()
        sizes = np.array([len(self._open(shard)) for shard in range(len(shards))], np.int64)
        self.rows = int(sizes.sum())
        self.anchors = self._anchors() if balance else []
        plain = 1 - balance if self.anchors else 1
        self.stride = min(stride, max(int(self.rows / (plain * fewest)), 1)) if fewest else stride
        self.firsts = np.append(0, np.cumsum(-(-sizes // self.stride)))
        self.anchored = max(round(self.firsts[-1] * (1 / plain - 1)), len(self.anchors))

    def _open(self, shard: int) -> np.ndarray:
        """Mapped afresh each time, so that pages and file handles are let go."""
        if time.monotonic() - self._marked > STAMP_SECONDS:
            self._marked = time.monotonic()
            mark_used(self.shards)
        try:
            return np.load(self.shards[shard], mmap_mode="r")
        except (ValueError, EOFError) as error:
            raise InputError(f"{self.shards[shard]} is damaged; delete it, and it will be prepared again") from error

    def _anchors(self) -> list[np.ndarray]:
        """For each class, (up to `MAX_ANCHORS`, 3): a random rank, the shard and the row."""
        rng, kept = np.random.default_rng(self.seed), dict[int, np.ndarray]()
        for shard in range(len(self.shards)):
            table = self._open(shard)
            column = np.array(table[ANCHOR]) if ANCHOR in (table.dtype.names or ()) else np.empty(0, int)
            for label in np.unique(column[column >= 0]).tolist():
                rows = np.flatnonzero(column == label)
                found = np.stack([rng.integers(2**62, size=len(rows)), np.full_like(rows, shard), rows], 1)
                both = np.concatenate([kept.get(label, found[:0]), found])
                kept[label] = both[both[:, 0].argsort()[:MAX_ANCHORS]]
        return list(kept.values())

    def __len__(self) -> int:
        return int(self.firsts[-1]) + self.anchored

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        return {name: column[0] for name, column in self.batch([index]).items()}

    def batch(self, indices: Sequence[int]) -> dict[str, Tensor]:
        """These items, stacked. Each shard is opened once, and each row is copied once."""
        starts, columns = defaultdict(list), dict[str, np.ndarray]()
        for item, (shard, start) in enumerate(map(self._place, indices)):
            starts[shard].append((item, start))
        for shard, items in starts.items():
            table = np.asarray(self._open(shard))
            shape = len(indices), self.length
            columns = columns or {name: np.empty(shape, table.dtype[name]) for name in table.dtype.names or ()}
            for item, start in items:
                end = start + self.length
                rows = (
                    table[start:end] if start >= 0 and end <= len(table) else table[np.arange(start, end) % len(table)]
                )
                for name, column in columns.items():
                    column[item] = rows[name]
        return {name: torch.from_numpy(column) for name, column in columns.items()}

    def _place(self, index: int) -> tuple[int, int]:
        """An item's shard and first row."""
        if not 0 <= index < len(self):
            raise IndexError(index)
        if index < self.firsts[-1]:
            shard = int(np.searchsorted(self.firsts, index, "right")) - 1
            start = (index - self.firsts[shard]) * self.stride
        else:
            turn, label = divmod(index - int(self.firsts[-1]), len(self.anchors))
            _, shard, row = self.anchors[label][turn % len(self.anchors[label])]
            start = row - int(np.random.default_rng((index, self.seed)).uniform(0.2, 0.7) * self.length)
        return int(shard), int(start)
