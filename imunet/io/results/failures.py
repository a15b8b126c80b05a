"""The logs that failed, kept until they succeed. Each has a file of its own, so that processes need no lock."""

import json
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from imunet.io.atomic import atomic_path
from imunet.io.results.origin import Origin
from imunet.io.results.record import file_digest, origin_data, origin_from

FAILED_FOLDER = ".imunet-failed"


class Failure(NamedTuple):
    origin: Origin
    reason: str


class Failures:
    """Those of the results folder `out`."""

    def __init__(self, out: Path) -> None:
        self._folder = out / FAILED_FOLDER
        self._by_content: dict[str, list[Origin]] = {}
        for origin, _ in self.read():
            self._by_content.setdefault(origin.content, []).append(origin)

    def read(self) -> list[Failure]:
        failures = []
        for path in self._folder.glob("[!.]*.json"):
            with suppress(OSError, ValueError, KeyError, TypeError):
                stored = json.loads(path.read_bytes())
                failures.append(Failure(origin_from(stored["origin"]), stored["reason"]))
        return sorted(failures, key=lambda failure: (failure.origin.path, failure.origin.name))

    def add(self, origin: Origin, reason: str) -> None:
        self.clear(origin)
        with atomic_path(self._file(origin)) as temporary:
            temporary.write_bytes(json.dumps({"origin": origin_data(origin), "reason": reason}).encode())

    def clear(self, origin: Origin) -> None:
        """Forget that this log failed: at its path, as the table that it is in, or before it was moved."""
        same = self._by_content.get(origin.content, []) if origin.content else []
        moved = [other for other in same if not other.path.exists()]
        for one in (origin, Origin(origin.path, ""), *moved):
            self._file(one).unlink(missing_ok=True)

    def _file(self, origin: Origin) -> Path:
        where = repr((str(origin.path), list(origin.keys.values()) if origin.is_part else None))
        return self._folder / f"{file_digest(where.encode())[:32]}.json"
