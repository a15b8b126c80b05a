"""Time stamps to a clock that is in seconds and only moves forward."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from imunet.errors import InputError
from imunet.io.signals import arrival
from imunet.io.units import UNITS
from imunet.vocabulary import MAX_STEP_SECONDS

_SIZES = {unit: UNITS["time"][unit][0] for unit in ("s", "ms", "us", "ns")}
_FASTEST_STEP, _FAST_STEP, _SLOW_STEP, _SLOWEST_STEP = 1.2e-4, 2.2e-3, 0.45, 2.2  # s
_WINDOWS_EPOCHS = ((1.2e17, 1.4e17), (6.2e17, 6.6e17))  # FILETIME and .NET count 100 ns
_YEAR = 365 * 86400.0
_BREAK_SECONDS = 1.0  # the gap put where time passed, but nobody knows how much
_SHORT_RUN = 5  # samples; fewer are strays, not a clock
_MOST_SAMPLED = 20_000


class RepairedTime(NamedTuple):
    """The repaired times of the rows that were kept."""

    time: np.ndarray  # (M,) s, strictly increasing
    rows: np.ndarray | None  # (M,), or None for all of them in order


def sampled(values: np.ndarray) -> np.ndarray:
    """Enough rows, spread evenly, for a statistic. The stride is prime to the periods that loggers have."""
    stride = len(values) // _MOST_SAMPLED
    return values[:: 1 if stride == 0 else 30 * (stride // 30) + 7]


def usual_step(stamps: np.ndarray) -> float:
    """The mean step between rows, without gaps and jumps. Rows that share a stamp count."""
    steps = np.abs(sampled(stamps[1:]) - sampled(stamps[:-1]))
    moving = steps[steps > 1e-12]
    return float(steps[steps <= 5 * np.median(moving)].mean()) if len(moving) else np.nan


def unix_unit(level: float) -> tuple[str, float] | None:
    """The unit, and its size, in which `level` is a recent time since 1970."""
    return next(((unit, size) for unit, size in _SIZES.items() if 9e8 < level * size < 2.5e9), None)


def find_slow_time_unit(stamps: np.ndarray, likely: tuple[str, float]) -> tuple[str, float]:
    """The unit of a GPS's or magnetometer's numeric time, and its size. `likely` is the motion's."""
    some = np.sort(stamps[np.isfinite(stamps)][:_MOST_SAMPLED])
    step = usual_step(some)
    if not step > 0:
        return likely
    units = [likely, *filter(None, [unix_unit(float(np.median(some)))]), *_SIZES.items()]
    return next((unit for unit in units if _FAST_STEP <= step * unit[1] < 30), likely)


def _is_smooth(values: np.ndarray) -> bool:
    """Whether neighbouring rows differ much less than any two rows do, as they would not if seconds apart."""
    some = np.nan_to_num(values[:_MOST_SAMPLED].T.astype(np.float64, order="C"))
    return len(values) > 10 and bool((np.diff(some).var(axis=1) < 0.6 * some.var(axis=1)).any())


def find_time_unit(stamps: np.ndarray, declared: str | None, motion: np.ndarray) -> tuple[str, float]:
    """The unit of the numeric time of (N, C) `motion`, and its size in seconds.

    Motion sensors run at 2 to 450 Hz, which leaves one unit at most.
    """
    rows = np.flatnonzero(np.isfinite(stamps[: 10 * _MOST_SAMPLED]))[: arrival.MOST_ROWS]
    some, is_smooth = np.sort(stamps[rows]), _is_smooth(motion)
    is_batched = arrival.is_batched(some, motion.take(rows, 0), list(_SIZES.values()))
    step = arrival.steady_step(some) if is_batched else usual_step(some)
    if not step > 0:
        return "s", 1.0
    level = abs(float(np.median(some)))
    if declared == "tick":  # Xsens counts at 10 kHz, and at 1 MHz on its DOT sensors
        return ("0.1ms", 1e-4) if step < 4000 else ("us", 1e-6)
    fitting = next((unit for unit, size in _SIZES.items() if _FAST_STEP <= step * size < _SLOW_STEP), None)
    epoch = unix_unit(level)
    if declared:
        size = UNITS["time"][declared][0]
        if fitting is None or (step * size >= _FASTEST_STEP and (step * size <= _SLOWEST_STEP or not is_smooth)):
            return declared, size
    elif any(low < level < high for low, high in _WINDOWS_EPOCHS):
        return "100ns", 1e-7
    elif epoch and _FASTEST_STEP <= step * epoch[1] <= (_SLOWEST_STEP if is_smooth else 60):
        return epoch
    elif step < 1:
        return ("s", 1.0) if step * 86400 > _SLOWEST_STEP else ("days", 86400.0)  # spreadsheets count days
    if fitting:
        return fitting, _SIZES[fitting]
    unit = next((unit for unit, size in _SIZES.items() if step * size < _SLOWEST_STEP), "ns")
    raise InputError(
        f"time steps by {step:.4g}: in {unit} that is a rate of {1 / (step * _SIZES[unit]):.2g} Hz, too low to use; "
        "if it is another unit pass --time-unit, and if it counts samples pass --columns time= --rate HZ"
    )


def unwrapped(stamps: np.ndarray, period: float = 0.0) -> np.ndarray:
    """Undo midnight, given its `period`, or else the overflow of a 16- or 32-bit counter."""
    drops = np.flatnonzero(stamps[1:] < stamps[:-1])
    if len(drops) == 0:
        return stamps
    before, after = stamps[drops], stamps[drops + 1]
    for size, slack in (
        [(period, period / 4)] if period else [(2.0**bits, 50 * usual_step(stamps)) for bits in (16, 32)]
    ):
        if ((before <= size) & (after + size - before < min(slack, size / 4))).any():
            steps = np.diff(stamps, prepend=stamps[0])
            turns = (np.abs(steps + size) < slack).astype(np.int32) - (np.abs(steps - size) < slack)
            return stamps + size * np.cumsum(turns)
    return stamps


def from_hhmmss(stamps: np.ndarray) -> np.ndarray | None:
    """Seconds, if the numbers spell a time of day as GPS loggers do: 142659.98 is followed by 142700.00."""
    some = stamps[:_MOST_SAMPLED]
    jumps = np.flatnonzero(np.abs(np.diff(some)) > 39)
    if len(jumps) == 0 or not (some % 100 < 60).all() or not (some[jumps] % 100 >= 59).all():
        return None
    if not (some[jumps + 1] % 100 < 1).all() or some.max() >= 240000 or some[0] < 100:
        return None
    return stamps // 10000 * 3600 + stamps // 100 % 100 * 60 + stamps % 100


def repair(time: np.ndarray, values: list[np.ndarray], continuous: bool, notes: list[str]) -> RepairedTime:
    """Drop wild stamps, undo clock steps, sort, and part rows that share a stamp.

    `values` (each (N, C)) tell a repeated row from a new sample. Every repair is added to `notes`.
    """
    steps = np.diff(time)
    if len(steps) == 0 or (steps.min() > 1e-8 and steps.max() < 10):
        return RepairedTime(time, None)
    rows = np.arange(len(time), dtype=np.int32)
    if np.count_nonzero(steps < 0) > 9 * np.count_nonzero(steps > 0):
        notes.append("The rows run from newest to oldest, and were reversed.")
        rows, time = rows[::-1], time[::-1]
    del steps
    tame = _tame(time)
    if not tame.all():
        notes.append(f"Left out {np.count_nonzero(~tame):,} samples whose time is far from their neighbours'.")
        rows, time = rows[tame], time[tame]
    time = _without_steps(time, rows, values, continuous, notes)
    if late := np.count_nonzero(time[1:] < time[:-1]):
        notes.append(f"Sorted {late:,} samples that were out of order.")
        order = np.argsort(time, kind="stable")
        rows, time = rows[order], time[order]
        del order
    if (np.diff(time) <= 1e-8).any():  # stamps that differ only by rounding error are the same
        time = time.round(8)
        time, rows = _parted(time, rows, [] if continuous else values, notes)
        distinct = np.r_[True, time[1:] > time[:-1]]  # absurdly large stamps are too coarse to part
        if not distinct.all():
            time, rows = time[distinct], rows[distinct]
    return RepairedTime(time, rows)


def _tame(time: np.ndarray) -> np.ndarray:
    """False for a few rows that are cut off from the rest by a leap on each side."""
    leap = max(10.0, 100 * usual_step(time))
    lengths = np.diff(np.flatnonzero(np.abs(np.diff(time)) > leap) + 1, prepend=0, append=len(time))
    is_tame = lengths >= _SHORT_RUN
    return np.repeat(is_tame | (2 * lengths[is_tame].sum() < len(time)), lengths)


def _without_steps(
    time: np.ndarray, rows: np.ndarray, values: list[np.ndarray], continuous: bool, notes: list[str]
) -> np.ndarray:
    """Close the jumps at which the clock was set, keeping the order of the file."""
    step = usual_step(time)
    leaps = np.flatnonzero(np.diff(time) > (60 if continuous else _YEAR)) + 1
    drops = np.flatnonzero(time[1:] < time[:-1]) + 1
    new_steps = dict.fromkeys(leaps.tolist(), _BREAK_SECONDS)
    for start in drops.tolist() if continuous else _set_back(time, drops, step, rows, values):
        restarted = abs(time[start]) < 10 and time[start - 1] > 20 and time[start] <= time[0] + 1
        new_steps[start] = _BREAK_SECONDS if restarted else step
    if not new_steps:
        return time
    starts = sorted(new_steps)
    sizes = ", ".join(f"{time[start] - time[start - 1]:+.6g} s" for start in starts[:5])
    notes.append(f"The clock was set, by {sizes}{' and more' * (len(starts) > 5)}; time runs on across each step.")
    closed = time.copy()
    for start, end in pairwise([*starts, len(time)]):
        closed[start:end] = time[start:end] - time[start] + closed[start - 1] + new_steps[start]
    return closed


def _set_back(
    time: np.ndarray, drops: np.ndarray, step: float, rows: np.ndarray, values: list[np.ndarray]
) -> Iterator[int]:
    """The `drops` at which the clock was set back. At the others, rows came late to fill a hole, or came again."""
    lengths = np.diff(drops, prepend=0, append=len(time))
    is_long = (lengths[1:] >= _SHORT_RUN) & (lengths[:-1] >= _SHORT_RUN)
    # Measured one row further out on each side, so that a single misplaced row is no step.
    overlap = time[np.maximum(drops - 2, 0)] - time[np.minimum(drops + 1, len(time) - 1)]
    runs = np.flatnonzero(is_long & (overlap > 1.5 * step))
    if len(runs) == 0:
        return
    ordered = np.sort(time)
    for start, length in zip(drops[runs].tolist(), lengths[runs + 1].tolist(), strict=True):
        behind = int(np.searchsorted(time[start : start + length], time[start - 1], "right"))
        first = np.searchsorted(ordered, time[start])
        last = np.searchsorted(ordered, time[start + behind - 1], "right")
        if last - first < 1.5 * behind:
            if last < len(time) and ordered[last] - ordered[last - 1] > max(MAX_STEP_SECONDS, 3 * step):
                yield start
            continue
        reach = max(0, start - 4 * int((time[start - 1] - time[start]) / step + 10))
        twins = reach + np.flatnonzero(time[reach:start] == time[start])
        if not _same(values, rows[twins], np.full(len(twins), rows[start])).any():
            yield start


def _same(values: list[np.ndarray], rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    same = np.ones(len(rows), bool)
    for column in (column for array in values for column in array.T):
        same &= (column[rows] == column[others]) | np.isnan(column[rows])
    return same


def _parted(
    time: np.ndarray, rows: np.ndarray, values: list[np.ndarray], notes: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Drop copies of a row. Spread other rows that share a stamp, from a coarse clock or a batch, up to the next."""
    shared = np.flatnonzero(time[1:] == time[:-1]) + 1
    ticks = np.diff(time)
    tick = np.median(sampled(ticks[ticks > 0])) if ticks.any() else np.inf
    del ticks
    if tick > _SLOWEST_STEP and 2 * len(shared) > len(time):
        raise InputError(
            "most rows share their time stamp with others, so it is too coarse; pass --columns time= --rate HZ"
        )
    copies = shared[_same(values, rows[shared], rows[shared - 1])] if values and tick < _SLOW_STEP else shared[:0]
    if len(copies):
        notes.append(f"Left out {len(copies):,} repeated rows.")
        time, rows = np.delete(time, copies), np.delete(rows, copies)
        shared = np.flatnonzero(time[1:] == time[:-1]) + 1
    if len(shared) == 0:
        return time, rows
    notes.append(f"Spread {len(shared):,} samples that shared a time stamp evenly up to the next.")
    step = usual_step(time)
    is_second = np.diff(shared, prepend=-2) > 1
    firsts = shared[is_second] - 1
    counts = np.diff(np.flatnonzero(is_second), append=len(shared)) + 1
    room = time[np.minimum(firsts + counts, len(time) - 1)] - time[firsts]
    spacing = np.where((room > 0) & (room < np.maximum(1.5 * tick, 1.2 * counts * step)), room / counts, step)
    time = time.copy()
    if firsts[0] == 0 and step < spacing[0]:  # the log began part of the way through a tick
        time[: counts[0]] += room[0] - counts[0] * step
        spacing[0] = step
    elif firsts[0] == 1 and 2 * len(shared) > len(time):
        time[0] = max(time[0], time[1] - step)
    places = shared - np.repeat(firsts, counts - 1)
    time[shared] += places * np.repeat(spacing, counts - 1)
    return time, rows
