"""The model at each step of a call, and what follows from it without any data."""

from typing import Any, NamedTuple, TypedDict

import torch
from torch import Tensor

from imunet.functional.inputs import Array, Lengths, as_tensor, checked_lengths
from imunet.functional.kalman import KalmanResult, kalman_filter, kalman_smooth
from imunet.functional.precision import exact_product
from imunet.ops.reference.hmm import within


class Conditions(TypedDict, total=False):
    """What may come with the measurements, in any method of a `KalmanFilter`. A batch of 1 broadcasts."""

    lengths: Lengths  # (batch,)
    transition: Array | None  # (batch, time, N, N), in place of the model's
    observation: Array | None  # (batch, time, M, N), in place of the model's
    control: Array | None  # (batch, time, N), added to the predicted mean
    time_steps: Array | None  # (batch, time), s since the step before; they scale the process noise
    noise_scale: Array | None  # (batch, time, M), factors on each channel's measurement variance
    state: tuple[Array, Array] | None  # the last filtered mean (batch, N) and covariance of the chunk before
    prior: tuple[Array, Array] | None  # mean and covariance for step 0, in place of the model's or of `state`
    missing: bool  # False promises that no measurement is NaN


class KalmanSample(NamedTuple):
    states: Tensor  # (batch, time, N), 0 past a sequence's length
    measurements: Tensor  # (batch, time, M), NaN there


class KalmanForecast(NamedTuple):
    """The distributions of the state and of the measurement, with its noise, at each step ahead."""

    means: Tensor  # (batch, steps, N)
    covariances: Tensor  # (batch, steps, N, N)
    measurement_means: Tensor  # (batch, steps, M)
    measurement_covariances: Tensor  # (batch, steps, M, M)


def as_tensors(conditions: Conditions, like: Tensor) -> dict[str, Any]:
    """The conditions, with their arrays as tensors on the device of `like`."""

    def convert(name: str, value: Any) -> Any:
        if value is None or name in ("lengths", "missing"):
            return value
        if name in ("state", "prior"):
            return tuple(as_tensor(name, part, like) for part in value)
        return as_tensor(name, value, like)

    return {name: convert(name, value) for name, value in conditions.items()}


def as_matrices(noise: Tensor) -> Tensor:
    """From any of the shapes that `kalman_filter` takes."""
    return noise.diag_embed() if noise.ndim in (1, 3) else noise


def _draw(covariances: Tensor, shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
    """Vectors (*shape, size) around 0. Unlike a Cholesky factor, eigenvectors allow a variance of 0."""
    sizes, directions = torch.linalg.eigh(covariances.cpu().double().nan_to_num(0))  # padding may hold anything
    noise = sizes.relu().sqrt() * torch.randn(*shape, sizes.shape[-1], generator=generator, dtype=sizes.dtype)
    return torch.einsum("...ij,...j->...i", directions, noise).to(covariances)


class StepModel(NamedTuple):
    """The arguments of `kalman_filter`, after the measurements."""

    transition: Tensor
    observation: Tensor
    process_noise: Tensor
    measurement_noise: Tensor
    initial_mean: Tensor
    initial_covariance: Tensor
    lengths: Lengths
    control: Tensor | None
    missing: bool

    def estimate(self, measurements: Tensor, smooth: bool = False) -> KalmanResult:
        return (kalman_smooth if smooth else kalman_filter)(measurements, **self._asdict())

    def forecast(self, padded: Tensor, steps: int) -> KalmanForecast:
        """`padded` is the measurements with `steps` more of any value."""
        batch, total, _ = padded.shape
        ends = checked_lengths(self.lengths, padded[:, :-steps])
        past = torch.where(within(ends, total)[..., None], padded, torch.nan)
        result = self._replace(lengths=None if self.lengths is None else ends + steps, missing=True).estimate(past)
        ahead = torch.arange(batch)[:, None], ends[:, None] + torch.arange(steps, device=ends.device)
        means, covariances = result.means[ahead], result.covariances[ahead]
        H, R = (
            x.to(means).expand(batch, total, -1, -1)[ahead]
            for x in (self.observation, as_matrices(self.measurement_noise))
        )
        expected = exact_product(H, means[..., None])[..., 0]
        return KalmanForecast(means, covariances, expected, exact_product(H, covariances, H.mT) + R)

    def sample(self, unseen: Tensor, generator: torch.Generator) -> KalmanSample:
        """`unseen` (batch, time, M) is all NaN. A filter that sees nothing follows the transition and the control."""
        shape, blind = unseen.shape[:2], self._replace(missing=True)
        expected = blind.estimate(unseen).means
        deviations = blind._replace(
            initial_mean=_draw(self.initial_covariance, shape[:1], generator),
            control=_draw(self.process_noise, shape, generator),
        )
        states = expected + deviations.estimate(unseen).means
        measurements = exact_product(self.observation.to(states), states[..., None])[..., 0]
        measurements += _draw(as_matrices(self.measurement_noise), shape, generator)
        valid = within(checked_lengths(self.lengths, unseen), shape[1])
        return KalmanSample(states, torch.where(valid[..., None], measurements, torch.nan))


def predict(
    mean: Tensor, covariance: Tensor, transition: Tensor, process: Tensor, control: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Take a filtered state through the first of these steps."""
    transition, process = (x[:, 0] if x.ndim == 4 else x for x in (transition, process))
    transition = transition.to(mean.dtype)
    mean = exact_product(transition, mean[..., None])[..., 0]
    covariance = exact_product(transition, covariance.to(mean.dtype), transition.mT) + process
    if control is not None:
        mean = mean + (control[:, 0] if control.ndim == 3 else control)
    return mean, covariance
