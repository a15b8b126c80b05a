"""Joins per-step outputs into states and events, the same however the steps are cut into chunks."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from imunet.models.base import Alert, Event, State
from imunet.nn.frontend.framing import STEP_SECONDS
from imunet.runs import runs
from imunet.vocabulary import NONE, REASONS, U_TURN_DEGREES, U_TURN_MARGIN_SECONDS, UNKNOWN, heads_back, severity

INVALID = -1  # a step that is invalid for `REASONS[i]` has the class INVALID - 1 - i
MIN_EVENT_STEPS = 5
U_TURN_MARGIN_STEPS = round(U_TURN_MARGIN_SECONDS / STEP_SECONDS)
# The least that a finished event must have done. These allow for error, so they are below the definitions.
MIN_TURN_DEGREES, MIN_SHIFT_METRES, MIN_SPEED_CHANGE = 33.0, 1.8, 0.9
MIN_PUSH_G = 0.087  # the definition itself, since noise only ever raises a peak
SIDES = {"accelerate": 1, "brake": -1, "left_turn": 1, "right_turn": -1, "left_lane_change": 1, "right_lane_change": -1}
LEAD_IN_STEPS = (0, 3, 6, 10)  # a lane change may have begun this long before it was noticed
_PEAKS = ("any", "accelerate", "brake", "left_turn", "right_turn")  # in any direction, then only in the event's own


class Steps(NamedTuple):
    """One event track's outputs. All are (steps,) unless said otherwise."""

    path: np.ndarray  # classes, or `INVALID`
    probs: np.ndarray  # (steps, classes)
    finishing: np.ndarray
    intensity: np.ndarray  # g
    forward: np.ndarray  # m/s²
    yaw_rate: np.ndarray  # rad/s
    speed: np.ndarray  # m/s; 0 from a model that has none, whose lane changes then go untested


@dataclass
class _Run:
    """Steps of one class."""

    label: int
    first: int
    steps: int = 0
    probability: float = 0.0  # summed
    best_probability: float = 0.0
    peaks: np.ndarray = field(default_factory=lambda: np.zeros(len(_PEAKS)))  # the most of each of `_PEAKS`
    speed_change: float = 0.0
    degrees: float = 0.0
    metres: float = 0.0
    earlier: Sequence[float] = ()  # headings in degrees, from `U_TURN_MARGIN_STEPS` before its start up to that
    headings: float = 0.0  # summed over the ends of its steps
    finishing: bool = False

    def seconds(self) -> tuple[float, float]:
        return max(self.first - 0.5, 0) * STEP_SECONDS, (self.first + self.steps - 0.5) * STEP_SECONDS

    def shift(self, lead_in: int) -> float:
        """Metres moved to the left across the road, whose heading is taken to change evenly meanwhile."""
        first, *leading = self.earlier[-1 - lead_in :]
        last, steps = self.earlier[-1] + self.degrees, lead_in + self.steps
        off_road = sum(leading) + self.headings - steps * first - (last - first) * (steps + 1) / 2
        return math.radians(off_road) * self.metres / self.steps


def _pieces(path: np.ndarray, probs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Where each run starts and ends, and each step's probability of its own class."""
    return *runs(path), np.where(path <= INVALID, 0, probs[np.arange(len(path)), path.clip(0)]).astype(np.float64)


def _by_run(*columns: np.ndarray) -> Iterator[tuple[Any, ...]]:
    return zip(*(column.tolist() for column in columns), strict=True)


class StateJoiner:
    """Runs of one state."""

    def __init__(self, labels: Sequence[str]) -> None:
        self.labels = labels
        self.run = _Run(INVALID, 0)

    def add(self, path: np.ndarray, probs: np.ndarray) -> list[State]:
        """Take classes (steps,), which are `INVALID` or less where nothing is known. Returns the states that ended."""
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
        label, reason = (
            (self.labels[run.label], "") if run.label > INVALID else (UNKNOWN, ("", *REASONS)[INVALID - run.label])
        )
        return [State(*run.seconds(), label, run.probability / run.steps, reason)] if run.steps else []


class EventJoiner:
    """Runs of one event on one track. Class 0 is `none`.

    A filter can change its mind. So a run that never got past its first phase is not an event: it becomes the
    beginning of the next one if that follows at once, and is dropped otherwise. A run that has ended must also have
    done what its kind says. A turn that may be a U-turn waits for the arc after it.
    """

    def __init__(self, labels: Sequence[str], limits: Mapping[str, float]) -> None:
        self.labels, self.limits = labels, limits
        self.run = _Run(0, 0)
        self._headings = np.zeros(U_TURN_MARGIN_STEPS + 1)  # degrees, before each of the last steps and after them
        self._waiting: list[_Run] = []

    def add(self, new: Steps) -> list[Event]:
        """Take per-step outputs, and return the events that have ended."""
        turned = np.degrees(np.where(new.path == INVALID, 0, new.yaw_rate).astype(np.float64)) * STEP_SECONDS
        headings = np.append(self._headings, self._headings[-1] + turned.cumsum())
        first = self.run.first + self.run.steps - U_TURN_MARGIN_STEPS  # the step that `headings` begin before
        self._headings = headings[-len(self._headings) :]

        events = []
        for run in self._ended_runs(new, turned, headings):
            if self.labels[run.label] in ("left_turn", "right_turn") and abs(run.degrees) > U_TURN_DEGREES:
                self._waiting.append(run)
            else:
                events.append(self._event(run))
        while self._waiting:
            run = self._waiting[0]
            later = run.first + run.steps + U_TURN_MARGIN_STEPS - first
            if later >= len(headings):
                break
            events.append(self._event(self._waiting.pop(0), headings[later - U_TURN_MARGIN_STEPS : later + 1].tolist()))
        return events

    def current(self) -> list[Event]:
        """The events that are in progress, or still wait to be told from a U-turn."""
        begun = [self.run] if self._is_long_enough(self.run) else []
        return [self._event(run) for run in (*self._waiting, *begun)]

    def _ended_runs(self, new: Steps, turned: np.ndarray, headings: np.ndarray) -> Iterator[_Run]:
        starts, ends, chances = _pieces(new.path, new.probs)
        pointing = [new.forward >= 0, new.forward <= 0, new.yaw_rate >= 0, new.yaw_rate <= 0]
        sizes = np.column_stack([new.intensity, *(new.intensity * way for way in pointing)])
        for start, label, steps, best, peaks, speed_change, degrees, metres, heading_sum, past_entry in _by_run(
            starts,
            new.path[starts],
            ends - starts,
            np.maximum.reduceat(chances, starts),
            np.maximum.reduceat(sizes, starts),
            np.add.reduceat(new.forward, starts, dtype=np.float64) * STEP_SECONDS,
            np.add.reduceat(turned, starts),
            np.add.reduceat(new.speed, starts, dtype=np.float64) * STEP_SECONDS,
            np.add.reduceat(headings[U_TURN_MARGIN_STEPS + 1 :], starts),
            new.finishing[ends - 1] > 0.5,
        ):
            run = self.run
            if label != run.label:
                if (run.finishing or label == INVALID) and self._is_long_enough(run) and self._did_it(run):
                    yield run
                if run.label > 0 and label > 0 and not run.finishing:
                    run.label, run.best_probability = label, 0.0
                else:
                    earlier = headings[start : start + U_TURN_MARGIN_STEPS + 1].tolist()
                    run = self.run = _Run(label, run.first + run.steps, earlier=earlier)
            run.steps += steps
            if label > 0:
                run.best_probability, run.peaks = max(run.best_probability, best), np.maximum(run.peaks, peaks)
                run.speed_change, run.degrees = run.speed_change + speed_change, run.degrees + degrees
                run.metres, run.headings = run.metres + metres, run.headings + heading_sum
                run.finishing = past_entry

    def _is_long_enough(self, run: _Run) -> bool:
        return run.label != INVALID and self.labels[run.label] != NONE and run.steps >= MIN_EVENT_STEPS

    def _did_it(self, run: _Run) -> bool:
        """A turn turned, a lane change moved over, and a push changed the speed. A user's own class has no test."""
        label = self.labels[run.label]
        if label not in SIDES:
            return True
        if label.endswith("lane_change"):
            shifts = (SIDES[label] * run.shift(lead_in) for lead_in in LEAD_IN_STEPS)
            return not run.metres or max(shifts) >= MIN_SHIFT_METRES
        if label.endswith("turn"):
            return SIDES[label] * run.degrees >= MIN_TURN_DEGREES
        return SIDES[label] * run.speed_change >= MIN_SPEED_CHANGE and run.peaks[_PEAKS.index(label)] >= MIN_PUSH_G

    def _event(self, run: _Run, later: Sequence[float] = (0.0,) * (U_TURN_MARGIN_STEPS + 1)) -> Event:
        """`later` holds the headings over the margin after it, once they are known."""
        label = self.labels[run.label]
        peak = float(run.peaks[_PEAKS.index(label if label in _PEAKS else "any")])
        if label in ("left_turn", "right_turn") and heads_back(run.degrees, run.earlier, later):
            label = "u_turn"
        return Event(*run.seconds(), label, severity(label, peak, self.limits), run.best_probability, peak, run.degrees)


class Alerter:
    """Tells of each aggressive push once, as it crosses its limit. The next needs it to have eased to half of that."""

    def __init__(self, labels: Sequence[str], limits: Mapping[str, float]) -> None:
        self.limits = {label: limits[label] for label in ("accelerate", "brake") if label in labels and label in limits}
        self._pushing = dict.fromkeys(self.limits, False)

    def add(self, push: np.ndarray, first: int) -> list[Alert]:
        """Take the forward acceleration (steps,) in g, from the step numbered `first` on."""
        alerts = []
        for label, limit in self.limits.items():
            size = SIDES[label] * push
            decisive = np.flatnonzero((size > limit) | (size < limit / 2))
            pushing = np.append(self._pushing[label], size[decisive] > limit)
            self._pushing[label] = bool(pushing[-1])
            for step in decisive[pushing[1:] & ~pushing[:-1]].tolist():
                alerts.append(Alert(max(first + step, 0) * STEP_SECONDS, label, float(size[step])))
        return sorted(alerts)
