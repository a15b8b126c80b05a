"""Reads Lightning's checkpoints as tensors and plain data, without Lightning."""

import json
import pickle
from pathlib import Path
from typing import Any

import torch

from imunet.errors import InputError
from imunet.models.base import Model
from imunet.models.migrations import FORMAT_VERSION
from imunet.models.stored import describe, reading, restore

OURS = "imunet"  # the key of what training adds: `model`, from `stored.describe`, and `best`
_PREFIX = "model."


def checkpoint_model(path: str | Path) -> Model:
    """The model as it was when the checkpoint was written."""
    return _open(Path(path))[1]


def read_checkpoint(path: str | Path) -> dict[str, Any]:
    """A checkpoint on the CPU, in today's format. `[OURS]["migrated"]` says whether it had an earlier one."""
    checkpoint, model = _open(Path(path))
    ours = checkpoint[OURS]
    with reading(Path(path), "checkpoint"):
        description = _description(ours["model"])
        if migrated := json.loads(description)["format_version"] < FORMAT_VERSION:
            if ours.get("best"):
                ours["best"]["weights"] = restore(description, ours["best"]["weights"]).state_dict()
            checkpoint["state_dict"] = model.state_dict(prefix=_PREFIX)
    ours |= {"model": describe(model), "migrated": migrated}
    return checkpoint


def _open(file: Path) -> tuple[dict[str, Any], Model]:
    if not file.is_file():
        raise InputError(f"{file}: no such checkpoint")
    with reading(file, "checkpoint"):
        try:
            checkpoint = torch.load(file, map_location="cpu", weights_only=True)
        except (pickle.UnpicklingError, EOFError, OSError) as error:
            raise ValueError from error
        if not isinstance(checkpoint, dict):
            raise TypeError
        weights = checkpoint["state_dict"].items()
        tensors = {name.removeprefix(_PREFIX): value for name, value in weights if name.startswith(_PREFIX)}
        return checkpoint, restore(_description(checkpoint[OURS]["model"]), tensors)


def _description(stored: str) -> str:
    """Format 1 stored a pair of kind and config."""
    header = json.loads(stored)
    return (
        stored
        if isinstance(header, dict)
        else json.dumps({"format_version": 1, "kind": header[0], "config": header[1]})
    )
