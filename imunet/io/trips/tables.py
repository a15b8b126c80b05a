"""A long table of any origin, whose columns are read in batches, as often as needed."""

import os
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa

from imunet.errors import InputError
from imunet.io.names import meaning
from imunet.io.options import ReadOptions
from imunet.io.recording import Recording
from imunet.io.tables.cells import BLANKS, NUMBER, decimal_mark, is_text, parse_numbers
from imunet.io.tables.files import BLOCK_BYTES, File, zip_files
from imunet.io.tables.formats import file_sheets, is_workbook
from imunet.io.tables.memory import memory_sheet
from imunet.io.tables.sheet import Sheet
from imunet.io.tables.stamps import match_stamp
from imunet.io.trips.partitions import part_files, partition_values

BATCH_ROWS = 1 << 19  # enough that each of hundreds of interleaved devices gets a fair run of rows
# (key columns, value columns, notes to add to) to batches of the keys and then the values
Read = Callable[[Sequence[int], Sequence[int], list[str]], Iterator[list[pa.Array]]]


@dataclass
class LongTable:
    header: list[str]
    read: Read
    format: str
    is_text: bool = False  # its keys have no type, and its rows are in the order of their recording
    partitions: list[str] = field(default_factory=list)


def open_table(log: Any, options: ReadOptions, cleanup: ExitStack) -> LongTable | None:
    """The log as one table, or `None` if it is something else, such as a logger's folder of files."""
    if isinstance(log, Recording):
        return None
    if isinstance(log, pa.Table):
        return _from_arrow(log)
    if not isinstance(log, str | os.PathLike):
        return _from_sheet(memory_sheet(log), is_text=False)
    path = Path(log)
    if path.is_dir():
        return _from_parquet(files, True) if (files := part_files(path)) else None
    if not path.is_file():
        return None
    file = File.on_disk(path)
    if file.head.startswith(b"PAR1") and path.suffix.lower() in (".parquet", ".pq"):
        return _from_parquet([path], False)
    if file.kind == "zip" and not is_workbook(file):
        packed = [part for part in zip_files(cleanup.enter_context(zipfile.ZipFile(path))) if part.suffix]
        if len(packed) != 1:
            return None
        file = packed[0]
    sheets = file_sheets(file, options)
    return _from_sheet(sheets[0], is_text=sheets[0].format not in ("Parquet", "Feather")) if len(sheets) == 1 else None


def _from_arrow(table: pa.Table) -> LongTable:
    def read(keys: Sequence[int], values: Sequence[int], notes: list[str]) -> Iterator[list[pa.Array]]:
        return (batch.columns for batch in table.select([*keys, *values]).to_batches(BATCH_ROWS) if len(batch))

    return LongTable(table.column_names, read, "table")


def _from_parquet(files: list[Path], is_folder: bool) -> LongTable:
    from pyarrow import parquet

    def schema(path: Path) -> pa.Schema:
        try:
            return parquet.read_schema(path)
        except pa.ArrowException as error:
            raise InputError(f"its file {path} is damaged or cut short") from error

    stored = {path: schema(path).names for path in files}
    constants = {path: partition_values(path) if is_folder else {} for path in files}
    partitions = list(dict.fromkeys(name for values in constants.values() for name in values))
    columns = list(dict.fromkeys(name for names in stored.values() for name in names))
    header = [*(name for name in partitions if name not in columns), *columns]

    def read(keys: Sequence[int], values: Sequence[int], notes: list[str]) -> Iterator[list[pa.Array]]:
        wanted = [header[index] for index in (*keys, *values)]
        for path in files:
            present = [name for name in wanted if name in stored[path]]
            coded = [name for name in wanted[: len(keys)] if name in present]
            with parquet.ParquetFile(path, read_dictionary=coded, pre_buffer=False, buffer_size=BLOCK_BYTES) as reader:
                for batch in reader.iter_batches(BATCH_ROWS, columns=present or stored[path][:1], use_threads=False):
                    yield [
                        batch.column(name) if name in present else _constant(constants[path].get(name), len(batch))
                        for name in wanted
                    ]

    return LongTable(header, read, "Parquet", partitions=partitions)


def _constant(value: str | None, rows: int) -> pa.Array:
    if value is None:
        return pa.nulls(rows)
    return pa.DictionaryArray.from_arrays(pa.repeat(pa.scalar(0, pa.int32()), rows), [value])


def _from_sheet(sheet: Sheet, is_text: bool) -> LongTable:
    def read(keys: Sequence[int], values: Sequence[int], notes: list[str]) -> Iterator[list[pa.Array]]:
        types = dict.fromkeys(keys, pa.string()) | {index: _type_of(sheet, index) for index in values}
        for batch in sheet.read(types, notes):
            yield [_as_type(batch[index], kind, sheet, index, notes) for index, kind in types.items()]

    return LongTable(sheet.header, read, sheet.format, is_text)


def _type_of(sheet: Sheet, index: int) -> pa.DataType:
    """The type to parse a column of text as. What is not plainly a number stays text, for `read_log` to judge."""
    cells = [cell for cell in sheet.cells(index) if cell not in BLANKS]
    item = meaning(sheet.header[index])
    if item and item.axis:
        return pa.float32()
    is_number = cells and all(map(NUMBER.fullmatch, cells)) and not any(map(match_stamp, cells[:5]))
    return pa.float64() if is_number else pa.string()


def _as_type(column: pa.Array, kind: pa.DataType, sheet: Sheet, index: int, notes: list[str]) -> pa.Array:
    """A block with one bad cell comes as text."""
    if kind == pa.string() or not is_text(column):
        return column
    values, unreadable = parse_numbers(column, decimal_mark(sheet.cells(index), sheet.decimal))
    if (
        len(unreadable)
        and (note := f"Cells of {sheet.header[index]!r} that are no numbers were left out.") not in notes
    ):
        notes.append(note)
    return pa.array(values).cast(kind)
