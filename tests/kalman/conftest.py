import pytest
import torch


@pytest.fixture
def random_model():
    """Makes float64 measurements, F, H, Q, R, initial mean and covariance, and control."""

    def make(batch, steps, states=3, channels=2, leading=None, gaps=0.0):
        generator = torch.Generator().manual_seed(batch * steps)
        leading = (batch, steps) if leading is None else leading

        def normal(*shape):
            return torch.randn(shape, generator=generator, dtype=torch.float64)

        def covariance(*shape):
            factor = normal(*shape, shape[-1])
            return factor @ factor.mT / shape[-1] + 0.3 * torch.eye(shape[-1])

        y = normal(batch, steps, channels)
        y[torch.rand(y.shape, generator=generator) < gaps] = torch.nan
        F = 0.9 * torch.linalg.qr(normal(*leading, states, states)).Q
        noises = covariance(*leading, states), covariance(*leading, channels)
        prior = normal(batch, states), covariance(*leading[:1], states)
        return [y, F.contiguous(), normal(*leading, channels, states), *noises, *prior, normal(batch, steps, states)]

    return make


@pytest.fixture
def vehicle_model():
    """The same in float32, for speed, two leaks of gravity and two gyro errors, with variances from 1e-8 to 1e3."""

    def make(batch, steps):
        generator = torch.Generator().manual_seed(steps)
        time = 0.2 * torch.arange(steps) + 100 * torch.rand(batch, 1, generator=generator)
        speed = (12 * (time / 20).sin() + 8).relu()
        yaw_rate = 0.3 * (time / 5).sin() ** 9 * (speed > 0)
        F, H = torch.eye(5).repeat(batch, steps, 1, 1), torch.zeros(batch, steps, 2, 5)
        F[..., 0, 1], F[..., 1, 2], F[..., 1, 4] = -0.2, -2.0, -2.0 * yaw_rate
        H[..., 0, 0], H[..., 0, 3], H[..., 1, 0] = yaw_rate, 1.0, 1.0
        Q = torch.tensor([1e-3, 1e-4, 1e-8, 1e-4, 1e-8]).diag().repeat(batch, steps, 1, 1)
        R = torch.stack([torch.full_like(speed, 0.05), torch.where(speed > 0, 1e3, 1e-4)], -1)
        y = torch.stack([speed * yaw_rate + 0.2 * torch.randn(batch, steps, generator=generator), 0 * speed], -1)
        control = torch.zeros(batch, steps, 5)
        control[:, 1:, 0] = speed.diff()
        prior = torch.zeros(batch, 5), torch.tensor([1e3, 1.0, 1e-4, 1.0, 1e-3]).diag().repeat(batch, 1, 1)
        return [y, F, H, Q, R, *prior, control]

    return make


@pytest.fixture
def op_arguments():
    """Puts a model from above in the order and the shapes that the op takes."""

    def arrange(model):
        y, *matrices, mean, covariance, control = model
        matrices = [{2: x[None, None], 3: x.diag_embed(), 4: x}[x.ndim] for x in matrices]
        return y, *matrices, control, mean[:, None], covariance.view(-1, 1, *covariance.shape[-2:])

    return arrange
