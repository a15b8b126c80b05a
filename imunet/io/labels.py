"""Label files: spans of time, each with a class."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable
from itertools import chain, islice
from math import isfinite
from pathlib import Path
from typing import NamedTuple

from imunet.errors import InputError
from imunet.io.atomic import atomic_path
from imunet.io.decoding import decode_text
from imunet.io.spreadsheet import FORMULA_STARTS, csv_text
from imunet.io.tables.cells import NUMBER, decimal_mark
from imunet.io.tables.files import DAMAGE, File
from imunet.io.tables.formats import is_workbook, workbook_files
from imunet.io.tables.text import find_header, is_data, split_line
from imunet.io.units import UNITS, find_unit, letters
from imunet.vocabulary import NONE, STATES, TRACKS, UNKNOWN

_COLUMNS = {
    "start": "start|begin|from|onset|inicio|debut|beginn|anfang",
    "end": "end|stop|to|offset|finish|fim|fin|ende",
    "duration": "duration|length",
    "label": "label|class|event|evento|state|manoeuvre|maneuver|activity|type|name",
    "severity": "severity",
    "track": "track",
}
_INSTANT = re.compile(r"(?:timestamp|time|instant|at|t)(?:in)?(.*)")  # the one time column of a table of instants
_SEVERITIES = ("normal", "aggressive")
_KNOWN_LABELS = {letters(name): name for name in chain((NONE, UNKNOWN), STATES, *TRACKS.values())}
_KNOWN_TRACKS = ("state", *TRACKS)


class Label(NamedTuple):
    """One row of a label file. Times are seconds from the log's first sample; an instant ends at its start."""

    start: float
    end: float
    label: str
    severity: str = ""
    track: str = ""
    row: int = 0  # in the file, counted from 1, for messages


class _Column(NamedTuple):
    place: int
    seconds: float = 1.0  # in one unit of a time column


def read_labels(path: str | Path) -> list[Label]:
    """The rows of a label file, as text with any separator or as a workbook. Errors name the file and the row."""
    try:
        file = File.on_disk(Path(path))
        if is_workbook(file):
            sheets = workbook_files(file)
            file = next(filter(is_label_file, sheets), sheets[0])
        return _parse(decode_text(file.read()))
    except OSError as error:
        problem = (error.strerror or str(error)).lower()
    except (InputError, csv.Error, *DAMAGE) as error:
        problem = str(error)
    raise InputError(f"{path}: {problem}")


def write_labels(path: str | Path, labels: Iterable[Label]) -> None:
    with atomic_path(path) as temporary:
        temporary.write_bytes(labels_text(labels).encode())


def labels_text(labels: Iterable[Label]) -> str:
    """`start,end,label,severity,track`. A name that a spreadsheet would run as a formula gets an apostrophe."""
    rows = ((round(float(label.start), 6), round(float(label.end), 6), *label[2:5]) for label in labels)
    return csv_text(Label._fields[:5], rows)


def is_label_file(file: File) -> bool:
    """Whether a text file has a label file's header."""
    lines = file.text_head.decode("utf-8-sig", "replace").splitlines()[:20]
    found = find_header(lines, lambda cells: len(_columns(cells)))
    return found is not None and not _missing(_columns(split_line(lines[found[0]], found[1])))


def _columns(header: list[str]) -> dict[str, _Column]:
    """Where each known column is. Of two names for one thing, the earlier in the vocabulary wins."""
    columns = {}
    names = list(map(letters, header))
    for role, spellings in _COLUMNS.items():
        for spelling in reversed(spellings.split("|")):
            for place, name in reversed(list(enumerate(names))):
                if match := re.fullmatch(f"(?:t|time|event)?{spelling}(?:time|name|type)?(?:in)?(.*)", name):
                    unit = find_unit("time", match[1]) if role in ("start", "end", "duration") else None
                    if unit or re.fullmatch("|(h+)?m+s+", match[1]):
                        columns[role] = _Column(place, UNITS["time"][unit or "s"][0])
    return columns


def _columns_or_instants(header: list[str]) -> dict[str, _Column]:
    """A `time` beside a label, and no other time, is both the start and the end."""
    columns = _columns(header)
    if "label" in columns and columns.keys().isdisjoint(("start", "end", "duration")):
        for place, name in enumerate(map(letters, header)):
            if (match := _INSTANT.fullmatch(name)) and (unit := find_unit("time", match[1] or "s")):
                return columns | dict.fromkeys(("start", "end"), _Column(place, UNITS["time"][unit][0]))
    return columns


def _missing(columns: dict[str, _Column]) -> list[str]:
    return [
        role
        for role in ("start", "end", "label")
        if role not in columns and (role != "end" or "duration" not in columns)
    ]


def _parse(text: str) -> list[Label]:
    lines = io.StringIO(text, newline="").readlines()
    if not text.strip():
        raise InputError("the file is empty")
    header_line, separator, columns = _layout([line.rstrip("\r\n") for line in lines[:300]])
    width = len(split_line(lines[header_line], separator)) if header_line >= 0 else 3
    reader = csv.reader(islice(lines, header_line + 1, None), delimiter=separator, skipinitialspace=True)
    rows = [(header_line + 1 + reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    rows = [(row, cells) for row, cells in rows if any(cells) and not (cells[0].startswith("#") and not any(cells[1:]))]
    if rows and _is_units_row(units := rows[0][1] + [""] * width, columns):
        del rows[0]
        for role, column in columns.items():
            if unit := find_unit("time", units[column.place]):
                columns[role] = _Column(column.place, UNITS["time"][unit][0])
    places = [column.place for role, column in columns.items() if role in ("start", "end", "duration")]
    decimal = decimal_mark(cells[place] for _, cells in rows for place in places if place < len(cells))
    labels = []
    for row, cells in rows:
        try:
            if any(cells[width:]):
                raise InputError(f"{len(cells)} fields under {width} column names; is a decimal comma unquoted?")
            if re.search(rf"[\r\n].*\d{re.escape(separator)}", "".join(cells)):
                raise InputError("a quote is left open, and has swallowed the rows up to here")
            labels.append(_label(cells + [""] * width, columns, decimal, row))
        except InputError as error:
            raise InputError(f"row {row}: {error}") from None
    return labels


def _is_units_row(cells: list[str], columns: dict[str, _Column]) -> bool:
    start, label = cells[columns["start"].place], cells[columns["label"].place]
    return find_unit("time", start) is not None or not letters(start + label)


def _layout(lines: list[str]) -> tuple[int, str, dict[str, _Column]]:
    """The header's line, the separator and the columns. With no header they are start, end, label, as in Audacity."""
    if found := find_header(lines, lambda cells: len(_columns_or_instants(cells))):
        columns = _columns_or_instants(split_line(lines[found[0]], found[1]))
        if missing := _missing(columns):
            raise InputError(f"row {found[0] + 1}: no column {', '.join(missing)}; labels need start, end and label")
        return *found, columns
    first = next(line for line in [*lines, "?"] if line.strip())
    for separator in "\t;,":
        if len(cells := split_line(first, separator)) == 3 and is_data(cells[:2]):
            return -1, separator, {role: _Column(place) for place, role in enumerate(("start", "end", "label"))}
    raise InputError("no header with start, end and label")


def _label(cells: list[str], columns: dict[str, _Column], decimal: str, row: int) -> Label:
    def seconds(role: str) -> float:
        return _seconds(role, cells[columns[role].place], columns[role].seconds, decimal)

    def name(role: str) -> str:
        text = unicodedata.normalize("NFC", cells[columns[role].place]).strip("\0") if role in columns else ""
        return text[1:] if text.startswith("'") and text[1:].lstrip().startswith(FORMULA_STARTS) else text

    start = seconds("start")
    end = seconds("end") if "end" in columns else start + seconds("duration")
    if end < start:
        raise InputError(f"it ends at {end:g} s, which is before its start at {start:g} s")
    label, severity, track = name("label"), name("severity"), name("track")
    if not label:
        raise InputError("the label is empty")
    label = _KNOWN_LABELS.get(re.sub(r"[\s_.-]+", "", unicodedata.normalize("NFKC", label).casefold()), label)
    if end == start and (label in _KNOWN_LABELS.values() or letters(track) in ("state", "states")):
        raise InputError(f"{label} lasts, so it needs an end after its start; only events of your own can be instants")
    if letters(severity) not in ("", "na", "nan", "none", *_SEVERITIES):
        raise InputError(f"the severity is {severity!r}, not {' or '.join(_SEVERITIES)}")
    return Label(
        start,
        end,
        label,
        letters(severity) if letters(severity) in _SEVERITIES else "",
        letters(track) if letters(track) in _KNOWN_TRACKS else track,
        row,
    )


def _seconds(role: str, cell: str, unit: float, decimal: str) -> float:
    """A number, with or without a unit, or `minutes:seconds`, or `hours:minutes:seconds`."""
    text = unicodedata.normalize("NFKC", cell)
    if clock := re.fullmatch(r"(?:(\d{1,4}):(?=[0-5]?\d:))?(\d{1,6}):([0-5]?\d(?:[.,]\d+)?)", text):
        return 3600 * int(clock[1] or 0) + 60 * int(clock[2]) + float(clock[3].replace(",", "."))
    number = NUMBER.match(text)
    if number and (own := find_unit("time", text[number.end() :])):
        text, unit = number[0], UNITS["time"][own][0]
    grouping = "," if decimal == "." else "."
    if re.fullmatch(rf"[1-9]\d{{0,2}}([{grouping} ']\d{{3}})+([{decimal}]\d*)?", text):
        text = re.sub(f"[{grouping} ']", "", text)
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        value = float("nan")
    if not isfinite(value) or value < 0:
        raise InputError(f"{role} is {cell[:40]!r}, not a time from the log's first sample such as 83.5 or 1:23.5")
    return value * unit
