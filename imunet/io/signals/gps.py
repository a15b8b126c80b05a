"""Positions and speed onto the motion's clock."""

import numpy as np

from imunet.io.limits import MAX_SPAN_SECONDS
from imunet.io.signals import calendar, track
from imunet.io.signals.driving import DrivingSeconds
from imunet.io.signals.readings import Readings

_FASTEST_DEGREES = 0.003  # of latitude in a second; faster, and "lat" and "long" are accelerations
_LEAST_SECONDS = 30  # in common, to compare the two
_NEAR_SECONDS = 5  # a receiver can be this late on the right clock
_ZONE_SECONDS = 900  # time zones differ by multiples of this


def fixes(position: Readings) -> np.ndarray | None:
    """(P, 3) time, latitude and longitude of each new fix, or None if the columns hold no positions."""
    latitude, longitude = position.values.T
    is_new = np.r_[True, (latitude[1:] != latitude[:-1]) | (longitude[1:] != longitude[:-1])]
    rows = is_new & (np.abs(latitude) <= 90) & (np.abs(longitude) <= 180) & ((latitude != 0) | (longitude != 0))
    found = np.column_stack([position.time[rows], position.values[rows]])
    steps = np.abs(np.diff(found[:: 1 + len(found) // 1000], axis=0))
    is_too_fast = len(steps) > 0 and np.median(steps[:, 1] / steps[:, 0]) > _FASTEST_DEGREES
    return found if len(found) and not is_too_fast else None


def align(readings: dict[str, Readings], driving: DrivingSeconds | None, is_one_logger: bool, notes: list[str]) -> None:
    """Move position and speed from other sheets to where they fit the motion, or take them out of `readings`."""
    accel = readings["accel"]
    sheets = {id(readings[role].channel.sheet) for role in ("position", "speed") if role in readings}
    for sheet in sheets - {id(accel.channel.sheet)}:
        group = {role: sensor for role, sensor in readings.items() if id(sensor.channel.sheet) == sheet}
        group = {role: group[role] for role in ("position", "speed") if role in group}
        first = next(iter(group.values()))
        name = first.channel.sheet.name
        overlap = min(first.time[-1], accel.time[-1]) - max(first.time[0], accel.time[0])
        if overlap >= 0 and is_one_logger:
            continue
        if driving and (shift := _best_shift(group, driving)) is not None:
            zones = round(shift / _ZONE_SECONDS) * _ZONE_SECONDS
            if accel.zero and first.zero and abs(shift - zones) < _NEAR_SECONDS:
                shift = zones
            for sensor in group.values():
                sensor.time, sensor.zero = sensor.time + shift, calendar.later(sensor.zero, -shift)
            notes.append(f"{name}: the GPS is on another clock, and was moved by {shift:+.1f} s to fit the motion.")
        elif overlap < 0:
            for role in group:
                del readings[role]
            notes.append(
                f"{name}: the GPS was left out, since it is on another clock or from another drive, "
                "and the motion does not show where it fits."
            )
        elif overlap < 0.5 * np.ptp(accel.time):
            notes.append(f"{name}: the GPS covers only {overlap:.0f} s of the log.")


def _best_shift(group: dict[str, Readings], driving: DrivingSeconds) -> float | None:
    """The seconds to add to the GPS's time for its turns and changes of speed to be the motion's, if clear."""
    begin = min(sensor.time[0] for sensor in group.values())
    end = max(sensor.time[-1] for sensor in group.values())
    spans = end - begin, np.ptp(driving.time)
    if min(spans) < _LEAST_SECONDS or max(spans) > MAX_SPAN_SECONDS or driving.level.sum() < _LEAST_SECONDS:
        return None
    gps_time, time = np.arange(begin, end), np.arange(driving.time[0], driving.time[-1])
    gps_yaw, gps_push = _gps_cues(group, gps_time)
    yaw, *pushes = _motion_cues(driving, time)
    turns, common = _explained(yaw, gps_yaw)
    pedals, also_common = np.sum([_explained(push, gps_push) for push in pushes], axis=0) / [[1], [len(pushes)]]
    turns, pedals = np.minimum(turns, 0.98), np.minimum(pedals, 0.98)
    # Each cue counts by the information in it: its seconds, and the share of the variance that it leaves.
    score = -(common * np.log(1 - turns) + also_common * np.log(1 - pedals)) / 2
    shifts = time[0] - gps_time[-1] + np.arange(len(score))
    best = int(score.argmax())
    is_peak = np.r_[False, (score[1:-1] >= score[:-2]) & (score[1:-1] >= score[2:]), False]
    rivals = (is_peak & (np.abs(shifts - shifts[best]) > _NEAR_SECONDS)) | (np.abs(shifts) <= _NEAR_SECONDS)
    is_clear = max(turns[best], pedals[best]) > 0.45 and (score[best] > 100 or min(turns[best], pedals[best]) > 0.4)
    if not (is_peak[best] and is_clear) or score[best] < 1.6 * score[rivals].max(initial=0):
        return None
    before, peak, after = score[best - 1 : best + 2]
    return float(shifts[best] + np.nan_to_num(0.5 * (before - after) / (before - 2 * peak + after)))


def _gps_cues(group: dict[str, Readings], time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Yaw rate and change of speed at each second, NaN where unknown."""
    speed = yaw = np.full(len(time), np.nan)
    if "position" in group and (positions := fixes(group["position"])) is not None:
        speed, yaw = track.speed_and_yaw(positions, time)
        yaw = np.where(speed <= 3, 0, yaw)
    if "speed" in group and (known := group["speed"].values[:, 0] >= 0).any():
        speed = _at(time, group["speed"].time[known], group["speed"].values[known, 0])
    push = np.gradient(speed)
    limit = np.nanquantile(np.abs(push), 0.98) if np.isfinite(push).any() else 0  # fixes glitch
    return np.clip(yaw, -0.8, 0.8), np.clip(push, -limit, limit)


def _motion_cues(driving: DrivingSeconds, time: np.ndarray) -> list[np.ndarray]:
    """Yaw rate, and acceleration along two horizontal axes that vary independently, as smooth as a GPS gives them."""
    axes = np.linalg.eigh(np.cov(driving.horizontal[driving.level].T))[1][:, 1:]
    cues = (_at(time, driving.time, values) for values in (driving.yaw, *(driving.horizontal @ axes).T))
    return [np.convolve(cue, [0.25, 0.5, 0.25], "same") for cue in cues]


def _at(time: np.ndarray, known: np.ndarray, values: np.ndarray) -> np.ndarray:
    is_near = np.searchsorted(known, time + 2) > np.searchsorted(known, time - 2)
    return np.where(is_near, np.interp(time, known, values), np.nan)


def _explained(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The squared correlation and the seconds in common, for each shift of `second` along `first`. NaN is left out."""
    length = len(first) + len(second) - 1
    size = 1 << length.bit_length()
    left, right = (
        [np.fft.rfft(np.where(np.isfinite(values), values**power, 0), size) for power in range(3)]
        for values in (first, second[::-1])
    )

    def total(power: int, other: int) -> np.ndarray:
        return np.fft.irfft(left[power] * right[other], size)[:length]

    count = np.maximum(total(0, 0).round(), 1)
    product = total(1, 1) - total(1, 0) * total(0, 1) / count
    spreads = (total(2, 0) - total(1, 0) ** 2 / count) * (total(0, 2) - total(0, 1) ** 2 / count)
    is_enough = (count >= max(_LEAST_SECONDS, 0.5 * count.max())) & (spreads > 1e-9)
    return np.where(is_enough, product**2 / spreads, 0), count
