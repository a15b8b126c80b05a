"""HMM scans in plain torch, on logarithms. `imunet.ops.hmm` describes the arguments, and holds the gradients.

The scans' inputs are detached, because the ONNX exporter fails on many scans that could be differentiated.
"""

import torch
from torch import Tensor

from imunet.ops.reference.scan import Tensors, scan


def within(lengths: Tensor, steps: int) -> Tensor:
    """(batch, time): whether each step is part of its sequence."""
    return torch.arange(steps, device=lengths.device) < lengths[:, None]


def _precise(x: Tensor) -> Tensor:
    """A logarithm of -1e4 keeps only three decimals in float32. Apple GPUs have nothing wider."""
    return x if x.device.type == "mps" else x.double()


def softmax_or_zeros(scores: Tensor, dim: int) -> Tensor:
    """Zeros where every score is -inf."""
    return scores.softmax(dim).masked_fill(scores.isneginf().all(dim, keepdim=True), 0)


def _with_a_step(log_likelihoods: Tensor) -> Tensor:
    """A scan needs one step, even if it is only padding."""
    return torch.nn.functional.pad(_precise(log_likelihoods), (0, 0, 0, int(log_likelihoods.shape[1] == 0)))


def joint_scores(log_likelihoods: Tensor, transition: Tensor, initial: Tensor) -> Tensor:
    """log p(state t, step t | earlier steps), (batch, time, K). NaN after a step that no state explains.

    This is the exported filter, so each operation counts. A fixed batch of one broadcasts without a reshape. Any
    other may have a `transition` for each sequence.
    """
    batch, _, states = log_likelihoods.shape
    alone = isinstance(batch, int) and batch == 1
    into = transition.detach().mT.log().contiguous()

    def step(carry: Tensors, inputs: Tensors) -> tuple[Tensors, Tensors]:
        joint = carry[0] + inputs[0]
        filtered = joint.log_softmax(1)
        return (((filtered if alone else filtered[:, None]) + into).logsumexp(-1),), (joint,)

    start = initial.reshape(states) if alone else initial.expand(batch, states)
    return scan(step, (start.detach().log().contiguous(),), (log_likelihoods.detach(),))[0]


def _forward(log_likelihoods: Tensor, transition: Tensor, initial: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """`joint_scores`, but -inf past the end or an impossible step, and each sequence's log-likelihood."""
    joint = joint_scores(_with_a_step(log_likelihoods), _precise(transition), _precise(initial))
    padding = ~within(lengths, joint.shape[1])
    ended = padding | (joint.isneginf().all(2).cumsum(1) > 0)
    joint = joint.masked_fill(ended[..., None], -torch.inf)[:, : log_likelihoods.shape[1]]
    return joint, joint.logsumexp(2).masked_fill(padding[:, : joint.shape[1]], 0).sum(1).to(log_likelihoods.dtype)


def _backward(joint: Tensor, transition: Tensor, lengths: Tensor, seed: Tensor, sources: Tensor | None) -> Tensors:
    log_transition = _precise(transition).log()
    last = torch.arange(joint.shape[1], device=joint.device) == lengths[:, None] - 1
    injected = torch.where(last[..., None], seed[:, None, None] * softmax_or_zeros(joint, 2), 0)
    if sources is not None:
        injected = injected + sources.masked_fill(~within(lengths, joint.shape[1])[..., None], 0)
    weights = torch.empty_like(joint)
    later, counts = joint.new_zeros(joint.shape[::2]), torch.zeros_like(log_transition)
    for t in reversed(range(joint.shape[1])):
        flow = softmax_or_zeros(joint[:, t, :, None] + log_transition, 1) * later[:, None]
        counts += flow.sum(0)
        weights[:, t] = later = injected[:, t] + flow.sum(2)
    return weights.to(transition.dtype), counts.to(transition.dtype)


def hmm_filter(log_likelihoods: Tensor, transition: Tensor, initial: Tensor, lengths: Tensor) -> Tensors:
    joint, total = _forward(log_likelihoods, transition, initial, lengths)
    return softmax_or_zeros(joint, 2).to(total.dtype).contiguous(), total


def hmm_smooth(log_likelihoods: Tensor, transition: Tensor, initial: Tensor, lengths: Tensor) -> Tensors:
    joint, total = _forward(log_likelihoods, transition, initial, lengths)
    return _backward(joint, transition, lengths, torch.ones_like(total), None)[0].contiguous(), total


def both_ways(log_likelihoods: Tensor, transition: Tensor, initial: Tensor, lengths: Tensor | None) -> Tensors:
    """`hmm_smooth` in the input's own precision, which exports: the filter, and the same filter run from the end."""
    batch, steps, states = log_likelihoods.shape

    def mirrored(x: Tensor) -> Tensor:
        if lengths is None:
            return x.flip(1)
        order = (lengths[:, None] - 1 - torch.arange(steps, device=x.device)).clamp(min=0)
        return x.gather(1, order[..., None].expand_as(x))

    level = log_likelihoods.amax(2, keepdim=True)  # left in, it would take the digits of the difference below
    scores = log_likelihoods - level
    transition, initial = transition.expand(batch, states, states), initial.expand(batch, states)
    pairs = (scores, mirrored(scores)), (transition, transition.mT), (initial, torch.ones_like(initial))
    joint = joint_scores(*(torch.cat(pair) for pair in pairs))  # in one scan, which costs by the step
    earlier, later = joint[:batch], mirrored(joint[batch:])
    probs = torch.where(scores > -torch.inf, earlier + (later - scores), -torch.inf).softmax(2)
    per_step = earlier.logsumexp(2) + level[..., 0]
    if lengths is not None:
        valid = within(lengths, steps)
        probs, per_step = torch.where(valid[..., None], probs, 0), torch.where(valid, per_step, 0)
    total = per_step.sum(1)
    possible = total > -torch.inf  # and not NaN, which follows a step that no state explains
    return torch.where(possible[:, None, None], probs, 0), torch.where(possible, total, -torch.inf)


def hmm_adjoint(
    log_likelihoods: Tensor, transition: Tensor, initial: Tensor, lengths: Tensor, seed: Tensor, sources: Tensor | None
) -> Tensors:
    joint, total = _forward(log_likelihoods, transition, initial, lengths)
    weights, counts = _backward(joint, transition, lengths, seed, sources)
    return weights.contiguous(), counts, total


def best_step(scores: Tensor, log_transition: Tensor) -> Tensors:
    """For each next state (batch, K): the best way there from `scores` less their maximum, and its origin."""
    level = scores.amax(1, keepdim=True).clamp(min=torch.finfo(scores.dtype).min)
    return tuple(((scores - level)[:, :, None] + log_transition).max(1))


def hmm_best_scores(log_likelihoods: Tensor, log_transition: Tensor, log_initial: Tensor) -> Tensors:
    log_transition = log_transition.detach()

    def step(carry: Tensors, inputs: Tensors) -> tuple[Tensors, Tensors]:
        scores = carry[0] + inputs[0]
        ahead, origins = best_step(scores, log_transition)
        return (ahead,), (scores, origins)

    return scan(step, (log_initial.detach().contiguous(),), (log_likelihoods.detach(),))


def best_path(log_likelihoods: Tensor, transition: Tensor, initial: Tensor, lengths: Tensor) -> Tensors:
    """`hmm_viterbi` in the input's own precision, which exports."""
    scores, origins = hmm_best_scores(log_likelihoods, transition.log(), initial.log())
    levels, best = scores.max(2)
    # A sequence's last step takes its best state, whichever state follows.
    origins = torch.where(within(lengths - 1, scores.shape[1])[..., None], origins, best[..., None])

    def step(carry: Tensors, inputs: Tensors) -> tuple[Tensors, Tensors]:
        state = inputs[0].gather(1, carry[0])
        return (state,), (state.clone(),)

    (path,) = scan(step, (lengths.new_zeros(lengths.shape[0], 1),), (origins.flip(1),))
    valid = within(lengths, scores.shape[1])
    return torch.where(valid, levels, 0).sum(1), torch.where(valid, path.flip(1)[..., 0], -1)


def hmm_viterbi(log_likelihoods: Tensor, transition: Tensor, initial: Tensor, lengths: Tensor) -> Tensors:
    log_prob, path = best_path(_with_a_step(log_likelihoods), _precise(transition), _precise(initial), lengths)
    return log_prob.to(log_likelihoods.dtype), path[:, : log_likelihoods.shape[1]].contiguous()
