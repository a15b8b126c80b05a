"""The public functions against enumeration, the float64 reference and a peer."""

import itertools
import math

import pytest
import torch
from torch.testing import assert_close

from imunet.functional import fixed_lag_viterbi, hmm_expectations, hmm_filter, hmm_smooth, viterbi
from imunet.ops.cpu.hmm import scans as cpu
from imunet.ops.reference import hmm as reference

FUNCTIONS = [hmm_filter, hmm_smooth, viterbi]
REFERENCES = {
    hmm_filter: reference.hmm_filter,
    hmm_smooth: reference.hmm_smooth,
    viterbi: lambda *model: reference.hmm_viterbi(*model)[::-1],
}


def path_scores(paths, log_likelihoods, transition, initial):
    """log p(path, steps) for paths (count, time) through one sequence, with finite gradients at zeros."""

    def log(p):
        return torch.where(p > 0, p, 1).log().masked_fill(p == 0, -math.inf)

    emitted = log_likelihoods[torch.arange(paths.shape[1]), paths].sum(1)
    return log(initial)[paths[:, 0]] + log(transition)[paths[:, :-1], paths[:, 1:]].sum(1) + emitted


def enumerate_paths(log_likelihoods, transition, initial):
    paths = torch.tensor(list(itertools.product(range(len(initial)), repeat=len(log_likelihoods))))
    return paths, path_scores(paths, log_likelihoods, transition, initial)


def brute_smooth(log_likelihoods, transition, initial):
    paths, scores = enumerate_paths(log_likelihoods, transition, initial)
    visits = torch.nn.functional.one_hot(paths, len(initial))
    return (scores.softmax(0)[:, None, None] * visits).sum(0), scores.logsumexp(0)


def brute_filter(log_likelihoods, transition, initial):
    prefixes = [brute_smooth(log_likelihoods[: t + 1], transition, initial) for t in range(len(log_likelihoods))]
    return torch.stack([probs[-1] for probs, _ in prefixes]), prefixes[-1][1]


def brute_viterbi(log_likelihoods, transition, initial):
    paths, scores = enumerate_paths(log_likelihoods, transition, initial)
    return paths[scores.argmax()], scores.max()


BRUTE = {hmm_filter: brute_filter, hmm_smooth: brute_smooth, viterbi: brute_viterbi}


def loss_gradients(result, inputs):
    per_step, total = result
    weights = torch.arange(per_step.numel()).sin().view(per_step.shape)
    loss = total.sum() + ((per_step * weights).sum() if per_step.is_floating_point() else 0)
    return torch.autograd.grad(loss, inputs)


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize(("shape", "spread"), [("dense", 2), ("dense", 400), ("ring", 2), ("chain", 400)])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-10), (torch.float32, 2e-5)])
def test_values_and_gradients_match_enumeration(draw, function, shape, spread, dtype, tolerance):
    model = [x.requires_grad_() for x in draw(1, 6, 3, shape, spread, dtype)]
    result = function(*model)
    expected = BRUTE[function](model[0][0].double(), model[1].double(), model[2][0].double())
    ours = [*(x[0] for x in result), *loss_gradients(result, model)]
    assert_close(ours, [*expected, *loss_gradients(expected, model)], atol=tolerance, rtol=tolerance, check_dtype=False)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_the_reference_matches_enumeration(draw, function):
    log_likelihoods, transition, initial = draw(2, 6, 3, "ring", 5)
    per_step, total = REFERENCES[function](log_likelihoods, transition, initial, torch.tensor([6, 4]))
    assert_close((per_step[1, :4], total[1]), BRUTE[function](log_likelihoods[1, :4], transition, initial[1]))


@pytest.mark.parametrize("function", [hmm_filter, hmm_smooth])
def test_gradcheck_with_ragged_lengths(draw, function):
    model = [x.requires_grad_() for x in draw(3, 4, 3)]
    assert torch.autograd.gradcheck(lambda *model: tuple(function(*model, [4, 2, 0])), model)


@pytest.mark.parametrize(
    ("states", "shape", "dtype"),
    [
        (1, "dense", torch.float32),
        (4, "dense", torch.float32),
        (7, "chain", torch.float32),
        (11, "dense", torch.float64),
        (23, "ring", torch.float32),
    ],
)
def test_ragged_batches_of_any_width_match_the_reference(draw, monkeypatch, states, shape, dtype):
    monkeypatch.setattr(cpu, "THREADED_FROM", 0)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    log_likelihoods, transition, initial = draw(9, 150, states, shape, 2 if shape == "dense" else 40, dtype)
    lengths = torch.tensor([150, 0, 1, 2, 64, 65, 66, 129, 149])
    log_likelihoods[~reference.within(lengths, 150)] = math.nan
    model = log_likelihoods, transition, initial, lengths
    for function in FUNCTIONS:
        assert_close(tuple(function(*model)), REFERENCES[function](*model), atol=1e-5, rtol=1e-5)
    expected = reference.hmm_adjoint(*model, torch.ones(9, dtype=dtype), None)
    assert_close(tuple(hmm_expectations(*model)), expected, atol=1e-5, rtol=1e-5)


def test_ten_hours_in_float32_agree_with_hmmlearn(draw):
    peer = pytest.importorskip("hmmlearn._hmmc")
    log_likelihoods, transition, initial = draw(1, 1_800_000, 3, dtype=torch.float32)
    transition = 0.999 * torch.eye(3) + 0.001 * transition
    log_likelihoods[:, 900_000:] = torch.tensor([0.1, -3, -7])  # steady input rounds the same way at every step
    start, matrix, scores = (x.double().numpy() for x in (initial[0], transition, log_likelihoods[0]))
    likelihoods = log_likelihoods[0].double().exp().numpy()
    total, forward, scaling = peer.forward_scaling(start, matrix, likelihoods)
    smoothed = torch.from_numpy(forward * peer.backward_scaling(start, matrix, likelihoods, scaling))
    smoothed /= smoothed.sum(1, True)

    filtered = hmm_filter(log_likelihoods.requires_grad_(), transition, initial)
    assert_close(filtered.probs[0], torch.from_numpy(forward).float(), atol=1e-5, rtol=1e-4)
    assert filtered.log_likelihood.item() == pytest.approx(total, rel=1e-6)
    assert_close(hmm_smooth(log_likelihoods, transition, initial).probs[0], smoothed.float(), atol=1e-5, rtol=1e-4)
    (gradient,) = torch.autograd.grad(filtered.log_likelihood, log_likelihoods)
    assert_close(gradient[0], smoothed.float(), atol=1e-5, rtol=1e-4)
    best, path = peer.viterbi(start, matrix, scores)
    decoded = viterbi(log_likelihoods, transition, initial)
    assert decoded.log_prob.item() == pytest.approx(best, rel=1e-6)
    assert (decoded.path[0].numpy() != path).mean() < 1e-4


def test_a_state_comes_back_from_a_million_nats_down(draw):
    noise, transition, initial = draw(1, 4000, 3, "chain", dtype=torch.float32)
    log_likelihoods = noise - 500 * (1 - torch.eye(3))[[2] * 1999 + [0] * 2001]
    exact = [x.double().requires_grad_() for x in (log_likelihoods, transition, initial)]
    model = [x.requires_grad_() for x in (log_likelihoods, transition, initial)]
    result = hmm_smooth(*model)
    assert_close(tuple(result), reference.hmm_smooth(*model, torch.tensor([4000])), atol=1e-5, rtol=1e-5)
    expected = loss_gradients(hmm_smooth(*exact), exact)
    assert_close(loss_gradients(result, model), expected, atol=1e-3, rtol=1e-4, check_dtype=False)


@pytest.mark.parametrize("function", [hmm_filter, hmm_smooth])
def test_cross_entropy_on_a_sparse_model_has_finite_gradients(draw, function):
    model = [x.requires_grad_() for x in draw(4, 200, 3, "ring", 60, torch.float32)]
    probs = function(*model).probs
    gradients = torch.autograd.grad(probs[..., 0].clamp(min=1e-30).log().mean(), model)
    assert all(gradient.isfinite().all() for gradient in gradients)
    assert (gradients[1][model[1] == 0] == 0).all()


@pytest.mark.parametrize("shape", ["dense", "chain"])
def test_an_impossible_sequence_spares_the_others(draw, shape):
    log_likelihoods, transition, initial = draw(2, 6, 3, shape)
    log_likelihoods[0, 3] = -math.inf
    model = [x.requires_grad_() for x in (log_likelihoods, transition, initial)]
    for function in (hmm_filter, hmm_smooth):
        result = function(*model)
        assert_close(tuple(result), REFERENCES[function](*model, torch.tensor([6, 6])))
        assert result.log_likelihood.isneginf().tolist() == [True, False]
        assert not result.probs[0, 3:].any()
        assert all(gradient.isfinite().all() for gradient in loss_gradients(result, model))
    assert viterbi(*model).log_prob.isneginf().tolist() == [True, False]


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("shape", ["dense", "ring"])
def test_nan_is_not_hidden(draw, function, shape):
    log_likelihoods, transition, initial = draw(2, 20, 3, shape)
    log_likelihoods[0, 5, 1] = math.nan
    assert function(log_likelihoods, transition, initial)[1].isnan().tolist() == [True, False]
    transition[1, 1] = math.nan
    assert function(log_likelihoods, transition, initial)[1].isnan().all()


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize(("batch", "steps"), [(0, 4), (2, 0)])
def test_empty_input_gives_empty_output(draw, function, batch, steps):
    model = [x.requires_grad_() for x in draw(batch, steps, 3)]
    result = function(*model)
    assert result[0].shape[:2] == (batch, steps)
    assert result[1].tolist() == [0] * batch
    assert not loss_gradients(result, model)[1].any()
    assert_close(tuple(result), REFERENCES[function](*model, torch.full((batch,), steps)))


def test_a_filter_goes_on_from_its_last_probabilities(draw):
    log_likelihoods, transition, initial = draw(2, 30, 3, "ring")
    whole, head = (
        hmm_filter(log_likelihoods, transition, initial),
        hmm_filter(log_likelihoods[:, :7], transition, initial),
    )
    tail = hmm_filter(log_likelihoods[:, 7:], transition, head.probs[:, -1] @ transition)
    assert_close(torch.cat([head.probs, tail.probs], 1), whole.probs)
    assert_close(head.log_likelihood + tail.log_likelihood, whole.log_likelihood)


def test_ties_go_to_the_lowest_state():
    assert not viterbi(torch.zeros(1, 9, 3), torch.full((3, 3), 1 / 3), torch.full((3,), 1 / 3)).path.any()


def test_kernels_leave_subnormal_numbers_switched_on(draw):
    hmm_filter(*draw(1, 5, 3))
    assert (torch.tensor(1e-30) * 1e-10).item() > 0


@pytest.mark.parametrize("lag", [0, 1, 6, 13])
@pytest.mark.parametrize("chunk", [1, 7, 40])
def test_fixed_lag_viterbi_reads_the_best_path_so_far(draw, lag, chunk):
    log_likelihoods, transition, initial = draw(2, 40, 3, "ring", dtype=torch.float32)
    state, pieces = None, []
    for piece in log_likelihoods.split(chunk, 1):
        path, state = fixed_lag_viterbi(piece, transition, initial, lag, state)
        pieces.append(path)
    so_far = [viterbi(log_likelihoods[:, : t + 1], transition, initial).path[:, t - lag] for t in range(lag, 40)]
    assert_close(torch.cat(pieces, 1), torch.stack([torch.full((2,), -1)] * lag + so_far, 1))
    assert state.isfinite().all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"log_likelihoods": torch.zeros(5, 3)}, "batch, time, states"),
        ({"transition": torch.eye(4)}, r"transition must be \(3, 3\)"),
        ({"transition": torch.full((3, 3), 1 / 3).log()}, "not logarithms"),
        ({"initial": torch.ones(4, 3)}, "initial must be"),
        ({"lengths": [5]}, "2 integers"),
        ({"lengths": [5.0, 1.5]}, "2 integers"),
        ({"lengths": [6, 1]}, "from 0 to the 5 steps"),
        ({"lengths": [-1, 1]}, "from 0 to the 5 steps"),
    ],
)
def test_mistakes_are_named(change, message):
    arguments = {"log_likelihoods": torch.zeros(2, 5, 3), "transition": torch.eye(3), "initial": torch.ones(3) / 3}
    for function in FUNCTIONS:
        with pytest.raises(ValueError, match=message):
            function(**arguments | change)
