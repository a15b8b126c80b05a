"""The motion filter of five states, which the models of format 1 hold."""

import torch
from torch import Tensor, nn

from imunet.nn.frontend.aligned import LEVELS
from imunet.nn.frontend.framing import STEP_SECONDS
from imunet.nn.kalman import KalmanFilter
from imunet.nn.motion.kalman import (
    BIAS_SECONDS,
    LEAK_SECONDS,
    TYPICAL_SPEED,
    KalmanMotion,
    Problem,
    resting_precision,
)
from imunet.nn.signals import Signals
from imunet.registry import register
from imunet.vocabulary import GRAVITY

TYPICAL_SPEED_VARIANCE, SPEED_READING_VARIANCE = 5000.0, 2.0  # m²/s²; the first is a weak pull at each step
GATE_SIGNALS = ("known", "valid", "still", "has_speed", "yaw_size", "horizontal", *LEVELS)
MAX_LOG_GATE = 4
BLINDNESS = {"speed": 4.0, "forward_leak": 3.0, "left": 9.0}  # log factors on noises while level axes read zero


@register("kalman")
class BasicMotion(KalmanMotion):
    """Forward acceleration and pitch rate drive the state. Two measurements correct it.

    One is that left acceleration is speed × yaw rate plus a leak. The other is speed itself: zero at rest, the log's
    own where it has one, and a weak prior. A learnt gate scales each noise by the situation and the device.
    """

    states = ("speed", "forward_leak", "pitch_bias", "left_leak", "yaw_to_pitch")
    measurements = ("left", "speed_reading")
    tilt_per_yaw: Tensor
    left_per_yaw: Tensor
    drive: Tensor
    blindness: Tensor

    def __init__(self, causal: bool, enabled: bool = True) -> None:
        super().__init__(causal, enabled)
        dt, tilt, noises = STEP_SECONDS, GRAVITY * STEP_SECONDS, (*self.states, *self.measurements)
        fading = dt / torch.tensor([torch.inf, LEAK_SECONDS, BIAS_SECONDS, LEAK_SECONDS, BIAS_SECONDS])
        self.kalman = KalmanFilter(
            torch.diag(1 - fading)
            + self.matrix(self.states, speed={"forward_leak": -dt}, forward_leak={"pitch_bias": tilt}),
            observation=self.matrix(self.measurements, left={"left_leak": 1}, speed_reading={"speed": 1}),
            process_noise=torch.tensor([2e-3, 2e-4, 1e-10, 2e-3, 1e-7]),
            measurement_noise=torch.tensor([0.2, 2.0]),
            initial_mean=torch.tensor([TYPICAL_SPEED, 0, 0, 0, 0]),
            initial_covariance=torch.tensor([10, 0.6, 0.004, 0.4, 0.03]) ** 2,
        )
        self.gate = nn.Linear(len(GATE_SIGNALS), len(noises))
        nn.init.zeros_(self.gate.weight)
        nn.init.zeros_(self.gate.bias)
        self.requires_grad_(enabled)
        buffers = {
            "tilt_per_yaw": self.matrix(self.states, forward_leak={"yaw_to_pitch": tilt}),
            "left_per_yaw": self.matrix(self.measurements, left={"speed": 1}),
            "drive": self.matrix(("forward", "pitch"), forward={"speed": dt}, pitch={"forward_leak": -tilt}),
            "blindness": torch.tensor([BLINDNESS.get(name, 0.0) for name in noises]),
        }
        for name, value in buffers.items():
            self.register_buffer(name, value, persistent=False)

    def problem(self, signals: Signals) -> Problem:
        left, yaw, known, valid, still, speed, has_speed = signals.columns(
            "left", "yaw", "known", "valid", "still", "speed", "has_speed"
        )
        precision = valid * resting_precision(still) + has_speed / SPEED_READING_VARIANCE + 1 / TYPICAL_SPEED_VARIANCE
        speed = (speed / SPEED_READING_VARIANCE + TYPICAL_SPEED / TYPICAL_SPEED_VARIANCE) / precision
        scale = (MAX_LOG_GATE * self.gate(signals.pick(GATE_SIGNALS).mT).tanh() + (1 - known) * self.blindness).exp()
        return Problem(
            measurements=torch.cat([left, speed], -1),
            transition=self.kalman.transition + yaw[..., None] * self.tilt_per_yaw,
            observation=self.kalman.observation + yaw[..., None] * self.left_per_yaw,
            control=signals.pick(("forward", "pitch")).mT @ self.drive,
            noise_scale=torch.cat([scale[..., :-1], scale[..., -1:] / precision], -1),
        )
