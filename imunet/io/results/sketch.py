"""A few numbers that tell a log's samples, in whatever file they are saved and however they were rounded."""

from collections import defaultdict
from datetime import UTC
from typing import NamedTuple

import numpy as np

from imunet.io.recording import Recording

# What saving a log again may change a value by: two decimals of m/s² or three of g, three of rad/s, and a stamp's.
_ACCEL_ROUNDING, _GYRO_ROUNDING, _TIME_ROUNDING = 0.006, 0.0006, 0.05
_STEPS = 20  # of a sketch's values in one such rounding
_SINGLES, _BLOCKS = 8, 16


class Sketch(NamedTuple):
    shape: str  # the number of samples, and which readings there are
    values: list[int]


def sketch_of(recording: Recording) -> Sketch:
    """Single samples tell two logs of a parked car apart by their noise, and means over blocks leave nothing out."""
    count, start = len(recording.time), recording.start
    singles = np.linspace(0, count - 1, _SINGLES + 2, dtype=int)[1:-1]
    edges = np.unique(np.linspace(0, count, _BLOCKS + 1, dtype=int))
    parts = []
    for values, rounding in ((recording.accel, _ACCEL_ROUNDING), (recording.gyro, _GYRO_ROUNDING)):
        if values is not None:
            means = np.add.reduceat(values, edges[:-1], dtype=np.float64) / np.diff(edges)[:, None]
            parts.append(np.r_[values[singles], means].ravel() / rounding)
    clock = start.replace(tzinfo=start.tzinfo or UTC).timestamp() if start else 0.0
    parts.append(np.r_[recording.time[singles], recording.time[-1], clock] / _TIME_ROUNDING)
    present = [name for name in ("gyro", "speed", "positions") if getattr(recording, name) is not None]
    return Sketch(" ".join([str(count), *present]), [round(value) for value in np.concatenate(parts) * _STEPS])


class SketchIndex:
    """Names by sketch. They are filed by their first value, so that a search does not go through them all."""

    def __init__(self) -> None:
        self._filed: dict[tuple[str, int], list[tuple[np.ndarray, str]]] = defaultdict(list)

    def name_of(self, sketch: Sketch, name: str) -> str:
        """The name of an earlier sketch of the same samples. If there is none, this one is filed under `name`."""
        values, drawer = np.array(sketch.values, np.float64), sketch.values[0] // _STEPS
        for near in (drawer, drawer - 1, drawer + 1):
            for known, known_name in self._filed.get((sketch.shape, near), ()):
                if np.abs(known - values).max() <= _STEPS:
                    return known_name
        self._filed[sketch.shape, drawer].append((values, name))
        return name
