"""Viterbi, as a staged kernel."""

import math
from functools import reduce

from imunet.ops.cpu.hmm.rows import StateRows, Total, fold, groups
from imunet.ops.cpu.vectors import (
    I8,
    I32,
    I64,
    Array,
    Value,
    Variable,
    constant,
    loop,
    lowest_set_bit,
    maximum,
    minimum,
    when,
    where,
)

_BLOCK = 8  # steps between subtractions of the best score, which keep float32 scores small


def keeps_pointers(states: int, together: int) -> bool:
    """Noting every state's best origin doubles the work, so it pays only where the scan would be waiting anyway.

    Otherwise the scan keeps the scores, and the way back finds the one origin that it needs.
    """
    return states <= 8 and together == 1


class _Decoder:
    """One sequence's recursion."""

    def __init__(self, rows: StateRows, tables: Array, log_likelihoods: Array, log_initial: Array, path: Array) -> None:
        self.rows, self.tables, self.log_likelihoods, self.path = rows, tables, log_likelihoods, path
        self.ahead, self.scores = Variable(rows.load(log_initial, -math.inf)), Variable(rows.full(0))
        self.levels, self.state, self.inputs = Total(), Variable(constant(I64, 0)), Variable(rows.full(0))

    def _first_best(self, scores: Value) -> Value:
        index = lowest_set_bit(scores.equals(self.rows.max(scores)).packed())
        return minimum(index, self.rows.states - 1)  # NaN equals nothing

    def level_off(self) -> None:
        level = maximum(self.rows.max(self.scores.get()), self.rows.lowest)
        self.levels.add(level)
        self.ahead.set(self.ahead.get() - level)

    def observe(self, t: Value, kept: Array) -> None:
        row = self.rows.load(self.log_likelihoods.with_width(self.rows.states)[t])
        self.scores.set(self.ahead.get() + row)
        self.inputs.set(self.inputs.get() + row)  # a sum keeps the NaN that a maximum drops
        if kept.element != I8:
            kept.store(self.scores.get())

    def look_ahead(self, kept: Array) -> None:
        rows, scores = self.rows, self.scores.get()
        if kept.element != I8:
            self.ahead.set(rows.product(kept, self.tables[0], best=True))
            return
        terms = [rows.spread(scores, state) + self.tables[0][state].load(rows.width) for state in range(rows.states)]
        best, origin = fold(maximum, terms), rows.full(rows.states - 1)
        for state in reversed(range(rows.states - 1)):
            origin = where(terms[state].equals(best), state, origin)
        kept.store(origin.to(I32).to(I8))
        self.ahead.set(best)

    def turn(self) -> Value:
        """Choose the last state, and give the path's log-probability."""
        self.state.set(self._first_best(self.scores.get()))
        flawed = ~(self.rows.sum(self.inputs.get()) < math.inf)
        self.levels.add(where(flawed, math.nan, self.rows.max(self.scores.get())))
        return self.levels.get().to(self.rows.element)

    def retreat(self, t: Value, kept_before: Array) -> None:
        state, width = self.state.get(), self.rows.width
        self.path[t].store(state)
        if kept_before.element == I8:
            self.state.set(kept_before[state].load().to(I64))
        else:
            self.state.set(self._first_best(kept_before.load(width) + self.tables[1][state].load(width)))


def viterbi_scan(
    states: int, together: int, tables: Array, chosen: Array, log_likelihoods: Array, log_initial: Array,
    lengths: Array, paths: Array, totals: Array, kept: Array,
) -> None:  # fmt: skip
    """`tables` (2, K, width) is the log transition matrix and its transpose. `kept` (time, together, width) is scratch.

    Sequences run `together` at a time for as long as the shortest of them lasts, and then alone.
    """
    rows = StateRows(states, log_likelihoods.element)
    tables, kept = tables.with_width(rows.width), kept.with_width(rows.width)
    everyone = range(together)

    def forward(members: range, start: Value | int, stop: Value) -> None:
        for first in loop(start, stop, _BLOCK):
            for member in members:
                decoders[member].level_off()
            for t in loop(first, minimum(first + _BLOCK, stop)):
                for member in members:
                    decoders[member].observe(t, kept[t][member])
                for member in members:
                    decoders[member].look_ahead(kept[t][member])

    def back(members: range, start: Value, stop: Value | int) -> None:
        for t in loop(start - 1, stop, -1):
            for member in members:
                decoders[member].retreat(t, kept[t - 1][member])

    for indices in groups(chosen, together):
        decoders = [_Decoder(rows, tables, log_likelihoods[i], log_initial[i], paths[i]) for i in indices]
        steps = [lengths[index].load() for index in indices]
        shared = reduce(minimum, steps)
        forward(everyone, 0, shared)
        for member in everyone:
            alone = range(member, member + 1)
            if together > 1:
                forward(alone, shared, steps[member])
            totals[indices[member]].store(decoders[member].turn())
            if together > 1:
                back(alone, steps[member], maximum(shared - 1, 0))
        back(everyone, shared, 0)
        for decoder, length in zip(decoders, steps, strict=True):
            with when(length > 0):
                decoder.path.store(decoder.state.get())
            for t in loop(length, paths.shape[1]):
                decoder.path[t].store(constant(I64, -1))


def best_scores_scan(
    states: int, tables: Array, chosen: Array, log_likelihoods: Array, log_initial: Array, scores: Array, origins: Array
) -> None:
    """It levels off at every step, so that cutting a stream into chunks changes no bit."""
    rows = StateRows(states, scores.element)
    for (index,) in groups(chosen, 1):
        ahead = Variable(rows.load(log_initial[index], -math.inf))
        for t in loop(0, scores.shape[1]):
            row = ahead.get() + rows.load(log_likelihoods[index][t])
            rows.store(scores[index][t], row)
            levelled, origin = rows.spilled(row - maximum(rows.max(row), rows.lowest)), Variable(rows.full(0))
            ahead.set(rows.full(-math.inf))
            for state in loop(0, states):
                term = levelled[state].load() + tables[0][state].load(rows.width)
                origin.set(where(term > ahead.get(), state.to(rows.element), origin.get()))
                ahead.set(maximum(ahead.get(), term))
            rows.store(origins[index][t], origin.get().to(I32).to(I64))
