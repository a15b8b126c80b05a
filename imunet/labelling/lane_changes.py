"""Lane changes from speed × yaw rate: one wave of it, which carries the vehicle about a lane's width sideways."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import correlate1d, gaussian_filter1d

from imunet.labelling.steps import HERTZ, grown

SECONDS = np.geomspace(2.0, 14.0, 13)  # that one may take
MARGIN_SHARE, LEAST_MARGIN_SECONDS = 0.2, 0.8  # of steady road that is looked at on each side
SLOWEST = 3.0  # m/s
# Metres moved over, and the share of the sideways pull's variance that the wave explains.
CLEAR_METRES, CLEAR_FIT = (2.3, 10.0), 0.88
POSSIBLE_METRES, POSSIBLE_FIT = (1.6, 15.0), 0.7
BLUR = 0.2  # a Gaussian's width, in half waves. Without it, a gyro's noise would hide a gentle wave from that fit.
BLURRED_HEIGHT = np.exp(-((np.pi * BLUR) ** 2) / 2)
GENTLE_PULL = 0.6  # m/s²; the road's own bends make waves as large as this


class LaneChanges(NamedTuple):
    clear: list[tuple[int, int, int]]  # first step, the step after the last, and the side, where +1 is left
    possible: np.ndarray  # (N,) true wherever one may be under way


def find_lane_changes(speed: np.ndarray, yaw_rate: np.ndarray) -> LaneChanges:
    """From m/s and rad/s, both (N,)."""
    pull, steps = speed * yaw_rate, len(speed)
    possible, candidates = np.zeros(steps, bool), []
    for seconds in SECONDS:
        half = round(seconds * HERTZ / 2)
        metres_per_height = (2 * half / HERTZ) ** 2 / (2 * np.pi) * (speed > SLOWEST)
        blurred = gaussian_filter1d(pull, BLUR * half)
        height, fit = _waves(blurred, half, road_terms=2)  # also where a curve tightens or opens meanwhile
        metres = np.abs(height) / BLURRED_HEIGHT * metres_per_height
        maybe = (metres > POSSIBLE_METRES[0]) & (metres < POSSIBLE_METRES[1]) & (fit > POSSIBLE_FIT)
        possible |= grown(maybe, half / HERTZ + LEAST_MARGIN_SECONDS)
        height, fit = _waves(pull, half, road_terms=1)
        metres = np.abs(height) * metres_per_height
        is_clear = (metres > CLEAR_METRES[0]) & (metres < CLEAR_METRES[1]) & (np.abs(height) > GENTLE_PULL)
        for middle in np.flatnonzero(fit > CLEAR_FIT).tolist():
            side = int(np.sign(height[middle]) * is_clear[middle])
            candidates.append((-fit[middle], max(middle - half, 0), min(middle + half + 1, steps), side))
    clear, taken = [], np.zeros(steps, bool)
    for _, start, end, side in sorted(candidates):  # the best account of a wave decides, even if it is no lane change
        if not taken[start:end].any():
            taken[start:end] = True
            clear += [(start, end, side)] * bool(side)
    return LaneChanges(sorted(clear), possible)


def _waves(pull: np.ndarray, half: int, road_terms: int) -> tuple[np.ndarray, np.ndarray]:
    """The height in m/s² and the fit of one sine of 2 × `half` steps about each step, on top of a polynomial."""
    reach = half + round(max(2 * half * MARGIN_SHARE, LEAST_MARGIN_SECONDS * HERTZ))
    offsets = np.arange(-reach, reach + 1)
    wave = -np.sin(np.pi * offsets / half) * (np.abs(offsets) < half)
    basis, sizes = np.linalg.qr(np.column_stack([np.vander(offsets, road_terms), wave]))
    *road, along = (correlate1d(pull, weights, mode="nearest") for weights in basis.T)
    variation = correlate1d(pull**2, np.ones(len(wave)), mode="nearest") - sum(term**2 for term in road)
    return along / sizes[-1, -1], along**2 / (variation + 1e-6)
