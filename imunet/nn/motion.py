"""Speed, and the gravity that slope and tilt leak into the horizontal axes, by Kalman filter."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from imunet.functional import kalman_filter, kalman_smooth
from imunet.io.recording import GRAVITY
from imunet.nn.filter_bank import pick
from imunet.nn.frontend.alignment import LEVELS
from imunet.nn.frontend.framing import STEP_SECONDS
from imunet.nn.kalman import KalmanFilter
from imunet.nn.memory import Memory

# Speed; forward and left acceleration without the leaks; and speed × yaw rate.
MOTION = ("velocity", "pedal", "sideways", "turning")
SPEED, FORWARD_LEAK, PITCH_BIAS, LEFT_LEAK, YAW_TO_PITCH = range(5)

LEAK_SECONDS, BIAS_SECONDS = 150, 600  # slopes and banks do not last
TYPICAL_SPEED, TYPICAL_SPEED_VARIANCE = 13.0, 5000.0  # a weak pull at each step, m/s and m²/s²
SPEED_READING_VARIANCE = 2.0
GATE_SIGNALS = ("known", "valid", "still", "has_speed", "yaw_size", "horizontal", *LEVELS)
MAX_LOG_GATE = 4
EM_ITERATIONS = 5


class _Problem(NamedTuple):
    """What the Kalman filter is given at each step."""

    measurements: Tensor
    transition: Tensor
    observation: Tensor
    control: Tensor
    noise_scale: Tensor  # of the five process and two measurement variances


class MotionFilter(nn.Module):
    """Forward acceleration and pitch rate drive the state. Two measurements correct it.

    One is that left acceleration is speed × yaw rate plus a leak. The other is speed itself: zero at rest, the log's
    own where it has one, and a weak prior. A learnt gate scales each noise by the situation and the device.
    """

    per_yaw_rate: Tensor
    drive: Tensor
    blindness: Tensor

    def __init__(self, causal: bool, enabled: bool = True) -> None:
        super().__init__()
        self.causal, self.enabled = causal, enabled
        transition = torch.diag(1 - STEP_SECONDS / torch.tensor([torch.inf, *[LEAK_SECONDS, BIAS_SECONDS] * 2]))
        transition[SPEED, FORWARD_LEAK], transition[FORWARD_LEAK, PITCH_BIAS] = -STEP_SECONDS, GRAVITY * STEP_SECONDS
        self.kalman = KalmanFilter(
            transition,
            observation=torch.eye(5)[[LEFT_LEAK, SPEED]],
            process_noise=torch.tensor([2e-3, 2e-4, 1e-10, 2e-3, 1e-7]),
            measurement_noise=torch.tensor([0.2, 2.0]),
            initial_mean=torch.tensor([TYPICAL_SPEED, 0, 0, 0, 0]),
            initial_covariance=torch.tensor([10, 0.6, 0.004, 0.4, 0.03]) ** 2,
        )
        self.gate = nn.Linear(len(GATE_SIGNALS), 7)
        nn.init.zeros_(self.gate.weight)
        nn.init.zeros_(self.gate.bias)
        self.requires_grad_(enabled)

        per_yaw_rate = torch.zeros(7, 5)  # the transition, above the observation
        per_yaw_rate[FORWARD_LEAK, YAW_TO_PITCH], per_yaw_rate[5, SPEED] = GRAVITY * STEP_SECONDS, 1
        drive = torch.zeros(2, 5)
        drive[0, SPEED], drive[1, FORWARD_LEAK] = STEP_SECONDS, -GRAVITY * STEP_SECONDS
        self.register_buffer("per_yaw_rate", per_yaw_rate, persistent=False)
        self.register_buffer("drive", drive, persistent=False)
        # Log factors on each noise while the horizontal axes are unknown, and so read zero.
        self.register_buffer("blindness", torch.tensor([4.0, 3, 0, 0, 0, 9, 0]), persistent=False)

    def _problem(self, signals: Tensor, rows: Mapping[str, int]) -> _Problem:
        inputs = pick(
            signals, rows, ("forward", "pitch", "left", "yaw", "known", "valid", "still", "speed", "has_speed")
        )
        driving, left, yaw, known, valid, still, speed, has_speed = inputs.mT.split([2, 1, 1, 1, 1, 1, 1, 1], -1)
        fixed = torch.cat([self.kalman.transition, self.kalman.observation])
        transition, observation = (fixed + yaw[..., None] * self.per_yaw_rate).split([5, 2], 2)
        resting = valid * still**4 / (1.02 - still)
        variance = 1 / (resting + has_speed / SPEED_READING_VARIANCE + 1 / TYPICAL_SPEED_VARIANCE)
        speed = (speed / SPEED_READING_VARIANCE + TYPICAL_SPEED / TYPICAL_SPEED_VARIANCE) * variance
        gated = MAX_LOG_GATE * torch.tanh(self.gate(pick(signals, rows, GATE_SIGNALS).mT))
        scale = (gated + (1 - known) * self.blindness).exp() * nn.functional.pad(variance, (6, 0), value=1)
        return _Problem(torch.cat([left, speed], -1), transition, observation, driving @ self.drive, scale)

    def fit(self, batches: Sequence[tuple[Tensor, Mapping[str, int]]]) -> None:
        """EM for the noises. That of speed is kept: its priors are no real measurements."""
        process, measurement = self.kalman.process_noise(), self.kalman.measurement_noise()
        problems = [self._problem(*batch) for batch in batches]
        for _ in range(EM_ITERATIONS * self.enabled):
            statistics = [
                self.kalman.statistics(
                    problem.measurements,
                    transition=problem.transition,
                    observation=problem.observation,
                    control=problem.control,
                    time_steps=problem.noise_scale[..., SPEED],
                    noise_scale=problem.noise_scale[..., 5:],
                )
                for problem in problems
            ]
            self.kalman.maximize(sum(statistics[1:], statistics[0]), process / 4, measurement / 4)
            self.kalman.measurement_noise.assign(torch.stack([self.kalman.measurement_noise()[0], measurement[1]]))

    def forward(self, signals: Tensor, rows: Mapping[str, int], memory: Memory) -> Tensor:
        """(batch, channels, time) to (batch, len(MOTION), time)."""
        horizontal, yaw, known, valid, speed = pick(
            signals, rows, ("forward", "left", "yaw", "known", "valid", "speed")
        ).split([2, 1, 1, 1, 1], 1)
        if not self.enabled:
            return torch.cat([speed, horizontal, TYPICAL_SPEED * yaw], 1)
        means = self._means(self._problem(signals, rows), memory).mT
        speed, leaks = means[:, :1], means[:, FORWARD_LEAK :: LEFT_LEAK - FORWARD_LEAK]
        return torch.cat([speed * valid, (horizontal - leaks) * known, speed * yaw], 1)

    def _means(self, problem: _Problem, memory: Memory) -> Tensor:
        measurements, transition, observation, control, scale = problem
        variances = scale * torch.cat([self.kalman.process_noise(), self.kalman.measurement_noise()])
        process, measurement = variances.split([5, 2], -1)
        process = process[..., None] * torch.eye(5, dtype=scale.dtype, device=scale.device)
        model = measurements, transition, observation, process, measurement
        prior = self.kalman.initial_mean, self.kalman.initial_covariance
        if not self.causal:
            return kalman_smooth(*model, *prior, control=control, missing=False).means
        mean = memory.recall("mean", (scale.shape[0], 5, 1), scale)
        covariance = memory.recall("covariance", (scale.shape[0], 5, 5), scale)
        fresh, first = (covariance[:, :1, :1] == 0).to(scale.dtype), transition[:, 0]
        mean = (first @ mean + fresh * prior[0][:, None])[..., 0] + control[:, 0]
        covariance = first @ covariance @ first.mT + process[:, 0] + fresh * prior[1]
        result = kalman_filter(*model, mean, covariance, control=control, missing=False)
        memory.store("mean", result.means[:, -1, :, None])
        memory.store("covariance", result.covariances[:, -1])
        return result.means
