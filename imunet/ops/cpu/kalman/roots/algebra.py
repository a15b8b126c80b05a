# mypy: allow-untyped-defs
"""Dense float64 algebra of any size, compiled on import."""

import math

from numba import float64, int64, void

from imunet.ops.cpu.runtime import kernel

ROW, MATRIX, STEPS = float64[::1], float64[:, :], float64[:, :, :]
COLUMNS, TAPE = float64[:, ::1], float64[:, :, ::1]
ROUNDING = 1e-15  # of a difference, beside its terms
NOTHING = 1e-200  # stands for a variance of 0, whose root has no gradient
LEAST_PIVOT = 1e-14  # of the variance that it is left of


def compiled(*arguments, returns=void):
    """For these types alone, so that views of every layout share one compilation."""
    return lambda function: kernel(function, signature_or_function=returns(*arguments), fastmath=False)


@compiled(MATRIX, MATRIX)
def add(out, x):
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] += x[i, j]


@compiled(MATRIX, MATRIX, MATRIX)
def add_product(out, a, b):
    for i in range(out.shape[0]):
        for k in range(a.shape[1]):
            if a[i, k] != 0:
                for j in range(out.shape[1]):
                    out[i, j] += a[i, k] * b[k, j]


@compiled(MATRIX, MATRIX)
def factor(L, S):
    """Cholesky's factor of the symmetric part of S. Pivots that rounding has eaten are kept just above 0."""
    size = len(S)
    for i in range(size):
        for j in range(size):
            L[i, j] = 0.5 * (S[i, j] + S[j, i]) if j <= i else 0.0
    for j in range(size):
        least = LEAST_PIVOT * S[j, j] + NOTHING
        eaten = L[j, j] < least
        L[j, j] = math.sqrt(least if eaten else L[j, j])
        for i in range(j + 1, size):
            most = 0.0 if eaten or L[i, i] < 0 else math.sqrt(L[i, i])
            L[i, j] /= L[j, j]
            if abs(L[i, j]) > most:
                L[i, j] = math.copysign(most, L[i, j])
            for k in range(j + 1, i + 1):
                L[i, k] -= L[i, j] * L[k, j]


@compiled(COLUMNS, int64, int64)
def swap(columns, i, j):
    for k in range(columns.shape[1]):
        columns[i, k], columns[j, k] = columns[j, k], columns[i, k]


@compiled(COLUMNS, TAPE, int64)
def triangularize(columns, tape, count):
    """Rotate the `columns` of a matrix until its first `count` rows are lower triangular.

    Givens' rotations give a small entry as a product, and so to all its digits. `tape[i, j]` gets the cosine and sine
    that cleared entry (i, j), and `tape[i, i, 0]` the column that was the pivot.
    """
    for i in range(count):
        largest = i
        for j in range(i + 1, len(columns)):
            if abs(columns[j, i]) > abs(columns[largest, i]):
                largest = j
        swap(columns, i, largest)
        tape[i, i, 0] = largest
        for j in range(i + 1, len(columns)):
            cosine, sine = 1.0, 0.0
            if columns[j, i] != 0:
                tangent = columns[j, i] / columns[i, i]
                cosine = 1 / math.sqrt(1 + tangent * tangent)
                sine = tangent * cosine
                for k in range(i, columns.shape[1]):
                    p, q = columns[i, k], columns[j, k]
                    left = cosine * q - sine * p
                    columns[i, k] = cosine * p + sine * q
                    columns[j, k] = 0.0 if abs(left) < ROUNDING * abs(q) else left  # a measured state's row cancels
                columns[j, i] = 0.0
            tape[i, j, 0], tape[i, j, 1] = cosine, sine
