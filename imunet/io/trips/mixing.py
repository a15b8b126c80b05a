"""A column such as `id` or `unit` may name devices, or anything else. The readings tell which."""

import re

import numpy as np
import pyarrow as pa

from imunet.io.names import QUANTITIES, meaning, words
from imunet.io.tables.cells import is_text, numbers
from imunet.io.trips.keys import ROWS_IN_A_TRIP, group_rows, kind_of
from imunet.io.trips.tables import LongTable

_NAMING = re.compile(r".*id|name|key|serial|no|nr|number|code|tag|unit|node|source|sensor|imu|phone|user")
_COUNTING = re.compile(r"packet|frame|msg|message|sample|row|record|seq|sequence|line|batch|valid")
_LEAST_CHANGES = 50
_SMOOTHER = 0.5


def mixing_column(table: LongTable) -> int | None:
    """A column whose values take turns, while each one's rows make a much smoother signal than all rows do."""
    doubtful = [index for index, name in enumerate(table.header) if _may_name_devices(name)]
    axes = [
        index
        for index, item in enumerate(map(meaning, table.header))
        if item and QUANTITIES.get(item.sensor) in ("accel", "gyro")
    ]
    numbering = set()
    for columns in table.read(doubtful, axes, []) if doubtful and axes else ():
        readings = [column for column in columns[len(doubtful) :] if not is_text(column)]
        for index, column in zip(doubtful, columns, strict=False):
            if len(column.unique()) * ROWS_IN_A_TRIP > len(column):
                numbering.add(index)
            elif _takes_turns(group_rows([column])[0], readings):
                return index
        if len(numbering) == len(doubtful):
            break
    return None


def _may_name_devices(name: str) -> bool:
    parts = words(name)
    is_free = parts and not kind_of(name) and not any(map(_COUNTING.match, parts))
    return bool(is_free and _NAMING.fullmatch(parts[-1]))


def _takes_turns(places: np.ndarray, readings: list[pa.Array]) -> bool:
    """Where the value changes, a reading is nearer to that value's last one than to the row above."""
    order = np.argsort(places, kind="stable")
    resumes = (np.diff(places[order]) == 0) & (np.diff(order) > 1)
    rows, last = order[1:][resumes], order[:-1][resumes]
    for values in map(numbers, readings if len(rows) >= _LEAST_CHANGES else ()):
        steps = np.abs([values[rows] - values[last], values[rows] - values[rows - 1]])
        known = np.isfinite(steps).all(axis=0)
        own, across = steps[:, known].sum(axis=1)
        if known.sum() >= _LEAST_CHANGES and own < _SMOOTHER * across:
            return True
    return False
