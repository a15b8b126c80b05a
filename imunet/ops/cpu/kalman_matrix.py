"""Small matrices for numba kernels: sizes fixed at compile time, rows in vector registers, no BLAS.

`at(table, i, j)` views one record of a table made by `records`. `@`, `+`, `-` and `scalar * x` compute in float64,
whatever the tables hold. `x.T` and `x[row]` are views; `x[:] = y`, `+=` and `-=` write through.

Each expression owns a buffer on the stack, and overwrites it when it runs again. So carry a value around a loop
with `x[:] = ...`, and give any helper that returns a matrix `inline="always"`.
"""

import operator
from collections.abc import Callable, Iterator
from functools import cache, reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import intrinsic, lower_builtin, lower_getattr, models, register_model, type_callable

_DOUBLE = ir.DoubleType()
_INDEX = ir.IntType(64)
_LANE = ir.IntType(32)
_FUSED = ("contract", "nsz")
_UNROLLED = 32  # an operation of more vector instructions than this loops over its rows, to compile quickly


@cache
def record(dtype: Any, shape: tuple[int, int]) -> np.dtype:
    """The dtype of one matrix. It carries the size into a kernel's signature."""
    return np.dtype([("matrix", dtype, shape)])


def records(array: np.ndarray) -> np.ndarray:
    """View a contiguous (I, J, rows, columns) array as an (I, J) table of matrices. (I, J, columns) gives rows."""
    return np.ndarray(array.shape[:2], record(array.dtype, (1, *array.shape[2:])[-2:]), array)


class Matrix(types.Type):
    """A pointer to numbers. By default rows are padded, so that no vector straddles two cache lines."""

    mutable = True

    def __init__(self, rows: int, columns: int, dtype: Any = types.float64, strides: Any = None) -> None:
        self.rows, self.columns, self.dtype = rows, columns, dtype
        self.strides = strides or (columns if columns < 3 else -(-columns // 4) * 4, 1)
        self.transposed = columns > 1 and self.strides[1] != 1
        super().__init__(f"Matrix({rows}, {columns}, {dtype}, {self.strides})")

    def flipped(self) -> "Matrix":
        return Matrix(self.columns, self.rows, self.dtype, self.strides[::-1])

    def pieces(self) -> Iterator[tuple[int, int]]:
        """The first column and the width of each vector of a row."""
        column = 0
        while column < self.columns:
            width = next(width for width in (4, 2, 1) if column + width <= self.columns)
            yield column, width
            column += width


@register_model(Matrix)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Matrix) -> None:
        super().__init__(manager, kind, manager.lookup(kind.dtype).get_value_type().as_pointer())


class _Memory:
    """Emits the loads and stores of one matrix. Without a pointer, it is a new buffer."""

    def __init__(self, builder: Any, kind: Matrix, pointer: Any = None) -> None:
        self.builder, self.kind = builder, kind
        self.number = _DOUBLE if kind.dtype == types.float64 else ir.FloatType()
        if pointer is None:
            with builder.goto_entry_block():
                buffer = builder.alloca(ir.ArrayType(_DOUBLE, kind.rows * kind.strides[0]))
                buffer.align = 32
                pointer = builder.bitcast(buffer, _DOUBLE.as_pointer())
        self.pointer = pointer

    def address(self, row: Any, column: Any) -> Any:
        offset = 0
        pointer = self.pointer
        for index, stride in zip((row, column), self.kind.strides, strict=True):
            if isinstance(index, int):
                offset += index * stride
            else:
                pointer = self.builder.gep(pointer, [self.builder.mul(index, _INDEX(stride))], inbounds=True)
        return self.builder.gep(pointer, [_INDEX(offset)], inbounds=True) if offset else pointer

    def _vector(self, row: Any, column: Any, width: int) -> Any:
        address = self.address(row, column)
        return address if width == 1 else self.builder.bitcast(address, _lanes(self.number, width).as_pointer())

    def load(self, row: Any, column: Any, width: int = 1) -> Any:
        if self.kind.transposed and width > 1:
            vector = _lanes(_DOUBLE, width)(ir.Undefined)
            for lane in range(width):
                vector = self.builder.insert_element(vector, self.load(row, column + lane), _LANE(lane))
            return vector
        value = self.builder.load(self._vector(row, column, width), align=4)
        return self.builder.fpext(value, _lanes(_DOUBLE, width))

    def store(self, row: Any, column: Any, width: int, value: Any) -> None:
        value = self.builder.fptrunc(value, _lanes(self.number, width))
        self.builder.store(value, self._vector(row, column, width), align=4)

    def fill(self, compute: Callable[[Any, int, int], Any], cost: int = 1) -> Any:
        """Store `compute(row, column, width)` all over, and return the pointer."""
        pieces = list(self.kind.pieces())

        def fill_row(row: Any) -> None:
            values = [compute(row, *piece) for piece in pieces]
            for piece, value in zip(pieces, values, strict=True):
                self.store(row, *piece, value)

        if self.kind.rows == 1 or self.kind.rows * len(pieces) * cost <= _UNROLLED:
            for row in range(self.kind.rows):
                fill_row(row)
        else:
            with cgutils.for_range(self.builder, _INDEX(self.kind.rows)) as loop:
                fill_row(loop.index)
            _keep_rolled(self.builder, loop)
        return self.pointer


def _keep_rolled(builder: Any, loop: Any) -> None:
    module = builder.module
    hint = module.add_metadata(["llvm.loop.unroll.disable"])
    marker = ir.MDValue(module, [hint], name=str(len(module.metadata)))
    marker.operands = (marker, hint)  # LLVM knows a loop's hints by this self-reference
    loop.index.incomings[1][1].terminator.set_metadata("llvm.loop", marker)


def _lanes(number: Any, width: int) -> Any:
    return number if width == 1 else ir.VectorType(number, width)


def _spread(builder: Any, value: Any, width: int) -> Any:
    if width == 1:
        return value
    vector = builder.insert_element(_lanes(_DOUBLE, width)(ir.Undefined), value, _LANE(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(_LANE, width)(None))


def _define(function: Any, *kinds: Any, result: Callable[..., Any]) -> Callable[..., None]:
    """Type `function` on arguments of these kinds by `result`, and lower it by `emit(builder, type, *operands)`."""

    def typer(*args: Any) -> Any:
        return result(*args) if all(map(isinstance, args, kinds)) else None

    typers: dict[int, Any] = {2: lambda a, b: typer(a, b), 3: lambda a, b, c: typer(a, b, c)}  # numba reads these
    type_callable(function)(lambda context: typers[len(kinds)])

    def register(emit: Callable[..., Any]) -> None:
        @lower_builtin(function, *kinds)
        def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            pairs = zip(signature.args, args, strict=True)
            operands = [_Memory(builder, kind, value) if isinstance(kind, Matrix) else value for kind, value in pairs]
            value = emit(builder, signature.return_type, *operands)
            return context.get_dummy_value() if signature.return_type == types.none else value

    return register


def _alike(a: Matrix, b: Matrix) -> bool:
    return (a.rows, a.columns) == (b.rows, b.columns)


@_define(
    operator.matmul, Matrix, Matrix, result=lambda a, b: Matrix(a.rows, b.columns) if a.columns == b.rows else None
)
def _product(builder: Any, kind: Matrix, a: _Memory, b: _Memory) -> Any:
    if b.kind.transposed or b.kind.dtype != types.float64:
        plain = _Memory(builder, Matrix(b.kind.rows, b.kind.columns))
        plain.fill(b.load)
        b = plain

    def add(x: Any, y: Any) -> Any:
        return builder.fadd(x, y, flags=_FUSED)

    @cache
    def factor(row: Any, k: int, width: int) -> Any:
        return a.load(row, k) if width == 1 else _spread(builder, factor(row, k, 1), width)

    def compute(row: Any, column: int, width: int) -> Any:
        terms = [
            builder.fmul(factor(row, k, width), b.load(k, column, width), flags=_FUSED) for k in range(b.kind.rows)
        ]
        if kind.rows == 1 and len(terms) > 3:  # a lone row waits on its sum, so halve the chain
            return add(reduce(add, terms[::2]), reduce(add, terms[1::2]))
        return reduce(add, terms)

    return _Memory(builder, kind).fill(compute, cost=b.kind.rows)


def _define_sum(new: Any, in_place: Any, instruction: str) -> None:
    def combine(builder: Any, a: _Memory, b: _Memory) -> Callable[..., Any]:
        return lambda *where: getattr(builder, instruction)(a.load(*where), b.load(*where), flags=_FUSED)

    _define(new, Matrix, Matrix, result=lambda a, b: Matrix(a.rows, a.columns) if _alike(a, b) else None)(
        lambda builder, kind, a, b: _Memory(builder, kind).fill(combine(builder, a, b))
    )
    _define(in_place, Matrix, Matrix, result=lambda a, b: a if _alike(a, b) and not a.transposed else None)(
        lambda builder, kind, a, b: a.fill(combine(builder, a, b))
    )


_define_sum(operator.add, operator.iadd, "fadd")
_define_sum(operator.sub, operator.isub, "fsub")


@_define(operator.mul, types.Float, Matrix, result=lambda x, a: Matrix(a.rows, a.columns))
def _scale(builder: Any, kind: Matrix, factor: Any, a: _Memory) -> Any:
    def compute(row: Any, column: int, width: int) -> Any:
        return builder.fmul(_spread(builder, factor, width), a.load(row, column, width), flags=_FUSED)

    return _Memory(builder, kind).fill(compute)


def _copy_type(a: Matrix, _: Any, b: Matrix) -> Any:
    return types.none if _alike(a, b) and not a.transposed else None


@_define(operator.setitem, Matrix, types.SliceType, Matrix, result=_copy_type)
def _copy(builder: Any, kind: Any, a: _Memory, _: Any, b: _Memory) -> None:
    a.fill(b.load)


@_define(operator.getitem, Matrix, types.Integer, result=lambda a, i: None if a.transposed else Matrix(1, a.columns))
def _row(builder: Any, kind: Any, a: _Memory, row: Any) -> Any:
    return a.address(row, 0)


@_define(operator.getitem, Matrix, types.BaseTuple, result=lambda a, where: types.float64)
def _get(builder: Any, kind: Any, a: _Memory, where: Any) -> Any:
    return a.load(*cgutils.unpack_tuple(builder, where, 2))


@_define(operator.setitem, Matrix, types.BaseTuple, types.Float, result=lambda a, where, x: types.none)
def _set(builder: Any, kind: Any, a: _Memory, where: Any, value: Any) -> None:
    row, column = cgutils.unpack_tuple(builder, where, 2)
    a.store(row, column, 1, value)


@infer_getattr
class _Attributes(AttributeTemplate):
    key = Matrix

    def resolve_T(self, kind: Matrix) -> Matrix:
        return kind.flipped()

    def resolve_columns(self, kind: Matrix) -> Any:
        return types.int64


lower_getattr(Matrix, "T")(lambda context, builder, kind, value: value)
lower_getattr(Matrix, "columns")(lambda context, builder, kind, value: _INDEX(kind.columns))


def _held_by(table: Any) -> Matrix:
    field = table.dtype.typeof("matrix")
    return Matrix(field.shape[0], field.shape[1], field.dtype, (field.shape[1], 1))


@intrinsic
def at(typing: Any, table: Any, i: Any, j: Any) -> Any:
    """The matrix at [i, j] of a contiguous table. An axis of size 1 broadcasts."""
    kind = _held_by(table)

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array = context.make_array(table)(context, builder, args[0])
        sizes = cgutils.unpack_tuple(builder, array.shape)
        i, j = (
            builder.mul(index, builder.zext(builder.icmp_signed("!=", size, _INDEX(1)), _INDEX))
            for index, size in zip(args[1:], sizes, strict=True)
        )
        address = builder.gep(array.data, [builder.add(builder.mul(i, sizes[1]), j)])
        return builder.bitcast(address, context.get_value_type(kind))

    return kind(table, types.int64, types.int64), lower


@intrinsic
def zeros(typing: Any, like: Any) -> Any:
    """A float64 matrix of zeros, the size of a matrix or of those in a table."""
    size = like if isinstance(like, Matrix) else _held_by(like)
    kind = Matrix(size.rows, size.columns)

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _Memory(builder, kind).fill(lambda row, column, width: _lanes(_DOUBLE, width)(None))

    return kind(like), lower


@intrinsic
def where_measured(typing: Any, measurement: Any, value: Any) -> Any:
    """`value`, with zeros wherever `measurement` is NaN."""
    kind = Matrix(value.rows, value.columns)

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def compute(*where: Any) -> Any:
            y, x = (_Memory(builder, *pair).load(*where) for pair in zip(signature.args, args, strict=True))
            return builder.select(builder.fcmp_ordered("==", y, y), x, x.type(None))

        return _Memory(builder, kind).fill(compute)

    return kind(measurement, value), lower
