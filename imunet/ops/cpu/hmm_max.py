"""Viterbi, as a staged kernel."""

import math

from imunet.ops.cpu.hmm_rows import Rows, Total, fold
from imunet.ops.cpu.staging import (
    I8, I32, I64, Array, Value, Variable, constant, loop, lowest_set_bit, maximum, when, where,
)  # fmt: skip

# Up to here the forward scan notes each state's best origin, at little cost while it waits on itself. For more states
# that would double its work, so it keeps the scores, and the way back finds the one origin that it needs.
POINTER_STATES = 8
_LEVEL_EVERY = 8  # steps between subtractions of the best score, which keep float32 scores small


def _first_best(rows: Rows, scores: Value) -> Value:
    index = lowest_set_bit(scores.equals(rows.max(scores)).packed())
    return where(index < rows.states, index, 0)  # NaN equals nothing


def _step_with_pointers(rows: Rows, scores: Value, matrix: Array, pointers: Array) -> Value:
    terms = [rows.spread(scores, state) + matrix[state].load(rows.width) for state in range(rows.states)]
    best = fold(maximum, terms)
    origin, behind = constant(I32, [0] * rows.width), None
    for term in terms[:-1]:  # the first best origin is the number of terms before it
        behind = term < best if behind is None else behind & (term < best)
        origin = origin + behind.to(I32)
    pointers.store(origin.to(I8))
    return best


def viterbi_scan(
    states: int, tables: Array, chosen: Array, log_likelihoods: Array, log_initial: Array, lengths: Array,
    paths: Array, totals: Array, kept: Array,
) -> None:  # fmt: skip
    """`tables` (2, K, width) is the log transition matrix and its transpose; `kept` (time, width) is scratch."""
    rows = Rows(states, log_likelihoods.element)
    for position in loop(0, chosen.shape[0]):
        index = chosen[position].load()
        steps, path = lengths[index].load(), paths[index]
        ahead, scores = Variable(rows.load(log_initial[index], -math.inf)), Variable(rows.full(0))
        levels, flaws = Total(), Variable(rows.full(0))
        for t in loop(0, steps):
            row = rows.load(log_likelihoods[index][t])
            flaws.set(where(row < math.inf, flaws.get(), math.nan))  # a maximum would drop NaN
            scores.set(ahead.get() + row)
            with when((t & (_LEVEL_EVERY - 1)).equals(0)):
                level = maximum(rows.max(scores.get()), rows.lowest)
                levels.add(level)
                scores.set(scores.get() - level)
            if states <= POINTER_STATES:
                ahead.set(_step_with_pointers(rows, scores.get(), tables[0], kept[t]))
            else:
                kept[t].store(scores.get())
                ahead.set(rows.product(scores.get(), tables[0], best=True))
        levels.add(rows.max(scores.get()) + rows.sum(flaws.get()))
        totals[index].store(levels.get().rounded_to(rows.element))

        state = Variable(_first_best(rows, scores.get()))
        for t in loop(steps - 1, 0, -1):
            path[t].store(state.get())
            if states <= POINTER_STATES:
                state.set(kept[t - 1][state.get()].load().to(I64))
            else:
                state.set(_first_best(rows, kept[t - 1].load(rows.width) + tables[1][state.get()].load(rows.width)))
        with when(steps > 0):
            path.store(state.get())
        for t in loop(steps, paths.shape[1]):
            path[t].store(constant(I64, -1))
