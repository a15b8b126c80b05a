"""What recognition gives back."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa


@dataclass
class Motion:
    """S evenly spaced steps of filtered motion in vehicle axes. NaN in gaps and while the device is handled."""

    time: np.ndarray  # (S,) s
    forward: np.ndarray  # (S,) m/s², NaN while the mount is unknown
    left: np.ndarray  # (S,) m/s², NaN while the mount is unknown
    yaw_rate: np.ndarray  # (S,) rad/s, left positive
    state_probs: dict[str, np.ndarray]  # state name: (S,)


@dataclass
class Result:
    """One recognised log. A model that has no states, or no events, leaves that table `None`."""

    states: pa.Table | None  # start, end, label, confidence
    events: pa.Table | None  # start, end, label, severity, confidence, peak_g, heading_change_deg
    summary: dict[str, Any]  # plain data: what was read and assumed, the mount, counts, trip score
    motion: Motion | None = None
