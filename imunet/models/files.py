"""Model files: safetensors, with the model's kind and settings in the metadata. Nothing is ever unpickled."""

import json
import os
from importlib import import_module
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from imunet.errors import InputError
from imunet.io.atomic import atomic_path
from imunet.models.base import Model

FORMAT_VERSION = 1
SHIPPED = Path(__file__).with_name("default.safetensors")
KINDS = {
    "recognizer": ("imunet.models.recognizer.model", "Recognizer"),
    "events_paper": ("imunet.models.events_paper.model", "EventsPaper"),
    "states_paper": ("imunet.models.states_paper.model", "StatesPaper"),
}


def save_model(model: Model, path: str | os.PathLike[str]) -> None:
    """Write `model` whole or not at all."""
    tensors = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in model.state_dict().items()}
    header = {"format_version": FORMAT_VERSION, "kind": model.kind, "config": model.config}
    with atomic_path(path) as temporary:
        temporary.write_bytes(save(tensors, {"imunet": json.dumps(header)}))


def read_model(path: str | os.PathLike[str] | None = None) -> Model:
    """The model in a `.safetensors` file, or the shipped one, on the CPU."""
    file = SHIPPED if path is None else Path(path)
    if not file.is_file():
        raise InputError(f"{file}: no such model file")
    try:
        with safe_open(file, "pt") as stored:
            header = json.loads((stored.metadata() or {})["imunet"])
            tensors = {name: stored.get_tensor(name) for name in stored.keys()}  # noqa: SIM118
        if header["format_version"] > FORMAT_VERSION:
            raise InputError(f"{file}: written by a newer imunet (format {header['format_version']}); upgrade imunet")
        module, name = KINDS[header["kind"]]
        model: Model = getattr(import_module(module), name)(**header["config"])
        model.load_state_dict(tensors)
    except InputError:
        raise
    except (SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{file}: not an imunet model file, or a damaged one") from error
    model.name = "default" if path is None else file.name
    return model.eval()
