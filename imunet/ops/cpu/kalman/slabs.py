"""Runs the Kalman passes over a batch, a slab of sequences at a time, so that what they hand on stays in cache.

All arithmetic is float64. The backward runs the forward passes again instead of keeping what they found.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from imunet.ops.cpu.kalman import backward, forward
from imunet.ops.cpu.kalman.passes import TEAM_SIZE, Gains, Inputs, Slab, scratch
from imunet.ops.cpu.kalman.tables import records
from imunet.ops.cpu.memory import empty
from imunet.ops.cpu.runtime import as_array
from imunet.ops.cpu.threads import run_jobs, run_split

SLAB_STEPS = 2048  # steps of all the sequences, or teams of them, that go through a pass together
SEGMENT_STEPS = 4096  # the filter takes a longer sequence in pieces
LONGEST_SMOOTHED, SMOOTHED_STEPS = 2**18, 2**15  # so does the smoother, if its gains change at every step
THREADED_STEPS = 4096  # fewer are done before a second thread wakes
SHARES = 8  # of a long segment's covariances, for threads to copy out


def _table(tensor: Tensor) -> np.ndarray:
    return records(as_array(tensor))


def _rows(table: np.ndarray, rows: slice) -> np.ndarray:
    return table if len(table) == 1 else table[rows]


def _slabs(
    first: int, last: int, x: Inputs, lengths: np.ndarray, shared: bool, returns: bool = True
) -> Iterator[tuple[slice, Slab]]:
    """One thread's walk through its sequences. The slabs use one memory for their gains, and if `shared` one value.

    Then, unless a pass `returns` over the steps, nothing is handed on, and one slab spares the threads their turns
    with the GIL.
    """
    steps, team = x.y.shape[1], TEAM_SIZE if shared else 1
    count = last - first
    if returns or not shared:
        count = min(team * max(1, SLAB_STEPS // steps), count)
    gains = Gains.empty(x, 1 if shared else count, steps)
    if count == len(lengths):
        yield slice(0, count), Slab(x, lengths, gains)
        return
    for start in range(first, last, count):
        rows = slice(start, min(start + count, last))
        own_gains = Gains._make(table[: rows.stop - start] for table in gains)
        yield rows, Slab(Inputs._make(_rows(table, rows) for table in x), lengths[rows], own_gains)


def _prepare(tensors: tuple[Tensor, ...], lengths: Tensor | None) -> tuple[Inputs, np.ndarray]:
    batch, steps, _ = tensors[0].shape
    counts = np.array(steps).repeat(batch) if lengths is None else lengths.numpy().astype(np.int64).clip(0, steps)
    *model, m0, P0 = map(as_array, tensors)
    return Inputs._make(map(records, (*model, m0.astype(np.float64), P0.astype(np.float64)))), counts


def _segment(x: Inputs, span: slice, mean: np.ndarray, covariance: np.ndarray) -> Slab:
    """Some steps of one sequence, after the filter's `mean` and `covariance` at the step before, or the prior."""
    inputs = Inputs._make([table if table.shape[1] == 1 else table[:, span] for table in x[:6]] + [mean, covariance])
    steps = span.stop - span.start
    return Slab(inputs, np.array([steps]), Gains.empty(x, 1, steps), resumes=span.start > 0)


def _filter_in_segments(
    x: Inputs, means: np.ndarray, covariances: np.ndarray, total: np.ndarray, threaded: bool
) -> int:
    """Filter one long sequence without holding the gains of all its steps. Returns the number of spoilt steps.

    While one thread finds a segment's gains, others finish the segment before.
    """
    start, length, spoilt, mean, covariance = 0, SEGMENT_STEPS, 0, x.m0.copy(), x.P0
    jobs: list[Callable[[], Any]] = []
    while start < means.shape[1]:
        span = slice(start, min(start + length, means.shape[1]))
        steps = span.stop - start
        slab = _segment(x, span, mean, covariance)
        run_jobs([slab.find_gains, *jobs], threaded)
        slots, C = slab.gains[:2]
        jobs = [partial(slab.filter_segment_means, means[:, span], total, mean)]
        share = max(SEGMENT_STEPS, -(-steps // SHARES))
        for first in range(0, steps, share):
            some, out = slots[:, first : first + share], covariances[:, start + first : start + first + share]
            jobs.append(partial(forward.spread_covariances, np.array([some.size]), some, C, out))
        start, spoilt = span.stop, start + slab.spoilt if slab.spoilt else spoilt
        length = 16 * length if 8 * slab.used_slots < length else SEGMENT_STEPS  # settled steps hold nothing
        covariance = C[:, slab.used_slots - 1 : slab.used_slots]
    run_jobs(jobs, threaded)
    return spoilt


def _smooth_in_segments(
    x: Inputs, means: np.ndarray, covariances: np.ndarray, total: np.ndarray, threaded: bool
) -> int:
    """As `_filter_in_segments`. Only the state before each segment is kept, so its gains are found twice."""
    steps, starts, spoilt = means.shape[1], [(x.m0, x.P0)], 0
    spans = [slice(start, min(start + SMOOTHED_STEPS, steps)) for start in range(0, steps, SMOOTHED_STEPS)]
    for span in spans[:-1]:
        slab, last = _segment(x, span, *starts[-1]), scratch(x.m0)
        slab.find_gains()
        slab.filter_means(scratch(x.y), means[:, span], np.zeros(1), last)
        starts.append((last, slab.gains.C[:, -1:].copy()))
    pull, curvature = scratch(x.m0, make=np.zeros), scratch(x.F, make=np.zeros)
    for span in reversed(spans):
        slab = _segment(x, span, *starts.pop())
        slab.find_gains()
        find_covariances = partial(slab.smooth_covariances, covariances[:, span], carried=curvature)
        run_jobs([find_covariances, partial(slab.smooth_means, means[:, span], total, pull)], threaded)
        spoilt = max(spoilt, slab.spoilt)
    return spoilt


def estimate(*args: Any) -> tuple[tuple[Tensor, ...], int]:
    """The op's results, and the number of first steps for which they cannot be trusted."""
    ragged, shared, smooth = args[8:]
    inputs, lengths = _prepare(args[:8], ragged)
    (batch, steps), states, dtype = inputs.y.shape, args[1].shape[-1], inputs.y.dtype[0].base
    make: Callable[..., Any] = empty if ragged is None else np.zeros
    outputs = make((batch, steps, states), dtype), make((1 if shared else batch, steps, states, states), dtype)
    means, covariances = map(records, outputs)
    totals, threaded, spoilt = np.zeros(batch), batch * steps >= THREADED_STEPS, [0]

    def in_slabs(first: int, last: int) -> None:
        for rows, slab in _slabs(first, last, inputs, lengths, shared, returns=smooth):
            if not shared or rows.start == first:
                slab.find_gains(results=dtype)
            find_means = slab.smooth_means if smooth else partial(slab.filter_means, scratch(inputs.y))
            jobs = [partial(find_means, means[rows], totals[rows])]
            if not shared or rows.start == 0:
                jobs.insert(
                    0, partial(slab.smooth_covariances if smooth else slab.spread_covariances, covariances[rows])
                )
            run_jobs(jobs, threaded and batch == 1)
            spoilt.append(slab.spoilt)

    def in_segments(first: int, last: int) -> None:
        for b in range(first, last):
            rows = slice(b, b + 1)
            outputs = means[rows, : lengths[b]], covariances[rows, : lengths[b]], totals[rows]
            run = _smooth_in_segments if smooth else _filter_in_segments
            spoilt.append(run(Inputs._make(_rows(t, rows) for t in inputs), *outputs, batch == 1))

    is_long = inputs.F.shape[1] > LONGEST_SMOOTHED if smooth else steps > SEGMENT_STEPS
    run_split(in_segments if is_long and not shared else in_slabs, batch, threaded=threaded)
    results = tuple(map(torch.from_numpy, (*outputs, totals.astype(dtype))))
    return results, steps if smooth and max(spoilt) else max(spoilt)


class _GainGradients(NamedTuple):
    C: np.ndarray
    B: np.ndarray
    S: np.ndarray
    normalizers: np.ndarray


def _back_through_means(
    slab: Slab, smooth: bool, dmeans: np.ndarray, weights: np.ndarray, gains: _GainGradients, d: Inputs
) -> None:
    x = slab.inputs
    innovations, filtered = slab.per_step(x.y), slab.per_step(x.m0)
    slab.filter_means(innovations, filtered, np.zeros(len(x.y)))
    dinnovations = slab.per_step(x.y) if smooth else scratch(x.y, make=np.zeros)
    if smooth:
        pulls, unwanted = slab.per_step(x.m0), np.empty((len(x.y), 1), x.control.dtype)
        forward.smooth_means(
            slab.team, *slab.model, innovations, filtered, pulls, unwanted, scratch(x.m0, make=np.zeros)
        )
        backward.smooth_means(*slab.model, innovations, pulls, dmeans, dinnovations, *gains[:3], d.F, d.H)
    sources = (innovations, filtered, dmeans, weights, dinnovations)
    targets = *gains[1:], d.y, d.F, d.H, d.control, d.m0
    backward.filter_means(slab.team, *slab.model[:4], *slab.model[5:], *sources, *targets)


def _back_through_covariances(
    slab: Slab, smooth: bool, dcovariances: np.ndarray, gains: _GainGradients, d: Inputs
) -> None:
    if not smooth:
        return backward.spread_covariances(slab.lengths, slab.gains.slots, dcovariances, gains.C)
    curvatures = scratch(slab.inputs.F, slab.gains.slots.shape)
    slab.smooth_covariances(np.empty((1, 1), dcovariances.dtype), curvatures)
    backward.smooth_covariances(*slab.model, curvatures, dcovariances, *gains[:3], d.F, d.H)


def gradients(*args: Any) -> tuple[list[Tensor], int]:
    """The backward op's results, and the number of spoilt steps as for `estimate`."""
    ragged, shared, smooth, *given, dlog_likelihoods = args[8:]
    inputs, lengths = _prepare(args[:8], ragged)
    batch, steps = inputs.y.shape
    dmeans, dcovariances = (None if gradient is None else _table(gradient) for gradient in given)
    smooth_means = smooth and dmeans is not None
    dmeans = np.zeros((1, 1), inputs.control.dtype) if dmeans is None else dmeans
    weights = np.zeros(batch) if dlog_likelihoods is None else as_array(dlog_likelihoods).astype(np.float64)
    results = [np.empty(tensor.shape, inputs.y.dtype[0].base) for tensor in args[:8]]
    broadcast = [i for i, table in enumerate(inputs) if len(table) < batch]
    totals: dict[int, dict[int, np.ndarray]] = {}  # each thread's sums, for the inputs that the batch shares
    spoilt = [0]

    def run(first: int, last: int) -> None:
        sums = totals[first] = {i: scratch(inputs[i], inputs[i].shape, np.zeros) for i in broadcast}
        for rows, slab in _slabs(first, last, inputs, lengths, shared):
            x = slab.inputs
            d = Inputs(*(sums[i] if i in sums else scratch(t, t.shape, np.zeros) for i, t in enumerate(x)))
            if not shared or rows.start == first:
                slab.find_gains(for_gradient=True)
                size = (len(slab.gains.slots), slab.used_slots)
                gains = _GainGradients._make([*(scratch(t, size, np.zeros) for t in (x.F, x.H, x.R)), np.zeros(size)])
            _back_through_means(slab, smooth_means, _rows(dmeans, rows), weights[rows], gains, d)
            if dcovariances is not None and (not shared or rows.start == 0):
                _back_through_covariances(slab, smooth, _rows(dcovariances, rows), gains, d)
            if not shared or rows.stop == last:
                backward.filter_covariances(*slab.model, x.Q, x.P0, *gains, d.F, d.H, d.Q, d.R, d.P0)
            for i, gradient in enumerate(d):
                if i not in sums:
                    results[i][rows].reshape(-1)[:] = gradient.reshape(-1).view(np.float64)
            spoilt.append(slab.spoilt)

    run_split(run, batch, threaded=batch * steps >= THREADED_STEPS)
    for i in broadcast:
        results[i].reshape(-1)[:] = sum(totals[first][i].reshape(-1).view(np.float64) for first in sorted(totals))
    return list(map(torch.from_numpy, results)), steps if smooth and max(spoilt) else max(spoilt)
