"""Speed, and the gravity that slope and tilt leak into the horizontal axes, by Kalman filter."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from imunet.functional import kalman_filter, kalman_smooth
from imunet.io.recording import GRAVITY
from imunet.nn.alignment import LEVELS
from imunet.nn.filter_bank import pick
from imunet.nn.framing import STEP_SECONDS
from imunet.nn.memory import Memory

# Speed; forward and left acceleration without the leaks; and speed × yaw rate.
MOTION = ("velocity", "pedal", "sideways", "turning")
SPEED, FORWARD_LEAK, PITCH_BIAS, LEFT_LEAK, YAW_TO_PITCH = range(5)

LEAK_SECONDS = 150  # slopes and banks do not last
TYPICAL_SPEED, TYPICAL_SPEED_VARIANCE = 13.0, 5000.0  # a weak pull at each step, m/s and m²/s²
SPEED_READING_VARIANCE = 2.0
GATE_SIGNALS = ("known", "valid", "still", "yaw_size", "horizontal", "surge_change", "tilt_change", *LEVELS)

Rows = tuple[Tensor, Mapping[str, int]]


class MotionFilter(nn.Module):
    """Forward acceleration and pitch rate drive the state. Two measurements correct it.

    One is that left acceleration is speed × yaw rate plus a leak. The other is speed itself: zero at rest, the log's
    own where it has one, and a weak prior. A learnt gate scales each noise by the situation and the device.
    """

    def __init__(self, causal: bool, enabled: bool = True) -> None:
        super().__init__()
        self.causal, self.enabled = causal, enabled
        self.log_noise = nn.Parameter(torch.tensor([2e-3, 2e-4, 1e-10, 2e-3, 1e-7, 0.2, 1.0]).log())
        self.gate = nn.Linear(len(GATE_SIGNALS), 7)
        nn.init.zeros_(self.gate.weight)
        nn.init.zeros_(self.gate.bias)
        self.requires_grad_(enabled)

        fixed = torch.eye(5)
        fixed[SPEED, FORWARD_LEAK] = -STEP_SECONDS
        fixed[FORWARD_LEAK, PITCH_BIAS] = GRAVITY * STEP_SECONDS
        fixed[FORWARD_LEAK, FORWARD_LEAK] = fixed[LEFT_LEAK, LEFT_LEAK] = 1 - STEP_SECONDS / LEAK_SECONDS
        fixed[PITCH_BIAS, PITCH_BIAS] = fixed[YAW_TO_PITCH, YAW_TO_PITCH] = 1 - STEP_SECONDS / (4 * LEAK_SECONDS)
        # Transition above observation: what is fixed, and what grows with the yaw rate.
        matrices = torch.zeros(2, 7, 5)
        matrices[0, :5], matrices[1, FORWARD_LEAK, YAW_TO_PITCH] = fixed, GRAVITY * STEP_SECONDS
        matrices[0, 5, LEFT_LEAK] = matrices[1, 5, SPEED] = matrices[0, 6, SPEED] = 1
        drive = torch.zeros(2, 5)
        drive[0, SPEED], drive[1, FORWARD_LEAK] = STEP_SECONDS, -GRAVITY * STEP_SECONDS
        buffers = {
            "matrices": matrices,
            "drive": drive,
            "prior_mean": torch.tensor([TYPICAL_SPEED, 0, 0, 0, 0]),
            "prior_covariance": torch.diag(torch.tensor([10, 0.6, 0.001, 0.4, 0.03]) ** 2),
        }
        for name, value in buffers.items():
            self.register_buffer(name, value, persistent=False)

    def fit(self, batches):
        pass

    def forward(self, signals: Tensor, rows: Mapping[str, int], memory: Memory) -> Tensor:
        """(batch, channels, time) to (batch, len(MOTION), time)."""
        names = ("forward", "pitch", "left", "yaw", "known", "valid", "still", "speed", "has_speed")
        inputs = pick(signals, rows, names).mT
        driving, left, yaw, known, valid, still, speed, has_speed = inputs.split([2, 1, 1, 1, 1, 1, 1, 1], -1)
        if not self.enabled:
            return torch.cat([speed, driving[..., :1], left, TYPICAL_SPEED * yaw], -1).mT
        transition, observation = (self.matrices[0] + yaw[..., None] * self.matrices[1]).split([5, 2], 2)
        control = driving @ self.drive
        resting = valid * still * still / (1.01 - still)
        precision = resting + has_speed / SPEED_READING_VARIANCE + 1 / TYPICAL_SPEED_VARIANCE
        speed = (speed / SPEED_READING_VARIANCE + TYPICAL_SPEED / TYPICAL_SPEED_VARIANCE) / precision
        measurements = torch.cat([left, speed], -1)
        blind = 1 - known
        scales = 4 * torch.tanh(self.gate(pick(signals, rows, GATE_SIGNALS).mT))
        noise = (scales + self.log_noise + blind * signals.new_tensor([4, 3, 0, 0, 0, 9, 0])).exp()
        noise = torch.cat([noise[..., :6], noise[..., 6:] / precision], -1)
        process, measurement = torch.diag_embed(noise[..., :5]), noise[..., 5:]
        if self.causal:
            batch = len(signals)
            mean, covariance = (
                memory.recall("mean", (batch, 5, 1), signals),
                memory.recall("covariance", (batch, 5, 5), signals),
            )
            fresh = (covariance[:, :1, :1] == 0).to(signals.dtype)
            first = transition[:, 0]
            mean = (first @ mean + fresh * self.prior_mean[:, None])[..., 0] + control[:, 0]
            covariance = first @ covariance @ first.mT + process[:, 0] + fresh * self.prior_covariance
            result = kalman_filter(
                measurements,
                transition,
                observation,
                process,
                measurement,
                mean,
                covariance,
                control=control,
                missing=False,
            )
            memory.store("mean", result.means[:, -1, :, None])
            memory.store("covariance", result.covariances[:, -1])
        else:
            result = kalman_smooth(
                measurements,
                transition,
                observation,
                process,
                measurement,
                self.prior_mean,
                self.prior_covariance,
                control=control,
                missing=False,
            )
        velocity, forward_leak, _, left_leak, _ = result.means.split(1, -1)
        pedal, sideways = (driving[..., :1] - forward_leak) * known, (left - left_leak) * known
        return torch.cat([velocity * valid, pedal, sideways, velocity * yaw], -1).mT
