"""Delimited text. The header is the line whose names we know, which also settles the separator."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.csv

from imunet.errors import InputError
from imunet.io.limits import MAX_LINE_BYTES
from imunet.io.names import is_unit, meaning
from imunet.io.tables.cells import BLANKS, NUMBER, decimal_mark
from imunet.io.tables.files import File
from imunet.io.tables.sheet import HEAD_ROWS, Batch, Sheet, Types
from imunet.io.tables.stamps import match_stamp
from imunet.io.units import letters

SEPARATORS = ",;\t| "
_MOST_TITLE_LINES = 300
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1a]")


def split_line(line: str, separator: str) -> list[str]:
    """The trimmed cells of one line."""
    line = line.strip() if separator == " " else line
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]
    except csv.Error:
        return []


def is_data(cells: Sequence[str]) -> bool:
    """Whether a row holds values, and so is no title, header or row of units."""
    count = sum(bool(NUMBER.fullmatch(cell) or match_stamp(cell)) for cell in cells)
    return count >= 2 and 4 * count >= sum(cell not in BLANKS for cell in cells)


def find_header(lines: Sequence[str], score: Callable[[list[str]], int]) -> tuple[int, str] | None:
    """The line and separator under which most column names are known, or the last such line above the values."""
    best, found, values = 2, None, 0
    for number, line in enumerate(lines[:_MOST_TITLE_LINES]):
        for separator in SEPARATORS:
            if separator not in line or (separator == " " and re.search(r"[,;\t|]", line)):
                continue
            cells = split_line(line, separator)
            if is_data(cells):
                values += 1
                break
            points = score(cells)
            if points > best or (points == best and (found is None or (found[0] < number and not values))):
                best, found, values = points, (number, separator), 0
        if best > 2 and values > 3:
            break
    return found


def text_sheet(file: File, named: Iterable[str | int] = (), format: str = "table") -> Sheet:
    """A text file as a sheet. `named` are the columns that the user has named."""
    start_bytes = file.text_head[:2048].rstrip(b"\0")
    if len(_CONTROL.findall(start_bytes)) > 0.05 * len(start_bytes) + 3:
        raise _binary_file(file)
    raw_lines = file.text_head.splitlines(keepends=True)
    lines = [line.decode("utf-8-sig", "replace").rstrip("\r\n") for line in raw_lines]
    if not any(line.strip() for line in lines):
        raise InputError("the file is empty")
    names = {letters(str(name)) for name in named} - {""}

    def score(cells: list[str]) -> int:
        return sum(letters(cell) in names or meaning(cell) is not None for cell in cells)

    # Some formats, such as PDF, begin with lines of text that hold a few numbers.
    is_binary = file.kind and _CONTROL.search(file.text_head.rstrip(b"\0"))
    if not (found := find_header(lines, score) or (None if is_binary else _unknown_header(lines))):
        raise _binary_file(file) if file.kind else InputError("no table of numbers was found in the text")
    header_line, separator = found
    header = split_line(lines[header_line].lstrip("#/ ").removesuffix(":"), separator) if header_line >= 0 else []
    header = _with_groups(header, split_line(lines[header_line - 1], separator) if header_line > 0 else [])
    start = header_line + 1
    while start < len(lines) and not is_data(cells := split_line(lines[start], separator)):
        if sum(map(is_unit, cells)) >= 2:
            units = [cell.strip("()[]") for cell in cells] + [""] * len(header)
            header = [f"{name} ({unit})" if unit else name for name, unit in zip(header, units, strict=False)]
        start += 1
    rows = list(islice(filter(any, (split_line(line, separator) for line in lines[start:])), HEAD_ROWS))
    width = Counter(map(len, rows)).most_common(1)[0][0] if rows else len(header)
    header = header or [str(number + 1) for number in range(width)]
    filled = sum(any(row[len(header) :]) for row in rows)
    if 2 * filled > len(rows):
        raise InputError(
            f"line {start + 1} has {width} fields under {len(header)} column names; "
            "name every column, and separate with semicolons if numbers have decimal commas"
        )
    head = [(row + [""] * len(header))[: len(header)] for row in rows]
    decimal = decimal_mark(cell for row in head[:: 1 + len(head) // 20] for cell in row)
    body = _Body(file, sum(map(len, raw_lines[:start])), separator, decimal, width, len(header))
    return Sheet(file.stem, format, header, head, body.read, "\n".join(lines[: max(header_line, 0)]), decimal)


def _binary_file(file: File) -> InputError:
    return InputError(f"a binary file{f' ({file.kind})' if file.kind else ''}, in no format that imunet reads")


def _unknown_header(lines: Sequence[str]) -> tuple[int, str] | None:
    """The line above the first values, or -1 if there is none of their width, and their separator."""
    for number, line in enumerate(lines[:_MOST_TITLE_LINES]):
        for separator in ";\t|, ":
            if is_data(cells := split_line(line, separator)):
                has_header = number > 0 and len(split_line(lines[number - 1], separator)) >= len(cells) - 1
                return number - 1 if has_header else -1, separator
    return None


def _with_groups(header: list[str], above: list[str]) -> list[str]:
    """Prefix bare axes with the names in the row above, as under merged cells."""
    group, names = "", []
    for name, title in zip(header, above + [""] * len(header), strict=False):
        group = title or group
        own, joined = meaning(name), meaning(f"{group} {name}")
        names.append(
            f"{group} {name}" if group and own and own.sensor == "bare" and joined and joined.sensor != "bare" else name
        )
    return names


def whole_lines(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """The same bytes, cut only at line ends. An unfinished last line comes by itself."""
    rest = b""
    for block in blocks:
        end = (block.rfind(b"\n") if b"\n" in block else block.rfind(b"\r")) + 1
        if end:
            yield rest + memoryview(block)[:end]
        rest = block[end:] if end else (rest + block).strip(b"\0")  # a power cut can leave a file padded with zeros
        if len(rest) > MAX_LINE_BYTES and end == 0:
            raise InputError(f"a line is longer than the limit of {MAX_LINE_BYTES >> 20} MiB")
    if rest := rest.rstrip(b"\0"):
        yield rest


@dataclass
class _Body:
    """The rows under a header. Arrow parses them a block at a time, so damage slows only its own block."""

    file: File
    offset: int
    separator: str
    decimal: str
    width: int  # of most rows
    header_width: int

    def read(self, types: Types, notes: list[str]) -> Iterator[Batch]:
        broken, skip, previous = 0, self.offset, b""
        for block in whole_lines(self.file.text_blocks()):
            block, skip = block[skip:], max(0, skip - len(block))
            if not block or block.isspace():
                continue
            if not block.endswith((b"\n", b"\r")) and (self.file.cut_short or self._is_cut(block, previous, types)):
                notes.append("The last line is cut short, and was left out.")
                break
            previous = block
            if self.separator == " ":
                block = _single_spaced(block)
            try:
                batch = self._parse(block, types, self.width)
            except pa.ArrowInvalid:
                block, lost = self._tidy(block)
                broken += lost
                if block == b"\n":
                    continue
                try:
                    batch = self._parse(block, types, self.header_width)
                except pa.ArrowInvalid:
                    batch = self._parse(block, dict.fromkeys(types, pa.string()), self.header_width)
            yield batch
        if self.file.cut_short:
            notes.append("The compressed file is cut short, and was read as far as it goes.")
        if broken:
            notes.append(f"Left out {broken:,} lines that have the wrong number of fields.")

    def _parse(self, block: bytes, types: Types, width: int) -> Batch:
        if max(types) >= width:
            raise pa.ArrowInvalid("most rows lack the last columns")
        table = pyarrow.csv.read_csv(
            pa.BufferReader(block),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(block) + 1, column_names=[str(index) for index in range(width)]
            ),
            pyarrow.csv.ParseOptions(delimiter=self.separator),
            pyarrow.csv.ConvertOptions(
                column_types={str(index): kind for index, kind in types.items()},
                include_columns=[str(index) for index in types],
                null_values=BLANKS,
                decimal_point=self.decimal,
            ),
        )
        return {
            index: column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
            for index, column in zip(types, table.columns, strict=True)
        }

    def _tidy(self, block: bytes) -> tuple[bytes, int]:
        """The block's whole rows, at the header's width, and how many others there were."""
        text = block.decode("utf-8", "replace").replace("\0", "\ufffd").replace("\r", "\n").encode() + b"\n"
        raw = np.frombuffer(text, np.uint8)
        ends = np.flatnonzero(raw == ord("\n")) + 1
        starts = np.r_[0, ends[:-1]]
        widths = np.diff(np.searchsorted(np.flatnonzero(raw == ord(self.separator)), ends), prepend=0) + 1
        is_odd = (widths != self.header_width) & (ends - starts > 1)
        is_odd[np.searchsorted(ends, np.flatnonzero(raw == ord('"')), "right")] = True
        pieces, lost, done = [], 0, 0
        for start, end in zip(starts[is_odd].tolist(), ends[is_odd].tolist(), strict=True):
            cells = split_line(text[start : end - 1].decode(), self.separator)
            pieces.append(text[done:start])
            done, width = end, self.header_width
            if len(cells) == self.width or (len(cells) >= width and not any(cells[width:])):
                quoted = ('"' + cell.replace('"', "") + '"' for cell in (cells + [""] * width)[:width])
                pieces.append(f"{self.separator.join(quoted)}\n".encode())
            else:
                lost += any(cells)
        return b"".join([*pieces, text[done:]]).strip(b"\n") + b"\n", lost

    def _is_cut(self, line: bytes, previous: bytes, types: Types) -> bool:
        """Whether a last line with no line end lacks fields, digits or an exponent that the lines above it have."""
        *above, last = (
            split_line(text.decode("utf-8", "replace"), self.separator)
            for text in [*previous[-8192:].splitlines()[1:], line]
        )
        if len(last) < self.width:
            return any(last)
        endings = [row[-1] for row in above if len(row) == len(last)]
        if len(last) - 1 not in types or len(endings) < 10:
            return False
        if not NUMBER.fullmatch(last[-1]):
            return all(map(NUMBER.fullmatch, endings))
        if len(last[-1].lstrip("-")) < min(len(cell.lstrip("-")) for cell in endings):
            return True
        return "e" not in last[-1].lower() and all("e" in cell.lower() for cell in endings[-5:])


def _single_spaced(block: bytes) -> bytes:
    """Columns that are lined up with spaces, with one space between them."""
    text = np.frombuffer(block, np.uint8)
    is_blank = np.r_[True, text <= ord(" ")]  # line ends too
    text = text[(text != ord(" ")) | ~is_blank[:-1]]
    is_last = np.r_[text[1:] < ord(" "), True] & (text == ord(" "))
    return (text[~is_last] if is_last.any() else text).tobytes()
