"""Priors too wide for a float64 covariance, against the joint Gaussian in 80 digits."""

import mpmath
import numpy as np
import pytest
import torch
from torch.testing import assert_close

from imunet.functional import kalman_filter, kalman_smooth
from imunet.ops.cpu.kalman import forward, slabs

STEPS = 6
BOTH = pytest.mark.parametrize("estimate", [kalman_filter, kalman_smooth])


@pytest.fixture(autouse=True)
def many_digits():
    with mpmath.workdps(80):
        yield


def exact(tensor):
    return np.reshape([mpmath.mpf(x) for x in tensor.flatten().tolist()], tensor.shape)


def condition(y, F, H, Q, R, mean, covariance):
    """Means, variances and the log-likelihood of one sequence, from arrays of mpmath numbers."""
    steps, states = len(y), len(F)
    powers = [[np.linalg.matrix_power(F, max(t - s, 0)) * (s <= t) for s in range(steps)] for t in range(steps)]
    response, first = np.block(powers), np.diag([1] + [0] * (steps - 1))
    mean = response[:, :states] @ mean
    covariance = response @ (np.kron(first, covariance) + np.kron(np.eye(steps, dtype=int) - first, Q)) @ response.T
    seen = ~np.isnan(y.astype(float)).ravel()
    H, R = np.kron(np.eye(steps, dtype=int), H)[seen], np.kron(np.eye(steps, dtype=int), R)[seen][:, seen]
    spread, surprise = mpmath.matrix((H @ covariance @ H.T + R).tolist()), y.ravel()[seen] - H @ mean
    inverse = np.array((spread**-1).tolist())
    gain = covariance @ H.T @ inverse
    variances = np.diag(covariance) - (gain * (covariance @ H.T)).sum(1)
    log_likelihood = -(surprise @ inverse @ surprise + mpmath.log(mpmath.det(2 * mpmath.pi * spread))) / 2
    return (mean + gain @ surprise).reshape(steps, states), variances.reshape(steps, states), log_likelihood


def wide_model(kind, prior, noise):
    """Three states seen through two channels, of which some values are missing."""
    generator = torch.Generator().manual_seed(0)
    y, F, H = (torch.randn(shape, generator=generator).double() for shape in [(1, STEPS, 2), (3, 3), (2, 3)])
    F, unit = torch.linalg.qr(F).Q, torch.eye(3).double()
    if kind == "velocity":
        F, H = unit + torch.tensor([1.0, 0.0]).diag(1), unit[::2]
    if kind == "unobservable":
        F = unit
    y[0, 0, 1] = y[0, 3] = torch.nan
    P0 = prior * (torch.tensor([1.0, 1.0, 0.0]).double().diag() if kind == "singular" else unit)
    return [noise**0.5 * y, F, H, noise * unit, noise * unit[:2, :2], torch.ones(3).double(), P0]


@pytest.mark.parametrize("kind", ["velocity", "mixed", "singular", "unobservable"])
@pytest.mark.parametrize(("prior", "noise"), [(1e8, 1e-8), (1e8, 1e-2), (1e6, 1e-2), (1e4, 1e-1)])
def test_values_keep_their_digits(kind, prior, noise):
    y, *model = wide_model(kind, prior, noise)
    filtered, smoothed = kalman_filter(y, *model), kalman_smooth(y, *model)
    for result, steps, kept in [(smoothed, STEPS, slice(None)), (filtered, 2, 1), (filtered, STEPS, -1)]:
        means, variances, total = (np.array(x, float) for x in condition(*map(exact, (y[0, :steps], *model))))
        np.testing.assert_allclose(result.covariances[0].diagonal(0, 1, 2)[kept], variances[kept], 1e-5, 1e-9 * noise)
        assert (abs(result.means[0, kept].numpy() - means[kept]) <= 1e-5 * (variances[kept] + noise) ** 0.5).all()
        assert steps < STEPS or result.log_likelihood.item() == pytest.approx(total, abs=1e-5)


@pytest.mark.parametrize("field", [0, 1, 2], ids=["means", "variances", "log-likelihood"])
@pytest.mark.parametrize(("prior", "noise"), [(1e8, 1e-8), (1e6, 1e-2), (1e4, 1e-1)])
def test_gradients_match_differences_in_many_digits(field, prior, noise):
    model = [x.requires_grad_() for x in wide_model("mixed", prior, noise)]
    means, covariances, total = kalman_smooth(*model)
    gradients = torch.autograd.grad((means, covariances.diagonal(0, 2, 3), total)[field].sum(), model)
    arrays, step = [exact(model[0][0]), *map(exact, model[1:])], mpmath.mpf("1e-25")
    before = np.sum(condition(*arrays)[field])
    for i, (x, gradient) in enumerate(zip(model, gradients, strict=True)):
        stretched = np.sum(condition(*arrays[:i], arrays[i] * (1 + step), *arrays[i + 1 :])[field])
        slope = (x.detach().nan_to_num() * gradient).sum().item()
        assert slope == pytest.approx(float((stretched - before) / step), rel=1e-4, abs=1e-5 * (1, noise, 1)[field])


@BOTH
@pytest.mark.parametrize(("leading", "gaps", "lengths"), [(None, 0.3, [19, 4, 0]), ((), 0.0, None)])
@pytest.mark.parametrize("spoilt", [10, 19])
def test_an_ordinary_model_gets_the_same_either_way(
    monkeypatch, random_model, estimate, leading, gaps, lengths, spoilt
):
    model = random_model(3, 19, leading=leading, gaps=gaps)
    for x in (*model[:5], model[7]) if lengths else ():
        x[torch.arange(19) >= torch.tensor(lengths)[:, None]] = torch.nan

    def run():
        inputs = [x.clone().requires_grad_() for x in model]
        result = estimate(*inputs[:7], lengths, control=inputs[7])
        return *result, *torch.autograd.grad(sum(x.sin().sum() for x in result), inputs)

    def reporting_spoilt_steps(y, *arguments):
        return kernel(y, *arguments)[0], spoilt if y.shape[1] == 19 else 0

    expected, kernel = run(), forward.filter_covariances
    monkeypatch.setattr(forward, "filter_covariances", reporting_spoilt_steps)
    assert_close(run(), expected)


def test_a_state_first_seen_in_a_later_segment(monkeypatch):
    y, *model = wide_model("mixed", 1e8, 1e-8)
    y[0, :3] = torch.nan
    expected = kalman_smooth(y, *model).covariances[0, -1]
    monkeypatch.setattr(slabs, "SEGMENT_STEPS", 2)
    assert_close(kalman_filter(y, *model).covariances[0, -1], expected, atol=1e-14, rtol=1e-5)
