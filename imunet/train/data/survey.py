"""What training must know of a fleet before it starts: the trips of its tables, the labels that speed gives,
and which logs are copies.

Each takes a pass over the data, so it is kept beside the shards. A table cannot be read from its middle, so each
trip's samples get a file of their own.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from hashlib import sha256
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning.pytorch.utilities import rank_zero_info

from imunet.errors import InputError
from imunet.io import Label, Recording, require_motion
from imunet.io.atomic import atomic_path
from imunet.io.results.origin import Origin, full_path
from imunet.io.results.record import origin_data, origin_from
from imunet.io.trips import Trip
from imunet.labelling.files import Labeller
from imunet.labelling.logs import labeller
from imunet.nn.frontend import FrontEnd
from imunet.report.wording import counted
from imunet.train.data.cache import mark_used
from imunet.train.data.fingerprints import file_stamps, source_digest, weights_digest
from imunet.train.data.label_files import PackedLabels
from imunet.trip_loop import Reading, TripLoop

_ARRAYS = ("time", "accel", "gyro", "mag", "speed")


class Surveyed(NamedTuple):
    """A log, or one trip of a table."""

    title: str
    origin: Origin
    seconds: float = 0.0
    samples: Path | None = None  # of a trip
    labels: PackedLabels = PackedLabels(())  # from speed, if they were asked for
    error: str = ""

    def read(self) -> Recording:
        """A trip's samples, which have passed `require_motion`."""
        assert self.samples is not None
        if not self.samples.exists():
            raise InputError(f"{self.samples} held {self.title}, and has been deleted; run the command again")
        with np.load(self.samples) as stored:
            arrays: Any = {name: stored.get(name) for name in _ARRAYS}
            return Recording(self.origin.name, **arrays, mount=str(stored["mount"]) or None)


class Survey(TripLoop[Labeller | None, Surveyed, Surveyed]):
    """Splits tables `by` those columns, and with `from_speed` labels every log and trip. Results stay in `cache`."""

    doing = "surveying"

    def __init__(self, reading: Reading, by: Sequence[str] | None, from_speed: bool, cache: Path) -> None:
        super().__init__(reading, by, torch.get_num_threads())
        self.from_speed, self._cache = from_speed, cache
        self._recipe = repr([by, from_speed, source_digest([]), from_speed and weights_digest(FrontEnd())])

    def of(self, logs: Sequence[Path]) -> Iterator[tuple[Path, list[Surveyed]]]:
        """Each of `logs` with its trips, or with itself alone."""
        given = {full_path(log): log for log in logs}
        indexes = {
            path: self._file([file_stamps(log, self._reading(log)[1]), self._reading(log)], ".json")
            for path, log in given.items()
        }
        found = {path: _read_index(index) for path, index in indexes.items()}
        if missing := [given[path] for path, trips in found.items() if trips is None]:
            work = "Labelling {} from speed" if self.from_speed else "Surveying {}"
            rank_zero_info(work.format(counted(len(missing), "file")))
            with closing(self.run(missing, labeller if self.from_speed else lambda: None)) as outcomes:
                for path, group in groupby(outcomes, lambda trip: trip.origin.path):
                    found[path] = trips = list(group)
                    if all(trip.origin.is_part or not trip.error for trip in trips):  # a disk may fail only once
                        _write_index(indexes[path], trips)
        return ((log, found[path] or []) for path, log in given.items())

    def _file(self, content: object, suffix: str) -> Path:
        return self._cache / (sha256(repr([self._recipe, content]).encode()).hexdigest()[:24] + suffix)

    def _work_on(self, origin: Origin, trip: Trip, recording: Recording, mount: str, tool: Labeller | None) -> Surveyed:
        recording = require_motion(recording, mount)
        labels = tool(recording, mount).labels if tool else []
        samples = self._file([origin.content, mount, trip.options], ".npz") if trip.is_part else None
        if samples:
            arrays = {name: values for name in _ARRAYS if (values := getattr(recording, name)) is not None}
            with atomic_path(samples) as temporary:
                np.savez(temporary, mount=recording.mount or "", **arrays)
        return Surveyed("", origin, float(recording.time[-1]), samples, PackedLabels(labels))

    def _failure(self, origin: Origin, reason: str) -> Surveyed:
        return Surveyed("", origin, error=reason)

    def _store(self, title: str, done: Surveyed) -> Surveyed:
        return done._replace(title=title)


def _write_index(index: Path, trips: Sequence[Surveyed]) -> None:
    rows = [
        trip._asdict()
        | {"origin": origin_data(trip.origin), "samples": trip.samples and trip.samples.name, "labels": [*trip.labels]}
        for trip in trips
    ]
    with atomic_path(index) as temporary:
        temporary.write_text(json.dumps(rows), "utf-8")


def _read_index(index: Path) -> list[Surveyed] | None:
    """`None` unless it is there, whole, with the samples of all its trips."""
    with suppress(OSError, ValueError):
        trips = [
            Surveyed(**row)._replace(
                origin=origin_from(row["origin"]),
                samples=row["samples"] and index.with_name(row["samples"]),
                labels=PackedLabels(map(Label._make, row["labels"])),
            )
            for row in json.loads(index.read_bytes())
        ]
        files = [index, *(trip.samples for trip in trips if trip.samples)]
        if all(file.exists() for file in files):
            mark_used(files)
            return trips
    return None
