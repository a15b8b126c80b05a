"""What a drive shows about itself, from means over each second. The checks of units and signs rest on it."""

from typing import NamedTuple

import numpy as np

from imunet.io.signals.clock import usual_step
from imunet.vocabulary import GRAVITY

CLEAR = 0.7  # a correlation that chance does not reach
TURNING = 0.12  # rad/s
FASTEST_CAR = 70.0  # m/s
FASTEST_REVERSE = 4.0  # m/s; a slower turn may be taken backwards
_LEVEL = 0.85  # cosine of the most that a car's own accelerations tilt the reading
_STUCK_SECONDS = 10  # of one reading
_STEP_HZ = (1, 2, 3)  # the rates at which people walk and run
_LATE_SECONDS, _SMOOTH_SECONDS = 2, 4  # the most that GPS speed is taken to lag, and the span that evens out its steps
_WALKING, _RUNNING = 1.0, 2.5  # m/s² RMS at those rates


class Fit(NamedTuple):
    """A vector that follows a signal."""

    slope: np.ndarray  # (C,) change of the vector for a unit of the signal
    correlation: float  # along `slope`, from 0 to 1

    @property
    def size(self) -> float:
        return float(np.linalg.norm(self.slope))


def _by_second(time: np.ndarray, values: np.ndarray) -> np.ndarray:
    """(N, C) as (W, rows, C), in runs of rows that last about a second."""
    step = usual_step(time)
    count = int(np.clip(round(1 / step), 1, len(time))) if step > 0 else 1
    return values[: len(values) // count * count].reshape(-1, count, values.shape[1])


def second_means(time: np.ndarray, values: np.ndarray) -> np.ndarray:
    """(W, C) float64 means of (N, C) over each second. NaN rows do not count."""
    runs = _by_second(time, values)
    count = runs.shape[1]
    ones = np.ones(count, values.dtype)
    means = (ones @ runs).astype(np.float64) / count
    if np.isnan(means).any():
        known = ~np.isnan(runs)
        means = (ones @ np.where(known, runs, 0)).astype(np.float64) / known.sum(axis=1)
    return means


def quantile(values: np.ndarray, share: float) -> float:
    """The value that `share` of them lie below, or 0 if there are none."""
    return float(np.quantile(values, share, method="nearest")) if len(values) else 0.0


def fit(signal: np.ndarray, vectors: np.ndarray, least: int = 12) -> Fit:
    """Regress (W, C) on (W,) where both are known. With fewer than `least` seconds there is no correlation."""
    known = np.isfinite(signal) & np.isfinite(vectors).all(axis=1)
    nothing = Fit(np.zeros(vectors.shape[1]), 0.0)
    if known.sum() < least:
        return nothing
    signal, vectors = signal[known] - signal[known].mean(), vectors[known] - vectors[known].mean(axis=0)
    product = signal @ vectors
    spread = np.linalg.norm(vectors @ product) * np.linalg.norm(signal)
    return Fit(product / (signal @ signal), float(product @ product / spread)) if spread > 0 else nothing


def _widened(mask: np.ndarray, reach: int) -> np.ndarray:
    return np.convolve(mask, np.ones(2 * reach + 1))[reach : reach + len(mask)] > 0


def _on_foot(accel: np.ndarray) -> np.ndarray:
    """(W,) from (W, rows, 3) in m/s². A rough road shakes at all rates, and a person mostly at that of their steps."""
    count = accel.shape[1]
    sizes = np.sqrt(np.einsum("wri,wri->wr", accel, accel))
    rates = [rate for rate in _STEP_HZ if 2 * rate <= count]
    phases = 2 * np.pi * np.outer(np.arange(count) / count, rates)
    waves = np.hstack([np.cos(phases), np.sin(phases)]).astype(sizes.dtype)
    powers = np.column_stack([2 * ((sizes @ waves / count) ** 2).sum(axis=1), sizes.var(axis=1)])
    around = np.lib.stride_tricks.sliding_window_view(np.pad(powers, ((2, 2), (0, 0)), "symmetric"), 5, axis=0)
    stepping, shaking = np.median(around, axis=2).T
    return _widened((stepping > _WALKING**2) & ((stepping > 0.45 * shaking) | (stepping > _RUNNING**2)), 2)


def _usual_direction(directions: np.ndarray) -> np.ndarray:
    """The (3,) middle of the largest cluster of (W, 3) unit vectors."""
    some = directions[:: 1 + len(directions) // 300]
    is_near = some @ some.T > _LEVEL
    middle = np.median(some[is_near[is_near.sum(axis=1).argmax()]], axis=0) if is_near.any() else np.zeros(3)
    return middle / (np.linalg.norm(middle) or 1)


class DrivingSeconds:
    """W seconds of a log. Those in which the device is carried, out of its usual position or stuck are NaN.

    The accelerometer alone chooses them, since the gyroscope's unit may not be known yet.
    """

    def __init__(self, time: np.ndarray, accel: np.ndarray, gyro: np.ndarray) -> None:
        self.sample_time = time
        self.time = second_means(time, time[:, None])[:, 0]
        force, rates = second_means(time, accel), second_means(time, gyro)
        sizes = np.maximum(np.linalg.norm(force, axis=1), 1e-9)
        directions = force / sizes[:, None]
        is_same = np.r_[False, (rates[1:] == rates[:-1]).all(axis=1) & rates[1:].any(axis=1)]
        is_stuck = _widened(~_widened(~is_same, _STUCK_SECONDS // 2), _STUCK_SECONDS // 2 + 1)
        self.all_rates = np.linalg.norm(rates[~is_stuck], axis=1)  # driving or not
        level = ~_on_foot(_by_second(time, accel))
        self.up = _usual_direction(directions[level] if level.any() else directions)
        level = ~_widened(~level | (directions @ self.up <= _LEVEL), 1) & ~is_stuck
        level[: min(3, len(level) // 4)] = False  # gyroscopes can start with absurd values
        force *= GRAVITY / np.median(sizes[level]) if level.any() else 1  # a gain that is off must not pass for a unit
        force[~level] = rates[~level] = directions[~level] = np.nan
        self.level, self.rates = level, rates
        self.yaw = rates @ self.up
        self.tilt_rates = rates - self.yaw[:, None] * self.up
        self.horizontal = force - (force @ self.up)[:, None] * self.up
        self.tilts = np.linalg.norm(np.diff(directions, axis=0), axis=1)  # rad from one second to the next

    def means(self, values: np.ndarray) -> np.ndarray:
        """(W,) means of one value for each sample."""
        return second_means(self.sample_time, values[:, None])[:, 0]

    def cornering(self, fastest: float = np.inf) -> Fit:
        """Horizontal acceleration against yaw rate. It points left, and its size is the speed in turns."""
        return fit(np.where(np.abs(self.yaw) < fastest, self.yaw, np.nan), self.horizontal)

    def speeding_up(self, speed: np.ndarray) -> Fit:
        """Horizontal acceleration against the change of (W,) speed. It points forward; its size is the speed's unit."""
        change = np.full(len(speed), np.nan)
        change[1:-1] = (speed[2:] - speed[:-2]) / (self.time[2:] - self.time[:-2])
        return fit(change, self.horizontal, least=20)

    def speeding_up_late(self, speed: np.ndarray) -> Fit:
        """As `speeding_up`, for a speed that comes late and in steps: over some seconds, at the lag that fits best."""
        span = _SMOOTH_SECONDS
        if len(speed) <= span + _LATE_SECONDS:
            return self.speeding_up(speed)
        change = (speed[span:] - speed[:-span]) / (self.time[span:] - self.time[:-span])
        force = np.lib.stride_tricks.sliding_window_view(self.horizontal, span, axis=0).mean(axis=2)
        fits = (fit(change[lag:], force[: len(change) - lag], least=40) for lag in range(_LATE_SECONDS + 1))
        return max(fits, key=lambda one: one.correlation)
