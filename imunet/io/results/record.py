"""The hidden file in a result folder: which log the results are of, and what was written."""

import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from imunet.io.atomic import atomic_path
from imunet.io.find import log_name
from imunet.io.results import result
from imunet.io.results.origin import RECORD_FILE, Origin
from imunet.io.results.sketch import Sketch

LABEL_FILES = (result.EVENTS_FILE, result.STATES_FILE)
RESULT_FILES = (
    *(*LABEL_FILES, result.SIGNALS_FILE, result.GEOJSON_FILE),
    *(result.REPORT_FILE, result.FOUND_FILE, result.SUMMARY_FILE),
)


@dataclass
class Record:
    folder: Path
    origin: Origin
    files: dict[str, list[str]] = field(default_factory=dict)  # digests as written; two while one is being replaced
    follows: list[str] = field(default_factory=list)  # the content of earlier records of this log, under this name
    written: int = 0  # ns since 1970
    is_bare: bool = False  # it gave only a path, as in version 0.1, so every file may have been edited

    def edited(self, names: Sequence[str] = RESULT_FILES) -> list[str]:
        """The result files that are not as they were written. One that was deleted holds nothing to lose."""
        present = (self.folder / name for name in names if os.path.lexists(self.folder / name))
        return [
            path.name
            for path in present
            if not path.is_file() or file_digest(path.read_bytes()) not in self.files.get(path.name, ())
        ]

    def has_corrections(self) -> bool:
        """Whether its states or events are known to have been edited."""
        return not self.is_bare and bool(self.edited(LABEL_FILES))

    def save(self) -> None:
        fields = {"origin": origin_data(self.origin), "files": self.files, "follows": self.follows}
        with atomic_path(self.folder / RECORD_FILE) as temporary:
            temporary.write_bytes(json.dumps(fields | {"written": self.written}).encode())


def file_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def origin_data(origin: Origin) -> dict[str, Any]:
    return asdict(origin) | {"path": str(origin.path)}


def origin_from(data: dict[str, Any]) -> Origin:
    sketch = data.get("sketch")
    return replace(Origin(**data), path=Path(data["path"]), sketch=Sketch(*sketch) if sketch else None)


def read_record(folder: Path) -> Record | None:
    """The record of a result folder, or `None` for any other path, which is then never written to."""
    try:
        stored = (folder / RECORD_FILE).read_bytes()
        if stored.startswith(b"{"):
            fields = json.loads(stored)
            return Record(folder, origin_from(fields.pop("origin")), **fields)
        path, summary = Path(os.fsdecode(stored)), (folder / result.SUMMARY_FILE)
        content = file_digest(stored + (summary.read_bytes() if summary.exists() else b""))
        return Record(folder, Origin(path, log_name(path), content=content), is_bare=True)
    except (OSError, ValueError, KeyError, TypeError):
        return None


def read_records(out: Path) -> list[Record]:
    """Of every result folder in `out`, by name."""
    folders = sorted(entry for entry in out.iterdir() if not entry.name.startswith(".")) if out.is_dir() else []
    return [record for record in map(read_record, folders) if record]
