"""Samples that are left out, so that they become a gap: placeholders, stuck sensors, and the joins of pauses."""

import numpy as np

from imunet.errors import InputError
from imunet.io.signals import track
from imunet.io.signals.merge import changes, is_noisy, keep_rows
from imunet.io.signals.readings import Readings
from imunet.vocabulary import GRAVITY

_FROZEN_SECONDS = 2.0
_LARGEST = {"accel": 400 * GRAVITY, "gyro": 70.0}  # beyond any sensor, so a placeholder or a damaged cell
_PAUSE_MARGIN = 1.1  # s left out on each side of a hidden pause, so that the gap is no mere dropout


def drop_false_readings(readings: dict[str, Readings], has_gravity: bool, notes: list[str]) -> bool:
    """Leave out placeholders and stuck values. Says whether there were any."""
    motion = {role: readings[role] for role in _LARGEST if role in readings}
    accel = motion["accel"]
    false = np.zeros(len(accel.time), bool)
    for role, sensor in motion.items():
        if max(sensor.values.max(), -sensor.values.min()) > _LARGEST[role]:
            for column in sensor.values.T:
                false |= np.abs(column) > _LARGEST[role]
    if has_gravity:
        zeros = np.flatnonzero(accel.values[:, 2] == 0)
        false[zeros[~accel.values[zeros].any(axis=1)]] = True
    if false.any():
        notes.append(f"Left out {false.sum():,} samples that no sensor can give: all zero, or beyond any range.")
    if "gyro" in motion and (frozen := _frozen_rows(accel.time, accel.values, motion["gyro"].values)).any():
        notes.append(f"Left out {frozen.sum():,} samples in which both sensors were stuck on one value.")
        false |= frozen
    if false.all():
        raise InputError("every sample is beyond any sensor's range; check --accel-unit and --gyro-unit")
    if false.any():
        keep_rows([sensor for sensor in readings.values() if sensor.time is accel.time], ~false)
    return bool(false.any())


def cut_hidden_pauses(readings: dict[str, Readings], positions: np.ndarray, is_phyphox: bool, notes: list[str]) -> bool:
    """Open a gap wherever a stopwatch stood still while the car drove on. Says whether there were any."""
    accel = readings["accel"]
    if accel.zero or readings["position"].channel.sheet.is_gps:  # a calendar never stands still
        return False
    pauses = track.jumps(positions, 100 if is_phyphox else 300)
    keep = np.ones(len(accel.time), bool)
    for before, after in pauses:
        middle = (before + min(after, before + 1)) / 2
        keep[slice(*np.searchsorted(accel.time, [middle - _PAUSE_MARGIN, middle + _PAUSE_MARGIN]))] = False
    if keep.all() or not keep.any():
        return False
    times = ", ".join(f"{before - accel.time[0]:.1f}" for before, _ in pauses[:10]) + ", ..." * (len(pauses) > 10)
    notes.append(f"The position jumps at {times} s, as when recording is paused; each pause is a gap.")
    keep_rows([sensor for sensor in readings.values() if sensor.time is accel.time], keep)
    return True


def _frozen_rows(time: np.ndarray, accel: np.ndarray, gyro: np.ndarray) -> np.ndarray:
    """(N,) True where both sensors go from lively to stuck for seconds, as when an app loses them in the background."""
    frozen = np.zeros(len(time), bool)
    fresh = changes(accel)
    if fresh.all():
        return frozen
    starts = np.flatnonzero(fresh | changes(gyro))
    lengths = np.diff(starts, append=len(time))
    for run in np.flatnonzero(lengths >= 10):
        start, end = starts[run], starts[run] + lengths[run]
        if run < 20 or time[end - 1] - time[start] < _FROZEN_SECONDS or not gyro[start].any():
            continue
        before = starts[run - 20 : run]
        is_sudden = start - before[0] < min(lengths[run] + 10, 80)
        frozen[start + 1 : end] = is_sudden and is_noisy(accel[before]) and is_noisy(gyro[before])
    return frozen
