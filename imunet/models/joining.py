"""Joins per-step outputs into states and events, the same however the steps are cut into chunks."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from imunet.models.base import Event, State
from imunet.nn.frontend.framing import STEP_SECONDS
from imunet.runs import runs
from imunet.vocabulary import NONE, U_TURN_DEGREES, UNKNOWN, severity

INVALID = -1
MIN_EVENT_STEPS = 5


@dataclass
class _Run:
    """Steps of one class."""

    label: int
    first: int
    steps: int = 0
    probability: float = 0.0  # summed
    best_probability: float = 0.0
    peak: float = 0.0
    yaw: float = 0.0  # summed
    finishing: bool = False

    def seconds(self) -> tuple[float, float]:
        return max(self.first - 0.5, 0) * STEP_SECONDS, (self.first + self.steps - 0.5) * STEP_SECONDS


def _pieces(path: np.ndarray, probs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Where each run starts and ends, and each step's probability of its own class."""
    return *runs(path), np.where(path == INVALID, 0, probs[np.arange(len(path)), path]).astype(np.float64)


def _by_run(*columns: np.ndarray) -> Iterator[tuple[Any, ...]]:
    return zip(*(column.tolist() for column in columns), strict=True)


class StateJoiner:
    """Runs of one state."""

    def __init__(self, labels: Sequence[str]) -> None:
        self.labels = [*labels, UNKNOWN]
        self.run = _Run(INVALID, 0)

    def add(self, path: np.ndarray, probs: np.ndarray) -> list[State]:
        """Take classes (steps,), which are `INVALID` where nothing is known. Returns the states that have ended."""
        ended = []
        starts, ends, chances = _pieces(path, probs)
        for label, steps, probability in _by_run(path[starts], ends - starts, np.add.reduceat(chances, starts)):
            if label != self.run.label:
                ended += self.current()
                self.run = _Run(label, self.run.first + self.run.steps)
            self.run.steps += steps
            self.run.probability += probability
        return ended

    def current(self) -> list[State]:
        """The state in progress, if there is one yet."""
        run = self.run
        return [State(*run.seconds(), self.labels[run.label], run.probability / run.steps)] if run.steps else []


class EventJoiner:
    """Runs of one event on one track. Class 0 is `none`.

    A filter can change its mind. So a run that never got past its first phase is not an event: it becomes the
    beginning of the next one if that follows at once, and is dropped otherwise.
    """

    def __init__(self, labels: Sequence[str], limits: Mapping[str, float]) -> None:
        self.labels, self.limits = labels, limits
        self.run = _Run(0, 0)

    def add(
        self, path: np.ndarray, probs: np.ndarray, finishing: np.ndarray, intensity: np.ndarray, yaw_rate: np.ndarray
    ) -> list[Event]:
        """Take per-step outputs, and return the events that have ended."""
        ended = []
        starts, ends, chances = _pieces(path, probs)
        for label, steps, best, peak, yaw, past_entry in _by_run(
            path[starts],
            ends - starts,
            np.maximum.reduceat(chances, starts),
            np.maximum.reduceat(intensity, starts),
            np.add.reduceat(yaw_rate, starts, dtype=np.float64),
            finishing[ends - 1] > 0.5,
        ):
            run = self.run
            if label != run.label:
                if run.finishing or label == INVALID:
                    ended += self.current()
                if run.label > 0 and label > 0 and not run.finishing:
                    run.label, run.best_probability = label, 0.0
                else:
                    run = self.run = _Run(label, run.first + run.steps)
            run.steps += steps
            if label > 0:
                run.best_probability, run.peak = max(run.best_probability, best), max(run.peak, peak)
                run.yaw, run.finishing = run.yaw + yaw, past_entry
        return ended

    def current(self) -> list[Event]:
        """The event in progress, if there is one."""
        run = self.run
        if run.label == INVALID or self.labels[run.label] == NONE or run.steps < MIN_EVENT_STEPS:
            return []
        label, degrees = self.labels[run.label], math.degrees(run.yaw * STEP_SECONDS)
        if label in ("left_turn", "right_turn") and abs(degrees) > U_TURN_DEGREES:
            label = "u_turn"
        level = severity(label, run.peak, self.limits)
        return [Event(*run.seconds(), label, level, run.best_probability, run.peak, degrees)]
