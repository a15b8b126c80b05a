"""Learnt matrices, samples, forecasts and arrays as input."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from imunet.functional import kalman_filter, kalman_smooth, running_sum
from imunet.nn import KalmanFilter


def joint_gaussian(F, H, Q, R, mean, covariance):
    """The mean and covariance of all states and then all measurements, for per-step matrices."""
    steps, states, _ = F.shape
    rows = list(torch.eye(steps * states, dtype=F.dtype).split(states))
    for t in range(1, steps):
        rows[t] = rows[t] + F[t] @ rows[t - 1]
    response = torch.stack(rows)
    response = torch.cat([response.flatten(0, 1), (H @ response).flatten(0, 1)])
    noise = torch.block_diag(0 * torch.eye(steps * states), *R)
    return response[:, :states] @ mean, response @ torch.block_diag(covariance, *Q[1:]) @ response.T + noise


def given(y, mean, covariance):
    """The same, once the measurements in `y` that are not NaN are known."""
    seen = len(mean) - y.numel() + (~y.isnan().flatten()).nonzero()[:, 0]
    gain = covariance[:, seen] @ covariance[seen][:, seen].inverse()
    return mean + gain @ (y[~y.isnan()] - mean[seen]), covariance - gain @ covariance[seen]


def joint_of(model, seconds, scale=None, prior=None):
    seconds, (Q, R) = seconds[:, None, None], (model.process_noise(), model.measurement_noise())
    Q, R = (x.diag() if x.ndim == 1 else x for x in (Q, R))
    R = R.expand(len(seconds), -1, -1) if scale is None else scale[..., None] * R
    F, prior = (
        model.transition + seconds * model.transition_rate,
        prior or (model.initial_mean, model.initial_covariance),
    )
    return joint_gaussian(F, model.observation, seconds * Q, R, *prior)


@pytest.fixture
def make(random_model):
    def make(*learnt, full=True):
        _, F, H, Q, R, mean, covariance, _ = random_model(1, 1, leading=())
        parts = {"transition": F, "observation": H, "initial_mean": mean[0], "transition_rate": 0.1 * F.T}
        parts = {name: nn.Parameter(x) if name in learnt else x for name, x in parts.items()}
        Q, R = (Q, R) if full else (Q.diag(), R.diag())
        return KalmanFilter(**parts, process_noise=Q, measurement_noise=R, initial_covariance=covariance)

    return make


def test_a_parameter_is_learnt_under_the_same_key(make, random_model):
    fixed, model = make(), make("transition", "observation", "initial_mean", "transition_rate")
    assert_close(dict(model.state_dict()), dict(fixed.state_dict()))
    assert len(list(model.parameters())) == len(list(fixed.parameters())) + 4
    model(random_model(2, 5)[0]).log_likelihood.sum().backward()
    assert all(parameter.grad.any() for parameter in model.parameters())
    with pytest.raises(ValueError, match="initial_covariance"):
        KalmanFilter(*[torch.eye(2)] * 4, initial_covariance=nn.Parameter(torch.eye(2)))


@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize("continued", [False, True])
@pytest.mark.parametrize("motion", [["transition"], ["transition_rate"], ["transition", "transition_rate"]])
def test_an_em_step_maximises_the_expected_log_density(make, random_model, motion, continued, full):
    """The expectation is under the dense posterior. A chunk's earlier state is a first step with nothing seen."""
    model, lengths = make(*motion, "observation", "initial_mean", full=full), [9, 6]
    y, *_, mean, covariance, varied = random_model(2, 9, gaps=0.2)
    seconds, scale = 0.5 + varied[..., 0].abs(), None if full else 0.5 + varied[..., 1:].abs()
    y[:, 0] += torch.nan if continued else 0
    with torch.no_grad():
        posteriors = [
            given(
                y[b, :n],
                *joint_of(
                    model,
                    seconds[b, :n],
                    None if full else scale[b, :n],
                    (mean[b], covariance[b]) if continued else None,
                ),
            )
            for b, n in enumerate(lengths)
        ]

    def statistics(b):
        part = slice(b, b + 1), slice(int(continued), None)
        conditions = {"time_steps": seconds[part], "noise_scale": None if full else scale[part]}
        state = (mean[part[0]], covariance[part[0]]) if continued else None
        return model.statistics(y[part], lengths=[lengths[b] - continued], state=state, **conditions)

    def expected_log_density(b, centre, spread):
        n, prior = lengths[b], (mean[b], covariance[b]) if continued else None
        mu, sigma = joint_of(model, seconds[b, :n], None if full else scale[b, :n], prior)
        seen = ~y[b, :n].isnan()  # under a full noise, EM fills in the channels that a step lacks
        kept = torch.cat([torch.ones(3 * n).bool(), (seen.any(1, True).expand(n, 2) if full else seen).flatten()])
        squares, sigma = (spread + (centre - mu).outer(centre - mu))[kept][:, kept], sigma[kept][:, kept]
        return -0.5 * (sigma.logdet() + torch.linalg.solve(sigma, squares).trace())

    def steepest():
        total = sum(expected_log_density(b, *posterior) for b, posterior in enumerate(posteriors))
        return max(x.abs().max() for x in torch.autograd.grad(total, list(model.parameters()), materialize_grads=True))

    assert steepest() > 0.1
    model.maximize(statistics(0) + statistics(1))
    assert steepest() < 1e-7


def test_em_finds_the_dynamics_behind_a_sample():
    turn, unit = torch.tensor([[0.9, -0.3], [0.3, 0.9]]), torch.eye(2)
    y = KalmanFilter(turn, unit, 0.1 * unit, 0.05 * unit).sample(2000, 2, seed=0).measurements
    model = KalmanFilter(nn.Parameter(0.5 * unit), unit, torch.ones(2), torch.ones(2))
    assert (np.diff(model.fit(y, iterations=30)) > -1e-2).all()
    assert_close(model.transition, turn, atol=0.02, rtol=0)
    with pytest.raises(ValueError, match="time_steps of 0"):
        model.fit(y, time_steps=torch.zeros(2, 2000))


def test_samples_follow_the_joint_gaussian(make):
    model, seconds = make(), torch.tensor([1.0, 0.5, 0.0, 2.0]).double()
    states, measurements = model.sample(4, 20_000, seed=1, time_steps=seconds[None])
    draws = torch.cat([states.flatten(1), measurements.flatten(1)], 1)
    mean, covariance = joint_of(model, seconds)
    spread = covariance.diag().sqrt()
    assert ((draws.mean(0) - mean) / spread).abs().max() < 0.03
    assert ((draws.T.cov() - covariance) / spread.outer(spread)).abs().max() < 0.04
    assert_close(model.sample(3, seed=1), model.sample(3, seed=torch.Generator().manual_seed(1)))


def test_a_forecast_starts_at_each_sequences_own_end(make, random_model):
    model, y, lengths = make(), random_model(3, 4, gaps=0.2)[0], [4, 2, 0]
    seconds = torch.linspace(0.5, 2, 6).double()
    forecast = model.forecast(y, 2, lengths=lengths, time_steps=seconds[None])
    for b, n in enumerate(lengths):
        known = torch.cat([y[b, :n], torch.full((2, 2), torch.nan)])
        mean, covariance = given(known, *joint_of(model, seconds[: n + 2]))
        for step in range(2):
            state, reading = 3 * (n + step) + torch.arange(3), 3 * (n + 2) + 2 * (n + step) + torch.arange(2)
            expected = [x for part in (state, reading) for x in (mean[part], covariance[part][:, part])]
            assert_close([x[b, step] for x in forecast], expected)


def test_arrays_and_masked_arrays_stand_for_tensors(random_model):
    y, *parts, control = random_model(2, 5, leading=(), gaps=0.3)
    masked, arrays = np.ma.array(y.nan_to_num(99).numpy(), mask=y.isnan()), [x.numpy() for x in parts]
    for estimate in kalman_filter, kalman_smooth:
        expected = estimate(y, *parts, [5, 3], control=control)
        assert_close(estimate(masked, *arrays, np.array([5, 3], "u2"), control=control.numpy().astype(">f8")), expected)
    ours, theirs, seconds = KalmanFilter(*arrays[:4]), KalmanFilter(*parts[:4]), control[..., 0].abs()
    state = parts[4], parts[5].expand(2, 3, 3)
    expected = theirs(y.flip(1), time_steps=seconds, state=state)
    assert_close(ours(masked[:, ::-1], time_steps=seconds.numpy(), state=[x.numpy() for x in state]), expected)
    assert ours.fit(masked, 2) == theirs.fit(y, 2)
    assert_close(running_sum(control.numpy(), seconds.numpy()), running_sum(control, seconds))
    assert_close(ours(masked.round().astype(int)), ours(y.round()))
    with pytest.raises(ValueError, match="transition has masked"):
        kalman_filter(y, np.ma.masked_greater(arrays[0], 0), *arrays[1:])
    with pytest.raises(ValueError, match="measurements has masked"):
        ours(masked, missing=False)
