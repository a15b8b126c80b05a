"""Rows that were stamped when their batch arrived, not when they were measured."""

import numpy as np

_RUSHED = 0.25  # of the true step; rows this close together came in one batch
_MOSTLY = 0.4  # the share of such rows in batches of two, less some chance
_SENSOR_STEPS = (2.2e-3, 0.125)  # s; what a sensor that really pauses would keep to between pauses
_LONGEST_BATCH_SECONDS = 5.0
MOST_ROWS = 50_000
_SMOOTHED_BATCHES = 3  # on each side


def steady_step(stamps: np.ndarray) -> float:
    """The step between ordered rows over spans that are longer than any batch."""
    rows = int(np.clip(len(stamps) // 4, 1, 1024))
    stride = 1 + len(stamps) // MOST_ROWS
    spans = stamps[rows::stride] - stamps[:-rows:stride]
    low, high = np.quantile(spans, [0.1, 0.7])
    return float(spans[(spans >= low) & (spans <= high)].mean() if len(spans) > 9 else spans.mean()) / rows


def is_batched(stamps: np.ndarray, values: np.ndarray, unit_sizes: list[float]) -> bool:
    """Whether ordered rows come in clumps with no sample missing between them, unlike bursts with real pauses.

    (N, C) `values` show which it is, unless they are all noise. `unit_sizes` are those that the stamps may be in.
    """
    stamps = stamps[:MOST_ROWS]
    if len(stamps) < 20:
        return False
    steps = np.diff(stamps)
    rushed = steps < _RUSHED * steady_step(stamps)
    batches = np.count_nonzero(~rushed)
    if rushed.mean() < _MOSTLY or batches < 3:
        return False
    values = np.nan_to_num(values[:MOST_ROWS].astype(np.float64))
    changes, size = np.abs(np.diff(values, axis=0)), len(stamps) // batches
    within, across = changes[rushed].mean(axis=0), changes[~rushed].mean(axis=0)
    if across.sum() > 3 * within.sum():
        return False
    is_smooth = np.abs(values[size:] - values[:-size]).mean(axis=0) > 2.5 * within
    if is_smooth.any() and (across < 1.6 * within)[is_smooth].all():
        return True
    shortest, longest = _SENSOR_STEPS
    return not any(shortest <= steps[rushed].mean() * unit < longest for unit in unit_sizes)


def restamped(time: np.ndarray, values: np.ndarray, notes: list[str]) -> np.ndarray:
    """(N,) increasing seconds, with each batch spread back over the time in which it was measured."""
    if len(time) < 20:
        return time
    step = steady_step(time)
    rushed = np.diff(time) < _RUSHED * step
    if not rushed.any():
        return time
    lasts = np.flatnonzero(np.r_[~rushed, True])
    counts, waits = np.diff(lasts, prepend=-1), np.diff(time[lasts], prepend=-np.inf)
    if np.median(counts) * step < _LONGEST_BATCH_SECONDS and is_batched(time, values, [1.0]):
        rows, stamps = _batch_clock(lasts, time[lasts], counts, step)
        notes.append(f"Rows were stamped on arrival, about {counts.mean():.0f} at a time, and were spread evenly.")
    else:  # a link that stalls now and then, and catches up
        is_stall = (counts >= 4) & (waits > 0.08) & (np.abs(waits / (counts * step) - 1) < 0.3)
        if not is_stall.any() or rushed[:MOST_ROWS].mean() >= _MOSTLY:  # then the clumps are real bursts
            return time
        rows = np.flatnonzero(~(np.repeat(is_stall, counts) & np.r_[rushed, False]))
        stamps = time[rows]
        notes.append(f"Spread {len(time) - len(rows):,} rows that arrived late in a batch back over the wait.")
    return np.interp(np.arange(len(time)), rows, stamps)


def _batch_clock(
    lasts: np.ndarray, arrivals: np.ndarray, counts: np.ndarray, step: float
) -> tuple[np.ndarray, np.ndarray]:
    """Rows and their times, to interpolate between. Arrivals jitter, so neighbours are averaged between gaps."""
    is_gap = np.diff(arrivals) > 1.25 * step * np.maximum(counts[1:], counts[:-1]) + 0.35
    if not is_gap.all():
        step = min(1.2 * step, np.diff(arrivals)[~is_gap].sum() / counts[1:][~is_gap].sum())
    is_first, place = np.r_[True, is_gap], np.arange(len(lasts))
    run = np.cumsum(is_first) - 1
    to_edge = np.minimum(place - place[is_first][run], place[np.r_[is_gap, True]][run] - place)
    reach = np.minimum(to_edge, _SMOOTHED_BATCHES)
    points = np.column_stack([lasts, arrivals])
    sums = np.zeros_like(points)
    for offset in range(-_SMOOTHED_BATCHES, _SMOOTHED_BATCHES + 1):
        sums += np.roll(points, offset, axis=0) * (abs(offset) <= reach)[:, None]
    is_opening = is_first & (counts > 1)
    openings = points[is_opening] - np.outer(counts[is_opening] - 1, [1, step])
    points = np.concatenate([sums / (2 * reach + 1)[:, None], openings])
    rows, stamps = points[np.argsort(points[:, 0])].T
    return rows, stamps
