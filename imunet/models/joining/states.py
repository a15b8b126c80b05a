"""States, which are no more than runs of one class."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from imunet.models.base import Outputs, State
from imunet.models.joining.rows import edge_seconds
from imunet.models.joining.rules import INVALID
from imunet.runs import runs
from imunet.vocabulary import REASONS, UNKNOWN


class StateRun(NamedTuple):
    label: int = INVALID
    first: int = 0
    steps: int = 0
    probability: float = 0.0  # summed


class StateJoiner:
    """`run` is all that it remembers."""

    def __init__(self, labels: Sequence[str]) -> None:
        self.labels, self.run = labels, StateRun()

    def add_outputs(self, outputs: Outputs, early: int) -> list[State]:
        """Take a model's outputs, whose first `early` rows describe time before the stream began."""
        probs = outputs["state_probs"]
        path = outputs["state_path"] if "state_path" in outputs else probs.argmax(1)
        invalid = INVALID - np.rint(outputs.get("state_reason", 0)).astype(int)
        return self.add(np.where(outputs["state_valid"] > 0.5, path, invalid)[early:], probs[early:])

    def add(self, path: np.ndarray, probs: np.ndarray) -> list[State]:
        """Take classes (steps,), which are `INVALID` or less where nothing is known. Returns the states that ended."""
        ended = []
        starts, ends = runs(path)
        for start, end, label in zip(starts.tolist(), ends.tolist(), path[starts].tolist(), strict=True):
            run = self.run
            if label != run.label:
                ended += self.current()
                run = StateRun(label, run.first + run.steps)
            probability = float(probs[start:end, label].sum(dtype=np.float64)) if label > INVALID else 0.0
            self.run = StateRun(label, run.first, run.steps + end - start, run.probability + probability)
        return ended

    def current(self) -> list[State]:
        """The state in progress, if there is one yet."""
        index, first, steps, probability = self.run
        label, reason = (self.labels[index], "") if index > INVALID else (UNKNOWN, ("", *REASONS)[INVALID - index])
        return (
            [State(edge_seconds(first), edge_seconds(first + steps), label, probability / steps, reason)]
            if steps
            else []
        )
