# mypy: allow-untyped-defs
"""The affine recurrence X = A X + b, or X = A X A' + b, in Triton, parallel over time.

Each chunk of steps is first reduced to one step. Those steps are a shorter recurrence of the same kind, whose
solution starts each chunk in a second pass.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from imunet.ops.cuda.launch import compiled_once
from imunet.ops.cuda.products import product, warps_for

PROGRAMS = 4096  # enough to fill a large GPU
SHORTEST_CHUNK = 32


def chunk_length(steps: int, sequences: int) -> int:
    """The longest chunks that still fill the device."""
    return max(SHORTEST_CHUNK, triton.cdiv(steps, max(1, PROGRAMS // sequences)))


@compiled_once
def affine_kernel(
    A, a_group, a_step, a_row, a_column, B, b_group, b_step, b_row, b_column,
    X, x_group, x_step, x_row, x_column, initial, ends, products, steps, length, chunks, columns, reverse,
    N: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
    BOTH_SIDES: tl.constexpr, REDUCE: tl.constexpr,
):  # fmt: skip
    """Run one chunk for a block of columns. `REDUCE` writes its `products` and `ends`; otherwise `ends` start it."""
    program = tl.program_id(0).to(tl.int64)
    blocks = (columns + COLUMNS - 1) // COLUMNS
    block, index = program % blocks, program // blocks
    group, chunk = index // chunks, index % chunks
    i, j = tl.arange(0, ROWS)[:, None], tl.arange(0, ROWS)[None, :]
    k = block * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    square, inside = (i < N) & (j < N), (i < N) & (k < columns)
    x = tl.where(chunk == 0, tl.load(initial + (group * N + i) * columns + k, inside, 0.0), 0.0)
    if not REDUCE:
        x = tl.where(chunk == 0, x, tl.load(ends + (tl.maximum(index - 1, 0) * N + i) * columns + k, inside, 0.0))
    total = (i == j).to(x.dtype)
    step = chunk * length
    stop = tl.minimum(step + length, steps)
    while step < stop:
        t = tl.where(reverse != 0, steps - 1 - step, step)
        a = tl.load(A + group * a_group + t * a_step + i * a_row + j * a_column, square, 0.0)
        x = product(a, x)
        if BOTH_SIDES:
            x = product(x, tl.trans(a))
        x += tl.load(B + group * b_group + t * b_step + i * b_row + k * b_column, inside, 0.0)
        if REDUCE:
            total = product(a, total)
        else:
            tl.store(X + group * x_group + t * x_step + i * x_row + k * x_column, x, inside)
        step += 1
    if REDUCE:
        tl.store(ends + (index * N + i) * columns + k, x, inside)
        tl.store(products + (index * N + i) * N + j, total, square)  # the same from every block


def _solve(A: Tensor, b: Tensor, out: Tensor, both_sides: bool, reverse: bool, initial: Tensor | None = None) -> None:
    """A is (groups, time, N, N), and b and `out` are (groups, time, N, columns), with any strides."""
    groups, steps, states, columns = b.shape
    rows = triton.next_power_of_2(states)
    width = rows if both_sides else min(triton.next_power_of_2(columns), max(8, 64 // rows))
    blocks = triton.cdiv(columns, width)
    length = chunk_length(steps, groups * blocks)
    chunks = triton.cdiv(steps, length)
    initial = b.new_zeros(groups, states, columns) if initial is None else initial.contiguous()
    ends, products = b.new_empty(groups, chunks, states, columns), b.new_empty(groups, chunks, states, states)

    def launch(ends: Tensor, reduce: bool) -> None:
        warps = warps_for(rows * rows * (max(rows, width) if reduce else width))
        affine_kernel[(groups * chunks * blocks,)](
            A, *A.stride(), b, *b.stride(), out, *out.stride(), initial, ends, products, steps, length, chunks, columns,
            int(reverse), states, rows, width, both_sides, reduce, num_warps=warps,
        )  # fmt: skip

    solved = torch.empty_like(ends)
    if chunks > 1:
        launch(ends, reduce=True)
        _solve(products, ends, solved, both_sides, False)
    launch(solved, reduce=False)


def affine(A: Tensor, b: Tensor, reverse: bool) -> Tensor:
    """For b (batch, time, N) or (batch, time, N, N). Vectors that share their A go side by side, as columns."""
    out = b.new_empty(b.shape)

    def as_columns(x: Tensor) -> Tensor:
        if x.ndim == 4:
            return x
        return x.permute(1, 2, 0)[None] if len(A) == 1 else x[..., None]

    with torch.cuda.device_of(b):
        _solve(A, as_columns(b), as_columns(out), b.ndim == 4, reverse)
    return out


def running_sum(values: Tensor, keep: Tensor, initial: Tensor, reverse: bool) -> Tensor:
    out = values.new_empty(values.shape)
    with torch.cuda.device_of(values):
        _solve(keep[..., None, None], values[:, :, None], out[:, :, None], False, reverse, initial)
    return out
