"""Any log to a Recording."""

import os
import zipfile
from pathlib import Path
from typing import Any

import pyarrow as pa

from imunet.errors import InputError
from imunet.io.find import find_gps, find_logs, log_name
from imunet.io.options import ReadOptions
from imunet.io.recording import Recording
from imunet.io.signals.assemble import assemble
from imunet.io.tables.files import DAMAGE, File, zip_files
from imunet.io.tables.formats import is_workbook
from imunet.io.tables.layouts import LogSheets, file_layout, files_layout, folder_layout, gps_sheets, is_logger_folder
from imunet.io.tables.memory import memory_sheet
from imunet.io.tables.ros import bag_sheets, is_bag


def read_log(log: Any, options: ReadOptions | None = None) -> Recording:
    """Read a log, check it against physics, and bring it to SI units on one clock.

    Args:
        log: A path to a file, a zip archive, a ROS bag or a logger's folder; an Arrow table, a pandas or polars
            frame, or a mapping of columns; an (N, 7+) array in the plain log's order; or a `Recording`, which is
            returned as is.
        options: What the log does not say itself.

    Raises:
        InputError: With one line that names the log, the cause and any option that would settle it.
    """
    if isinstance(log, Recording):
        return log
    options = options or ReadOptions()
    path = Path(log) if isinstance(log, str | os.PathLike) else None
    try:
        return _read_path(path, options) if path else _read("log", LogSheets([memory_sheet(log)]), options)
    except InputError as error:
        problem = str(error)
    except zipfile.BadZipFile as error:
        problem = f"the archive is cut short or damaged ({error}); copy it again"
    except (*DAMAGE, pa.ArrowException) as error:
        problem = f"damaged or not in a known format ({' '.join(str(error).split())[:200]})"
    except OSError as error:
        problem = (error.strerror or " ".join(str(error).split())).lower()
    raise InputError(f"{path or 'log'}: {problem}")


def _read_path(path: Path, options: ReadOptions) -> Recording:
    name = log_name(path)
    if is_bag(path) and path.exists():
        bag = LogSheets([], "ROS bag")
        bag.sheets = bag_sheets(path, options.sensor, bag.notes)
        return _read(name, bag, options)
    if path.is_dir() and not is_logger_folder(path):
        if len(logs := find_logs([path])) > 1:
            raise InputError(f"the folder holds {len(logs):,} logs; give one of them")
        return _read_path(logs[0], options)
    if path.is_dir():
        return _read(name, folder_layout(path, options), options)
    file = File.on_disk(path)
    if not path.is_file():
        raise InputError("not a regular file; save the log to one")
    if file.kind == "zip" and not is_workbook(file):
        with zipfile.ZipFile(path) as archive:
            return _read(name, files_layout(zip_files(archive), options), options)
    try:
        recording = _read(name, file_layout(file, options), options, find_gps(path))
    except InputError as error:
        raise (
            InputError(f"the compressed file is cut short, and in what is left: {error}") if file.cut_short else error
        ) from None
    if file.cut_short:
        recording.source["cut_short"] = True
    return recording


def _read(name: str, log: LogSheets, options: ReadOptions, gps_beside: Path | None = None) -> Recording:
    if gps := Path(options.gps) if options.gps else gps_beside:
        log.sheets += gps_sheets(gps)
    return assemble(name, log, options)
