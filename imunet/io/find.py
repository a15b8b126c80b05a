"""Which paths are logs, and where their labels are."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from imunet.errors import InputError
from imunet.io.labels import is_label_file
from imunet.io.tables.files import DAMAGE, JSON_SUFFIXES, File, is_hidden, split_name
from imunet.io.tables.layouts import GPS_QUANTITIES, is_logger_folder, quantities_in

_LABELS = "labels?|ground[ _-]?truth|annotations?"
_COMPANION = re.compile(
    rf"(.*[._ -])?({_LABELS})|.*\.(speed|gps)|states|events|signals|summary|fleet.*|index|metadata|set"
    r"|readme|licen[cs]e|notes?|requirements",
    re.IGNORECASE,
)
_MOTION_WORD = re.compile(r"imu|motion|inertial|sensors?|accel(erometer)?", re.IGNORECASE)
_GPS_WORDS = [
    spelling for word in ("gps", "gnss", "location", "position") for spelling in (word, word.upper(), word.title())
]


def log_name(path: Path) -> str:
    """A log's name without its format extensions."""
    name = Path(os.path.normpath(path.absolute())).name
    stem = name if path.is_dir() else split_name(name)[0]
    return stem if stem.strip(".") else "log"


def find_logs(paths: Iterable[str | Path]) -> list[Path]:
    """The logs at or under `paths`, each once.

    A folder in a logger's layout is one log, and any other is searched. Label files, results and notes are passed
    over. A file that may be a broken log is kept, so that reading it says what is wrong.
    """
    given = [Path(paths)] if isinstance(paths, str | Path) else list(map(Path, paths))
    logs: dict[Path, Path] = {}
    for path in given:
        if path.is_dir():
            found = list(_search(path, set()))
        else:  # a shell pattern such as *.csv takes in label files too
            found = [] if len(given) > 1 and path.is_file() and _is_companion(path) else [path]
        for log in found:
            logs.setdefault(log.resolve(), log)
    if given and not logs:
        raise InputError(f"no logs were found in {', '.join(map(str, given[:3]))}")
    paired = _paired_gps(list(logs.values()))
    return [log for place, log in logs.items() if place not in paired]


def find_gps(log_path: str | Path) -> Path | None:
    """The GPS file beside a log: `town_gps.csv` for `town_imu.csv` or `town.csv`, `town.gpx`, or the like.

    A plain `gps.csv` belongs to the only log in its folder. Names are tried, since listing a fleet's folder for each
    of its logs would take long.
    """
    path = Path(log_path)
    stem = split_name(path.name)[0]
    suffixes = dict.fromkeys([path.name[len(stem) :], ".csv", ".gpx"])
    patterns = [(stem[: word.start()], stem[word.end() :]) for word in _MOTION_WORD.finditer(stem)]
    patterns += [pair for mark in "._- " for pair in ((stem + mark, ""), ("", mark + stem))]
    names = [before + word + after + end for before, after in patterns for word in _GPS_WORDS for end in suffixes]
    if found := _first_gps_file(path, [*names, f"{stem}.gpx"]):
        return found
    if found := _first_gps_file(path, [word + suffix for word in _GPS_WORDS for suffix in suffixes]):
        others = (entry for entry in path.parent.iterdir() if entry.name not in (path.name, found.name))
        return None if any(map(_may_be_log, others)) else found
    return None


def _first_gps_file(log: Path, names: list[str]) -> Path | None:
    folder = f"{log.parent}{os.sep}"
    paths = (log.parent / name for name in names if name != log.name and os.access(folder + name, os.F_OK))
    return next(filter(_is_gps_file, paths), None)


def _is_gps_file(path: Path) -> bool:
    quantities = quantities_in(File.on_disk(path)) if path.is_file() else set()
    return bool(quantities & GPS_QUANTITIES) and "accel" not in quantities


def _paired_gps(logs: list[Path]) -> set[Path]:
    """Those of `logs` that are the GPS file of another."""
    folders = {log.parent for log in logs if any(word in log.name for word in _GPS_WORDS) or log.suffix == ".gpx"}
    return {gps.resolve() for log in logs if log.parent in folders and log.is_file() and (gps := find_gps(log))}


def _search(folder: Path, visited: set[Path]) -> Iterator[Path]:
    if folder.resolve() in visited:
        return
    visited.add(folder.resolve())
    try:
        is_one_log = is_logger_folder(folder)
        entries = sorted(folder.iterdir())
    except (InputError, OSError):
        is_one_log = True
    if is_one_log:
        yield folder
        return
    for path in entries:
        if path.is_dir() and not is_hidden(path.name):
            yield from _search(path, visited)
        elif _may_be_log(path):
            yield path


def _may_be_log(path: Path) -> bool:
    return not is_hidden(path.name) and bool(split_name(path.name)[1]) and path.is_file() and not _is_companion(path)


def _is_companion(path: Path) -> bool:
    """Whether a file lies beside logs without being one."""
    file = File.on_disk(path)
    try:
        if _COMPANION.fullmatch(file.stem) or file.suffix in (*JSON_SUFFIXES, ".gpx") or is_label_file(file):
            return not quantities_in(file) & {"accel", "bare"}
    except (*DAMAGE, InputError, OSError):
        pass
    return False


def find_labels(log_path: str | Path, name: str | None = None) -> Path | None:
    """A log's label file: `NAME.labels.csv` or the like beside it, or `labels.csv` or the like inside its folder.

    With a `name`, only `NAME.<name>.csv` beside the log counts.
    """
    path = Path(log_path)
    usual = path.parent / f"{log_name(path)}.{name or 'labels'}.csv"
    if usual.is_file() or name:
        return usual if usual.is_file() else None
    places = [(path.parent, rf"{re.escape(log_name(path))}[._ -]({_LABELS})")]
    if path.is_dir():
        places.append((path, rf"({re.escape(log_name(path))}[._ -])?({_LABELS})"))
    for folder, pattern in places:
        found = [
            entry
            for entry in (folder.iterdir() if folder.is_dir() else ())
            if re.fullmatch(pattern, split_name(entry.name)[0], re.IGNORECASE)
            and split_name(entry.name)[1]
            and (folder != path or is_label_file(File.on_disk(entry)))
        ]
        if found:
            return min(found, key=lambda entry: ("label" not in entry.name.lower(), entry.name))
    return None
