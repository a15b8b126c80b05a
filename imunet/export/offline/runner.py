"""Runs a whole-trip file through ONNX Runtime."""

from typing import Any

import numpy as np

from imunet.errors import InputError
from imunet.models.base import Layout, Outputs, Push
from imunet.models.feed import Chunks, mount_input
from imunet.models.stepwise import StepFinder
from imunet.nn.memory import Memory
from imunet.vocabulary import AGGRESSIVE_G


class OnnxTripFinder(StepFinder):
    """It holds the offline chain only, so it takes whole trips, and cannot stream."""

    def __init__(self, session: Any, description: dict[str, Any]) -> None:
        self.session, self.aggressive = session, description["aggressive"]
        self.max_seconds, self._layout = description["max_trip_seconds"], Layout.described(description)

    def layout(self, causal: bool) -> Layout:
        if causal:
            raise self._cannot_stream()
        return self._layout

    def open(self, mount: str, memory: Memory | None = None) -> Push:
        raise self._cannot_stream()

    def fingerprint(self) -> str:
        raise self._cannot_stream()

    def call(self, chunks: Chunks, mount: str) -> Outputs:
        """All that the graph gives for a trip, from `log_chunks`."""
        samples, dt = (np.concatenate(column)[:-1] for column in zip(*chunks, strict=True))  # the graph adds the tail
        if (seconds := dt.sum(dtype=np.float64)) > self.max_seconds:
            raise InputError(
                f"the trip lasts {seconds / 3600:.2f} hours, and {self.name} takes up to {self.max_seconds / 3600:g}; "
                "cut it at a stop, or use a .safetensors model"
            )
        names = [output.name for output in self.session.get_outputs()]
        own_limits = np.zeros(len(AGGRESSIVE_G), np.float32)
        feed = {"samples": samples, "dt": dt, "mount": mount_input(mount), "limits": own_limits}
        return dict(zip(names, self.session.run(names, feed), strict=True))

    def run(self, chunks: Chunks, mount: str, causal: bool) -> Outputs:
        if causal:
            raise self._cannot_stream()
        outputs = self.call(chunks, mount)
        steps = (output.name for output in self.session.get_outputs() if output.shape[0] == "steps")
        return {name: outputs[name].astype(np.int64) if name.endswith("_path") else outputs[name] for name in steps}

    def _cannot_stream(self) -> InputError:
        return InputError(f"{self.name} takes whole trips, and cannot decide live; export a file without --offline")
