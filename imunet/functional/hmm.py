"""Inference in a hidden Markov model, from per-step log-likelihoods."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from imunet.ops import hmm as ops

Lengths = Tensor | Sequence[int] | None


class HMMPosterior(NamedTuple):
    probs: Tensor
    """(batch, time, K), 0 past a sequence's length."""
    log_likelihood: Tensor
    """(batch,): log p(all steps), in nats."""


class ViterbiPath(NamedTuple):
    path: Tensor
    """(batch, time) int64 states, -1 past a sequence's length."""
    log_prob: Tensor
    """(batch,): log p(path, all steps), in nats."""


def _prepare(log_likelihoods: Tensor, transition: Tensor, initial: Tensor, lengths: Lengths) -> tuple[Tensor, ...]:
    batch, steps, states = log_likelihoods.shape
    dtype, device = torch.promote_types(log_likelihoods.dtype, torch.float32), log_likelihoods.device
    lengths = torch.full((batch,), steps, device=device) if lengths is None else torch.as_tensor(lengths, device=device)
    return log_likelihoods.to(dtype), transition.to(dtype), initial.to(dtype).expand(batch, states), lengths.long()


def hmm_filter(log_likelihoods: Tensor, transition: Tensor, initial: Tensor, lengths: Lengths = None) -> HMMPosterior:
    """p(state t | steps up to t)."""
    return HMMPosterior(*ops.hmm_filter(*_prepare(log_likelihoods, transition, initial, lengths)))


def hmm_smooth(log_likelihoods: Tensor, transition: Tensor, initial: Tensor, lengths: Lengths = None) -> HMMPosterior:
    """p(state t | all steps)."""
    return HMMPosterior(*ops.hmm_smooth(*_prepare(log_likelihoods, transition, initial, lengths)))


def viterbi(log_likelihoods: Tensor, transition: Tensor, initial: Tensor, lengths: Lengths = None) -> ViterbiPath:
    """The most probable sequence of states."""
    return ViterbiPath(*ops.hmm_viterbi(*_prepare(log_likelihoods, transition, initial, lengths)))
