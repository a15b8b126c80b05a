"""Gaussian kernel sums on a CPU. A thread holds one `HEIGHT` × `BLOCK` piece of the kernel matrix at a time, in cache.

The forward pass lays rows of `x` across a piece and vectors down it, so that few outputs cost little. The backward pass
does the opposite, which suits its sums over rows.
"""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from numba.extending import register_jitable
from torch import Tensor

from imunet.ops.cpu.rbf.products import SHORT, TILE_BYTES, add_product, multiply_by_product, set_exp2_of_product
from imunet.ops.cpu.runtime import aligned_zeros, as_array, kernel, round_up, run_split

HEIGHT, BLOCK = 96, 64
SHARES_PER_THREAD = 8
THREADED_FROM = 8_000_000  # multiply-adds; below this, waking a thread costs more than it saves


def _padded(matrix: np.ndarray) -> np.ndarray:
    """(vectors, columns) as (blocks, BLOCK, columns padded to whole tiles)."""
    count, columns = matrix.shape
    padded = aligned_zeros((round_up(count, BLOCK), round_up(columns, TILE_BYTES // matrix.itemsize)), matrix.dtype)
    padded[:count, :columns] = matrix
    return padded.reshape(-1, BLOCK, padded.shape[1])


def _transposed(matrix: np.ndarray) -> np.ndarray:
    """(vectors, columns) as (blocks, columns, BLOCK)."""
    blocks = _padded(matrix)[..., : matrix.shape[1]].transpose(0, 2, 1)
    transposed = aligned_zeros(blocks.shape, matrix.dtype)
    transposed[:] = blocks
    return transposed


def _exponent_factors(vectors: np.ndarray) -> np.ndarray:
    """The product of `[x, |x|², 1]` with these is the kernel's logarithm to base 2."""
    norms = np.einsum("sf,sf->s", vectors, vectors)[:, None]
    return np.hstack([2 * vectors, -np.ones_like(norms), -norms]) * vectors.dtype.type(np.log2(np.e))


@register_jitable
def _tile_height(rows: int) -> int:
    """The least height that a product can have and that covers `rows`."""
    return max(SHORT, rows + rows % 2)


@kernel
def _extend_rows(extended: np.ndarray, x: np.ndarray) -> None:
    """Write `[x, |x|², 1]`."""
    rows, features = x.shape
    for row in range(rows):
        norm = x.dtype.type(0)
        for feature in range(features):
            extended[row, feature] = x[row, feature]
            norm += x[row, feature] * x[row, feature]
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

    `frame` holds a centre and then a scale for `x`. `factors` has `SHORT` spare rows, and `weights` spare columns up to
    a tile's height.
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
    first: int,
    last: int,
    grad: np.ndarray,
    x: np.ndarray,
    factors: np.ndarray,
    vectors: np.ndarray,
    weights: np.ndarray,
    count: int,
    pieces: np.ndarray,
    grad_x: np.ndarray,
    moments: np.ndarray,
    grad_weights: np.ndarray,
) -> None:
    """With `pull = kernel * (grad @ weights.T)`, add `x.T @ pull` to a part's `moments`, and fill the gradients."""
    features, outputs, lanes = x.shape[1], grad.shape[1], TILE_BYTES // x.itemsize
    extended = np.zeros((HEIGHT, max(features + 2, SHORT)), x.dtype)
    padded_grad = np.zeros((HEIGHT, grad_weights.shape[2]), x.dtype)
    pulled, strengths = np.empty((HEIGHT, vectors.shape[2]), x.dtype), np.empty(HEIGHT, x.dtype)
    for part in range(first, last):
        end = len(x) * (part + 1) // len(pieces)
        for top in range(len(x) * part // len(pieces), end, HEIGHT):
            rows = min(HEIGHT, end - top)
            height = _tile_height(rows)
            _extend_rows(extended, x[top : top + rows])
            for row in range(rows):
                for column in range(outputs):
                    padded_grad[row, column] = grad[top + row, column]
            pulled.fill(0)
            strengths.fill(0)
            for block in range(len(factors)):
                width = min(BLOCK, -(-(count - block * BLOCK) // lanes) * lanes)
                piece = pieces[part, :height, :width]
                set_exp2_of_product(piece, extended, factors[block])
                add_product(grad_weights[part, block, :, :width], padded_grad.T, piece[:rows])
                multiply_by_product(piece, padded_grad, weights[block])
                add_product(moments[part, block, :, :width], extended.T, piece[:rows])
                if len(grad_x):
                    add_product(pulled[:height], piece, vectors[block, :width])
                    for row in range(rows):
                        strength = strengths[row]
                        for column in range(BLOCK):  # a fixed count vectorises best
                            strength += pieces[part, row, column] if column < width else x.dtype.type(0)
                        strengths[row] = strength
            for row in range(rows if len(grad_x) else 0):
                for feature in range(features):
                    half = pulled[row, feature] - strengths[row] * extended[row, feature]
                    grad_x[top + row, feature] = half + half


def _threads(x: np.ndarray, weights: np.ndarray) -> int:
    work = len(x) * len(weights) * (x.shape[1] + weights.shape[1])
    return min(torch.get_num_threads(), 1 + work // THREADED_FROM)


def grouped_sums(inputs: Sequence[Tensor], sizes: Sequence[int], centre: Any = 0, scale: Any = 1) -> np.ndarray:
    """`rbf_sum` of `(x - centre) * scale` over each run of `sizes` vectors: (groups, rows, outputs)."""
    x, vectors, weights = map(as_array, inputs)
    out, threads = np.empty((len(sizes), len(x), weights.shape[1]), x.dtype), _threads(x, weights)
    frame, edges = np.empty(x.shape[1] + 1, x.dtype), np.array([0, *accumulate(sizes)])
    frame[:-1], frame[-1] = centre, scale
    factors = np.zeros((len(vectors) + SHORT, x.shape[1] + 2), x.dtype)
    wide_weights = np.zeros((len(vectors), _tile_height(weights.shape[1])), x.dtype)
    factors[:-SHORT], wide_weights[:, : weights.shape[1]] = _exponent_factors(vectors), weights
    # Threads take shares as they come free: after a torch op, one core is busy for milliseconds with its idle spinning.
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


def rbf_sum_backward(grad: Tensor, x: Tensor, vectors: Tensor, weights: Tensor, to_x: bool) -> tuple[Tensor, ...]:
    return tuple(map(torch.from_numpy, _gradients(*map(as_array, (grad, x, vectors, weights)), to_x=to_x)))


def _gradients(*inputs: np.ndarray, to_x: bool) -> tuple[np.ndarray, ...]:
    grad, x, vectors, weights = inputs
    pieces, factors = (
        aligned_zeros((_threads(x, weights), HEIGHT, BLOCK), x.dtype),
        _transposed(_exponent_factors(vectors)),
    )
    grad_x = np.empty((len(x) if to_x else 0, x.shape[1]), x.dtype)
    totals = [
        aligned_zeros((len(pieces), len(factors), _tile_height(matrix.shape[1]), BLOCK), x.dtype)
        for matrix in (vectors, weights)
    ]
    blocks = factors, _padded(vectors), _transposed(weights)
    run_split(_backward, len(pieces), grad, x, *blocks, len(vectors), pieces, grad_x, *totals)
    moments, grad_weights = (
        np.hstack(total.sum(0))[: matrix.shape[1], : len(matrix)].T.copy()
        for total, matrix in zip(totals, (vectors, weights), strict=True)
    )
    strengths = np.einsum("sc,sc->s", weights, grad_weights)[:, None]  # the column sums of `pull`
    return grad_x, 2 * (moments - strengths * vectors), grad_weights
