"""The rows of trips that have begun and not ended: in memory up to a limit, and past it in a temporary file."""

import os
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from typing import IO

import pyarrow as pa

from imunet.io.trips.keys import Key

HELD_BYTES = 300e6
_PIECE_BYTES = 4000  # what Arrow needs to describe a piece, however few its rows


class Holding:
    def __init__(self, cleanup: ExitStack) -> None:
        self._cleanup = cleanup
        self._pieces: dict[Key, list[pa.Table]] = defaultdict(list)
        self._spans: dict[Key, list[tuple[int, int]]] = defaultdict(list)
        self._bytes: dict[Key, int] = defaultdict(int)
        self._total = 0
        self._file: IO[bytes] | None = None

    def add(self, key: Key, piece: pa.Table) -> None:
        size = piece.get_total_buffer_size() + _PIECE_BYTES
        self._pieces[key].append(piece)
        self._bytes[key] += size
        self._total += size
        if self._total > HELD_BYTES:
            self._spill()

    def take(self, key: Key) -> pa.Table:
        """All of one trip's rows, in the order in which they came."""
        self._total -= self._bytes.pop(key, 0)
        spilled = [self._read(*span) for span in self._spans.pop(key, [])]
        return _joined([*spilled, *self._pieces.pop(key, [])])

    def _spill(self) -> None:
        self._file = self._file or self._cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        while self._pieces:
            key, pieces = self._pieces.popitem()
            table, start = _joined(pieces), self._file.seek(0, os.SEEK_END)
            with pa.ipc.new_stream(self._file, table.schema) as writer:
                writer.write_table(table)
            self._spans[key].append((start, self._file.tell() - start))
        self._bytes.clear()
        self._total = 0

    def _read(self, start: int, size: int) -> pa.Table:
        assert self._file is not None
        self._file.seek(start)
        return pa.ipc.open_stream(self._file.read(size)).read_all()


def _joined(pieces: list[pa.Table]) -> pa.Table:
    return pa.concat_tables(pieces, promote_options="permissive").combine_chunks()
