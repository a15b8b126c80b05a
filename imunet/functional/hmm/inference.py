"""Inference in a hidden Markov model, from per-step log-likelihoods."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from imunet.ops import hmm as ops
from imunet.ops.reference import hmm as plain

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


class HMMExpectations(NamedTuple):
    probs: Tensor
    """(batch, time, K): p(state t | all steps), 0 past a sequence's length."""
    transitions: Tensor
    """(from K, to K): the expected number of each transition, over the whole batch."""
    log_likelihood: Tensor
    """(batch,): log p(all steps), in nats."""


def checked_model(log_likelihoods: Tensor, transition: Tensor, initial: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The three on the likelihoods' device and in their dtype, which is at least float32."""
    if log_likelihoods.ndim != 3 or log_likelihoods.shape[2] == 0:
        raise ValueError(f"log_likelihoods must be (batch, time, states), not {tuple(log_likelihoods.shape)}")
    batch, _, states = log_likelihoods.shape
    if transition.shape != (states, states):
        raise ValueError(f"transition must be ({states}, {states}) for {states} states, not {tuple(transition.shape)}")
    rows = initial.shape[0] if initial.ndim == 2 else 1
    if initial.ndim > 2 or initial.shape[-1:] != (states,) or (rows != batch and rows != 1):
        raise ValueError(f"initial must be ({states},) or ({batch}, {states}), not {tuple(initial.shape)}")
    if log_likelihoods.dtype not in (torch.float32, torch.float64):
        log_likelihoods = log_likelihoods.float()
    return log_likelihoods, transition.to(log_likelihoods), initial.to(log_likelihoods)


def checked_lengths(lengths: Lengths, batch_first: Tensor) -> Tensor:
    """int64 (batch,) on the data's device. Reading values back from a GPU would stall it, so there they are clamped."""
    batch, steps = batch_first.shape[:2]
    if lengths is None:
        return torch.full((batch,), steps, device=batch_first.device)
    lengths = torch.as_tensor(lengths)
    if lengths.shape != (batch,) or (lengths.is_floating_point() and lengths.numel()):
        raise ValueError(f"lengths must be {batch} integers, not {lengths.dtype} of shape {tuple(lengths.shape)}")
    clamped = lengths.long().clamp(0, steps)
    if lengths.is_cpu and not torch.compiler.is_compiling() and not clamped.equal(lengths):
        raise ValueError(f"lengths must be from 0 to the {steps} steps given")
    return clamped.to(batch_first.device, non_blocking=lengths.is_cpu)


def _arguments(log_likelihoods: Tensor, transition: Tensor, initial: Tensor, lengths: Lengths) -> tuple[Tensor, ...]:
    log_likelihoods, transition, initial = checked_model(log_likelihoods, transition, initial)
    initial = initial.expand(log_likelihoods.shape[0], transition.shape[0])
    return log_likelihoods, transition, initial, checked_lengths(lengths, log_likelihoods)


def hmm_filter(log_likelihoods: Tensor, transition: Tensor, initial: Tensor, lengths: Lengths = None) -> HMMPosterior:
    """p(state t | steps up to t), and each sequence's log-likelihood. Both are differentiable.

    Args:
        log_likelihoods: (batch, time, K), log p(step t | state t) in nats. -inf rules a state out.
        transition: (from K, to K) probabilities. A zero forbids a transition, and gets a zero gradient.
        initial: (K,) or (batch, K) probabilities of the first state. To go on with the next chunk of a stream,
            pass `probs[:, -1] @ transition`.
        lengths: (batch,) steps in each sequence, or None for all. Later steps are not read.

    From a step that no state can explain, the probabilities are 0 and the log-likelihood is -inf.
    """
    if not torch.compiler.is_exporting():
        return HMMPosterior(*ops.hmm_filter(*_arguments(log_likelihoods, transition, initial, lengths)))
    joint = plain.joint_scores(*checked_model(log_likelihoods, transition, initial))
    probs, per_step = joint.softmax(2), joint.logsumexp(2)
    if lengths is not None:
        valid = plain.within(checked_lengths(lengths, joint), joint.shape[1])
        probs, per_step = torch.where(valid[..., None], probs, 0), torch.where(valid, per_step, 0)
    return HMMPosterior(probs, per_step.sum(1))


def hmm_smooth(log_likelihoods: Tensor, transition: Tensor, initial: Tensor, lengths: Lengths = None) -> HMMPosterior:
    """p(state t | all steps), and each sequence's log-likelihood. Both are differentiable.

    The arguments are those of `hmm_filter`. An impossible sequence has probabilities of 0 throughout.
    """
    return HMMPosterior(*ops.hmm_smooth(*_arguments(log_likelihoods, transition, initial, lengths)))


def viterbi(log_likelihoods: Tensor, transition: Tensor, initial: Tensor, lengths: Lengths = None) -> ViterbiPath:
    """The most probable sequence of states, and its differentiable log-probability.

    The arguments are those of `hmm_filter`. If `log_prob` is -inf, no path is possible and `path` means nothing.
    """
    arguments = _arguments(log_likelihoods, transition, initial, lengths)
    log_prob, path = (plain.best_path if torch.compiler.is_exporting() else ops.hmm_viterbi)(*arguments)
    return ViterbiPath(path, log_prob)


@torch.no_grad()
def hmm_expectations(
    log_likelihoods: Tensor, transition: Tensor, initial: Tensor, lengths: Lengths = None
) -> HMMExpectations:
    """The E step of Baum–Welch, without gradients. The arguments are those of `hmm_filter`."""
    arguments = _arguments(log_likelihoods, transition, initial, lengths)
    return HMMExpectations(*ops.hmm_adjoint(*arguments, arguments[0].new_ones(log_likelihoods.shape[0]), None))
