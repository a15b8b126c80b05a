"""Which log a result is of. A log is known by its content, since paths are moved and used again."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa

from imunet.io.find import log_name
from imunet.io.labels import is_label_file
from imunet.io.results.sketch import Sketch, SketchIndex
from imunet.io.tables.cells import numbers
from imunet.io.tables.files import BLOCK_BYTES, File, is_hidden
from imunet.io.trips import Trip
from imunet.io.trips.keys import Value
from imunet.io.trips.partitions import table_top

RECORD_FILE = ".imunet-log"


@dataclass(frozen=True)
class Origin:
    path: Path  # where the log was last seen
    name: str  # of its results
    keys: dict[str, Value] = field(default_factory=dict)  # the device or trip, where a table has columns for them
    is_part: bool = False  # of a table that was split
    content: str = ""  # a digest; empty if the log could not be opened
    size: int = 0  # bytes of a file, or rows of a part
    modified: int = 0  # ns, to spare reading a file again
    sketch: Sketch | None = None  # once the log has been read

    def is_still_there(self) -> bool:
        """Whether the log is still at `path`. A table is not searched for its part."""
        if self.is_part or not self.path.exists():
            return self.path.exists()
        if self.path.is_file() and (status := self.path.stat()).st_size != self.size:
            return False
        is_untouched = self.path.is_file() and status.st_mtime_ns == self.modified
        return is_untouched or digest(self.path, self.keys) == self.content


class Identities:
    """One `content` for all files that hold the same samples, as a log does once it is packed or saved again."""

    def __init__(self, origins: Iterable[Origin]) -> None:
        self._first: dict[str, str] = {}
        self._sketches = SketchIndex()
        for origin in origins:
            self.of(origin)

    def of(self, origin: Origin) -> str:
        """The content of the first origin that was met with these bytes or samples."""
        if origin.sketch:
            data = data_of(origin.content)
            self._first.setdefault(data, self._sketches.name_of(origin.sketch, self._first.get(data, data)))
        return self.of_content(origin.content)

    def of_content(self, content: str) -> str:
        data = data_of(content)
        return self._first.get(data, data) + content.removeprefix(data)


def full_path(log: str | os.PathLike[str]) -> Path:
    """One spelling of a log's path, wherever the command runs. A link to a log is a log of its own."""
    path = Path(log)
    return path.resolve() if path.name in ("", "..") else path.parent.resolve() / path.name


def origin_of(log: Path, trip: Trip | None = None) -> Origin:
    """The origin of a whole `log`, or of one `trip` that `split_trips` found in it."""
    path, keys = full_path(log), trip.keys if trip else {}
    if trip and trip.is_part:
        name = trip.name(log_name(table_top(path) if path.is_dir() else path))
        return Origin(path, name, keys, True, digest(trip.log, keys), len(trip.log))
    try:
        status = path.stat()
        return Origin(path, log_name(path), keys, False, digest(path, keys), status.st_size, status.st_mtime_ns)
    except OSError:
        return Origin(path, log_name(path), keys)


def has_grown(earlier: Origin, origin: Origin, trip: Trip) -> bool:
    """Whether `origin` is the `earlier` log with more at its end, as while a logger or a copy is still at work."""
    if not (0 < earlier.size < origin.size and earlier.is_part == origin.is_part):
        return False
    return digest(trip.log if trip.is_part else origin.path, origin.keys, earlier.size) == earlier.content


def digest(log: Path | pa.Table, keys: dict[str, Value], size: int | None = None) -> str:
    """Of a file's bytes, a logger's files or a table's cells, or of the first `size` bytes or rows."""
    whose = hashlib.sha256(repr(sorted(map(str, keys.values()))).encode()).hexdigest()[:8] if keys else ""
    hashed = hashlib.sha256()
    for block in _cells(log.slice(0, size)) if isinstance(log, pa.Table) else _content(log, size):
        hashed.update(block)
    return f"{hashed.hexdigest()}:{whose}"


def data_of(content: str) -> str:
    """The part of a digest that is of the bytes alone, whichever device was picked from them."""
    return content.partition(":")[0]


def _content(path: Path, size: int | None) -> Iterator[bytes]:
    if path.is_file():
        with path.open("rb") as file:
            while block := file.read(BLOCK_BYTES if size is None else min(BLOCK_BYTES, size - file.tell())):
                yield block
    elif path.is_dir() and not (path / RECORD_FILE).exists():
        for entry in sorted(path.iterdir()):
            if not is_hidden(entry.name) and (_is_data(entry) or (entry.is_dir() and not entry.is_symlink())):
                yield from _content(entry, None)


def _is_data(path: Path) -> bool:
    """Labels, notes and results may be added to a logger's folder, and it is still the same log."""
    if not path.is_file() or path.name.lower().startswith(("fleet", "note", "readme")):
        return False
    file = File.on_disk(path)
    return bool(file.suffix) and not is_label_file(file)


def _cells(table: pa.Table) -> Iterator[bytes | memoryview]:
    for chunks in table.columns:
        column = chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()
        if pa.types.is_floating(column.type) or pa.types.is_integer(column.type) or pa.types.is_timestamp(column.type):
            yield np.ascontiguousarray(numbers(column)).data
        else:
            yield repr(column.to_pylist()).encode()
