"""The filter and the smoother against independent answers."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from imunet.functional import kalman_filter, kalman_smooth
from imunet.ops.reference import kalman as reference

BOTH = pytest.mark.parametrize("estimate", [kalman_filter, kalman_smooth])


def call(estimate, model, **options):
    return estimate(*model[:7], control=model[7], **options)


def condition_the_joint_gaussian(y, F, H, Q, R, mean, covariance, control):
    """Every state of one sequence given every measurement, from one dense matrix."""
    steps, states = control.shape
    response = torch.eye(steps * states, dtype=y.dtype).view(steps, states, -1)
    for t in range(1, steps):
        response[t] += F[t] @ response[t - 1]
    response = response.flatten(0, 1)
    mean = response @ torch.cat([mean, *control[1:]])
    covariance = response @ torch.block_diag(covariance, *Q[1:]) @ response.T
    seen = ~y.isnan().flatten()
    H = torch.block_diag(*H)[seen]
    spread, surprise = H @ covariance @ H.T + torch.block_diag(*R)[seen][:, seen], y.flatten()[seen] - H @ mean
    gain = covariance @ H.T @ spread.inverse()
    blocks = (covariance - gain @ H @ covariance).view(steps, states, steps, states).diagonal(0, 0, 2).permute(2, 0, 1)
    log_likelihood = -0.5 * (surprise @ spread.inverse() @ surprise + (2 * torch.pi * spread).logdet())
    return (mean + gain @ surprise).view(steps, states), blocks, log_likelihood


def first_steps(model, sequence, count):
    return [x[sequence] if i in (5, 6) else x[sequence, :count] for i, x in enumerate(model)]


def test_both_match_the_joint_gaussian_with_gaps_and_ragged_lengths(random_model):
    model, lengths = random_model(4, 7, gaps=0.3), torch.tensor([7, 4, 1, 0])
    for x in (*model[:5], model[7]):
        x[torch.arange(7) >= lengths[:, None]] = torch.nan  # padding is never read
    filtered, smoothed = (call(estimate, model, lengths=lengths) for estimate in (kalman_filter, kalman_smooth))
    for b, length in enumerate(lengths):
        for t in range(length):
            means, covariances, total = condition_the_joint_gaussian(*first_steps(model, b, t + 1))
            assert_close((filtered.means[b, t], filtered.covariances[b, t]), (means[t], covariances[t]))
        if length:
            assert_close((smoothed.means[b, :length], smoothed.covariances[b, :length]), (means, covariances))
        for result in (filtered, smoothed):
            assert result.log_likelihood[b].item() == pytest.approx(total.item() if length else 0)
            assert not result.means[b, length:].any() and not result.covariances[b, length:].any()


def test_a_smoother_in_segments_matches_the_joint_gaussian(random_model, monkeypatch):
    monkeypatch.setattr("imunet.ops.cpu.kalman.slabs.LONGEST_SMOOTHED", 4)
    monkeypatch.setattr("imunet.ops.cpu.kalman.slabs.SMOOTHED_STEPS", 3)
    model, lengths = random_model(4, 10, gaps=0.3), torch.tensor([10, 6, 2, 0])
    smoothed = call(kalman_smooth, model, lengths=lengths)
    for b, length in enumerate(lengths[:-1]):
        found = smoothed.means[b, :length], smoothed.covariances[b, :length], smoothed.log_likelihood[b]
        assert_close(found, condition_the_joint_gaussian(*first_steps(model, b, length)))
    assert not any(result[-1].any() for result in smoothed)


def test_a_fixed_model_matches_filterpy_through_settling_and_a_gap(random_model):
    filterpy = pytest.importorskip("filterpy.kalman")
    y, *matrices, mean, covariance, _ = random_model(3, 400, leading=())
    y[:, 200:205] = torch.nan
    peer = filterpy.KalmanFilter(3, 2)
    peer.F, peer.H, peer.Q, peer.R, peer.x, peer.P = (x.numpy() for x in (*matrices, mean[2], covariance))
    filtered = peer.batch_filter([None if np.isnan(row[0]) else row for row in y[2].numpy()], update_first=True)[:2]
    for estimate, expected in [(kalman_filter, filtered), (kalman_smooth, peer.rts_smoother(*filtered))]:
        result = estimate(y, *matrices, mean, covariance)
        assert result.covariances.stride(0) == 0
        for ours, theirs in zip(result[:2], expected, strict=False):
            np.testing.assert_allclose(ours[2], theirs, atol=1e-11)


def test_the_smoother_takes_states_that_are_known_exactly(random_model):
    model = random_model(1, 6)
    model[3], model[6] = torch.zeros_like(model[3]), torch.diag(torch.tensor([1.0, 0.0, 0.0])).double()[None]
    result = call(kalman_smooth, model)
    assert_close(tuple(x[0] for x in result), condition_the_joint_gaussian(*first_steps(model, 0, 6)))


@BOTH
def test_variances_stand_for_diagonal_matrices(random_model, estimate):
    y, F, H, Q, R, *prior, _ = random_model(2, 5)
    Q, R = Q[0, 0].diagonal(), R.diagonal(0, 2, 3)
    assert_close(estimate(y, F, H, Q, R, *prior), estimate(y, F, H, Q.diag(), R.diag_embed(), *prior))


@BOTH
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_short_sequence_alone_is_as_in_a_batch(random_model, estimate, dtype):
    y, F, H, Q, R, mean, covariance, _ = (x.to(dtype) for x in random_model(2, 90, leading=(), gaps=0.02))
    model = F.T, H, Q.diagonal(), R, mean[0], covariance
    assert_close(tuple(estimate(y[1:], *model)), tuple(x[1:] for x in estimate(y, *model)))
    with pytest.raises(ValueError, match="observation"):
        estimate(y[1:], F, H.T, *model[2:])


def test_float32_stays_right_with_variances_from_eleven_decades(vehicle_model, op_arguments):
    model = vehicle_model(2, 600)
    exact = reference.kalman(*(x.double() for x in op_arguments(model)), None, False, True)
    result = call(kalman_smooth, model)
    scale = exact[1].diagonal(0, 2, 3).sqrt()
    assert ((result.means - exact[0]) / scale).abs().max() < 1e-3
    assert ((result.covariances - exact[1]) / (scale[..., None] * scale[..., None, :])).abs().max() < 1e-4
    assert_close(result.log_likelihood, exact[2].float())


def test_ten_hours_in_float32_end_as_their_last_minutes_do_in_float64(random_model, op_arguments):
    model = random_model(1, 1_800_000, 5, 2, leading=())
    result = call(kalman_smooth, [x.float() for x in model])
    model[0], model[7] = model[0][:, -400:], model[7][:, -400:]
    means, covariances, _ = reference.kalman(*op_arguments(model), None, False, True)
    assert result.means.isfinite().all() and result.log_likelihood.isfinite().all()
    assert_close(result.means[:, -200:], means[:, -200:].float(), atol=1e-4, rtol=1e-4)
    assert_close(result.covariances[:, -200:], covariances[:, -200:].float(), atol=1e-4, rtol=1e-4)


@BOTH
@pytest.mark.parametrize(("batch", "steps"), [(0, 4), (2, 0)])
def test_nothing_in_gives_nothing_out(random_model, estimate, batch, steps):
    result = call(estimate, random_model(batch, steps, leading=()))
    assert result.covariances.shape == (batch, steps, 3, 3)
    assert result.log_likelihood.tolist() == [0] * batch


@pytest.mark.parametrize(
    ("position", "shape", "name"),
    [
        (0, (5, 2), "measurements"),
        (1, (5, 3, 3), "transition"),
        (2, (3, 2), "observation"),
        (3, (2, 4, 3, 3), "process_noise"),
        (4, (3,), "measurement_noise"),
        (5, (3, 3), "initial_mean"),
        (6, (3,), "initial_covariance"),
        (7, (2, 5, 2), "control"),
    ],
)
def test_a_wrong_shape_is_named(random_model, position, shape, name):
    model = random_model(2, 5)
    model[position] = torch.ones(shape)
    with pytest.raises(ValueError, match=name):
        call(kalman_filter, model)


@pytest.mark.parametrize("lengths", [[5], [5.0, 2.0], [6, 2], [-1, 2]])
def test_wrong_lengths_are_refused(random_model, lengths):
    with pytest.raises(ValueError, match="lengths"):
        call(kalman_filter, random_model(2, 5), lengths=torch.tensor(lengths))
