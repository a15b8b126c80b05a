"""Gaussian kernel sums on a CPU. A thread holds one `HEIGHT` × `BLOCK` piece of the kernel matrix at a time, in cache.

The forward pass lays rows of `x` across a piece and vectors down it, so that few outputs cost little. The backward pass
does the opposite, which suits its sums over rows.
"""

import math
from collections.abc import Sequence
from functools import partial, reduce
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from numba.extending import register_jitable
from torch import Tensor

from imunet.ops.cpu.memory import empty
from imunet.ops.cpu.rbf.products import SHORT, TILE_BYTES, add_product, multiply_by_product, set_exp2_of_product
from imunet.ops.cpu.runtime import aligned_zeros, as_array, kernel, round_up
from imunet.ops.cpu.threads import run_split

LOG2_E = math.log2(math.e)
HEIGHT, BLOCK = 96, 64
SHARES_PER_THREAD = 4
THREADED_FROM = 8_000_000  # multiply-adds; below this, waking a thread costs more than it saves


def _padded(matrix: np.ndarray) -> np.ndarray:
    """(vectors, columns) as (blocks, BLOCK, columns padded to whole tiles)."""
    count, columns = matrix.shape
    padded = aligned_zeros((round_up(count, BLOCK), round_up(columns, TILE_BYTES // matrix.itemsize)), matrix.dtype)
    padded[:count, :columns] = matrix
    return padded.reshape(-1, BLOCK, padded.shape[1])


def _transposed(matrix: np.ndarray) -> np.ndarray:
    """(vectors, columns) as (blocks, columns, BLOCK)."""
    (count, columns), whole = matrix.shape, len(matrix) // BLOCK
    transposed = aligned_zeros((-(-count // BLOCK), columns, BLOCK), matrix.dtype)
    transposed[:whole] = matrix[: whole * BLOCK].reshape(whole, BLOCK, columns).transpose(0, 2, 1)
    transposed[whole:, :, : count % BLOCK] = matrix[whole * BLOCK :].T
    return transposed


def _exponent_factors(vectors: np.ndarray, spare_rows: int = 0) -> np.ndarray:
    """The product of `[x, |x|², 1]` with these is the kernel's logarithm to base 2."""
    count, features = vectors.shape
    factors = np.zeros((count + spare_rows, features + 2), vectors.dtype)
    np.multiply(vectors, 2 * LOG2_E, out=factors[:count, :-2])
    factors[:count, -2], factors[:count, -1] = -LOG2_E, -LOG2_E * np.einsum("sf,sf->s", vectors, vectors)
    return factors


def _frame(x: np.ndarray, centre: Any = 0, scale: Any = 1) -> np.ndarray:
    """A centre and then a scale for `x`, which the kernels apply as they read it."""
    frame = np.empty(x.shape[1] + 1, x.dtype)
    frame[:-1], frame[-1] = centre, scale
    return frame


@register_jitable
def _tile_height(rows: int) -> int:
    """The least height that a product can have and that covers `rows`."""
    return max(SHORT, rows + rows % 2)


@kernel
def _extend_rows(extended: np.ndarray, x: np.ndarray, frame: np.ndarray) -> None:
    """Write `[x, |x|², 1]`, in the frame."""
    rows, features = x.shape
    for row in range(rows):  # a loop of its own, or reordering could scale before it centres
        for feature in range(features):
            extended[row, feature] = x[row, feature] - frame[feature]
    scale = frame[features]
    for row in range(rows):
        norm = x.dtype.type(0)
        for feature in range(features):
            value = extended[row, feature] * scale
            extended[row, feature] = value
            norm += value * value
        extended[row, features] = norm
        extended[row, features + 1] = 1


@partial(kernel, fastmath={"contract"})  # reordering would scale before it centres
def _forward(
    x: np.ndarray,
    frame: np.ndarray,
    factors: np.ndarray,
    weights: np.ndarray,
    edges: np.ndarray,
    scratch: np.ndarray,
    first: int,
    last: int,
    out: np.ndarray,
) -> None:
    """Fill rows `first` to `last` of `out` (groups, rows, outputs), where `edges` bound the groups of vectors.

    `factors` has `SHORT` spare rows, and `weights` spare columns up to a tile's height.
    """
    features = x.shape[1]
    extended, sums, piece = scratch[: features + 2], scratch[features + 2 : -HEIGHT], scratch[-HEIGHT:]
    extended[features + 1] = 1
    for left in range(first, last, BLOCK):
        rows = min(BLOCK, last - left)
        for row in range(rows):
            for feature in range(features):
                extended[feature, row] = x[left + row, feature]
        extended[features] = 0
        for feature in range(features):
            centre, scale = frame[feature], frame[features]
            for row in range(rows):
                value = (extended[feature, row] - centre) * scale
                extended[feature, row] = value
                extended[features, row] += value * value
        for group in range(len(out)):
            sums.fill(0)
            for top in range(edges[group], edges[group + 1], HEIGHT):
                height = min(HEIGHT, edges[group + 1] - top)
                set_exp2_of_product(piece[: _tile_height(height)], factors[top:], extended)
                add_product(sums, weights[top:].T, piece[:height])
            for row in range(rows):
                for column in range(out.shape[2]):
                    out[group, left + row, column] = sums[column, row]


@kernel
def _backward(
    grad: np.ndarray,
    x: np.ndarray,
    frame: np.ndarray,
    factors: np.ndarray,
    vectors: np.ndarray,
    weights: np.ndarray,
    count: int,
    scratch: np.ndarray,
    grad_x: np.ndarray,
    moments: np.ndarray,
    grad_weights: np.ndarray,
) -> None:
    """With `pull = kernel * (grad @ weights.T)`, add `[x, |x|²].T @ pull` to `moments`, and fill the gradients."""
    features, outputs, lanes = x.shape[1], grad.shape[1], TILE_BYTES // x.itemsize
    extended = np.zeros((HEIGHT, max(features + 2, SHORT)), x.dtype)
    padded_grad = np.zeros((HEIGHT, grad_weights.shape[1]), x.dtype)
    pulled, strengths = np.empty((HEIGHT, vectors.shape[2]), x.dtype), np.empty(HEIGHT, x.dtype)
    stretch = frame[features] + frame[features]
    for top in range(0, len(x), HEIGHT):
        rows = min(HEIGHT, len(x) - top)
        height = _tile_height(rows)
        _extend_rows(extended, x[top : top + rows], frame)
        for row in range(rows):
            for column in range(outputs):
                padded_grad[row, column] = grad[top + row, column]
        pulled.fill(0)
        strengths.fill(0)
        for block in range(len(factors)):
            width = min(BLOCK, -(-(count - block * BLOCK) // lanes) * lanes)
            piece = scratch[:height, :width]
            set_exp2_of_product(piece, extended, factors[block])
            add_product(grad_weights[block, :, :width], padded_grad.T, piece[:rows])
            multiply_by_product(piece, padded_grad, weights[block])
            add_product(moments[block, :, :width], extended.T, piece[:rows])
            if len(grad_x):
                add_product(pulled[:height], piece, vectors[block, :width])
                for row in range(rows):
                    strength = strengths[row]
                    for column in range(BLOCK):  # a fixed count vectorises best
                        strength += scratch[row, column] if column < width else x.dtype.type(0)
                    strengths[row] = strength
        for row in range(rows if len(grad_x) else 0):
            strength = strengths[row]
            for feature in range(features):
                grad_x[top + row, feature] = stretch * (pulled[row, feature] - strength * extended[row, feature])


def _threads(x: np.ndarray, weights: np.ndarray) -> int:
    work = len(x) * len(weights) * (x.shape[1] + weights.shape[1])
    return min(torch.get_num_threads(), 1 + work // THREADED_FROM)


def grouped_sums(inputs: Sequence[Tensor], sizes: Sequence[int], centre: Any = 0, scale: Any = 1) -> np.ndarray:
    """`rbf_sum` of `(x - centre) * scale` over each run of `sizes` vectors: (groups, rows, outputs)."""
    x, vectors, weights = map(as_array, inputs)
    out, threads = np.empty((len(sizes), len(x), weights.shape[1]), x.dtype), _threads(x, weights)
    frame, edges = _frame(x, centre, scale), np.array([0, *accumulate(sizes)])
    factors = _exponent_factors(vectors, SHORT)
    wide_weights = np.zeros((len(vectors), _tile_height(weights.shape[1])), x.dtype)
    wide_weights[:, : weights.shape[1]] = weights
    # Threads take shares as they come free, since one may start late or share its core.
    share = round_up(1 + len(x) // (threads * SHARES_PER_THREAD), 4 * BLOCK)
    starts = iter(range(0, len(x), share))

    def work(*_: int) -> None:
        scratch = aligned_zeros((factors.shape[1] + wide_weights.shape[1] + HEIGHT, BLOCK), x.dtype)
        for first in starts:
            _forward(x, frame, factors, wide_weights, edges, scratch, first, min(first + share, len(x)), out)

    run_split(work, threads)
    return out


def rbf_sum(x: Tensor, vectors: Tensor, weights: Tensor) -> Tensor:
    return torch.from_numpy(grouped_sums((x, vectors, weights), [len(vectors)])[0])


def framed_rbf_sum(x: Tensor, vectors: Tensor, weights: Tensor, centre: Tensor, scale: Tensor) -> Tensor:
    return torch.from_numpy(grouped_sums((x, vectors, weights), [len(vectors)], as_array(centre), scale.item())[0])


def rbf_sum_backward(grad: Tensor, x: Tensor, vectors: Tensor, weights: Tensor, to_x: bool) -> tuple[Tensor, ...]:
    return _gradients((grad, x, vectors, weights), to_x)[:3]


def framed_rbf_sum_backward(*arguments: Any) -> tuple[Tensor, ...]:
    *inputs, centre, scale, to_x = arguments
    *gradients, grad_log_scale = _gradients(inputs, to_x, as_array(centre), scale.item())
    return *gradients, grad_log_scale / scale


def _gradients(inputs: Sequence[Tensor], to_x: bool, centre: Any = 0, scale: Any = 1) -> tuple[Tensor, ...]:
    """To `x`, the vectors, the weights and the logarithm of `scale`."""
    grad, x, vectors, weights = map(as_array, inputs)
    factors, heights = _transposed(_exponent_factors(vectors)), (x.shape[1] + 1, weights.shape[1])
    model = _frame(x, centre, scale), factors, _padded(vectors), _transposed(weights), len(vectors)
    grad_x, threads = empty((len(x) if to_x else 0, x.shape[1]), x.dtype), _threads(x, weights)
    totals: dict[int, list[np.ndarray]] = {}  # each thread's

    def work(first: int, last: int) -> None:
        rows = slice(len(x) * first // threads, len(x) * last // threads)
        totals[first] = [aligned_zeros((len(factors), _tile_height(height), BLOCK), x.dtype) for height in heights]
        _backward(grad[rows], x[rows], *model, aligned_zeros((HEIGHT, BLOCK), x.dtype), grad_x[rows], *totals[first])

    run_split(work, threads)
    sums = (reduce(np.add, parts) for parts in zip(*(totals[first] for first in sorted(totals)), strict=True))
    moments, grad_weights = (
        total.transpose(0, 2, 1).reshape(-1, total.shape[1])[: len(vectors), :height].copy()
        for total, height in zip(sums, heights, strict=True)
    )
    pulled_rows, pulled_norms = moments[:, :-1], moments[:, -1]
    strengths = np.einsum("sc,sc->s", weights, grad_weights)[:, None]  # the column sums of `pull`
    grad_log_scale = np.array(2 * (np.einsum("sf,sf->s", pulled_rows, vectors) - pulled_norms).sum())
    return tuple(map(torch.from_numpy, (grad_x, 2 * (pulled_rows - strengths * vectors), grad_weights, grad_log_scale)))
