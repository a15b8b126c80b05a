"""A gyroscope whose axes are in another order than the accelerometer's."""

from itertools import permutations

import numpy as np

from imunet.errors import InputError
from imunet.io.signals.driving import FASTEST_CAR, DrivingSeconds, fit
from imunet.vocabulary import GRAVITY

_ALIGNED, _ASKEW = np.cos(np.radians(12)), np.cos(np.radians(22))  # between up and the axis that turns are about
_LEAST_SECONDS = 15
_CHANCE = 3  # standard deviations of a correlation that is due to chance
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
    ranked = sorted(((_tilt_agreement(driving, driving.rates[:, order]), order) for order in orders), reverse=True)
    (best, order), (second, _) = [*ranked, (-1.0, []), (-1.0, [])][:2]
    as_given = _tilt_agreement(driving, driving.rates)
    if _may_turn_about_up(driving, axis):
        return order if order and _tilts_only_in(order, driving, axis) else None
    if best > (max(as_given, 0) if len(orders) == 1 else max(_FOLLOWS, as_given + 0.1, second + 0.1)):
        return order
    if as_given > 2 * _FOLLOWS:  # the device really tilts that way
        return None
    raise InputError(
        "the gyroscope's axes are not in the accelerometer's order: the car turns about an axis "
        f"{np.degrees(np.arccos(abs(axis @ driving.up))):.0f}° from up; name them with --columns gx=...,gy=...,gz=..."
    )


def _may_turn_about_up(driving: DrivingSeconds, axis: np.ndarray) -> bool:
    """Each of the two is judged twice. A bias that changes skews the axis, and a log that is mostly bends skews up."""
    lasting = _lasting(driving.rates)
    changes = lasting[3:] - lasting[:-3]
    turning = driving.rates[driving.level] @ axis
    pull = driving.horizontal[driving.level]
    when_straight = GRAVITY * driving.up + pull.mean(axis=0) - fit(turning, pull).slope * turning.mean()
    ups = np.array([driving.up, when_straight / np.linalg.norm(when_straight)])
    return bool(np.abs(ups @ np.array([axis, _main_axis(changes)[0]]).T).max() > _ASKEW)


def _tilts_only_in(order: list[int], driving: DrivingSeconds, axis: np.ndarray) -> bool:
    """Whether pitch and roll clearly follow gravity in this order, and not as given.

    The turns are taken out, since the little of them that another order tips into roll would outweigh it.
    """
    tilting = driving.rates - (driving.rates @ axis)[:, None] * axis
    as_given, ordered = _tilt_agreement(driving, tilting), _tilt_agreement(driving, tilting[:, order])
    seconds = driving.level.sum()
    return bool(seconds >= 60 and as_given < 0.1 and ordered > max(as_given, 0) + max(0.3, _CHANCE / seconds**0.5))


def _lasting(rates: np.ndarray) -> np.ndarray:
    return np.lib.stride_tricks.sliding_window_view(rates, 3, axis=0).mean(axis=2)


def _main_axis(rates: np.ndarray) -> tuple[np.ndarray, float]:
    """The axis that (W, 3) rates are mostly about, and its share of their power. NaN rows do not count."""
    known = rates[np.isfinite(rates[:, 0])]
    powers, axes = np.linalg.eigh(known.T @ known)
    return axes[:, -1], powers[-1] / powers.sum()


def _turning_axis(driving: DrivingSeconds) -> np.ndarray | None:
    """The one axis about which the device turns for seconds on end while it is pulled sideways, if there is one."""
    if driving.level.sum() < _LEAST_SECONDS:
        return None
    rates = driving.rates - np.median(driving.rates[driving.level], axis=0)
    lasting = _lasting(rates)
    axis, share = _main_axis(lasting)
    turning = np.abs(lasting @ axis)
    cornering = fit(rates @ axis, driving.horizontal)
    # In any unit, the pull is some m/s² in at least a few seconds. More than speed can explain comes from tilting.
    is_pulled = np.count_nonzero(turning * cornering.size > 0.7) >= 3 and cornering.size < FASTEST_CAR
    is_cornering = cornering.correlation > 0.65 and is_pulled
    return axis if share > 0.85 and is_cornering and not _is_one_step(rates[driving.level] @ axis) else None


def _is_one_step(rate: np.ndarray) -> bool:
    """Whether (W,) rates do little but change once, as the bias does when a phone calibrates at its first stop."""
    before = np.arange(1, len(rate))
    explained = np.cumsum(rate - rate.mean())[:-1] ** 2 / (before * (len(rate) - before))
    return bool(explained.max() > 0.7 * rate.var())


def _tilt_agreement(driving: DrivingSeconds, rates: np.ndarray) -> float:
    """The correlation between how gravity moves from second to second, and how the (W, 3) rates say it does."""
    expected = np.cross(driving.up, (rates[1:] + rates[:-1]) / 2)
    seen = np.diff(driving.horizontal, axis=0)
    known = np.isfinite(seen[:, 0])
    expected, seen = expected[known] - expected[known].mean(axis=0), seen[known]
    return float(np.nan_to_num((expected * seen).sum() / (np.linalg.norm(expected) * np.linalg.norm(seen))))
