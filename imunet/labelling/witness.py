"""The accelerometer as a witness to a log's speed: how late that is, and which of its changes really happened.

No mount is needed. Forward is whichever direction fits best, afresh for every few minutes in one place.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from imunet.labelling.steps import HERTZ, Sensed, smoothed
from imunet.runs import true_runs

EARLIEST, LATEST = -3.0, 6.0  # s by which a speed is searched for lag
BLOCK_SECONDS, SHORTEST_BLOCK_SECONDS = 150, 5
SLOPE_SECONDS = 6.0  # what changes more slowly than this may be a hill
HARDEST_PUSH = 4.0  # m/s²; a glitch counts in a fit as no more than this
RIDGE = 0.5  # m²/s³, so that a block without pushes finds no direction


class Lag(NamedTuple):
    seconds: float
    pushes: float  # m²/s³: how much the speed changes, as its squared rate summed over time
    felt_share: float  # of that, which the accelerometer explains


class Witness:
    """`smoothing` is the width in seconds that gives acceleration the bluntness of the speed's rate of change.

    `shove` (N,) is the size of what is felt in any direction, in m/s².
    """

    def __init__(self, sensed: Sensed, smoothing: float) -> None:
        self._accel = smoothed(sensed.accel, smoothing)
        self._blocks = [
            slice(first, last)
            for start, end in true_runs(sensed.riding)
            if end - start >= SHORTEST_BLOCK_SECONDS * HERTZ
            for edges in [np.linspace(start, end, -(-(end - start) // (BLOCK_SECONDS * HERTZ)) + 1, dtype=int)]
            for first, last in pairwise(edges)
        ]
        self._brief = np.zeros_like(self._accel)
        for block in self._blocks:
            self._brief[block] = _brief(self._accel[block], sensed.riding[block])
        self.shove = np.linalg.norm(self._brief, axis=1)

    def lag(self, push: np.ndarray, is_read: np.ndarray) -> Lag:
        """By how much `push` (N,), the speed's rate of change in m/s², comes after what was felt."""
        shifts = np.arange(round(EARLIEST * HERTZ), round(LATEST * HERTZ) + 1)
        brief = _brief(push.clip(-HARDEST_PUSH, HARDEST_PUSH)[:, None], is_read)[:, 0]
        shifted = np.lib.stride_tricks.sliding_window_view(np.pad(brief, (-shifts[0], shifts[-1])), len(shifts))
        explained, whole = np.zeros((2, len(shifts)))
        for block in self._blocks:
            accel = self._brief[block]
            together = accel.T @ shifted[block]
            explained += (together * _solve(accel, together)).sum(0)
            whole += (shifted[block] ** 2).sum(0)
        best = int(explained.argmax())
        if not 0 < best < len(shifts) - 1:
            return Lag(0.0, float(whole[best]) / HERTZ, 0.0)
        before, peak, after = explained[best - 1 : best + 2]
        between = 0.5 * (before - after) / min(before - 2 * peak + after, -1e-12)
        return Lag(float(shifts[best] + between) / HERTZ, float(whole[best]) / HERTZ, float(peak / whole[best]))

    def compare(self, push: np.ndarray, trusted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A `push` (N,) that is on time, and what was felt of it, both without their slow parts. In m/s².

        Only the `trusted` steps say which way is forward.
        """
        claimed, felt = np.zeros((2, len(push)))
        for block in self._blocks:
            weight, both = trusted[block], np.column_stack([push[block], self._accel[block]])
            both -= _slow(both, weight)
            claimed[block], accel = both[:, 0], both[:, 1:]
            fitted = accel * weight[:, None]
            felt[block] = accel @ _solve(fitted, fitted.T @ claimed[block])
        return claimed, felt


def _slow(values: np.ndarray, counted: np.ndarray) -> np.ndarray:
    weight = counted[:, None] + 0.02
    return smoothed(values * weight, SLOPE_SECONDS) / smoothed(weight, SLOPE_SECONDS)


def _brief(values: np.ndarray, counted: np.ndarray) -> np.ndarray:
    return (values - _slow(values, counted)) * counted[:, None]


def _solve(accel: np.ndarray, together: np.ndarray) -> np.ndarray:
    return np.linalg.solve(accel.T @ accel + RIDGE * HERTZ * np.eye(3), together)
