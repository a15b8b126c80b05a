"""Small matrix products for numba kernels, which hold a tile of the result in vector registers and finish it there.

BLAS cannot fuse an exponential into its product, and LLVM does not find this tiling from plain loops.
"""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import binding, ir
from numba.core import types
from numba.extending import intrinsic

from imunet.ops.cpu.exponential import LN2, exp2
from imunet.ops.cpu.vectors import F32, Array, Value, Variable, constant, emitting, fma, loop, minimum, where
from imunet.ops.reference.rbf import LOWEST_EXPONENT

_FEATURES = numba.config.CPU_FEATURES  # type: ignore[attr-defined]
# Six rows of two registers, with their operands, just fill the 16 registers of AVX2.
TILE_BYTES = (
    128 if "+avx512f" in (binding.get_host_cpu_features().flatten() if _FEATURES is None else _FEATURES) else 64
)
TALL, SHORT = 6, 4
_IN_ORDER = ("contract",)  # the exponential rounds by adding and subtracting a large number


def _kernel_value(exponent: Value) -> Value:
    """2 ** min(exponent, 0), and zero where that would lead to denormals."""
    lowest = LOWEST_EXPONENT[4 if exponent.element == F32 else 8] / LN2
    exponent = minimum(exponent, 0)
    return where(exponent < lowest, 0, exp2(exponent))


def _multiply(out: Array, left: Array, right: Array, lanes: int, finish: Callable[[Value, Value], Value]) -> None:
    def tile(top: Value, column: Value, height: int) -> None:
        rows = [top + offset for offset in range(height)]
        totals = [Variable(constant(out.element, [0] * lanes)) for _ in rows]
        for inner in loop(0, right.shape[0]):
            across = right[inner][column].load(lanes)
            for row, total in zip(rows, totals, strict=True):
                total.set(fma(left[row][inner].load(), across, total.get()))
        for row, total in zip(rows, totals, strict=True):
            target = out[row][column]
            target.store(finish(total.get(), target.load(lanes)))

    # Up to two short tiles take the rows that tall ones cannot: 6n + 4 is one, and 6n + 2 is two.
    short_rows = out.shape[0] % (TALL // 2) * SHORT
    for column in loop(0, out.shape[1], lanes):
        for top in loop(0, short_rows, SHORT):
            tile(top, column, SHORT)
        for top in loop(short_rows, out.shape[0], TALL):
            tile(top, column, TALL)


def _product(finish: Callable[[Value, Value], Value]) -> Any:
    """Make `product(out, left, right)`, which sets `out = finish(left @ right, out)`.

    `out` has an even number of rows, at least 4, and a multiple of `TILE_BYTES` in each. Rows of `out` and `right` are
    contiguous. `left` may have any strides, and surplus rows and columns. Nothing is checked.
    """

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
        lanes = 8 * TILE_BYTES // signature.args[0].dtype.bitwidth
        with emitting(builder, _IN_ORDER, part_lanes=lanes):
            out, left, right = (Array.from_numba(context, *pair) for pair in zip(signature.args, values, strict=True))
            _multiply(out, left, right, lanes, finish)
        return context.get_dummy_value()

    @intrinsic
    def product(_: Any, out: Any, left: Any, right: Any) -> Any:
        return types.void(out, left, right), generate

    return product


add_product = _product(lambda product, old: old + product)
multiply_by_product = _product(lambda product, old: old * product)
set_exp2_of_product = _product(lambda product, _: _kernel_value(product))
