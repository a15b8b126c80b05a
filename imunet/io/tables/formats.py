"""One file to sheets. Formats with rows of cells are rewritten as CSV, to share one reader."""

import csv
import io
import json
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import pyarrow as pa

from imunet.errors import InputError
from imunet.io import limits
from imunet.io.decoding import decode_text
from imunet.io.options import ReadOptions
from imunet.io.tables.files import BLOCK_BYTES, WORKBOOK_SUFFIXES, File, zip_files
from imunet.io.tables.gpx import gpx_rows
from imunet.io.tables.ros import BAG_SUFFIXES
from imunet.io.tables.sheet import BATCH_ROWS, Sheet, arrow_sheet
from imunet.io.tables.text import text_sheet, whole_lines
from imunet.io.tables.witmotion import is_witmotion, witmotion_sheet

_GNSS_RECORDS = re.compile(rb"^# *((?:Uncal)?(?:Accel|Gyro|Mag)|Fix),.*$", re.MULTILINE)


def file_sheets(file: File, options: ReadOptions) -> list[Sheet]:
    """The tables in one file. The format is told from the content, since extensions are often wrong."""
    named = options.columns.values()
    if file.suffix in BAG_SUFFIXES or file.head.startswith((b"#ROSBAG", b"\x89MCAP")):
        raise InputError("a ROS bag is read only unpacked, and with its own extension: .bag, .mcap or .db3")
    if file.suffix == ".gpx":
        return [text_sheet(rows_file(file.stem, gpx_rows(file)), format="GPX")]
    if file.head.startswith(b"PAR1"):
        return [_parquet_sheet(file)]
    if file.head.startswith(b"ARROW1"):
        return [_feather_sheet(file)]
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
    if file.kind in ("zip", "tar", "7z", "rar", "zst"):
        raise InputError("only zip archives are read, and not one inside another; unpack it")
    return [text_sheet(file, named)]


def is_workbook(file: File) -> bool:
    """Whether a file is an Excel or OpenDocument workbook."""
    is_binary = file.kind in ("xlsx", "xls", "ods") or file.head.startswith(b"\xd0\xcf\x11\xe0")
    return is_binary or (file.kind == "zip" and file.suffix in WORKBOOK_SUFFIXES)


def is_json(file: File) -> bool:
    """Whether a file starts as JSON records do."""
    return bool(re.match(rb"(\xef\xbb\xbf)?\s*(\[\s*)?\{", file.text_head))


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
    if file.kind in ("zip", "xlsx", "ods"):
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

    try:
        names = parquet.read_schema(source).names
    except pa.ArrowInvalid:
        raise InputError("the Parquet file is cut short or damaged: the index at its end cannot be read") from None
    return arrow_sheet(file.stem, "Parquet", names, batches)


def _feather_sheet(file: File) -> Sheet:
    on_disk = file.path is not None and file.name.lower().endswith((".feather", ".arrow"))
    try:
        reader = pa.ipc.open_file(pa.memory_map(str(file.path)) if on_disk else pa.py_buffer(file.read()))
    except pa.ArrowInvalid:
        raise InputError("the Feather file is cut short or damaged: the index at its end cannot be read") from None
    blocks = range(reader.num_record_batches)
    return arrow_sheet(file.stem, "Feather", reader.schema.names, lambda: map(reader.get_batch, blocks))


def json_files(file: File) -> list[File]:
    """A list of records, or one to a line, as one table for each `sensor`."""
    text = decode_text(file.read())
    try:
        is_list = text.lstrip().startswith("[")
        records = json.loads(text) if is_list else [json.loads(line) for line in text.split("\n") if line.strip()]
    except (ValueError, RecursionError) as error:
        raise InputError(f"the JSON is cut short, or is not a list of records ({error})") from None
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
