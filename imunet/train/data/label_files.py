"""Where a log's labels are kept, and how they are held in memory."""

from bisect import bisect
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

import numpy as np

from imunet.errors import InputError
from imunet.io import Label, ReadOptions, find_labels, read_labels
from imunet.io.find import log_name
from imunet.io.results.corrections import Corrections
from imunet.io.results.folders import safe_name
from imunet.io.results.origin import Origin
from imunet.io.results.result import EVENTS_FILE, STATES_FILE
from imunet.io.tables.files import File
from imunet.io.trips.partitions import table_top
from imunet.report.wording import counted

INSTANT_SECONDS = 1.0


class PackedLabels:
    """Labels at 24 bytes each, where tuples would take ten times that."""

    def __init__(self, labels: Iterable[Label]) -> None:
        kinds: dict[tuple[str, str, str], int] = {}
        rows = [(*label[:2], kinds.setdefault(label[2:5], len(kinds)), label.row) for label in labels]
        self._kinds, self._rows = list(kinds), np.array(rows, "f8,f8,i4,i4")

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[Label]:
        return (Label._make((start, end, *self._kinds[kind], row)) for start, end, kind, row in self._rows.tolist())

    def __repr__(self) -> str:
        return f"PackedLabels({sha256(repr(self._kinds).encode() + self._rows.tobytes()).hexdigest()})"


class LabelFiles(NamedTuple):
    """A log's label file, and the table of states that may go with it. One of them can be absent."""

    main: Path | None
    states: Path | None = None

    def read(self) -> PackedLabels:
        labels = map(_lasting, read_labels(self.main)) if self.main else ()
        states = read_labels(self.states) if self.states else []
        return PackedLabels([*labels, *(label._replace(track="state") for label in states)])

    def lists_every_event(self) -> bool:
        """A table of recognised events does, so an event that was deleted from one did not happen."""
        return self.main is not None and b"peak_g" in File.on_disk(self.main).head.partition(b"\n")[0]


@dataclass
class LabelFinder:
    """`name` picks `NAME.<name>.csv`. `corrected` is a folder of results, which come before any other labels."""

    name: str | None = None
    corrected: Path | None = None
    options: Callable[[Path], ReadOptions | None] | None = None  # to read a log with, should its file have changed
    _listed: dict[Path, list[str]] = field(default_factory=dict, repr=False)  # each folder's label files, in order

    def __call__(self, log: Path) -> LabelFiles | None:
        if self.corrected and (folder := self._corrections.folder_of(log, self.options(log) if self.options else None)):
            return _existing(folder / EVENTS_FILE, folder / STATES_FILE)
        return self._beside(log.parent, log_name(log)) or _existing(find_labels(log, self.name))

    def of_part(self, origin: Origin, title: str) -> LabelFiles | None:
        """For one trip of a table. Its files lie beside the table, and have the name of its results."""
        if self.corrected and (folder := self._corrections.folder_of_part(origin, title)):
            return _existing(folder / EVENTS_FILE, folder / STATES_FILE)
        return self._beside(_table(origin.path).parent, safe_name(origin.name))

    def may_label_trips(self, log: Path) -> bool:
        """Whether it is worth splitting, should it be a table."""
        table = _table(log)
        if table.parent not in self._listed:
            ends = (f".{self.name or 'labels'}.csv", f".{EVENTS_FILE}", f".{STATES_FILE}")
            self._listed[table.parent] = sorted(one.name for one in table.parent.iterdir() if one.name.endswith(ends))
        names, prefix = self._listed[table.parent], safe_name(f"{log_name(table)}-")
        place = bisect(names, prefix)
        return bool(self.corrected) or any(name.startswith(prefix) for name in names[place : place + 1])

    def _beside(self, folder: Path, stem: str) -> LabelFiles | None:
        own = _existing(folder / f"{stem}.{self.name or 'labels'}.csv")
        return (
            own if own or self.name else _existing(folder / f"{stem}.{EVENTS_FILE}", folder / f"{stem}.{STATES_FILE}")
        )

    def unused_corrections(self) -> str:
        """A sentence on the edited results that no log has taken so far, or nothing."""
        if not (unused := self._corrections.unused() if self.corrected else []):
            return ""
        return (
            f"Left out the corrections in {counted(len(unused), 'folder')}, such as {unused[0]}: their logs were not "
            "given, or have other samples now. Tables beside a log, as NAME.events.csv and NAME.states.csv, are used."
        )

    @cached_property
    def _corrections(self) -> Corrections:
        if not (self.corrected and self.corrected.is_dir()):
            raise InputError(f"{self.corrected}: data.corrected must be a folder that `imunet recognize` wrote to")
        return Corrections(self.corrected)


def _lasting(label: Label) -> Label:
    """An instant gets a length, so that it can overlap an event or another label."""
    half = INSTANT_SECONDS / 2 * (label.end == label.start)
    return label._replace(start=label.start - half, end=label.end + half)


def _table(log: Path) -> Path:
    return table_top(log) if log.is_dir() else log


def _existing(events: Path | None, states: Path | None = None) -> LabelFiles | None:
    files = LabelFiles(*(path if path and path.is_file() else None for path in (events, states)))
    return files if any(files) else None
