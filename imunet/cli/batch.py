"""Work on several logs at once, within a bound on memory."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TypeVar

Item = TypeVar("Item")
Value = TypeVar("Value")

PLAIN_TEXT = (".csv", ".tsv", ".txt")
EXPANSION = 5  # of a compressed log, roughly


class Budget:
    """An amount that threads share, first come, first served. One who asks for more than all of it runs alone."""

    def __init__(self, total: float) -> None:
        self._total = total
        self._held: list[float] = []
        self._queue = threading.Lock()  # held while waiting, so that small requests cannot starve a large one
        self._released = threading.Condition()

    @contextmanager
    def hold(self, amount: float) -> Iterator[None]:
        """Wait until `amount` is free, and keep it for the block."""
        with self._queue, self._released:
            self._released.wait_for(lambda: not self._held or sum(self._held) + amount <= self._total)
            self._held.append(amount)
        try:
            yield
        finally:
            with self._released:
                self._held.remove(amount)
                self._released.notify()


def expanded_bytes(log: Path) -> int:
    """A guess at a log's size as plain text, without opening it."""
    files = [path for path in (log.rglob("*") if log.is_dir() else [log]) if path.is_file()]
    return sum(file.stat().st_size * (1 if file.suffix.lower() in PLAIN_TEXT else EXPANSION) for file in files)


def submit_ahead(
    pool: Executor, work: Callable[[Item], Value], items: Iterable[Item], ahead: int
) -> Iterator[Future[Value]]:
    """Futures of `work(item)` in order. The first `ahead` start now, and one more for each that is taken."""
    futures = (pool.submit(work, item) for item in items)
    started = deque(islice(futures, ahead))

    def take() -> Iterator[Future[Value]]:
        while started:
            started.extend(islice(futures, 1))
            yield started.popleft()

    return take()
