"""Staged kernels that take `PIECE` steps at a time, whose features stay in cache. `packing` lays their arguments out.

Every stage is a matrix product. Even features, which a mirror leaves alone, and odd ones are projected apart: the two
sides are then the sum and the difference.
"""

from collections.abc import Iterator
from typing import NamedTuple

from imunet.ops.cpu.tiles import product_tile
from imunet.ops.cpu.vectors import F32, I64, Array, Index, Value, call, constant, loop, minimum, when, where

# Either tile is 12 of AVX2's 16 registers.
KERNELS, WINDOWS = 4, 24  # of a convolution
ROWS, LANES = 6, 16  # of a projection
STEPS = 48  # at once, in all else; a whole number of either tile
PIECE = 5 * STEPS  # an odd number of cache lines, so that rows of features do not share cache sets
PARTS = EVEN, ODD = 0, 1


class _Bank(NamedTuple):
    history: Array  # (batch, signals, span - 1 + steps)
    context: Array  # (batch, context, steps)
    kernels: Array  # (kernels, span)
    rows: Array  # (kernels,): the signal of each
    supports: Array  # (kernels / KERNELS, 2): where each run of kernels begins and ends being other than 0
    slots: Array  # (kernels + context + 1,): each one's row in `features` and `weights`, the bias's last
    bounds: Array  # (3,): the slots where the even features begin, where the odd ones do, and where those end
    wanted: Array  # (slots,): 1 where a feature's signal needs its gradient
    weights: Array  # (slots, width)
    features: Array  # (slots, PIECE), scratch
    signal: Array  # (span + PIECE + STEPS,), scratch


def _view(start: Array, *strides: Index) -> Array:
    """The matrix that begins at `start` and has these strides."""
    return Array(start.pointer, start.element, [0] * len(strides), strides)


def _add(target: Array, value: Value) -> None:
    target.store(target.load(value.width) + value)


def _copy(target: Array, source: Array, count: Value) -> None:
    whole = count - count % LANES
    for index in loop(0, whole, LANES, rolled=True):
        target[index].store(source[index].load(LANES))
    for index in loop(whole, count, rolled=True):
        target[index].store(source[index].load())


def _slots(bank: _Bank, part: Index) -> tuple[Value, Value]:
    return bank.bounds[part].load(), bank.bounds[part + 1].load()


def _support(bank: _Bank, kernel: Value) -> tuple[Value, Value]:
    ends = bank.supports[kernel / KERNELS]
    return ends[0].load(), ends[1].load()


def _context_rows(bank: _Bank) -> Iterator[tuple[Value, Value]]:
    """Each row of the context, and its slot."""
    for row in loop(0, bank.context.shape[1], rolled=True):
        yield row, bank.slots[bank.kernels.shape[0] + row].load()


def _wanted_kernels(bank: _Bank) -> Iterator[tuple[Value, Value]]:
    """Each kernel whose signal needs its gradient, and its slot."""
    for kernel in loop(0, bank.kernels.shape[0]):
        slot = bank.slots[kernel].load()
        with when(bank.wanted[slot].load() > 0):
            yield kernel, slot


def _find_features(bank: _Bank, sequence: Value, start: Value, steps: Value) -> None:
    for kernel in loop(0, bank.kernels.shape[0], KERNELS):
        slot, length = bank.slots[kernel].load(), bank.kernels.shape[1] - 1 + steps
        _copy(bank.signal, bank.history[sequence][bank.rows[kernel].load()][start], length)
        bank.signal[length].store(constant(F32, [0] * STEPS))  # tiles read past the end
        kernels = _view(bank.kernels[kernel], bank.kernels.shape[1], 1)
        for step in loop(0, steps, WINDOWS, rolled=True):
            windows = _view(bank.signal[step], 1, 1)
            for offset, total in enumerate(product_tile(kernels, windows, *_support(bank, kernel), KERNELS, WINDOWS)):
                bank.features[slot + offset][step].store(total / (call("fabs", total) + 1))
    for row, slot in _context_rows(bank):
        _copy(bank.features[slot], bank.context[sequence][row][start], steps)


def forward(first: Value, last: Value, out: Array, parts: Array, *packed: Array) -> None:
    """Fill pieces `first` to `last` of `out` (batch, steps, sides, width). `parts` (2, ROWS, LANES) is scratch."""
    bank, (_, length, sides, width) = _Bank(*packed), out.shape
    pieces = (length + (PIECE - 1)) / PIECE
    for piece in loop(first, last):
        sequence, start = piece / pieces, piece % pieces * PIECE
        steps = minimum(length - start, PIECE)
        _find_features(bank, sequence, start, steps)
        for column in loop(0, width, LANES):
            weights = _view(bank.weights[0][column], width, 1)
            for step in loop(0, steps, ROWS):
                features = _view(bank.features[0][step], 1, PIECE)
                for part in PARTS:
                    for offset, total in enumerate(product_tile(features, weights, *_slots(bank, part), ROWS, LANES)):
                        parts[part][offset].store(total)
                for row in loop(0, minimum(steps - step, ROWS), rolled=True):
                    target = out[sequence][start + step + row]
                    same, opposite = (parts[part][row].load(LANES) for part in PARTS)
                    target[0][column].store(same + opposite)
                    with when(sides > 1):
                        target[1][column].store(same - opposite)


def _part_gradients(grad: Array, start: Value, steps: Value, parts: Array) -> None:
    """From the sides' gradients (steps, sides, width) to those of the even and odd parts (2, PIECE, width)."""
    _, sides, width = grad.shape
    for step in loop(0, steps):
        for column in loop(0, width, LANES, rolled=True):
            seen = grad[start + step][0][column].load(LANES)
            mirrored = grad[start + step][sides - 1][column].load(LANES) * (sides - 1).to(F32)
            parts[EVEN][step][column].store(seen + mirrored)
            parts[ODD][step][column].store(seen - mirrored)


def _add_to_weights(bank: _Bank, part: Value, steps: Value, grad: Array, dweights: Array) -> None:
    width = grad.shape[1]
    for column in loop(0, width, LANES):
        for slot in loop(*_slots(bank, part), ROWS):
            features, across = _view(bank.features[slot], PIECE, 1), _view(grad[0][column], width, 1)
            for row, total in enumerate(product_tile(features, across, 0, steps, ROWS, LANES)):
                _add(dweights[slot + row][column], total)


def _find_feature_gradients(
    bank: _Bank, part: Value, steps: Value, grad: Array, transposed: Array, dfeatures: Array
) -> None:
    """They are 0 from `steps` up to a whole tile."""
    width, end = grad.shape[1], (steps + (STEPS - 1)) / STEPS * STEPS
    for column in loop(0, width):
        for step in loop(0, steps, rolled=True):
            transposed[column][step].store(grad[step][column].load())
        transposed[column][steps].store(constant(F32, [0] * STEPS))
    for slot in loop(*_slots(bank, part), ROWS):
        weights = _view(bank.weights[slot], width, 1)
        with when(bank.wanted[slot].load(ROWS).equals(1).packed().to(I64) > 0):
            for step in loop(0, end, LANES):
                across = _view(transposed[0][step], transposed.shape[1], 1)
                for row, total in enumerate(product_tile(weights, across, 0, width, ROWS, LANES)):
                    dfeatures[slot + row][step].store(total)


def _add_to_history(bank: _Bank, steps: Value, dfeatures: Array, dsums: Array, dhistory: Array, start: Value) -> None:
    """`dsums` (span + PIECE + span + STEPS) is scratch, with zeros to both sides of a piece."""
    span = bank.kernels.shape[1]
    for kernel, slot in _wanted_kernels(bank):
        first, last = _support(bank, kernel)
        for step in loop(0, PIECE, STEPS, rolled=True):
            room = call("fabs", bank.features[slot][step].load(STEPS)) - 1  # softsign's slope is its square
            slope = dfeatures[slot][step].load(STEPS) * room * room
            dsums[span + step].store(where(step < steps, slope, 0))
        for step in loop(first, steps + last - 1, STEPS, rolled=True):
            weights, windows = _view(bank.kernels[kernel], 0, 1), _view(dsums[span + step], -1, 1)
            (total,) = product_tile(weights, windows, first, last, 1, STEPS)
            _add(dhistory[bank.rows[kernel].load()][start + step], total)


def backward(
    first: Value,
    last: Value,
    grad: Array,
    dweights: Array,
    dhistory: Array,
    dcontext: Array,
    parts: Array,
    transposed: Array,
    dfeatures: Array,
    dsums: Array,
    *packed: Array,
) -> None:
    """Add the gradients of sequences `first` to `last`, and to the signals only if `dhistory` is not empty."""
    bank, (_, length, sides, _) = _Bank(*packed), grad.shape
    to_signals = dhistory.shape[0] > 0
    for sequence in loop(first, last):
        for start in loop(0, length, PIECE):
            steps = minimum(length - start, PIECE)
            _find_features(bank, sequence, start, steps)
            _part_gradients(grad[sequence], start, steps, parts)
            for part in loop(0, sides, rolled=True):
                _add_to_weights(bank, part, steps, parts[part], dweights)
                with when(to_signals):
                    _find_feature_gradients(bank, part, steps, parts[part], transposed, dfeatures)
            with when(to_signals):
                _add_to_history(bank, steps, dfeatures, dsums, dhistory[sequence], start)
                for row, slot in _context_rows(bank):
                    _copy(dcontext[sequence][row][start], dfeatures[slot], steps)
