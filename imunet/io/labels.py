"""Label files: spans of time, each with a class."""

from typing import NamedTuple


class Label(NamedTuple):
    """One row of a label file. Times are seconds from the log's first sample."""

    start: float
    end: float
    label: str
    severity: str = ""
    track: str = ""
    row: int = 0  # in the file, counted from 1, for messages
