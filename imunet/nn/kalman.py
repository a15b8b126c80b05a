"""A linear Gaussian model with learnable noise."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, fields
from typing import Self, TypedDict, Unpack

import torch
from torch import Tensor, nn

from imunet.functional.kalman import KalmanResult, kalman_filter, kalman_smooth

VARIANCE_FLOOR = 1e-10


class Conditions(TypedDict, total=False):
    """What may come with the measurements, for `filter`, `smooth`, `statistics` and `fit`. A batch of 1 broadcasts."""

    lengths: Tensor | None  # (batch,)
    transition: Tensor | None  # (batch, time, N, N), in place of the model's
    observation: Tensor | None  # (batch, time, M, N), in place of the model's
    control: Tensor | None  # (batch, time, N), added to the predicted mean
    time_steps: Tensor | None  # (batch, time), s since the step before; they scale the process noise
    noise_scale: Tensor | None  # (batch, time, M), factors on each channel's measurement variance
    state: tuple[Tensor, Tensor] | None  # the last filtered mean (batch, N) and covariance of the chunk before
    prior: tuple[Tensor, Tensor] | None  # mean and covariance for step 0, in place of the model's or of `state`
    missing: bool  # False promises that no measurement is NaN


@dataclass(frozen=True)
class KalmanStatistics:
    """What one EM step needs from the data. Those of several batches add up, with `+` or `sum`."""

    process: Tensor  # expected squares of the process noise, per unit time, summed: (N,) or (N, N)
    process_count: Tensor  # ()
    measurement: Tensor  # the same for the measurement noise: (M,) or (M, M)
    measurement_count: Tensor  # (M,) or ()
    log_likelihood: Tensor  # ()

    def __add__(self, other: "KalmanStatistics") -> "KalmanStatistics":
        return KalmanStatistics(*(getattr(self, field.name) + getattr(other, field.name) for field in fields(self)))

    def __radd__(self, other: int) -> "KalmanStatistics":
        return self if other == 0 else NotImplemented


class Covariance(nn.Module):
    """A learnable covariance that stays positive definite. Variances (N,) stay diagonal; a matrix (N, N) is full.

    It is stored as log scales and a triangle free of units, so that one learning rate suits variances of any size.
    """

    def __init__(self, value: Tensor) -> None:
        super().__init__()
        self.log_scale = nn.Parameter(value.new_zeros(len(value)))
        self.mixing = nn.Parameter(torch.zeros_like(value)) if value.ndim == 2 else None
        self.assign(value)

    def forward(self) -> Tensor:
        """The variances (N,), or the matrix (N, N)."""
        if self.mixing is None:
            return (2 * self.log_scale).exp()
        unit = torch.eye(len(self.mixing), dtype=self.mixing.dtype, device=self.mixing.device)
        factor = self.log_scale.exp()[:, None] * (self.mixing.tril(-1) + unit)
        return (factor[:, None] * factor).sum(-1)  # autocast would round a matrix product to half precision

    @torch.no_grad()
    def assign(self, value: Tensor) -> None:
        """Take this value, of the shape that `forward` returns."""
        factor, failed = torch.linalg.cholesky_ex(value.diag() if value.ndim == 1 else value)
        if failed or not factor.isfinite().all():
            raise ValueError(f"a noise covariance must be positive definite, but is {value.tolist()}")
        self.log_scale.copy_(factor.diagonal().log())
        if self.mixing is not None:
            self.mixing.copy_((factor / factor.diagonal()[:, None]).tril(-1))

    @torch.no_grad()
    def maximize(self, squares: Tensor, count: Tensor, floor: float | Tensor) -> None:
        """Take the likeliest value that is no less than the variances `floor`. Without data, nothing changes."""
        value = torch.where(count > 0, squares / count, self()).cpu().double()
        floor = torch.as_tensor(floor, dtype=value.dtype).cpu().expand(len(value))
        if self.mixing is None:
            return self.assign(value.maximum(floor))
        scale = floor.sqrt().outer(floor.sqrt())
        sizes, directions = torch.linalg.eigh(value / scale)
        self.assign(value + (directions * (1 - sizes).relu()) @ directions.T * scale)


class KalmanFilter(nn.Module):
    """N states seen through M channels. The noises are parameters; the rest are buffers.

    Args:
        transition: (N, N).
        observation: (M, N).
        process_noise: per second; variances (N,), which stay diagonal in all learning, or a matrix (N, N).
        measurement_noise: variances (M,), or a matrix (M, M).
        initial_mean: (N,), zeros by default.
        initial_covariance: variances (N,) or a matrix (N, N), the identity by default.
        transition_rate: (N, N), per second. A step of dt seconds then has `transition + dt * transition_rate`.
        time_step: s, for calls without `time_steps`.
    """

    transition: Tensor
    observation: Tensor
    initial_mean: Tensor
    initial_covariance: Tensor
    transition_rate: Tensor | None
    time_step: Tensor

    def __init__(
        self,
        transition: Tensor,
        observation: Tensor,
        process_noise: Tensor,
        measurement_noise: Tensor,
        initial_mean: Tensor | None = None,
        initial_covariance: Tensor | None = None,
        *,
        transition_rate: Tensor | None = None,
        time_step: float = 1.0,
    ) -> None:
        super().__init__()
        if observation.ndim != 2:
            raise ValueError(f"observation must have shape (M, N), but has shape {tuple(observation.shape)}")
        channels, states = observation.shape
        dtype = torch.promote_types(transition.dtype, torch.float32)

        def own(name: str, value: Tensor, *shapes: tuple[int, ...]) -> Tensor:
            if value.shape not in shapes:
                raise ValueError(f"{name} must have shape {' or '.join(map(str, shapes))}, not {tuple(value.shape)}")
            return value.detach().to(transition.device, dtype, copy=True).contiguous()

        vector, square = (states,), (states, states)
        mean = torch.zeros(states) if initial_mean is None else initial_mean
        spread = torch.ones(states) if initial_covariance is None else initial_covariance
        spread = own("initial_covariance", spread, vector, square)
        rate = None if transition_rate is None else own("transition_rate", transition_rate, square)
        self.register_buffer("transition", own("transition", transition, square))
        self.register_buffer("observation", own("observation", observation, (channels, states)))
        self.register_buffer("initial_mean", own("initial_mean", mean, vector))
        self.register_buffer("initial_covariance", spread.diag() if spread.ndim == 1 else spread)
        self.register_buffer("transition_rate", rate)
        self.register_buffer("time_step", self.transition.new_tensor(time_step))
        self.process_noise = Covariance(own("process_noise", process_noise, vector, square))
        self.measurement_noise = Covariance(
            own("measurement_noise", measurement_noise, (channels,), (channels, channels))
        )

    @classmethod
    def per_axis(
        cls, channels: int, process_noise: float = 1.0, measurement_noise: float = 1.0, time_step: float = 1.0
    ) -> Self:
        """Denoises each channel apart, as a random walk seen through white noise."""
        unit, ones = torch.eye(channels), torch.ones(channels)
        vague = 1e4 * measurement_noise * ones
        return cls(unit, unit, process_noise * ones, measurement_noise * ones, None, vague, time_step=time_step)

    @classmethod
    def acceleration_angle_rate(cls, time_step: float = 0.02, angle_measured: bool = True) -> Self:
        """The states paper's model: three axes each of acceleration (m/s²), angle (rad) and angular rate (rad/s).

        The measurements are those nine, in that order, or the six without the angle, which then counts from 0.
        The paper gives no noise levels: these are a start for `fit`.
        """
        unit, rate = torch.eye(9), torch.zeros(9, 9)
        rate[3:6, 6:] = torch.eye(3)
        measured = list(range(9)) if angle_measured else [0, 1, 2, 6, 7, 8]
        variances = [[0.5, 1e-6, 5e-3], [0.1, 1e-4, 1e-4], [100.0, 10.0 if angle_measured else 1e-6, 1.0]]
        process, measurement, initial = torch.tensor(variances).repeat_interleave(3, 1)
        return cls(
            unit,
            unit[measured],
            process,
            measurement[measured],
            None,
            initial,
            transition_rate=rate,
            time_step=time_step,
        )

    def forward(self, measurements: Tensor, **conditions: Unpack[Conditions]) -> KalmanResult:
        """The same as `filter`."""
        return self.filter(measurements, **conditions)

    def filter(self, measurements: Tensor, **conditions: Unpack[Conditions]) -> KalmanResult:
        """The state at each step, given `measurements` (batch, time, M) up to it. NaN marks a missing value."""
        return self._run(measurements, self.process_noise(), self.measurement_noise(), False, **conditions)

    def smooth(self, measurements: Tensor, **conditions: Unpack[Conditions]) -> KalmanResult:
        """The state at each step, given all of `measurements` (batch, time, M)."""
        return self._run(measurements, self.process_noise(), self.measurement_noise(), True, **conditions)

    def _run(
        self,
        measurements: Tensor,
        process: Tensor,
        measurement: Tensor,
        smooth: bool,
        *,
        lengths: Tensor | None = None,
        transition: Tensor | None = None,
        observation: Tensor | None = None,
        control: Tensor | None = None,
        time_steps: Tensor | None = None,
        noise_scale: Tensor | None = None,
        state: tuple[Tensor, Tensor] | None = None,
        prior: tuple[Tensor, Tensor] | None = None,
        missing: bool = True,
    ) -> KalmanResult:
        if time_steps is not None and time_steps.ndim != 2:
            raise ValueError(f"time_steps must have shape (batch, time), but has shape {tuple(time_steps.shape)}")
        if noise_scale is not None and noise_scale.ndim != 3:
            raise ValueError(f"noise_scale must have shape (batch, time, M), but has shape {tuple(noise_scale.shape)}")
        seconds = self.time_step if time_steps is None else time_steps[..., None, None]
        if transition is None:
            rate = self.transition_rate
            transition = self.transition if rate is None else self.transition + seconds * rate
        if process.ndim == 1:
            process = process * torch.eye(len(process), dtype=process.dtype, device=process.device)
        process = seconds * process
        if noise_scale is not None and measurement.ndim == 1:
            measurement = noise_scale * measurement
        elif noise_scale is not None:
            measurement = noise_scale.sqrt()[..., None] * measurement * noise_scale.sqrt()[..., None, :]
        if prior is None and state is not None and measurements.shape[1] != 0:
            prior = _predict(*state, transition, process, control)
        return (kalman_smooth if smooth else kalman_filter)(
            measurements,
            transition,
            self.observation if observation is None else observation,
            process,
            measurement,
            *(prior or (self.initial_mean, self.initial_covariance)),
            lengths,
            control=control,
            missing=missing,
        )

    def statistics(self, measurements: Tensor, **conditions: Unpack[Conditions]) -> KalmanStatistics:
        """The expectation step of EM, for one batch.

        By Fisher's identity, n draws of a noise with covariance S have expected squares n S + 2 S (dL/dS) S, where L
        is the log-likelihood. So one gradient gives them, whatever is missing or changes from step to step.
        """
        noises = [noise().detach().requires_grad_() for noise in (self.process_noise, self.measurement_noise)]
        with torch.enable_grad():
            log_likelihood = self._run(measurements, noises[0], noises[1], False, **conditions).log_likelihood.sum()
            gradients = torch.autograd.grad(log_likelihood, noises)
        lengths, time_steps = conditions.get("lengths"), conditions.get("time_steps")
        batch, steps, _ = measurements.shape
        time = torch.arange(steps, device=measurements.device).expand(batch, -1)
        within = time < (steps if lengths is None else torch.as_tensor(lengths, device=time.device)[:, None])
        continued = conditions.get("state") is not None and conditions.get("prior") is None
        moves = within & (time >= (0 if continued else 1)) & (True if time_steps is None else time_steps > 0)
        seen = within[..., None] & ~measurements.isnan()
        counts = moves.sum(), seen.sum((0, 1)) if noises[1].ndim == 1 else seen.any(-1).sum()
        with torch.no_grad(), _full_precision(time):
            squares = [
                count * noise + 2 * (noise * gradient * noise if noise.ndim == 1 else noise @ gradient @ noise)
                for count, noise, gradient in zip(counts, noises, gradients, strict=True)
            ]
        return KalmanStatistics(squares[0], counts[0], squares[1], counts[1], log_likelihood.detach())

    def maximize(
        self,
        statistics: KalmanStatistics,
        process_floor: float | Tensor = VARIANCE_FLOOR,
        measurement_floor: float | Tensor = VARIANCE_FLOOR,
    ) -> None:
        """The maximisation step of EM. A floor is one positive variance, or one for each state or channel."""
        self.process_noise.maximize(statistics.process, statistics.process_count, process_floor)
        self.measurement_noise.maximize(statistics.measurement, statistics.measurement_count, measurement_floor)

    def fit(
        self,
        measurements: Tensor,
        iterations: int = 50,
        process_floor: float | Tensor = VARIANCE_FLOOR,
        measurement_floor: float | Tensor = VARIANCE_FLOOR,
        **conditions: Unpack[Conditions],
    ) -> list[float]:
        """Learn both noises by EM, and return the log-likelihood before each iteration."""
        history = []
        for _ in range(iterations):
            statistics = self.statistics(measurements, **conditions)
            self.maximize(statistics, process_floor, measurement_floor)
            history.append(statistics.log_likelihood.item())
        return history


def _full_precision(like: Tensor) -> AbstractContextManager[object]:
    device = like.device.type
    return torch.autocast(device, enabled=False) if torch.is_autocast_enabled(device) else nullcontext()


def _predict(
    mean: Tensor, covariance: Tensor, transition: Tensor, process: Tensor, control: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Take a filtered state through the first of these steps."""
    transition, process = (x[:, 0] if x.ndim == 4 else x for x in (transition, process))
    transition = transition.to(mean.dtype)
    with _full_precision(mean):
        mean, covariance = (transition @ mean[..., None])[..., 0], transition @ covariance @ transition.mT + process
    if control is not None:
        mean = mean + (control[:, 0] if control.ndim == 3 else control)
    return mean, covariance
