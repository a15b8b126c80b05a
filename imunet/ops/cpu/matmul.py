"""Small matrix products for numba kernels, which hold a tile of the result in vector registers and finish it there.

BLAS cannot fuse an exponential into its product, and LLVM does not find this tiling from plain loops.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from imunet.ops.reference.rbf import LOWEST_EXPONENT

_FEATURES = numba.config.CPU_FEATURES  # type: ignore[attr-defined]
# Six rows of two registers, with their operands, just fill the 16 registers of AVX2.
TILE_BYTES = (
    128 if "+avx512f" in (binding.get_host_cpu_features().flatten() if _FEATURES is None else _FEATURES) else 64
)
TALL, SHORT = 6, 4
_INDEX = ir.IntType(32)
_IN_ORDER = ["contract"]  # numba lets LLVM reorder any operation that has no flags of its own


class _Lanes:
    """Emits arithmetic on one row of a tile."""

    def __init__(self, builder: ir.IRBuilder, scalar: ir.Type, itemsize: int) -> None:
        self.builder, self.scalar, self.itemsize = builder, scalar, itemsize
        self.count = TILE_BYTES // itemsize
        self.type = ir.VectorType(scalar, self.count)

    def constant(self, value: float) -> ir.Value:
        return self.type([float(value)] * self.count)

    def load(self, pointer: ir.Value) -> ir.Value:
        return self.builder.load(self.builder.bitcast(pointer, self.type.as_pointer()), align=self.itemsize)

    def store(self, value: ir.Value, pointer: ir.Value) -> None:
        self.builder.store(value, self.builder.bitcast(pointer, self.type.as_pointer()), align=self.itemsize)

    def broadcast(self, pointer: ir.Value) -> ir.Value:
        first = self.builder.insert_element(self.type(ir.Undefined), self.builder.load(pointer), _INDEX(0))
        return self.builder.shuffle_vector(first, first, ir.VectorType(_INDEX, self.count)(None))

    def multiply_add(self, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
        return self.builder.fadd(self.builder.fmul(a, b, flags=_IN_ORDER), c, flags=_IN_ORDER)

    def exp2(self, exponent: ir.Value) -> ir.Value:
        """2 ** min(exponent, 0) to the last bit or two, zero where it would lead to denormals, and NaN for NaN."""
        builder, zero, info = self.builder, self.constant(0), np.finfo(f"f{self.itemsize}")
        exponent = builder.select(builder.fcmp_ordered(">", exponent, zero), zero, exponent)
        # Adding this rounds to a whole number, and leaves that number's biased form in the lowest bits.
        shifter = self.constant(1.5 * 2**info.nmant + info.maxexp - 1)
        shifted = builder.fadd(exponent, shifter, flags=_IN_ORDER)
        fraction = builder.fsub(exponent, builder.fsub(shifted, shifter, flags=_IN_ORDER), flags=_IN_ORDER)
        integers = ir.VectorType(ir.IntType(info.bits), self.count)
        power = builder.shl(builder.bitcast(shifted, integers), integers([info.nmant] * self.count))
        series = np.polynomial.Chebyshev.interpolate(np.exp2, 5 if info.bits == 32 else 11, domain=[-0.5, 0.5])
        value, *others = map(self.constant, series.convert(kind=np.polynomial.Polynomial).coef[::-1])
        for coefficient in others:
            value = self.multiply_add(value, fraction, coefficient)
        vanishes = builder.fcmp_ordered("<", exponent, self.constant(LOWEST_EXPONENT[self.itemsize] / np.log(2)))
        return builder.select(vanishes, zero, builder.fmul(value, builder.bitcast(power, self.type)))


class _Matrix:
    """Emits addresses in a two-dimensional array."""

    def __init__(self, context: Any, builder: ir.IRBuilder, array_type: types.Array, value: ir.Value) -> None:
        array = context.make_array(array_type)(context, builder, value)
        self.builder, self.data = builder, array.data
        self.rows, self.columns = cgutils.unpack_tuple(builder, array.shape)
        self.strides = cgutils.unpack_tuple(builder, array.strides)

    def at(self, row: ir.Value, column: ir.Value) -> ir.Value:
        builder = self.builder
        offset = builder.add(builder.mul(row, self.strides[0]), builder.mul(column, self.strides[1]))
        start = builder.bitcast(self.data, ir.IntType(8).as_pointer())
        return builder.bitcast(builder.gep(start, [offset]), self.data.type)


def _product(finish: Callable[[_Lanes, ir.Value, ir.Value], ir.Value]) -> Any:
    """Make `product(out, left, right)`, which sets `out = finish(left @ right, out)`.

    `out` has an even number of rows, at least 4, and a multiple of `TILE_BYTES` in each. Rows of `out` and `right` are
    contiguous. `left` may have any strides, and surplus rows and columns. Nothing is checked.
    """

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
        out, left, right = (_Matrix(context, builder, *pair) for pair in zip(signature.args, values, strict=True))
        dtype = signature.args[0].dtype
        lanes, size = _Lanes(builder, context.get_data_type(dtype), dtype.bitwidth // 8), out.rows.type

        def tile(top: ir.Value, column: ir.Value, height: int) -> None:
            rows = [builder.add(top, size(offset)) for offset in range(height)]
            totals = [cgutils.alloca_once_value(builder, lanes.constant(0)) for _ in rows]
            with cgutils.for_range(builder, right.rows) as inner:
                across = lanes.load(right.at(inner.index, column))
                for row, total in zip(rows, totals, strict=True):
                    factor = lanes.broadcast(left.at(row, inner.index))
                    builder.store(lanes.multiply_add(factor, across, builder.load(total)), total)
            for row, total in zip(rows, totals, strict=True):
                pointer = out.at(row, column)
                lanes.store(finish(lanes, builder.load(total), lanes.load(pointer)), pointer)

        # Up to two short tiles take the rows that tall ones cannot: 6n + 4 is one, and 6n + 2 is two.
        short_rows = builder.mul(builder.urem(out.rows, size(TALL // 2)), size(SHORT))
        with cgutils.for_range_slice(builder, size(0), out.columns, size(lanes.count)) as (column, _):
            for first, last, height in (size(0), short_rows, SHORT), (short_rows, out.rows, TALL):
                with cgutils.for_range_slice(builder, first, last, size(height)) as (top, _):
                    tile(top, column, height)
        return context.get_dummy_value()

    @intrinsic
    def product(_: Any, out: Any, left: Any, right: Any) -> Any:
        return types.void(out, left, right), generate

    return product


add_product = _product(lambda lanes, product, old: lanes.builder.fadd(old, product))
multiply_by_product = _product(lambda lanes, product, old: lanes.builder.fmul(old, product))
set_exp2_of_product = _product(lambda lanes, product, _: lanes.exp2(product))
