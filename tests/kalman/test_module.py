"""`KalmanFilter`: carried state, presets and learning."""

import pytest
import torch
from torch.testing import assert_close

from imunet.functional import kalman_smooth
from imunet.nn import KalmanFilter

PROCESS = torch.tensor([[0.5, 0.2, 0.0], [0.2, 0.3, 0.1], [0.0, 0.1, 0.8]], dtype=torch.float64)
MEASUREMENT = torch.tensor([[0.2, -0.1], [-0.1, 0.6]], dtype=torch.float64)


def make(process=PROCESS, measurement=MEASUREMENT):
    return KalmanFilter(0.9 * torch.eye(3).double(), torch.eye(2, 3), process, measurement)


@pytest.fixture
def drive(random_model):
    """Measurements with gaps from a model that changes at every step, and the conditions that say how."""

    def simulate(batch, steps, process=PROCESS, measurement=MEASUREMENT):
        y, F, H, *_, control = random_model(batch, steps, gaps=0.2)
        torch.manual_seed(0)
        seconds, scale = 0.5 + torch.rand(batch, steps).double(), 0.5 + torch.rand_like(y)
        pushes = seconds[..., None].sqrt() * (torch.randn_like(control) @ torch.linalg.cholesky(process).T) + control
        states = [torch.randn_like(control[:, 0, :, None])]
        for t in range(1, steps):
            states.append(F[:, t] @ states[-1] + pushes[:, t, :, None])
        noise = scale.sqrt() * (torch.randn_like(y) @ torch.linalg.cholesky(measurement).T)
        y = 0 * y + (H @ torch.stack(states, 1))[..., 0] + noise
        return y, {"transition": F, "observation": H, "control": control, "time_steps": seconds, "noise_scale": scale}

    return simulate


def cut(conditions, where):
    return {name: x[where] for name, x in conditions.items()}


def test_conditions_scale_the_noises(drive):
    y, given = drive(2, 9)
    roots = given["noise_scale"].sqrt().diag_embed()
    noises = given["time_steps"][..., None, None] * PROCESS, roots @ MEASUREMENT @ roots
    model = (given["transition"], given["observation"], *noises, torch.zeros(3), torch.eye(3))
    assert_close(make().smooth(y, **given), kalman_smooth(y, *model, control=given["control"]))


def test_chunks_with_carried_state_equal_the_whole(drive):
    (y, given), model = drive(2, 9), make()
    whole, state, total = model(y, **given), None, 0
    for steps in (slice(0, 1), slice(1, 4), slice(4, 9)):
        part = model(y[:, steps], state=state, **cut(given, (slice(None), steps)))
        assert_close(part.means, whole.means[:, steps])
        state, total = (part.means[:, -1], part.covariances[:, -1]), total + part.log_likelihood
    assert_close(total, whole.log_likelihood)


@pytest.mark.parametrize("diagonal", [False, True])
def test_em_climbs_to_the_true_noise(drive, diagonal):
    truth = [x.diag().diag() if diagonal else x for x in (PROCESS, MEASUREMENT)]
    y, given = drive(30, 200, *truth)
    model = make(torch.ones(3), torch.ones(2)) if diagonal else make(torch.eye(3), torch.eye(2))
    with torch.no_grad():
        history = model.fit(y, 80, **given)
    assert history == sorted(history)
    for learned, true in zip((model.process_noise(), model.measurement_noise()), truth, strict=True):
        assert_close(learned, true.diag() if diagonal else true, atol=0.07, rtol=0)


def test_an_em_step_is_the_textbook_one():
    torch.manual_seed(0)
    y, model = torch.randn(4, 12, 2).double(), make()
    means, covariances, _ = model.smooth(y)
    errors = y - means[..., :2]
    expected = (errors[..., None] * errors[..., None, :] + covariances[..., :2, :2]).mean((0, 1))
    model.fit(y, 1)
    assert_close(model.measurement_noise(), expected)


def test_statistics_add_up_over_batches_and_ignore_padding(drive):
    (y, given), model, lengths = drive(3, 9), make(), [9, 5, 2]
    parts = sum(model.statistics(y[b, None, :n], **cut(given, (b, None, slice(n)))) for b, n in enumerate(lengths))
    assert_close(vars(parts), vars(model.statistics(y, lengths=torch.tensor(lengths), **given)))


@pytest.mark.parametrize("noise", [torch.ones(2), torch.eye(2)])
def test_floors_hold_and_a_channel_never_measured_keeps_its_noise(noise):
    y, model = torch.zeros(1, 50, 2).double(), make(torch.ones(3), noise)
    y[..., 1] = torch.nan
    model.fit(y, 30, process_floor=torch.tensor([0.01, 0.0001, 0.0001]), measurement_floor=0.02)
    assert model.process_noise()[0].item() == pytest.approx(0.01)
    assert model.measurement_noise().flatten()[[0, -1]].tolist() == pytest.approx([0.02, 1.0])


def test_any_parameters_give_positive_definite_noise_and_get_gradients(drive):
    (y, given), model = drive(2, 9), make()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=3.0)
    assert all(torch.linalg.eigvalsh(noise()).min() > 0 for noise in (model.process_noise, model.measurement_noise))
    model.smooth(y, **given).means.sum().backward()
    assert all(parameter.grad.isfinite().all() and parameter.grad.any() for parameter in model.parameters())


@pytest.mark.parametrize("process", [torch.zeros(3), -PROCESS, torch.ones(2), torch.full((3,), torch.nan)])
def test_unusable_noise_is_refused(process):
    with pytest.raises(ValueError, match="noise"):
        make(process)


def test_the_preset_integrates_an_unmeasured_angle_over_uneven_steps():
    torch.manual_seed(0)
    seconds = 0.01 + 0.02 * torch.rand(1, 500)
    y = torch.tensor([0.0, 0.0, 9.8, 0.0, 0.0, 0.2]) + 0.01 * torch.randn(1, 500, 6)
    means = KalmanFilter.acceleration_angle_rate(angle_measured=False)(y, time_steps=seconds).means
    assert_close(means[0, -1, :6], torch.tensor([0, 0, 9.8, 0, 0, 0.2 * seconds.sum()]), atol=0.02, rtol=0)
    assert torch.equal(KalmanFilter.acceleration_angle_rate().observation, torch.eye(9))


def test_the_per_axis_filter_denoises():
    torch.manual_seed(0)
    signal = 0.1 * torch.randn(1, 2000, 1).cumsum(1)
    y, model = signal + torch.randn_like(signal), KalmanFilter.per_axis(1, process_noise=0.01)
    result = model(y)
    steady = (0.01**2 / 4 + 0.01) ** 0.5 - 0.01 / 2  # the root of the scalar Riccati equation
    assert result.covariances[0, -1].item() == pytest.approx(steady, rel=1e-4)
    assert (result.means - signal).square().mean().item() == pytest.approx(steady, rel=0.3)
