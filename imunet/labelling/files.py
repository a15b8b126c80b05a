"""Many logs to a folder of label files, for `imunet label`."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from imunet.io import Recording, write_labels
from imunet.io.find import log_name
from imunet.io.labels import labels_text
from imunet.io.results.folders import safe_name
from imunet.io.results.origin import Origin, full_path
from imunet.io.trips import Trip
from imunet.trip_loop import Reading, TripLoop, check_out

if TYPE_CHECKING:
    from imunet.labelling.logs import SpeedLabels

Labeller = Callable[[Recording, str], "SpeedLabels"]


class Outcome(NamedTuple):
    title: str
    made: "SpeedLabels | None" = None
    file: Path | None = None
    error: str = ""


class _Done(NamedTuple):
    origin: Origin
    made: "SpeedLabels | None" = None
    error: str = ""


class LabelWriter(TripLoop[Labeller, _Done, Outcome]):
    """Writes `out/NAME.labels.csv` for each of `logs`. Logs that share a name keep the folders that tell them apart.

    A file with other content may hold someone's work, and is replaced only with `overwrite`.
    """

    doing = "labelling"

    def __init__(
        self,
        out: Path,
        logs: Sequence[Path],
        reading: Reading,
        by: Sequence[str] | None = None,
        jobs: int = 1,
        overwrite: bool = False,
        stage: Callable[[str], None] | None = None,
    ) -> None:
        check_out(out)
        super().__init__(reading, by, jobs, stage)
        self._out, self._folders, self._overwrite = out, _telling_folders(logs), overwrite
        self._titles: dict[str, str] = {}  # of the trip that each file is for

    def _work_on(self, origin: Origin, trip: Trip, recording: Recording, mount: str, tool: Labeller) -> _Done:
        return _Done(origin, tool(recording, mount))

    def _failure(self, origin: Origin, reason: str) -> _Done:
        return _Done(origin, error=reason)

    def _store(self, title: str, done: _Done) -> Outcome:
        if done.made is None:
            return Outcome(title, error=done.error)
        file = self._out / self._folders[done.origin.path] / label_file_name(done.origin)
        if (other := self._titles.setdefault(str(file).casefold(), title)) != title:
            return Outcome(title, error=f"{file} is the label file of {other}; rename one of the two")
        try:
            if file.exists() and not self._overwrite and file.read_bytes() != labels_text(done.made.labels).encode():
                return Outcome(title, error=f"{file} holds other labels; choose another --out, or pass --overwrite")
            write_labels(file, done.made.labels)
        except OSError as problem:
            return Outcome(title, error=str(problem))
        return Outcome(title, done.made, file)


def label_file_name(origin: Origin) -> str:
    """A trip's name holds cells of its table, which may be anything."""
    return f"{safe_name(origin.name) if origin.is_part else origin.name}.labels.csv"


def _telling_folders(logs: Sequence[Path]) -> dict[Path, Path]:
    """For each log's full path, its folder below the one that holds all logs of its name."""
    namesakes = defaultdict(list)
    for log in logs:
        namesakes[log_name(log).casefold()].append(full_path(log))
    return {
        path: path.parent.relative_to(top)
        for paths in namesakes.values()
        for top in [os.path.commonpath([path.parent for path in paths])]
        for path in paths
    }
