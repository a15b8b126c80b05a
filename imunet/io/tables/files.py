"""Files on disk, compressed or inside a zip archive, as blocks of bytes."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from typing import Any

from imunet.errors import InputError
from imunet.io import limits
from imunet.io.decoding import encoding_of

BLOCK_BYTES = 1 << 20
HEAD_BYTES = 1 << 16
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
LOG_SUFFIXES = (
    *(".parquet", ".pq", ".feather", ".arrow"),
    *(".csv", ".tsv", ".txt", ".log", ".dat", ".zip", ".gpx", ".bag", ".mcap", ".db3"),
    *JSON_SUFFIXES,
    *WORKBOOK_SUFFIXES,
)
DAMAGE = (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, lzma.LZMAError, NotImplementedError)
_DECOMPRESSORS: dict[str | None, Callable[..., Any]] = {"gz": gzip.open, "bz2": bz2.open, "xz": lzma.open}
_NOT_ASCII = bytes(range(128, 256))
_COMPRESSION = re.compile(r"\.(gz|bz2|xz)$", re.IGNORECASE)


def split_name(name: str) -> tuple[str, str]:
    """A file's name without its format extensions, and its format's extension in lower case, if it has one."""
    path = PurePosixPath(_COMPRESSION.sub("", name))
    suffix = path.suffix.lower()
    return (path.stem, suffix) if suffix in LOG_SUFFIXES else (path.name, "")


def is_hidden(name: str) -> bool:
    """Whether a file or folder is a system's or an editor's own."""
    return name.startswith((".", "~$", "__MACOSX"))


def _kind_of(start: bytes) -> str | None:
    import filetype  # only reading a log needs it, so a bare GPU machine can train and recognise without

    return filetype.guess_extension(start)


@dataclass
class File:
    """One file of a log. Compression is undone as it is read."""

    name: str  # with forward slashes, from the top of the folder or archive
    open: Callable[[], Any]
    size: int  # as stored
    path: Path | None = None
    cut_short: bool = False  # set once a compressed stream has ended early

    @classmethod
    def on_disk(cls, path: Path, name: str | None = None) -> "File":
        return cls(name or path.name, partial(path.open, "rb"), path.stat().st_size, path)

    @property
    def stem(self) -> str:
        return split_name(self.name)[0]

    @property
    def suffix(self) -> str:
        return split_name(self.name)[1]

    @cached_property
    def head(self) -> bytes:
        return next(self.blocks(HEAD_BYTES), b"")

    @cached_property
    def kind(self) -> str | None:
        """The usual extension of the content, such as `zip` or `png`, if it is a common binary format."""
        return _kind_of(self.head) if self.head else None

    @cached_property
    def text_head(self) -> bytes:
        return next(self.text_blocks([self.head]), b"")

    def text_blocks(self, blocks: Iterable[bytes] | None = None) -> Iterator[bytes]:
        """The content of a text file, or the given blocks of it, in UTF-8."""
        encoding = encoding_of(self.head[:4096].rstrip(_NOT_ASCII))  # not cut inside a character
        blocks = self.blocks() if blocks is None else blocks
        return iter(blocks) if encoding == "utf-8" else map(str.encode, codecs.iterdecode(blocks, encoding, "replace"))

    def blocks(self, size: int = BLOCK_BYTES, limit: int = limits.MAX_BYTES) -> Iterator[bytes]:
        """The content, in blocks of at least `size` bytes but for the last."""
        limits.check_size(self.size, self.size, limit)
        with ExitStack() as stack:
            stream = stack.enter_context(self.open())
            start = stream.peek(8)[:8]
            if start and (decompress := _DECOMPRESSORS.get(_kind_of(start))):
                stream = stack.enter_context(decompress(stream))
            parts: list[bytes] = []
            total = given = 0
            try:
                while part := stream.read1(size):
                    parts.append(part)
                    total += len(part)
                    if total - given >= size:
                        limits.check_size(total, self.size, limit)
                        yield b"".join(parts)
                        parts, given = [], total
            except EOFError:
                self.cut_short = True
            if parts:
                yield b"".join(parts)

    def read(self) -> bytes:
        """All of the content."""
        content = io.BytesIO()  # unlike a join, this never holds two copies
        content.writelines(self.blocks(limit=limits.MAX_LOADED_BYTES))
        return content.getvalue()


def zip_files(archive: zipfile.ZipFile, limit: int = limits.MAX_BYTES) -> list[File]:
    """An archive's files. They are read in place, so their names never reach the disk."""
    entries = [
        entry
        for entry in _within_limit(archive.infolist())
        if not entry.is_dir() and not any(map(is_hidden, PurePosixPath(entry.filename).parts))
    ]
    if any(entry.flag_bits & 1 for entry in entries):
        raise InputError("the archive has a password; unpack it first")
    limits.check_size(sum(entry.file_size for entry in entries), sum(entry.compress_size for entry in entries), limit)
    return [
        File(entry.filename.replace("\\", "/"), partial(archive.open, entry), entry.compress_size) for entry in entries
    ]


def folder_files(folder: Path, patterns: Iterable[str]) -> list[File]:
    """The files in a folder that match any pattern."""
    paths = _within_limit([path for pattern in patterns for path in folder.glob(pattern)])
    return [
        File.on_disk(path, path.relative_to(folder).as_posix())
        for path in sorted(set(paths))
        if path.is_file() and not is_hidden(path.name)
    ]


def _within_limit(entries: list[Any]) -> list[Any]:
    if len(entries) > limits.MAX_FILES:
        raise InputError(f"holds more than the limit of {limits.MAX_FILES:,} files")
    return entries
