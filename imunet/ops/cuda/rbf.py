"""Gaussian kernel sums in Triton. A program holds one block of the kernel matrix at a time, in registers.

The kernel is symmetric, so the gradients to the vectors and the weights are the same sums with the two sides swapped.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from imunet.ops.reference.rbf import LOWEST_EXPONENT

PROGRAMS = 1024  # enough to fill a large GPU; with fewer rows than that takes, the sum is split as well
BLOCK = 32  # rows and columns of the kernel matrix; 64 spills registers on sm_80 and sm_90
NARROWEST, DEEPEST, WIDEST = 16, 32, 128  # limits of a dot's inner size, and of the result columns of one program


@triton.jit
def _load(pointer, rows, row_count, columns, WIDTH: tl.constexpr):  # type: ignore[no-untyped-def]
    inside = (rows < row_count)[:, None] & (columns < WIDTH)[None, :]
    return tl.load(pointer + rows.to(tl.int64)[:, None] * WIDTH + columns[None, :], mask=inside, other=0.0)


@triton.jit
def _dot(left, right):  # type: ignore[no-untyped-def]
    if left.dtype == tl.float32:
        return tl.dot(left, right, input_precision="tf32x3")  # tensor cores, at float32's accuracy
    else:
        return tl.dot(left, right, input_precision="ieee", out_dtype=tl.float64)


@triton.jit
def _inner_products(  # type: ignore[no-untyped-def]
    own, rows, own_count, other, columns, other_count, WIDTH: tl.constexpr, DEPTH: tl.constexpr
):
    products = tl.zeros((rows.shape[0], columns.shape[0]), own.dtype.element_ty)
    for first in range(0, WIDTH, DEPTH):
        inner = first + tl.arange(0, DEPTH)
        left, right = _load(own, rows, own_count, inner, WIDTH), _load(other, columns, other_count, inner, WIDTH)
        products += _dot(left, tl.trans(right))
    return products


@triton.jit(do_not_specialize=["own_count", "other_count", "span"])
def sums_kernel(  # type: ignore[no-untyped-def]
    own,
    own_norms,
    own_weights,
    other,
    other_norms,
    other_weights,
    out,
    own_count,
    other_count,
    span,
    FEATURES: tl.constexpr,
    OUTPUTS: tl.constexpr,
    PULL: tl.constexpr,
    LOWEST: tl.constexpr,
    BLOCK: tl.constexpr,
    FEATURE_DEPTH: tl.constexpr,
    OUTPUT_DEPTH: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    """Over one `span` of other points, sum `kernel * other_weights`, or with `PULL` the gradient to the own point."""
    WIDTH: tl.constexpr = FEATURES if PULL else OUTPUTS
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    split = tl.program_id(1)
    columns = tl.program_id(2) * COLUMNS + tl.arange(0, COLUMNS)
    row_norms = tl.load(own_norms + rows, mask=rows < own_count, other=0.0)
    total = tl.zeros((BLOCK, COLUMNS), own.dtype.element_ty)
    strength = tl.zeros((BLOCK,), own.dtype.element_ty)
    first = split * span
    last = tl.minimum(first + span, other_count)
    while first < last:  # Triton 3.6's interpreter cannot run a `for` with these bounds
        others = first + tl.arange(0, BLOCK)
        norms = row_norms[:, None] + tl.load(other_norms + others, mask=others < last, other=0.0)[None, :]
        exponent = 2 * _inner_products(own, rows, own_count, other, others, last, FEATURES, FEATURE_DEPTH) - norms
        block = tl.where(exponent < LOWEST, 0.0, tl.exp(tl.where(exponent > 0, 0.0, exponent)))
        if PULL:
            block *= _inner_products(own_weights, rows, own_count, other_weights, others, last, OUTPUTS, OUTPUT_DEPTH)
            strength += tl.sum(block, 1)
            total += _dot(block, _load(other, others, last, columns, WIDTH))
        else:
            total += _dot(block, _load(other_weights, others, last, columns, WIDTH))
        first += BLOCK
    if PULL:
        total = 2 * (total - strength[:, None] * _load(own, rows, own_count, columns, WIDTH))
    offsets = (split.to(tl.int64) * own_count + rows)[:, None] * WIDTH + columns[None, :]
    tl.store(out + offsets, total, mask=(rows < own_count)[:, None] & (columns < WIDTH)[None, :])


def constants(features: int, outputs: int, pull: bool, itemsize: int) -> dict[str, Any]:
    """`sums_kernel`'s compile-time arguments."""

    def fitted(size: int, limit: int) -> int:
        return max(NARROWEST, min(triton.next_power_of_2(size), limit))

    return {
        "FEATURES": features,
        "OUTPUTS": outputs,
        "PULL": pull,
        "LOWEST": LOWEST_EXPONENT[itemsize],
        "BLOCK": BLOCK,
        "FEATURE_DEPTH": fitted(features, DEEPEST),
        "OUTPUT_DEPTH": fitted(outputs, DEEPEST),
        "COLUMNS": fitted(features if pull else outputs, WIDEST),
    }


def _side(points: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return points.contiguous(), torch.linalg.vecdot(points, points), weights.contiguous()


def _sums(own: tuple[Tensor, ...], other: tuple[Tensor, ...], pull: bool) -> Tensor:
    (own_count, features), (other_count, outputs) = own[0].shape, other[2].shape
    width = features if pull else outputs
    if own_count == 0 or other_count == 0:
        return own[0].new_zeros(own_count, width)
    fixed = constants(features, outputs, pull, own[0].itemsize)
    row_blocks, other_blocks = triton.cdiv(own_count, BLOCK), triton.cdiv(other_count, BLOCK)
    span = BLOCK * triton.cdiv(other_blocks, max(1, PROGRAMS // row_blocks))
    # Each span has its own output: atomic additions would make the result depend on the order of the programs.
    splits = triton.cdiv(other_count, span)
    out = own[0].new_empty(splits * own_count, width)
    grid = (row_blocks, splits, triton.cdiv(width, fixed["COLUMNS"]))
    with torch.cuda.device_of(out):
        sums_kernel[grid](*own, *other, out, own_count, other_count, span, **fixed)
    return out if splits == 1 else out.view(splits, own_count, width).sum(0)


def rbf_sum(x: Tensor, vectors: Tensor, weights: Tensor) -> Tensor:
    centres = _side(vectors, weights)
    return _sums(_side(x, centres[2]), centres, pull=False)  # the rows' own weights go unread


def rbf_sum_backward(grad: Tensor, x: Tensor, vectors: Tensor, weights: Tensor, to_x: bool) -> tuple[Tensor, ...]:
    rows, centres = _side(x, grad), _side(vectors, weights)
    grad_x = _sums(rows, centres, pull=True) if to_x else x.new_empty(0, x.shape[1])
    return grad_x, _sums(centres, rows, pull=True), _sums(centres, rows, pull=False)
