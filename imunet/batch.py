"""The one loop over many logs, for `recognize` and `predict`. One bad log never stops the others."""

import hashlib
import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from imunet.errors import InputError
from imunet.io import ReadOptions, Recording, find_logs
from imunet.io.results.failures import Failures
from imunet.io.results.folders import ResultFolders, Stored
from imunet.io.results.origin import Origin, origin_of
from imunet.io.results.result import Result, result_files
from imunet.io.results.sketch import sketch_of
from imunet.io.trips import Trip, join_partitions, split_trips
from imunet.report.fleet import FleetFiles, is_fleet_file
from imunet.report.wording import counted

if TYPE_CHECKING:
    from imunet.models.base import Finder

# Reading takes memory by the size of a log, and recognition by its length. Logs in flight stay within both.
BYTES_IN_FLIGHT = 300e6
SECONDS_IN_FLIGHT = 12 * 3600
AHEAD_PER_JOB = 4  # finished results that may wait for a slower log before them
PLAIN_TEXT = (".csv", ".tsv", ".txt")
EXPANSION = 5  # of a compressed log, roughly
MAX_NAMED_FAILURES = 10

Reading = Callable[[Path], tuple[str, ReadOptions | None]]  # a log to its mount and its options


@dataclass(frozen=True)
class Settings:
    """As the options of `imunet recognize` with these names."""

    by: Sequence[str] | None = None
    causal: bool = False
    aggressive: Mapping[str, float] | None = None
    report: bool = False
    signals: bool = False
    jobs: int = 1


class Outcome(NamedTuple):
    title: str  # the log's path as it was given, and the trip's keys
    result: Result | None = None
    stored: Stored | None = None
    error: str = ""


class _Done(NamedTuple):
    origin: Origin
    result: Result | None = None
    files: Mapping[str, bytes] = {}
    earlier: Sequence[Origin] = ()
    error: str = ""


class _Job(NamedTuple):
    title: str
    done: Future[_Done]
    size: int  # bytes of a table's rows that it holds


class Batch:
    """Recognises logs into the folder `out`, on a pool of threads."""

    def __init__(
        self, out: Path, settings: Settings, reading: Reading, stage: Callable[[str], None] | None = None
    ) -> None:
        """`stage` is told, from any thread, what is being worked on."""
        _check_out(out)
        self.settings, self.fleet = settings, FleetFiles(out)
        self.is_fleet = self.fleet.exists()  # a lone log gets no fleet table
        self.total = 0
        self.more_trips = 0  # that tables have turned out to hold, beyond one each
        self.failed: list[str] = []
        self._reading, self._stage = reading, stage or (lambda text: None)
        self._folders, self._failures = ResultFolders(out), Failures(out)
        self._sizes, self._lengths = Budget(BYTES_IN_FLIGHT), Budget(SECONDS_IN_FLIGHT)

    def run(
        self, logs: Iterable[Path], model: Callable[[], tuple["Finder", str]], share: slice = slice(None)
    ) -> Generator[Outcome, None, None]:
        """Each trip's outcome, in order, once its files are written.

        Args:
            model: gives the model and its `model_id`. The first logs are read while it loads.
            share: the trips of each table that are this process's.
        """
        loaded: Future[tuple[Finder, str]] = Future()
        with ExitStack() as cleanup:
            pool = ThreadPoolExecutor(self.settings.jobs)
            cleanup.callback(pool.shutdown, cancel_futures=True)
            cleanup.callback(loaded.cancel)  # frees the workers if the model never comes
            jobs = chain.from_iterable(self._submit(log, share, pool, loaded) for log in logs)
            waiting = deque(islice(jobs, self.settings.jobs))
            loaded.set_result(model())
            if len(waiting) > 1:
                cleanup.enter_context(_torch_threads_shared(len(waiting)))
            while waiting:
                has_room = len(waiting) < AHEAD_PER_JOB * self.settings.jobs
                if has_room and sum(job.size for job in waiting) < BYTES_IN_FLIGHT and (job := next(jobs, None)):
                    waiting.append(job)
                    continue
                # Results are stored here, in order, so that folders' names do not depend on which thread is first.
                yield self._store(waiting[0].title, waiting.popleft().done.result())
                waiting.extend(() if waiting else islice(jobs, 1))

    def fail(self, log: Path, reason: str) -> Outcome:
        """Count a path that holds no log."""
        return self._store(str(log), _Done(origin_of(log), error=reason))

    def write_fleet(self) -> list[str]:
        """Bring the fleet's files up to date. Returns lines that say where they are, and what to know of them."""
        is_wanted = self.is_fleet or (self._folders.count > 1 and self.total > len(self.failed))
        return self.fleet.write(self.settings.report) if is_wanted else []

    def _submit(
        self, log: Path, share: slice, pool: ThreadPoolExecutor, model: "Future[tuple[Finder, str]]"
    ) -> Iterator[_Job]:
        (mount, options), before = self._reading(log), self.more_trips
        try:
            for trip in islice(split_trips(log, options, self.settings.by), share.start, None, share.step):
                self.more_trips = before + trip.in_table - 1
                self.is_fleet |= trip.is_part
                keys = ", ".join(f"{name}={'' if value is None else value}" for name, value in trip.keys.items())
                title = f"{log} ({keys})" if trip.is_part else str(log)
                size = trip.log.nbytes if trip.is_part else 0
                yield _Job(title, pool.submit(self._work, log, title, trip, mount, model), size)
        except Exception as error:
            reason = _reason(error, log, "")
            if not share.start:
                yield _Job(str(log), pool.submit(lambda: _Done(origin_of(log), error=reason)), 0)

    def _work(self, log: Path, title: str, trip: Trip, mount: str, model: "Future[tuple[Finder, str]]") -> _Done:
        origin = origin_of(log, trip)
        try:
            with self._sizes.hold(trip.log.nbytes if trip.is_part else expanded_bytes(log)):
                self._stage(f"reading {title}")
                recording = trip.read(origin.name)
                origin = replace(origin, sketch=sketch_of(recording))
                with self._lengths.hold(float(recording.time[-1])):
                    self._stage(f"recognising {title}")
                    result = self._recognize(recording, mount, *model.result())
                    result.summary["keys"] = trip.keys
                    files = result_files(result, self._page(recording, result), self.settings.signals)
                    earlier = self._folders.earlier(origin, trip, recording)
            return _Done(origin, replace(result, motion=None, route=None), files, earlier)
        except Exception as error:  # only its text is kept, since its traceback holds the log's arrays
            return _Done(origin, error=_reason(error, log, origin.name))

    def _recognize(self, recording: Recording, mount: str, model: "Finder", model_id: str) -> Result:
        import torch

        from imunet.recognition import recognize

        if (device := getattr(model, "device", None)) and device.type == "cuda":
            torch.cuda.set_device(device)  # each thread has its own, where Triton launches
        result = recognize(recording, model, mount, self.settings.causal, aggressive=self.settings.aggressive)
        result.summary["model_id"] = model_id
        return result

    def _page(self, recording: Recording, result: Result) -> str | None:
        if not self.settings.report:
            return None
        from imunet.report.pages import trip_page

        return trip_page(recording, result, self.fleet.page_name() if self.is_fleet else None)

    def _store(self, title: str, done: _Done) -> Outcome:
        self.total += 1
        error = done.error
        if not error:
            try:
                stored = self._folders.store(done.origin, done.files, done.earlier)
                self._failures.clear(done.origin)
                return Outcome(title, done.result, stored)
            except OSError as problem:
                error = str(problem)
        self.failed.append(title)
        if self.is_fleet:
            self._failures.add(done.origin, error)
        return Outcome(title, error=error)


def gather_logs(paths: Iterable[Path], by: Sequence[str] | None = None) -> list[Path]:
    """The logs and tables at or under `paths`. A partitioned folder is one."""
    return join_partitions([log for log in find_logs(paths) if not is_fleet_file(log)], by)


def model_id(model: "Finder", file: Path | None = None) -> str:
    """Tells apart models that share a name: a digest of the weights, or of the `file` of an exported model."""
    hashed = hashlib.sha256()
    if hasattr(model, "state_dict"):
        for tensor in model.state_dict().values():
            hashed.update(tensor.cpu().numpy().tobytes())
    elif file is not None:
        hashed.update(file.read_bytes())
    return hashed.hexdigest()[:10]


def tally(total: int, failed: Sequence[str]) -> str:
    """The line that ends a batch."""
    text = f"Recognised {total - len(failed):,} of {counted(total, 'log')}."
    if failed:
        more = len(failed) - MAX_NAMED_FAILURES
        text += f" Failed: {', '.join(failed[:MAX_NAMED_FAILURES])}{f' and {more} more' if more > 0 else ''}"
    return text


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


def _check_out(out: Path) -> None:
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
