"""The HMM primitives, and their gradients in terms of each other.

All take `log_likelihoods` (batch, time, K), `transition` (K, K) and `initial` (batch, K) in one float dtype, and
int64 `lengths` (batch,) from 0 to time.

- `hmm_filter` and `hmm_smooth` give probabilities (batch, time, K) and log-likelihoods (batch,).
- `hmm_viterbi` gives log-probabilities (batch,) and their paths (batch, time).
- `hmm_adjoint` also takes `seed` (batch,) and optional `sources` (batch, time, K). It runs the filter, and then
  `weights[t] = sources[t] + B[t] @ weights[t + 1]` in reverse, where `B[t][i, j]` is p(state t = i | state t+1 = j,
  steps up to t), and the last step adds `seed` times its filtered probabilities. It gives the weights, the sum of
  `B[t][i, j] * weights[t + 1][j]` over batch and time (K, K), and the log-likelihoods. With a seed of 1 and no
  sources, those are the smoothed probabilities and the expected transition counts. B is stochastic, so nothing grows.
  Sources must sum to 0 over the states and be 0 on impossible ones, as a gradient through a softmax is.

`hmm_best_scores` is Viterbi's forward half, for streams. It takes the logarithms of `transition` and `initial`, and no
lengths. It gives the score of the best path into each state, less the best score of the step before (batch, time, K),
and for each state at step t + 1 the best state at t to come from (batch, time, K). It has no gradient.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from imunet.ops.library import define
from imunet.ops.reference import hmm as reference

_MODEL = "Tensor log_likelihoods, Tensor transition, Tensor initial, Tensor lengths"
Gradients = tuple[Tensor | None, ...]


def _fake_posterior(log_likelihoods: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return log_likelihoods.new_empty(log_likelihoods.shape), log_likelihoods.new_empty(log_likelihoods.shape[:1])


def _fake_adjoint(log_likelihoods: Tensor, transition: Tensor, *_: Any) -> tuple[Tensor, Tensor, Tensor]:
    weights, total = _fake_posterior(log_likelihoods)
    return weights, transition.new_empty(transition.shape), total


def _fake_viterbi(log_likelihoods: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    shape = log_likelihoods.shape
    return log_likelihoods.new_empty(shape[:1]), log_likelihoods.new_empty(shape[:2], dtype=torch.int64)


def _fake_best_scores(log_likelihoods: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    shape = log_likelihoods.shape
    return log_likelihoods.new_empty(shape), log_likelihoods.new_empty(shape, dtype=torch.int64)


def _save(ctx: Any, inputs: tuple[Tensor, ...], output: tuple[Tensor, ...]) -> None:
    ctx.set_materialize_grads(False)  # a loss on the log-likelihood alone then needs no sources
    ctx.save_for_backward(*inputs, *output)


def _from_logarithm(gradient: Tensor, probabilities: Tensor) -> Tensor:
    """A gradient by log(p) as one by p. What is forbidden gets none, so that it stays forbidden."""
    limit = torch.finfo(gradient.dtype).max
    allowed = probabilities > 0
    divisor = torch.where(allowed, probabilities, 1)  # even an unused quotient by 0 would spoil second derivatives
    return torch.where(allowed, gradient / divisor, 0).clamp(-limit, limit)


def _gradients(by_scores: Tensor, counts: Tensor, weights: Tensor, transition: Tensor, initial: Tensor) -> Gradients:
    first = weights[:, :1].sum(1)  # zeros if there are no steps
    return by_scores, _from_logarithm(counts, transition), _from_logarithm(first, initial), None


def _through_softmax(probs: Tensor, gradient: Tensor | None) -> Tensor | None:
    """The gradient by the scores that `probs` normalises."""
    if gradient is None:
        return None
    weighted = torch.where(probs > 0, probs * gradient, 0)  # the gradient of log(probs) is infinite at 0
    return weighted - probs * weighted.sum(2, keepdim=True)


def _seed(gradient: Tensor | None, initial: Tensor) -> Tensor:
    return initial.new_zeros(initial.shape[0]) if gradient is None else gradient


def _filter_backward(ctx: Any, grad_probs: Tensor | None, grad_total: Tensor | None) -> Gradients:
    log_likelihoods, transition, initial, lengths, probs, _ = ctx.saved_tensors
    sources = _through_softmax(probs, grad_probs)
    weights, counts, _ = hmm_adjoint(log_likelihoods, transition, initial, lengths, _seed(grad_total, initial), sources)
    return _gradients(weights, counts, weights, transition, initial)


def _smooth_backward(ctx: Any, grad_probs: Tensor | None, grad_total: Tensor | None) -> Gradients:
    """A smoothed score is the filter's plus that of the same filter run from the end, so each takes one adjoint."""
    log_likelihoods, transition, initial, lengths, probs, _ = ctx.saved_tensors
    sources = _through_softmax(probs, grad_probs)
    weights, counts, _ = hmm_adjoint(log_likelihoods, transition, initial, lengths, _seed(grad_total, initial), sources)
    if sources is None:
        return _gradients(weights, counts, weights, transition, initial)

    steps = torch.arange(probs.shape[1], device=probs.device)
    order = torch.where(steps < lengths[:, None], lengths[:, None] - 1 - steps, steps)[..., None].expand_as(probs)
    mirrored, mirrored_counts, _ = hmm_adjoint(
        log_likelihoods.gather(1, order),
        transition.T,
        torch.ones_like(initial),
        lengths,
        _seed(None, initial),
        sources.gather(1, order),
    )
    both = weights + mirrored.gather(1, order) - sources  # each filter counted the step's own likelihood
    return _gradients(both, counts + mirrored_counts.T, weights, transition, initial)


def count_transitions(paths: Tensor, weights: Tensor, states: int) -> Tensor:
    """(K, K) sums of `weights` (batch,) over the steps of `paths` (batch, time). Steps to or from -1 are left out."""
    origin, target = paths[:, :-1], paths[:, 1:]
    known = (origin >= 0) & (target >= 0)
    pairs = ((origin * states + target) * known).flatten()
    return weights.new_zeros(states * states).index_add(0, pairs, (weights[:, None] * known).flatten()).view(states, -1)


def _viterbi_backward(ctx: Any, grad_log_prob: Tensor | None, grad_path: None) -> Gradients:
    _, transition, initial, _, _, path = ctx.saved_tensors
    states, seed = transition.shape[0], _seed(grad_log_prob, initial)
    weights = (path[..., None] == torch.arange(states, device=path.device)) * seed[:, None, None]
    return _gradients(weights, count_transitions(path, seed, states), weights, transition, initial)


_define = partial(
    define, refusal="the HMM scans have no second derivative and no forward mode: use backward, grad or jacrev"
)
hmm_filter = _define(
    f"hmm_filter({_MODEL}) -> (Tensor, Tensor)", reference.hmm_filter, _fake_posterior, _filter_backward, _save
)
hmm_smooth = _define(
    f"hmm_smooth({_MODEL}) -> (Tensor, Tensor)", reference.hmm_smooth, _fake_posterior, _smooth_backward, _save
)
hmm_viterbi = _define(
    f"hmm_viterbi({_MODEL}) -> (Tensor, Tensor)", reference.hmm_viterbi, _fake_viterbi, _viterbi_backward, _save
)
hmm_best_scores = _define(
    "hmm_best_scores(Tensor log_likelihoods, Tensor log_transition, Tensor log_initial) -> (Tensor, Tensor)",
    reference.hmm_best_scores,
    _fake_best_scores,
)
hmm_adjoint = _define(
    f"hmm_adjoint({_MODEL}, Tensor seed, Tensor? sources) -> (Tensor, Tensor, Tensor)",
    reference.hmm_adjoint,
    _fake_adjoint,
)
