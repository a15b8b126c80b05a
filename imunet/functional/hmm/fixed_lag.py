"""Viterbi for a stream: each step is decided a fixed number of steps later."""

from typing import NamedTuple

import torch
from torch import Tensor

from imunet.functional.hmm.inference import checked_model
from imunet.functional.inputs import Array, as_tensor
from imunet.ops import hmm as ops
from imunet.ops.library import exporting
from imunet.ops.reference import hmm as plain

_RULED_OUT = -1e30  # stands for -inf in the carried state, which hosts may store as JSON


class FixedLagPath(NamedTuple):
    path: Tensor
    """(batch, time) int64: at t, state t - lag of the best path up to t. -1 for a stream's first `lag` steps."""
    state: Tensor
    """(batch, lag + 2, K), to pass with the next chunk."""


def _trace_back(origins: Tensor, states: Tensor, lag: int) -> Tensor:
    """Follow `origins` (batch, lag + time, K) back from `states` (batch, time, 1), in strides that double."""
    steps, remaining, stride = states.shape[1], lag, 1
    while remaining:
        if remaining & stride:
            remaining -= stride
            states = origins[:, remaining : remaining + steps].gather(2, states)
        if remaining:
            origins = origins[:, :-stride].gather(2, origins[:, stride:])
            stride *= 2
    return states[..., 0]


@torch.no_grad()
def fixed_lag_viterbi(
    log_likelihoods: Array, transition: Array, initial: Array, lag: int, state: Array | None = None
) -> FixedLagPath:
    """Decode a chunk of a stream, `lag` steps behind it. How the stream is cut into chunks does not matter.

    Args:
        log_likelihoods: (batch, time, K) in nats, with at least one step.
        transition: (from K, to K) probabilities.
        initial: (K,) or (batch, K) probabilities of the stream's first state.
        lag: how many later steps each decision sees.
        state: from the chunk before. None, or zeros of shape (batch, lag + 2, K), starts a stream.

    Each step is read from a different best path, so with a short lag two neighbours can form a forbidden transition.
    """
    log_likelihoods, transition, initial = checked_model(log_likelihoods, transition, initial)
    batch, steps, states = log_likelihoods.shape
    if lag < 0 or steps == 0:
        raise ValueError(f"lag must be 0 or more and a chunk at least one step, not {lag} and {steps}")
    state = log_likelihoods.new_zeros(batch, lag + 2, states) if state is None else as_tensor("state", state)
    state = state.to(log_likelihoods)
    if state.shape != (batch, lag + 2, states):
        raise ValueError(f"state must be ({batch}, {lag + 2}, {states}) at a lag of {lag}, not {tuple(state.shape)}")

    # The state holds the next step's scores, then the last steps' origins. Those count from 1; 0 is before the start.
    log_transition = transition.log()
    start = torch.where(state[:, -1] > 0, state[:, 0], initial.log())
    scan = plain.hmm_best_scores if exporting() else ops.hmm_best_scores
    scores, origins = scan(log_likelihoods, log_transition, start)
    origins = torch.cat([state[:, 1:].long(), origins + 1], 1)
    from_start = torch.nn.functional.pad(origins[:, 1:], (1, 0))
    path = _trace_back(from_start, scores.argmax(2, keepdim=True) + 1, lag) - 1
    ahead = plain.best_step(scores[:, -1], log_transition)[0].clamp(min=_RULED_OUT)
    return FixedLagPath(path, torch.cat([ahead[:, None], origins[:, steps:].to(ahead.dtype)], 1))
