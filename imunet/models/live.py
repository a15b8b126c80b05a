"""A stream with all that a live graph gives: per-step outputs, rows of events and alerts, and `implausible`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from imunet.models.base import Layout, Outputs, Push
from imunet.models.feed import finished_frames
from imunet.models.joining import Joiner
from imunet.nn.frontend.faults import GuardedFramer
from imunet.nn.frontend.plausibility import StepChecks, check_samples
from imunet.nn.memory import Memory


class Live(ABC):
    """`arrays` is all that it remembers. They are replaced, never changed, so a shallow copy is a snapshot."""

    arrays: dict[str, Any]

    @abstractmethod
    def push(self, samples: np.ndarray, dt: np.ndarray) -> Outputs:
        """As `Push`. A call that finishes no step may lack the rows."""

    @abstractmethod
    def load(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Go on from another stream's `arrays`."""


def joined_rows(joiner: Joiner, outputs: Outputs, memory: Memory) -> Outputs:
    """`joiner`, for arrays of at least one step."""
    tensors = {
        name: torch.as_tensor(rows, dtype=torch.float32) for name, rows in outputs.items() if name in joiner.inputs
    }
    with torch.inference_mode():
        return {name: rows.numpy() for name, rows in joiner(tensors, memory).items()}


class JoinedLive(Live):
    """Runs the joiner and the checks in torch, around a model that gives only per-step outputs."""

    def __init__(self, open_model: Callable[[Memory], Push], layout: Layout, limits: Mapping[str, float]) -> None:
        self._open_model, self._joiner = open_model, Joiner(layout, limits) if layout.tracks else None
        self._framer, self._checks = GuardedFramer(), StepChecks()
        self.load({})

    def load(self, arrays: Mapping[str, np.ndarray]) -> None:
        self._memory = Memory({name: torch.as_tensor(array) for name, array in arrays.items()})
        self.arrays, self._push = self._memory.tensors, self._open_model(self._memory / "model")

    def push(self, samples: np.ndarray, dt: np.ndarray) -> Outputs:
        outputs = self._push(samples, dt)
        if self._joiner is not None and len(outputs["motion"]):
            outputs |= joined_rows(self._joiner, outputs, self._memory / "joiner")
        return outputs | {"implausible": self._check(samples, dt, self._memory / "checks")}

    @torch.inference_mode()
    def _check(self, samples: np.ndarray, dt: np.ndarray, memory: Memory) -> np.ndarray:
        by_samples = check_samples(torch.from_numpy(samples), torch.from_numpy(dt), memory / "samples")
        (frames,) = finished_frames(self._framer, samples, dt, memory, torch.device("cpu"))
        if len(frames):
            memory.store("by_steps", self._checks(frames, memory / "steps"))
        return torch.cat([by_samples, memory.recall("by_steps", (2,), frames)]).numpy()
