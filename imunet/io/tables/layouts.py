"""Loggers that spread one log over several files."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta, tzinfo
from itertools import pairwise
from pathlib import Path, PurePosixPath
from zoneinfo import ZoneInfo

from imunet.errors import InputError
from imunet.io.names import QUANTITIES, logger_of, meaning, sensor_in_name
from imunet.io.options import ReadOptions
from imunet.io.tables.files import DAMAGE, File, folder_files
from imunet.io.tables.formats import file_sheets, is_json, is_workbook, json_files, rows_file, workbook_files
from imunet.io.tables.ros import is_bag
from imunet.io.tables.sheet import Sheet
from imunet.io.tables.stamps import UNIX_EPOCH
from imunet.io.tables.text import SEPARATORS, split_line, text_sheet
from imunet.io.units import letters

GPS_QUANTITIES = {"latitude", "speed"}
# Paths inside a folder that only a logger writes.
_SIGNATURES = ("oxts/timestamps.txt", "dataformat.txt", "mav0/imu0/data.csv", "imu0/data.csv", "meta/device.csv")
_PARTS = ("*", "meta/*.csv", "oxts/*.txt", "oxts/data/*.txt", "data/*.txt", "mav0/imu0/data.csv", "imu0/data.csv")
_WORN = re.compile(r"(^|/)(wrist|watch|headphone|airpod|bluetooth)[^/]*$", re.IGNORECASE)  # paired with the phone
_OXTS_WIDTH = 30
_OXTS_COLUMNS = {
    0: "latitude",
    1: "longitude",
    8: "speed (m/s)",
    **{11 + index: f"a{axis} (m/s2)" for index, axis in enumerate("xyz")},
    **{17 + index: f"w{axis} (rad/s)" for index, axis in enumerate("xyz")},
}


@dataclass
class LogSheets:
    """The sheets of one log, and what its logger says about them."""

    sheets: list[Sheet]
    logger: str | None = None
    platform: str | None = None  # "ios" if the accelerometer is in Apple's sign, "unknown" if it may be
    notes: list[str] = field(default_factory=list)
    zone: tzinfo | None = None  # where it was recorded, for a clock that counts Unix time


def is_logger_folder(folder: Path) -> bool:
    """Whether a folder is one log, not a collection of them."""
    if any((folder / signature).is_file() for signature in _SIGNATURES) or is_bag(folder):
        return True
    files = _without_worn([file for file in folder_files(folder, ["*"]) if file.suffix])
    parts = [(found[0], file) for file in files if (found := sensor_in_name(file.stem))]
    quantities = {QUANTITIES[sensor] for sensor, _ in parts}
    has_metadata = any(file.stem.casefold() == "metadata" for file in files)
    if "accel" not in quantities or not ("gyro" in quantities or has_metadata):
        return False
    return not any({"accel", "gyro"} <= quantities_in(file) for file in files)


def _without_worn(files: list[File]) -> list[File]:
    """A phone's own files, where those of a watch or headphones lie among them."""
    own = [file for file in files if not _WORN.search(file.name)]
    return own if len(own) < len(files) and any(sensor_in_name(file.stem) for file in own) else files


def quantities_in(file: File) -> set[str]:
    """What a file's columns measure, going by their names."""
    try:
        found = [meaning(name) for sheet in file_sheets(file, ReadOptions()) for name in sheet.header]
    except (*DAMAGE, ValueError, OSError):
        return set()
    quantities = {QUANTITIES.get(item.sensor, item.sensor) for item in found if item}
    axes = {item.axis for item in found if item and QUANTITIES.get(item.sensor) == "accel"}
    return quantities - {"accel"} if axes == {"z"} else quantities  # in a GPS file, vert_acc is an accuracy


def folder_layout(folder: Path, options: ReadOptions) -> LogSheets:
    """A logger's folder."""
    return files_layout(folder_files(folder, _PARTS), options)


def gps_sheets(path: Path) -> list[Sheet]:
    """The tables of a file that is to give a log its positions and speed."""
    try:
        file = File.on_disk(path)
        if not quantities_in(file) & GPS_QUANTITIES:
            file_sheets(file, ReadOptions())  # which may know a better reason
            raise InputError("it has no latitude and longitude, or speed, columns")
        return [replace(sheet, is_gps=True) for sheet in file_sheets(file, ReadOptions())]
    except (InputError, OSError) as error:
        raise InputError(f"the GPS file {path}: {(getattr(error, 'strerror', None) or str(error))}") from None


def file_layout(file: File, options: ReadOptions) -> LogSheets:
    """A log in one file."""
    if is_workbook(file) or is_json(file):
        return files_layout(workbook_files(file) if is_workbook(file) else json_files(file), options)
    return _with_metadata(file_sheets(file, options), [])


def files_layout(files: list[File], options: ReadOptions) -> LogSheets:
    """The files of a folder or an archive, or the sheets of a workbook."""
    files = [file for file in files if file.suffix]
    if len(own := _without_worn(files)) < len(files):
        layout = files_layout(own, options)
        if worn := [PurePosixPath(file.stem).name for file in files if _WORN.search(file.name) and file.head.strip()]:
            layout.notes.append(f"Left out {', '.join(worn)}: only the phone's own sensors are read.")
        return layout
    if any(re.search(r"(^|/)data/\d{10}\.txt$", file.name) for file in files):
        return LogSheets([_oxts_sheet(files)], "KITTI oxts")
    files = [file for file in files if file.name.endswith("imu0/data.csv")] or files
    if len(files) == 1:
        return file_layout(files[0], options)
    sheets = []
    for file in files:
        try:
            sheets += file_sheets(file, options)
        except InputError as error:
            if sensor_in_name(file.stem) and file.head.strip():
                raise InputError(f"{file.name}: {error}") from None
    return _with_metadata(sheets, files)


def _with_metadata(sheets: list[Sheet], files: list[File]) -> LogSheets:
    for file in files:
        if re.search(r"(^|/)(meta/time|Metadata Time)\.csv$", file.name):
            events = _records(file)
            return LogSheets(_with_phyphox_clock(sheets, events), "phyphox", zone=_zone(events))
    if not any(logger_of(sheet.header) == "Sensor Logger" for sheet in sheets):
        return LogSheets(sheets)
    records = [record for file in files if file.stem.casefold() == "metadata" for record in _records(file)]
    metadata = {key: value.casefold() for key, value in records[0].items()} if records else {}
    names = [letters(name) for sheet in sheets for name in (sheet.name, *sheet.header)]
    only_on_android = any(name.startswith("totalacceleration") for name in names)
    is_split = any(name.startswith(("gravity", "accelerometeruncalibrated")) for name in names)
    platform = metadata.get("platform") or ("unknown" if is_split and not only_on_android else None)
    for sheet in sheets:
        if sheet.name.casefold() == "accelerometer":
            sheet.name = "Linear Accelerometer"
    is_standard = metadata.get("standardisation") == "true"
    return LogSheets(sheets, "Sensor Logger", None if is_standard else platform, zone=_zone(records))


def _zone(records: list[dict[str, str]]) -> tzinfo | None:
    """Sensor Logger names the phone's time zone, and phyphox ends its stamps with the offset."""
    with suppress(LookupError, ValueError, OSError):
        if name := records[0].get("recordingtimezone"):
            return ZoneInfo(name)
        return datetime.strptime(records[0]["systemtimetext"].rpartition("UTC")[2], "%z").tzinfo
    return None


def _records(file: File) -> list[dict[str, str]]:
    """The rows of a small table of settings."""
    header, *lines = file.text_head.decode("utf-8-sig", "replace").splitlines() or [""]
    separator = max(SEPARATORS[:3], key=header.count)
    keys = list(map(letters, split_line(header, separator)))
    return [dict(zip(keys, split_line(line, separator), strict=False)) for line in lines]


def _with_phyphox_clock(sheets: list[Sheet], records: Iterable[dict[str, str]]) -> list[Sheet]:
    """Experiment time stands still during a pause, which would hide the gap."""
    starts = []
    for record in records:
        if record.get("event") == "START":
            with suppress(KeyError, ValueError):
                starts.append([float(record[key].replace(",", ".")) for key in ("experimenttime", "systemtime")])
    pauses = [
        (time, (system - time) - (earlier_system - earlier_time))
        for (earlier_time, earlier_system), (time, system) in pairwise(starts)
    ]
    zeros = [UNIX_EPOCH + timedelta(seconds=system - time) for time, system in starts[:1] if 0 < system - time < 1e10]
    return [replace(sheet, pauses=pauses, zero=zeros[0] if zeros else None) for sheet in sheets]


def _oxts_sheet(files: list[File]) -> Sheet:
    """KITTI keeps each sample in a file of its own, numbered as the lines of `timestamps.txt` are."""
    rows = []
    by_name = {file.name: file for file in files}
    drives = {
        name.removesuffix("timestamps.txt") for name in by_name if re.search(r"(^|(^|/)oxts/)timestamps\.txt$", name)
    }
    if len(drives) != 1:
        raise InputError(f"a KITTI log has one oxts/timestamps.txt, and this has {len(drives)}")
    folder = drives.pop()
    for number, stamp in enumerate(by_name[f"{folder}timestamps.txt"].read().decode("ascii", "replace").splitlines()):
        file = by_name.get(f"{folder}data/{number:010}.txt")
        cells = file.head.decode("ascii", "replace").split() if file else []
        if len(cells) == _OXTS_WIDTH:
            rows.append([stamp, *(cells[index] for index in _OXTS_COLUMNS)])
    return text_sheet(rows_file(PurePosixPath(folder).name or "oxts", [["time", *_OXTS_COLUMNS.values()], *rows]))
