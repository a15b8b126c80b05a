"""Label files: spans of time, each with a class."""

import csv
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from imunet.io.atomic import atomic_path


class Label(NamedTuple):
    """One row of a label file. Times are seconds from the log's first sample."""

    start: float
    end: float
    label: str
    severity: str = ""
    track: str = ""
    row: int = 0  # in the file, counted from 1, for messages


def read_labels(path: str | Path) -> list[Label]:
    """The rows of a label file."""
    with Path(path).open(newline="") as file:
        return [
            Label(float(r["start"]), float(r["end"]), r["label"], r.get("severity", ""), r.get("track", ""), row)
            for row, r in enumerate(csv.DictReader(file), 2)
        ]


def write_labels(path: str | Path, labels: Iterable[Label]) -> None:
    """Write `start,end,label,severity,track`."""
    with atomic_path(Path(path)) as temporary, temporary.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(Label._fields[:5])
        writer.writerows((round(label.start, 6), round(label.end, 6), *label[2:5]) for label in labels)
