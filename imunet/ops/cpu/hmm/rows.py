"""Arithmetic on a row of one number per state, held in SIMD registers by a staged kernel."""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import cache

from llvmlite import ir

from imunet.ops.cpu.exponential import FORMATS
from imunet.ops.cpu.vectors import (
    F32,
    F64,
    Array,
    Value,
    Variable,
    call,
    constant,
    fma,
    loop,
    maximum,
    minimum,
)

REGISTER_BYTES = 32
UNROLLED_STATES = 8  # above this, a product with a matrix is a loop over its rows


@cache
def padded_width(states: int, itemsize: int) -> int:
    """A power of two within one register, else whole registers."""
    lanes = REGISTER_BYTES // itemsize
    return max(16 // itemsize, 1 << (states - 1).bit_length()) if states <= lanes else -(-states // lanes) * lanes


def fold(combine: Callable[[Value, Value], Value], values: Sequence[Value]) -> Value:
    """Combine in pairs, which keeps the chain of dependent instructions short."""
    half = len(values) // 2
    return combine(fold(combine, values[:half]), fold(combine, values[half:])) if half else values[0]


def groups(chosen: Array, together: int) -> Iterator[list[Value]]:
    """Loop over the `chosen` sequences, `together` at a time. A short last group repeats its last sequence."""
    for position in loop(0, chosen.shape[0], together):
        yield [chosen[minimum(position + member, chosen.shape[0] - 1)].load() for member in range(together)]


class StateRows:
    """Rows of `states` numbers of type `element`, padded to `width` lanes."""

    def __init__(self, states: int, element: ir.Type) -> None:
        single = element == F32
        self.states, self.element, self.width = states, element, padded_width(states, 4 if single else 8)
        self._lanes = min(self.width, REGISTER_BYTES // (4 if single else 8))
        # Enough separate sums of rows to hide each instruction's latency, and few enough to stay in registers.
        self.chains = min(states, max(1, min(4, 12 * self._lanes // self.width)))
        self.lowest = -(2.0 ** FORMATS[element].bias)

    def full(self, number: float, padding: float | None = None) -> Value:
        rest = [number if padding is None else padding] * (self.width - self.states)
        return constant(self.element, [number] * self.states + rest)

    def load(self, source: Array, padding: float = 0) -> Value:
        """From memory that holds only the states."""
        return source.load(self.states).pick(range(self.width), padding)

    def store(self, target: Array, row: Value) -> None:
        target.store(row.pick(range(self.states)))

    def _reduce(self, combine: Callable[[Value, Value], Value], row: Value) -> Value:
        lanes = self._lanes
        row = fold(combine, [row.pick(range(first, first + lanes)) for first in range(0, self.width, lanes)])
        for bit in range(lanes.bit_length() - 1):
            row = combine(row, row.pick([lane ^ (1 << bit) for lane in range(lanes)]))
        return row

    def max(self, row: Value) -> Value:
        """In every lane of one register, as is `sum`."""
        return self._reduce(maximum, row)

    def sum(self, row: Value) -> Value:
        return self._reduce(operator.add, row)

    def spread(self, row: Value, state: int) -> Value:
        """One state's number in every lane."""
        # A shuffle across a register's halves is slow. Four states share one, which the fence keeps LLVM from undoing.
        half = 4 if self.element == F32 else 2
        first = state - state % half
        halves = call("arithmetic.fence", row.pick([first + lane % half for lane in range(self._lanes)]))
        return halves.pick([lane - lane % half + state % half for lane in range(self._lanes)])

    def spilled(self, row: Value) -> Array:
        memory = Array.on_stack(self.element, self.width)
        memory.store(row)
        return memory

    def product(self, row: Value | Array, matrix: Array, best: bool = False) -> Value:
        """row @ matrix (states, width), or with `best` the same with max for + and + for ×.

        A row in memory takes fewer instructions, and a row in registers less waiting.
        """
        times, plus = (operator.add, maximum) if best else (operator.mul, operator.add)

        def term(number: Value, state: Value | int, earlier: Value | None) -> Value:
            line = matrix.with_width(self.width)[state].load(self.width)
            if earlier is None:
                return times(number, line)
            return maximum(earlier, number + line) if best else fma(number, line, earlier)

        def number(state: int) -> Value:
            return row[state].load() if isinstance(row, Array) else self.spread(row, state)

        chains = self.chains
        if self.states <= UNROLLED_STATES:
            sums = [term(number(state), state, None) for state in range(chains)]
            for state in range(chains, self.states):
                sums[state % chains] = term(number(state), state, sums[state % chains])
            return fold(plus, sums)
        numbers = row if isinstance(row, Array) else self.spilled(row)
        running = [Variable(term(numbers[state].load(), state, None)) for state in range(chains)]
        whole = self.states - self.states % chains

        def add(first: Value | int, count: int) -> None:
            for offset, total in enumerate(running[:count]):
                total.set(term(numbers[first + offset].load(), first + offset, total.get()))

        for first in loop(chains, whole, chains):
            add(first, chains)
        add(whole, self.states - whole)
        return fold(plus, [total.get() for total in running])


class Total:
    """A float64 sum of the first lanes of rows."""

    def __init__(self) -> None:
        self._sum = Variable(constant(F64, 0))

    def add(self, row: Value) -> None:
        self._sum.set(self._sum.get() + row.first().to(F64))

    def get(self) -> Value:
        return self._sum.get()
