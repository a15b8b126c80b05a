"""HMM scans on a GPU, parallel over time.

Each sequence is cut into chunks. One pass gives every chunk's transfer matrix, a tree of scans over those gives the
scores between chunks, and a second pass runs all chunks from there. The backward scan reuses the matrices. Nothing is
read back to the host, and the number of launches grows only with the logarithm of the length.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
import triton
from torch import Tensor

from imunet.ops.cuda.hmm.chunks import backward_chunks, forward_chunks, trace_chunks
from imunet.ops.cuda.hmm.tree import backward_groups, forward_groups
from imunet.ops.reference import hmm as reference

MOST_STATES = 128  # a K × K tile must fit in one program's registers
SHORTEST_SPAN = 32
FAN = 32


def chunk_span(batch: int, steps: int, states: int, width: int) -> int:
    """Steps to a chunk. Transfer matrices cost K times the work, which pays only if the batch leaves the GPU idle."""
    if steps <= 4 * SHORTEST_SPAN or batch * states * width**2 > 3_000_000:
        return steps
    return min(steps, max(SHORTEST_SPAN, triton.cdiv(batch * steps * width**2, 2**21)))


class _Scan:
    """The launches over one batch. Creating it finds the scores between the chunks."""

    def __init__(
        self, log_likelihoods: Tensor, log_transition: Tensor, log_initial: Tensor, lengths: Tensor, best: bool
    ) -> None:
        self.batch, self.steps, self.states = log_likelihoods.shape
        self.width = max(2, triton.next_power_of_2(self.states))
        self.span = chunk_span(self.batch, self.steps, self.states, self.width)
        self.chunks = triton.cdiv(self.steps, self.span)
        self.rows_together = max(16, 128 // self.width)
        self.tile = {"STATES": self.states, "WIDTH": self.width, "num_warps": max(1, self.width // 16)}
        self.log_likelihoods, self.lengths = log_likelihoods.contiguous(), lengths.clamp(0, self.steps).contiguous()
        self.log_transition, self.best = log_transition, best
        self.origins = self._neighbours(log_transition)
        may_scale = not best and log_likelihoods.dtype == torch.float32 and self.width <= 64
        self.transition = log_transition.exp().float().contiguous() if may_scale else None

        self.levels: list[tuple[Tensor, Tensor]] = []  # matrices and bounds, from the tree's root down to the chunks
        self.bounds = torch.stack([log_initial, log_initial], 1)
        if self.chunks > 1:
            matrices = self.scratch(self.chunks, self.states, self.states)
            self.forward(None, ends=matrices)
            self.bounds = self._spread_scores(matrices)

    @staticmethod
    def _neighbours(log_transition: Tensor) -> list[Tensor]:
        return [table.contiguous() for table in log_transition.sort(dim=0, descending=True)]

    def scratch(self, *shape: int, dtype: torch.dtype = torch.float64) -> Tensor:
        return self.log_likelihoods.new_empty(self.batch, *shape, dtype=dtype)

    def _over_chunks(self, kernel: Any, rows: int, *tensors: Tensor | None, **constants: Any) -> None:
        grid = (triton.cdiv(rows, self.rows_together),)
        kernel[grid](*tensors, rows, self.steps, self.chunks, self.span, ROWS=self.rows_together, **constants)

    def _over_groups(self, kernel: Any, each: int, matrices: Tensor, *tensors: Tensor | None) -> None:
        pieces = matrices.shape[1]
        groups = triton.cdiv(pieces, FAN)
        kernel[(self.batch * groups * each,)](matrices, *tensors, pieces, groups, BEST=self.best, FAN=FAN, **self.tile)

    def _spread_scores(self, matrices: Tensor) -> Tensor:
        pieces, outer = matrices.shape[1], self.bounds
        if pieces > FAN:
            products = self.scratch(triton.cdiv(pieces, FAN), self.states, self.states)
            self._over_groups(forward_groups, self.states, matrices, None, products)
            outer = self._spread_scores(products)
        bounds = self.scratch(pieces + 1, self.states)
        self._over_groups(forward_groups, 1, matrices, outer, bounds)
        self.levels.append((matrices, bounds))
        return bounds

    def spread_weights(self, last: Tensor, sources: Tensor | None = None) -> Tensor:
        """The weights between the chunks, from those of the last step (batch, K) and what each chunk adds."""
        added = [sources] if self.levels else []
        for matrices, bounds in self.levels[:0:-1]:
            total = None if sources is None else self.scratch(triton.cdiv(matrices.shape[1], FAN), self.states)
            if total is not None:
                self._over_groups(backward_groups, 1, matrices, bounds, added[0], None, total)
            added.insert(0, total)
        weights = torch.stack([last, last], 1)
        for (matrices, bounds), own in zip(self.levels, added, strict=True):
            outer, weights = weights, torch.empty_like(bounds)
            self._over_groups(backward_groups, 1, matrices, bounds, own, outer, weights)
        return weights

    def forward(self, bounds: Tensor | None, ends: Tensor | None = None, **outputs: Tensor) -> Tensor:
        """Run the chunks, filling the `outputs` that `forward_chunks` names. Gives the scores at their ends."""
        ends = self.scratch(self.chunks, self.states) if ends is None else ends
        model = self.log_likelihoods, self.lengths, self.transition, *self.origins
        per_step = map(outputs.get, ("probs", "kept", "pointers"))
        rows = ends.numel() // self.states
        self._over_chunks(forward_chunks, rows, *model, bounds, ends, *per_step, BEST=self.best, **self.tile)
        return ends

    def backward(self, seed: Tensor | None, sources: Tensor | None) -> tuple[Tensor, ...]:
        """`hmm_adjoint`, or with no seed `hmm_smooth`."""
        kept, rows = self.scratch(self.steps, self.states), self.batch * self.chunks
        final = self.forward(self.bounds, kept=kept)[:, -1]
        model = kept, self.lengths, self.transition, *self.origins, *self._neighbours(self.log_transition.T), sources
        added = None
        if sources is not None and self.chunks > 1:
            added = self.scratch(self.chunks, self.states, dtype=sources.dtype)
            self._over_chunks(backward_chunks, rows, *model, None, added, None, **self.tile)
        last = reference.softmax_or_zeros(final, 1)
        bounds = self.spread_weights(last if seed is None else last * seed[:, None], added)
        weights, programs = torch.empty_like(self.log_likelihoods), triton.cdiv(rows, self.rows_together)
        counts = None if seed is None else kept.new_empty(programs, self.width, self.width)
        self._over_chunks(backward_chunks, rows, *model, bounds, weights, counts, **self.tile)
        total = self.total(final.logsumexp(1))
        if counts is None:
            return weights, total
        return weights, counts[:, : self.states, : self.states].sum(0).to(total.dtype), total

    def trace(self, pointers: Tensor, between: Tensor) -> Tensor:
        paths = self.scratch(self.steps, dtype=torch.int64)
        tensors = pointers, self.lengths, between, paths
        self._over_chunks(trace_chunks, self.batch * self.chunks, *tensors, STATES=self.states, num_warps=1)
        return paths

    def total(self, score: Tensor) -> Tensor:
        return torch.where(self.lengths > 0, score, 0).to(self.log_likelihoods.dtype)


def _start(*model: Tensor, best: bool = False) -> _Scan:
    log_likelihoods, transition, initial, lengths = model
    return _Scan(log_likelihoods, transition.double().log(), initial.double().log(), lengths, best)


def _where_it_fits(body: Callable[..., tuple[Tensor, ...]]) -> Callable[..., tuple[Tensor, ...]]:
    """Launch on the input's own GPU. Empty inputs and very large models go to the plain body."""

    @wraps(body)
    def run(log_likelihoods: Tensor, *others: Tensor | None) -> tuple[Tensor, ...]:
        if log_likelihoods.numel() == 0 or log_likelihoods.shape[2] > MOST_STATES:
            return getattr(reference, body.__name__)(log_likelihoods, *others)
        with torch.cuda.device_of(log_likelihoods):
            return body(log_likelihoods, *others)

    return run


@_where_it_fits
def hmm_filter(*model: Tensor) -> tuple[Tensor, ...]:
    scan = _start(*model)
    probs = torch.empty_like(scan.log_likelihoods)
    return probs, scan.total(scan.forward(scan.bounds, probs=probs)[:, -1].logsumexp(1))


@_where_it_fits
def hmm_smooth(*model: Tensor) -> tuple[Tensor, ...]:
    return _start(*model).backward(None, None)


@_where_it_fits
def hmm_adjoint(
    log_likelihoods: Tensor, transition: Tensor, initial: Tensor, lengths: Tensor, seed: Tensor, sources: Tensor | None
) -> tuple[Tensor, ...]:
    scan = _start(log_likelihoods, transition, initial, lengths)
    return scan.backward(seed, None if sources is None else sources.contiguous())


@_where_it_fits
def hmm_viterbi(*model: Tensor) -> tuple[Tensor, ...]:
    scan = _start(*model, best=True)
    pointers = scan.scratch(scan.steps, scan.states, dtype=torch.uint8)
    final = scan.bounds if scan.chunks > 1 else scan.forward(scan.bounds, pointers=pointers)
    log_prob, last = final[:, -1].max(1)
    between = scan.spread_weights(torch.zeros_like(final[:, -1]).scatter_(1, last[:, None], 1))
    if scan.chunks > 1:
        # Each chunk starts from its chosen state alone. Where paths tie, the pieces might not join up otherwise.
        scan.forward(between.log(), pointers=pointers)
    return scan.total(log_prob), scan.trace(pointers, between.argmax(2))


@_where_it_fits
def hmm_best_scores(log_likelihoods: Tensor, log_transition: Tensor, log_initial: Tensor) -> tuple[Tensor, ...]:
    padded = torch.nn.functional.pad(log_likelihoods, (0, 0, 0, 1))  # one more step points back at the last
    lengths = torch.full(padded.shape[:1], padded.shape[1], device=padded.device)
    scan = _Scan(padded, log_transition.double(), log_initial.double(), lengths, best=True)
    kept, pointers = scan.scratch(*padded.shape[1:]), scan.scratch(*padded.shape[1:], dtype=torch.uint8)
    scan.forward(scan.bounds, kept=kept, pointers=pointers)
    levels = torch.nn.functional.pad(kept[:, :-2].amax(2, keepdim=True).nan_to_num(neginf=0), (0, 0, 1, 0))
    return (kept[:, :-1] - levels).to(padded.dtype), pointers[:, 1:].long()
