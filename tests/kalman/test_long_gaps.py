"""Gaps over which variances outgrow a float64 covariance, against the textbook recursions in 250 digits."""

import mpmath
import numpy as np
import pytest
import torch
from torch.testing import assert_close

from imunet.functional import kalman_filter, kalman_smooth
from imunet.nn import KalmanFilter
from imunet.ops.cpu.kalman import handover

EDGE = 5  # measured steps on either side of the gap


@pytest.fixture(autouse=True)
def many_digits():
    with mpmath.workdps(250):
        yield


def gapped_model(kind, gap):
    """Position, velocity and acceleration, of which the first is measured, and variations on them."""
    F = torch.tensor([[1, 1, 0.5], [0, 1, 1], [0, 0, 1]]).double()
    H, Q = torch.eye(3).double()[:2], 0.125 * torch.eye(3).double()
    y = torch.randn(1, gap + 2 * EDGE, 2, generator=torch.Generator().manual_seed(0)).double()
    y[0, EDGE:-EDGE] = y[0, 1:, 1] = torch.nan
    if kind == "one noise":
        Q = torch.outer(*[torch.tensor([0.25, 0.5, 1.0]).double()] * 2)
    if kind == "exact states":
        Q = torch.diag(torch.tensor([0.0, 0.0, 0.125])).double()
    if kind == "mixed channels":
        H = torch.tensor([[0.7, 0.3, -0.2], [0.1, 1.0, 0.4]]).double()
    if kind == "unstable":
        F = torch.tensor([[1.01, 0.1, 0], [0, 0.9, 0.1], [0, 0, 0.5]]).double()
    return [
        y,
        F,
        H,
        Q,
        torch.tensor([[0.5, 0.125], [0.125, 1]]).double(),
        torch.ones(3).double(),
        torch.eye(3).double(),
    ]


def kept_steps(gap):
    return sorted({*range(EDGE + 1), EDGE + gap // 2, *range(EDGE + gap - 2, 2 * EDGE + gap)})


def exact(tensor):
    return mpmath.matrix(tensor.tolist())


def leap(F, Q, steps):
    """The transition and the process noise of so many steps, by doubling."""
    if steps == 1:
        return F, Q
    A, spread = leap(F, Q, steps // 2)
    A, spread = A * A, A * spread * A.T + spread
    return (F * A, F * spread * F.T + Q) if steps % 2 else (A, spread)


def textbook(y, times, F, H, Q, R, mean, covariance):
    """The filter's and the smoother's means and variances at `times`, between which nothing is measured."""
    filtered, predictions, total = [], [], 0
    for i, t in enumerate(times):
        if i:
            A, spread = leap(F, Q, t - times[i - 1])
            mean, covariance = A * mean, A * covariance * A.T + spread
            predictions.append((A, mean, covariance))
        if seen := (~y[t].isnan()).nonzero()[:, 0].tolist():
            pick = exact(torch.eye(len(R))[seen])
            inverse, surprise = (pick * (H * covariance * H.T + R) * pick.T) ** -1, exact(y[t, seen]) - pick * H * mean
            gain = covariance * (pick * H).T * inverse
            mean, covariance = mean + gain * surprise, covariance - gain * pick * H * covariance
            total += (mpmath.log(mpmath.det(inverse / (2 * mpmath.pi))) - (surprise.T * inverse * surprise)[0]) / 2
        filtered.append((mean, covariance))
    smoothed = [filtered[-1]]
    for (mean, covariance), (A, predicted, spread) in zip(filtered[-2::-1], predictions[::-1], strict=True):
        gain, (later, left) = covariance * A.T * spread**-1, smoothed[0]
        smoothed.insert(0, (mean + gain * (later - predicted), covariance + gain * (left - spread) * gain.T))
    return {
        estimate: (np.array([list(m) for m, _ in states]), np.array([np.diag(C.tolist()) for _, C in states]), total)
        for estimate, states in [(kalman_filter, filtered), (kalman_smooth, smoothed)]
    }


def assert_right(model, times):
    for estimate, expected in textbook(model[0][0], times, *map(exact, model[1:])).items():
        result, (means, variances, total) = estimate(*model), (np.array(x, float) for x in expected)
        np.testing.assert_allclose(result.covariances[0, times].diagonal(0, 1, 2), variances, 1e-5)
        assert (abs(result.means[0, times].numpy() - means) <= 1e-5 * variances**0.5).all()
        assert result.log_likelihood.item() == pytest.approx(total, abs=1e-4)


@pytest.mark.parametrize("kind", ["plain", "one noise", "exact states", "mixed channels", "unstable"])
@pytest.mark.parametrize("gap", [10, 30, 100, 1000, 10_000])
def test_values_keep_their_digits(kind, gap):
    assert_right(gapped_model(kind, gap), kept_steps(gap))


def test_a_gap_of_100_000_steps():
    assert_right(gapped_model("plain", 100_000), kept_steps(100_000))


def test_a_step_of_great_process_noise():
    model = gapped_model("plain", 0)
    model[3] *= 1e18
    assert_right(model, range(2 * EDGE))


def test_models_too_large_for_the_kernels(monkeypatch):
    monkeypatch.setattr(handover, "MOST_STATES", 2)
    for gap in 5, 100, 300:
        assert_right(gapped_model("plain", gap), kept_steps(gap))


def test_float32_is_float64_rounded():
    model = [x.float() for x in gapped_model("plain", 10_000)]
    expected = kalman_smooth(*(x.double() for x in model))
    assert_close(tuple(kalman_smooth(*model)), tuple(x.float() for x in expected))


@pytest.mark.parametrize("estimate", [kalman_filter, kalman_smooth])
@pytest.mark.parametrize(
    ("kind", "gap"), [("plain", 30), ("one noise", 3000), ("exact states", 3000), ("unstable", 3000)]
)
def test_gradients_match_differences_in_many_digits(estimate, kind, gap):
    (y, *model), times = gapped_model(kind, gap), kept_steps(gap)

    def loss(means, variances, total):
        """Of steps on either side of the gap, at which all three are of like size."""
        return means[-2].sum() + variances[-2].sum() + means[1].sum() + variances[1].sum() + total

    inputs = [x.clone().requires_grad_() for x in model]
    means, covariances, total = estimate(y, *inputs)
    gradients = torch.autograd.grad(loss(means[0, times], covariances[0, times].diagonal(0, 1, 2), total), inputs)
    matrices, step = list(map(exact, model)), mpmath.mpf("1e-80")
    before = loss(*textbook(y[0], times, *matrices)[estimate])
    for i, gradient in enumerate(gradients):
        direction = torch.ones_like(gradient) if i in (0, 1, 4) else torch.eye(len(gradient)).double() + 0.5
        moved = [*matrices[:i], matrices[i] + step * exact(direction), *matrices[i + 1 :]]
        slope = (loss(*textbook(y[0], times, *moved)[estimate]) - before) / step
        assert (direction * gradient).sum().item() == pytest.approx(float(slope), rel=1e-4, abs=1e-6)


def test_em_still_raises_the_likelihood():
    y, F, H, Q, R, *_ = gapped_model("plain", 10_000)
    history = torch.as_tensor(KalmanFilter(F, H, Q.diagonal(), R.diagonal()).double().fit(y, iterations=3))
    assert (history.diff() > 0).all()
