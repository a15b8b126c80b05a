"""Triton kernels that scan over the chunks' transfer matrices, as a tree with `FAN` pieces to a group.

`matrices` (batch, pieces, K, K) are float64 logarithms. `bounds` (batch, pieces + 1, K) holds the values between
pieces, and `outer` (batch, groups + 1, K) those between groups.
"""

import triton
import triton.language as tl

from imunet.ops.cuda.hmm.chunks import NEVER, finite

_SIZES = ["pieces", "groups"]


@triton.jit
def _paths_through(
    scores: tl.tensor, matrices: tl.tensor, piece: tl.tensor, STATES: tl.constexpr, WIDTH: tl.constexpr
) -> tl.tensor:
    state = tl.arange(0, WIDTH)
    real = (state[:, None] < STATES) & (state[None, :] < STATES)
    return scores[:, None] + tl.load(
        matrices + (piece * STATES + state[:, None]) * STATES + state[None, :], real, NEVER
    )


@triton.jit(do_not_specialize=_SIZES)
def forward_groups(
    matrices: tl.tensor, outer: tl.tensor, output: tl.tensor, pieces: tl.tensor, groups: tl.tensor,
    BEST: tl.constexpr, FAN: tl.constexpr, STATES: tl.constexpr, WIDTH: tl.constexpr,
) -> None:  # fmt: skip
    """Write a group's bounds from its `outer` ones. Without those, write one row of the group's own matrix."""
    program, state = tl.program_id(0).to(tl.int64), tl.arange(0, WIDTH)
    group = program // STATES if outer is None else program
    sequence, piece = group // groups, group % groups * FAN
    stop = tl.minimum(piece + FAN, pieces)
    if outer is None:
        scores = tl.where(state == program % STATES, 0.0, NEVER).to(tl.float64)
    else:
        scores = tl.load(outer + (group + sequence) * STATES + state, state < STATES, NEVER)
        if piece == 0:
            tl.store(output + sequence * (pieces + 1) * STATES + state, scores, state < STATES)
    while piece < stop:
        terms = _paths_through(scores, matrices, sequence * pieces + piece, STATES, WIDTH)
        top = tl.max(terms, 0)
        if BEST:
            scores = top + tl.sum(tl.where(terms == terms, 0.0, terms), 0)  # a maximum drops NaN
        else:
            scores = top + tl.log(tl.sum(tl.exp(terms - finite(top)[None, :]), 0))
        piece += 1
        if outer is not None:
            tl.store(output + (sequence * (pieces + 1) + piece) * STATES + state, scores, state < STATES)
    if outer is None:
        tl.store(output + program * STATES + state, scores, state < STATES)


@triton.jit(do_not_specialize=_SIZES)
def backward_groups(
    matrices: tl.tensor, bounds: tl.tensor, sources: tl.tensor, outer: tl.tensor, output: tl.tensor,
    pieces: tl.tensor, groups: tl.tensor,
    BEST: tl.constexpr, FAN: tl.constexpr, STATES: tl.constexpr, WIDTH: tl.constexpr,
) -> None:  # fmt: skip
    """Carry weights down a group from its `outer` ones, given the forward `bounds` and optional `sources` per piece.

    Without outer weights it starts from zero and writes only what leaves the group. With `BEST`, a state hands all its
    weight to its best origin.
    """
    group, state = tl.program_id(0).to(tl.int64), tl.arange(0, WIDTH)
    sequence, first = group // groups, group % groups * FAN
    piece = tl.minimum(first + FAN, pieces)
    if outer is None:
        weights = tl.zeros((WIDTH,), tl.float64)
    else:
        weights = tl.load(outer + (group + sequence + 1) * STATES + state, state < STATES, 0.0)
        if piece == pieces:
            tl.store(output + (sequence * (pieces + 1) + piece) * STATES + state, weights, state < STATES)
    while piece > first:
        piece -= 1
        at = (sequence * (pieces + 1) + piece) * STATES + state
        terms = _paths_through(
            tl.load(bounds + at, state < STATES, NEVER), matrices, sequence * pieces + piece, STATES, WIDTH
        )
        top = finite(tl.max(terms, 0))[None, :]
        if BEST:
            shares = (state[:, None] == tl.min(tl.where(terms == top, state[:, None], WIDTH), 0)[None, :]).to(
                tl.float64
            )
        else:
            shares = tl.exp(terms - top)
            shares /= tl.maximum(tl.sum(shares, 0), 1.0)[None, :]  # the sum is 0 or at least 1
        weights = tl.sum(shares * weights[None, :], 1)
        if sources is not None:
            weights += tl.load(sources + (sequence * pieces + piece) * STATES + state, state < STATES, 0.0).to(
                tl.float64
            )
        if outer is not None:
            tl.store(output + at, weights, state < STATES)
    if outer is None:
        tl.store(output + group * STATES + state, weights, state < STATES)
