"""Recognising many logs into a folder of results, for `recognize` and `predict`."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from imunet.io import Recording, find_logs
from imunet.io.results.failures import Failures
from imunet.io.results.folders import ResultFolders, Stored
from imunet.io.results.origin import Origin, origin_of
from imunet.io.results.result import Result, result_files
from imunet.io.trips import Trip, join_partitions
from imunet.report.fleet import FleetFiles, is_fleet_file
from imunet.report.wording import counted
from imunet.trip_loop import Reading, TripLoop, check_out

if TYPE_CHECKING:
    from imunet.models.base import Finder

MAX_NAMED_FAILURES = 10

Recogniser = tuple["Finder", str]  # a model, and its `model_id`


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


class Batch(TripLoop[Recogniser, _Done, Outcome]):
    """Recognises logs into the folder `out`, on a pool of threads."""

    doing = "recognising"

    def __init__(
        self, out: Path, settings: Settings, reading: Reading, stage: Callable[[str], None] | None = None
    ) -> None:
        """`stage` is told, from any thread, what is being worked on."""
        check_out(out)
        super().__init__(reading, settings.by, settings.jobs, stage)
        self.settings, self.fleet = settings, FleetFiles(out)
        self.is_fleet = self.fleet.exists()  # a lone log gets no fleet table
        self.total = 0
        self.failed: list[str] = []
        self._folders, self._failures = ResultFolders(out), Failures(out)

    def fail(self, log: Path, reason: str) -> Outcome:
        """Count a path that holds no log."""
        return self._store(str(log), _Done(origin_of(log), error=reason))

    def write_fleet(self) -> list[str]:
        """Bring the fleet's files up to date. Returns lines that say where they are, and what to know of them."""
        is_wanted = self.is_fleet or (self._folders.count > 1 and self.total > len(self.failed))
        return self.fleet.write(self.settings.report) if is_wanted else []

    def _work_on(self, origin: Origin, trip: Trip, recording: Recording, mount: str, tool: Recogniser) -> _Done:
        result = self._recognize(recording, mount, *tool)
        result.summary["keys"] = trip.keys
        files = result_files(result, self._page(recording, result), self.settings.signals)
        earlier = self._folders.earlier(origin, trip, recording)
        return _Done(origin, replace(result, motion=None, route=None), files, earlier)

    def _failure(self, origin: Origin, reason: str) -> _Done:
        return _Done(origin, error=reason)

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


def tally(total: int, failed: Sequence[str], done: str = "Recognised") -> str:
    """The line that ends a batch."""
    text = f"{done} {total - len(failed):,} of {counted(total, 'log')}."
    if failed:
        more = len(failed) - MAX_NAMED_FAILURES
        text += f" Failed: {', '.join(failed[:MAX_NAMED_FAILURES])}{f' and {more} more' if more > 0 else ''}"
    return text
