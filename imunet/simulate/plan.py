"""What a driver has planned so far, and the motion that it comes to."""

from dataclasses import dataclass

import numpy as np

from imunet.simulate.noise import RATE, add_at, along_road, band_noise, log_uniform, pulse, rate_of
from imunet.simulate.scenarios import Scenario


@dataclass
class Path:
    """N steps of true motion in the road's plane."""

    speed: np.ndarray  # (N,) m/s, negative in reverse
    yaw_rate: np.ndarray  # (N,) rad/s, all causes together
    road_yaw_rate: np.ndarray  # (N,) rad/s, from following the road and its junctions
    lane_changes: list[tuple[int, int, int]]  # first step, last step, side (+1 is left)


class Plan:
    """Speeds up to the step `now`, and steering, which may reach past it."""

    def __init__(self, rng: np.random.Generator, scenario: Scenario) -> None:
        self.rng, self.scenario = rng, scenario
        self.speed = 0.0
        self.speeds: list[np.ndarray] = []
        self.now = 0
        self.steering_free = self.curve_free = 0
        self.arcs: list[tuple[int, np.ndarray, float]] = []  # start, shape, angle in rad
        self.shifts: list[tuple[int, float, float, bool]] = []  # start, seconds, metres to the left, is a lane change
        self.even_shifts: set[int] = set()  # the starts of those that take as long to stop as to start

    def _append(self, speeds: np.ndarray) -> None:
        self.speeds.append(speeds)
        self.now += len(speeds)

    def _wait(self, seconds: float) -> None:
        self._append(np.full(max(int(seconds * RATE), 0), self.speed))

    def _settle(self, extra_seconds: float = 0.0) -> None:
        """Hold speed until the steering planned so far is over."""
        self._wait(max(self.steering_free - self.now, 0) / RATE + extra_seconds)

    def _add_arc(self, start: int, shape: np.ndarray, angle: float) -> None:
        self.arcs.append((start, shape, angle))
        self.steering_free = max(self.steering_free, start + len(shape))

    def _arc(self, start: int, degrees: float, peak_rate: float) -> float:
        """Turn through `degrees` at up to `peak_rate` rad/s. Returns the seconds that it takes."""
        steady = np.radians(abs(degrees)) / peak_rate
        rise, fall = np.minimum(self.rng.uniform(1, 3.2, 2), max(steady, 1))
        seconds = max(steady + (rise + fall) / 2, rise + fall)
        shape = pulse(seconds, rise / seconds, fall / seconds)
        shape *= 1 + self.rng.uniform(0, 0.25) * np.sin(np.arange(len(shape)) / RATE * 1.3 + self.rng.uniform(0, 7))
        self._add_arc(start, shape, np.radians(degrees))
        return seconds

    def _curve(self, seconds: float, accel: float) -> None:
        rise, fall = np.minimum(self.rng.uniform(1.5, 4, 2) * max(1, self.speed / 4 - 3.5) / seconds, 0.5)
        shape = pulse(seconds, rise, fall)
        self._add_arc(self.now, shape, accel / max(self.speed, 5) * shape.sum() / RATE)

    def _shift(self, seconds: float, metres: float, lane_change: bool) -> None:
        self.shifts.append((self.now, seconds, metres, lane_change))
        self.steering_free = max(self.steering_free, self.now + int(seconds * RATE))
        self._wait(seconds * 0.2)

    def _jab(self, seconds: float, accel: float) -> None:
        shape = pulse(seconds, *self.rng.uniform(0.2, 0.5, 2))
        change = max(accel * shape.sum() / RATE, min(3 - self.speed, 0))
        self._append(self.speed + change * np.cumsum(shape) / shape.sum())
        self.speed += change

    def _steer(self, speed: np.ndarray) -> Path:
        rng, count = self.rng, len(speed)
        drift = band_noise(rng, count, 0.03, rng.uniform(0.08, 0.2)) * log_uniform(rng, 0.05, 0.45)
        speed = speed + drift * np.clip(speed / 8, 0, 1)
        distance = np.cumsum(np.abs(speed)) / RATE
        # Sideways acceleration to yaw rate, going to zero at rest.
        per_accel = speed / (speed**2 + 16)
        road = along_road(rng, distance, rng.uniform(250, 1200)) * log_uniform(rng, 0.02, 0.2) * per_accel
        for start, shape, angle in self.arcs:
            swept = shape * np.abs(speed[start : start + len(shape)])
            add_at(road, start, swept * (angle * RATE / max(swept.sum(), 0.3 * shape.sum())))
        sideways = band_noise(rng, count, 0.04, rng.uniform(0.12, 0.26)) * log_uniform(rng, *self.scenario.wobble)
        sideways *= np.exp(0.3 * band_noise(rng, count, 0.002, 0.03))
        sideways_speed = rate_of(sideways)
        changes = []
        for start, seconds, metres, lane_change in self.shifts:
            rise = rng.uniform(0.28, 0.58)
            fall = (1 - rise) * rng.uniform(0.8, 1)
            shape = pulse(seconds, 0.5, 0.5) if start in self.even_shifts else pulse(seconds, rise, fall)
            add_at(sideways_speed, start, shape * (metres * RATE / shape.sum()))
            if lane_change:
                changes.append((start, start + len(shape), int(np.sign(metres))))
        corrections = band_noise(rng, count, 0.2, 0.7) * log_uniform(rng, 0.02, 0.15)
        return Path(speed, road + (rate_of(sideways_speed) + corrections) * per_accel, road, changes)
