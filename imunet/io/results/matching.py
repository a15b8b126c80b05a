"""Whose results are in a folder that records only a path, or nothing: told from the tables themselves."""

import json
from collections.abc import Iterable
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

import numpy as np

from imunet.errors import InputError
from imunet.io.labels import read_labels
from imunet.io.recording import MAX_STEP_SECONDS, Recording
from imunet.io.results.record import Record
from imunet.io.results.result import EVENTS_FILE, SUMMARY_FILE

_TURNS = ("left_turn", "right_turn", "u_turn")
_LEAST_TURN = np.radians(20)
_LENGTH_SECONDS = 0.5  # by which two readers may differ on a log's length


def bare_matches(records: Iterable[Record], log: Path, recording: Recording | None) -> list[Record]:
    """Among bare `records` of the log's name, those that fit it, and whose path ends most like its own."""
    possible = [record for record in records if record.origin.path == log or not record.origin.path.exists()]
    fitting = [record for record in possible if recording is None or fits(record.folder, recording)]

    def likeness(record: Record) -> int:
        pairs = zip(record.origin.path.parts[::-1], log.parts[::-1], strict=False)
        return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))

    best = max(map(likeness, fitting), default=0)
    return [record for record in fitting if likeness(record) == best]


def fits(folder: Path, recording: Recording) -> bool:
    """Whether the results have the log's length, and the log turns during most of their turns."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        if abs(json.loads((folder / SUMMARY_FILE).read_bytes())["seconds"] - recording.time[-1]) > _LENGTH_SECONDS:
            return False
    try:
        spans = [label[:2] for label in read_labels(folder / EVENTS_FILE) if label.label in _TURNS]
    except InputError:
        spans = []
    if not spans or recording.gyro is None:
        return True
    steps = np.minimum(np.diff(recording.time, prepend=0), MAX_STEP_SECONDS)
    rows = np.searchsorted(recording.time, spans)
    turned = np.array([np.linalg.norm(steps[first:last] @ recording.gyro[first:last]) for first, last in rows])
    return bool(np.mean(turned > _LEAST_TURN) > 2 / 3)
