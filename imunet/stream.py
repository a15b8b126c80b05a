"""Live recognition, with a fixed delay and constant memory."""

import math
import os
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from imunet.errors import InputError
from imunet.io.recording import MAX_STEP_SECONDS
from imunet.models.base import Alert, Event, Finder, State
from imunet.models.feed import Clock, bounded_slices, sample_rows
from imunet.models.joining import Joiner, StateJoiner
from imunet.models.joining.rows import read_alerts, read_events
from imunet.models.stepwise import StepFinder, in_log_time, joined_rows, tail_seconds
from imunet.nn.frontend.framing import TICKS_PER_SECOND
from imunet.nn.memory import Memory
from imunet.recognition import load_model
from imunet.vocabulary import UNKNOWN, aggressive_limits, check_mount

MAX_LATE_SECONDS, MAX_PAUSE_SECONDS = 1, 7 * 24 * 3600
MAX_GAPS_IN_A_ROW = 50


class Update(NamedTuple):
    """What has ended or begun since the last update. Times are seconds from the stream's first sample."""

    states: list[State]
    events: list[Event]
    alerts: list[Alert]


class Stream:
    """Recognises samples as they come. Any way of cutting them into chunks gives the same answer.

    Args:
        model: a model, a `.safetensors` or `.onnx` file, or `None` for the shipped model.
        mount: as for `imunet.recognize`.
        aggressive: limits in g, by kind of event.

    Attributes:
        mount_known: whether forward is known now.
        speed, speed_sd: the latest estimate and its standard deviation, in m/s; NaN while the state is `unknown`.
    """

    def __init__(
        self,
        model: Finder | str | os.PathLike[str] | None = None,
        mount: str = "auto",
        aggressive: Mapping[str, float] | None = None,
    ) -> None:
        finder = model if isinstance(model, Finder) else load_model(model)
        if not isinstance(finder, StepFinder):
            raise InputError(f"{finder.name} classifies whole segments, and cannot stream")
        self.layout = finder.layout(causal=True)
        self.mount_known = False
        self.speed = self.speed_sd = math.nan
        self._push = finder.open(check_mount(mount))
        limits = aggressive_limits(aggressive, finder.aggressive)
        self._joiner = Joiner(self.layout, limits) if self.layout.tracks else None
        self._states, self._memory, self._steps = StateJoiner(self.layout.states), Memory(), 0
        self._open: list[Event] = []
        self._clock = Clock()
        self._origin: float | None = None
        self._last_sample = np.zeros((1, 7), np.float32)
        self._gaps_in_a_row = 0
        self._finished = False

    @property
    def state(self) -> str:
        """The latest motion state."""
        return next((state.label for state in self._states.current()), UNKNOWN)

    @property
    def reason(self) -> str:
        """Why `state` is `unknown`, if it is: `gap`, `handled`, `no_vehicle` or `sensor`."""
        return next((state.reason for state in self._states.current()), "")

    @property
    def open_events(self) -> list[Event]:
        """Events in progress. Their kind and severity may still change, and one that comes to nothing is dropped."""
        return in_log_time(self._open, self._clock)

    def push(self, time: ArrayLike, accel: ArrayLike, gyro: ArrayLike, speed: ArrayLike | None = None) -> Update:
        """Take one sample or many.

        Args:
            time: (N,) seconds on any clock. A sample that is up to a second late is ignored.
            accel: (N, 3) m/s², gravity included.
            gyro: (N, 3) rad/s.
            speed: (N,) m/s, NaN where there is none: never 0 or an old fix in its place.
        """
        if self._finished:
            raise InputError("this stream has finished; make a new one")
        stamps = np.atleast_1d(np.asarray(time, np.float64))
        accel, gyro = np.atleast_2d(np.asarray(accel)), np.atleast_2d(np.asarray(gyro))
        if not stamps.size:
            return Update([], [], [])
        if stamps.ndim != 1 or not accel.shape == gyro.shape == (len(stamps), 3):
            raise InputError(f"need time (N,), accel and gyro (N, 3), not {stamps.shape}, {accel.shape}, {gyro.shape}")
        speeds = None if speed is None else np.asarray(speed).ravel()
        if speeds is not None and len(speeds) not in (1, len(stamps)):
            raise InputError(f"need a speed for each of the {len(stamps)} samples, not {len(speeds)}")
        origin = float(stamps[0]) if self._origin is None else self._origin
        self._check_stamps(stamps - origin)
        samples, self._origin = sample_rows(accel, gyro, speeds), origin
        self._last_sample = samples[-1:]
        return self._feed(samples, self._clock.steps(stamps - origin))

    def finish(self) -> Update:
        """End the stream, and return what the delay still held."""
        if self._finished:
            return Update([], [], [])
        self._finished = True
        return self._feed(self._last_sample, np.array([tail_seconds(self.layout)], np.float32))

    def _check_stamps(self, time: np.ndarray) -> None:
        """A wild stamp would make every later sample late. A refused chunk changes nothing."""
        latest = np.maximum.accumulate(np.append(self._clock.ticks / TICKS_PER_SECOND, time))[:-1]
        steps = time - latest
        if not np.isfinite(time).all():
            raise InputError("a time stamp is not a finite number")
        if steps.min() < -MAX_LATE_SECONDS or steps.max() > MAX_PAUSE_SECONDS:
            jump = steps[np.abs(steps).argmax()]
            raise InputError(f"time jumps by {jump:+g} s; use a clock that only goes on, or begin a new stream")
        usable = np.flatnonzero((steps > 0) & (steps <= MAX_STEP_SECONDS))
        gaps = int((steps[usable[-1] if len(usable) else 0 :] > MAX_STEP_SECONDS).sum())
        gaps += 0 if len(usable) else self._gaps_in_a_row
        if gaps > MAX_GAPS_IN_A_ROW:
            raise InputError(f"samples keep coming over {MAX_STEP_SECONDS} s apart; time must be in seconds")
        self._gaps_in_a_row = gaps

    def _feed(self, samples: np.ndarray, dt: np.ndarray) -> Update:
        update = Update([], [], [])
        for rows in bounded_slices(dt):
            outputs = self._push(samples[rows], dt[rows])
            if not len(next(iter(outputs.values()))):
                continue
            if "mount_known" in outputs:
                self.mount_known = bool(outputs["mount_known"][-1] > 0.5)
            states, events, alerts = Update([], [], [])
            if self.layout.states:
                states = self._states.add_outputs(outputs, max(self.layout.state_delay - self._steps, 0))
            if self._joiner:
                found, labels = joined_rows(self._joiner, outputs, self._memory), self._joiner.labels
                events, self._open = (
                    read_events(found[name], labels, self._steps) for name in ("events", "open_events")
                )
                alerts = read_alerts(found["alerts"], labels, self._steps) if "alerts" in found else []
            self._steps += len(next(iter(outputs.values())))
            judged = outputs["state_valid" if "state_valid" in outputs else "event_valid"][-1] > 0.5
            self.speed, self.speed_sd = (
                float(outputs[name][-1]) if judged and name in outputs else math.nan for name in ("speed", "speed_sd")
            )
            update.alerts.extend(
                alert._replace(time=float(self._clock.log_time(np.array(alert.time)))) for alert in alerts
            )
            update.states.extend(in_log_time(states, self._clock) if states else [])
            update.events.extend(in_log_time(events, self._clock) if events else [])
        return update
