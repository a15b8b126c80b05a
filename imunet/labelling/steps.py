"""A log at five steps a second, and the few operations on such signals that labelling needs."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d, maximum_filter1d

from imunet.vocabulary import STEP_SECONDS

HERTZ = round(1 / STEP_SECONDS)


class Sensed(NamedTuple):
    """What the inertial sensor shows at each step. Step i is centred on i × 0.2 s."""

    accel: np.ndarray  # (N, 3) m/s², in any axes that turn with the vehicle
    yaw_rate: np.ndarray  # (N,) rad/s, without its bias
    riding: np.ndarray  # (N,) true where the device has samples, and moves with a vehicle


def step_means(time: np.ndarray, values: np.ndarray, steps: int) -> np.ndarray:
    """(steps,) from samples (M,) at `time` in seconds. A step without any lies between its neighbours."""
    step = np.rint(time * HERTZ).astype(np.int64)
    counts = np.bincount(step)
    filled = np.flatnonzero(counts)
    return np.interp(np.arange(steps), filled, np.bincount(step, values)[filled] / counts[filled])


def smoothed(values: np.ndarray, seconds: float) -> np.ndarray:
    """By a Gaussian of that width, along the first axis."""
    return gaussian_filter1d(values, seconds * HERTZ, axis=0, mode="nearest")


def grown(mask: np.ndarray, seconds: float) -> np.ndarray:
    """Also true for that long to each side."""
    return maximum_filter1d(mask, 2 * round(seconds * HERTZ) + 1)


def shrunk(mask: np.ndarray, seconds: float) -> np.ndarray:
    return ~grown(~mask, seconds)


def touched(mask: np.ndarray, by: np.ndarray) -> np.ndarray:
    """The whole runs of `mask` in which `by` is true anywhere."""
    run = np.cumsum(mask & ~np.append(False, mask[:-1])) * mask
    return mask & np.bincount(run, by).astype(bool)[run]


def spread(values: np.ndarray) -> float:
    """The standard deviation of noise about 0, whatever a few large values do."""
    return 1.48 * float(np.median(np.abs(values))) if len(values) else 0.0
