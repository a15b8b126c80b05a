"""What kernels do with a covariance matrix: whiten by it, and tell whether it still changes."""

from typing import Any

from numba import types
from numba.extending import intrinsic

from imunet.ops.cpu.kalman.matrix import Matrix, Memory, lowering, pieces
from imunet.ops.cpu.kalman.tables import column_numbers
from imunet.ops.cpu.vectors import F64, I1, Value, Variable, call, constant, loop, where

_UNROLLED = 4  # channels, whose elimination then stays in registers


@intrinsic
def whitener(typing: Any, S: Any, seen: Any) -> Any:
    """The inverse of the Cholesky factor of S, over the channels whose bit is set in `seen`, and 0 elsewhere."""

    def emit(kind: Matrix, S: Memory, seen: Value) -> Any:
        # Before step i, the rows from i on hold the result's columns before i, and what is left of S after them.
        X, size, across = Memory(kind), kind.rows, pieces(kind.columns)
        X.fill(S.load)
        steps: Any = range if size <= _UNROLLED else lambda start, stop: loop(start, stop, rolled=True)
        for i in steps(0, size):
            there = ((seen >> i) & 1).equals(1)
            inverse = where(there, constant(F64, 1) / X.load(i, i), 0)
            here = [column_numbers(*piece).equals(i) for piece in across]
            pivot_row = [
                where(there, where(at_i, 1, X.load(i, *piece)), 0) for at_i, piece in zip(here, across, strict=True)
            ]
            for j in steps(i + 1, size):
                share = where(there, X.load(i, j), 0) * inverse
                for piece, at_i, numbers in zip(across, here, pivot_row, strict=True):
                    X.store(j, *piece, where(at_i, 0, X.load(j, *piece)) - share * numbers)
            scale = call("sqrt", inverse)
            for piece, numbers in zip(across, pivot_row, strict=True):
                X.store(i, *piece, where(column_numbers(*piece) > i, 0, scale * numbers))
        return X.pointer

    return Matrix(S.rows, S.columns)(S, types.int64), lowering(emit)


@intrinsic
def negligible(typing: Any, change: Any, scale: Any, tolerance: Any) -> Any:
    """Whether a change in a positive semi-definite matrix is within `tolerance` times its diagonal."""

    def emit(_: Any, change: Memory, scale: Memory, tolerance: Value) -> Any:
        large, size = Variable(constant(I1, 0)), scale.kind.rows
        for i in loop(0, size, unless=large, rolled=True):
            for j in loop(0, i + 1, rolled=True):
                limit = call("fabs", scale.load(i, i) * scale.load(j, j) * (tolerance * tolerance))
                square = change.load(i, j) * change.load(i, j)
                large.set(where(square < limit, large.get(), where(square.equals(0), large.get(), 1)))
        return (~large.get()).code

    return types.boolean(change, scale, types.float64), lowering(emit)
