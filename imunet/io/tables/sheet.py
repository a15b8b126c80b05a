"""A table of any origin, whose header and first rows are known and whose columns are read on demand."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime

import pyarrow as pa

HEAD_ROWS = 200
BATCH_ROWS = 1 << 16

Batch = dict[int, pa.Array]  # by the column's index
Types = Mapping[int, pa.DataType]


@dataclass
class Sheet:
    """`read(types, notes)` yields the wanted columns in batches. A column may come in another type, such as text."""

    name: str  # of the file or sheet, which may say what sensor it holds
    format: str
    header: list[str]
    head: list[list[str]]  # the first rows, as wide as the header
    read: Callable[[Types, list[str]], Iterator[Batch]]
    preamble: str = ""
    decimal: str = "."
    only: tuple[tuple[int, str], ...] = ()  # keep just the rows that have these values in these columns
    continuous: bool = False  # the logger never pauses within a file, so a long step is its clock being set
    pauses: list[tuple[float, float]] = field(default_factory=list)  # (time, seconds for which the clock stood still)
    zero: datetime | None = None  # when its time column reads 0, where the logger says so elsewhere
    is_gps: bool = False  # from a file that was given for its positions and speed alone
    notes: list[str] = field(default_factory=list)

    def cells(self, index: int) -> list[str]:
        """The top of one column."""
        return [row[index].strip() for row in self.head]


def arrow_sheet(name: str, format: str, header: list[str], batches: Callable[[], Iterable[pa.RecordBatch]]) -> Sheet:
    """A sheet over Arrow data."""

    def read(types: Types, notes: list[str]) -> Iterator[Batch]:
        for batch in batches():
            yield {index: batch.column(index) for index in types}

    first = next((batch for batch in batches() if len(batch)), None)
    columns = [] if first is None else [_as_text(column) for column in first.slice(0, HEAD_ROWS).columns]
    return Sheet(name, format, header, [list(row) for row in zip(*columns, strict=True)], read)


def _as_text(column: pa.Array) -> list[str]:
    if pa.types.is_temporal(column.type):
        column = column.view(pa.int64() if column.type.bit_width == 64 else pa.int32())
    return ["" if value is None else str(value) for value in column.to_pylist()]
