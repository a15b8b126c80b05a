"""HMM scans on a CPU: lays out the arrays for the staged kernels and shares the sequences among threads."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from imunet.ops.cpu.hmm_max import best_scores_scan, keeps_pointers, viterbi_scan
from imunet.ops.cpu.hmm_rows import padded_width
from imunet.ops.cpu.hmm_sum import ADJOINT, BLOCK, FILTER, SMOOTH, scaled_scan, wide_scan
from imunet.ops.cpu.runtime import run_split
from imunet.ops.cpu.staging import staged

THREADED_FROM = 100_000  # numbers in the input; below this, waking a thread costs more than it saves


def _array(x: Tensor) -> np.ndarray:
    return x.contiguous().numpy(force=True)


def _arrays(log_likelihoods: Tensor, transition: Tensor, initial: Tensor, lengths: Tensor) -> list[np.ndarray]:
    arrays = [_array(x) for x in (log_likelihoods, transition, initial, lengths.clamp(0, log_likelihoods.shape[1]))]
    if len(initial) and min(arrays[1].min(), arrays[2].min()) < 0:
        raise ValueError("transition and initial must be probabilities, not logarithms: one has a negative entry")
    return arrays


def _table(shape: tuple[int, ...], like: np.ndarray, fill: float) -> np.ndarray:
    """Padded rows, which torch aligns to cache lines."""
    width = padded_width(like.shape[-1], like.itemsize)
    return torch.full((*shape, width), fill, dtype=torch.float32 if like.itemsize == 4 else torch.float64).numpy()


def _with_transpose(matrix: np.ndarray, padding: float) -> np.ndarray:
    states = len(matrix)
    tables = _table((2, states), matrix, padding)
    tables[0, :, :states], tables[1, :, :states] = matrix, matrix.T
    return tables


def _diagonals(transition: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The tables and offsets of `hmm_sum.Wide`."""
    states = len(transition)
    state = np.arange(states)
    origins, targets = transition.nonzero()
    offsets = np.flatnonzero(np.bincount((targets - origins) % states))
    tables = _table((len(offsets), 2, 2), transition, 0)
    tables[:, 0, 0, :states] = transition[state - offsets[:, None], state]
    tables[:, 1, 0, :states] = transition[state, (state + offsets[:, None]) % states]
    mantissas, exponents = np.frexp(tables[:, :, 0])
    tables[:, :, 0], tables[:, :, 1] = mantissas, np.where(mantissas == 0, -np.inf, exponents)
    return tables.reshape(len(offsets), 4, tables.shape[-1]), offsets


def _side_by_side(log_likelihoods: np.ndarray, most: int) -> int:
    """How many sequences to interleave. A step on short rows mostly waits for the step before it."""
    short_rows = log_likelihoods.shape[2] * log_likelihoods.itemsize <= 96
    return most if short_rows and len(log_likelihoods) >= 8 and log_likelihoods.size >= THREADED_FROM else 1


def _share(work: Callable[[np.ndarray], None], chosen: np.ndarray, lengths: np.ndarray, states: int) -> None:
    """Call `work` on parts of the `chosen` sequences, with about as many steps for each thread."""
    if len(chosen) == 1 or lengths.sum() * states < THREADED_FROM:
        work(chosen)
        return
    parts = min(torch.get_num_threads(), len(chosen))
    ends = lengths[chosen].cumsum()
    shares = np.split(chosen, np.searchsorted(ends - lengths[chosen] / 2, ends[-1] * np.arange(1, parts) / parts))
    shares = [share[lengths[share].argsort(kind="stable")] for share in shares]  # interleaved ones should end together
    run_split(lambda first, last: [work(share) for share in shares[first:last]], parts)


def _sum_product(task: int, model: tuple[Tensor, ...], *extra: Tensor | None) -> tuple[Tensor, ...]:
    log_likelihoods, transition, initial, lengths = _arrays(*model)
    seeds, sources = (None if x is None else _array(x) for x in extra)
    batch, steps, states = log_likelihoods.shape
    dtype, width = log_likelihoods.dtype, padded_width(states, log_likelihoods.itemsize)
    output, totals = np.empty_like(log_likelihoods), np.empty(batch, dtype)
    label = dtype.char + ("" if sources is None else "_sources")

    def run(scan: Any, tables: tuple[np.ndarray, ...], chosen: np.ndarray, kept_rows: int, lines: int) -> Any:
        """Returns the flows (lines, K) summed over the sequences, for an adjoint."""
        together = (
            _side_by_side(log_likelihoods, 4 if width == 4 else 2) if scan is scaled_scan and task == FILTER else 1
        )
        compiled, sums = staged(scan, states, task, together, label=label), {}

        def work(share: np.ndarray) -> None:
            kept = np.empty((0 if task == FILTER else steps, kept_rows, width), dtype)
            flows = counts = None
            if task == ADJOINT and len(share):
                flows, counts = _table((max(lines, BLOCK),), transition, 0), np.zeros((lines, width))
                sums[share[0]] = counts
            if len(share):
                arrays = (log_likelihoods, initial, lengths, seeds, sources, output, totals, kept, flows, counts)
                compiled(*tables, share, *arrays)

        _share(work, chosen, lengths, states)
        return sum(sums[first][:, :states] for first in sorted(sums))

    flows = run(scaled_scan, (_with_transpose(transition, 0),), np.arange(batch), 1, states)
    counts = flows * transition if task == ADJOINT else None
    if math.isnan(totals.sum()):
        tables, offsets = _diagonals(transition)
        flows = run(wide_scan, (tables, offsets), np.flatnonzero(np.isnan(totals)), 3, len(offsets))
        if counts is not None:
            state = np.arange(states)
            counts[state, (state + offsets[:, None]) % states] += flows
    results = (output, totals) if counts is None else (output, counts.astype(dtype), totals)
    return tuple(map(torch.from_numpy, results))


def hmm_filter(*model: Tensor) -> tuple[Tensor, ...]:
    return _sum_product(FILTER, model, None, None)


def hmm_smooth(*model: Tensor) -> tuple[Tensor, ...]:
    return _sum_product(SMOOTH, model, None, None)


def hmm_adjoint(
    log_likelihoods: Tensor, transition: Tensor, initial: Tensor, lengths: Tensor, seed: Tensor, sources: Tensor | None
) -> tuple[Tensor, ...]:
    return _sum_product(ADJOINT, (log_likelihoods, transition, initial, lengths), seed, sources)


def hmm_viterbi(*model: Tensor) -> tuple[Tensor, Tensor]:
    log_likelihoods, transition, initial, lengths = _arrays(*model)
    batch, steps, states = log_likelihoods.shape
    dtype = log_likelihoods.dtype
    with np.errstate(divide="ignore"):
        tables, log_initial = _with_transpose(np.log(transition), -np.inf), np.log(initial)
    paths, totals = np.empty((batch, steps), np.int64), np.empty(batch, dtype)
    width = tables.shape[-1]
    together = _side_by_side(log_likelihoods, 4)
    compiled = staged(viterbi_scan, states, together, label=dtype.char)

    def work(share: np.ndarray) -> None:
        kept = np.empty((steps, together, width), np.uint8 if keeps_pointers(states, together) else dtype)
        compiled(tables, share, log_likelihoods, log_initial, lengths, paths, totals, kept)

    _share(work, np.arange(batch), lengths, states)
    if math.isnan(transition.sum()):  # the kernel's maximum drops it
        totals[:] = math.nan
    return torch.from_numpy(totals), torch.from_numpy(paths)


def hmm_best_scores(log_likelihoods: Tensor, log_transition: Tensor, log_initial: Tensor) -> tuple[Tensor, Tensor]:
    inputs, start = _array(log_likelihoods), _array(log_initial)
    tables = _with_transpose(_array(log_transition), -np.inf)
    batch, steps, states = inputs.shape
    scores, origins = np.empty_like(inputs), np.empty(inputs.shape, np.int64)
    compiled = staged(best_scores_scan, states, label=inputs.dtype.char)

    def work(share: np.ndarray) -> None:
        compiled(tables, share, inputs, start, scores, origins)

    _share(work, np.arange(batch), np.full(batch, steps), states)
    return torch.from_numpy(scores), torch.from_numpy(origins)
