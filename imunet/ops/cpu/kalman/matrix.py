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
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import intrinsic, lower_builtin, lower_getattr, models, register_model, type_callable

from imunet.ops.cpu.vectors import F32, F64, I64, Array, Index, Value, constant, emitting, joined, loop, where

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
    """Emits the loads and stores of one matrix, as float64. Without a pointer, it is a new buffer."""

    def __init__(self, kind: Matrix, pointer: Any = None) -> None:
        self.kind = kind
        self.pointer = Array.on_stack(F64, kind.rows * kind.strides[0]).pointer if pointer is None else pointer
        element = F64 if kind.dtype == types.float64 else F32
        self.cells = Array(self.pointer, element, (kind.rows, kind.columns), kind.strides)

    def load(self, row: Index, column: Any, width: int = 1) -> Value:
        if self.kind.transposed and width > 1:
            return joined([self.load(row, column + lane) for lane in range(width)])
        return self.cells[row][column].load(width if width > 1 else None).to(F64)

    def store(self, row: Index, column: Index, value: Value) -> None:
        self.cells[row][column].store(value.to(self.cells.element))

    def fill(self, compute: Callable[[Any, int, int], Value], cost: int = 1) -> Any:
        """Store `compute(row, column, width)` all over, and return the pointer."""
        pieces, rows = list(self.kind.pieces()), self.kind.rows
        unrolled = rows == 1 or rows * len(pieces) * cost <= _UNROLLED
        for row in range(rows) if unrolled else loop(0, rows, rolled=True):
            values = [compute(row, *piece) for piece in pieces]
            for (column, _), value in zip(pieces, values, strict=True):
                self.store(row, column, value)
        return self.pointer


def _operand(builder: Any, kind: Any, code: Any) -> Any:
    if isinstance(kind, Matrix):
        return _Memory(kind, code)
    if isinstance(kind, types.BaseTuple):
        return [Value(index) for index in cgutils.unpack_tuple(builder, code)]
    return Value(code)


def _lowering(emit: Callable[..., Any]) -> Callable[..., Any]:
    """What numba calls to write `emit(result's type, *operands)`."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        with emitting(builder, _FUSED):
            operands = [_operand(builder, *pair) for pair in zip(signature.args, args, strict=True)]
            value = emit(signature.return_type, *operands)
        return context.get_dummy_value() if signature.return_type == types.none else value

    return lower


def _define(function: Any, *kinds: Any, result: Callable[..., Any]) -> Callable[..., None]:
    """Type `function` on arguments of these kinds by `result`, and lower it by the function that this decorates."""

    def typer(*args: Any) -> Any:
        return result(*args) if all(map(isinstance, args, kinds)) else None

    typers: dict[int, Any] = {2: lambda a, b: typer(a, b), 3: lambda a, b, c: typer(a, b, c)}  # numba reads these
    type_callable(function)(lambda context: typers[len(kinds)])
    return lambda emit: lower_builtin(function, *kinds)(_lowering(emit))


def _alike(a: Matrix, b: Matrix) -> bool:
    return (a.rows, a.columns) == (b.rows, b.columns)


@_define(
    operator.matmul, Matrix, Matrix, result=lambda a, b: Matrix(a.rows, b.columns) if a.columns == b.rows else None
)
def _product(kind: Matrix, a: _Memory, b: _Memory) -> Any:
    if b.kind.transposed or b.kind.dtype != types.float64:
        plain = _Memory(Matrix(b.kind.rows, b.kind.columns))
        plain.fill(b.load)
        b = plain

    @cache
    def factor(row: Index, k: int, width: int) -> Value:
        return a.load(row, k) if width == 1 else factor(row, k, 1).repeated(width)

    def compute(row: Index, column: int, width: int) -> Value:
        terms = [factor(row, k, width) * b.load(k, column, width) for k in range(b.kind.rows)]
        if kind.rows == 1 and len(terms) > 3:  # a lone row waits on its sum, so halve the chain
            return reduce(operator.add, terms[::2]) + reduce(operator.add, terms[1::2])
        return reduce(operator.add, terms)

    return _Memory(kind).fill(compute, cost=b.kind.rows)


def _define_sum(new: Any, in_place: Any) -> None:
    def combine(a: _Memory, b: _Memory) -> Callable[..., Value]:
        return lambda *piece: new(a.load(*piece), b.load(*piece))

    _define(new, Matrix, Matrix, result=lambda a, b: Matrix(a.rows, a.columns) if _alike(a, b) else None)(
        lambda kind, a, b: _Memory(kind).fill(combine(a, b))
    )
    _define(in_place, Matrix, Matrix, result=lambda a, b: a if _alike(a, b) and not a.transposed else None)(
        lambda kind, a, b: a.fill(combine(a, b))
    )


_define_sum(operator.add, operator.iadd)
_define_sum(operator.sub, operator.isub)


@_define(operator.mul, types.Float, Matrix, result=lambda x, a: Matrix(a.rows, a.columns))
def _scale(kind: Matrix, factor: Value, a: _Memory) -> Any:
    return _Memory(kind).fill(lambda *piece: factor * a.load(*piece))


def _copy_type(a: Matrix, _: Any, b: Matrix) -> Any:
    return types.none if _alike(a, b) and not a.transposed else None


@_define(operator.setitem, Matrix, types.SliceType, Matrix, result=_copy_type)
def _copy(kind: Any, a: _Memory, _: Any, b: _Memory) -> None:
    a.fill(b.load)


@_define(operator.getitem, Matrix, types.Integer, result=lambda a, i: None if a.transposed else Matrix(1, a.columns))
def _row(kind: Any, a: _Memory, row: Value) -> Any:
    return a.cells[row].pointer


@_define(operator.getitem, Matrix, types.BaseTuple, result=lambda a, cell: types.float64)
def _get(kind: Any, a: _Memory, cell: Any) -> Any:
    return a.load(*cell).code


@_define(operator.setitem, Matrix, types.BaseTuple, types.Float, result=lambda a, cell, x: types.none)
def _set(kind: Any, a: _Memory, cell: list[Value], value: Value) -> None:
    row, column = cell
    a.store(row, column, value)


@infer_getattr
class _Attributes(AttributeTemplate):
    key = Matrix

    def resolve_T(self, kind: Matrix) -> Matrix:
        return kind.flipped()

    def resolve_columns(self, kind: Matrix) -> Any:
        return types.int64


lower_getattr(Matrix, "T")(lambda context, builder, kind, value: value)
lower_getattr(Matrix, "columns")(lambda context, builder, kind, value: I64(kind.columns))


def _held_by(table: Any) -> Matrix:
    field = table.dtype.typeof("matrix")
    return Matrix(field.shape[0], field.shape[1], field.dtype, (field.shape[1], 1))


@intrinsic
def at(typing: Any, table: Any, i: Any, j: Any) -> Any:
    """The matrix at [i, j] of a contiguous table. An axis of size 1 broadcasts."""
    kind = _held_by(table)

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        with emitting(builder):
            matrices = Array.from_numba(context, table, args[0])
            for index in args[1:]:
                matrices = matrices[Value(index) * (~matrices.shape[0].equals(1)).to(I64)]
        return builder.bitcast(matrices.pointer, context.get_value_type(kind))

    return kind(table, types.int64, types.int64), lower


@intrinsic
def zeros(typing: Any, like: Any) -> Any:
    """A float64 matrix of zeros, the size of a matrix or of those in a table."""
    size = like if isinstance(like, Matrix) else _held_by(like)

    def emit(kind: Matrix, _: Any) -> Any:
        return _Memory(kind).fill(lambda row, column, width: constant(F64, [0] * width if width > 1 else 0))

    return Matrix(size.rows, size.columns)(like), _lowering(emit)


@intrinsic
def where_measured(typing: Any, measurement: Any, value: Any) -> Any:
    """`value`, with zeros wherever `measurement` is NaN."""

    def emit(kind: Matrix, measurement: _Memory, value: _Memory) -> Any:
        def compute(*piece: Any) -> Value:
            measured = measurement.load(*piece)
            return where(measured.equals(measured), value.load(*piece), 0)

        return _Memory(kind).fill(compute)

    return Matrix(value.rows, value.columns)(measurement, value), _lowering(emit)
