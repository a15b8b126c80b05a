"""Model files: safetensors, with the model's kind and settings in the metadata. Nothing is ever unpickled."""

import os
from itertools import count
from pathlib import Path

from safetensors import safe_open
from safetensors.torch import save

from imunet.errors import InputError
from imunet.io.atomic import atomic_path
from imunet.models.base import Model
from imunet.models.checkpoints import checkpoint_model
from imunet.models.stored import describe, reading, restore

SHIPPED = Path(__file__).with_name("default.safetensors")
CHECKPOINT_SUFFIX = ".ckpt"


def save_model(model: Model, path: str | os.PathLike[str]) -> None:
    """Write `model` whole or not at all, and only if the file gives the same answers when it is read back.

    If it does not, an earlier file at `path` stays, and the error says where the weights were kept.
    """
    from imunet.models.sameness import require_same  # which imports the simulator

    if Path(path).suffix.lower() == CHECKPOINT_SUFFIX:
        raise InputError(f"{path}: that is the name of a checkpoint; end it in .safetensors")
    tensors = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in model.state_dict().items()}
    with atomic_path(path) as temporary:
        temporary.write_bytes(save(tensors, {"imunet": describe(model)}))
        try:
            require_same(model, _read(temporary))
        except Exception as error:  # a user's part can raise anything, and hours of training may be at stake
            kept = temporary.rename(_unchecked_name(Path(path)))
            cause = str(error).removeprefix(f"{temporary}: ")
            raise InputError(
                f"{path} was not written, since it would not give back this model ({cause}). The weights are in {kept}"
            ) from error


def read_model(path: str | os.PathLike[str] | None = None) -> Model:
    """The model in a `.safetensors` file or a `.ckpt` checkpoint, or the shipped one, on the CPU."""
    file = SHIPPED if path is None else Path(path)
    if not file.is_file():
        raise InputError(f"{file}: no such model file")
    model = checkpoint_model(file) if file.suffix.lower() == CHECKPOINT_SUFFIX else _read(file)
    model.name = "default" if path is None else file.name
    return model


def _read(file: Path) -> Model:
    with reading(file, "model file"):
        with safe_open(file, "pt") as stored:
            description = (stored.metadata() or {})["imunet"]
            tensors = {name: stored.get_tensor(name) for name in stored.keys()}  # noqa: SIM118
        return restore(description, tensors)


def _unchecked_name(path: Path) -> Path:
    names = (path.with_name(f"{path.stem.lstrip('.')}.unchecked_{number}.safetensors") for number in count(1))
    return next(name for name in names if not name.exists())
