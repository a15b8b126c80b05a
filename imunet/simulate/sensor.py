"""The logger: mount, clock, vibration that aliases, and the faults of real devices."""

from dataclasses import replace

import numpy as np
from scipy.ndimage import gaussian_filter1d, uniform_filter1d
from scipy.signal import lfilter
from scipy.spatial.transform import Rotation

from imunet.io.recording import GRAVITY, Recording
from imunet.simulate.carriage import PITCH, ROLL, YAW, Carriage, turned
from imunet.simulate.noise import RATE, add_at, band_noise, log_uniform
from imunet.simulate.plan import Path
from imunet.simulate.scenarios import Scenario
from imunet.simulate.vehicle import Body

METRES_PER_DEGREE = 111_320
LOW_RATE = 10  # Hz; up to here, what the body and the holder do can alias too
THROTTLED_RATE = 5  # Hz


def _sample(signal: np.ndarray, time: np.ndarray) -> np.ndarray:
    """A signal (N, ...) on the simulator's clock, read at `time`."""
    position = np.clip(time * RATE, 0, len(signal) - 1.001)
    index = position.astype(int)
    share = (position - index).reshape(-1, *[1] * (signal.ndim - 1))
    return signal[index] * (1 - share) + signal[index + 1] * share


def _lagged(signal: np.ndarray, seconds: float) -> np.ndarray:
    keep = np.exp(-1 / (RATE * seconds))
    return lfilter([1 - keep], [1, -keep], signal - signal[0], axis=0) + signal[0]


def _positions(velocity: np.ndarray) -> np.ndarray:
    """Time, latitude and longitude for each second, from m/s east + i north."""
    place = np.cumsum(velocity)[::RATE] / RATE / METRES_PER_DEGREE
    return np.stack([np.arange(len(place)), place.imag, place.real], 1)  # on the equator, where degrees are square


class Sensor:
    """One device in one car."""

    def __init__(self, rng: np.random.Generator, scenario: Scenario) -> None:
        self.rng, self.scenario = rng, scenario
        self.rate = float(rng.choice(scenario.rates))
        self.poor = rng.random() < scenario.poor_sensor
        self.yaw_only = rng.random() < scenario.yaw_only
        self.earth_axes = rng.random() < scenario.earth_axes
        self.mount = np.eye(3) if self.earth_axes else Rotation.random(None, rng).as_matrix()

    def record(self, path: Path, body: Body, carriage: Carriage, name: str) -> Recording:
        """Log the drive."""
        rng = self.rng
        seconds = (len(path.speed) - 1) / RATE
        time = np.arange(int(seconds * self.rate) + 1) / self.rate
        angles = carriage.angles() if carriage.rates.any() else None
        if angles is not None:
            body = replace(body, accel=body.accel + carriage.accel, gyro=body.gyro + carriage.gyro(angles))
        accel, gyro = self._inertial(path, body, carriage.aboard, time)
        if self.scenario.wrong_tilt_axes and rng.random() < self.scenario.wrong_tilt_axes:
            gyro[:, :YAW] = gyro[:, [PITCH, ROLL]] * rng.choice([-1, 1], 2) if rng.random() < 0.5 else -gyro[:, :YAW]
        heading = _sample(body.heading, time)
        mag = turned(np.array([[0, rng.uniform(15, 35), rng.uniform(-50, 50)]]).repeat(len(time), 0), -heading)
        axes = np.stack([accel, gyro, mag])
        if self.earth_axes:
            axes = turned(axes, heading)
        elif angles is not None:
            for axis in (YAW,) if self.yaw_only else (YAW, PITCH, ROLL):  # a fused output is levelled
                axes = turned(axes, -_sample(angles[:, axis], time), axis)
        axes = (axes.reshape(-1, 3) @ self.mount).reshape(3, -1, 3)
        accel, gyro, mag = self._errors(axes, _sample(path.speed, time) == 0)
        speed = self._speed(np.abs(path.speed) + carriage.pace, int(seconds) + 1)
        kept = self._kept(time)
        accel, gyro, mag, speed = (x[kept].astype(np.float32) for x in (accel, gyro, mag, speed[time.astype(int)]))
        velocity = path.speed if angles is None else path.speed + carriage.pace * np.exp(1j * angles[:, YAW])
        return Recording(
            name,
            self._stamps(time)[kept],
            accel,
            gyro,
            mag,
            speed,
            positions=_positions(velocity * np.exp(1j * body.heading)),
            mount="earth" if self.earth_axes else None,
            source={"format": "simulation"},
        )

    def _inertial(self, path: Path, body: Body, aboard: np.ndarray, time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Acceleration and rate in body axes at `time`, with vibration."""
        rng, accel, gyro = self.rng, body.accel, body.gyro
        if self.earth_axes or (self.yaw_only and rng.random() < 0.75):
            # The phone's own gravity filter swallows much of whatever lasts.
            swallowed = 1 if self.earth_axes else rng.uniform(0.4, 1)
            believed = swallowed * (_lagged(accel, log_uniform(rng, 0.7, 3)) - [0, 0, GRAVITY])
            accel = accel - believed
            if self.earth_axes:  # its idea of up leans into each turn, and the axes with it
                lean = believed[:, :YAW] / GRAVITY
                accel[:, YAW] += (lean * (accel[:, :YAW] + believed[:, :YAW] / 2)).sum(1)
                gyro = gyro - np.pad(lean * gyro[:, YAW, None], ((0, 0), (0, 1)))
        gyro_delay = rng.uniform(0, 0.04)
        if self.yaw_only:
            gyro, gyro_delay = _lagged(gyro, rng.uniform(0.05, 0.4)), rng.uniform(0, 0.4)
            accel = _lagged(accel, rng.uniform(0.02, 0.3))
        elif self.poor and rng.random() < 0.6:
            gyro, gyro_delay = _lagged(gyro, rng.uniform(0.05, 0.3)), rng.uniform(0, 0.2)

        # A device that filters before it samples keeps fast vibration out of the slow band; others fold it in.
        unfiltered = self.poor or rng.random() < (0.65 if self.rate < LOW_RATE else 0.35)
        folded = 1.0 if unfiltered else log_uniform(rng, 0.05, 0.5)
        if self.rate <= LOW_RATE and not unfiltered:
            accel, gyro = (uniform_filter1d(signal, round(RATE / self.rate), axis=0) for signal in (accel, gyro))
        accel, gyro = _sample(accel, time), _sample(gyro, time - gyro_delay)
        rattle = log_uniform(rng, 0.6, 3.5) if self.poor else log_uniform(rng, *self.scenario.build.rattle)
        engine = log_uniform(rng, 0.2, 2.5) if self.poor else log_uniform(rng, *self.scenario.engine)
        gyro_share = log_uniform(rng, 0.002, 0.03) if self.poor else log_uniform(rng, 0.01, 0.2)  # rad/s per m/s²
        gyro_share = min(gyro_share, np.radians(5) / max(rattle, engine))
        revs = rng.uniform(20, 32) * (1 + 0.004 * band_noise(rng, len(path.speed), 0.01, 0.2))
        revs *= 1 + np.tanh(np.abs(path.speed) / 5) * (1.5 + 0.4 * band_noise(rng, len(path.speed), 0.01, 0.1))
        phase = 2 * np.pi * _sample(np.cumsum(revs) / RATE, time)
        idle = engine * aboard[(time * RATE).astype(int), None]
        tone = np.stack([np.sin(phase), np.cos(phase), np.sin(2 * phase)], 1) * idle
        if self.rate < 70:
            tone *= folded
        if rng.random() < 0.25:  # the engine stops when the car does
            tone *= _sample(gaussian_filter1d((path.speed != 0) * 1.0, RATE / 2), time)[:, None]
        shaking = _sample(body.shaking, time)[:, None] * rattle + idle * log_uniform(rng, 0.02, 0.3)
        for signal, share in ((accel, 1.0), (gyro, gyro_share)):
            white = rng.standard_normal((len(time) + 1, 3), dtype=np.float32)
            fast = folded * white[1:] + (1 - folded) * min(0.7, self.rate / 70) * np.diff(white, axis=0)
            signal += share * (shaking * fast * rng.uniform(0.5, 1.2, 3) + tone @ rng.normal(0, 0.6, (3, 3)))
        if self.yaw_only:
            gyro[:, :2] = 0
            gyro[:, 2] += rng.normal(0, np.radians(rng.uniform(0.05, 0.3)) * np.sqrt(self.rate / 10), len(time))
        return accel, gyro

    def _errors(self, axes: np.ndarray, resting: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Scale, bias, drift, noise and rounding on (sensor, N, axis) readings."""
        rng, count = self.rng, axes.shape[1]
        accel, gyro, mag = axes
        noise = rng.standard_normal((3, count, 3), dtype=np.float32)
        accel = accel * rng.normal(1, 0.01, 3) + rng.normal(0, 0.08, 3) + noise[0] * log_uniform(rng, 0.002, 0.08)
        mag = mag + rng.normal(0, 8, 3) + noise[2] * log_uniform(rng, 0.2, 1.5)
        if not self.yaw_only:
            gyro = gyro * rng.normal(1, 0.01, 3) + noise[1] * np.radians(log_uniform(rng, 0.005, 0.25))
            if rng.random() < 0.07:  # as WitMotion's firmware does
                gyro[resting & (np.abs(gyro).max(1) < np.radians(0.5))] = 0
            else:
                drift = np.linspace(0, np.sqrt(count / self.rate / 600), count)[:, None] * rng.normal(0, 0.03, 3)
                gyro += np.radians(rng.normal(0, log_uniform(rng, 0.01 + 0.3 * self.poor, 2), 3) + drift)
            if rng.random() < 0.06:  # a phone that calibrates its gyro at the first stop
                gyro[: resting.argmax()] += np.radians(rng.normal(0, 2.5, 3))
        if rng.random() < 0.3:
            accel_step, gyro_step = 16 * GRAVITY / 32768, np.radians(2000 / 32768)
            accel, gyro = np.round(accel / accel_step) * accel_step, np.round(gyro / gyro_step) * gyro_step
        return accel, gyro, mag

    def _speed(self, truth: np.ndarray, count: int) -> np.ndarray:
        """(count,) GNSS fixes in m/s, one a second."""
        rng = self.rng
        faulty = bool(self.scenario.speed_faults) and rng.random() < self.scenario.speed_faults
        fault = rng.choice(["late", "lost", "frozen"]) if faulty else None
        lag = rng.uniform(0.9, 2.5) if fault == "late" else rng.uniform(*self.scenario.speed_lag)
        speed = _sample(truth, np.arange(count) - lag)
        speed = np.abs(speed + rng.normal(0, log_uniform(rng, 0.02, 0.3), count) * np.clip(speed, 0.3, 1))
        if fault in ("lost", "frozen"):
            for at in rng.integers(count, size=1 + rng.poisson(count / 200)):
                speed[at : at + int(log_uniform(rng, 4, 150))] = np.nan if fault == "lost" else speed[at]
        if per_hour := self.scenario.speed_glitches_per_hour:
            for at in rng.integers(count, size=rng.poisson(count * per_hour / 3600)):
                wrong = speed[at : at + rng.integers(1, 6)]
                wrong[:] = 0 if rng.random() < 0.3 else np.abs(wrong + rng.choice([-1, 1]) * log_uniform(rng, 2, 15))
        return speed

    def _stamps(self, time: np.ndarray) -> np.ndarray:
        jitter = self.rng.uniform(-0.45, 0.45, len(time)) * self.rng.choice([0, 0.1, 1]) / self.rate
        jitter[0] = 0
        return np.round(time + jitter, 6)

    def _kept(self, time: np.ndarray) -> np.ndarray:
        rng, scenario, lost = self.rng, self.scenario, np.zeros(len(time))
        for per_hour, longest in ((scenario.gaps_per_hour, 20), (scenario.dropouts_per_hour, 2)):
            for at in rng.integers(1, len(time), size=rng.poisson(per_hour * time[-1] / 3600)):
                add_at(lost[:-1], at, np.ones(int(log_uniform(rng, 0.2, longest) * self.rate)))
        if scenario.throttled and rng.random() < scenario.throttled:
            is_slow = np.sin(2 * np.pi * (time / rng.uniform(20, 200) + rng.random())) > rng.uniform(-0.3, 0.9)
            lost[1:-1] += (is_slow & (np.arange(len(time)) % max(round(self.rate / THROTTLED_RATE), 1) > 0))[1:-1]
        return lost == 0
