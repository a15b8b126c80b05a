"""HMM scans in plain torch, on logarithms. `imunet.ops.hmm` describes the arguments."""

import torch
from torch import Tensor

from imunet.ops.reference.scan import Tensors, scan


def within(lengths: Tensor, steps: int) -> Tensor:
    """(batch, time): whether each step is part of its sequence."""
    return torch.arange(steps, device=lengths.device) < lengths[:, None]


def _precise(x: Tensor) -> Tensor:
    """A logarithm of -1e4 keeps only three decimals in float32. Apple GPUs have nothing wider."""
    return x if x.device.type == "mps" else x.double()


def _softmax(scores: Tensor, dim: int) -> Tensor:
    """Zeros where every score is -inf."""
    return scores.softmax(dim).masked_fill(scores.isneginf().all(dim, keepdim=True), 0)


def _without_level(scores: Tensor, level: Tensor) -> Tensor:
    return scores - level.masked_fill(level.isneginf(), 0)


def _forward(log_likelihoods: Tensor, transition: Tensor, initial: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """log p(state t, step t | earlier steps), -inf past the end, and each sequence's log-likelihood."""
    log_transition = _precise(transition).log()

    def step(carry: Tensors, inputs: Tensors) -> tuple[Tensors, Tensors]:
        joint = carry[0] + inputs[0]
        filtered = _without_level(joint, joint.logsumexp(1, keepdim=True))
        return ((filtered[:, :, None] + log_transition).logsumexp(1),), (joint,)

    (joint,) = scan(step, (_precise(initial).log(),), (_precise(log_likelihoods),))
    padding = ~within(lengths, joint.shape[1])
    joint = joint.masked_fill(padding[..., None], -torch.inf)
    return joint, joint.logsumexp(2).masked_fill(padding, 0).sum(1).to(log_likelihoods.dtype)


def _backward(joint: Tensor, transition: Tensor, lengths: Tensor, seed: Tensor, sources: Tensor | None) -> Tensors:
    log_transition = _precise(transition).log()
    last = torch.arange(joint.shape[1], device=joint.device) == lengths[:, None] - 1
    injected = torch.where(last[..., None], seed[:, None, None] * _softmax(joint, 2), 0)
    if sources is not None:
        injected = injected + sources.masked_fill(~within(lengths, joint.shape[1])[..., None], 0)
    weights = torch.empty_like(joint)
    later, counts = torch.zeros_like(joint[:, 0]), torch.zeros_like(log_transition)
    for t in reversed(range(joint.shape[1])):
        flow = _softmax(joint[:, t, :, None] + log_transition, 1) * later[:, None]
        counts += flow.sum(0)
        weights[:, t] = later = injected[:, t] + flow.sum(2)
    return weights.to(transition.dtype), counts.to(transition.dtype)


def hmm_filter(log_likelihoods: Tensor, transition: Tensor, initial: Tensor, lengths: Tensor) -> Tensors:
    joint, total = _forward(log_likelihoods, transition, initial, lengths)
    return _softmax(joint, 2).to(total.dtype).contiguous(), total


def hmm_smooth(log_likelihoods: Tensor, transition: Tensor, initial: Tensor, lengths: Tensor) -> Tensors:
    joint, total = _forward(log_likelihoods, transition, initial, lengths)
    return _backward(joint, transition, lengths, torch.ones_like(total), None)[0].contiguous(), total


def hmm_adjoint(
    log_likelihoods: Tensor, transition: Tensor, initial: Tensor, lengths: Tensor, seed: Tensor, sources: Tensor | None
) -> Tensors:
    joint, total = _forward(log_likelihoods, transition, initial, lengths)
    weights, counts = _backward(joint, transition, lengths, seed, sources)
    return weights.contiguous(), counts, total


def hmm_viterbi(log_likelihoods: Tensor, transition: Tensor, initial: Tensor, lengths: Tensor) -> Tensors:
    valid = within(lengths, log_likelihoods.shape[1])
    path, log_prob = best_path(_precise(log_likelihoods), _precise(transition), _precise(initial), valid)
    return path.contiguous(), log_prob.to(log_likelihoods.dtype)


def best_scores(log_likelihoods: Tensor, log_transition: Tensor, log_initial: Tensor) -> Tensors:
    """The max-product scan.

    Gives the score of the best path into each state (batch, time, K), less the best score of the step before, and
    the best state at step t to come from for each state at step t + 1 (batch, time, K).
    """

    def step(carry: Tensors, inputs: Tensors) -> tuple[Tensors, Tensors]:
        scores = carry[0] + inputs[0]
        level = scores.amax(1, keepdim=True).clamp(min=torch.finfo(scores.dtype).min)
        ahead, origins = ((scores - level)[:, :, None] + log_transition).max(1)
        return (ahead,), (scores, origins)

    return scan(step, (log_initial,), (log_likelihoods,))


def best_path(log_likelihoods: Tensor, transition: Tensor, initial: Tensor, valid: Tensor) -> Tensors:
    """Viterbi's path (batch, time) and its log-probability, in operators that export. `valid` is (batch, time)."""
    scores, origins = best_scores(log_likelihoods, transition.log(), initial.log())
    levels, best = scores.max(2)
    # A sequence's last step takes its best state, whichever state follows.
    followed = torch.cat([valid, torch.zeros_like(valid[:, :1])], 1)[:, 1:]
    origins = torch.where(followed[..., None], origins, best[..., None])

    def step(carry: Tensors, inputs: Tensors) -> tuple[Tensors, Tensors]:
        state = inputs[0].gather(1, carry[0])
        return (state,), (state.clone(),)

    (path,) = scan(step, (torch.zeros_like(origins[:, 0, :1]),), (origins.flip(1),))
    return path.flip(1)[..., 0].masked_fill(~valid, -1), levels.masked_fill(~valid, 0).sum(1)
