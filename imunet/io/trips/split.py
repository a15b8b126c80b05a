"""A table to its trips, in two passes. The first counts each trip's rows, so the second knows when one is whole."""

import os
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from itertools import filterfalse
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from imunet.errors import InputError
from imunet.io.find import find_gps
from imunet.io.limits import MAX_SAMPLES, check_samples
from imunet.io.names import meaning
from imunet.io.options import ReadOptions
from imunet.io.read import read_log
from imunet.io.recording import Recording
from imunet.io.tables.files import DAMAGE
from imunet.io.trips.census import Census
from imunet.io.trips.holding import Holding
from imunet.io.trips.keys import LEAST_ROWS, Key, Value, key_columns, kind_of
from imunet.io.trips.order import in_time_order
from imunet.io.trips.tables import LongTable, open_table

CUT_SHORT = "cut short"  # in each note of the reader's about a file that ends early
_SUMMARIES = ("total", "totals", "grand total", "sum", "mean", "average")
_UNREADABLE = (*DAMAGE, pa.ArrowException, OSError)


@dataclass
class Trip:
    """One log: either all that was given, or the rows of a table that share their `keys`."""

    log: Any
    options: ReadOptions
    keys: dict[str, Value] = field(default_factory=dict)  # by the column's name
    is_part: bool = False  # then `log` is an Arrow table, with the rest of these
    format: str = ""
    notes: Sequence[str] = ()
    rows: int = 0
    in_table: int = 1  # how many trips the table holds

    def name(self, table_name: str) -> str:
        """The table's name, followed by the keys if it was split."""
        values = self.keys.values() if self.is_part else ()
        return "-".join([table_name, *("blank" if value is None else str(value) for value in values)])

    def read(self, name: str = "log") -> Recording:
        """The trip's samples. A part of a table is given the `name`."""
        if not self.is_part:
            return read_log(self.log, self.options)
        check_samples(self.rows)
        recording = read_log(self.log, self.options)
        source = recording.source | {"format": self.format}
        return replace(recording, name=name, source=source, notes=[*self.notes, *recording.notes])


def split_trips(
    log: Any, options: ReadOptions | None = None, by: Sequence[str] | None = None
) -> Generator[Trip, None, None]:
    """The trips of `log`, each as soon as its last row is read. A log that is not split comes back as it is.

    Args:
        log: as for `read_log`, or a partitioned Parquet folder.
        by: the columns to split by, in place of those that name trips or drivers; `[]` splits nothing.
    """
    options = options or ReadOptions()
    path = Path(log) if isinstance(log, str | os.PathLike) else None
    is_folder = path is not None and path.is_dir()
    if hasattr(log, "__arrow_c_stream__") and not hasattr(log, "iloc"):
        log = pa.RecordBatchReader.from_stream(log).read_all()  # a stream can be read only once
    with ExitStack() as cleanup:
        try:
            table = None
            with suppress(*(() if is_folder else (InputError, *_UNREADABLE))):  # `read_log` will say what is wrong
                table = open_table(log, options, cleanup)
            census = Census(table, options, by) if table else None
            if census and census.counts and (by or is_folder or census.holds_several() or _is_ours_to_pick(census)):
                gps = _gps_file(census, find_gps(path) if path and not is_folder else None)
                yield from filterfalse(_is_trimming, _parts(census, gps, Holding(cleanup)))
            else:
                yield Trip(log, options, census.shared_keys() if census else {})
        except _UNREADABLE as error:
            raise InputError(f"cannot be read to its end ({' '.join(str(error).split())[:200]})") from error


def has_keys(log: Path, options: ReadOptions | None = None) -> bool:
    """Whether a log has columns to split by, going by its header alone."""
    with ExitStack() as cleanup, suppress(InputError, *_UNREADABLE):
        table = open_table(log, options or ReadOptions(), cleanup)
        return table is not None and bool(key_columns(table.header, None, table.partitions))
    return False


def only_trip(log: Any, options: ReadOptions | None = None) -> Trip:
    """The one trip in `log`, or an `InputError` if it holds several."""
    with closing(split_trips(log, options)) as trips:
        first, second = next(trips), next(trips, None)
    if second is not None:
        where = log if isinstance(log, str | os.PathLike) else "log"
        raise InputError(
            f"{where}: holds several devices or trips, told apart by {', '.join(first.keys)}; "
            "use imunet.recognize_trips, or the command imunet recognize"
        )
    return first


def _is_trimming(trip: Trip) -> bool:
    """Whether it is only a spreadsheet's empty rows, or its totals."""
    is_named = any(value is not None and str(value).lower() not in _SUMMARIES for value in trip.keys.values())
    if is_named or trip.in_table == 1 or trip.rows > MAX_SAMPLES:
        return False
    readings = [column for column in trip.log.columns if pa.types.is_floating(column.type)]
    return max((np.isfinite(column.to_numpy()).sum() for column in readings), default=trip.rows) < LEAST_ROWS


def _is_ours_to_pick(census: Census) -> bool:
    """`read_log` picks the device that `--sensor` names, if it knows the column."""
    is_unknown = any(kind_of(name) == "device" and not meaning(name) for name in census.names)
    return census.options.sensor is not None and is_unknown


def _parts(census: Census, gps: str | None, holding: Holding) -> Iterator[Trip]:
    table, counts = census.table, census.counts
    values, options = _value_columns(table, census.columns, replace(census.options, gps=gps, sensor=None))
    header, numbered = [table.header[index] for index in values], list(map(str, range(len(values))))
    typed = dict(zip(counts, census.typed(list(counts)), strict=True))
    missing, later_notes = dict(counts), list[str]()

    def trip(key: Key, rows: pa.Table) -> Trip:
        notes = dict.fromkeys([*census.notes, *later_notes])
        own = [f"In the table: {note}" for note in notes if CUT_SHORT not in note or key in census.last_keys]
        rows = rows.rename_columns(header)
        rows = rows if table.is_text else in_time_order(rows, options)
        keys = dict(zip(census.names, typed[key], strict=True))
        return Trip(rows, options, keys, True, table.format, own, counts[key], len(counts))

    for key in [key for key, count in counts.items() if count > MAX_SAMPLES]:
        del missing[key]
        yield trip(key, pa.table({name: pa.nulls(0) for name in numbered}))  # which fails as it is read
    for columns in table.read(census.columns, values, later_notes):
        groups = {key: rows for key, rows in census.rows_by_key(columns, values) if key in missing}
        # Column by column, so that each is read from memory once.
        pieces = [_cut(_decoded(column), groups.values()) for column in columns[len(census.columns) :]]
        for key, *piece in zip(groups, *pieces, strict=True):
            holding.add(key, pa.table(piece, numbered))
            missing[key] -= len(groups[key])
            if missing[key] <= 0:
                del missing[key]
                yield trip(key, holding.take(key))
    for key, count in missing.items():  # some of their lines proved damaged
        if count < counts[key]:
            yield trip(key, holding.take(key))


def _gps_file(census: Census, beside: Path | None) -> str | None:
    """One file of positions cannot be every trip's."""
    if len(census.counts) == 1:
        return census.options.gps or (str(beside) if beside else None)
    if census.options.gps:
        raise InputError("--gps is for one log; give each trip's positions in columns of the table")
    if beside:
        census.notes.append(f"{beside.name} was not used; give each trip's positions in columns of the table.")
    return None


def _value_columns(table: LongTable, keys: list[int], options: ReadOptions) -> tuple[list[int], ReadOptions]:
    """The columns that `read_log` may need, and the options that name them once the others are gone."""
    others = [index for index in range(len(table.header)) if index not in keys]
    known = [index for index in others if meaning(table.header[index])]
    numbers = {str(number): name for number, name in enumerate(table.header, 1) if str(number) not in table.header}
    named = {role: numbers.get(str(name), name) for role, name in options.columns.items()}
    if not others:
        raise InputError("--by names every column")
    return others if named or not known else known, replace(options, columns=named)


def _cut(column: pa.Array, groups: Iterable[np.ndarray]) -> list[pa.Array]:
    return [column if len(rows) == len(column) else column.take(rows) for rows in groups]


def _decoded(column: pa.Array) -> pa.Array:
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
