"""Small matrices for numba kernels: sizes fixed at compile time, rows in vector registers, no BLAS.

`@`, `+`, `-`, `*` and `scalar * x` compute in float64, whatever the operands hold. `x.T` and `x[row]` are views;
`x[:] = y`, `+=` and `-=` write through. `tables` has the functions that make matrices.

Each expression owns a buffer on the stack, and overwrites it when it runs again. So carry a value around a loop
with `x[:] = ...`, and give any helper that returns a matrix `inline="always"`.
"""

import itertools
import operator
from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any

from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import lower_builtin, lower_getattr, models, register_model, type_callable

from imunet.ops.cpu.vectors import F32, F64, I64, Array, Index, Value, Variable, emitting, joined, loop

_FUSED = ("contract", "nsz")
_UNROLLED = 32  # an operation of more vector instructions than this is a loop, to compile quickly
_LANES = 4
_SUMS = 12  # that a product holds in registers at once; with their operands they fill the 16 of AVX2


def _lanes(width: int) -> int:
    """Of the vector that holds so many numbers."""
    return width if width < 3 else -(-width // _LANES) * _LANES


class Matrix(types.Type):
    """A pointer to numbers. By default rows are padded to whole vectors, and kept from sharing a few cache sets."""

    mutable = True

    def __init__(self, rows: int, columns: int, dtype: Any = types.float64, strides: Any = None) -> None:
        self.rows, self.columns, self.dtype = rows, columns, dtype
        self.strides = strides or (_lanes(columns) + (_LANES if _lanes(columns) % 32 == 0 else 0), 1)
        self.transposed = columns > 1 and self.strides[1] != 1
        super().__init__(f"Matrix({rows}, {columns}, {dtype}, {self.strides})")

    def flipped(self) -> "Matrix":
        return Matrix(self.columns, self.rows, self.dtype, self.strides[::-1])


def _runs(count: int, size: int) -> Iterator[tuple[Index, int]]:
    """The start and the length of each run of `size` in `range(count)`. Whole runs share one loop in the kernel."""
    whole = count - count % size
    for start in range(0, whole, size) if whole <= size else loop(0, whole, size, rolled=True):
        yield start, size
    if whole < count:
        yield whole, count - whole


def pieces(columns: int, first: Any = 0) -> list[tuple[Any, int]]:
    """The first column and the width of each vector in a run of columns."""
    return [(first + column, min(_LANES, columns - column)) for column in range(0, columns, _LANES)]


@register_model(Matrix)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Matrix) -> None:
        super().__init__(manager, kind, manager.lookup(kind.dtype).get_value_type().as_pointer())


class Memory:
    """Emits the loads and stores of one matrix, as float64. Without a pointer, it is a new buffer."""

    def __init__(self, kind: Matrix, pointer: Any = None) -> None:
        self.kind = kind
        self.pointer = Array.on_stack(F64, kind.rows * kind.strides[0]).pointer if pointer is None else pointer
        element = F64 if kind.dtype == types.float64 else F32
        self.cells = Array(self.pointer, element, (kind.rows, kind.columns), kind.strides)
        self.padded = kind.strides[0] >= _lanes(kind.columns)

    def load(self, row: Index, column: Any, width: int = 1) -> Value:
        """`width` numbers. Three come with a fourth, which means nothing."""
        if width == 1:
            return self.cells[row][column].load().to(F64)
        if self.kind.transposed:
            numbers = joined([self.cells[row][column + lane].load() for lane in range(width)])
        else:
            numbers = self.cells[row][column].load(_lanes(width) if self.padded else width)
        return (numbers.pick(range(_LANES)) if numbers.width == 3 else numbers).to(F64)

    def store(self, row: Index, column: Index, width: int, value: Value) -> None:
        value = value.to(self.cells.element)
        self.cells[row][column].store(value.pick(range(width)) if width == 3 and not self.padded else value)

    def fill(self, compute: Callable[[Any, int, int], Value]) -> Any:
        """Store `compute(row, column, width)` all over, and return the pointer."""
        across, rows = pieces(self.kind.columns), self.kind.rows
        for row in range(rows) if rows == 1 or rows * len(across) <= _UNROLLED else loop(0, rows, rolled=True):
            values = [compute(row, *piece) for piece in across]
            for piece, value in zip(across, values, strict=True):
                self.store(row, *piece, value)
        return self.pointer

    def plain(self) -> "Memory":
        """In float64, and with rows of whole vectors."""
        kind = self.kind
        if kind.dtype == types.float64 and not kind.transposed and (self.padded or kind.columns % _LANES != 3):
            return self
        copy = Memory(Matrix(kind.rows, kind.columns))
        copy.fill(self.load)
        return copy

    def flipped(self) -> "Memory":
        return Memory(self.kind.flipped(), self.pointer)


def _operand(builder: Any, kind: Any, code: Any) -> Any:
    if isinstance(kind, Matrix):
        return Memory(kind, code)
    if isinstance(kind, types.BaseTuple):
        return [Value(index) for index in cgutils.unpack_tuple(builder, code)]
    return Value(code)


def lowering(emit: Callable[..., Any]) -> Callable[..., Any]:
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
    return lambda emit: lower_builtin(function, *kinds)(lowering(emit))


def _alike(a: Matrix, b: Matrix) -> bool:
    return (a.rows, a.columns) == (b.rows, b.columns)


def _multiply_tile(out: Memory, a: Memory, b: Memory, rows: list[Any], across: list[tuple[Any, int]]) -> None:
    depth, size = b.kind.rows, len(rows) * len(across)

    def terms(k: Index) -> list[Value]:
        line = [b.load(k, *piece) for piece in across]
        factors = [joined([a.load(row, k)]).repeated(_LANES) for row in rows]
        return [(x.pick(range(y.width)) if y.is_vector else x.first()) * y for x in factors for y in line]

    if size * depth <= _UNROLLED or size <= 4:
        chains = 2 if size <= 4 < depth else 1  # so few sums would wait on their own additions
        by_sum = zip(*map(terms, range(depth)), strict=True)
        sums = [reduce(operator.add, [reduce(operator.add, x[i::chains]) for i in range(chains)]) for x in by_sum]
    else:
        running = list(map(Variable, terms(0)))
        for k in loop(1, depth, rolled=True):
            for total, term in zip(running, terms(k), strict=True):
                total.set(total.get() + term)
        sums = [total.get() for total in running]
    for (row, (column, width)), value in zip(itertools.product(rows, across), sums, strict=True):
        out.store(row, column, width, value)


def _even_share(count: int, most: int) -> int:
    return -(-count // -(-count // most))


@_define(
    operator.matmul, Matrix, Matrix, result=lambda a, b: Matrix(a.rows, b.columns) if a.columns == b.rows else None
)
def _product(kind: Matrix, a: Memory, b: Memory) -> Any:
    if a.kind.dtype != types.float64:
        a = a.flipped().plain().flipped() if a.kind.transposed else a.plain()
    out, b = Memory(kind), b.plain()
    vectors = _even_share(len(pieces(kind.columns)), max(3, _SUMS // kind.rows))
    for column, width in _runs(kind.columns, vectors * _LANES):
        across = pieces(width, column)
        for row, height in _runs(kind.rows, _even_share(kind.rows, _SUMS // len(across))):
            _multiply_tile(out, a, b, [row + offset for offset in range(height)], across)
    return out.pointer


def _define_elementwise(new: Any, in_place: Any) -> None:
    def combine(a: Memory, b: Memory) -> Callable[..., Value]:
        return lambda *piece: new(a.load(*piece), b.load(*piece))

    _define(new, Matrix, Matrix, result=lambda a, b: Matrix(a.rows, a.columns) if _alike(a, b) else None)(
        lambda kind, a, b: Memory(kind).fill(combine(a, b))
    )
    _define(in_place, Matrix, Matrix, result=lambda a, b: a if _alike(a, b) and not a.transposed else None)(
        lambda kind, a, b: a.fill(combine(a, b))
    )


_define_elementwise(operator.add, operator.iadd)
_define_elementwise(operator.sub, operator.isub)
_define_elementwise(operator.mul, operator.imul)


@_define(operator.mul, types.Float, Matrix, result=lambda x, a: Matrix(a.rows, a.columns))
def _scale(kind: Matrix, factor: Value, a: Memory) -> Any:
    return Memory(kind).fill(lambda *piece: factor * a.load(*piece))


def _copy_type(a: Matrix, _: Any, b: Matrix) -> Any:
    return types.none if _alike(a, b) and not a.transposed else None


@_define(operator.setitem, Matrix, types.SliceType, Matrix, result=_copy_type)
def _copy(kind: Any, a: Memory, _: Any, b: Memory) -> None:
    a.fill(b.load)


def _row_type(a: Matrix, _: Any) -> Matrix | None:
    return None if a.transposed else Matrix(1, a.columns, a.dtype, a.strides)


@_define(operator.getitem, Matrix, types.Integer, result=_row_type)
def _row(kind: Any, a: Memory, row: Value) -> Any:
    return a.cells[row].pointer


@_define(operator.getitem, Matrix, types.BaseTuple, result=lambda a, cell: types.float64)
def _get(kind: Any, a: Memory, cell: Any) -> Any:
    return a.load(*cell).code


@_define(operator.setitem, Matrix, types.BaseTuple, types.Float, result=lambda a, cell, x: types.none)
def _set(kind: Any, a: Memory, cell: list[Value], value: Value) -> None:
    row, column = cell
    a.store(row, column, 1, value)


@infer_getattr
class _Attributes(AttributeTemplate):
    key = Matrix

    def resolve_T(self, kind: Matrix) -> Matrix:
        return kind.flipped()

    def resolve_columns(self, kind: Matrix) -> Any:
        return types.int64

    resolve_rows = resolve_columns


lower_getattr(Matrix, "T")(lambda context, builder, kind, value: value)
lower_getattr(Matrix, "columns")(lambda context, builder, kind, value: I64(kind.columns))
lower_getattr(Matrix, "rows")(lambda context, builder, kind, value: I64(kind.rows))
