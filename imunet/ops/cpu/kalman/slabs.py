"""Runs the Kalman passes over a batch, a slab of sequences at a time, so that what they hand on stays in cache.

All arithmetic is float64. The backward runs the forward passes again instead of keeping what they found.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from imunet.ops.cpu.kalman import backward, diffuse, forward
from imunet.ops.cpu.kalman.matrix import record, records
from imunet.ops.cpu.runtime import run_split
from imunet.ops.reference import kalman as reference

SLAB_STEPS = 2048  # steps of all the sequences that go through a pass together
SEGMENT_STEPS = 4096  # the filter takes a longer sequence in pieces
THREADED_STEPS = 4096  # fewer are done before a second thread wakes
MOST_STATES = 64  # or channels. Larger matrices would overflow a thread's stack, and take the plain loop.
# By the results' item size. A smoothed variance that keeps a share s of the filtered one is off by up to 1e-16 / s².
LEAST_SHARE = {4: 1e-6, 8: 1e-5}


class _Inputs(NamedTuple):
    """The op's differentiable inputs, or their gradients, as tables of matrices."""

    y: np.ndarray
    F: np.ndarray
    H: np.ndarray
    Q: np.ndarray
    R: np.ndarray
    control: np.ndarray
    m0: np.ndarray
    P0: np.ndarray


def _table(tensor: Tensor) -> np.ndarray:
    return records(np.ascontiguousarray(tensor.numpy(force=True)))


def _rows(table: np.ndarray, rows: slice) -> np.ndarray:
    return table if len(table) == 1 else table[rows]


def _scratch(like: np.ndarray, shape: tuple[int, ...] = (1, 1), make: Callable[..., Any] = np.empty) -> np.ndarray:
    """A float64 table of matrices the size of those in `like`. One of a single matrix takes unwanted results."""
    return make(shape, record(np.float64, like.dtype[0].shape))


def _side_by_side(shape: tuple[int, int], *likes: np.ndarray) -> Iterator[np.ndarray]:
    """Scratch tables in one allocation, which is sooner large enough for numpy to ask for huge pages."""
    kinds = [record(np.float64, like.dtype[0].shape) for like in likes]
    memory, offset = np.empty(shape[0] * shape[1] * sum(kind.itemsize for kind in kinds), np.uint8), 0
    for kind in kinds:
        yield np.ndarray(shape, kind, memory, offset)
        offset += shape[0] * shape[1] * kind.itemsize


class _Slabs:
    """One thread's walk through its sequences. The attributes describe the slab that it has reached."""

    def __init__(self, first: int, last: int, inputs: _Inputs, lengths: np.ndarray, shared: bool) -> None:
        self._all, self._lengths, self._shared = inputs, lengths, shared
        self.steps = inputs.y.shape[1]
        self.spoilt = 0  # first steps that a diffuse prior has robbed of their digits, in any slab so far
        self._starts = range(first, last, min(max(1, SLAB_STEPS // self.steps), last - first))
        size = (1 if shared else self._starts.step, self.steps)
        self._gains = (np.empty(size, np.int32), *_side_by_side(size, inputs.F, inputs.H, inputs.R), np.empty(size))

    def __iter__(self) -> Iterator[slice]:
        for start in self._starts:
            rows = slice(start, min(start + self._starts.step, self._starts.stop))
            self.count, self.lengths = rows.stop - start, self._lengths[rows]
            self.inputs = x = _Inputs(*(_rows(table, rows) for table in self._all))
            self.new_gains = not self._shared or start == self._starts.start
            self.last_of_gains = not self._shared or rows.stop == self._starts.stop
            self.owns_covariances = not self._shared or start == 0
            if self.new_gains:
                self.slots, self.C, self.G, self.W, self.normalizers = gains = [t[: self.count] for t in self._gains]
                self.used_slots, suspect = forward.filter_covariances(*x[:5], x.P0, self.lengths, *gains)
                if suspect:
                    self.spoilt = max(self.spoilt, forward.spoilt_steps(*x[:5], x.P0, self.lengths, self.slots, self.C))
            self.model = (x.F, x.H, self.lengths, self.slots, self.C, self.G, self.W)
            yield rows

    def per_step(self, like: np.ndarray) -> np.ndarray:
        return _scratch(like, (self.count, self.steps))

    def filter_means(self, innovations: np.ndarray, means: np.ndarray, log_likelihoods: np.ndarray) -> None:
        x, gains = self.inputs, (self.slots, self.G, self.W, self.normalizers)
        forward.filter_means(x.y, x.F, x.H, x.control, x.m0, self.lengths, *gains, innovations, means, log_likelihoods)

    def smooth_covariances(self, curvatures: np.ndarray, covariances: np.ndarray) -> None:
        if (
            forward.smooth_covariances(*self.model, curvatures, covariances)
            < LEAST_SHARE[self.inputs.y.dtype[0].base.itemsize]
        ):
            self.spoilt = self.steps


def _prepare(tensors: tuple[Tensor, ...], lengths: Tensor | None) -> tuple[_Inputs, np.ndarray]:
    batch, steps = tensors[0].shape[:2]
    counts = np.full(batch, steps) if lengths is None else lengths.numpy().astype(np.int64).clip(0, steps)
    return _Inputs(*map(_table, tensors[:6]), *(_table(prior.double()) for prior in tensors[6:])), counts


def _estimate(
    slab: _Slabs, smooth: bool, means: np.ndarray, covariances: np.ndarray, log_likelihoods: np.ndarray, threaded: bool
) -> None:
    """Fill in a slab's outputs. If `threaded`, means and covariances get a thread each."""
    x = slab.inputs

    def find_means() -> None:
        if not smooth:
            return slab.filter_means(_scratch(x.y), means, log_likelihoods)
        innovations, filtered = slab.per_step(x.y), slab.per_step(x.m0)
        slab.filter_means(innovations, filtered, log_likelihoods)
        forward.smooth_means(*slab.model, innovations, filtered, _scratch(x.m0), means)

    def find_covariances() -> None:
        if smooth:
            slab.smooth_covariances(_scratch(x.F), covariances)
        else:
            forward.spread_covariances(slab.lengths, slab.slots, slab.C, covariances)

    jobs = [find_means, find_covariances] if slab.owns_covariances else [find_means]
    run_split(lambda first, last: [job() for job in jobs[first:last]], len(jobs), threaded=threaded)


def _filter_in_segments(
    x: _Inputs, means: np.ndarray, covariances: np.ndarray, log_likelihood: np.ndarray, threaded: bool
) -> int:
    """Filter one long sequence without holding the gains of all its steps. Returns the number of spoilt steps."""
    start, length, part, spoilt = 0, SEGMENT_STEPS, np.empty(1), 0
    prior = [x.m0, x.P0]
    log_likelihood[:] = 0
    while start < means.shape[1]:
        span = slice(start, min(start + length, means.shape[1]))
        segment = _Inputs._make([table if table.shape[1] == 1 else table[:, span] for table in x[:6]] + prior)
        slab = _Slabs(0, 1, segment, np.array([span.stop - start]), False)
        next(iter(slab))
        _estimate(slab, False, means[:, span], covariances[:, span], part, threaded)
        log_likelihood += part
        start, spoilt = span.stop, start + slab.spoilt if slab.spoilt else spoilt
        length = 16 * length if 8 * slab.used_slots < length else SEGMENT_STEPS  # settled steps hold nothing
        F, Q, control = (t["matrix"][0, min(start, t.shape[1] - 1)].astype(float) for t in (x.F, x.Q, x.control))
        mean, C = means["matrix"][0, start - 1], slab.C["matrix"][0, slab.used_slots - 1]
        with np.errstate(invalid="ignore", over="ignore"):  # past the sequence's end, the model may hold anything
            prior = [records(value[None, None]) for value in (mean @ F.T + control, F @ C @ F.T + Q)]
    return spoilt


def kalman(*args: Any) -> tuple[Tensor, ...]:
    if max(args[2].shape[2:]) > MOST_STATES:
        return reference.kalman(*args)
    ragged, shared, smooth = args[8:]
    inputs, lengths = _prepare(args[:8], ragged)
    (batch, steps), states, dtype = inputs.y.shape, args[1].shape[-1], inputs.y.dtype[0].base
    make: Callable[..., Any] = np.empty if ragged is None else np.zeros
    outputs = make((batch, steps, states), dtype), make((1 if shared else batch, steps, states, states), dtype)
    means, covariances = map(records, outputs)
    log_likelihoods = np.empty(batch)
    threaded, spoilt = batch * steps >= THREADED_STEPS, [0]

    def run(first: int, last: int) -> None:
        if smooth or shared or steps <= SEGMENT_STEPS:
            slab = _Slabs(first, last, inputs, lengths, shared)
            for rows in slab:
                outputs = means[rows], _rows(covariances, rows), log_likelihoods[rows]
                _estimate(slab, smooth, *outputs, threaded=threaded and batch == 1)
            return spoilt.append(slab.spoilt)
        for b in range(first, last):
            rows = slice(b, b + 1)
            sequence = _Inputs(*(_rows(table, rows) for table in inputs))
            outputs = means[rows, : lengths[b]], covariances[rows, : lengths[b]], log_likelihoods[rows]
            spoilt.append(_filter_in_segments(sequence, *outputs, threaded=batch == 1))

    run_split(run, batch, threaded=threaded)
    if max(spoilt) and diffuse.applies(*args):
        return diffuse.kalman(max(spoilt), *args)
    return tuple(map(torch.from_numpy, (*outputs, log_likelihoods.astype(dtype))))


class _GainGradients(NamedTuple):
    C: np.ndarray
    B: np.ndarray
    S: np.ndarray
    normalizers: np.ndarray


def _back_through_means(
    slab: _Slabs, smooth: bool, dmeans: np.ndarray, weights: np.ndarray, gains: _GainGradients, d: _Inputs
) -> None:
    x = slab.inputs
    innovations, filtered = slab.per_step(x.y), slab.per_step(x.m0)
    slab.filter_means(innovations, filtered, np.empty(slab.count))
    dinnovations = slab.per_step(x.y) if smooth else _scratch(x.y, make=np.zeros)
    if smooth:
        pulls = slab.per_step(x.m0)
        forward.smooth_means(*slab.model, innovations, filtered, pulls, np.empty((slab.count, 1), x.control.dtype))
        backward.smooth_means(*slab.model, innovations, pulls, dmeans, dinnovations, *gains[:3], d.F, d.H)
    sources = (innovations, filtered, dmeans, weights, dinnovations)
    backward.filter_means(*slab.model[:4], slab.G, slab.W, *sources, *gains[1:], d.y, d.F, d.H, d.control, d.m0)


def _back_through_covariances(
    slab: _Slabs, smooth: bool, dcovariances: np.ndarray, gains: _GainGradients, d: _Inputs
) -> None:
    if not smooth:
        return backward.spread_covariances(slab.lengths, slab.slots, dcovariances, gains.C)
    curvatures = _scratch(slab.C, slab.slots.shape)
    slab.smooth_covariances(curvatures, np.empty((1, 1), dcovariances.dtype))
    backward.smooth_covariances(*slab.model, curvatures, dcovariances, *gains[:3], d.F, d.H)


def kalman_backward(*args: Any) -> list[Tensor]:
    if max(args[2].shape[2:]) > MOST_STATES:
        return reference.kalman_backward(*args)
    ragged, shared, smooth, *given, dlog_likelihoods = args[8:]
    inputs, lengths = _prepare(args[:8], ragged)
    batch, steps = inputs.y.shape
    dmeans, dcovariances = (None if gradient is None else _table(gradient) for gradient in given)
    smooth_means = smooth and dmeans is not None
    dmeans = np.zeros((1, 1), inputs.control.dtype) if dmeans is None else dmeans
    weights = np.zeros(batch) if dlog_likelihoods is None else np.array(dlog_likelihoods.numpy(force=True), np.float64)
    results = [np.empty(tensor.shape, inputs.y.dtype[0].base) for tensor in args[:8]]
    broadcast = [i for i, table in enumerate(inputs) if len(table) < batch]
    totals: dict[int, dict[int, np.ndarray]] = {}  # each thread's sums, for the inputs that the batch shares
    spoilt = [0]

    def run(first: int, last: int) -> None:
        sums = totals[first] = {i: _scratch(inputs[i], inputs[i].shape, np.zeros) for i in broadcast}
        slab = _Slabs(first, last, inputs, lengths, shared)
        for rows in slab:
            x = slab.inputs
            d = _Inputs(*(sums[i] if i in sums else _scratch(t, t.shape, np.zeros) for i, t in enumerate(x)))
            if slab.new_gains:
                size = (len(slab.slots), slab.used_slots)
                gains = _GainGradients._make([*(_scratch(t, size, np.zeros) for t in (x.F, x.H, x.R)), np.zeros(size)])
            _back_through_means(slab, smooth_means, _rows(dmeans, rows), weights[rows], gains, d)
            if dcovariances is not None and slab.owns_covariances:
                _back_through_covariances(slab, smooth, _rows(dcovariances, rows), gains, d)
            if slab.last_of_gains:
                backward.filter_covariances(*slab.model, x.Q, x.P0, *gains, d.F, d.H, d.Q, d.R, d.P0)
            for i, gradient in enumerate(d):
                if i not in sums:
                    results[i][rows].reshape(-1)[:] = gradient.reshape(-1).view(np.float64)
        spoilt.append(slab.spoilt)

    run_split(run, batch, threaded=batch * steps >= THREADED_STEPS)
    if max(spoilt) and diffuse.applies(*args):
        return diffuse.kalman_backward(max(spoilt), *args)
    for i in broadcast:
        results[i].reshape(-1)[:] = sum(totals[first][i].reshape(-1).view(np.float64) for first in sorted(totals))
    return [torch.from_numpy(result) for result in results]
