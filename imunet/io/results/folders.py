"""Which folder a log's results go to.

A result folder names its log in a hidden file. So a log replaces only its own results, whichever call or process
wrote the others, and a folder that holds anything else is never written to.
"""

import hashlib
import os
import shutil
import uuid
from pathlib import Path

from imunet.errors import InputError
from imunet.io.find import log_name

OWNER_FILE = ".imunet-log"
MAX_NAME_BYTES = 240  # file systems allow 255, and a suffix may follow


def claim_folder(out: str | os.PathLike[str], log: str | os.PathLike[str]) -> Path:
    """Make, or find again, the folder under `out` for the results of `log`. Safe across threads and processes.

    It is the log's name without extensions. If that is taken, the name of the log's parent folder is added, or
    failing that a hash of its path.
    """
    source = log_identity(log)
    candidates = [Path(out, name) for name in _candidate_names(source)]
    for folder in candidates:
        if owner(folder) == source:
            return folder
    for folder in candidates:
        _try_to_create(folder, source)
        if owner(folder) == source:
            return folder
    raise InputError(f"{candidates[-1]} exists and holds no results of this log: move it, or choose another --out")


def log_identity(log: str | os.PathLike[str]) -> Path:
    """One spelling of a log's path, wherever the command runs. A link to a log is a log of its own."""
    path = Path(log)
    return path.resolve() if path.name in ("", "..") else path.parent.resolve() / path.name


def owner(folder: Path) -> Path | None:
    """The log whose results `folder` holds, or `None` for any other path."""
    try:
        return Path(os.fsdecode((folder / OWNER_FILE).read_bytes()))
    except OSError:
        return None


def _candidate_names(source: Path) -> list[str]:
    name = _shorten(log_name(source).strip(". ") or "log")
    digest = hashlib.sha256(bytes(source)).hexdigest()[:10]
    return [name, _shorten(f"{name}-{source.parent.name}"), f"{name}-{digest}"]


def _shorten(name: str) -> str:
    return name.encode(errors="replace")[:MAX_NAME_BYTES].decode(errors="ignore")


def _try_to_create(folder: Path, source: Path) -> None:
    """Move a folder that already names its log into place, which fails if another got there first."""
    staged = folder.with_name(f".{uuid.uuid4().hex}")
    staged.mkdir(parents=True)
    try:
        (staged / OWNER_FILE).write_bytes(bytes(source))
        staged.rename(folder)
    except OSError:
        if not os.path.lexists(folder):
            raise
    finally:
        shutil.rmtree(staged, ignore_errors=True)
