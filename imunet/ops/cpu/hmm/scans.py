"""HMM scans on a CPU: lays out the arrays for the staged kernels and shares the sequences among threads."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from imunet.ops.cpu.hmm.max_product import best_scores_scan, keeps_pointers, viterbi_scan
from imunet.ops.cpu.hmm.rows import padded_width
from imunet.ops.cpu.hmm.sum_product import ADJOINT, BLOCK, FILTER, SMOOTH, scaled_scan, wide_scan
from imunet.ops.cpu.memory import empty
from imunet.ops.cpu.runtime import aligned_zeros, as_array
from imunet.ops.cpu.staging import staged
from imunet.ops.cpu.threads import run_split

THREADED_FROM = 100_000  # numbers in the input; below this, waking a thread costs more than it saves
REMEMBERED_STATES = 64

# The number of interleaved sequences that ran fastest, for rows of up to so many bytes.
_FILTERS_TOGETHER = {16: 4, 96: 2}
_PATHS_TOGETHER = {32: 8, 96: 4}


def _refuse_logarithms(probabilities: np.ndarray) -> None:
    if probabilities.size and probabilities.item(probabilities.argmin()) < 0:
        raise ValueError("transition and initial must be probabilities, not logarithms: one has a negative entry")


def _arrays(log_likelihoods: Tensor, transition: Tensor, initial: Tensor, lengths: Tensor | None) -> list[np.ndarray]:
    """`initial` may be one row for all the sequences, and `lengths` None for all their steps."""
    batch, steps, states = log_likelihoods.shape
    starts = as_array(initial).reshape(-1, states)
    _refuse_logarithms(starts)
    counts = np.array(steps).repeat(batch) if lengths is None else as_array(lengths).clip(0, steps)
    starts = starts if len(starts) == batch else starts.repeat(batch, 0)
    return [as_array(log_likelihoods), as_array(transition), starts, counts]


def _table(shape: tuple[int, ...], like: np.ndarray) -> np.ndarray:
    """Padded rows of zeros."""
    return aligned_zeros((*shape, padded_width(like.shape[-1], like.itemsize)), like.dtype)


def _with_transpose(matrix: np.ndarray, padding: float) -> np.ndarray:
    states = len(matrix)
    tables = _table((2, states), matrix)
    if padding:
        tables.fill(padding)
    tables[0, :, :states], tables[1, :, :states] = matrix, matrix.T
    return tables


@lru_cache(16)
def _remembered_tables(transition: bytes, states: int, dtype: np.dtype, logarithms: bool) -> np.ndarray:
    matrix = np.ndarray((states, states), dtype, transition)
    _refuse_logarithms(matrix)
    with np.errstate(divide="ignore"):
        return _with_transpose(np.log(matrix), -np.inf) if logarithms else _with_transpose(matrix, 0)


def _transition_tables(transition: np.ndarray, logarithms: bool) -> np.ndarray:
    """Laying them out takes longer than a hundred steps, and a stream brings the same matrix with every chunk."""
    make = _remembered_tables if len(transition) <= REMEMBERED_STATES else _remembered_tables.__wrapped__
    return make(transition.tobytes(), len(transition), transition.dtype, logarithms)


def _diagonals(transition: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The tables and offsets of `sum_product.Wide`."""
    states = len(transition)
    state = np.arange(states)
    origins, targets = transition.nonzero()
    offsets = np.flatnonzero(np.bincount((targets - origins) % states))
    tables = _table((len(offsets), 2, 2), transition)
    tables[:, 0, 0, :states] = transition[state - offsets[:, None], state]
    tables[:, 1, 0, :states] = transition[state, (state + offsets[:, None]) % states]
    mantissas, exponents = np.frexp(tables[:, :, 0])
    tables[:, :, 0], tables[:, :, 1] = mantissas, np.where(mantissas == 0, -np.inf, exponents)
    return tables.reshape(len(offsets), 4, tables.shape[-1]), offsets


def _side_by_side(log_likelihoods: np.ndarray, most: dict[int, int]) -> int:
    """How many sequences to interleave. A step on short rows mostly waits for the step before it."""
    if log_likelihoods.size < THREADED_FROM:
        return 1
    row_bytes = log_likelihoods.shape[2] * log_likelihoods.itemsize
    per_thread = max(1, len(log_likelihoods) // torch.get_num_threads())
    return min(1 << (per_thread.bit_length() - 1), next((n for limit, n in most.items() if row_bytes <= limit), 1))


def _share(work: Callable[[np.ndarray], Any], chosen: np.ndarray, lengths: np.ndarray, states: int) -> list[Any]:
    """The results of `work` on parts of the `chosen` sequences, with about as many steps for each thread."""
    if len(chosen) == 1 or lengths.sum() * states < THREADED_FROM:
        return [work(chosen)]
    parts = min(torch.get_num_threads(), len(chosen))
    ends = lengths[chosen].cumsum()
    shares = np.split(chosen, np.searchsorted(ends - lengths[chosen] / 2, ends[-1] * np.arange(1, parts) / parts))
    results = [None] * parts

    def run(first: int, last: int) -> None:
        # Sorted, so that interleaved sequences end together.
        results[first:last] = [work(share[lengths[share].argsort(kind="stable")]) for share in shares[first:last]]

    run_split(run, parts)
    return results


def _sum_product(task: int, model: tuple[Any, ...], seeds: Any = None, sources: Any = None) -> tuple[Tensor, ...]:
    log_likelihoods, transition, initial, lengths = _arrays(*model)
    batch, steps, states = log_likelihoods.shape
    dtype, width = log_likelihoods.dtype, padded_width(states, log_likelihoods.itemsize)
    output, totals = empty((batch, steps, states), dtype), np.empty(batch, dtype)
    label = dtype.char + ("" if sources is None else "_sources")

    def run(compiled: Any, tables: tuple[np.ndarray, ...], chosen: np.ndarray, kept_rows: int, lines: int) -> Any:
        """Gives an adjoint's counts (lines, K), in the kernel's layout."""

        def work(share: np.ndarray) -> np.ndarray | None:
            kept = np.empty((0 if task == FILTER else steps, kept_rows, width), dtype)
            flows = counts = None
            if task == ADJOINT:
                flows, counts = _table((max(lines, BLOCK),), transition), np.zeros((lines, width))
            inputs = log_likelihoods, initial, lengths, seeds, sources
            compiled(*tables, share, *inputs, output, totals, kept, flows, counts)
            return counts

        parts = _share(work, chosen, lengths, states)
        return sum(part[:, :states] for part in parts) if task == ADJOINT else None

    together = _side_by_side(log_likelihoods, _FILTERS_TOGETHER) if task == FILTER else 1
    scaled = staged(scaled_scan, states, task, together, label=label)
    counts = run(scaled, (_transition_tables(transition, False),), np.arange(batch), 1, states)
    if task == ADJOINT:
        counts *= transition
    if batch and math.isnan(totals.item(totals.argmax())):
        given_up, (tables, offsets) = np.isnan(totals).nonzero()[0], _diagonals(transition)
        wide = staged(wide_scan, states, task, 1, label=label)
        by_diagonal = run(wide, (tables, offsets), given_up, 3, len(offsets))
        if task == ADJOINT:
            state = np.arange(states)
            counts[state, (state + offsets[:, None]) % states] += by_diagonal
    if task == ADJOINT:
        return torch.from_numpy(output), torch.from_numpy(counts.astype(dtype)), torch.from_numpy(totals)
    return torch.from_numpy(output), torch.from_numpy(totals)


def hmm_filter(*model: Tensor) -> tuple[Tensor, ...]:
    return _sum_product(FILTER, model)


def hmm_smooth(*model: Tensor) -> tuple[Tensor, ...]:
    return _sum_product(SMOOTH, model)


def hmm_adjoint(
    log_likelihoods: Tensor, transition: Tensor, initial: Tensor, lengths: Tensor, seed: Tensor, sources: Tensor | None
) -> tuple[Tensor, ...]:
    model = log_likelihoods, transition, initial, lengths
    return _sum_product(ADJOINT, model, as_array(seed), None if sources is None else as_array(sources))


def hmm_viterbi(*model: Tensor) -> tuple[Tensor, Tensor]:
    log_likelihoods, transition, initial, lengths = _arrays(*model)
    batch, steps, states = log_likelihoods.shape
    dtype = log_likelihoods.dtype
    tables = _transition_tables(transition, True)
    with np.errstate(divide="ignore"):
        log_initial = np.log(initial)
    paths, totals = np.empty((batch, steps), np.int64), np.empty(batch, dtype)
    width = tables.shape[-1]
    together = _side_by_side(log_likelihoods, _PATHS_TOGETHER)
    compiled = staged(viterbi_scan, states, together, label=dtype.char)

    def work(share: np.ndarray) -> None:
        kept = np.empty((steps, together, width), np.uint8 if keeps_pointers(states, together) else dtype)
        compiled(tables, share, log_likelihoods, log_initial, lengths, paths, totals, kept)

    _share(work, np.arange(batch), lengths, states)
    if math.isnan(transition.item(transition.argmax())):  # the kernel's maximum drops it
        totals[:] = math.nan
    return torch.from_numpy(totals), torch.from_numpy(paths)


def hmm_best_scores(log_likelihoods: Tensor, log_transition: Tensor, log_initial: Tensor) -> tuple[Tensor, Tensor]:
    inputs, start = as_array(log_likelihoods), as_array(log_initial)
    tables = _with_transpose(as_array(log_transition), -np.inf)
    batch, steps, states = inputs.shape
    scores, origins = np.empty_like(inputs), np.empty(inputs.shape, np.int64)
    compiled = staged(best_scores_scan, states, label=inputs.dtype.char)

    def work(share: np.ndarray) -> None:
        compiled(tables, share, inputs, start, scores, origins)

    _share(work, np.arange(batch), np.full(batch, steps), states)
    return torch.from_numpy(scores), torch.from_numpy(origins)
