import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from imunet.nn import HMM, CategoricalEmissions, GaussianEmissions

TRANSITION = torch.tensor([[0.9, 0.1, 0], [0, 0.8, 0.2], [0.05, 0, 0.95]])
MEANS = torch.tensor([[0.0, 9.8], [0.3, 9.8], [0.0, 10.2]])


@pytest.fixture
def data():
    """Paths (6, 400) and observations (6, 400, 2) from the model above."""
    torch.manual_seed(0)
    states = [torch.zeros(6, dtype=torch.int64)]
    for _ in range(399):
        states.append(TRANSITION[states[-1]].multinomial(1)[:, 0])
    paths = torch.stack(states, 1)
    return paths, MEANS[paths] + torch.randn(6, 400, 2) @ torch.tensor([[0.06, 0.03], [0, 0.05]])


def peer_like(hmm, kind, **options):
    peer = kind(3, init_params="", n_iter=3, tol=-math.inf, **options)
    peer.startprob_, peer.transmat_ = hmm.initial.detach().numpy(), hmm.transition.detach().numpy()
    return peer


def assert_fits_alike(hmm, peer, x, rows):
    lengths = [400, 300, 1, 57, 400, 399]
    history = hmm.fit(x, lengths, iterations=3, tolerance=0, pseudo_count=0)
    peer.fit(np.concatenate([row[:length] for row, length in zip(rows.numpy(), lengths, strict=True)]), lengths)
    assert history == pytest.approx(list(peer.monitor_.history), rel=1e-8)
    assert_close((hmm.initial, hmm.transition), (torch.tensor(peer.startprob_), torch.tensor(peer.transmat_)))


@pytest.mark.parametrize("covariance", ["diagonal", "full"])
def test_gaussian_baum_welch_matches_hmmlearn(data, covariance):
    kind = pytest.importorskip("hmmlearn.hmm").GaussianHMM
    covariances = (torch.eye(2).repeat(3, 1, 1) + 0.3 if covariance == "full" else torch.ones(3, 2)).double() / 20
    hmm = HMM(3, GaussianEmissions(3, 2, covariance), TRANSITION > 0).double()
    hmm.emissions.assign(MEANS + 0.1, covariances)
    peer = peer_like(hmm, kind, covariance_type=covariance[:4], covars_prior=0, covars_weight=0)
    peer.means_, peer.covars_ = hmm.emissions.means.detach().numpy().copy(), covariances.numpy()
    assert_fits_alike(hmm, peer, data[1].double(), data[1].double())
    ours = hmm.emissions.covariances
    assert_close(hmm.emissions.means, torch.tensor(peer.means_))
    assert_close(ours if covariance == "full" else ours.diag_embed(), torch.tensor(peer.covars_))


def test_categorical_baum_welch_matches_hmmlearn(data):
    kind = pytest.importorskip("hmmlearn.hmm").CategoricalHMM
    symbols = data[0] + torch.randint(2, data[0].shape)
    hmm = HMM(3, CategoricalEmissions(3, 4)).double()
    peer = peer_like(hmm, kind)
    peer.emissionprob_ = hmm.emissions.probs.detach().numpy()
    symbols[2, 1:] = 99  # padding
    assert_fits_alike(hmm, peer, symbols, symbols[..., None])
    assert_close(hmm.emissions.probs, torch.tensor(peer.emissionprob_))


@pytest.mark.parametrize("unit", [1, 1e-4])
def test_a_few_labels_name_the_states_in_any_units(data, unit):
    paths, x = data
    hmm = HMM(3, GaussianEmissions(3, 2), TRANSITION > 0)
    hmm.fit(x * unit, labels=paths.masked_fill(torch.rand(paths.shape) > 0.01, -1))
    assert (hmm.viterbi(x * unit).path == paths).float().mean() > 0.99
    assert_close(hmm.transition, TRANSITION, atol=0.04, rtol=0)
    assert (hmm.transition[TRANSITION == 0] == 0).all()


def test_fitting_without_labels_finds_the_states_and_stops(data):
    hmm = HMM(3, GaussianEmissions(3, 2, "full"))
    history = hmm.fit(data[1], pseudo_count=0)
    assert len(history) < 100
    assert np.diff(history).min() > -0.01
    assert torch.cdist(MEANS, hmm.emissions.means).amin(1).max() < 0.01
    assert all(parameter.isfinite().all() for parameter in hmm.parameters())


def test_statistics_add_up_over_batches(data):
    hmm = HMM(3, GaussianEmissions(3, 2).assign(MEANS, torch.ones(3, 2)))
    assert_close(vars(sum(hmm.statistics(part) for part in data[1].split(4))), vars(hmm.statistics(data[1])))


def test_full_labels_give_the_counts():
    paths = torch.tensor([[0, 0, 1, -1, 2, 2, 0], [1, 2, 2, 7, 7, 7, 7]])
    hmm = HMM(3, allowed=TRANSITION > 0).fit_labels(paths, [7, 3], pseudo_count=0.5)
    assert_close(hmm.transition, torch.tensor([[0.5, 0.5, 0], [0, 0.25, 0.75], [0.375, 0, 0.625]]))
    assert_close(hmm.initial, torch.tensor([1.5, 1.5, 0.5]) / 3.5)


def test_em_with_every_label_is_counting(data):
    by_em = HMM(3)
    by_em.fit(torch.randn(6, 400, 3), labels=data[0], iterations=1)
    assert_close(by_em.transition, HMM(3).fit_labels(data[0]).transition)


@pytest.mark.parametrize("covariance", ["diagonal", "full"])
def test_constant_channels_and_empty_states_stay_finite(data, covariance):
    paths, x = data
    x = torch.cat([x, torch.zeros(6, 400, 1), torch.full((6, 400, 1), 9.81)], 2)
    x[paths == 0] = x[0, 0].clone()
    hmm = HMM(4, GaussianEmissions(4, 4, covariance, variance_floor=1e-3))
    assert math.isfinite(hmm.fit(x, labels=paths, iterations=3)[-1])
    variances = hmm.emissions.covariances if covariance == "diagonal" else hmm.emissions.covariances.diagonal(0, 1, 2)
    assert_close(variances[0, :2], 1e-3 * x[..., :2].var((0, 1)), atol=0, rtol=0.01)
    assert (hmm.viterbi(x).path == paths).float().mean() > 0.99


def test_a_narrow_state_far_from_zero_keeps_its_precision():
    means, variances = torch.tensor([[981.0], [-981.0]]), torch.tensor([[1e-6], [1.0]])
    x = 981 + torch.linspace(-0.003, 0.003, 7).view(1, 7, 1)
    expected = torch.distributions.Normal(means.double(), variances.double().sqrt()).log_prob(x[:, :, None].double())
    assert_close(GaussianEmissions(2, 1).assign(means, variances)(x), expected.sum(3).float(), atol=1e-3, rtol=1e-5)


@pytest.mark.parametrize("covariance", ["diagonal", "full"])
def test_both_forms_of_the_density_agree_on_missing_values(covariance):
    torch.manual_seed(0)
    emissions, x = GaussianEmissions(3, 2, covariance), torch.randn(2, 5, 2)
    for parameter in emissions.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    x[0, 1, 0] = x[1, 2] = math.nan
    forms = emissions(x.requires_grad_()), emissions._from_differences(x)
    assert_close(*forms)
    assert not forms[0][1, 2].any()
    assert forms[0][0, 1].any() == (covariance == "diagonal")
    assert_close(
        *(torch.autograd.grad(form.sum(), [x, *emissions.parameters()]) for form in forms), atol=1e-4, rtol=1e-4
    )


def test_gradient_descent_learns_and_keeps_the_mask(data):
    paths, x = data
    hmm = HMM(3, GaussianEmissions(3, 2).assign(MEANS, torch.full((3, 2), 0.004)), TRANSITION > 0)
    optimizer = torch.optim.AdamW([hmm.transition_logits], lr=0.2, weight_decay=1e-4, betas=(0.5, 0.99))
    for _ in range(60):
        optimizer.zero_grad()
        (-hmm(x).log_likelihood.mean()).backward()
        optimizer.step()
    assert_close(hmm.transition, HMM(3, allowed=TRANSITION > 0).fit_labels(paths).transition, atol=0.02, rtol=0)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: HMM(2, allowed=torch.tensor([[1, 1], [0, 0]])), "state 1 nowhere"),
        (lambda: HMM(2, CategoricalEmissions(3, 4)), "3 states, not 2"),
        (lambda: HMM(2).fit_labels(torch.tensor([[0, 2]])), "from 0 to 1"),
        (lambda: HMM(2, allowed=torch.eye(2)).fit(torch.zeros(1, 2, 2), labels=torch.tensor([[0, 1]])), "forbidden"),
        (lambda: HMM(2).fit(torch.full((1, 2, 2), math.nan)), "NaN"),
        (lambda: CategoricalEmissions(2, 4)(torch.tensor([[4]])), "below 4"),
        (lambda: GaussianEmissions(2, 3)(torch.zeros(1, 5, 2)), r"\(batch, time, 3\)"),
        (lambda: GaussianEmissions(1, 1).assign(torch.zeros(1, 1), torch.zeros(1, 1)), "positive"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()
