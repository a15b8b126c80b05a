"""A log after reading: SI units, one clock, sensor axes."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import numpy as np

from imunet.vocabulary import GRAVITY, MAX_STEP_SECONDS

__all__ = ["GRAVITY", "MAX_STEP_SECONDS", "Recording"]


@dataclass
class Recording:
    """N samples. Values are finite unless said otherwise."""

    name: str
    time: np.ndarray  # (N,) float64, s from the first sample, strictly increasing
    accel: np.ndarray  # (N, 3) float32, m/s², up reads +g
    gyro: np.ndarray | None  # (N, 3) float32, rad/s, right-handed
    mag: np.ndarray | None = None  # (N, 3) float32, µT
    speed: np.ndarray | None = None  # (N,) float32, m/s, NaN where there is no reading
    positions: np.ndarray | None = None  # (P, 3) float64: time in s, latitude and longitude in degrees
    has_gravity: bool = True
    mount: str | None = None  # letters or "earth", where the log itself gives it
    source: dict[str, Any] = field(default_factory=dict)  # plain data on what was read: format, columns, units
    notes: list[str] = field(default_factory=list)  # each thing assumed or repaired, as a sentence
    start: datetime | None = None  # the clock at time 0, with its zone if the log gives one; None without a calendar
