# mypy: allow-untyped-defs
"""Products of small float64 matrices in Triton: within a kernel, and for every step of a batch."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from imunet.ops.cuda.launch import compiled_once

CELLS = 1024  # results for each program; one step's must fit


def warps_for(product_size: int) -> int:
    """Gives each thread at most 16 terms of a matrix product, up to 8 warps: more need too much shared memory."""
    return min(8, max(1, product_size // 512))


@triton.jit
def product(a, b):
    """`tl.dot` needs 16 rows and rounds float32, and in float64 Triton 3.6 fails to compile some chains of it."""
    return tl.sum(a[:, :, None] * b[None, :, :], 1)


@compiled_once
def stepwise_kernel(
    A, a_batch, a_step, a_row, a_column, B, b_batch, b_step, b_row, b_column, out, count, steps, rows, depth, columns,
    CELLS: tl.constexpr,
):  # fmt: skip
    """A thread for each number of the result, over as many whole steps as fit. `count` is batch × steps."""
    cell, size = tl.arange(0, CELLS), rows * columns
    together = CELLS // size
    index = tl.program_id(0) * together + cell // size
    inside = (cell // size < together) & (index < count)
    sequence, t = (index // steps).to(tl.int64), (index % steps).to(tl.int64)
    left = A + sequence * a_batch + t * a_step + cell % size // columns * a_row
    right = B + sequence * b_batch + t * b_step + cell % columns * b_column
    total, k = tl.zeros([CELLS], out.dtype.element_ty), 0
    while k < depth:
        total += tl.load(left + k * a_column, inside, 0.0) * tl.load(right + k * b_row, inside, 0.0)
        k += 1
    tl.store(out + index.to(tl.int64) * size + cell % size, total, inside)


def stepwise_product(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b` for (batch or 1, time or 1, ...), where `a` may be rows. cuBLAS would give each step a large tile."""
    if a.ndim == 3:
        return stepwise_product(a[:, :, None], b)[:, :, 0]
    (rows, depth), columns = a.shape[2:], b.shape[3]
    batch, steps = max(a.shape[0], b.shape[0]), max(a.shape[1], b.shape[1])
    out = a.new_empty(batch, steps, rows, columns)
    operands = [part for x in (a, b) for part in (x, *x.expand(batch, steps, -1, -1).stride())]
    grid = (triton.cdiv(batch * steps, CELLS // (rows * columns)),)
    with torch.cuda.device_of(out):
        stepwise_kernel[grid](*operands, out, batch * steps, steps, rows, depth, columns, CELLS, num_warps=8)
    return out
