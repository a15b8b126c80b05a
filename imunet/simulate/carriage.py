"""How the device moves against the vehicle, or against the ground where there is none."""

import numpy as np

from imunet.simulate.noise import RATE, add_at, pulse, rate_of
from imunet.vocabulary import SITUATIONS

RIDING, HANDLED, NO_VEHICLE = range(len(SITUATIONS))
ROLL, PITCH, YAW = range(3)  # about the forward, left and up axes


def turned(vectors: np.ndarray, angle: np.ndarray, axis: int = YAW) -> np.ndarray:
    """(..., N, 3) turned about one axis by `angle` (N,) in rad."""
    first, second = (axis + 1) % 3, (axis + 2) % 3
    cos, sin, result = np.cos(angle), np.sin(angle), vectors.copy()
    result[..., first] = cos * vectors[..., first] - sin * vectors[..., second]
    result[..., second] = sin * vectors[..., first] + cos * vectors[..., second]
    return result


class Carriage:
    """N steps, to which each movement is added. A movement may begin before the log does, and end after it.

    The device's pose is a yaw, then a pitch, then a roll. It is kept as their rates, so that a turn lasts.
    """

    def __init__(self, count: int) -> None:
        self.rates = np.zeros((count, 3))  # rad/s
        self.accel = np.zeros((count, 3))  # m/s², in the vehicle's axes
        self.pace = np.zeros(count)  # m/s on foot
        self.situation = np.full(count, RIDING, np.int8)
        self.aboard = np.ones(count, bool)  # where the engine can be felt

    def mark(self, start: int, end: int, situation: int) -> None:
        """Being in no vehicle outranks being handled."""
        span = self.situation[max(start, 0) : max(end, 0)]
        np.maximum(span, situation, out=span)

    def swing(self, start: int, rates: np.ndarray, lever: np.ndarray) -> None:
        """Turn at `rates` (n, 3) about a pivot that is `lever` (3,) metres from the device."""
        add_at(self.rates, start, rates)
        add_at(self.accel, start, rate_of(rates) @ np.cross(np.eye(3), lever))

    def turn(self, start: int, seconds: float, angles: np.ndarray, lever: np.ndarray, edge: float = 0.5) -> None:
        """Turn through `angles` (3,) in rad, and stay there. Starting and stopping each take `edge` of the time."""
        shape = pulse(seconds, edge, edge)
        self.swing(start, np.outer(shape * (RATE / shape.sum()), angles), lever)

    def move(self, start: int, seconds: float, metres: np.ndarray) -> None:
        """Go from rest to rest over `metres` (3,)."""
        shape = pulse(seconds, 0.5, 0.5)
        add_at(self.accel, start, np.outer(rate_of(shape * (RATE / shape.sum())), metres))

    def angles(self) -> np.ndarray:
        """(N, 3) roll, pitch and yaw in rad."""
        return (np.cumsum(self.rates, 0) - self.rates / 2) / RATE

    def gyro(self, angles: np.ndarray) -> np.ndarray:
        """(N, 3) rad/s in the vehicle's axes, given `angles()`."""
        roll_rate, pitch_rate, yaw_rate = self.rates.T
        pitch = angles[:, PITCH]
        level = np.stack([roll_rate * np.cos(pitch), pitch_rate, yaw_rate - roll_rate * np.sin(pitch)], 1)
        return turned(level, angles[:, YAW])
