"""A log's own results among many, to be read as its labels, wherever the log has been moved or saved."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from imunet.errors import InputError
from imunet.io.options import ReadOptions
from imunet.io.read import read_log
from imunet.io.recording import Recording
from imunet.io.results.matching import bare_matches, fits
from imunet.io.results.origin import Identities, Origin, data_of, origin_of
from imunet.io.results.record import Record, read_record, read_records
from imunet.io.results.sketch import sketch_of


class Corrections:
    def __init__(self, out: Path) -> None:
        self._out = out
        self._by_data: dict[str, list[Record]] = defaultdict(list)
        self._bare_by_name: dict[str, list[Record]] = defaultdict(list)
        self._takers: dict[Path, Origin] = {}
        self._records = read_records(out)
        self._identities = Identities(record.origin for record in self._records)
        self._found: set[Path] = set()
        for record in self._records:
            if record.is_bare:
                self._bare_by_name[record.origin.name].append(record)
            else:
                self._by_data[self._data_of(record.origin)].append(record)

    def folder_of(self, log: Path, options: ReadOptions | None = None) -> Path | None:
        """The results of a whole log."""
        origin = origin_of(log)
        read = cache(lambda: _read(log, options))
        if self._by_data and self._data_of(origin) not in self._by_data and (recording := read()):
            origin = replace(origin, sketch=sketch_of(recording))
        return self._choose(origin, str(log), lambda: self._unrecorded(origin, read))

    def folder_of_part(self, origin: Origin, title: str) -> Path | None:
        """The results of one trip of a table, which has been read."""
        return self._choose(origin, title, list)

    def _choose(self, origin: Origin, title: str, unrecorded: Callable[[], list[Path]]) -> Path | None:
        """Results that were edited come first, then those that may have been, then the latest."""
        own = self._by_data.get(self._data_of(origin), [])
        edited = [record for record in own if record.has_corrections()]
        named = [record for record in edited if record.origin.name == origin.name]
        folders = [record.folder for record in named or edited] or unrecorded()
        if len(folders) > 1:
            raise InputError(f"{title}: {folders[0]} and {folders[1]} may both hold its corrections; move one away")
        if folders:
            self._found.add(folders[0])
            return folders[0]
        return max(own, key=lambda record: record.written).folder if own else None

    def unused(self) -> list[Path]:
        """The edited folders that `folder_of` has not given to any log."""
        unused = (record for record in self._records if record.folder not in self._found)
        return [record.folder for record in unused if record.is_bare or record.has_corrections()]

    def _data_of(self, origin: Origin) -> str:
        return data_of(self._identities.of(origin))

    def _unrecorded(self, origin: Origin, read: Callable[[], Recording | None]) -> list[Path]:
        """The folders that fit the log, of those that record only a path, or that were copied without their record."""
        bare, plain = self._bare_by_name.get(origin.name, []), self._out / origin.name
        is_plain = plain.is_dir() and read_record(plain) is None
        if not bare and not is_plain:
            return []
        recording = read()  # if it cannot be read, its path must do
        folders = [record.folder for record in bare_matches(bare, origin.path, recording)]
        if not folders and is_plain and (recording is None or fits(plain, recording)):
            folders = [plain]
        for folder in folders:
            if (taker := self._takers.setdefault(folder, origin)).content != origin.content:
                raise InputError(
                    f"{folder} may hold the results of {taker.path} or of {origin.path}; "
                    f"put its tables beside their log, as {origin.name}.events.csv and {origin.name}.states.csv"
                )
        return folders


def _read(log: Path, options: ReadOptions | None) -> Recording | None:
    with suppress(InputError):
        return read_log(log, options)
    return None
