"""What positions say about a drive: speed, heading, and jumps that no car makes."""

import numpy as np

_EARTH_RADIUS = 6.371e6
_MOVING = 3.0  # m/s; slower, and positions give no heading
_SETTLING_SECONDS = 6.0  # for which fixes stay rough after a pause


def _places(positions: np.ndarray) -> np.ndarray:
    """(P,) metres east + i north, from (P, 3) time, latitude and longitude."""
    latitude, longitude = np.radians(positions[:, 1:]).T
    return _EARTH_RADIUS * (np.unwrap(longitude) * np.cos(np.median(latitude)) + 1j * latitude)


def _legs(positions: np.ndarray, time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The (W,) moves in the 1.5 s before and after each time. NaN where fixes are few."""
    fixed = positions[:, 0]
    before, now, after = (
        np.interp(time + shift, fixed, _places(positions), np.nan, np.nan) for shift in (-1.5, 0, 1.5)
    )
    now[np.searchsorted(fixed, time + 2.5) - np.searchsorted(fixed, time - 2.5) < 3] = np.nan
    return now - before, after - now


def speed_and_yaw(positions: np.ndarray, time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Speed in m/s and yaw rate in rad/s at (W,) times. NaN without fixes, or without a heading."""
    first, second = _legs(positions, time)
    speed = np.abs(first + second) / 3
    return speed, np.where(speed > _MOVING, np.angle(second * np.conj(first)) / 1.5, np.nan)


def headings(positions: np.ndarray, time: np.ndarray) -> np.ndarray:
    """The direction of travel in rad, anticlockwise, at (W,) times. NaN when nearly still."""
    first, second = _legs(positions, time)
    return np.where(np.abs(first + second) > 2 * _MOVING, np.angle(first + second), np.nan)


def jumps(positions: np.ndarray, least_metres: float) -> list[tuple[float, float]]:
    """The times of the two fixes around each lasting jump, as when recording was paused while the car drove on."""
    time, places = positions[:, 0], _places(positions)
    distances, steps = np.abs(np.diff(places)), np.diff(time)
    found: list[tuple[float, float]] = []
    for row in np.flatnonzero(distances > least_metres + 15 * steps).tolist():
        earlier, later = np.searchsorted(time, time[row] + np.array([-10, 3]))
        if row - earlier < 3 or (found and time[row] - found[-1][0] < _SETTLING_SECONDS):
            continue  # the first fixes after any start are rough
        speeds = distances[earlier:row] / steps[earlier:row]
        ends = np.array([row + 1, min(max(later, row + 1), len(time) - 1)])
        reach = least_metres + (1.3 * np.median(speeds) + 3) * (time[ends] - time[row])
        is_return = distances[earlier:row].max() > 0.7 * distances[row]  # from a stray fix
        if (np.abs(places[ends] - places[row]) > reach).all() and not is_return:
            found.append((float(time[row]), float(time[row + 1])))
    return found
