"""Runs the Kalman passes over a batch, a few sequences at a time, so that what they hand on stays in cache.

All arithmetic is float64. The backward runs the forward passes again instead of keeping what they found.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from imunet.ops.cpu import kalman_backward as backward
from imunet.ops.cpu import kalman_forward as forward
from imunet.ops.cpu.kalman_matrix import record, records
from imunet.ops.cpu.runtime import run_split

SLAB_STEPS = 4096  # steps of all the sequences that go through a pass together
THREADED_STEPS = 4096  # less work than this is done before a second thread wakes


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
    array = np.ascontiguousarray(tensor.detach().numpy())
    return records(array if array.ndim == 4 else array[:, :, None])


def _rows(table: np.ndarray, rows: slice) -> np.ndarray:
    return table if len(table) == 1 else table[rows]


def _scratch(like: np.ndarray, shape: tuple[int, ...], make: type = np.empty) -> np.ndarray:  # type: ignore[assignment]
    """A float64 table of matrices the size of those in `like`."""
    return make(shape, record(np.float64, *like.dtype[0].shape))


class _Slab:
    """Some sequences of the batch, and what the forward passes find for them."""

    def __init__(self, inputs: _Inputs, count: int, shared: bool) -> None:
        self.steps = steps = inputs.y.shape[1]
        size = (1 if shared else count, steps)
        self._gains = (
            np.empty(size, np.int32),
            _scratch(inputs.F, size),
            _scratch(inputs.H, size),
            _scratch(inputs.R, size),
            np.empty(size),
        )
        self._all, self._shared, self._has_gains = inputs, shared, False

    def load(self, rows: slice, lengths: np.ndarray) -> None:
        """Turn to these sequences, and find their gains unless the last ones' serve."""
        self.rows, self.lengths, self.count = rows, lengths[rows], rows.stop - rows.start
        self.inputs = x = _Inputs(*(_rows(table, rows) for table in self._all))
        self.slots, self.C, self.G, self.W, self.normalizers = gains = [table[: self.count] for table in self._gains]
        if not (self._shared and self._has_gains):
            forward.filter_covariances(x.y, x.F, x.H, x.Q, x.R, x.P0, self.lengths, *gains)
        self._has_gains = True
        self.model = (x.F, x.H, self.lengths, self.slots, self.C, self.G, self.W)

    def filter_means(self, innovations: np.ndarray, means: np.ndarray, log_likelihoods: np.ndarray) -> None:
        x = self.inputs
        gains = (self.slots, self.G, self.W, self.normalizers)
        forward.filter_means(x.y, x.F, x.H, x.control, x.m0, self.lengths, *gains, innovations, means, log_likelihoods)

    def per_step(self, like: np.ndarray) -> np.ndarray:
        return _scratch(like, (self.count, self.steps))


def _slabs(first: int, last: int, inputs: _Inputs, lengths: np.ndarray, shared: bool) -> Iterator[_Slab]:
    count = min(max(1, SLAB_STEPS // inputs.y.shape[1]), last - first)
    slab = _Slab(inputs, count, shared)
    for start in range(first, last, count):
        slab.load(slice(start, min(start + count, last)), lengths)
        yield slab


def _prepare(tensors: tuple[Tensor, ...], lengths: Tensor | None) -> tuple[_Inputs, np.ndarray]:
    batch, steps = tensors[0].shape[:2]
    counts = np.full(batch, steps) if lengths is None else lengths.numpy().clip(0, steps).astype(np.int64)
    return _Inputs(*map(_table, tensors)), counts


def kalman(*args):  # type: ignore[no-untyped-def]
    *tensors, ragged, shared, smooth = args
    inputs, lengths = _prepare(tuple(tensors), ragged)
    batch, steps = inputs.y.shape
    dtype, states = inputs.y.dtype[0].base, tensors[1].shape[-1]
    make = np.empty if ragged is None else np.zeros
    means = make((batch, steps, 1, states), dtype)
    covariances = make((1 if shared else batch, steps, states, states), dtype)
    log_likelihoods = np.empty(batch)
    mean_table, covariance_table = records(means), records(covariances)
    threaded = batch * steps >= THREADED_STEPS

    def run(first: int, last: int) -> None:
        for slab in _slabs(first, last, inputs, lengths, shared):
            rows = slab.rows
            out = _rows(covariance_table, rows)
            writes_covariances = not shared or rows.start == 0
            if smooth:
                innovations, filtered = slab.per_step(inputs.y), slab.per_step(inputs.m0)
                slab.filter_means(innovations, filtered, log_likelihoods[rows])
                forward.smooth_means(*slab.model, innovations, filtered, _scratch(inputs.m0, (1, 1)), mean_table[rows])
                if writes_covariances:
                    forward.smooth_covariances(*slab.model, _scratch(inputs.F, (1, 1)), out)
            else:
                slab.filter_means(_scratch(inputs.y, (1, 1)), mean_table[rows], log_likelihoods[rows])
                if writes_covariances:
                    spread = (slab.lengths, slab.slots, slab.C, out)
                    run_split(forward.spread_covariances, steps, *spread, threaded=threaded and batch == 1)

    run_split(run, batch, threaded=threaded)
    outputs = (means.reshape(batch, steps, states), covariances, log_likelihoods.astype(dtype))
    return tuple(map(torch.from_numpy, outputs))


def kalman_backward(*args):  # type: ignore[no-untyped-def]
    *tensors, ragged, shared, smooth, dmeans, dcovariances, dlog_likelihoods = args
    inputs, lengths = _prepare(tuple(tensors), ragged)
    batch, steps = inputs.y.shape
    dmean_table = _table(torch.zeros_like(tensors[6][:1]) if dmeans is None else dmeans)
    dcovariance_table = None if dcovariances is None else _table(dcovariances)
    weights = np.zeros(batch) if dlog_likelihoods is None else dlog_likelihoods.double().contiguous().numpy()
    own = [len(table) > 1 or batch == 1 for table in inputs]  # the others' gradients are sums over the batch
    results = [np.empty(tensor.shape, inputs.y.dtype[0].base) for tensor in tensors]
    sums: dict[int, list[np.ndarray]] = {}

    def run(first: int, last: int) -> None:
        totals = sums[first] = [
            _scratch(table, (0 if mine else 1, table.shape[1]), np.zeros) for table, mine in zip(inputs, own)
        ]
        for slab in _slabs(first, last, inputs, lengths, shared):
            x, rows = slab.inputs, slab.rows
            d = _Inputs(*(_scratch(t, t.shape, np.zeros) if mine else s for t, s, mine in zip(x, totals, own)))
            if not shared or rows.start == first:
                size = (
                    len(slab.slots),
                    steps
                    if slab.count > 1 and not shared
                    else slab.slots[0, slab.lengths[0] - 1] + 1
                    if slab.lengths[0]
                    else 1,
                )
                dC, dB, dS = (_scratch(like, size, np.zeros) for like in (x.F, x.H, x.R))
                dnormalizers = np.zeros(size)
            innovations, filtered = slab.per_step(x.y), slab.per_step(x.m0)
            slab.filter_means(innovations, filtered, np.empty(slab.count))
            dmean, dinnovations = _rows(dmean_table, rows), _scratch(x.y, (1, 1), np.zeros)
            if smooth and dmeans is not None:
                pulls, dinnovations = slab.per_step(x.m0), _scratch(x.y, x.y.shape)
                forward.smooth_means(*slab.model, innovations, filtered, pulls, np.empty((slab.count, 1), dmean.dtype))
                backward.smooth_means(*slab.model, innovations, pulls, dmean, dinnovations, dC, dB, dS, d.F, d.H)
            if dcovariance_table is not None and (not shared or rows.start == 0):
                dcovariance = _rows(dcovariance_table, rows)
                if smooth:
                    curvatures = _scratch(x.F, slab.slots.shape)
                    forward.smooth_covariances(*slab.model, curvatures, np.empty((1, 1), x.F.dtype))
                    backward.smooth_covariances(*slab.model, curvatures, dcovariance, dC, dB, dS, d.F, d.H)
                else:
                    backward.gather_covariances(slab.lengths, slab.slots, dcovariance, dC)
            backward.filter_means(
                x.F, x.H, slab.lengths, slab.slots, slab.G, slab.W, innovations, filtered, dmean, weights[rows],
                dinnovations, dB, dS, dnormalizers, d.y, d.F, d.H, d.control, d.m0,
            )  # fmt: skip
            if not shared or rows.stop == last:
                backward.filter_covariances(
                    x.F, x.H, x.Q, x.P0, *slab.model[2:], dC, dB, dS, dnormalizers, d.F, d.H, d.Q, d.R, d.P0
                )
            for result, gradient, mine in zip(results, d, own):
                if mine:
                    result[rows] = gradient["matrix"].reshape(result[rows].shape)

    run_split(run, batch, threaded=batch * steps >= THREADED_STEPS)
    for i, result in enumerate(results):
        if not own[i]:
            result[:] = sum(sums[first][i]["matrix"] for first in sorted(sums)).reshape(result.shape)
    return [torch.from_numpy(result) for result in results]
