"""What the built-in motion filters share: a linear model that changes at each step, and its classic fit."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from imunet.functional import kalman_filter, kalman_smooth
from imunet.functional.kalman import KalmanResult
from imunet.functional.precision import without_autocast
from imunet.nn.kalman import KalmanFilter
from imunet.nn.memory import Memory
from imunet.nn.motion.estimator import MotionEstimator
from imunet.nn.signals import Signals

LEAK_SECONDS, BIAS_SECONDS = 150, 600  # slopes and banks do not last
TYPICAL_SPEED = 13.0  # m/s
EM_ITERATIONS = 5
UNITS = {  # of the states and measurements
    **dict.fromkeys(("speed", "usual_speed", "speed_reading", "vibration"), "m/s"),
    **dict.fromkeys(("forward_leak", "left_leak", "left"), "m/s²"),
    **dict.fromkeys(("pitch_bias", "roll_bias"), "rad/s"),
    "yaw_to_pitch": "rad",
}


class Problem(NamedTuple):
    """What the Kalman filter is given at each step, for N states and M measurements."""

    measurements: Tensor  # (batch, time, M)
    transition: Tensor  # (batch, time, N, N)
    observation: Tensor  # (batch, time, M, N)
    control: Tensor  # (batch, time, N)
    noise_scale: Tensor  # (batch, time, N + M), of the process variances and then the measurements'
    speed_sd_scale: Tensor | float = 1.0  # (batch, time, 1): errors last, which the filter's own variance leaves out


def varying(fixed: Tensor, terms: Tensor, factors: Tensor) -> Tensor:
    """(batch, time, rows, N): `fixed` (rows, N) plus `terms` (rows, N, K) times `factors` (batch, time, K)."""
    return nn.functional.linear(factors, terms.flatten(0, 1), fixed.flatten()).unflatten(-1, fixed.shape)


def resting_precision(still: Tensor) -> Tensor:
    """How firmly a chance of standing `still` says that speed is 0, in s²/m²."""
    return still**4 / (1.02 - still)


class KalmanMotion(MotionEstimator):
    """Its `states` include `speed`, `forward_leak` and `left_leak`, and its first measurement is left acceleration.

    Unless `enabled`, the readings pass through unfiltered.
    """

    # Speed; forward and left acceleration without the leaks; speed × yaw rate; and speed's standard deviation.
    outputs: Sequence[str] = ("velocity", "pedal", "sideways", "turning", "velocity_sd")
    states: ClassVar[tuple[str, ...]]
    measurements: ClassVar[tuple[str, ...]]
    kalman: KalmanFilter

    def __init__(self, causal: bool, enabled: bool) -> None:
        super().__init__()
        self.causal, self.enabled = causal, enabled
        self.outputs = self.outputs if enabled else self.outputs[:-1]

    @abstractmethod
    def problem(self, signals: Signals) -> Problem: ...

    def matrix(self, rows: Sequence[str], **entries: dict[str, float]) -> Tensor:
        """(len(rows), len(states)), from the entries of the named rows."""
        return torch.tensor([[entries.get(row, {}).get(state, 0.0) for state in self.states] for row in rows])

    def fit(self, batches: Sequence[Signals]) -> None:
        """EM for the noises. Only left acceleration is a real measurement, so the others' are kept."""
        process, measurement = self.kalman.process_noise(), self.kalman.measurement_noise()
        problems = [self.problem(signals) for signals in batches]
        for _ in range(EM_ITERATIONS * self.enabled):
            statistics = [
                self.kalman.statistics(
                    problem.measurements,
                    transition=problem.transition,
                    observation=problem.observation,
                    control=problem.control,
                    time_steps=problem.noise_scale[..., self.states.index("speed")],
                    noise_scale=problem.noise_scale[..., len(self.states) :],
                )
                for problem in problems
            ]
            self.kalman.maximize(sum(statistics[1:], statistics[0]), process / 4, measurement / 4)
            self.kalman.measurement_noise.assign(torch.cat([self.kalman.measurement_noise()[:1], measurement[1:]]))

    def forward(self, signals: Signals, memory: Memory) -> Tensor:
        forward, left, yaw, known, valid, read = signals.columns("forward", "left", "yaw", "known", "valid", "speed")
        if not self.enabled:
            return torch.cat([read, forward, left, TYPICAL_SPEED * yaw], -1).mT
        with without_autocast(forward):
            problem, row = self.problem(signals), self.states.index("speed")
            result = self._estimate(problem, memory)
        state = dict(zip(self.states, result.means.split(1, -1), strict=True))
        variance = result.covariances.flatten(-2).narrow(-1, row * len(self.states) + row, 1)
        speed_sd = variance.clamp(min=1e-4).sqrt() * problem.speed_sd_scale
        pedal, sideways = (forward - state["forward_leak"]) * known, (left - state["left_leak"]) * known
        return torch.cat([state["speed"] * valid, pedal, sideways, state["speed"] * yaw, speed_sd], -1).mT

    def _estimate(self, problem: Problem, memory: Memory) -> KalmanResult:
        measurements, transition, observation, control, scale, _ = problem
        variances = scale * torch.cat([self.kalman.process_noise(), self.kalman.measurement_noise()])
        process, measurement = variances.split([len(self.states), len(self.measurements)], -1)
        model = measurements, transition, observation, process, measurement
        mean, covariance = self.kalman.initial_mean, self.kalman.initial_covariance
        if not self.causal:
            return kalman_smooth(*model, mean, covariance, control=control, missing=False)
        last_mean, last_covariance = memory.stored("mean"), memory.stored("covariance")
        if last_mean is not None and last_covariance is not None:  # an exported stream starts with zeros there
            fresh, first = last_covariance[:, :1, :1] == 0, transition[:, 0]
            mean = torch.where(fresh, mean[:, None], first @ last_mean)[..., 0]
            covariance = torch.where(fresh, covariance, first @ last_covariance @ first.mT)
        unit = torch.eye(len(self.states), dtype=scale.dtype, device=scale.device)
        prior = mean + control[:, 0], covariance + process[:, :1] * unit
        result = kalman_filter(*model, *prior, control=control, missing=False)
        memory.store("mean", result.means[:, -1, :, None])
        memory.store("covariance", result.covariances[:, -1])
        return result
