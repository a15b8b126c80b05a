"""The labelled drives of an experiment."""

import csv
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from imunet.compare.folds import Fold, group_folds
from imunet.errors import InputError
from imunet.io.decoding import decode_text
from imunet.io.trips.keys import column_names
from imunet.train.data.cache import DEFAULT_CACHE
from imunet.train.data.examples import DriveSource, LabelledLog
from imunet.train.data.finding import LogSource, labelled_logs
from imunet.train.data.simulated import simulated_drives
from imunet.vocabulary import TRACKS, check_mount

# `DriveData` makes its three splits from the streams 0 to 2, so no model from `imunet fit` has met these cars.
TRAIN_STREAM, TEST_STREAM = 3, 4


class Pool(NamedTuple):
    """Drives, the group of each, and the folds over them. A drive is tested in one fold at most."""

    drives: Sequence[DriveSource]
    groups: list[str]
    folds: list[Fold]


@dataclass
class Drives:
    """Labelled logs under cross-validation, or simulated drives with a fixed split.

    Args:
        logs: files or folders of logs, each beside its `NAME.labels.csv`.
        track: keeps only the logs that have labels on this track, such as `state`.
        mount: of those logs, as for `imunet recognize`.
        index: a CSV file with a row for each log: its name under `drive`, and optionally its `mount` and groups.
        group: the column of `index` or of a table, such as `driver`, whose values are kept within one fold.
        folds: how many, for logs.
        train_hours: simulated driving to train on. With logs, it is added to every fold's training.
        test_hours: simulated driving to test on, with other cars and drivers, where there are no logs.
        scenario: what to simulate: one scenario, or the share of each.
        seed: for the simulation and the folds.
        from_speed: derive the labels from each log's own speed and gyro, as `imunet label` does.
        by: the columns to split tables into trips by, as for `imunet recognize`.
        cache: where those labels and trips are kept for the next run.
    """

    logs: str | list[str] | None = None
    track: str | None = None
    mount: str = "auto"
    index: str | None = None
    group: str | None = None
    folds: int = 5
    train_hours: float = 0.0
    test_hours: float = 0.0
    scenario: str | dict[str, float] = "mixed"
    seed: int = 0
    from_speed: bool = False
    by: str | list[str] | None = None
    cache: str = DEFAULT_CACHE

    def refuse(self, names: Iterable[str], where: str) -> None:
        """Fail if any of these settings was given, since it would be ignored."""
        for name in names:
            if getattr(self, name) != getattr(Drives, name):
                raise InputError(f"data.{name} does nothing {where}")

    def labelled(self) -> tuple[list[LabelledLog], list[str]]:
        """The logs with their mounts, and each one's group."""
        reading, by = (check_mount(self.mount), None), None if self.by is None else column_names(self.by)
        source = LogSource(lambda log: reading, by=by, from_speed=self.from_speed, cache=Path(self.cache))
        logs = labelled_logs([self.logs] if isinstance(self.logs, str) else self.logs or [], source)
        logs = [log for log in logs if not self.track or any(label.track == self.track for label in log.labels)]
        if not logs:
            raise InputError(f"{self.logs}: no log has labels on the track {self.track!r}")
        if self.index is None:
            return logs, [_key(log, self.group) if self.group else log.title for log in logs]
        rows = _index_rows(Path(self.index), logs, self.group)
        logs = [
            replace(log, mount=check_mount(row.get("mount") or log.mount)) for log, row in zip(logs, rows, strict=True)
        ]
        return logs, [row[self.group.lower()] if self.group else log.title for log, row in zip(logs, rows, strict=True)]

    def pool(self) -> Pool:
        if bool(self.logs) == (self.test_hours > 0):
            raise InputError("set either data.logs or data.test_hours, to have something to test on")
        if min(self.train_hours, self.test_hours, self.seed) < 0:
            raise InputError("data.train_hours, data.test_hours and data.seed must be 0 or more")
        if not self.logs:
            self.refuse(
                ["mount", "index", "group", "from_speed", "by", "cache"]
                + ["track"] * (self.track not in ("state", *TRACKS)),
                "without logs",
            )
        elif not self.train_hours:
            self.refuse(["scenario"], "where nothing is simulated")
        train = simulated_drives(self.train_hours, (self.seed, TRAIN_STREAM), self.scenario)
        tested: Sequence[DriveSource]
        if self.logs:
            tested, groups = self.labelled()
            folds = group_folds(groups, self.folds, self.seed)
        else:
            tested = simulated_drives(self.test_hours, (self.seed, TEST_STREAM), self.scenario)
            groups, folds = [drive.key for drive in tested], [Fold(np.arange(0), np.arange(len(tested)))]
        always = len(tested) + np.arange(len(train))
        folds = [Fold(np.append(fold.train, always), fold.test) for fold in folds]
        return Pool([*tested, *train], groups + [drive.key for drive in train], folds)


def _key(log: LabelledLog, column: str) -> str:
    keys = {name.lower(): value for name, value in (log.part.origin.keys if log.part else {}).items()}
    if column.lower() not in keys:
        raise InputError(f"grouping by {column!r} needs an index file with that column, or a table that is split by it")
    return str(keys[column.lower()])


def _index_rows(index: Path, logs: Sequence[LabelledLog], group: str | None) -> list[dict[str, str]]:
    lines = csv.DictReader(decode_text(index.read_bytes()).splitlines(), restval="")
    rows = [{name.strip().lower(): cell.strip() for name, cell in line.items() if name} for line in lines]
    for column in filter(None, ("drive", group)):
        if not rows or column.lower() not in rows[0]:
            raise InputError(f"{index}: no column is called {column!r}; it needs a header and commas between columns")
    by_name, found = {row["drive"]: row for row in rows}, []
    for log in logs:
        name = log.name
        row = by_name.get(name) or by_name.get(log.log.name)
        if row is None or (group and not row[group.lower()]):
            raise InputError(f"{index}: no {'row' if row is None else group} is given for the drive {name!r}")
        found.append(row)
    return found
