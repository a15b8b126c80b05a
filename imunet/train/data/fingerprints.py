"""Digests of the logs, the code and the weights that prepare shards, so that no shard outlives a change to any."""

import inspect
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path

from torch import nn

import imunet
from imunet.io import ReadOptions, find_gps

_DOWNSTREAM = ("cli", "compare", "export", "report")  # these take no part in preparing rows


def source_digest(classes: Iterable[type]) -> str:
    """Of imunet's source, and of the files in the folders that define any of `classes` from outside it."""
    package, folders = Path(imunet.__path__[0]), set()
    for made in classes:
        with suppress(TypeError, OSError):  # typed into an interpreter, so there is no file
            folders.add(Path(inspect.getfile(made)).parent)
    files = [file for file in package.rglob("*.py") if file.relative_to(package).parts[0] not in _DOWNSTREAM]
    files += [file for folder in folders if not folder.is_relative_to(package) for file in folder.glob("*.py")]
    return sha256(b"".join(sorted(map(_file_digest, files)))).hexdigest()


@cache
def _file_digest(file: Path) -> bytes:
    """Read once, since a process goes on running the code that it loaded."""
    return sha256(file.read_bytes()).digest()


def files_of(log: Path) -> list[Path]:
    return sorted(file for file in log.rglob("*") if file.is_file()) if log.is_dir() else [log]


def file_stamps(log: Path, options: ReadOptions | None) -> list[tuple[str, int, int]]:
    """These change whenever a log or its GPS file does."""
    gps = Path(options.gps) if options and options.gps else find_gps(log) if log.is_file() else None
    files = files_of(log) + ([gps] if gps and gps.exists() else [])
    return [(str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in files]


def weights_digest(module: nn.Module) -> str:
    digest = sha256()
    for name, tensor in module.state_dict().items():
        digest.update(name.encode() + tensor.cpu().numpy().tobytes())
    return digest.hexdigest()
