"""The first pass over a table: which trips it holds, and how many rows each has."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from imunet.errors import InputError
from imunet.io.options import ReadOptions
from imunet.io.trips.days import days_of, slots
from imunet.io.trips.keys import LEAST_ROWS, ROWS_IN_A_TRIP, Key, Value, group_rows, is_odometer, key_columns, kind_of
from imunet.io.trips.mixing import mixing_column
from imunet.io.trips.order import time_column
from imunet.io.trips.tables import LongTable

MAX_TRIPS = 1_000_000
_TAIL_ROWS = 20  # for each trip: those with a row so near the end of a cut file may go on past it
_WHOLE_NUMBER = re.compile(r"0|[1-9][0-9]{0,17}")
_BLANK_SHARE = 0.25  # with fewer blank keys, or fewer others, the blanks are the same device's


class Census:
    """`counts` has the rows of each key. A key has a value for each of `names`: the `columns`, and maybe the day."""

    def __init__(self, table: LongTable, options: ReadOptions, by: Sequence[str] | None) -> None:
        self.table, self.options, self.by = table, options, by
        self.counts: Counter[Key] = Counter()
        self.last_keys: list[Key] = []
        self.notes: list[str] = []
        self.clock: int | None = None  # the time column, if the table may have to be cut into days
        self.days: dict[Key, Key] | None = None
        self.columns = key_columns(table.header, by, table.partitions)
        if by is None and self.columns:
            pairs = zip(self.columns, next(table.read(self.columns, [], []), []), strict=False)
            self.columns = [index for index, column in pairs if not is_odometer(table.header[index], column)]
        has_owner = any(kind_of(table.header[index]) in ("device", "vehicle") for index in self.columns)
        if (by is None or by) and not has_owner and (mixing := mixing_column(table)) is not None:
            self.columns = list(dict.fromkeys([mixing, *self.columns]))
        self.names = [table.header[index] for index in self.columns]
        if self.columns:
            self._count(table)

    def holds_several(self) -> bool:
        total = self.counts.total()
        for place, values in enumerate(self._values()):
            blank = sum(count for key, count in self.counts.items() if key[place] is None)
            if len(values) > 1 or min(blank, total - blank) >= _BLANK_SHARE * total > 0:
                return True
        return False

    def shared_keys(self) -> dict[str, Value]:
        """Of a table that holds one trip."""
        [key] = self.typed([tuple(next(iter(values), None) for values in self._values())])
        return {name: value for name, value in zip(self.names, key, strict=True) if value is not None}

    def typed(self, keys: list[Key]) -> list[Key]:
        """Text and folder names have no types, so a column of nothing but plain whole numbers is taken for them."""
        columns = list(zip(*keys, strict=True))
        for place, values in enumerate(columns):
            is_untyped = self.table.is_text or self.names[place] in self.table.partitions
            if is_untyped and all(value is None or _WHOLE_NUMBER.fullmatch(str(value)) for value in values):
                columns[place] = tuple(None if value is None else int(value) for value in values)
        return list(zip(*columns, strict=True)) if columns else keys

    def rows_by_key(self, columns: list[pa.Array], values: Sequence[int]) -> Iterator[tuple[Key, np.ndarray]]:
        """Each key in a batch of the key columns and then the columns `values`, with its rows in order."""
        clock = columns[len(self.columns) + values.index(self.clock)] if self.days and self.clock in values else None
        places, keys = group_rows(self._key_cells(columns, clock))
        if self.days:
            numbers: dict[Key, int] = {}
            renumbered = [numbers.setdefault(self.days.get(key, key), len(numbers)) for key in keys]
            places, keys = np.array(renumbered, np.intp)[places], list(numbers)
        order = np.argsort(places.astype(np.min_scalar_type(len(keys))), kind="stable")  # small types sort by radix
        return zip(keys, np.split(order, np.bincount(places).cumsum()), strict=False)

    def _key_cells(self, columns: list[pa.Array], clock: pa.Array | None) -> list[pa.Array]:
        return [*columns[: len(self.columns)], *([] if clock is None else [slots(clock)])]

    def _count(self, table: LongTable) -> None:
        if self.by is None and "trip" not in map(kind_of, self.names):
            self.clock = time_column(table.header, self.options)
        for columns in table.read(self.columns, [] if self.clock is None else [self.clock], self.notes):
            places, keys = group_rows(self._key_cells(columns, None if self.clock is None else columns[-1]))
            self.counts.update(dict(zip(keys, np.bincount(places).tolist(), strict=True)))
            if table.is_text and keys:
                tail = _TAIL_ROWS * len(keys)
                self.last_keys = [*self.last_keys, *(keys[place] for place in places[-tail:].tolist())][-tail:]
            self._check_number()
        if self.clock is not None:
            self._join_slots()
        self._drop_unwanted(table)

    def _check_number(self) -> None:
        most = max(1000, min(MAX_TRIPS, self.counts.total() / ROWS_IN_A_TRIP))
        if len(self.counts) > most and len({key[: len(self.columns)] for key in self.counts}) > most:
            raise InputError(
                f"{', '.join(self.names)} would make a trip of every few rows, or over {MAX_TRIPS:,} trips; "
                "name the columns to split by with --by, or pass --by none"
            )

    def _join_slots(self) -> None:
        """The rows were counted by ten minutes. Those make up days, or else the whole of each device."""
        self.days = days_of(self.counts)
        joined = self.days or {key: key[:-1] for key in self.counts}
        by_slot, self.counts = self.counts, Counter()
        for key, count in by_slot.items():
            self.counts[joined[key]] += count
        self.last_keys = [joined[key] for key in self.last_keys]
        self.names += ["day"] if self.days else []

    def _drop_unwanted(self, table: LongTable) -> None:
        header = tuple(self.names[: len(self.columns)])
        for key in [key for key in self.counts if table.is_text and key[: len(header)] == header]:
            del self.counts[key]  # the header again, where files were joined
        devices = [place for place, name in enumerate(self.names) if kind_of(name) == "device"]
        if (sensor := self.options.sensor) is not None and devices:
            found = sorted({str(key[place]) for key in self.counts for place in devices})
            if sensor not in found:
                raise InputError(f"--sensor names {sensor!r}, but the file has {', '.join(found[:12])}")
            for key in [key for key in self.counts if all(str(key[place]) != sensor for place in devices)]:
                del self.counts[key]

    def _values(self) -> list[set[Value]]:
        """Each key column's values, but for blanks and strays."""
        usual = [key for key, count in self.counts.items() if count >= LEAST_ROWS]
        return [{key[place] for key in usual} - {None} for place in range(len(self.names))]
