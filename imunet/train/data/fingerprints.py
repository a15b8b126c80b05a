"""Digests of the code and the weights that prepare shards, so that no shard outlives a change to either."""

import inspect
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path

from torch import nn

import imunet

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


def weights_digest(module: nn.Module) -> str:
    digest = sha256()
    for name, tensor in module.state_dict().items():
        digest.update(name.encode() + tensor.cpu().numpy().tobytes())
    return digest.hexdigest()
