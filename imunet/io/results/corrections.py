"""A log's own results among many, to be read as its labels, wherever the log has been moved."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from imunet.errors import InputError
from imunet.io.read import read_log
from imunet.io.results.matching import bare_matches, fits
from imunet.io.results.origin import Origin, data_of, origin_of
from imunet.io.results.record import Record, read_record, read_records


class Corrections:
    def __init__(self, out: Path) -> None:
        self._out = out
        self._by_data: dict[str, list[Record]] = defaultdict(list)
        self._bare_by_name: dict[str, list[Record]] = defaultdict(list)
        self._takers: dict[Path, Origin] = {}
        for record in read_records(out):
            if record.is_bare:
                self._bare_by_name[record.origin.name].append(record)
            else:
                self._by_data[data_of(record.origin.content)].append(record)

    def folder_of(self, log: Path) -> Path | None:
        """Results that were edited come first, then those that may have been, then the latest."""
        origin = origin_of(log)
        own = self._by_data.get(data_of(origin.content), [])
        edited = [record for record in own if record.has_corrections()]
        named = [record for record in edited if record.origin.name == origin.name]
        folders = [record.folder for record in named or edited] or self._unrecorded(origin)
        if len(folders) > 1:
            raise InputError(f"{log}: {folders[0]} and {folders[1]} may both hold its corrections; move one away")
        if folders:
            return folders[0]
        return max(own, key=lambda record: record.written).folder if own else None

    def _unrecorded(self, origin: Origin) -> list[Path]:
        """The folders that fit the log, of those that record only a path, or that were copied without their record."""
        bare, plain = self._bare_by_name.get(origin.name, []), self._out / origin.name
        is_plain = plain.is_dir() and read_record(plain) is None
        if not bare and not is_plain:
            return []
        recording = None
        with suppress(InputError):  # it may need options, and then its path must do
            recording = read_log(origin.path)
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
