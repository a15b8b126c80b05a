"""Runs an exported file through ONNX Runtime."""

import hashlib
import json
import os
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from imunet.errors import InputError
from imunet.export import CONTRACT_VERSION
from imunet.export.offline.runner import OnnxTripFinder
from imunet.export.segments import OnnxSegmentFinder
from imunet.models.base import Finder, Layout, Outputs, Push
from imunet.models.feed import mount_input
from imunet.models.live import Live
from imunet.models.stepwise import StepFinder
from imunet.nn.memory import Memory


def open_session(model: Path | bytes) -> Any:
    """A session on one thread, since the graphs are chains of small operators."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read when the runtime loads
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


class OnnxStepFinder(StepFinder):
    """A streaming graph. It holds the causal chain only, so it always decides as a live stream would."""

    always_causal = True

    def __init__(self, session: Any, description: dict[str, Any]) -> None:
        self.session, self.description, self.aggressive = session, description, description["aggressive"]
        self._layout = Layout.described(description)

    def layout(self, causal: bool) -> Layout:
        return self._layout

    def fingerprint(self) -> str:
        return self.description["id"]

    def open(self, mount: str, memory: Memory | None = None) -> Push:
        kept, declared, size = memory or Memory(), mount_input(mount), self.description["state_size"]
        names = [output.name for output in self.session.get_outputs() if output.shape[0] == "steps"]

        def push(samples: np.ndarray, dt: np.ndarray) -> Outputs:
            state = kept.recall("state", (size,), torch.from_numpy(declared)).numpy()
            feed = {"samples": samples, "dt": dt, "mount": declared, "state": state}
            *outputs, state = self.session.run([*names, "next_state"], feed)
            kept.store("state", torch.from_numpy(state))
            return dict(zip(names, outputs, strict=True))

        return push

    def live(self, mount: str, limits: Mapping[str, float]) -> Live:
        if self.description["version"] < 2:  # it has no joiner of its own
            return super().live(mount, limits)
        return GraphLive(self.session, self.description, mount, limits)


class GraphLive(Live):
    """The graph does it all."""

    def __init__(self, session: Any, description: dict[str, Any], mount: str, limits: Mapping[str, float]) -> None:
        self._session, self._mount = session, mount_input(mount)
        self._names = [output.name for output in session.get_outputs()]
        self.arrays = {"state": np.zeros(description["state_size"], np.float32)}
        for kind, index in description["aggressive_in_state"].items():
            self.arrays["state"][index] = limits[kind]

    def push(self, samples: np.ndarray, dt: np.ndarray) -> Outputs:
        feed = {"samples": samples, "dt": dt, "mount": self._mount, "state": self.arrays["state"]}
        outputs = dict(zip(self._names, self._session.run(self._names, feed), strict=True))
        self.arrays["state"] = outputs.pop("next_state")
        return outputs

    def load(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.arrays = {"state": arrays["state"]}


RUNNERS: dict[str, Callable[[Any, dict[str, Any]], Finder]] = {
    "stream": OnnxStepFinder,
    "offline": OnnxTripFinder,
    "segments": OnnxSegmentFinder,
}


def file_id(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


@cache
def shipped_graph() -> Finder:
    """The shipped model as `scripts/build-exports` wrote it. A wheel holds a copy of that file."""
    package = Path(__file__).parents[1]
    in_wheel = package / "models" / "default.onnx"
    return open_onnx(in_wheel if in_wheel.is_file() else package.parent / "exports" / "imunet.onnx")


def open_onnx(path: Path) -> Finder:
    """The recogniser in a file that `imunet export` wrote."""
    if not path.is_file():
        raise InputError(f"{path}: no such model file")
    try:
        content = path.read_bytes()
        session = open_session(content)
        description = json.loads(session.get_modelmeta().custom_metadata_map["imunet"])
        description.setdefault("id", file_id(content))
        newer = description["version"] > CONTRACT_VERSION
        finder = None if newer else RUNNERS[description["contract"]](session, description)
    except Exception as error:  # the runtime's errors share no narrower base
        raise InputError(f"{path}: not a file from `imunet export`, or a damaged one") from error
    if finder is None:
        raise InputError(f"{path}: written by a newer imunet; upgrade imunet")
    finder.name = path.name
    return finder
