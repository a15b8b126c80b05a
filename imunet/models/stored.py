"""A model as data: a description in JSON, and named tensors. Model files and checkpoints both hold these."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

import torch
from safetensors import SafetensorError
from torch import Tensor

from imunet import registry
from imunet.errors import InputError
from imunet.models.base import Model
from imunet.models.migrations import FORMAT_VERSION, migrate_config, migrate_tensors
from imunet.models.recognizer.model import Recognizer


def describe(model: Model) -> str:
    """The format's version, and the model's kind and settings."""
    return json.dumps({"format_version": FORMAT_VERSION, "kind": model.kind, "config": model.config})


def restore(description: str, tensors: dict[str, Tensor]) -> Model:
    """The model that any release stored so, on the CPU. Call it within `reading`."""
    header = json.loads(description)
    version = header["format_version"]
    if version > FORMAT_VERSION:
        raise InputError(f"written by a newer imunet (format {version}); upgrade imunet")
    kind = header["kind"]
    if kind != Recognizer.kind:
        import_module("imunet.models.papers")
    with torch.random.fork_rng([]):
        model = registry.lookup(kind, Model)(**migrate_config(version, kind, header["config"]))
    model.load_state_dict(migrate_tensors(version, kind, tensors, model.state_dict()))
    # A buffer may hold an infinite limit, but nothing learns one.
    damaged = [name for name, value in model.named_parameters() if not value.isfinite().all()]
    damaged += [name for name, value in tensors.items() if value.isnan().any()]
    if damaged:
        raise InputError(f"damaged: {damaged[0]} holds NaN or infinity")
    return model.eval()


@contextmanager
def reading(file: Path, what: str) -> Iterator[None]:
    """Turn whatever shows that `file` is no such thing as `what` into one error that names it."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{file}: {error}") from error
    except (SafetensorError, LookupError, TypeError, ValueError, AttributeError, RuntimeError) as error:
        raise InputError(f"{file}: not an imunet {what}, or a damaged one") from error
