"""The one loop over many logs and the trips of tables. One bad log never stops the others."""

import os
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from imunet.errors import InputError
from imunet.io import ReadOptions, Recording
from imunet.io.results.origin import Origin, origin_of
from imunet.io.results.sketch import sketch_of
from imunet.io.trips import Trip, split_trips

# Reading takes memory by the size of a log, and recognition by its length. Logs in flight stay within both.
BYTES_IN_FLIGHT = 300e6
SECONDS_IN_FLIGHT = 12 * 3600
AHEAD_PER_JOB = 4  # finished results that may wait for a slower log before them
PLAIN_TEXT = (".csv", ".tsv", ".txt")
EXPANSION = 5  # of a compressed log, roughly

Reading = Callable[[Path], tuple[str, ReadOptions | None]]  # a log to its mount and its options
Tool = TypeVar("Tool")
Done = TypeVar("Done")
Outcome = TypeVar("Outcome")


class _Job(NamedTuple, Generic[Done]):
    title: str  # the log's path as it was given, and the trip's keys
    done: Future[Done]
    size: int  # bytes of a table's rows that it holds


class TripLoop(ABC, Generic[Tool, Done, Outcome]):
    """Reads each trip and works on it, on a pool of `jobs` threads and in bounded memory.

    `by` is as for `split_trips`. `stage` is told, from any thread, what is being worked on.
    """

    doing: str  # the work, as a stage

    def __init__(
        self, reading: Reading, by: Sequence[str] | None, jobs: int, stage: Callable[[str], None] | None = None
    ) -> None:
        self.is_fleet = False  # true, at the latest, once a table has been split
        self.more_trips = 0  # that tables have turned out to hold, beyond one each
        self._reading, self._by, self._jobs, self._stage = reading, by, jobs, stage or (lambda text: None)
        self._sizes, self._lengths = Budget(BYTES_IN_FLIGHT), Budget(SECONDS_IN_FLIGHT)

    @abstractmethod
    def _work_on(self, origin: Origin, trip: Trip, recording: Recording, mount: str, tool: Tool) -> Done:
        """The long work, on any thread."""

    @abstractmethod
    def _failure(self, origin: Origin, reason: str) -> Done:
        """What stands for a trip that could not be read or worked on."""

    @abstractmethod
    def _store(self, title: str, done: Done) -> Outcome:
        """What must happen in order, on the caller's thread."""

    def run(
        self, logs: Iterable[Path], tool: Callable[[], Tool], share: slice = slice(None)
    ) -> Generator[Outcome, None, None]:
        """Each trip's outcome, in order, once its files are written.

        Args:
            tool: gives what the work needs, such as a model. The first logs are read while it loads.
            share: the trips of each table that are this process's.
        """
        loaded: Future[Tool] = Future()
        with ExitStack() as cleanup:
            pool = ThreadPoolExecutor(self._jobs)
            cleanup.callback(pool.shutdown, cancel_futures=True)
            cleanup.callback(loaded.cancel)  # frees the workers if the tool never comes
            jobs = chain.from_iterable(self._submit(log, share, pool, loaded) for log in logs)
            waiting = deque(islice(jobs, self._jobs))
            loaded.set_result(tool())
            if len(waiting) > 1:
                cleanup.enter_context(_torch_threads_shared(len(waiting)))
            while waiting:
                has_room = len(waiting) < AHEAD_PER_JOB * self._jobs
                if has_room and sum(job.size for job in waiting) < BYTES_IN_FLIGHT and (job := next(jobs, None)):
                    waiting.append(job)
                    continue
                # Results are stored here, in order, so that folders' names do not depend on which thread is first.
                yield self._store(waiting[0].title, waiting.popleft().done.result())
                waiting.extend(() if waiting else islice(jobs, 1))

    def _submit(self, log: Path, share: slice, pool: ThreadPoolExecutor, tool: Future[Tool]) -> Iterator[_Job[Done]]:
        (mount, options), before = self._reading(log), self.more_trips
        try:
            for trip in islice(split_trips(log, options, self._by), share.start, None, share.step):
                self.more_trips = before + trip.in_table - 1
                self.is_fleet |= trip.is_part
                keys = ", ".join(f"{name}={'' if value is None else value}" for name, value in trip.keys.items())
                title = f"{log} ({keys})" if trip.is_part else str(log)
                size = trip.log.nbytes if trip.is_part else 0
                yield _Job(title, pool.submit(self._work, log, title, trip, mount, tool), size)
        except Exception as error:
            reason = _reason(error, log, "")
            if not share.start:
                yield _Job(str(log), pool.submit(lambda: self._failure(origin_of(log), reason)), 0)

    def _work(self, log: Path, title: str, trip: Trip, mount: str, tool: Future[Tool]) -> Done:
        origin = origin_of(log, trip)
        try:
            with self._sizes.hold(trip.log.nbytes if trip.is_part else expanded_bytes(log)):
                self._stage(f"reading {title}")
                recording = trip.read(origin.name)
                origin = replace(origin, sketch=sketch_of(recording))
                with self._lengths.hold(float(recording.time[-1])):
                    self._stage(f"{self.doing} {title}")
                    return self._work_on(origin, trip, recording, mount, tool.result())
        except Exception as error:  # only its text is kept, since its traceback holds the log's arrays
            return self._failure(origin, _reason(error, log, origin.name))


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


@contextmanager
def _torch_threads_shared(jobs: int) -> Iterator[None]:
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(max(1, threads // jobs))
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def check_out(out: Path) -> None:
    """Fail before the work, not after it."""
    nearest = next(path for path in (out, *out.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise InputError(f"results need a folder, and {nearest} is a file")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"no permission to write results in {nearest}")


def _reason(error: Exception, log: Path, name: str) -> str:
    """Why `log` failed, on one line that does not repeat its name."""
    text = " ".join(str(error).splitlines())
    if isinstance(error, InputError):
        subject, _, rest = text.partition(": ")
        return rest if rest and (subject in (str(log), name, "log") or log.name.startswith(subject)) else text
    if isinstance(error, OSError):
        return error.strerror if error.strerror and error.filename in (log, str(log)) else text
    return f"unexpected {type(error).__name__}: {text}"
