"""Units, checked against what a car can do. A right log must pass, so only clear evidence counts."""

from math import log2
from typing import NamedTuple

import numpy as np

from imunet.errors import InputError
from imunet.io.signals import track
from imunet.io.signals.clock import sampled
from imunet.io.signals.driving import CLEAR, FASTEST_CAR, TURNING, DrivingSeconds, fit, quantile, second_means
from imunet.io.units import UNITS
from imunet.runs import runs, true_runs
from imunet.vocabulary import GRAVITY

_CERTAIN = 0.88  # one at which the slope is precise too
_SPINNING = 8.0  # rad/s
_LEAST_TO_OVERRULE = 5  # seconds of driving
_FROZEN_SECONDS, _PUSHED = 10, 2.0  # s of one speed, and the range of m/s² that belies it
_PITCH_GAIN = 1.1  # a car pitches as it speeds up or brakes, which adds gravity to the reading


class Scale(NamedTuple):
    """The unit that a sensor's values are in."""

    unit: str
    size: float  # in SI units
    why: str = ""  # the evidence, where it was needed


def known_scale(quantity: str, unit: str, why: str = "") -> Scale:
    """A unit from the vocabulary."""
    return Scale(unit, UNITS[quantity][unit][0], why)


def gravity_level(time: np.ndarray, accel: np.ndarray) -> tuple[float, float]:
    """The usual size of the mean over a second, and how much it varies relative to that. Gravity does not vary."""
    sizes = np.linalg.norm(second_means(time, accel), axis=1)
    level = quantile(sizes, 0.3)  # below the middle, since hard driving only adds to it
    return level, (quantile(sizes, 0.85) - quantile(sizes, 0.15)) / level if level > 0 else np.inf


def accel_scale(level: float, spread: float, declared: str | None, is_linear: bool) -> Scale:
    """The unit in which the accelerometer reads 1 g, or in which it plainly has no gravity."""
    expected = known_scale("accel", declared or "m/s2")
    in_g = level * expected.size / GRAVITY
    if 0.69 < in_g < 1.45 or (is_linear and in_g < 0.4):
        return expected
    if spread < 0.4:
        why = f"gravity reads {level:.4g}"
        for unit in ("m/s2", "g", "mg", "ft/s2"):
            scale = known_scale("accel", unit, why)
            if abs(log2(level * scale.size / GRAVITY)) < (0.1 if unit == "ft/s2" else 0.53):
                return scale
    if spread < 0.2:  # a range set wrongly, or raw counts, is out by a power of two
        for scale in (expected, known_scale("accel", "g")):
            octaves = log2(level * scale.size / GRAVITY)
            is_small = level < 0.4 and declared != "g"  # more likely the bias of a sensor that leaves gravity out
            if abs(octaves - round(octaves)) < 0.1 and not is_small and (abs(octaves) < 3.5 or scale.unit == "g"):
                factor = 2.0 ** -round(octaves)
                return Scale(f"{factor:.6g}{scale.unit}", factor * scale.size, f"gravity reads {level:.4g}")
    if in_g < 0.06 or (in_g < 0.4 and spread >= 0.2):
        return expected
    raise InputError(
        f"the accelerometer usually reads {level:.4g}, which is 1 g in no known unit; "
        f"pass --accel-unit, with a factor for raw counts, such as {1 / level:.3g}g"
    )


def mag_scale(mag: np.ndarray, declared: str | None) -> Scale:
    """The unit in which (N, 3) readings are of the order of the earth's field, 25 to 65 µT."""
    level = float(np.median(np.linalg.norm(sampled(mag).astype(np.float64), axis=1)))
    for unit in (declared or "uT", "uT", "gauss", "nT", "T"):
        if 10 < level * UNITS["mag"][unit][0] < 1000:  # iron in the car adds to it
            return known_scale("mag", unit, "" if unit == (declared or "uT") else f"the field reads {level:.3g}")
    return known_scale("mag", declared or "uT")


def gyro_scale(driving: DrivingSeconds, declared: str | None, is_counts: bool) -> Scale:
    """Radians or degrees a second. The two differ 57 times, and a car cannot turn 57 times as fast."""
    level = driving.level
    why = None if declared else _keeps_spinning(driving)
    if level.sum() < (_LEAST_TO_OVERRULE if declared else 3):
        return known_scale("gyro", "deg/s", why) if why else known_scale("gyro", declared or "rad/s")
    yaw = np.abs(driving.yaw[level])
    if declared is None and (is_counts or quantile(yaw, 0.98) > 150):
        raise InputError("the gyroscope seems to give raw counts; pass --gyro-unit with a factor, such as 0.061deg/s")
    if declared not in (None, "rad/s", "deg/s"):
        return known_scale("gyro", declared)
    tilt_rates = driving.tilt_rates[level]
    swing = np.linalg.norm(tilt_rates - np.median(tilt_rates, axis=0), axis=1)
    if declared == "deg/s":
        turning = yaw > TURNING
        if (
            turning.sum() >= 4
            and quantile(yaw, 0.99) < 1.5
            and np.median(swing[turning]) < 0.06
            and _fits_radians(driving)
        ):
            return known_scale("gyro", "rad/s", "the car would corner at hundreds of km/h otherwise")
        return known_scale("gyro", "deg/s")
    why = _against_radians(driving, swing, declared is not None) or why
    return known_scale("gyro", "deg/s", why) if why else known_scale("gyro", "rad/s")


def _keeps_spinning(driving: DrivingSeconds) -> str | None:
    """Why the values cannot be rad/s even for a walker or a hand, which never turn fast for long."""
    rates = driving.all_rates[min(3, len(driving.level) // 4) :]
    is_fast = np.count_nonzero(rates > _SPINNING) >= max(3, 0.02 * len(rates))
    is_endless = len(rates) >= 8 and np.median(rates) > 2
    is_spinning = (is_fast or is_endless) and not _fits_radians(driving)
    return f"it reads up to {rates.max():.3g} for a second, too fast for rad/s" if is_spinning else None


def _fits_radians(driving: DrivingSeconds) -> bool:
    """Whether, bursts of absurd values aside, the turns are taken at a car's speed."""
    cornering = driving.cornering(fastest=1.5)
    return cornering.correlation > CLEAR and 1.5 < cornering.size < FASTEST_CAR


def _against_radians(driving: DrivingSeconds, swing: np.ndarray, is_declared: bool) -> str | None:
    """Why the values cannot be rad/s. It takes more to overrule a header, since a device on a table can spin.

    `swing` is how fast the device tilts in each level second, less the bias.
    """
    level = driving.level
    yaw, cornering = np.abs(driving.yaw[level]), driving.cornering()
    is_crawl = cornering.correlation > CLEAR and cornering.size < 1
    spinning = int(np.count_nonzero(yaw > _SPINNING))
    if not is_declared:  # a swivel by hand is this fast too, but is over sooner
        spinning = max(
            spinning, sum(end - start for start, end in true_runs(abs(driving.yaw) > 2.5) if end - start > 2)
        )
    is_spinning = spinning >= max(3, 0.005 * len(yaw))
    if is_spinning and (is_crawl or not _fits_radians(driving)):
        return f"it reads up to {yaw.max():.3g} for a second, too fast for rad/s"
    tilts = driving.tilts[np.isfinite(driving.tilts)]
    is_rolling = np.median(np.linalg.norm(driving.tilt_rates[level], axis=1)) > max(0.3, 4 * quantile(tilts, 0.5))
    if is_rolling or quantile(swing, 0.7) > max(0.12, 6 * quantile(tilts, 0.7)):
        return "in rad/s the device would tumble, yet gravity stays put"
    if not is_declared and is_crawl and quantile(yaw, 0.95) > 0.7 and len(yaw) >= 30:
        return "in rad/s the car would corner at a crawl"
    fast = yaw > 0.6
    force = np.linalg.norm(driving.horizontal[level][fast], axis=1)
    if not is_declared and fast.sum() >= max(10, 0.15 * len(yaw)) and np.median(force / yaw[fast]) < 1:
        return "in rad/s the car would spin with no cornering force"
    return None


def frozen_speed(driving: DrivingSeconds, time: np.ndarray, speed: np.ndarray) -> list[slice]:
    """Runs of samples in which speed keeps one value although the car is pushed about, as after a lost fix."""
    readings = np.flatnonzero(~np.isnan(speed))
    starts, ends = runs(speed[readings])
    firsts, lasts = readings[starts], readings[ends - 1]
    long = time[lasts] - time[firsts] > _FROZEN_SECONDS
    frozen = []
    for first, last in zip(firsts[long].tolist(), lasts[long].tolist(), strict=True):
        # A fix comes late, so the car may have moved off in a run's last seconds.
        inner = slice(*np.searchsorted(driving.time, [time[first] + 2, time[last] - 3]))
        force = driving.horizontal[inner][driving.level[inner]]
        jitter = quantile(np.linalg.norm(np.diff(force, axis=0), axis=1), 0.5)
        if len(force) > 3 and np.linalg.norm(np.ptp(force, axis=0)) > _PUSHED + 3 * jitter:
            frozen.append(slice(first, last + 1))
    return frozen


def speed_scale(
    driving: DrivingSeconds | None, speed: np.ndarray, positions: np.ndarray | None, expected: str | None
) -> Scale | None:
    """The unit of (N,) speed, or None if it is unknown or the speed does not fit the motion."""
    measured = _measured_speed_unit(driving, driving.means(speed), positions) if driving else None
    if measured is None:
        top = np.nanmax(speed) * UNITS["speed"][expected][0] if expected else np.inf
        return known_scale("speed", expected) if expected and top < 1.5 * FASTEST_CAR else None
    size, is_precise, why = measured
    errors = {unit: abs(log2(size / value)) for unit, (value, _) in UNITS["speed"].items()}
    if expected and errors[expected] < (0.6 if is_precise else 1.1):
        return known_scale("speed", expected)
    if positions is None:  # only they are precise enough to tell knots from mph
        del errors["knots"]
    if expected and not is_precise:  # a phone's gravity filter can halve the force, which would pass for mph
        del errors["mph"]
    unit = min(errors, key=lambda name: errors[name])
    return known_scale("speed", unit, why) if errors[unit] < 0.33 else None


def _measured_speed_unit(
    driving: DrivingSeconds, speed: np.ndarray, positions: np.ndarray | None
) -> tuple[float, bool, str] | None:
    """The size of the unit of (W,) speed, whether that is precise, and the evidence."""
    if positions is not None:
        over_ground = track.speed_and_yaw(positions, driving.time)[0]
        moving = (over_ground > 2) & np.isfinite(speed)
        if moving.sum() >= 5:
            size = float(np.median(over_ground[moving] / np.maximum(speed[moving], 1e-3)))
            return size, True, "that fits the positions"
    turning = (np.abs(driving.yaw) > TURNING) & np.isfinite(speed)
    if turning.sum() >= 4:
        left = fit(speed * driving.yaw, driving.horizontal)
        if left.correlation > CLEAR:
            return left.size, left.correlation > _CERTAIN, "that fits the force in turns"
        if not speed[turning].any() and driving.cornering().correlation > CLEAR:
            return np.inf, True, "it stays at zero"
    forward = driving.speeding_up(speed)
    if forward.correlation > 0.8:
        return forward.size / _PITCH_GAIN, forward.correlation > 0.95, "that fits the accelerometer"
    late = driving.speeding_up_late(speed)
    if late.correlation > 0.8:
        return late.size / _PITCH_GAIN, False, "that fits the accelerometer"
    return None


def gyro_range_factor(driving: DrivingSeconds, speed: np.ndarray | None, positions: np.ndarray | None) -> float:
    """The power of two by which a gyroscope with its range set wrongly must be multiplied, or 1.

    (N,) `speed` is believed to be in m/s, and counts only if the accelerometer bears that out.
    """
    factors = []
    if positions is not None:
        yaw = track.speed_and_yaw(positions, driving.time)[1]
        heading = fit(yaw, driving.yaw[:, None])
        if heading.correlation > _CERTAIN and np.count_nonzero(np.abs(yaw) > TURNING) >= 4:
            factors.append(1 / heading.size)
    if speed is not None and np.count_nonzero(np.abs(driving.yaw) > TURNING) >= 10:
        seconds = driving.means(speed)
        left, forward = fit(seconds * driving.yaw, driving.horizontal), driving.speeding_up(seconds)
        if left.correlation > _CERTAIN and forward.correlation > CLEAR and 0.85 < forward.size < 1.4:
            factors.append(left.size)
    octaves = log2(factors[0]) if factors else 0.0
    return 2.0 ** round(octaves) if abs(octaves - round(octaves)) < 0.25 and abs(octaves) < 3.5 else 1.0
