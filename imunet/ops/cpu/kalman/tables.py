"""Tables of matrices, indexed by sequence and step, and the functions that kernels apply to their matrices."""

import operator
from collections.abc import Callable
from functools import cache, reduce
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from imunet.ops.cpu.kalman.matrix import Matrix, Memory, lowering, pieces
from imunet.ops.cpu.vectors import F64, I64, Array, Value, constant, emitting, joined, minimum, where


@cache
def record(dtype: Any, shape: tuple[int, ...]) -> np.dtype:
    """The dtype of one matrix, or of one row. It carries the size into a kernel's signature."""
    return np.dtype([("matrix", dtype, (1, *shape)[-2:])])


def records(array: np.ndarray) -> np.ndarray:
    """View a contiguous (I, J, rows, columns) array as an (I, J) table of matrices. (I, J, columns) gives rows."""
    shape = array.shape
    return np.ndarray(shape[:2], record(array.dtype, shape[2:]), array)


def _held_by(table: Any) -> Matrix:
    field = table.dtype.typeof("matrix")
    return Matrix(field.shape[0], field.shape[1], field.dtype, (field.shape[1], 1))


def _in_table(result: Any, arguments: tuple[Any, ...], emit: Callable[..., Any]) -> Any:
    """An intrinsic of (table, i, j, ...). `emit` gets a function from n to the matrix at [i + n, j], and the rest."""
    table, kind = arguments[0], _held_by(arguments[0])

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def matrix(offset: int) -> Memory:
            matrices = Array.from_numba(context, table, args[0])
            for index in Value(args[1]) + offset, Value(args[2]):
                matrices = matrices[minimum(index, matrices.shape[0] - 1)]
            return Memory(kind, builder.bitcast(matrices.pointer, context.get_value_type(kind)))

        with emitting(builder):
            value = emit(matrix, *args[3:])
        return context.get_dummy_value() if result == types.none else value

    return result(table, types.int64, types.int64, *arguments[3:]), lower


@intrinsic
def at(typing: Any, table: Any, i: Any, j: Any) -> Any:
    """A view of the matrix at [i, j] of a contiguous table. An index past the end means the last, which broadcasts."""
    return _in_table(_held_by(table), (table, i, j), lambda matrix: matrix(0).pointer)


@intrinsic
def stacked(typing: Any, table: Any, i: Any, j: Any, like: Any) -> Any:
    """The rows at [i, j], [i + 1, j] and so on, as many as the matrix `like` has."""
    kind = Matrix(like.rows, _held_by(table).columns)

    def emit(matrix: Callable[[int], Memory], _: Any) -> Any:
        out = Memory(kind)
        for row, source in enumerate(map(matrix, range(kind.rows))):
            for piece in pieces(kind.columns):
                out.store(row, *piece, source.load(0, *piece))
        return out.pointer

    return _in_table(kind, (table, i, j, like), emit)


@intrinsic
def unstack(typing: Any, table: Any, i: Any, j: Any, rows: Any) -> Any:
    """Store what `stacked` would load. Of the rows that meet at the table's end, the first stays."""

    def emit(matrix: Callable[[int], Memory], pointer: Any) -> None:
        for row in reversed(range(rows.rows)):
            target = matrix(row)
            for piece in pieces(rows.columns):
                target.store(0, *piece, Memory(rows, pointer).load(row, *piece))

    return _in_table(types.none, (table, i, j, rows), emit)


@intrinsic
def zeros(typing: Any, like: Any) -> Any:
    """A float64 matrix of zeros, the size of a matrix or of those in a table."""
    size = like if isinstance(like, Matrix) else _held_by(like)

    def emit(kind: Matrix, _: Any) -> Any:
        return Memory(kind).fill(lambda row, column, width: _vector([constant(F64, 0)] * width))

    return Matrix(size.rows, size.columns)(like), lowering(emit)


def _vector(numbers: list[Value]) -> Value:
    """As `Memory.load` would give them."""
    return numbers[0] if len(numbers) == 1 else joined(numbers + numbers[:1] * (len(numbers) == 3))


def column_numbers(column: int, width: int) -> Value:
    return _vector([constant(I64, column + lane) for lane in range(width)])


@intrinsic
def identity(typing: Any, like: Any) -> Any:
    """The size of those in a table."""

    def emit(kind: Matrix, _: Any) -> Any:
        return Memory(kind).fill(lambda row, *piece: where(column_numbers(*piece).equals(row), constant(F64, 1), 0))

    return Matrix(_held_by(like).rows, _held_by(like).columns)(like), lowering(emit)


@intrinsic
def symmetric(typing: Any, x: Any) -> Any:
    """(x + x') / 2"""

    def emit(kind: Matrix, x: Memory) -> Any:
        return Memory(kind).fill(lambda *piece: (x.load(*piece) + x.flipped().load(*piece)) * 0.5)

    return Matrix(x.rows, x.columns)(x), lowering(emit)


@intrinsic
def diagonal(typing: Any, x: Any) -> Any:
    """A view, as a row."""
    return Matrix(1, x.columns, x.dtype, (0, sum(x.strides)))(x), lowering(lambda kind, x: x.pointer)


@intrinsic
def dot(typing: Any, a: Any, b: Any) -> Any:
    """Of two rows."""

    def emit(_: Any, a: Memory, b: Memory) -> Any:
        by_width: dict[int, Value] = {}
        for column, width in pieces(a.kind.columns):
            term = a.load(0, column, width) * b.load(0, column, width)
            by_width[width] = by_width[width] + term if width in by_width else term
        terms = [x.pick([lane]).first() if x.is_vector else x for width, x in by_width.items() for lane in range(width)]
        return reduce(operator.add, terms).code

    return types.float64(a, b), lowering(emit)


@intrinsic
def where_measured(typing: Any, measurement: Any, value: Any) -> Any:
    """`value`, with zeros wherever `measurement` is NaN."""

    def emit(kind: Matrix, measurement: Memory, value: Memory) -> Any:
        def compute(*piece: Any) -> Value:
            measured = measurement.load(*piece)
            return where(measured.equals(measured), value.load(*piece), 0)

        return Memory(kind).fill(compute)

    return Matrix(value.rows, value.columns)(measurement, value), lowering(emit)


@intrinsic
def measured(typing: Any, row: Any) -> Any:
    """A bit for each of up to 64 numbers that is not NaN."""

    def emit(_: Any, row: Memory) -> Any:
        bits = constant(I64, 0)
        for column, width in pieces(row.kind.columns):
            numbers = row.load(0, column, width)
            there = numbers.equals(numbers)
            bits += ((there.packed() if width > 1 else there).to(I64) & (1 << width) - 1) << column
        return bits.code

    return types.int64(row), lowering(emit)
