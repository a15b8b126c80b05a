"""The columns that say whose rows are which, and the rows of each of their values."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from imunet.errors import InputError
from imunet.io.names import meaning
from imunet.io.tables.cells import BLANKS
from imunet.io.units import letters

Value = str | int | None
Key = tuple[Value, ...]

LEAST_ROWS = 3  # a value in fewer rows is a damaged line, and no reason to split a log
ROWS_IN_A_TRIP = 10  # with fewer on average, a column numbers the rows

_ID = "(?:id|uuid|guid|key|name|no|nr|num|number|code|serial(?:no|number)?)"
_KINDS = {
    "device": f"(?:device|tracker|logger|dongle){_ID}?|(?:unit|phone|imu|box|node|terminal){_ID}|(?:device)?imei"
    "|serial(?:no|number)|mac(?:address)?",
    "vehicle": f"(?:vehicle|veh|car|truck|van|bus|asset){_ID}?|vin|(?:licen[cs]e|number)plate|plate|registration",
    "trip": f"(?:trip|journey|session){_ID}?|(?:drive|ride|run|recording|booking){_ID}",
    "driver": f"driver{_ID}?|user{_ID}",
}
_CALENDAR = re.compile(r".*(date|day)|year|month|week|hour|minute|dt|ds|yyyy|mm|dd|hh")
_NEARBY = 1000  # whole numbers within this range serve as their own codes, which spares hashing them
_WHOLE_WITH_POINT = re.compile(r"(\d+)[.,]0")
_FRACTION = re.compile(r"-?\d*[.,]\d*[1-9]\d*")


def kind_of(name: str) -> str | None:
    """`device`, `vehicle`, `trip` or `driver`, if a column of this name tells those apart."""
    if (item := meaning(name)) and item.sensor == "device":
        return "device"
    spelt = letters(name)
    return next((kind for kind, pattern in _KINDS.items() if re.fullmatch(f"{pattern}|id{kind}", spelt)), None)


def first_of(keys: Mapping[str, Value], *kinds: str) -> Value:
    """The value of the first key that is of one of the `kinds`, the earlier kind first."""
    return next((value for kind in kinds for name, value in keys.items() if kind_of(name) == kind), None)


def key_columns(header: Sequence[str], by: Sequence[str] | None, partitions: Sequence[str] = ()) -> list[int]:
    """The columns to split by. Those that name devices or vehicles join any in `by`, unless that is empty.

    A folder's `partitions` count too, but for those of the calendar, which would cut a trip at midnight.
    """
    kinds = list(map(kind_of, header))
    if by is None:
        parted = [name for name in partitions if not (meaning(name) or _CALENDAR.fullmatch(letters(name)))]
        return [index for index, name in enumerate(header) if kinds[index] or name in parted]
    named = [_column_called(name, header) for name in by]
    owners = [index for index, kind in enumerate(kinds) if kind in ("device", "vehicle") and index not in named]
    return list(dict.fromkeys([*owners, *named])) if named else []


def _column_called(name: str, header: Sequence[str]) -> int:
    for spell in (str, letters):
        if spell(name) and spell(name) in (spellings := list(map(spell, header))):
            return spellings.index(spell(name))
    raise InputError(f"--by names {name!r}, but the columns are {', '.join(header[:30])}")


def is_odometer(name: str, column: pa.Array) -> bool:
    """A column called `trip` that holds fractions is the trip meter."""
    return letters(name) == "trip" and any(_FRACTION.fullmatch(str(value)) for value in column.unique().to_pylist())


def group_rows(columns: Sequence[pa.Array]) -> tuple[np.ndarray, list[Key]]:
    """For N rows of key columns: the place (N,) of each row's key in a list of the keys that occur, and that list."""
    places = np.zeros(len(columns[0]), np.intp)
    keys: list[Key] = [()]
    for column in columns:
        indices, cells = _coded(column)
        numbers: dict[Value, int] = {}
        renumbered = np.array([numbers.setdefault(_value(cell), len(numbers)) for cell in cells])
        places *= len(numbers)
        places += indices if len(numbers) == len(cells) else renumbered.take(indices)
        keys_so_far, values = keys, list(numbers)
        used, places = _ranks(places, len(keys) * len(values))
        keys = [(*keys_so_far[pair // len(values)], values[pair % len(values)]) for pair in used.tolist()]
    return places, keys


def _coded(column: pa.Array) -> tuple[np.ndarray, list[Any]]:
    """Each row's place (N,) in a list of cells, and that list."""
    if pa.types.is_signed_integer(column.type) and len(column) and not column.null_count:
        values = column.to_numpy()
        least, most = int(values.min()), int(values.max())
        if most - least < _NEARBY:
            return values.astype(np.int64, copy=False) - least, list(range(least, most + 1))
    coded = column.dictionary_encode()
    cells = coded.dictionary.to_pylist()
    if not coded.null_count:
        return coded.indices.to_numpy().astype(np.intp), cells
    return coded.indices.cast(pa.int64()).fill_null(len(cells)).to_numpy(), [*cells, None]


def _ranks(numbers: np.ndarray, bound: int) -> tuple[np.ndarray, np.ndarray]:
    """The distinct `numbers`, all below `bound`, and each one's place among them. Counting is faster than sorting."""
    if bound > len(numbers):
        return np.unique(numbers, return_inverse=True)
    is_used = np.bincount(numbers, minlength=bound) > 0
    used = np.flatnonzero(is_used)
    return used, numbers if is_used[: len(used)].all() else (is_used.cumsum() - 1).take(numbers)


def _value(cell: Any) -> Value:
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return None
    if isinstance(cell, int) or (isinstance(cell, float) and cell.is_integer()):
        return int(cell)
    text = cell.hex() if isinstance(cell, bytes) else str(cell).strip()
    if whole := _WHOLE_WITH_POINT.fullmatch(text):  # pandas writes numbers so once their column has a blank
        return whole[1]
    return None if text in BLANKS else text


def column_names(by: str | Sequence[str]) -> list[str]:
    """The columns to split by, from a list or from text with commas. `none` splits nothing."""
    names = [name.strip() for name in (by.split(",") if isinstance(by, str) else by) if name.strip()]
    return [] if names == ["none"] else names
