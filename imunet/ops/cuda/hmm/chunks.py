"""Triton kernels that walk the steps of chunks. A program holds `ROWS` chunks side by side, `WIDTH` states each.

Scores are float64 logarithms of p(state, steps so far), so they never underflow and need no rescaling; exponentials
are taken of differences, in the input's precision. `bounds` (batch, chunks + 1, K) holds the values between chunks.
Steps past a sequence's length change nothing.

A matrix comes as `logs` and `others` (K, K): column j lists state j's neighbours from the likeliest down, so a sparse
model reads only the first few rows. Loops are `while`, because Triton 3.6's interpreter fails on a run-time `range`.
"""

import triton
import triton.language as tl

NEVER = tl.constexpr(float("-inf"))
_SIZES = ["rows", "steps", "chunks", "span"]


@triton.jit
def finite(scores: tl.tensor) -> tl.tensor:
    """A level that is safe to subtract."""
    return tl.where(scores == NEVER, 0.0, scores)


@triton.jit
def _relative(scores: tl.tensor, REAL: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    level = finite(tl.max(scores, 1))[:, None]
    return tl.exp((scores - level).to(REAL)), level


@triton.jit
def _ratio(top: tl.tensor, bottom: tl.tensor) -> tl.tensor:
    return tl.where(bottom == 0, 0.0, top / bottom)


@triton.jit
def _matmul(left: tl.tensor, right: tl.tensor, WIDTH: tl.constexpr) -> tl.tensor:
    if WIDTH >= 16:
        product = tl.dot(left, right, input_precision="ieee")
    else:
        product = tl.sum(left[:, :, None] * right[None, :, :], 1)
    return product


@triton.jit
def _dense_matrix(transition: tl.tensor, STATES: tl.constexpr, WIDTH: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """The matrix, and whether every entry is so large that a product with it cannot be hurt by underflow."""
    state = tl.arange(0, WIDTH)
    real = (state[:, None] < STATES) & (state[None, :] < STATES)
    matrix = tl.load(transition + state[:, None] * STATES + state[None, :], real, 0.0)
    return matrix, tl.min(tl.where(real, matrix, 1.0)) > 1e-15


@triton.jit
def _most_neighbours(logs: tl.tensor, STATES: tl.constexpr, WIDTH: tl.constexpr) -> tl.tensor:
    state = tl.arange(0, WIDTH)
    real = (state[:, None] < STATES) & (state[None, :] < STATES)
    return tl.max(
        tl.sum((tl.load(logs + state[:, None] * STATES + state[None, :], real, NEVER) != NEVER).to(tl.int32), 0)
    )


@triton.jit
def _neighbours(
    logs: tl.tensor, others: tl.tensor, rank: tl.tensor, STATES: tl.constexpr, WIDTH: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    state = tl.arange(0, WIDTH)
    at = rank * STATES + state
    return tl.load(logs + at, state < STATES, NEVER), tl.load(others + at, state < STATES, 0).to(tl.int32)


@triton.jit
def _take(values: tl.tensor, states: tl.tensor) -> tl.tensor:
    return tl.gather(values, tl.broadcast_to(states[None, :], values.shape), 1)


@triton.jit
def _best_into(
    scores: tl.tensor, logs: tl.tensor, others: tl.tensor, depth: tl.tensor, STATES: tl.constexpr, WIDTH: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """The max-product step, and the lowest origin that attains it."""
    best, origin, rank = tl.full(scores.shape, NEVER, tl.float64), tl.zeros(scores.shape, tl.int32), 0
    while rank < depth:
        log, other = _neighbours(logs, others, rank, STATES, WIDTH)
        term = _take(scores, other) + log[None, :]
        better = (term > best) | ((term == best) & (other[None, :] < origin)) | (term != term)
        best, origin = tl.where(better, term, best), tl.where(better, other[None, :], origin)
        rank += 1
    return best, origin


@triton.jit
def _sum_into(
    scores: tl.tensor, logs: tl.tensor, others: tl.tensor, depth: tl.tensor,
    STATES: tl.constexpr, WIDTH: tl.constexpr, REAL: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """The sum-product step, with a running maximum for each state."""
    top, total, rank = tl.full(scores.shape, NEVER, tl.float64), tl.zeros(scores.shape, REAL), 0
    while rank < depth:
        log, other = _neighbours(logs, others, rank, STATES, WIDTH)
        term = _take(scores, other) + log[None, :]
        smaller = tl.exp(-tl.abs((finite(top) - term).to(REAL)))
        smaller = tl.where(term == NEVER, 0.0, smaller)
        total = tl.where(term > top, total * smaller + 1, total + smaller)
        top = tl.where(term > top, term, top)
        rank += 1
    return top + tl.log(total).to(tl.float64)


@triton.jit
def _locate(
    chunk_row: tl.tensor, present: tl.tensor, lengths: tl.tensor, chunks: tl.tensor, span: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Each row's sequence, its chunk's first step, and its sequence's length."""
    sequence = chunk_row // chunks
    return sequence, chunk_row % chunks * span, tl.load(lengths + sequence, present, 0)


@triton.jit(do_not_specialize=_SIZES)
def forward_chunks(
    log_likelihoods: tl.tensor, lengths: tl.tensor, transition: tl.tensor, logs: tl.tensor, others: tl.tensor,
    bounds: tl.tensor, ends: tl.tensor, probs: tl.tensor, kept: tl.tensor, pointers: tl.tensor,
    rows: tl.tensor, steps: tl.tensor, chunks: tl.tensor, span: tl.tensor,
    BEST: tl.constexpr, STATES: tl.constexpr, WIDTH: tl.constexpr, ROWS: tl.constexpr,
) -> None:  # fmt: skip
    """Run each chunk from its `bounds`, or without those from each state in turn, which gives its transfer matrix.

    The optional outputs are `ends` (rows, K), and for each step `probs`, `kept` scores and `pointers` to the step
    before. `transition` is optional too: with it, a dense model takes a faster path.
    """
    REAL: tl.constexpr = log_likelihoods.dtype.element_ty
    row = (tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS))[:, None]
    state = tl.arange(0, WIDTH)[None, :]
    cell = (row < rows) & (state < STATES)
    if bounds is None:
        sequence, t, length = _locate(row // STATES, row < rows, lengths, chunks, span)
        scores = tl.where(state == row % STATES, 0.0, NEVER).to(tl.float64)
    else:
        sequence, t, length = _locate(row, row < rows, lengths, chunks, span)
        scores = tl.load(bounds + (row + sequence) * STATES + state, cell, NEVER)
    depth = _most_neighbours(logs, STATES, WIDTH)
    if transition is not None:
        matrix, dense = _dense_matrix(transition, STATES, WIDTH)

    at = (sequence * steps + t) * STATES + state
    upcoming, done = tl.load(log_likelihoods + at, cell & (t < length), 0.0), 0
    while done < span:
        current, upcoming = upcoming, tl.load(log_likelihoods + at + STATES, cell & (t + 1 < length), 0.0)
        if BEST:
            predicted, origin = _best_into(scores, logs, others, depth, STATES, WIDTH)
            if pointers is not None:
                tl.store(pointers + at, origin.to(tl.uint8), cell & (t < length))
        elif transition is not None and dense:
            relative, level = _relative(scores, REAL)
            predicted = tl.log(_matmul(relative, matrix, WIDTH)).to(tl.float64) + level
        else:
            predicted = _sum_into(scores, logs, others, depth, STATES, WIDTH, REAL)
        scores = tl.where(t < length, tl.where(t > 0, predicted, scores) + current.to(tl.float64), scores)
        if probs is not None:
            joint, _ = _relative(scores, REAL)
            tl.store(
                probs + at, tl.where(t < length, _ratio(joint, tl.sum(joint, 1)[:, None]), 0.0), cell & (t < steps)
            )
        if kept is not None:
            tl.store(kept + at, scores, cell & (t < length))
        t, at, done = t + 1, at + STATES, done + 1
    if ends is not None:
        tl.store(ends + row * STATES + state, scores, cell)


@triton.jit
def _sparse_back(
    scores: tl.tensor, weights: tl.tensor, predicted: tl.tensor, logs: tl.tensor, others: tl.tensor, depth: tl.tensor,
    flows: tl.tensor, COUNT: tl.constexpr, STATES: tl.constexpr, WIDTH: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:  # fmt: skip
    """B @ weights over each state's successors, and `flows` with its terms added."""
    earlier, rank = tl.zeros_like(weights), 0
    while rank < depth:
        log, other = _neighbours(logs, others, rank, STATES, WIDTH)
        share = tl.exp((scores + log[None, :] - _take(finite(predicted), other)).to(weights.dtype))
        flow = share * _take(weights, other)
        earlier += flow
        if COUNT:
            flows += tl.where(other[:, None] == tl.arange(0, WIDTH)[None, :], tl.sum(flow, 0)[:, None], 0.0)
        rank += 1
    return earlier, flows


@triton.jit(do_not_specialize=_SIZES)
def backward_chunks(
    kept: tl.tensor, lengths: tl.tensor, transition: tl.tensor, logs: tl.tensor, others: tl.tensor,
    logs_out: tl.tensor, others_out: tl.tensor, sources: tl.tensor, bounds: tl.tensor, output: tl.tensor,
    counts: tl.tensor, rows: tl.tensor, steps: tl.tensor, chunks: tl.tensor, span: tl.tensor,
    STATES: tl.constexpr, WIDTH: tl.constexpr, ROWS: tl.constexpr,
) -> None:  # fmt: skip
    """Run `weights[t] = sources[t] + B[t] @ weights[t + 1]` down each chunk from its `bounds`, into `output`.

    Without bounds it starts from zero, and `output` (rows, K) gets what the chunk's own sources pass to the one before.
    `counts` (programs, WIDTH, WIDTH) is optional; without it the weights are probabilities.
    """
    REAL: tl.constexpr = output.dtype.element_ty
    COUNT: tl.constexpr = counts is not None
    row = (tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS))[:, None]
    state = tl.arange(0, WIDTH)[None, :]
    cell = (row < rows) & (state < STATES)
    sequence, first, length = _locate(row, row < rows, lengths, chunks, span)
    if bounds is None:
        weights = tl.zeros((ROWS, WIDTH), REAL)
    else:
        weights = tl.load(bounds + (row + sequence + 1) * STATES + state, cell, 0.0).to(REAL)
    mass = tl.sum(weights, 1)[:, None]
    depth, depth_out = _most_neighbours(logs, STATES, WIDTH), _most_neighbours(logs_out, STATES, WIDTH)
    if transition is not None:
        matrix, dense = _dense_matrix(transition, STATES, WIDTH)

    flows, left = tl.zeros((WIDTH, WIDTH), tl.float64), span
    while left > 0:
        left -= 1
        t = first + left
        at, moves = (sequence * steps + t) * STATES + state, (t > 0) & (t < length)
        scores = tl.load(kept + at - STATES, cell & moves, NEVER)
        if sources is not None:
            weights += tl.load(sources + at, cell & (t < length), 0.0)
        if bounds is not None:
            # The recurrence keeps the weights' sum, which rounding would move.
            sizes = tl.abs(weights)
            weights -= sizes * _ratio(tl.sum(weights, 1)[:, None] - mass, tl.sum(sizes, 1)[:, None])
            shown = weights if COUNT else _ratio(weights, tl.sum(weights, 1)[:, None])
            tl.store(output + at, tl.where(t < length, shown, 0.0), cell & (t < steps))
        if transition is not None and dense:
            relative, _ = _relative(scores, REAL)
            ratio = _ratio(weights, _matmul(relative, matrix, WIDTH))
            earlier = relative * _matmul(ratio, tl.trans(matrix), WIDTH)
            if COUNT:
                flows += matrix * _matmul(tl.trans(relative), ratio, WIDTH)
        else:
            predicted = _sum_into(scores, logs, others, depth, STATES, WIDTH, REAL)
            earlier, flows = _sparse_back(
                scores, weights, predicted, logs_out, others_out, depth_out, flows, COUNT, STATES, WIDTH
            )
        weights = tl.where(moves, earlier, weights)
    if bounds is None:
        tl.store(output + row * STATES + state, weights, cell)
    if COUNT:
        tl.store(counts + (tl.program_id(0).to(tl.int64) * WIDTH + tl.arange(0, WIDTH)[:, None]) * WIDTH + state, flows)


@triton.jit(do_not_specialize=_SIZES)
def trace_chunks(
    pointers: tl.tensor, lengths: tl.tensor, bounds: tl.tensor, paths: tl.tensor,
    rows: tl.tensor, steps: tl.tensor, chunks: tl.tensor, span: tl.tensor, STATES: tl.constexpr, ROWS: tl.constexpr,
) -> None:  # fmt: skip
    """Follow the pointers down each chunk from its last state, which `bounds` (batch, chunks + 1) gives."""
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    sequence, first, length = _locate(row, row < rows, lengths, chunks, span)
    state, left = tl.load(bounds + row + sequence + 1, row < rows, 0), span
    while left > 0:
        left -= 1
        t = first + left
        at = sequence * steps + t
        tl.store(paths + at, tl.where(t < length, state, -1), (row < rows) & (t < steps))
        state = tl.where(t < length, tl.load(pointers + at * STATES + state, t < length, 0).to(tl.int64), state)
