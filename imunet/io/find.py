"""Which paths are logs, and where their labels are."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from imunet.errors import InputError
from imunet.io.labels import is_label_file
from imunet.io.tables.files import DAMAGE, File, is_hidden, split_name
from imunet.io.tables.layouts import is_logger_folder, quantities_in

_LABELS = "labels?|ground[ _-]?truth|annotations?"
_COMPANION = re.compile(
    rf"(.*[._ -])?({_LABELS})|.*\.(speed|gps)|states|events|summary|fleet|index|metadata|set"
    r"|readme|licen[cs]e|notes?|requirements",
    re.IGNORECASE,
)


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
    return list(logs.values())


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
        if is_hidden(path.name):
            continue
        if path.is_dir():
            yield from _search(path, visited)
        elif split_name(path.name)[1] and path.is_file() and not _is_companion(path):
            yield path


def _is_companion(path: Path) -> bool:
    """Whether a file lies beside logs without being one."""
    file = File.on_disk(path)
    try:
        if _COMPANION.fullmatch(file.stem) or file.suffix == ".json" or is_label_file(file):
            return not quantities_in(file) & {"accel", "gyro", "bare"}
    except (*DAMAGE, InputError, OSError):
        pass
    return False


def find_labels(log_path: str | Path) -> Path | None:
    """A log's label file: `NAME.labels.csv` or the like beside it, or `labels.csv` or the like inside its folder."""
    path = Path(log_path)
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
            return min(
                found,
                key=lambda entry: (
                    entry.name != f"{log_name(path)}.labels.csv",
                    "label" not in entry.name.lower(),
                    entry.name,
                ),
            )
    return None
