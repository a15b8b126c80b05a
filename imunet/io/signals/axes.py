"""A gyroscope whose axes are in another order than the accelerometer's."""

from itertools import permutations

import numpy as np

from imunet.errors import InputError
from imunet.io.signals.driving import DrivingSeconds, fit

_ALIGNED, _ASKEW = np.cos(np.radians(12)), np.cos(np.radians(22))  # between up and the axis that turns are about
_LEAST_SECONDS = 15
_FOLLOWS = 0.2  # a correlation at which the gyroscope follows the tilt that gravity shows


def gyro_order(driving: DrivingSeconds) -> list[int] | None:
    """The gyroscope's columns that are the accelerometer's x, y and z, or None if nothing speaks against their order.

    A car turns about up. Only correlations are used, so the gyroscope may be in any unit.
    """
    axis = _turning_axis(driving)
    if axis is None:
        return None
    # Turns place one axis. The other two show in how the body pitches and rolls.
    orders = [list(order) for order in permutations(range(3)) if abs(axis[list(order)] @ driving.up) > _ALIGNED]
    ranked = sorted(((_tilt_agreement(driving, order), order) for order in orders), reverse=True)
    (best, order), (second, _) = [*ranked, (-1.0, []), (-1.0, [])][:2]
    as_given = _tilt_agreement(driving, [0, 1, 2])
    if abs(axis @ driving.up) > _ASKEW:
        is_clear = driving.level.sum() >= 60 and best > max(as_given, 0) + 0.3 and as_given < 0.1
        return order if is_clear else None
    if best > (max(as_given, 0) if len(orders) == 1 else max(_FOLLOWS, as_given + 0.1, second + 0.1)):
        return order
    if as_given > 2 * _FOLLOWS:  # the device really tilts that way
        return None
    raise InputError(
        "the gyroscope's axes are not in the accelerometer's order: the car turns about an axis "
        f"{np.degrees(np.arccos(abs(axis @ driving.up))):.0f}° from up; name them with --columns gx=...,gy=...,gz=..."
    )


def _turning_axis(driving: DrivingSeconds) -> np.ndarray | None:
    """The one axis about which the device turns for seconds on end while it is pulled sideways, if there is one."""
    if driving.level.sum() < _LEAST_SECONDS:
        return None
    rates = driving.rates - np.median(driving.rates[driving.level], axis=0)
    lasting = np.lib.stride_tricks.sliding_window_view(rates, 3, axis=0).mean(axis=2)
    lasting = lasting[np.isfinite(lasting[:, 0])]
    powers, axes = np.linalg.eigh(lasting.T @ lasting)
    axis = axes[:, -1]
    turning = np.abs(lasting @ axis)
    cornering = fit(rates @ axis, driving.horizontal)
    # In any unit, the pull is some m/s² in at least a few seconds.
    is_pulled = np.count_nonzero(turning * cornering.size > 0.7) >= 3
    return axis if powers[-1] > 0.85 * powers.sum() and cornering.correlation > 0.65 and is_pulled else None


def _tilt_agreement(driving: DrivingSeconds, order: list[int]) -> float:
    """The correlation between how gravity moves from second to second, and how the rates in this order say it does."""
    rates = driving.rates[:, order]
    expected = np.cross(driving.up, (rates[1:] + rates[:-1]) / 2)
    seen = np.diff(driving.horizontal, axis=0)
    known = np.isfinite(seen[:, 0])
    expected, seen = expected[known] - expected[known].mean(axis=0), seen[known]
    return float(np.nan_to_num((expected * seen).sum() / (np.linalg.norm(expected) * np.linalg.norm(seen))))
