"""A table to its trips, in two passes. The first counts each trip's rows, so the second knows when one is whole."""

import os
import re
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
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
from imunet.io.trips.holding import Holding
from imunet.io.trips.keys import Key, Value, group_rows, is_odometer, key_columns, kind_of
from imunet.io.trips.order import in_time_order
from imunet.io.trips.tables import LongTable, open_table

MAX_TRIPS = 1_000_000
CUT_SHORT = "cut short"  # in each note of the reader's about a file that ends early
_LEAST_ROWS = 3  # a value in fewer rows is a damaged line, and no reason to split a log
_ROWS_IN_A_TRIP = 10  # with fewer on average, a column numbers the rows
_TAIL_ROWS = 20  # for each trip: those with a row so near the end of a cut file may go on past it
_WHOLE_NUMBER = re.compile(r"0|[1-9][0-9]{0,17}")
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
    with ExitStack() as cleanup:
        try:
            splitter = _Splitter(log, options or ReadOptions(), by, cleanup)
            if splitter.table and splitter.must_split():
                yield from splitter.trips(splitter.table, Holding(cleanup))
            else:
                yield splitter.whole()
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


class _Splitter:
    """Makes the first pass as it is built."""

    def __init__(self, log: Any, options: ReadOptions, by: Sequence[str] | None, cleanup: ExitStack) -> None:
        if hasattr(log, "__arrow_c_stream__") and not hasattr(log, "iloc"):
            log = pa.RecordBatchReader.from_stream(log).read_all()  # a stream can be read only once
        self.log, self.options, self.by = log, options, by
        self.is_folder = isinstance(log, str | os.PathLike) and Path(log).is_dir()
        self.counts: Counter[Key] = Counter()
        self.last_keys: list[Key] = []
        self.notes: list[str] = []
        self.columns: list[int] = []
        self.names: list[str] = []
        try:
            self.table = open_table(log, options, cleanup)
        except (InputError, *_UNREADABLE):
            if self.is_folder:
                raise
            self.table = None  # `read_log` says what is wrong
        if self.table:
            self._choose_columns(self.table)
            if self.columns:
                self._count(self.table)

    def _choose_columns(self, table: LongTable) -> None:
        self.columns = key_columns(table.header, self.by, table.partitions)
        if self.by is None and self.columns:
            first = next(table.read(self.columns, [], []), [])
            pairs = zip(self.columns, first, strict=False)
            self.columns = [index for index, column in pairs if not is_odometer(table.header[index], column)]
        self.names = [table.header[index] for index in self.columns]

    def _count(self, table: LongTable) -> None:
        for columns in table.read(self.columns, [], self.notes):
            places, keys = group_rows(columns)
            self.counts.update(dict(zip(keys, np.bincount(places).tolist(), strict=True)))
            if table.is_text and keys:
                tail = _TAIL_ROWS * len(keys)
                self.last_keys = [*self.last_keys, *(keys[place] for place in places[-tail:].tolist())][-tail:]
            if len(self.counts) > 1000 and len(self.counts) > min(MAX_TRIPS, self.counts.total() / _ROWS_IN_A_TRIP):
                raise InputError(
                    f"{', '.join(self.names)} would make a trip of every few rows, or over {MAX_TRIPS:,} trips; "
                    "name the columns to split by with --by, or pass --by none"
                )
        if table.is_text:
            self.counts.pop(tuple(self.names), None)  # the header again, where files were joined
        devices = [place for place, name in enumerate(self.names) if kind_of(name) == "device"]
        if (sensor := self.options.sensor) is not None and devices:
            found = sorted({str(key[place]) for key in self.counts for place in devices})
            if sensor not in found:
                raise InputError(f"--sensor names {sensor!r}, but the file has {', '.join(found[:12])}")
            for key in [key for key in self.counts if all(str(key[place]) != sensor for place in devices)]:
                del self.counts[key]

    def _values(self) -> list[set[Value]]:
        """Each key column's values, but for blanks and strays."""
        usual = [key for key, count in self.counts.items() if count >= _LEAST_ROWS]
        return [{key[place] for key in usual} - {None} for place in range(len(self.columns))]

    def must_split(self) -> bool:
        """One device of several is left for `read_log` to pick, if it knows the column."""
        is_ours_to_pick = any(kind_of(name) == "device" and not meaning(name) for name in self.names)
        is_asked = bool(self.by) or self.is_folder or (self.options.sensor is not None and is_ours_to_pick)
        return bool(self.counts) and (is_asked or any(len(values) > 1 for values in self._values()))

    def whole(self) -> Trip:
        """The log as it was given, with the keys that all of its rows share."""
        [key] = self._typed([tuple(next(iter(values), None) for values in self._values())])
        pairs = zip(self.names, key, strict=True)
        return Trip(self.log, self.options, {name: value for name, value in pairs if value is not None})

    def _typed(self, keys: list[Key]) -> list[Key]:
        """Text and folder names have no types, so a column of nothing but plain whole numbers is taken for them."""
        columns = list(zip(*keys, strict=True))
        for place, values in enumerate(columns):
            is_untyped = self.table and (self.table.is_text or self.names[place] in self.table.partitions)
            if is_untyped and all(value is None or _WHOLE_NUMBER.fullmatch(str(value)) for value in values):
                columns[place] = tuple(None if value is None else int(value) for value in values)
        return list(zip(*columns, strict=True)) if columns else keys

    def trips(self, table: LongTable, holding: Holding) -> Iterator[Trip]:
        """The second pass."""
        values, options = self._value_columns(table)
        options = replace(options, gps=self._gps_file())
        header = [table.header[index] for index in values]
        typed = dict(zip(self.counts, self._typed(list(self.counts)), strict=True))
        missing, later_notes = dict(self.counts), list[str]()

        def trip(key: Key, rows: pa.Table) -> Trip:
            notes = dict.fromkeys([*self.notes, *later_notes])
            own = [f"In the table: {note}" for note in notes if CUT_SHORT not in note or key in self.last_keys]
            rows = rows.rename_columns(header)
            rows = rows if table.is_text else in_time_order(rows, options)
            keys = dict(zip(self.names, typed[key], strict=True))
            return Trip(rows, options, keys, True, table.format, own, self.counts[key], len(self.counts))

        numbered = list(map(str, range(len(values))))
        for key in [key for key, count in missing.items() if count > MAX_SAMPLES]:
            del missing[key]
            yield trip(key, pa.table({name: pa.nulls(0) for name in numbered}))
        for columns in table.read(self.columns, values, later_notes):
            batch = pa.table([_decoded(column) for column in columns[len(self.columns) :]], numbered)
            for key, rows in _rows_by_key(columns[: len(self.columns)]):
                if key in missing:
                    holding.add(key, batch if len(rows) == len(batch) else batch.take(rows))
                    missing[key] -= len(rows)
                    if missing[key] <= 0:
                        del missing[key]
                        yield trip(key, holding.take(key))
        for key, count in missing.items():  # some of their lines proved damaged
            if count < self.counts[key]:
                yield trip(key, holding.take(key))

    def _gps_file(self) -> str | None:
        """One file of positions cannot be every trip's."""
        beside = find_gps(Path(self.log)) if isinstance(self.log, str | os.PathLike) and not self.is_folder else None
        if len(self.counts) == 1:
            return self.options.gps or (str(beside) if beside else None)
        if self.options.gps:
            raise InputError("--gps is for one log; give each trip's positions in columns of the table")
        if beside:
            self.notes.append(f"{beside.name} was not used; give each trip's positions in columns of the table.")
        return None

    def _value_columns(self, table: LongTable) -> tuple[list[int], ReadOptions]:
        """The columns that `read_log` may need, and the options that name them once the others are gone."""
        others = [index for index in range(len(table.header)) if index not in self.columns]
        known = [index for index in others if meaning(table.header[index])]
        numbers = {str(number): name for number, name in enumerate(table.header, 1) if str(number) not in table.header}
        named = {role: numbers.get(str(name), name) for role, name in self.options.columns.items()}
        if not others:
            raise InputError("--by names every column")
        return others if named or not known else known, replace(self.options, columns=named, sensor=None)


def _decoded(column: pa.Array) -> pa.Array:
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def _rows_by_key(columns: Sequence[pa.Array]) -> Iterator[tuple[Key, np.ndarray]]:
    places, keys = group_rows(columns)
    order = np.argsort(places.astype(np.min_scalar_type(len(keys))), kind="stable")  # a radix sort, for small types
    return zip(keys, np.split(order, np.bincount(places).cumsum()), strict=False)
