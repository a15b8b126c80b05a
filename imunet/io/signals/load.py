"""A sheet's chosen columns to arrays."""

from collections import Counter
from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from imunet.errors import InputError
from imunet.io.limits import check_samples
from imunet.io.signals.columns import Channel
from imunet.io.tables.cells import decimal_mark, is_text, numbers, parse_numbers
from imunet.io.tables.sheet import Batch, Sheet
from imunet.io.tables.stamps import UNIX_EPOCH, StampParser, match_stamp

_PRECISE = ("time", "fraction", "counter", "position")
_NEEDED = ("time", "accel", "gyro")
_MOST_UNREADABLE = 0.02  # beyond this it is a notation, and leaving its cells out would bias the rest


class Loaded(NamedTuple):
    """N rows of a sheet."""

    values: dict[str, np.ndarray]  # role: (N, columns), NaN where blank
    in_seconds: bool  # time was clock text or a date type, so its unit is known
    period: float  # s after which such a clock starts again, or 0
    zero: datetime | None  # when such a clock reads 0


def load(sheet: Sheet, channels: Mapping[str, Channel], notes: list[str]) -> Loaded:
    """Read the channels, given by role, in one pass. Memory grows only by the arrays themselves."""
    dtypes = {role: np.dtype(np.float64 if role in _PRECISE else np.float32) for role in channels}
    types = {index: pa.from_numpy_dtype(dtypes[role]) for role in channels for index in channels[role].indices}
    types |= {index: pa.string() for index, _ in sheet.only}
    clock = channels["time"].indices[0] if "time" in channels else None
    stamps = None
    if clock is not None and any(map(match_stamp, sheet.cells(clock)[:5])):
        stamps, types[clock] = StampParser(sheet.cells(clock)), pa.string()
    in_seconds = stamps is not None
    buffers = {role: bytearray() for role in channels}
    unreadable: Counter[int] = Counter()
    examples: dict[int, str] = {}
    rows, zero = 0, None

    def convert(index: int, column: pa.Array) -> np.ndarray:
        if not is_text(column):
            return numbers(column)
        if stamps and index == clock:
            values = stamps(column.cast(pa.binary()).to_pylist())
            bad = [row for row in np.flatnonzero(np.isnan(values)) if (column[row].as_py() or "").strip()]
        else:
            values, found = parse_numbers(column, decimal_mark(sheet.cells(index), sheet.decimal))
            bad = list(found)
        if bad:
            unreadable[index] += len(bad)
            examples.setdefault(index, f"{column[bad[0]].as_py()[:40]!r} in sample {rows + bad[0] + 1:,}")
        return values

    for batch in sheet.read(types, notes):
        batch = _filtered(batch, sheet.only)
        count = len(next(iter(batch.values())))
        check_samples(rows + count)
        in_seconds |= clock is not None and pa.types.is_temporal(batch[clock].type)
        if clock is not None and pa.types.is_timestamp(kind := batch[clock].type):
            zero = UNIX_EPOCH if kind.tz else UNIX_EPOCH.replace(tzinfo=None)
        for role, channel in channels.items() if count else ():
            block = np.empty((count, len(channel.indices)), dtypes[role])
            for place, index in enumerate(channel.indices):
                block[:, place] = convert(index, batch[index])
            buffers[role] += block.data
        rows += count
    needed = {index for role in _NEEDED if role in channels for index in channels[role].indices}
    for index, count in unreadable.items():
        kind = "times" if index == clock else "numbers"
        problem = f"{count:,} cells of column {sheet.header[index]!r} are not {kind}, such as {examples[index]}"
        if index in needed and count > max(3, _MOST_UNREADABLE * rows):
            raise InputError(problem)
        notes.append(f"{problem}; they were left out.")
    values = {
        role: np.frombuffer(buffers[role], dtypes[role]).reshape(rows, len(channel.indices))
        for role, channel in channels.items()
    }
    return Loaded(values, in_seconds, stamps.period if stamps else 0.0, stamps.zero if stamps else zero)


def _filtered(batch: Batch, only: tuple[tuple[int, str], ...]) -> Batch:
    for index, value in only:
        import pyarrow.compute as pc

        keep = pc.equal(pc.utf8_trim_whitespace(batch[index].cast(pa.string())), value)
        batch = {key: column.filter(keep) for key, column in batch.items()}
    return batch
