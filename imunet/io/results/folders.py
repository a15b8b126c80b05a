"""Which folder a log's results go to. Nothing is replaced that cannot be made again.

A log replaces only results of its own samples, and only files that are still as they were written.
"""

import os
import re
import shutil
import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from imunet.errors import InputError
from imunet.io.atomic import atomic_path
from imunet.io.recording import Recording
from imunet.io.results.matching import bare_matches
from imunet.io.results.origin import Identities, Origin, has_grown
from imunet.io.results.record import LABEL_FILES, RESULT_FILES, Record, file_digest, read_record, read_records
from imunet.io.trips import Trip

MAX_NAME_BYTES = 240  # file systems allow 255, and a suffix may follow
_NOT_IN_NAMES = re.compile(r'[/\\:*?"<>|\x00-\x1f]')


class Stored(NamedTuple):
    folder: Path
    kept: Sequence[Path] = ()  # edited files of this log, here or in an earlier folder, which were left alone


class ResultFolders:
    """The results in `out`. Any thread may call `earlier`, and one `store`. Other processes may share the folder."""

    def __init__(self, out: Path) -> None:
        self.out = out
        self._by_identity: dict[str, list[Path]] = defaultdict(list)
        self._bare_by_name: dict[str, list[Record]] = defaultdict(list)
        self._last_at: dict[tuple[Path, str], Origin] = {}
        self._numbers: Counter[str] = Counter()
        records = sorted(read_records(out), key=lambda record: record.written)
        self.count = len(records)
        self._identity = Identities(record.origin for record in records).of
        for record in records:
            origin = record.origin
            self._by_identity[self._identity(origin)].append(record.folder)
            if record.is_bare:
                self._bare_by_name[origin.name].append(record)
            else:
                self._last_at[origin.path, origin.name] = origin

    def earlier(self, origin: Origin, trip: Trip, recording: Recording) -> list[Origin]:
        """What else this log may have results as: itself before it grew, or a bare record's origin."""
        bare = bare_matches(self._bare_by_name.get(origin.name, ()), origin.path, recording)
        last = self._last_at.get((origin.path, origin.name))
        shorter = [last] if last and has_grown(last, origin, trip) else []
        return [*shorter, *(record.origin for record in bare)]

    def store(self, origin: Origin, files: Mapping[str, bytes], earlier: Sequence[Origin] = ()) -> Stored:
        """Write a log's `files` to the folder that it has, or to a new one if they would undo an edit."""
        own = [(record, record.edited()) for record in self._records_of(origin, earlier)]
        inherited = (content for record, _ in own for content in record.follows)
        follows = list(dict.fromkeys([*(one.content for one in earlier), *inherited]))
        digests = {name: [file_digest(content)] for name, content in files.items()}
        new = Record(self.out, origin, digests, follows, time.time_ns())
        for record, edited in sorted(own, key=lambda pair: bool(pair[1])):
            if not record.is_bare and (not edited or _says_the_same(record, new, edited)):
                is_renamed = record.origin.name != origin.name and not edited
                new.folder = self._move(record.folder, origin) if is_renamed else record.folder
                _rewrite(record, new, files, edited)
                break
        else:
            new.folder = self._create(new, files)
            self.count += 1
        if new.folder not in (folders := self._by_identity[self._identity(origin)]):
            folders.append(new.folder)
        kept = [record.folder / name for record, edited in own for name in edited if not name.startswith(".")]
        return Stored(new.folder, kept)

    def _records_of(self, origin: Origin, earlier: Sequence[Origin]) -> list[Record]:
        """A copy under another name gets results under that name. One that has left its path was renamed."""
        records, own = [], self._identity(origin)
        for identity in dict.fromkeys([own, *map(self._identity, earlier)]):
            for record in map(read_record, self._by_identity.get(identity, ())):
                if record and self._identity(record.origin) == identity:
                    records.append(record)
        named = [record for record in records if record.origin.name == origin.name]
        return named or [
            record for record in records if self._identity(record.origin) == own and not record.origin.is_still_there()
        ]

    def _create(self, record: Record, files: Mapping[str, bytes]) -> Path:
        staged = self.out / f".{uuid.uuid4().hex}"
        staged.mkdir(parents=True)
        try:
            for name, content in files.items():
                (staged / name).write_bytes(content)
            replace(record, folder=staged).save()
            return self._move(staged, record.origin)
        finally:
            shutil.rmtree(staged, ignore_errors=True)

    def _move(self, folder: Path, origin: Origin) -> Path:
        """To the first name that is free. Renaming fails if another process got there first."""
        for target in self._candidates(origin):
            if not os.path.lexists(target) or _is_empty_folder(target):
                try:
                    return folder.rename(target)
                except OSError:
                    if not os.path.lexists(target):
                        raise
        raise InputError(f"no name is free in {self.out}")

    def _candidates(self, origin: Origin) -> Iterator[Path]:
        name = safe_name(origin.name)
        yield self.out / name
        holder = read_record(self.out / name)
        if not holder or holder.origin.path.parent != origin.path.parent:
            yield self.out / safe_name(f"{name}-{origin.path.parent.name}")
        while True:
            self._numbers[name] += 1
            yield self.out / f"{name}-{self._numbers[name] + 1}"


def _says_the_same(old: Record, new: Record, edited: list[str]) -> bool:
    """Whether the new results are those that the user began to edit from."""
    names = {*LABEL_FILES, *(name for name in edited if name in new.files)}
    return all(old.files.get(name) == new.files.get(name) for name in names)


def _rewrite(old: Record, new: Record, files: Mapping[str, bytes], edited: list[str]) -> None:
    """The record allows both versions of each file meanwhile, so a killed run leaves nothing that looks edited."""
    new.files |= {name: old.files[name] for name in edited if name in old.files}
    both = {name: list({*old.files.get(name, ()), *new.files.get(name, ())}) for name in {*old.files, *new.files}}
    with ExitStack() as renames:
        for name in files.keys() - edited:
            renames.enter_context(atomic_path(new.folder / name)).write_bytes(files[name])
        replace(old, folder=new.folder, files=both).save()
    for name in set(RESULT_FILES) - {*files, *edited}:
        (new.folder / name).unlink(missing_ok=True)
    new.save()


def _is_empty_folder(path: Path) -> bool:
    with suppress(OSError):
        return not any(path.iterdir())
    return False


def safe_name(name: str) -> str:
    name = _NOT_IN_NAMES.sub("_", name).strip(". ") or "log"
    return name.encode(errors="replace")[:MAX_NAME_BYTES].decode(errors="ignore")


def current_records(records: Sequence[Record], identities: Identities) -> list[Record]:
    """Each log's latest record: not one from before an edit, a move, its growing or its being saved again."""
    followed = {
        (record.origin.name, earlier)
        for record in records
        for earlier in map(identities.of_content, record.follows)
        if earlier != identities.of(record.origin)  # a blank line at the end adds bytes, and no samples
    }
    latest: dict[str, dict[str, Record]] = defaultdict(dict)
    for record in sorted(records, key=lambda record: record.written):
        origin, identity = record.origin, identities.of(record.origin)
        if (origin.name, identity) not in followed:
            latest[identity]["" if origin.is_part else origin.name] = record
    current = []
    for copies in (list(by_name.values()) for by_name in latest.values()):
        present = [record for record in copies if len(copies) == 1 or record.origin.is_still_there()]
        current += present or [max(copies, key=lambda record: record.written)]
    return sorted(current, key=lambda record: record.folder)
