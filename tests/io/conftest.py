"""A small drive made from kinematics alone, and ways to save it."""

from dataclasses import dataclass

import numpy as np
import pytest

G = 9.80665


@dataclass
class Drive:
    """Forward, left, up axes, in SI units."""

    time: np.ndarray
    accel: np.ndarray
    gyro: np.ndarray
    speed: np.ndarray
    latitude: np.ndarray
    longitude: np.ndarray

    def columns(self, *extra, **changes):
        columns = {"time": self.time}
        columns |= {f"a{axis}": changes.get("accel", self.accel)[:, i] for i, axis in enumerate("xyz")}
        columns |= {f"g{axis}": changes.get("gyro", self.gyro)[:, i] for i, axis in enumerate("xyz")}
        columns |= {name: getattr(self, name) for name in extra}
        return columns | {name: value for name, value in changes.items() if name not in ("accel", "gyro")}

    def text(self, header="time,ax,ay,az,gx,gy,gz", *columns, separator=",", number="{:.6f}"):
        """A table of `columns`: numbers, (N, 3) arrays, or text. With none given, the plain log."""
        cells = []
        for column in columns or (self.time, self.accel, self.gyro):
            column = np.asarray(column)
            for part in column.T if column.ndim == 2 else [column]:
                cells.append(
                    [number.format(value) if part.dtype.kind == "f" else str(value) for value in part.tolist()]
                )
        return "\n".join([header, *map(separator.join, zip(*cells, strict=True))]) + "\n"

    def check(self, recording, rows=slice(None), seconds=1e-5, within=1e-4):
        time = self.time[rows]
        np.testing.assert_allclose(recording.time, time - time[0], rtol=0, atol=seconds)
        np.testing.assert_allclose(recording.accel, self.accel[rows], rtol=0, atol=within)
        np.testing.assert_allclose(recording.gyro, self.gyro[rows], rtol=0, atol=within)


def _make_drive(seconds=70, rate=20, seed=0, road="town", noise=1.0):
    rng = np.random.default_rng(seed)
    time = np.arange(round(seconds * rate)) / rate
    phase = rng.uniform(0, 6)
    if road == "town":
        speed, yaw = 9 + 4 * np.sin(time / 3 + phase), 0.4 * np.sin(time / 4.3 + 1) ** 5
    elif road == "errand":  # never repeats itself
        speed, yaw = (
            np.interp(time, np.arange(0, seconds + 4, 4), rng.normal(size=len(time[:: 4 * rate]) + 1)) for _ in "vw"
        )
        speed, yaw = 10 + 2 * speed, 0.15 * yaw
    elif road == "two turns":
        speed, yaw = 8 + 0 * time, 0.3 * (abs(time - 15) < 2.5) - 0.3 * (abs(time - 40) < 2.5)
    elif road == "motorway":
        speed, yaw = 30 + np.sin(time / 9 + phase), 0.025 * np.sin(time / 7 + phase)
    else:
        speed = yaw = np.zeros(len(time))
    heading = np.cumsum(yaw) / rate
    place = np.cumsum(speed * np.exp(1j * heading)) / rate
    accel = np.c_[np.gradient(speed, time), speed * yaw, np.full(len(time), G)]
    gyro = np.c_[np.zeros((len(time), 2)), yaw]
    return Drive(
        time,
        accel + noise * rng.normal(0, 0.1, accel.shape),
        gyro + noise * rng.normal(0, 0.005, gyro.shape),
        speed,
        48 + place.imag / 111195,
        11 + place.real / (111195 * np.cos(np.radians(48))),
    )


@pytest.fixture(scope="session")
def make_drive():
    return _make_drive


@pytest.fixture
def drive():
    return _make_drive()


@pytest.fixture
def save(tmp_path):
    """Write text or bytes under a name, and return the path."""

    def write(content, name="drive.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write
