"""The sum-product scans, as staged kernels, in two kinds of arithmetic.

`scaled_scan` works on rescaled probabilities, and gives up on a sequence once underflow could change the answer.
`wide_scan` gives every state an exponent of its own, so that it has float precision over an unlimited range.
"""

import math
import operator
from dataclasses import dataclass
from functools import reduce
from typing import Any, Protocol

from imunet.ops.cpu.exponential import LN2, binary_exponent, exp, inverse_scale, power_of_two, split_exp
from imunet.ops.cpu.hmm.rows import StateRows, Total, groups
from imunet.ops.cpu.vectors import (
    F32,
    F64,
    I1,
    I64,
    Array,
    Value,
    Variable,
    call,
    constant,
    fma,
    loop,
    maximum,
    minimum,
    when,
    where,
)

FILTER, SMOOTH, ADJOINT = range(3)
BLOCK = 64  # steps whose exponentials, or whose counts, are taken together

# An underflow loses at most the smallest normal number. Next to predictions above these, that is nothing.
_SAFE_FLOAT32, _SAFE_FLOAT64 = 1e-20, 1e-200


@dataclass
class Sequence:
    """One sequence's views. If `returns`, the forward scan leaves in `kept` what the backward one needs."""

    rows: StateRows
    log_likelihoods: Array
    initial: Array
    steps: Value
    output: Array
    kept: Array
    returns: bool


@dataclass
class Filtered:
    log_likelihood: Value  # float64
    steps: Value  # that were filtered
    last: Value  # the last one's probabilities


class Arithmetic(Protocol):
    def forward(self, sequences: list[Sequence]) -> list[Filtered]: ...

    def back(self, sequence: Sequence, t: Value, later: Value, flows: Array | None) -> Value:
        """B[t] @ later. Notes its terms in the scratch rows `flows`, if given."""

    def count(self, sequence: Sequence, start: Value, stop: Value, flows: Array, counts: Array) -> None:
        """Add the terms of one block of steps to the float64 `counts`, in a layout of the arithmetic's own."""


def _add_to(counts: Array, row: Value) -> None:
    counts.store(counts.load(row.width) + row.to(F64))


class _ScaledFilter:
    """One sequence's forward recursion. Each step is rescaled by a power of two, so it takes no logarithm."""

    def __init__(self, sequence: Sequence, transition: Array) -> None:
        rows = self.rows = sequence.rows
        self.sequence, self.transition = sequence, transition
        self.predicted, self.smallest = Variable(rows.load(sequence.initial)), Variable(rows.full(1))
        self.probs, self.mass = Variable(rows.full(0)), Variable(rows.max(rows.full(1)))
        self.levels, self.exponents = Total(), Variable(constant(I64, 0))
        self.likelihoods = Array.on_stack(rows.element, BLOCK * rows.width)

    def prepare(self, first: Value, count: Value) -> None:
        """A block's exponentials, which unlike the recursion need not wait for each other."""
        rows = self.rows
        for offset in loop(0, count):
            row = rows.load(self.sequence.log_likelihoods[first + offset], -math.inf)
            level = rows.max(row)
            self.levels.add(level)
            self.likelihoods[offset * rows.width].store(row - level)
        for at in loop(0, count * rows.width, 32):
            self.likelihoods[at].store(exp(self.likelihoods[at].load(32)))

    def step(self, first: Value, offset: Value) -> None:
        rows, t = self.rows, first + offset
        self.exponents.set(self.exponents.get() + binary_exponent(self.mass.get().first(), I64))
        likelihood = self.likelihoods[offset * rows.width].load(rows.width)
        joint = self.predicted.get() * (likelihood * inverse_scale(self.mass.get()))
        self.predicted.set(rows.product(joint, self.transition))
        self.smallest.set(minimum(self.predicted.get(), self.smallest.get()))
        self.mass.set(rows.sum(joint))
        self.probs.set(joint / self.mass.get())
        rows.store(self.sequence.output[t], self.probs.get())
        if self.sequence.returns:
            self.sequence.kept[t].store(self.mass.get() / self.predicted.get())

    def failed(self) -> Value:
        safe = self.rows.full(_SAFE_FLOAT32 if self.rows.element == F32 else _SAFE_FLOAT64, padding=-1)
        return ~(self.smallest.get() > safe).packed().equals(-1)

    def result(self) -> Filtered:
        total = self.levels.get() + self.exponents.get().to(F64) * LN2 + call("log", self.mass.get().first().to(F64))
        failed = self.failed()
        return Filtered(where(failed, math.nan, total), where(failed, 0, self.sequence.steps), self.probs.get())


@dataclass
class Scaled:
    """`tables` (2, K, width) is the transition matrix and its transpose. Counts are yet to be multiplied by it."""

    tables: Array

    def forward(self, sequences: list[Sequence]) -> list[Filtered]:
        filters = [_ScaledFilter(sequence, self.tables[0]) for sequence in sequences]

        def run(members: list[_ScaledFilter], start: Value | int, stop: Value) -> None:
            all_failed = Variable(constant(I1, 0))
            for first in loop(start, stop, BLOCK, unless=all_failed):
                count = minimum(stop - first, BLOCK)
                for member in members:
                    member.prepare(first, count)
                for offset in loop(0, count):
                    for member in members:
                        member.step(first, offset)
                all_failed.set(reduce(operator.and_, [member.failed() for member in members]))

        shared = reduce(minimum, [sequence.steps for sequence in sequences])
        run(filters, 0, shared)
        for member in filters if len(filters) > 1 else []:
            run([member], shared, member.sequence.steps)
        return [member.result() for member in filters]

    def back(self, sequence: Sequence, t: Value, later: Value, flows: Array | None) -> Value:
        rows = sequence.rows
        probs, ratio = rows.load(sequence.output[t]), later * sequence.kept[t].load(rows.width)
        if flows is not None:
            flows[t & (BLOCK - 1)].store(probs)
            sequence.kept[t].store(ratio)
        return probs * rows.product(ratio, self.tables[1])

    def count(self, sequence: Sequence, start: Value, stop: Value, flows: Array, counts: Array) -> None:
        rows = sequence.rows

        def add_lines(first: Value | int, lines: int) -> None:
            sums = [Variable(rows.full(0)) for _ in range(lines)]
            for t in loop(start, stop):
                probs, ratio = flows[t & (BLOCK - 1)], sequence.kept[t].load(rows.width)
                for line, total in enumerate(sums):
                    total.set(fma(probs[first + line].load(), ratio, total.get()))
            for line, total in enumerate(sums):
                _add_to(counts[first + line], total.get())

        whole = rows.states - rows.states % rows.chains
        for first in loop(0, whole, rows.chains):
            add_lines(first, rows.chains)
        add_lines(whole, rows.states - whole)


@dataclass
class Wide:
    """A number is mantissa × 2 ** exponent, and zero has the exponent -inf.

    Sparse models need this most, so the matrix is held as its non-empty wrapped diagonals, those from i to
    i + `offsets`[d]. `tables` (diagonals, 4, width) has their mantissas and exponents by target and then by origin.
    Counts are (diagonals, width) by origin.
    """

    tables: Array
    offsets: Array

    @staticmethod
    def _ring(rows: StateRows, row: Value) -> Array:
        """The row twice over, so that a load from it is a rotation."""
        ring = Array.on_stack(rows.element, 2 * rows.width + rows.states)
        ring.store(row)
        ring[rows.states].store(row)
        return ring

    def _predict(self, rows: StateRows, mantissa: Value, exponent: Value) -> tuple[Value, Value]:
        mantissas, exponents = self._ring(rows, mantissa), self._ring(rows, exponent)

        def rotated(ring: Array, diagonal: Value) -> Value:
            return ring[constant(I64, rows.states) - self.offsets[diagonal].load()].load(rows.width)

        def term_exponent(diagonal: Value) -> Value:
            return rotated(exponents, diagonal) + self.tables[diagonal][1].load(rows.width)

        top, total = Variable(rows.full(-math.inf)), Variable(rows.full(0))
        for diagonal in loop(0, self.offsets.shape[0]):
            top.set(maximum(top.get(), term_exponent(diagonal)))
        finite_top = maximum(top.get(), rows.lowest)
        for diagonal in loop(0, self.offsets.shape[0]):
            term = rotated(mantissas, diagonal) * self.tables[diagonal][0].load(rows.width)
            total.set(fma(term, power_of_two(term_exponent(diagonal) - finite_top), total.get()))
        return total.get(), top.get()

    def forward(self, sequences: list[Sequence]) -> list[Filtered]:
        (sequence,) = sequences
        rows = sequence.rows
        start = rows.load(sequence.initial) * 2.0**30  # so that a subnormal number has an exponent too
        predicted = Variable(start), Variable(where(start.equals(0), -math.inf, rows.full(-30)))
        probs, mass = Variable(rows.full(0)), Variable(rows.max(rows.full(1)))
        impossible, done, exponents = Variable(constant(I1, 0)), Variable(constant(I64, 0)), Total()
        for t in loop(0, sequence.steps, unless=impossible):
            mantissa, exponent = split_exp(rows.load(sequence.log_likelihoods[t], -math.inf))
            # Exponents are floats, and stay exact only while they are small: take out what the states share.
            shared = maximum(rows.max(exponent), rows.lowest)
            mantissa = mantissa * predicted[0].get()
            exponent = exponent - shared + predicted[1].get() + binary_exponent(mantissa).to(rows.element)
            mantissa = mantissa * inverse_scale(mantissa)
            level = rows.max(exponent)
            exponents.add(shared)
            exponents.add(level)
            impossible.set(level.first().equals(-math.inf))
            with when(~impossible.get()):
                exponent = exponent - level
                total, top = self._predict(rows, mantissa, exponent)
                predicted[0].set(total)
                predicted[1].set(top)
                joint = mantissa * power_of_two(exponent)
                mass.set(rows.sum(joint))
                probs.set(joint / mass.get())
                done.set(t + 1)
                rows.store(sequence.output[t], mantissa if sequence.returns else probs.get())
                if sequence.returns:
                    for index, row in enumerate((exponent, total, maximum(top, rows.lowest))):
                        sequence.kept[t][index].store(row)
        total = exponents.get() * LN2 + call("log", mass.get().first().to(F64))
        return [Filtered(total, done.get(), probs.get())]

    def back(self, sequence: Sequence, t: Value, later: Value, flows: Array | None) -> Value:
        rows = sequence.rows
        mantissa = rows.load(sequence.output[t])
        exponent, total, top = (sequence.kept[t][index].load(rows.width) for index in range(3))
        ratios, tops = self._ring(rows, where(total.equals(0), 0, later / total)), self._ring(rows, top)
        earlier = Variable(rows.full(0))
        for diagonal in loop(0, self.offsets.shape[0]):
            table, offset = self.tables[diagonal], self.offsets[diagonal].load()
            share = power_of_two(exponent + table[3].load(rows.width) - tops[offset].load(rows.width))
            share = share * (mantissa * table[2].load(rows.width))
            ratio = ratios[offset].load(rows.width)
            earlier.set(fma(share, ratio, earlier.get()))
            if flows is not None:
                flows[diagonal].store(fma(share, ratio, flows[diagonal].load(rows.width)))
        return earlier.get()

    def count(self, sequence: Sequence, start: Value, stop: Value, flows: Array, counts: Array) -> None:
        for diagonal in loop(0, self.offsets.shape[0]):
            _add_to(counts[diagonal], flows[diagonal].load(sequence.rows.width))
            flows[diagonal].store(sequence.rows.full(0))


def _backward(
    arithmetic: Arithmetic, sequence: Sequence, filtered: Filtered, seed: Value, sources: Array | None,
    flows: Array | None, counts: Array | None,
) -> None:  # fmt: skip
    rows, final = sequence.rows, filtered.steps - 1

    def finish(t: Value, row: Value) -> Value:
        row = row if sources is None else row + rows.load(sources[t])
        rows.store(sequence.output[t], row / rows.sum(row) if flows is None else row)
        return row

    weights = Variable(finish(final, filtered.last * seed))
    for stop in loop(final, 0, -BLOCK):
        start = maximum(stop - BLOCK, 0)
        for t in loop(stop - 1, start - 1, -1):
            weights.set(finish(t, arithmetic.back(sequence, t, weights.get(), flows)))
        # The weights sum to the seed. Rounding would move that sum by several percent over a million steps.
        sizes = call("fabs", weights.get())
        shares = sizes / maximum(rows.sum(sizes), 1e-30)
        weights.set(weights.get() - (rows.sum(weights.get()) - seed) * shares)
        if flows is not None and counts is not None:
            arithmetic.count(sequence, start, stop, flows, counts)


def _scan(
    arithmetic: Arithmetic, states: int, task: int, together: int, chosen: Array, log_likelihoods: Array,
    initial: Array, lengths: Array, seeds: Array | None, sources: Array | None, output: Array, totals: Array,
    kept: Array, flows: Array | None, counts: Array | None,
) -> None:  # fmt: skip
    rows = StateRows(states, output.element)
    kept = kept.with_width(rows.width)

    def sequence_at(index: Value) -> Sequence:
        inputs, outputs = log_likelihoods.with_width(states)[index], output.with_width(states)[index]
        return Sequence(rows, inputs, initial[index], lengths[index].load(), outputs, kept, returns=task != FILTER)

    for indices in groups(chosen, together):
        sequences = [sequence_at(index) for index in indices]
        for index, sequence, filtered in zip(indices, sequences, arithmetic.forward(sequences), strict=True):
            totals[index].store(filtered.log_likelihood.to(rows.element))
            possible = filtered.steps.equals(sequence.steps)
            written = where(possible, filtered.steps, 0) if task == SMOOTH else filtered.steps
            if task != FILTER:
                seed = where(possible, constant(rows.element, 1) if seeds is None else seeds[index].load(), 0)
                with when(written > 0):
                    own_sources = None if sources is None else sources[index]
                    _backward(arithmetic, sequence, filtered, seed, own_sources, flows, counts)
            for t in loop(written, output.shape[1]):
                rows.store(sequence.output[t], rows.full(0))


def scaled_scan(states: int, task: int, together: int, tables: Array, *arguments: Any) -> None:
    """A sequence that it gives up on gets the total NaN and adds nothing to the counts.

    A filter can interleave sequences, `together` at a time.
    """
    _scan(Scaled(tables), states, task, together, *arguments)


def wide_scan(states: int, task: int, together: int, tables: Array, offsets: Array, *arguments: Any) -> None:
    _scan(Wide(tables, offsets), states, task, together, *arguments)
