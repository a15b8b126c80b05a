"""Live recognition, with a fixed delay and constant memory."""

import json
import math
import os
from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from imunet.errors import InputError
from imunet.export.runner import shipped_graph
from imunet.models.base import Alert, Event, Finder, Outputs, State
from imunet.models.feed import Clock, bounded_slices, sample_rows
from imunet.models.joining.events import event_labels
from imunet.models.joining.rows import read_alerts, read_events
from imunet.models.joining.states import StateJoiner, StateRun
from imunet.models.stepwise import StepFinder, in_log_time, tail_seconds
from imunet.nn.frontend.framing import TICKS_PER_SECOND
from imunet.nn.frontend.plausibility import COMPLAINTS, MAX_GAPS_IN_A_ROW
from imunet.recognition import load_model
from imunet.vocabulary import MAX_STEP_SECONDS, UNKNOWN, aggressive_limits, check_mount

MAX_LATE_SECONDS, MAX_PAUSE_SECONDS = 1, 7 * 24 * 3600
SAVED_FORMAT = 1

ModelSource = Finder | str | os.PathLike[str] | None


class Update(NamedTuple):
    """What has ended or begun since the last update. Times are seconds from the stream's first sample."""

    states: list[State]
    events: list[Event]
    alerts: list[Alert]


@dataclass
class _Progress:
    """What a stream remembers, beside its model, its clock and its state in progress."""

    origin: float | None = None
    last_sample: list[float] = field(default_factory=lambda: [0.0] * 7)
    gaps_in_a_row: int = 0
    steps: int = 0
    open_events: list[Event] = field(default_factory=list)  # in model time
    mount_known: bool = False
    speed: float = math.nan
    speed_sd: float = math.nan
    finished: bool = False


class Stream:
    """Recognises samples as they come. Any way of cutting them into chunks gives the same answer.

    Args:
        model: a model, a `.safetensors` or `.onnx` file, or `None` for the shipped model in ONNX Runtime.
        mount: as for `imunet.recognize`.
        aggressive: limits in g, by kind of event.
    """

    def __init__(
        self, model: ModelSource = None, mount: str = "auto", aggressive: Mapping[str, float] | None = None
    ) -> None:
        finder = shipped_graph() if model is None else model if isinstance(model, Finder) else load_model(model)
        if not isinstance(finder, StepFinder):
            raise InputError(f"{finder.name} classifies whole segments, and cannot stream")
        self.layout, self._finder = finder.layout(causal=True), finder
        self._mount, self._limits = check_mount(mount), aggressive_limits(aggressive, finder.aggressive)
        self._live, self._labels = finder.live(self._mount, self._limits), event_labels(self.layout.tracks)
        self._states, self._clock, self._progress = StateJoiner(self.layout.states), Clock(), _Progress()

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
        return in_log_time(self._progress.open_events, self._clock)

    @property
    def mount_known(self) -> bool:
        """Whether forward is known now."""
        return self._progress.mount_known

    @property
    def speed(self) -> float:
        """The latest estimate in m/s; NaN while the state is `unknown`."""
        return self._progress.speed

    @property
    def speed_sd(self) -> float:
        """That estimate's standard deviation."""
        return self._progress.speed_sd

    def push(self, time: ArrayLike, accel: ArrayLike, gyro: ArrayLike, speed: ArrayLike | None = None) -> Update:
        """Take one sample or many.

        Args:
            time: (N,) seconds on any clock. A sample that is up to a second late is ignored.
            accel: (N, 3) m/s², gravity included.
            gyro: (N, 3) rad/s.
            speed: (N,) m/s, NaN where there is none: never 0 or an old fix in its place.

        Raises:
            InputError: for a chunk that cannot be used, which changes nothing; and for as long as an input seems to
                be in other units.
        """
        if self._progress.finished:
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
        progress = self._progress
        origin = float(stamps[0]) if progress.origin is None else progress.origin
        gaps = self._check_stamps(stamps - origin)
        samples = sample_rows(accel, gyro, speeds)
        return self._advance(
            samples, stamps - origin, origin=origin, gaps_in_a_row=gaps, last_sample=samples[-1].tolist()
        )

    def finish(self) -> Update:
        """End the stream, and return what the delay still held."""
        if self._progress.finished:
            return Update([], [], [])
        end = self._clock.ticks / TICKS_PER_SECOND + tail_seconds(self.layout)
        return self._advance(np.array([self._progress.last_sample], np.float32), np.array([end]), finished=True)

    def save(self) -> bytes:
        """All of the stream so far, as JSON, for `restore`."""
        saved = {
            "format": SAVED_FORMAT,
            "model": self._finder.fingerprint(),
            "settings": {"mount": self._mount, "aggressive": self._limits},
            "progress": vars(self._progress),
            "clock": vars(self._clock),
            "state": self._states.run,
            "arrays": {name: _as_plain(array) for name, array in self._live.arrays.items()},
        }
        return json.dumps(saved).encode()

    @classmethod
    def restore(cls, saved: bytes, model: ModelSource = None) -> "Stream":
        """Go on from `save`, with the same `model`, and stamps on the same clock."""
        try:
            parts = json.loads(saved)
            if parts["format"] != SAVED_FORMAT:
                raise InputError("another version of imunet saved this stream; begin a new one")
            stream = cls(model, **parts["settings"])
            if parts["model"] != stream._finder.fingerprint():
                raise InputError("this stream was saved with another model; pass that one, or begin a new stream")
            stream._progress, stream._states.run = _Progress(**parts["progress"]), StateRun(*parts["state"])
            stream._progress.open_events = [Event(*event) for event in stream._progress.open_events]
            vars(stream._clock).update({name: parts["clock"][name] for name in vars(stream._clock)})
            stream._live.load({name: _as_array(**plain) for name, plain in parts["arrays"].items()})
        except InputError:
            raise
        except (ValueError, KeyError, TypeError) as error:
            raise InputError("this is not a saved stream, or it is damaged") from error
        return stream

    def _check_stamps(self, time: np.ndarray) -> int:
        """Returns the gaps in a row. A wild stamp would make every later sample late, and cost a minute's steps."""
        steps = time - np.maximum.accumulate(np.append(self._clock.ticks / TICKS_PER_SECOND, time[:-1]))
        least, most = steps.min(), steps.max()
        if least > 0 and most <= MAX_STEP_SECONDS:
            return 0
        if not np.isfinite(time).all():
            raise InputError("a time stamp is not a finite number")
        if least < -MAX_LATE_SECONDS or most > MAX_PAUSE_SECONDS:
            jump = steps[np.abs(steps).argmax()]
            raise InputError(
                f"time jumps by {jump:+g} s; give seconds on a clock that only goes on, or begin a new stream"
            )
        usable = np.flatnonzero((steps > 0) & (steps <= MAX_STEP_SECONDS))
        gaps = int((steps[usable[-1] if len(usable) else 0 :] > MAX_STEP_SECONDS).sum())
        gaps += 0 if len(usable) else self._progress.gaps_in_a_row
        if gaps > MAX_GAPS_IN_A_ROW:
            raise InputError(COMPLAINTS["time"])
        return gaps

    def _advance(self, samples: np.ndarray, time: np.ndarray, **progress: Any) -> Update:
        """A run that fails leaves the stream as it was."""
        before = self._progress, copy(self._clock), self._states.run, dict(self._live.arrays)
        self._progress, update = _Progress(**vars(self._progress) | progress), Update([], [], [])
        try:
            dt = self._clock.steps(time)
            for rows in bounded_slices(dt):
                outputs = self._live.push(samples[rows], dt[rows])
                self._read(outputs, update)
        except BaseException:
            self._progress, self._clock, self._states.run, arrays = before
            self._live.load(arrays)
            raise
        if any(verdicts := outputs["implausible"].tolist()):
            self._progress.open_events = []
            raise InputError(
                "; ".join(text for text, wrong in zip(COMPLAINTS.values(), verdicts, strict=True) if wrong)
            )
        return update

    def _read(self, outputs: Outputs, update: Update) -> None:
        progress, valid = self._progress, outputs["state_valid" if "state_valid" in outputs else "event_valid"]
        if not len(valid):
            return
        before, progress.steps = progress.steps, progress.steps + len(valid)
        progress.mount_known = "mount_known" in outputs and bool(outputs["mount_known"][-1] > 0.5)
        progress.speed, progress.speed_sd = (
            float(outputs[name][-1]) if name in outputs and valid[-1] > 0.5 else math.nan
            for name in ("speed", "speed_sd")
        )
        if self.layout.states and (
            ended := self._states.add_outputs(outputs, max(self.layout.state_delay - before, 0))
        ):
            update.states.extend(in_log_time(ended, self._clock))
        if "events" in outputs:
            progress.open_events = read_events(outputs["open_events"], self._labels, before)
            if len(outputs["events"]):
                update.events.extend(in_log_time(read_events(outputs["events"], self._labels, before), self._clock))
        for alert in read_alerts(outputs["alerts"], self._labels, before) if "alerts" in outputs else ():
            update.alerts.append(alert._replace(time=float(self._clock.log_time(np.array(alert.time)))))


def _as_plain(array: Any) -> dict[str, Any]:
    return {
        "dtype": str(array.dtype).removeprefix("torch."),
        "shape": list(array.shape),
        "values": array.flatten().tolist(),
    }


def _as_array(dtype: str, shape: list[int], values: list[float]) -> np.ndarray:
    return np.array(values, dtype).reshape(shape)
