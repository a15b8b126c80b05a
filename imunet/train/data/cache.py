"""Keeps the folder of shards and surveyed logs from growing without end."""

import os
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

DEFAULT_CACHE = "runs/shards"
# A file's modification time tells when a run last used it, to within `STAMP_SECONDS`.
STAMP_SECONDS, IDLE_SECONDS = 3600, 24 * 3600
SPARE_BYTES = 2**31  # of idle shards, for runs that come back to them
_OURS = re.compile(r"([0-9a-f]{24}|\.[0-9a-f]{32})\.(npy|npz|json)")  # a whole file, or what a killed writer left


def mark_used(files: Iterable[Path]) -> None:
    for path in files:
        with suppress(OSError):  # not written yet, or on a read-only disk
            if time.time() - path.stat().st_mtime > STAMP_SECONDS:
                os.utime(path)


def prune_shards(folder: Path) -> None:
    """Delete the longest idle shards beyond `SPARE_BYTES`. Those of the last day may belong to a run under way."""
    idle = []
    for path in folder.glob("*"):
        with suppress(OSError):  # another node got here first
            status = path.stat()
            if _OURS.fullmatch(path.name) and time.time() - status.st_mtime > IDLE_SECONDS:
                idle.append((status.st_mtime, status.st_size, path))
    spare = SPARE_BYTES
    for _, size, path in sorted(idle, reverse=True):
        spare -= size
        if spare < 0:
            with suppress(OSError):
                path.unlink()
