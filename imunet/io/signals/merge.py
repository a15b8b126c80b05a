"""Readings onto one clock."""

import numpy as np

from imunet.errors import InputError
from imunet.io.signals.clock import usual_step
from imunet.io.signals.readings import Readings
from imunet.vocabulary import MAX_STEP_SECONDS

_CHUNK = 1 << 18


def changes(values: np.ndarray) -> np.ndarray:
    """(N,) True where a row of (N, 3) differs from the one before."""
    differs = values[1:] != values[:-1]
    return np.r_[True, differs[:, 0] | differs[:, 1] | differs[:, 2]]


def update_rate(sensor: Readings) -> float:
    """New readings a second. That is less than the rate of rows where a logger holds each value until the next."""
    row_step = usual_step(sensor.time)
    fresh = np.flatnonzero(changes(sensor.values[:200_000]))
    is_held = 20 <= len(fresh) < 0.8 * min(len(sensor.time), 200_000)
    if not is_held or not is_noisy(sensor.values[fresh[:2000]]):
        return 1 / row_step
    holds = np.sort(np.diff(sensor.time[fresh]))
    is_regular = holds[len(holds) * 9 // 10] < 2.5 * holds[len(holds) // 4]  # a quiet, coarse sensor repeats at random
    return 1 / max(row_step, usual_step(sensor.time[fresh])) if is_regular else 1 / row_step


def is_noisy(values: np.ndarray) -> bool:
    """Whether the rows zigzag as measurements do. Computed curves may stay constant by right."""
    signs = np.sign(np.diff(values, axis=0))
    return len(signs) > 1 and bool(((signs[1:] * signs[:-1] < 0).mean(axis=0) > 0.2).any())


def resample(sensor: Readings, time: np.ndarray, longest_step: float = np.inf) -> np.ndarray:
    """(len(time), C) by linear interpolation. NaN inside steps over `longest_step`, and well past either end."""
    if sensor.time is time:
        return sensor.values
    result = np.empty((len(time), sensor.values.shape[1]), np.float32)
    reach = np.inf if np.isinf(longest_step) else 0.95 * np.nan_to_num(usual_step(sensor.time))
    for start in range(0, len(time), _CHUNK):
        part, out = time[start : start + _CHUNK], result[start : start + _CHUNK]
        first, last = np.searchsorted(sensor.time, part[[0, -1]])
        near = slice(max(first - 1, 0), last + 1)
        known = sensor.time[near]
        for index, column in enumerate(sensor.values[near].T):
            out[:, index] = np.interp(part, known, column)
        gaps = np.flatnonzero(np.diff(known) > longest_step)
        for begin, end in zip(
            np.searchsorted(part, known[gaps], "right"), np.searchsorted(part, known[gaps + 1]), strict=True
        ):
            out[begin:end] = np.nan
        out[(part < sensor.time[0] - reach) | (part > sensor.time[-1] + reach)] = np.nan
    return result


def join(first: Readings, second: Readings, notes: list[str]) -> None:
    """Put two motion sensors on the clock of the first, or of the second if it is much faster. Gaps stay gaps."""
    if first.time is second.time:
        return
    base, other = (second, first) if 1.5 * usual_step(second.time) < usual_step(first.time) else (first, second)
    if len(base.time) == len(other.time) and (base.time == other.time).all():
        other.time = base.time
        return
    other.values = resample(other, base.time, max(MAX_STEP_SECONDS, 3 * usual_step(other.time)))
    other.time = base.time
    both = ~np.isnan(other.values[:, 0])
    names = f"{other.channel.sensor} and {base.channel.sensor}".replace("uncal_", "")
    if not both.any():
        raise InputError(f"the {names} readings do not overlap in time; they must come from one run and one clock")
    notes.append(f"The {names} readings were joined by interpolation.")
    if not both.all():
        notes.append(f"Left out {np.count_nonzero(~both):,} samples at times when only one of {names} was recorded.")
        keep_rows([first, second], both)


def keep_rows(readings: list[Readings], rows: np.ndarray) -> None:
    """Drop the same rows from readings that share a clock, which they then still do."""
    time = readings[0].time[rows]
    for sensor in readings:
        sensor.time, sensor.values = time, np.compress(rows, sensor.values, axis=0)
