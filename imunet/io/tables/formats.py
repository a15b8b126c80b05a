"""One file, or a table in memory, to sheets. Formats with rows of cells are rewritten as CSV, to share one reader."""

import csv
import io
import json
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from imunet.errors import InputError
from imunet.io import limits
from imunet.io.options import PLAIN_COLUMNS, ReadOptions
from imunet.io.tables.cells import to_arrow
from imunet.io.tables.files import BLOCK_BYTES, WORKBOOK_SUFFIXES, File, zip_files
from imunet.io.tables.sheet import BATCH_ROWS, Sheet, arrow_sheet
from imunet.io.tables.text import text_sheet, whole_lines
from imunet.io.tables.witmotion import is_witmotion, witmotion_sheet

ZIP_MAGIC = b"PK\x03\x04"
_GNSS_RECORDS = re.compile(rb"^# *((?:Uncal)?(?:Accel|Gyro|Mag)|Fix),.*$", re.MULTILINE)


def file_sheets(file: File, options: ReadOptions) -> list[Sheet]:
    """The tables in one file. The format is told from the content, since extensions are often wrong."""
    named = options.columns.values()
    if file.head.startswith(b"PAR1"):
        return [_parquet_sheet(file)]
    if is_workbook(file):
        return _readable(workbook_files(file), named, "workbook")
    if is_witmotion(file.head):
        return [witmotion_sheet(file)]
    if is_json(file):
        return _readable(json_files(file), named, "JSON")
    if file.head.startswith((b"#", b"\xef\xbb\xbf#")) and b"elapsedRealtimeNanos" in file.head:
        start = next(file.blocks(4 * BLOCK_BYTES))  # the header declares sensors that never report; a fix can be late
        declared = [
            match for match in _GNSS_RECORDS.finditer(file.head) if match[1] == b"Fix" or b"\n" + match[1] in start
        ]
        if records := [_gnss_file(file, match[1], match[0]) for match in declared]:
            return _readable(records, named, "GnssLogger")
    if file.head[257:262] == b"ustar" or file.head.startswith((ZIP_MAGIC, b"7z\xbc\xaf", b"Rar!")):
        raise InputError("only zip archives are read, and not one inside another; unpack it")
    return [text_sheet(file, named)]


def is_workbook(file: File) -> bool:
    """Whether a file is an Excel or OpenDocument workbook."""
    is_zipped = file.head.startswith(ZIP_MAGIC) and file.suffix in WORKBOOK_SUFFIXES
    return is_zipped or file.head.startswith(b"\xd0\xcf\x11\xe0")


def is_json(file: File) -> bool:
    """Whether a file starts as JSON records do."""
    return bool(re.match(rb"(\xef\xbb\xbf)?\s*(\[\s*)?\{", file.head))


def rows_file(name: str, rows: Iterable[Iterable[Any]]) -> File:
    """Rows of cells as a CSV file in memory."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    data = text.getvalue().encode("utf-8", "replace")
    return File(f"{name.replace('/', ' ')}.csv", lambda: io.BufferedReader(io.BytesIO(data)), len(data))


def workbook_files(file: File) -> list[File]:
    """Each sheet of a workbook as a CSV file."""
    from python_calamine import CalamineError, CalamineWorkbook

    data = file.read()
    if data.startswith(ZIP_MAGIC):
        for part in zip_files(zipfile.ZipFile(io.BytesIO(data)), limits.MAX_LOADED_BYTES):
            if used := re.search(rb'<dimension ref="\w+:([A-Z]+)(\d+)"', part.head):
                width = sum((letter - 64) * 26**place for place, letter in enumerate(reversed(used[1])))
                if width * int(used[2]) > limits.MAX_CELLS:
                    raise InputError(f"a sheet spans more than the limit of {limits.MAX_CELLS:,} cells; save it as CSV")
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        sheets = (book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names)
        return [rows_file(sheet.name, sheet.to_python(skip_empty_area=False)) for sheet in sheets]
    except CalamineError as error:
        raise InputError(f"the workbook cannot be read ({error})") from None


def _readable(files: list[File], named: Iterable[str | int], format: str) -> list[Sheet]:
    """The sheets among the parts of a file. Others hold notes or settings."""
    if len(files) == 1:
        return [text_sheet(files[0], named, format)]
    sheets = []
    for file in files:
        with suppress(InputError):
            sheets.append(text_sheet(file, named, format))
    return sheets


def _parquet_sheet(file: File) -> Sheet:
    from pyarrow import parquet

    on_disk = file.path is not None and file.name.lower().endswith((".parquet", ".pq"))
    source = file.path if on_disk else pa.py_buffer(file.read())

    def batches() -> Iterator[pa.RecordBatch]:
        with parquet.ParquetFile(source, pre_buffer=False, buffer_size=BLOCK_BYTES) as reader:
            limits.check_samples(reader.metadata.num_rows)
            yield from reader.iter_batches(BATCH_ROWS, use_threads=False)

    with parquet.ParquetFile(source) as reader:
        return arrow_sheet(file.stem, "Parquet", reader.schema_arrow.names, batches)


def json_files(file: File) -> list[File]:
    """A list of records, or one to a line, as one table for each `sensor`."""
    data = file.read()
    try:
        is_list = data.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"[")
        records = json.loads(data) if is_list else [json.loads(line) for line in data.splitlines() if line.strip()]
    except (ValueError, RecursionError) as error:
        raise InputError(f"the JSON is not a list of records ({error})") from None
    groups = defaultdict(list)
    for record in records:
        if isinstance(record, dict):
            groups[str(record.pop("sensor", file.stem))].append(_flattened(record))
    files = []
    for name, group in groups.items():
        keys = list(dict.fromkeys(key for record in group[:100] for key in record))
        files.append(rows_file(name, [keys, *(map(record.get, keys) for record in group)]))
    return files


def _flattened(record: dict[str, Any]) -> dict[str, Any]:
    for key in [key for key, value in record.items() if isinstance(value, dict)]:
        record |= {f"{key}.{inner}": value for inner, value in record.pop(key).items()}
    return record


class _Pieces(io.RawIOBase):
    """A stream over pieces of bytes that are made as they are needed."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces = filter(None, pieces)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._pieces, b""))
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count


def _gnss_file(file: File, kind: bytes, header: bytes) -> File:
    """One type of record from GnssLogger's mixed file. Fixes from the network are too rough, so only GPS is kept."""
    records = re.compile(rb"\n(" + kind + (rb",(?:GPS|gps)" if kind == b"Fix" else b"") + rb",[^\n]*)")

    def pieces() -> Iterator[bytes]:
        yield header
        for block in whole_lines(file.blocks()):
            if block.endswith(b"\n") and (found := records.findall(b"\n" + block)):
                yield b"\n" + b"\n".join(found)
        yield b"\n"

    return File(kind.decode(), lambda: io.BufferedReader(_Pieces(pieces())), file.size)


def memory_sheet(log: Any) -> Sheet:
    """An Arrow table, a data frame, a mapping of columns, or an array whose columns are in the plain order."""
    if hasattr(log, "iloc"):  # pandas, where time may be the index
        is_timed = log.index.name is not None or log.index.dtype.kind in "mMf"
        log = log.rename_axis(log.index.name or "time").reset_index(allow_duplicates=True) if is_timed else log
        table = _table([(str(name), column) for name, column in log.items()])
    elif hasattr(log, "__arrow_c_stream__"):
        table = pa.RecordBatchReader.from_stream(log).read_all()
    elif isinstance(log, Mapping):
        table = _table([(str(name), column) for name, column in log.items()])
    elif isinstance(log, Sequence) or hasattr(log, "__array__"):
        table = _table(_array_columns(_as_array(log)))
    else:
        raise InputError(f"a log is a path, a table, a mapping of columns or an array, not {type(log).__name__}")
    return arrow_sheet("log", "table", table.column_names, partial(table.to_batches, BATCH_ROWS))


def _as_array(values: Any) -> np.ndarray:
    try:
        return np.asarray(values)
    except ValueError:
        raise InputError("the rows differ in length") from None


def _array_columns(array: np.ndarray) -> list[tuple[str, Any]]:
    if array.dtype.names:
        return [(name, array[name]) for name in array.dtype.names]
    names = {6: PLAIN_COLUMNS[1:7], 8: (*PLAIN_COLUMNS[:7], "speed"), 9: PLAIN_COLUMNS[:7]}
    if array.ndim != 2 or not 6 <= array.shape[1] <= 64:
        raise InputError(
            f"an array has a row for each sample, of time, ax ay az, gx gy gz, not the shape {array.shape}"
        )
    return list(zip(names.get(array.shape[1], PLAIN_COLUMNS[:11]), array.T, strict=False))


def _table(named: list[tuple[str, Any]]) -> pa.Table:
    """Columns as a table. An (N, 3) array gives three."""
    names, columns = [], []
    for name, column in named:
        values = _as_array(column)
        is_vector = values.ndim == 2 and values.shape[1] == 3
        if values.ndim != 1 and not is_vector:
            continue
        for suffix, part in zip(("_x", "_y", "_z"), values.T, strict=True) if is_vector else [("", values)]:
            names.append(name + suffix)
            if part.dtype.kind in "fiu":
                columns.append(to_arrow(part.astype(part.dtype.newbyteorder("="), copy=False)))
            else:
                columns.append(pa.array(part if part.dtype.kind in "mM" else part.astype(str).tolist()))
    if len(lengths := {len(column) for column in columns}) > 1:
        raise InputError(f"the columns differ in length, from {min(lengths)} to {max(lengths)}")
    return pa.Table.from_arrays(columns, names=names)
