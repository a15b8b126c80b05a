"""Inference in a hidden Markov model, from per-step log-likelihoods."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from imunet.functional.inputs import Array, Lengths, as_tensor, checked_lengths, readable
from imunet.ops import hmm as ops
from imunet.ops.library import Primitive, exporting, plainly_on_cpu
from imunet.ops.reference import hmm as plain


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


def as_log_likelihoods(values: Array, like: Tensor | None = None) -> Tensor:
    """A step that is masked in every state says nothing."""
    if isinstance(values, Tensor):
        return values
    mask = np.atleast_1d(np.ma.getmask(values))
    if (mask.any(-1) != mask.all(-1)).any():
        raise ValueError("log_likelihoods must be masked in all the states of a step, or in none; -inf rules one out")
    return as_tensor("log_likelihoods", values, like, missing=0)


def checked_model(log_likelihoods: Array, transition: Array, initial: Array) -> tuple[Tensor, Tensor, Tensor]:
    """The three on the likelihoods' device and in their dtype, which is at least float32."""
    log_likelihoods = as_log_likelihoods(log_likelihoods)
    transition, initial = as_tensor("transition", transition), as_tensor("initial", initial)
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


def checked_labels(labels: Array, batch_first: Tensor, states: int, lengths: Lengths) -> Tensor:
    """int64 (batch, time) on the data's device, and -1 where masked or past the lengths."""
    labels = as_tensor("labels", labels, missing=-1)
    if labels.ndim != 2 or labels.shape != batch_first.shape[:2] or labels.is_floating_point():
        raise ValueError(f"labels must be integers (batch, time), not {labels.dtype} {tuple(labels.shape)}")
    labels = labels.to(batch_first.device, torch.int64)
    labels = labels.masked_fill(~plain.within(checked_lengths(lengths, labels), labels.shape[1]), -1)
    if not torch.compiler.is_compiling() and readable((labels < -1) | (labels >= states)).any():
        raise ValueError(f"labels must be states from 0 to {states - 1}, or -1 for unknown")
    return labels


def only_labelled_states(log_likelihoods: Tensor, labels: Array, lengths: Lengths) -> Tensor:
    """At each labelled step, rule the other states out."""
    states = log_likelihoods.shape[-1]
    known = checked_labels(labels, log_likelihoods, states, lengths)[..., None]
    others = (known >= 0) & (known != torch.arange(states, device=known.device))
    return torch.where(others, -torch.inf, log_likelihoods)


def _arguments(model: tuple[Tensor, ...], lengths: Lengths) -> tuple[Tensor, ...]:
    log_likelihoods, transition, initial = model
    initial = initial.expand(log_likelihoods.shape[0], transition.shape[0])
    return log_likelihoods, transition, initial, checked_lengths(lengths, log_likelihoods)


def _scan(op: Primitive, model: tuple[Tensor, ...], lengths: Lengths) -> tuple[Tensor, ...]:
    """The CPU's kernels need neither lengths nor a row of `initial` for each sequence, which cost a short call dear."""
    if lengths is None and plainly_on_cpu(model):
        return op.on_cpu(*model, None)
    return op(*_arguments(model, lengths))


def hmm_filter(log_likelihoods: Array, transition: Array, initial: Array, lengths: Lengths = None) -> HMMPosterior:
    """p(state t | steps up to t), and each sequence's log-likelihood. Both are differentiable.

    Args:
        log_likelihoods: (batch, time, K), log p(step t | state t) in nats. -inf rules a state out.
        transition: (from K, to K) probabilities. A zero forbids a transition, and gets a zero gradient.
        initial: (K,) or (batch, K) probabilities of the first state. To go on with the next chunk of a stream,
            pass `probs[:, -1] @ transition`.
        lengths: (batch,) steps in each sequence, or None for all. Later steps are not read.

    From a step that no state can explain, the probabilities are 0 and the log-likelihood is -inf.
    """
    model = checked_model(log_likelihoods, transition, initial)
    if not exporting():
        return HMMPosterior(*_scan(ops.hmm_filter, model, lengths))
    joint = plain.joint_scores(*model)
    probs, per_step = joint.softmax(2), joint.logsumexp(2)
    if lengths is not None:
        valid = plain.within(checked_lengths(lengths, joint), joint.shape[1])
        probs, per_step = torch.where(valid[..., None], probs, 0), torch.where(valid, per_step, 0)
    return HMMPosterior(probs, per_step.sum(1))


def hmm_smooth(log_likelihoods: Array, transition: Array, initial: Array, lengths: Lengths = None) -> HMMPosterior:
    """p(state t | all steps), and each sequence's log-likelihood. Both are differentiable.

    The arguments are those of `hmm_filter`. An impossible sequence has probabilities of 0 throughout.
    """
    model = checked_model(log_likelihoods, transition, initial)
    if not exporting():
        return HMMPosterior(*_scan(ops.hmm_smooth, model, lengths))
    return HMMPosterior(*plain.both_ways(*model, None if lengths is None else checked_lengths(lengths, model[0])))


def viterbi(log_likelihoods: Array, transition: Array, initial: Array, lengths: Lengths = None) -> ViterbiPath:
    """The most probable sequence of states, and its differentiable log-probability.

    The arguments are those of `hmm_filter`. If `log_prob` is -inf, no path is possible and `path` means nothing.
    """
    model = checked_model(log_likelihoods, transition, initial)
    if exporting():
        log_prob, path = plain.best_path(*_arguments(model, lengths))
    else:
        log_prob, path = _scan(ops.hmm_viterbi, model, lengths)
    return ViterbiPath(path, log_prob)


def hmm_conditional_log_likelihood(
    log_likelihoods: Array, transition: Array, initial: Array, labels: Array, lengths: Lengths = None
) -> Tensor:
    """log p(labels | all steps), (batch,) in nats, and differentiable. Its negative is the loss of a linear-chain CRF.

    `labels` (batch, time) holds states, and -1 where the state is unknown. The other arguments are those of
    `hmm_filter`. It is -inf for labels that no path can take.
    """
    scores, transition, initial = checked_model(log_likelihoods, transition, initial)
    # What a step's states share cancels, and left in it would take the difference's digits.
    scores = scores - scores.detach().amax(2, keepdim=True).nan_to_num(0, 0, 0)
    labelled = hmm_filter(only_labelled_states(scores, labels, lengths), transition, initial, lengths).log_likelihood
    return torch.where(labelled.isneginf(), labelled, labelled - hmm_filter(scores, transition, initial, lengths)[1])


@torch.no_grad()
def hmm_expectations(
    log_likelihoods: Array, transition: Array, initial: Array, lengths: Lengths = None
) -> HMMExpectations:
    """The E step of Baum–Welch, without gradients. The arguments are those of `hmm_filter`."""
    arguments = _arguments(checked_model(log_likelihoods, transition, initial), lengths)
    return HMMExpectations(*ops.hmm_adjoint(*arguments, arguments[0].new_ones(arguments[0].shape[0]), None))
