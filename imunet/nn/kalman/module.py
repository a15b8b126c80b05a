"""A linear Gaussian model with learnable noises and matrices."""

from typing import Self, Unpack

import torch
from torch import Tensor, nn

from imunet.functional.inputs import Array, Lengths, Seed, as_tensor, random_source, require_steps
from imunet.functional.kalman import KalmanResult
from imunet.nn.kalman.covariance import Covariance
from imunet.nn.kalman.em import KalmanStatistics, expectations, store_likeliest
from imunet.nn.kalman.steps import Conditions, KalmanForecast, KalmanSample, StepModel, as_tensors, predict

VARIANCE_FLOOR = 1e-10


class KalmanFilter(nn.Module):
    """N states seen through M channels. The noises are parameters.

    `transition`, `observation`, `initial_mean` and `transition_rate` are learnt too, by gradient or by EM, if they are
    given as an `nn.Parameter`. Otherwise they are buffers.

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
        transition: Array,
        observation: Array,
        process_noise: Array,
        measurement_noise: Array,
        initial_mean: Array | None = None,
        initial_covariance: Array | None = None,
        *,
        transition_rate: Array | None = None,
        time_step: float = 1.0,
    ) -> None:
        super().__init__()
        transition, observation = as_tensor("transition", transition), as_tensor("observation", observation)
        if isinstance(initial_covariance, nn.Parameter):
            raise ValueError("initial_covariance cannot be a Parameter, as it must stay positive: learn one as prior=")
        if observation.ndim != 2:
            raise ValueError(f"observation must have shape (M, N), but has shape {tuple(observation.shape)}")
        channels, states = observation.shape
        dtype = torch.promote_types(transition.dtype, torch.float32)

        def own(name: str, value: Array, *shapes: tuple[int, ...]) -> Tensor:
            value = as_tensor(name, value)
            if value.shape not in shapes:
                raise ValueError(f"{name} must have shape {' or '.join(map(str, shapes))}, not {tuple(value.shape)}")
            return value.detach().to(transition.device, dtype, copy=True).contiguous()

        def hold(name: str, value: Array | None, shape: tuple[int, ...]) -> None:
            copy = None if value is None else own(name, value, shape)
            if isinstance(value, nn.Parameter):
                self.register_parameter(name, value)  # the caller's own, which may be tied to another or optimised
            else:
                self.register_buffer(name, copy)

        vector, square = (states,), (states, states)
        mean = torch.zeros(states) if initial_mean is None else initial_mean
        spread = torch.ones(states) if initial_covariance is None else initial_covariance
        spread = own("initial_covariance", spread, vector, square)
        hold("transition", transition, square)
        hold("observation", observation, (channels, states))
        hold("initial_mean", mean, vector)
        self.register_buffer("initial_covariance", spread.diag() if spread.ndim == 1 else spread)
        hold("transition_rate", transition_rate, square)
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

    def forward(self, measurements: Array, **conditions: Unpack[Conditions]) -> KalmanResult:
        """The same as `filter`."""
        return self.filter(measurements, **conditions)

    def filter(self, measurements: Array, **conditions: Unpack[Conditions]) -> KalmanResult:
        """The state at each step, given `measurements` (batch, time, M) up to it. NaN marks a missing value."""
        return self._estimate(measurements, conditions, smooth=False)

    def smooth(self, measurements: Array, **conditions: Unpack[Conditions]) -> KalmanResult:
        """The state at each step, given all of `measurements` (batch, time, M)."""
        return self._estimate(measurements, conditions, smooth=True)

    def forecast(self, measurements: Array, steps: int, **conditions: Unpack[Conditions]) -> KalmanForecast:
        """The `steps` after each sequence's own end. Conditions that vary must cover time + `steps`."""
        require_steps(steps)
        padded = nn.functional.pad(self._measured(measurements, conditions), (0, 0, 0, steps))
        return self._under(padded, conditions).forecast(padded, steps)

    @torch.no_grad()
    def sample(
        self, steps: int, batch: int = 1, *, seed: Seed = None, **conditions: Unpack[Conditions]
    ) -> KalmanSample:
        """Draw `batch` sequences. `seed` is a number, a CPU `torch.Generator`, or None for torch's global one."""
        require_steps(steps)
        unseen = self.time_step.new_full((batch, steps, len(self.observation)), torch.nan)
        return self._under(unseen, conditions).sample(unseen, random_source(seed))

    def _measured(self, measurements: Array, conditions: Conditions) -> Tensor:
        missing = torch.nan if conditions.get("missing", True) else None
        y = as_tensor("measurements", measurements, self.time_step, missing)
        if y.ndim != 3:
            raise ValueError(f"measurements must have shape (batch, time, M), but have shape {tuple(y.shape)}")
        return y

    def _estimate(self, measurements: Array, conditions: Conditions, smooth: bool) -> KalmanResult:
        y = self._measured(measurements, conditions)
        return self._under(y, conditions).estimate(y, smooth)

    def _under(self, y: Tensor, conditions: Conditions) -> StepModel:
        return self._model(y, self.process_noise(), self.measurement_noise(), **as_tensors(conditions, y))

    def _model(
        self,
        measurements: Tensor,
        process: Tensor,
        measurement: Tensor,
        *,
        lengths: Lengths = None,
        transition: Tensor | None = None,
        observation: Tensor | None = None,
        control: Tensor | None = None,
        time_steps: Tensor | None = None,
        noise_scale: Tensor | None = None,
        state: tuple[Tensor, Tensor] | None = None,
        prior: tuple[Tensor, Tensor] | None = None,
        missing: bool = True,
    ) -> StepModel:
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
            prior = predict(*state, transition, process, control)
        observation = self.observation if observation is None else observation
        mean, covariance = prior or (self.initial_mean, self.initial_covariance)
        return StepModel(transition, observation, process, measurement, mean, covariance, lengths, control, missing)

    def statistics(self, measurements: Array, **conditions: Unpack[Conditions]) -> KalmanStatistics:
        """The expectation step of EM, for one batch."""
        y = self._measured(measurements, conditions)
        noises = self.process_noise(), self.measurement_noise()
        return expectations(self._model, y, noises, self._learnt(), self.time_step, as_tensors(conditions, y))

    def _learnt(self) -> dict[str, Tensor]:
        return {name: value for name, value in self.named_parameters(recurse=False) if value.requires_grad}

    def maximize(
        self,
        statistics: KalmanStatistics,
        process_floor: float | Array = VARIANCE_FLOOR,
        measurement_floor: float | Array = VARIANCE_FLOOR,
    ) -> None:
        """The maximisation step of EM. A floor is one positive variance, or one for each state or channel."""
        process, measurement = store_likeliest(self._learnt(), statistics)
        self.process_noise.maximize(process, statistics.process_count, process_floor)
        self.measurement_noise.maximize(measurement, statistics.measurement_count, measurement_floor)

    def fit(
        self,
        measurements: Array,
        iterations: int = 50,
        process_floor: float | Array = VARIANCE_FLOOR,
        measurement_floor: float | Array = VARIANCE_FLOOR,
        **conditions: Unpack[Conditions],
    ) -> list[float]:
        """Learn the parameters by EM, and return the log-likelihood before each iteration."""
        history = []
        for _ in range(iterations):
            statistics = self.statistics(measurements, **conditions)
            self.maximize(statistics, process_floor, measurement_floor)
            history.append(statistics.log_likelihood.item())
        return history
