"""Conditional likelihoods, forecasts, samples, mixtures and arrays as input."""

import itertools

import numpy as np
import pytest
import torch
from scipy.stats import multivariate_normal
from torch.testing import assert_close

from imunet.functional import fixed_lag_viterbi, hmm_conditional_log_likelihood, hmm_expectations, hmm_smooth, viterbi
from imunet.nn import HMM, CategoricalEmissions, GaussianEmissions
from imunet.nn.emissions import GaussianMixtureEmissions


def every_path(log_likelihoods, transition, initial):
    """All paths (paths, time) of one sequence, and the probability of each together with the data."""
    steps, states = log_likelihoods.shape
    paths = torch.tensor(list(itertools.product(range(states), repeat=steps)))
    moves = transition[paths[:, :-1], paths[:, 1:]].prod(1)
    return paths, initial[paths[:, 0]] * moves * log_likelihoods[torch.arange(steps), paths].sum(1).exp()


def scrambled(module):
    generator = torch.Generator().manual_seed(0)
    for parameter in module.double().parameters():
        parameter.data = 0.7 * torch.randn(parameter.shape, generator=generator).double()
    return module


def test_the_conditional_likelihood_sums_the_paths_that_fit_the_labels(draw):
    scores, transition, initial = model = [x.requires_grad_() for x in draw(3, 5, 3)]
    labels, lengths = torch.tensor([[0, 2, 2, 1, 0], [-1, 1, -1, 0, 7], [-1] * 5]), [5, 4, 5]
    expected = []
    for b, n in enumerate(lengths):
        paths, probs = every_path(scores[b, :n], transition, initial[b])
        expected.append((probs[((paths == labels[b, :n]) | (labels[b, :n] < 0)).all(1)].sum() / probs.sum()).log())
    result, expected = hmm_conditional_log_likelihood(*model, labels, lengths), torch.stack(expected)
    assert_close(result, expected)
    assert_close(torch.autograd.grad(result.sum(), model), torch.autograd.grad(expected.sum(), model))


def test_the_conditional_likelihood_keeps_its_digits_and_knows_impossible_labels(draw):
    scores, transition, initial = draw(2, 500, 3, "ring")
    scores, labels = (scores - 1000).float(), torch.full((2, 500), -1)
    labels[0, 250], labels[1, 0] = 1, 2
    result = hmm_conditional_log_likelihood(scores, transition, initial, labels)
    assert result[0].item() == pytest.approx(
        hmm_smooth(scores.double(), transition, initial).probs[0, 250, 1].log().item(), abs=1e-3
    )
    assert result[1].isneginf()
    with pytest.raises(ValueError, match="labels must be states"):
        HMM(3).conditional_log_likelihood(scores, labels + 1)


def test_a_forecast_starts_at_each_sequences_own_end(draw):
    hmm, scores, lengths = scrambled(HMM(3)), draw(3, 3, 3)[0], [3, 1, 0]
    forecast = hmm.forecast(scores, 2, lengths)
    for b, n in enumerate(lengths):
        paths, probs = every_path(torch.cat([scores[b, :n], torch.zeros(2, 3)]), hmm.transition, hmm.initial)
        assert_close(forecast[b], torch.einsum("p,ptk->tk", probs / probs.sum(), torch.eye(3).double()[paths[:, n:]]))


def test_sampled_paths_and_symbols_have_the_models_frequencies():
    hmm = scrambled(HMM(3, CategoricalEmissions(3, 4), allowed=1 - np.eye(3)))
    states, symbols = hmm.sample(3, 40_000, seed=0)
    _, probs = every_path(torch.zeros(3, 3), hmm.transition, hmm.initial)
    shares = (states @ torch.tensor([9, 3, 1])).bincount(minlength=27).double() / len(states)
    assert_close(shares, probs, atol=0.007, rtol=0)
    assert not shares[probs == 0].any()
    counts = (4 * states + symbols).flatten().bincount().view(3, 4).double()
    assert_close(counts / counts.sum(1, True), hmm.emissions.probs, atol=0.01, rtol=0)
    assert_close(hmm.sample(5, seed=1), hmm.sample(5, seed=1))


@pytest.mark.parametrize("covariance", ["diagonal", "full"])
def test_a_mixtures_density_samples_and_em_step(covariance):
    mixture = scrambled(GaussianMixtureEmissions(2, 2, 3, covariance)).requires_grad_(False)
    means, spreads, weights = mixture.components.means.clone(), mixture.components.covariances, mixture.weights
    spreads = spreads if covariance == "full" else spreads.diag_embed()
    x = mixture.sample(torch.ones(1, 40_000, dtype=torch.int64), seed=0)
    centre = weights[1] @ means[3:]
    spread = torch.einsum("c,cij->ij", weights[1], spreads[3:] + means[3:, None] * means[3:, :, None]) - centre.outer(
        centre
    )
    assert_close((x[0].mean(0), x[0].T.cov()), (centre, spread), atol=0.03 * spread.max().item(), rtol=0)

    x = x[:, :200]
    parts = np.stack(
        [multivariate_normal(*pair).pdf(x[0]) for pair in zip(means.numpy(), spreads.numpy(), strict=True)], 1
    )
    parts = torch.from_numpy(parts).view(200, 2, 3) * weights
    assert_close(mixture(x)[0], parts.sum(2).log())
    posterior = x.softmax(2)
    shares = posterior[0, :, :, None] * parts / parts.sum(2, True)
    mixture.maximize(mixture.statistics(x, posterior), 0)
    assert_close(mixture.weights, shares.sum(0) / shares.sum((0, 2))[:, None])
    assert_close(mixture.components.means, shares.flatten(1).T @ x[0] / shares.sum(0).view(6, 1))


@pytest.mark.parametrize(("labelled", "modes"), [(0.05, [[0.0, 8], [4, 12]]), (0.0, [[0.0, 4], [12, 16]])])
def test_em_finds_the_modes_of_a_mixture(labelled, modes):
    torch.manual_seed(0)
    states, modes = (torch.arange(1500) // 50 % 2)[None], torch.tensor(modes)
    x = (modes[states, torch.randint(2, states.shape)] + 0.5 * torch.randn(states.shape))[..., None]
    x[0, 100:103] = torch.nan
    hmm = HMM(2, GaussianMixtureEmissions(2, 1, 2))
    hmm.fit(x, labels=states.masked_fill(torch.rand(states.shape) >= labelled, -1))
    found = hmm.emissions.components.means.view(2, 2).sort(1).values
    assert_close(found if labelled else found.sort(0).values, modes, atol=0.1, rtol=0)


def test_arrays_and_masked_arrays_stand_for_tensors(draw):
    scores, *model = draw(2, 30, 3)
    gaps, arrays = scores[..., 0] > 1.5, [x.numpy() for x in model]
    masked = np.ma.array(scores.numpy(), mask=gaps[..., None].expand_as(scores))
    for function in hmm_smooth, viterbi, hmm_expectations, lambda *x: fixed_lag_viterbi(*x, 2):
        assert_close(function(masked, *arrays), function(scores.masked_fill(gaps[..., None], 0), *model))
    with pytest.raises(ValueError, match="all the states of a step"):
        viterbi(np.ma.masked_less(scores.numpy(), 0), *arrays)

    symbols, labels = np.ma.array(scores.argmax(2).numpy().astype("u1"), mask=gaps), scores.argmin(2)
    for emissions, array, tensor in [
        (lambda: CategoricalEmissions(3, 3), symbols, scores.argmax(2).masked_fill(gaps, -1)),
        (lambda: GaussianEmissions(3, 3), masked, scores.masked_fill(gaps[..., None], torch.nan)),
    ]:
        results = []
        for x, known in (array, np.ma.array(labels.numpy(), mask=~gaps)), (tensor, labels.masked_fill(~gaps, -1)):
            torch.manual_seed(0)
            hmm = HMM(3, emissions()).fit_labels(known)
            history = hmm.fit(x, np.array([30, 20]), known, iterations=2)
            results.append([history, hmm.smooth(x), hmm.forecast(x, 2), hmm.conditional_log_likelihood(x, known)])
        assert_close(*results)


@pytest.mark.parametrize("symbolic", [False, True])
def test_each_sequences_own_gradient_by_vmap(symbolic):
    emissions = CategoricalEmissions(3, 4) if symbolic else GaussianMixtureEmissions(3, 2, 2, "full")
    hmm, lengths = scrambled(HMM(3, emissions)), torch.tensor([6, 4])
    x, parameters = hmm.sample(6, 2, seed=0).observations, dict(hmm.named_parameters())

    def total(parameters, x, length):
        return torch.func.functional_call(hmm, parameters, (x[None], length[None])).log_likelihood[0]

    gradients = torch.func.vmap(torch.func.grad(total), (None, 0, 0))(parameters, x, lengths)
    for b in range(2):
        expected = torch.autograd.grad(hmm(x, lengths).log_likelihood[b], list(parameters.values()))
        assert_close(tuple(gradient[b] for gradient in gradients.values()), expected)
