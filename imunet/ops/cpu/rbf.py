"""Gaussian kernel sums on a CPU. A thread holds one `ROWS` × `BLOCK` piece of the kernel matrix at a time, in cache."""

import numpy as np
import torch
from torch import Tensor

from imunet.ops.cpu.matmul import SHORT, TILE_BYTES, add_product, multiply_by_product, set_exp2_of_product
from imunet.ops.cpu.runtime import kernel, run_split

ROWS, BLOCK = 96, 64
THREADED_FROM = 8_000_000  # multiply-adds; below this, waking a thread costs more than it saves


def _round_up(count: int, step: int) -> int:
    return -(-count // step) * step


def _zeros(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Starts on a cache line, since a vector load that straddles two costs double."""
    size = int(np.prod(shape)) * dtype.itemsize
    memory = np.zeros(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + size].view(dtype).reshape(shape)


def _padded(matrix: np.ndarray) -> np.ndarray:
    """(vectors, columns) as (blocks, BLOCK, columns padded to whole tiles)."""
    count, columns = matrix.shape
    padded = _zeros((_round_up(count, BLOCK), _round_up(columns, TILE_BYTES // matrix.itemsize)), matrix.dtype)
    padded[:count, :columns] = matrix
    return padded.reshape(-1, BLOCK, padded.shape[1])


def _transposed(matrix: np.ndarray) -> np.ndarray:
    """(vectors, columns) as (blocks, columns, BLOCK)."""
    blocks = _padded(matrix)[..., : matrix.shape[1]].transpose(0, 2, 1)
    transposed = _zeros(blocks.shape, matrix.dtype)
    transposed[:] = blocks
    return transposed


def _exponent_factors(vectors: np.ndarray) -> np.ndarray:
    """The product of `[x, |x|², 1]` with these is the kernel's logarithm to base 2."""
    norms = np.einsum("sf,sf->s", vectors, vectors)[:, None]
    return _transposed(np.hstack([2 * vectors, -np.ones_like(norms), -norms]) * vectors.dtype.type(np.log2(np.e)))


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


@kernel
def _forward(
    first: int,
    last: int,
    x: np.ndarray,
    factors: np.ndarray,
    weights: np.ndarray,
    count: int,
    pieces: np.ndarray,
    out: np.ndarray,
) -> None:
    extended = np.zeros((ROWS, factors.shape[1]), x.dtype)
    sums = np.empty((ROWS, weights.shape[2]), x.dtype)
    lanes = TILE_BYTES // x.itemsize
    for part in range(first, last):
        end = len(x) * (part + 1) // len(pieces)
        for top in range(len(x) * part // len(pieces), end, ROWS):
            rows = min(ROWS, end - top)
            height = max(SHORT, rows + rows % 2)
            _extend_rows(extended, x[top : top + rows])
            sums.fill(0)
            for block in range(len(factors)):
                width = min(BLOCK, count - block * BLOCK)
                piece = pieces[part, :height, : -(-width // lanes) * lanes]
                set_exp2_of_product(piece, extended, factors[block])
                add_product(sums[:height], piece, weights[block, :width])
            for row in range(rows):
                for column in range(out.shape[1]):
                    out[top + row, column] = sums[row, column]


@kernel
def _backward(
    first: int,
    last: int,
    grad: np.ndarray,
    x: np.ndarray,
    factors: np.ndarray,
    vectors: np.ndarray,
    weights: np.ndarray,
    pieces: np.ndarray,
    grad_x: np.ndarray,
    moments: np.ndarray,
    grad_weights: np.ndarray,
) -> None:
    """With `pull = kernel * (grad @ weights.T)`, add `x.T @ pull` to a part's `moments`, and fill the gradients."""
    features, outputs = x.shape[1], grad.shape[1]
    extended = np.zeros((ROWS, max(features + 2, SHORT)), x.dtype)
    padded_grad = np.zeros((ROWS, grad_weights.shape[2]), x.dtype)
    pulled, strengths = np.empty((ROWS, vectors.shape[2]), x.dtype), np.empty(ROWS, x.dtype)
    for part in range(first, last):
        end = len(x) * (part + 1) // len(pieces)
        for top in range(len(x) * part // len(pieces), end, ROWS):
            rows = min(ROWS, end - top)
            height = max(SHORT, rows + rows % 2)
            _extend_rows(extended, x[top : top + rows])
            for row in range(rows):
                for column in range(outputs):
                    padded_grad[row, column] = grad[top + row, column]
            pulled.fill(0)
            strengths.fill(0)
            piece = pieces[part, :height]
            for block in range(len(factors)):
                set_exp2_of_product(piece, extended, factors[block])
                add_product(grad_weights[part, block], padded_grad.T, piece[:rows])
                multiply_by_product(piece, padded_grad, weights[block])
                add_product(moments[part, block], extended.T, piece[:rows])
                if len(grad_x):
                    add_product(pulled[:height], piece, vectors[block])
                    for row in range(rows):
                        strength = strengths[row]
                        for column in range(BLOCK):
                            strength += piece[row, column]
                        strengths[row] = strength
            for row in range(rows if len(grad_x) else 0):
                for feature in range(features):
                    half = pulled[row, feature] - strengths[row] * extended[row, feature]
                    grad_x[top + row, feature] = half + half


def _arrays(*tensors: Tensor) -> list[np.ndarray]:
    return [np.ascontiguousarray(tensor.numpy(force=True)) for tensor in tensors]


def _pieces(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Room for one piece of the kernel matrix in each thread worth using."""
    work = len(x) * len(weights) * (x.shape[1] + weights.shape[1])
    return _zeros((min(torch.get_num_threads(), 1 + work // THREADED_FROM), ROWS, BLOCK), x.dtype)


def rbf_sum(*inputs: Tensor) -> Tensor:
    x, vectors, weights = _arrays(*inputs)
    out, pieces = np.empty((len(x), weights.shape[1]), x.dtype), _pieces(x, weights)
    run_split(_forward, len(pieces), x, _exponent_factors(vectors), _padded(weights), len(vectors), pieces, out)
    return torch.from_numpy(out)


def rbf_sum_backward(grad: Tensor, x: Tensor, vectors: Tensor, weights: Tensor, to_x: bool) -> tuple[Tensor, ...]:
    return tuple(map(torch.from_numpy, _gradients(*_arrays(grad, x, vectors, weights), to_x=to_x)))


def _gradients(*inputs: np.ndarray, to_x: bool) -> tuple[np.ndarray, ...]:
    grad, x, vectors, weights = inputs
    pieces, factors = _pieces(x, weights), _exponent_factors(vectors)
    grad_x = np.empty((len(x) if to_x else 0, x.shape[1]), x.dtype)
    totals = [
        _zeros((len(pieces), len(factors), max(SHORT, _round_up(matrix.shape[1], 2)), BLOCK), x.dtype)
        for matrix in (vectors, weights)
    ]
    run_split(_backward, len(pieces), grad, x, factors, _padded(vectors), _transposed(weights), pieces, grad_x, *totals)
    moments, grad_weights = (
        np.hstack(total.sum(0))[: matrix.shape[1], : len(matrix)].T.copy()
        for total, matrix in zip(totals, (vectors, weights), strict=True)
    )
    strengths = np.einsum("sc,sc->s", weights, grad_weights)[:, None]  # the column sums of `pull`
    return grad_x, 2 * (moments - strengths * vectors), grad_weights
