"""Parquet files that together make one table, as Spark, Hive, pandas and DuckDB write them."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from imunet.io.trips.keys import key_columns

_LEVEL = re.compile(r"([^=._][^=]*)=(.*)")
_PART = re.compile(r"part[-_.]\d.*|data_\d+|[0-9a-f]{32}-\d+")
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


def partition_values(path: Path) -> dict[str, str]:
    """What the `NAME=VALUE` folders just above a file say about its rows, from the outermost."""
    values: dict[str, str] = {}
    for folder in path.absolute().parents:
        if not (level := _LEVEL.fullmatch(folder.name)):
            break
        values = {unquote(level[1]): "" if level[2] == _NO_VALUE else unquote(level[2])} | values
    return values


def table_top(folder: Path) -> Path:
    """The folder of the whole table, of which `folder` may be one partition."""
    return next(place for place in (folder.absolute(), *folder.absolute().parents) if not _LEVEL.fullmatch(place.name))


def part_files(folder: Path) -> list[Path]:
    """The files of the table in `folder`, with their numbers in order. Any other folder has none."""
    files = []
    for entry in sorted(folder.iterdir(), key=lambda entry: re.sub(r"\d+", lambda run: run[0].zfill(20), entry.name)):
        if _LEVEL.fullmatch(entry.name) and entry.is_dir():
            files += part_files(entry)
        elif _is_part(entry):
            files.append(entry)
    return files


def _is_part(path: Path) -> bool:
    is_parquet = path.suffix.lower() in (".parquet", ".pq") and not path.name.startswith((".", "_"))
    return is_parquet and bool(_PART.fullmatch(path.stem) or _LEVEL.fullmatch(path.absolute().parent.name))


def join_partitions(logs: Sequence[Path], by: Sequence[str] | None = None) -> list[Path]:
    """`logs`, with each table's files replaced by their folder. Files with nothing to split by stay separate logs."""
    parts = {log.absolute(): log for log in logs if _is_part(log) and log.is_file()}
    homes: dict[Path, Path] = {}
    for top in {table_top(part.parent) for part in parts}:
        for folder, files in _whole_folders(top, set(parts)):
            if by or _has_keys(files):
                shown = next((up for up in parts[files[0]].parents if up.absolute() == folder), folder)
                homes |= {parts[file]: shown for file in files}
    return list(dict.fromkeys(homes.get(log, log) for log in logs))


def _whole_folders(folder: Path, wanted: set[Path]) -> Iterator[tuple[Path, list[Path]]]:
    """The largest folders all of whose files were asked for."""
    files = part_files(folder)
    if files and wanted.issuperset(files):
        yield folder, files
    elif not wanted.isdisjoint(files):
        for entry in folder.iterdir():
            if _LEVEL.fullmatch(entry.name) and entry.is_dir():
                yield from _whole_folders(entry, wanted)


def _has_keys(files: list[Path]) -> bool:
    from pyarrow import parquet

    partitions, header = list(partition_values(files[0])), []
    with suppress(pa.ArrowException, OSError):  # reading it will say what is wrong
        header = parquet.read_schema(files[0]).names
    return bool(key_columns([*partitions, *header], None, partitions))
