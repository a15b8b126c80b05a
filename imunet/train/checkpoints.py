"""Checkpoints that are whole or absent, hold no code, and outlive the next run, as its model file does."""

import filecmp
import shutil
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins import TorchCheckpointIO
from lightning.pytorch.utilities import rank_zero_info

from imunet.errors import InputError
from imunet.io.atomic import atomic_path
from imunet.models.base import Model
from imunet.models.checkpoints import OURS, read_checkpoint
from imunet.models.files import save_model


class CheckpointFiles(TorchCheckpointIO):
    """Lightning's own writer goes through the temporary folder, and from another disk that is a plain copy."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        with atomic_path(path) as temporary, temporary.open("wb") as file:
            torch.save(checkpoint, file)

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: bool | None = None) -> dict[str, Any]:
        return read_checkpoint(path)


def newest_checkpoint(folder: Path) -> Path | None:
    return max(_checkpoints(folder), key=lambda path: path.stat().st_mtime_ns, default=None)


def unfinished_checkpoint(folder: Path, output: Path, fingerprint: str) -> Path | None:
    """The newest checkpoint, if a run with this `fingerprint` wrote it and did not get as far as its `output`."""
    newest = newest_checkpoint(folder)
    if newest is None or (output.exists() and output.stat().st_mtime_ns >= newest.stat().st_mtime_ns):
        return None
    try:
        return newest if read_checkpoint(newest)[OURS]["fingerprint"] == fingerprint else None
    except InputError:
        return None


def shelve_checkpoints(folder: Path) -> None:
    """Move an earlier run's checkpoints out of the way of a new one."""
    if earlier := _checkpoints(folder):
        shelf = _unused(lambda number: folder / f"earlier_{number}")
        shelf.mkdir()
        for path in earlier:
            path.rename(shelf / path.name)
        rank_zero_info(f"Moved an earlier run's checkpoints to {shelf}")


def replace_model(model: Model, output: Path) -> None:
    """Write `output`. A different file that was there is kept beside it."""
    kept = _unused(lambda number: output.with_suffix(f".earlier_{number}{output.suffix}"))
    if output.exists():
        with atomic_path(kept) as temporary:
            shutil.copy2(output, temporary)
    try:
        save_model(model, output)
    finally:
        if kept.exists() and filecmp.cmp(kept, output, shallow=False):
            kept.unlink()
    if kept.exists():
        rank_zero_info(f"Kept the earlier model as {kept}")


def _checkpoints(folder: Path) -> list[Path]:
    """A hidden one is what a killed writer left."""
    return [path for path in folder.glob("*.ckpt") if not path.name.startswith(".")]


def _unused(numbered: Callable[[int], Path]) -> Path:
    return next(path for path in map(numbered, count(1)) if not path.exists())
