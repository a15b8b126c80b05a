"""Runs an exported file through ONNX Runtime."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from imunet.errors import InputError
from imunet.export import CONTRACT_VERSION
from imunet.export.offline.runner import OnnxTripFinder
from imunet.export.segments import OnnxSegmentFinder
from imunet.models.base import Finder, Layout, Outputs, Push
from imunet.models.feed import mount_input
from imunet.models.stepwise import StepFinder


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
        self.session, self.state_size, self.aggressive = session, description["state_size"], description["aggressive"]
        self._layout = Layout.described(description)

    def layout(self, causal: bool) -> Layout:
        return self._layout

    def open(self, mount: str) -> Push:
        feed = {"mount": mount_input(mount), "state": np.zeros(self.state_size, np.float32)}
        names = [output.name for output in self.session.get_outputs()[:-1]]

        def push(samples: np.ndarray, dt: np.ndarray) -> Outputs:
            *outputs, feed["state"] = self.session.run(None, feed | {"samples": samples, "dt": dt})
            return dict(zip(names, outputs, strict=True))

        return push


RUNNERS: dict[str, Callable[[Any, dict[str, Any]], Finder]] = {
    "stream": OnnxStepFinder,
    "offline": OnnxTripFinder,
    "segments": OnnxSegmentFinder,
}


def open_onnx(path: Path) -> Finder:
    """The recogniser in a file that `imunet export` wrote."""
    if not path.is_file():
        raise InputError(f"{path}: no such model file")
    try:
        session = open_session(path.read_bytes())
        description = json.loads(session.get_modelmeta().custom_metadata_map["imunet"])
        newer = description["version"] > CONTRACT_VERSION
        finder = None if newer else RUNNERS[description["contract"]](session, description)
    except Exception as error:  # the runtime's errors share no narrower base
        raise InputError(f"{path}: not a file from `imunet export`, or a damaged one") from error
    if finder is None:
        raise InputError(f"{path}: written by a newer imunet; upgrade imunet")
    finder.name = path.name
    return finder
