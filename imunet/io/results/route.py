"""Where the car was, how fast it went and how far."""

from dataclasses import dataclass

import numpy as np

METRES_PER_DEGREE = 111_195.0
MAX_FIX_STEP_SECONDS = 10.0  # speed and position arrive slowly, so only a longer wait leaves a hole
_FASTEST = 90.0  # m/s
_FIX_ERROR_METRES = 30.0
_HELD_SECONDS = 2.0  # for which a lone fix still says where the car is
_NEIGHBOURS = (15, 2)  # on each side: many outvote a run of bad fixes, and the nearest show a small leap


@dataclass
class Route:
    """P fixes that a car can have driven through."""

    time: np.ndarray  # (P,) s
    degrees: np.ndarray  # (P, 2): latitude, and longitude that runs on across the date line
    joined: np.ndarray  # (P - 1,): whether the way from each fix to the next is known

    @classmethod
    def through(cls, positions: np.ndarray | None) -> "Route | None":
        """From a recording's (P, 3) positions, without the fixes that most of their neighbours cannot reach."""
        if positions is None:
            return None
        for reach in _NEIGHBOURS:
            against, votes = np.zeros((2, len(positions)))
            for apart in range(1, min(reach + 1, len(positions))):
                too_far = _too_far(positions[:-apart], positions[apart:])
                for side in (slice(None, -apart), slice(apart, None)):
                    against[side] += too_far
                    votes[side] += 1
                if apart == 1 and not too_far.any():
                    break
            positions = positions[2 * against < np.maximum(votes, 1)]
        if len(positions) == 0:
            return None
        before, after = positions[:-1], positions[1:]
        stood_still = _metres(before[:, 1:], after[:, 1:]) < _FIX_ERROR_METRES  # the reader drops repeated fixes
        joined = ((after[:, 0] - before[:, 0] <= MAX_FIX_STEP_SECONDS) | stood_still) & ~_too_far(before, after)
        degrees = np.column_stack([positions[:, 1], np.unwrap(positions[:, 2], period=360)])
        return cls(positions[:, 0], degrees, joined)

    def at(self, time: np.ndarray) -> np.ndarray:
        """(T, 2) latitude and longitude at `time` (T,), or NaN where no fix is near."""
        nearest = np.rint(np.interp(time, self.time, np.arange(len(self.time)))).astype(int)
        held = np.where(np.abs(self.time[nearest] - time)[:, None] <= _HELD_SECONDS, self.degrees[nearest], np.nan)
        between = self._between(time)
        return wrapped(np.where(np.isnan(between), held, between))

    def speed(self, time: np.ndarray) -> np.ndarray:
        """(T,) m/s over the second around each `time`, or NaN."""
        return _metres(self._between(time - 0.5), self._between(time + 0.5))

    def stretches(self) -> list[slice]:
        """The runs of fixes that are joined."""
        edges = [0, *(np.flatnonzero(~self.joined) + 1).tolist(), len(self.time)]
        return list(map(slice, edges, edges[1:]))

    def _between(self, time: np.ndarray) -> np.ndarray:
        is_known = np.r_[False, self.joined, False][np.searchsorted(self.time, time, "right")]
        degrees = np.column_stack([np.interp(time, self.time, column) for column in self.degrees.T])
        return np.where(is_known[:, None], degrees, np.nan)


def wrapped(degrees: np.ndarray) -> np.ndarray:
    """(P, 2) with longitudes from -180 to 180."""
    return np.column_stack([degrees[:, 0], (degrees[:, 1] + 180) % 360 - 180])


def _metres(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Between near points, each (P, 2) in degrees."""
    north, east = wrapped(second - first).T
    return METRES_PER_DEGREE * np.hypot(north, east * np.cos(np.radians(first[:, 0] + north / 2)))


def _too_far(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return _metres(first[:, 1:], second[:, 1:]) > _FIX_ERROR_METRES + _FASTEST * (second[:, 0] - first[:, 0])
