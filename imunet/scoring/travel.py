"""A log second by second: how far the car went, what was measured, and where one trip ends and the next begins."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from imunet.io.recording import Recording
from imunet.io.results.result import Motion, Row
from imunet.io.results.route import Route
from imunet.vocabulary import UNKNOWN

NOT_DRIVING = ("stationary", UNKNOWN)
BREAK_SECONDS = 300.0  # without driving, after which a trip has ended
WALK_SECONDS = 30.0  # in no vehicle, which ends one too
_LEAST_COVERED = 0.8  # of the driving time, for a distance to be given
_MOSTLY_GPS = 0.9  # of that distance's time
_MOST_SPEED_SD = 5.0  # m/s, for the speed at an instant


class Distance(NamedTuple):
    km: float | None = None
    source: str | None = None  # `gps`, for the log's own positions or speed, or `estimate`


@dataclass
class Travel:
    """The T whole seconds in which a log has samples."""

    middle: np.ndarray  # (T,) s
    is_driving: np.ndarray  # (T,)
    has_forward: np.ndarray  # (T,)
    metres: np.ndarray  # (T,), NaN where the speed is not known; 0 at a stop and on foot
    is_measured: np.ndarray  # (T,): `metres` is the log's own figure

    @classmethod
    def of(cls, recording: Recording, states: list[Row] | None, motion: Motion | None, route: Route | None) -> "Travel":
        whole = recording.time.astype(np.int64)
        starts = whole[np.r_[True, whole[1:] != whole[:-1]]]
        ends = np.minimum(starts + 1, recording.time[-1])
        middle = (starts + ends) / 2
        measured = np.full(len(middle), np.nan) if route is None else route.speed(middle)
        measured = _filled(measured, _at(middle, recording.time, recording.speed))
        speed, has_forward = measured, np.zeros(len(middle), bool)
        if motion is not None:
            speed = _filled(measured, np.abs(_at(middle, motion.time, motion.speed)))
            has_forward = np.isfinite(_at(middle, motion.time, motion.forward))
        is_driving = is_aboard = np.ones(len(middle), bool)
        if states:
            rows = np.searchsorted([state["start"] for state in states[1:]], middle, "right")
            is_driving = np.array([state["label"] not in NOT_DRIVING for state in states])[rows]
            is_aboard = np.array([state["label"] != "stationary" and not _is_walk(state) for state in states])[rows]
        metres = np.where(is_aboard, speed * (ends - starts), 0.0)
        return cls(middle, is_driving, has_forward, metres, np.isfinite(measured))

    def distance(self, start: float, end: float) -> Distance:
        rows = self._rows(start, end)
        is_known = np.isfinite(self.metres[rows]) & self.is_driving[rows]
        if not is_known.any() or is_known.sum() < _LEAST_COVERED * self.is_driving[rows].sum():
            return Distance()
        source = "gps" if self.is_measured[rows][is_known].mean() >= _MOSTLY_GPS else "estimate"
        return Distance(round(float(np.nansum(self.metres[rows])) / 1000, 3), source)

    def forward_share(self, start: float, end: float) -> float:
        """Of the driving time, that in which accelerating and braking could be told."""
        rows = self._rows(start, end)
        return float((self.has_forward[rows] & self.is_driving[rows]).sum() / max(self.is_driving[rows].sum(), 1))

    def _rows(self, start: float, end: float) -> slice:
        return slice(*np.searchsorted(self.middle, [start, end]))


def speed_at(time: np.ndarray, recording: Recording, motion: Motion | None, route: Route | None) -> np.ndarray:
    """(T,) m/s at `time` (T,): the log's own speed, or else from its positions, or else the model's estimate."""
    speed = _at(time, recording.time, recording.speed)
    if route is not None:
        speed = _filled(speed, route.speed(time))
    if motion is not None:
        is_vague = _at(time, motion.time, motion.speed_sd) > _MOST_SPEED_SD
        speed = _filled(speed, np.where(is_vague, np.nan, np.abs(_at(time, motion.time, motion.speed))))
    return speed


def trip_rows(states: Sequence[Row]) -> list[slice]:
    """The states of each trip, from its first driving to its last. A long stop, a long gap or a walk ends a trip."""
    trips: list[slice] = []
    idle = walked = 0.0
    for row, state in enumerate(states):
        if state["label"] in NOT_DRIVING:
            seconds = state["end"] - state["start"]
            idle += seconds * (state["label"] != UNKNOWN or state["reason"] in ("gap", "no_vehicle"))
            walked += seconds * _is_walk(state)
            continue
        goes_on = trips and idle < BREAK_SECONDS and walked < WALK_SECONDS
        trips.append(slice(trips.pop().start if goes_on else row, row + 1))
        idle = walked = 0.0
    return trips


def unmeasured_seconds(states: Sequence[Row]) -> float:
    """Unknown time in which the car may have been driven: not long gaps, walks, or handling next to a walk."""
    total = 0.0
    for row, state in enumerate(states):
        seconds = state["end"] - state["start"]
        is_break = state["reason"] == "gap" and seconds >= BREAK_SECONDS
        is_afoot = _is_walk(state) or (
            state["reason"] == "handled" and any(map(_is_walk, states[max(row - 1, 0) : row + 2]))
        )
        total += seconds * (state["label"] == UNKNOWN and not is_break and not is_afoot)
    return total


def _is_walk(state: Row) -> bool:
    return state["reason"] == "no_vehicle"


def _at(time: np.ndarray, known_time: np.ndarray, values: np.ndarray | None) -> np.ndarray:
    if values is None or len(values) == 0:
        return np.full(len(time), np.nan)
    return values[np.minimum(np.searchsorted(known_time, time), len(values) - 1)].astype(np.float64)


def _filled(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(values), others, values)
