"""The fleet's files in a results folder. One of the user's own is left alone, and an edited one is set aside."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path

from imunet.io.atomic import atomic_path
from imunet.io.results.result import Row
from imunet.io.spreadsheet import csv_text
from imunet.report import fleet_tables as tables

TABLE, DEVICES, EVENTS, PAGE = "fleet.csv", "fleet_devices.csv", "fleet_events.parquet", "fleet.html"
WRITTEN_FILE = ".imunet-fleet"  # the digest of each of these files that was ever written
_BOM = "\ufeff"  # makes Excel read names as UTF-8
_STARTS = (
    _BOM + ",".join(tables.FIRST_COLUMNS),
    _BOM + ",".join(tables.DEVICE_COLUMNS),
    "<!doctype html>\n<!-- imunet fleet -->",
)


def is_fleet_file(path: Path) -> bool:
    """Whether `FleetFiles` wrote this file."""
    if not (path.name.startswith("fleet") and path.is_file()):
        return False
    if path.name.startswith(Path(EVENTS).stem) and path.suffix == ".parquet":
        from pyarrow import parquet

        with suppress(ValueError, OSError):
            return b"imunet" in (parquet.read_schema(path).metadata or {})
    with path.open("rb") as file:
        return file.read(1000).startswith(tuple(start.encode() for start in _STARTS))


class FleetFiles:
    def __init__(self, out: Path) -> None:
        self.out = out

    def exists(self) -> bool:
        """Whether there is a fleet table, which new results would make stale."""
        return self._path(TABLE).exists()

    def page_name(self) -> str:
        return self._path(PAGE).name

    def write(self, page: bool = False) -> list[str]:
        """Write the tables, and the page if it is asked for or exists. Returns lines that tell the user of them."""
        rows = tables.fleet_rows(self.out)
        devices, titles = tables.device_rows(rows), tables.key_titles(rows, tables.COLUMNS)
        cells = [row | {titles[name]: value for name, value in row["keys"].items()} for row in rows]
        classes = tables.own_classes(rows)
        writers = {
            TABLE: _text_writer(_csv((*tables.COLUMNS, *titles.values(), *classes), cells)),
            EVENTS: lambda path: tables.write_events(path, self.out, rows),
        }
        if devices or self._path(DEVICES).exists():
            writers[DEVICES] = _text_writer(_csv((*tables.DEVICE_COLUMNS, *classes), devices))
        if page or self._path(PAGE).exists():
            from imunet.report.pages import fleet_page

            writers[PAGE] = _text_writer(fleet_page(rows, devices))
        lines = [line for name, writer in writers.items() for line in self._replace(self._path(name), writer)]
        if (groups := max((row.get("score_group", 1) for row in rows), default=1)) > 1:
            lines.append(
                f"Scores there come from {groups} models or sets of limits; compare only within a score_group."
            )
        return [f"Fleet table: {', '.join(str(self._path(name)) for name in writers)}", *lines]

    def _path(self, name: str) -> Path:
        return next(path for path in _numbered(self.out / name) if not os.path.lexists(path) or is_fleet_file(path))

    def _replace(self, path: Path, write: Callable[[Path], object]) -> Iterator[str]:
        aside = None
        with atomic_path(path) as temporary:
            write(temporary)
            with (self.out / WRITTEN_FILE).open("a+") as written:
                written.write(f"{_digest(temporary)}\n")
                written.flush()
                present = _digest(path) if path.exists() else ""
                written.seek(0)
                if present not in written.read():
                    kept = _numbered(path.with_stem(f"{path.stem}.kept"))
                    aside = path.rename(next(name for name in kept if not os.path.lexists(name)))
        if aside:
            yield f"{path} may hold your edits, and was kept as {aside.name}."


def _numbered(path: Path) -> Iterator[Path]:
    return (path.with_stem(f"{path.stem}-{number}") if number > 1 else path for number in count(1))


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:24]


def _csv(columns: Sequence[str], rows: Iterable[Row]) -> str:
    return _BOM + csv_text(columns, (map(row.get, columns) for row in rows))


def _text_writer(text: str) -> Callable[[Path], object]:
    return lambda path: path.write_bytes(text.encode(errors="replace"))
