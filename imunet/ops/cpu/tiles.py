"""The inner loop of a matrix product, for kernels that are written on `vectors`."""

from imunet.ops.cpu.vectors import Array, Index, Value, Variable, constant, fma, loop


def product_tile(left: Array, right: Array, first: Index, last: Index, height: int, lanes: int) -> list[Value]:
    """The rows of `left[:height, first:last] @ right[first:last, :lanes]`, which should fit in vector registers."""
    totals = [Variable(constant(right.element, [0] * lanes)) for _ in range(height)]
    for inner in loop(first, last, rolled=True):
        across = right[inner].load(lanes)
        for row, total in enumerate(totals):
            total.set(fma(left[row][inner].load(), across, total.get()))
    return [total.get() for total in totals]
