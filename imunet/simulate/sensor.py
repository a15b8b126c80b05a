"""The logger: mount, clock, vibration that aliases, and the faults of real devices."""

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.signal import lfilter
from scipy.spatial.transform import Rotation

from imunet.io.recording import GRAVITY, Recording
from imunet.simulate.driver import Path
from imunet.simulate.noise import RATE, add_at, band_noise, log_uniform, pulse
from imunet.simulate.scenarios import Scenario
from imunet.simulate.vehicle import Body

METRES_PER_DEGREE = 111_320


def _sample(signal: np.ndarray, time: np.ndarray) -> np.ndarray:
    """A signal (N, ...) on the simulator's clock, read at `time`."""
    position = np.clip(time * RATE, 0, len(signal) - 1.001)
    index = position.astype(int)
    share = (position - index).reshape(-1, *[1] * (signal.ndim - 1))
    return signal[index] * (1 - share) + signal[index + 1] * share


def _lagged(signal: np.ndarray, seconds: float) -> np.ndarray:
    keep = np.exp(-1 / (RATE * seconds))
    return lfilter([1 - keep], [1, -keep], signal - signal[0], axis=0) + signal[0]


def _turned(vectors: np.ndarray, angle: np.ndarray) -> np.ndarray:
    """(N, 3) turned about z."""
    cos, sin = np.cos(angle), np.sin(angle)
    x, y, z = vectors.T
    return np.stack([cos * x - sin * y, sin * x + cos * y, z], 1)


class Sensor:
    """One device in one car."""

    def __init__(self, rng: np.random.Generator, scenario: Scenario) -> None:
        self.rng, self.scenario = rng, scenario
        self.rate = float(rng.choice(scenario.rates))
        self.poor = rng.random() < scenario.poor_sensor
        self.yaw_only = rng.random() < scenario.yaw_only
        self.earth_axes = rng.random() < scenario.earth_axes
        self.mount = np.eye(3) if self.earth_axes else Rotation.random(None, rng).as_matrix()
        self.handled: list[tuple[float, float]] = []  # s

    def record(self, path: Path, body: Body, name: str) -> Recording:
        """Log the drive."""
        rng = self.rng
        seconds = (len(path.speed) - 1) / RATE
        time = np.arange(int(seconds * self.rate) + 1) / self.rate
        accel, gyro = self._inertial(path, body, time)
        mag = _turned(np.array([[0, rng.uniform(15, 35), rng.uniform(-50, 50)]]).repeat(len(time), 0),
                      -_sample(body.heading, time))  # fmt: skip
        axes = np.stack([accel, gyro, mag], 1)
        if self.earth_axes:
            axes = np.stack([_turned(axis, _sample(body.heading, time)) for axis in (accel, gyro, mag)], 1)
        axes = (axes.reshape(-1, 3) @ self.mount).reshape(-1, 3, 3)
        self._remount(axes, seconds)
        accel, gyro, mag = self._errors(axes, _sample(path.speed, time) == 0)
        fixes = np.arange(int(seconds) + 1.0)
        speed = np.abs(_sample(path.speed, fixes - rng.uniform(0, 0.9)))
        speed = np.abs(speed + rng.normal(0, log_uniform(rng, 0.02, 0.3), len(fixes)) * np.clip(speed, 0.3, 1))
        kept = self._kept(time)
        accel, gyro, mag, speed = (x[kept].astype(np.float32) for x in (accel, gyro, mag, speed[time.astype(int)]))
        return Recording(
            name,
            self._stamps(time)[kept],
            accel,
            gyro,
            mag,
            speed,
            positions=self._positions(path, body),
            mount="earth" if self.earth_axes else None,
            source={"format": "simulation"},
        )

    def _inertial(self, path: Path, body: Body, time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Acceleration and rate in body axes at `time`, with vibration."""
        rng, accel, gyro = self.rng, body.accel, body.gyro
        if self.earth_axes or (self.yaw_only and rng.random() < 0.75):
            # The phone's own gravity filter swallows much of whatever lasts.
            swallowed = 1 if self.earth_axes else rng.uniform(0.4, 1)
            accel = accel - swallowed * (_lagged(accel, log_uniform(rng, 0.7, 3)) - [0, 0, GRAVITY])
        gyro_delay = rng.uniform(0, 0.04)
        if self.yaw_only:
            gyro, gyro_delay = _lagged(gyro, rng.uniform(0.05, 0.4)), rng.uniform(0, 0.4)
            accel = _lagged(accel, rng.uniform(0.02, 0.3))
        elif self.poor and rng.random() < 0.6:
            gyro, gyro_delay = _lagged(gyro, rng.uniform(0.05, 0.3)), rng.uniform(0, 0.2)
        accel, gyro = _sample(accel, time), _sample(gyro, time - gyro_delay)

        # A device that filters before it samples keeps fast vibration out of the slow band; others fold it in.
        folded = 1.0 if self.poor or rng.random() < 0.35 else log_uniform(rng, 0.05, 0.5)
        rattle = log_uniform(rng, 0.6, 3.5) if self.poor else log_uniform(rng, 0.03, 0.8)
        engine = log_uniform(rng, 0.2, 2.5) if self.poor else log_uniform(rng, *self.scenario.engine)
        gyro_share = log_uniform(rng, 0.002, 0.03) if self.poor else log_uniform(rng, 0.01, 0.2)  # rad/s per m/s²
        gyro_share = min(gyro_share, np.radians(5) / max(rattle, engine))
        revs = rng.uniform(20, 32) * (1 + 0.004 * band_noise(rng, len(path.speed), 0.01, 0.2))
        revs *= 1 + np.tanh(np.abs(path.speed) / 5) * (1.5 + 0.4 * band_noise(rng, len(path.speed), 0.01, 0.1))
        phase = 2 * np.pi * _sample(np.cumsum(revs) / RATE, time)
        tone = np.stack([np.sin(phase), np.cos(phase), np.sin(2 * phase)], 1) * engine
        if self.rate < 70:
            tone *= folded
        if rng.random() < 0.25:  # the engine stops when the car does
            tone *= _sample(gaussian_filter1d((path.speed != 0) * 1.0, RATE / 2), time)[:, None]
        shaking = _sample(body.shaking, time)[:, None] * rattle + engine * log_uniform(rng, 0.02, 0.3)
        for signal, share in ((accel, 1.0), (gyro, gyro_share)):
            white = rng.standard_normal((len(time) + 1, 3), dtype=np.float32)
            fast = folded * white[1:] + (1 - folded) * min(0.7, self.rate / 70) * np.diff(white, axis=0)
            signal += share * (shaking * fast * rng.uniform(0.5, 1.2, 3) + tone @ rng.normal(0, 0.6, (3, 3)))
        if self.yaw_only:
            gyro[:, :2] = 0
            gyro[:, 2] += rng.normal(0, np.radians(rng.uniform(0.05, 0.3)) * np.sqrt(self.rate / 10), len(time))
        return accel, gyro

    def _errors(self, axes: np.ndarray, resting: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Scale, bias, drift, noise and rounding on (N, sensor, axis) readings."""
        rng, count = self.rng, len(axes)
        accel, gyro, mag = axes.transpose(1, 0, 2)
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

    def _remount(self, axes: np.ndarray, seconds: float) -> None:
        """Pick the device up, wave it about, and put it back some other way."""
        rng = self.rng
        count = rng.poisson(self.scenario.remounts_per_hour * seconds / 3600)
        for start in np.sort(rng.uniform(0, max(seconds - 20, 0), count)):
            if self.handled and start < self.handled[-1][1] + 5:
                continue
            first, steps = int(start * self.rate), int(rng.uniform(3, 12) * self.rate)
            if first + steps > len(axes):
                continue
            hand = np.stack([band_noise(rng, steps, 0.1, 0.8, self.rate) for _ in range(3)], 1)
            hand *= (
                rng.uniform(0.6, 1.5) * np.interp(np.linspace(0, 49, steps), np.arange(50), pulse(1, 0.1, 0.1))[:, None]
            )
            pose = np.eye(3)
            for step, turn in enumerate(Rotation.from_rotvec(hand / self.rate).as_matrix()):
                pose = pose @ turn
                axes[first + step] = axes[first + step] @ pose
            axes[first : first + steps, 1] += hand
            axes[first + steps :] = axes[first + steps :] @ pose
            self.handled.append((first / self.rate, (first + steps) / self.rate))

    def _stamps(self, time: np.ndarray) -> np.ndarray:
        jitter = self.rng.uniform(-0.45, 0.45, len(time)) * self.rng.choice([0, 0.1, 1]) / self.rate
        jitter[0] = 0
        return np.round(time + jitter, 6)

    def _kept(self, time: np.ndarray) -> np.ndarray:
        lost = np.zeros(len(time))
        for at in self.rng.integers(1, len(time), size=self.rng.poisson(self.scenario.gaps_per_hour * time[-1] / 3600)):
            add_at(lost[:-1], at, np.ones(int(log_uniform(self.rng, 0.2, 20) * self.rate)))
        return lost == 0

    def _positions(self, path: Path, body: Body) -> np.ndarray:
        place = np.cumsum(path.speed * np.exp(1j * body.heading))[::RATE] / RATE / METRES_PER_DEGREE
        return np.stack([np.arange(len(place)), place.imag, place.real], 1)  # on the equator, where degrees are square
