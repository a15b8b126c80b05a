"""The logs on a command line, for the commands that work through many."""

import argparse
import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from imunet.batch import gather_logs
from imunet.cli.reading import add_by_option, read_options
from imunet.errors import InputError
from imunet.io import ReadOptions
from imunet.io.trips.partitions import part_files
from imunet.vocabulary import check_mount

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # glibc's malloc.h
_KEPT_BYTES, _LARGEST_KEPT_BLOCK = 128 << 20, 16 << 20


def add_log_options(parser: argparse.ArgumentParser, out: str) -> None:
    """Add what `given_logs` reads, besides the reading options. `out` is the help of `--out`."""
    add = parser.add_argument
    add("logs", nargs="+", type=Path, metavar="LOG", help="a file, an archive, a table of many trips, or a folder")
    add("--out", required=True, type=Path, metavar="DIR", help=out)
    add(
        "--mount",
        default="auto",
        help="auto (the default); three of the letters fblrud for where x, y and z point, such as flu; or earth",
    )
    add_by_option(parser)


def add_jobs_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--jobs", type=_job_count, metavar="N", help="logs to work on at once (default: one for each core)"
    )


def given_logs(args: argparse.Namespace) -> tuple[list[Path], list[Path], tuple[str, ReadOptions]]:
    """The logs, the folders that were named and hold none, and the mount and options to read them with."""
    reading = check_mount(args.mount), read_options(args)
    logs, empty = _gather(args.logs, args.out, args.by)
    if reading[1].gps and len(logs) > 1:
        raise InputError("--gps is for one log; name each GPS file after its log, as in NAME_gps.csv")
    return logs, empty, reading


def _job_count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _gather(paths: list[Path], out: Path, by: list[str] | None) -> tuple[list[Path], list[Path]]:
    """The logs, and the folders that were named and hold none, such as a card that is not mounted."""
    logs = gather_logs(paths, by)
    if not logs:
        raise InputError(f"no logs were found in {paths[0]}")
    places = {path for log in logs for path in (log, log.resolve())}
    used = {place for path in places for place in (path, *path.parents)} | {out.resolve()}
    unused = [path for path in paths if path.is_dir() and used.isdisjoint((path, path.resolve()))]
    return logs, [path for path in unused if places.isdisjoint(path.resolve().parents) or not part_files(path)]


def keep_freed_memory() -> None:
    """glibc gives each log's arrays back to the system, and faulting them in for the next costs a tenth of the time."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
        libc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_KEPT_BLOCK)


@contextmanager
def collector_paused() -> Iterator[None]:
    """What torch's import makes lives until exit. Searching it for garbage, then and at exit, wastes 0.4 s."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
