"""The default motion filter, which also finds speed where there are no turns or stops."""

import math

import torch
from torch import Tensor, nn

from imunet.nn.frontend.aligned import LEVELS, SPEED_CUES
from imunet.nn.frontend.evidence import ENERGIES
from imunet.nn.frontend.framing import STEP_SECONDS
from imunet.nn.kalman import KalmanFilter
from imunet.nn.motion.kalman import (
    BIAS_SECONDS,
    LEAK_SECONDS,
    TYPICAL_SPEED,
    KalmanMotion,
    Problem,
    resting_precision,
    varying,
)
from imunet.nn.signals import Signals
from imunet.registry import register
from imunet.vocabulary import DEGREE, GRAVITY

GATE_SIGNALS = ("known", "sure", "valid", "still", "has_speed", "sparseness", *ENERGIES, *LEVELS, *SPEED_CUES)
GATE_SIZES = {
    "yaw": 2 * DEGREE,
    "forward": 0.5,
    "left": 0.5,
    "pitch": DEGREE,
    "roll": DEGREE,
}  # read without their signs
HIDDEN, MAX_LOG_GATE = 32, 5
GATE_GAIN = 0.25  # its inputs are many, so that a step of the optimiser would move it too far
GUESS_VARIANCE, READING_VARIANCE = 2000.0, 2.0  # m²/s², at each step
TYPICAL_LAG = 0.8  # s, of a log's speed
JUDGEMENTS = {  # each one's value while the network says 0, and its change for each unit that it says
    "pitch_trust": (1.5, 1),  # log odds
    "roll_trust": (0.5, 1),
    "guess": (TYPICAL_SPEED, TYPICAL_SPEED / 2),  # m/s
    "guess_weight": (-math.log(GUESS_VARIANCE), 1),  # logarithms of precisions
    "reading_weight": (-math.log(READING_VARIANCE), 1),
    "rest_weight": (0, 1),  # and of a factor on one
    "lag": (TYPICAL_LAG, 1 / 6),  # s
    "vibration": (0, 1 / 4),  # logarithms of factors
    "speed_sd": (0, 1 / 3),
}
BLINDNESS = {"speed": 4.0, "forward_leak": 3.0, "left_leak": 3.0, "left": 9.0}  # log factors while level axes read zero


@register("cued_kalman")
class CuedMotion(KalmanMotion):
    """Forward acceleration drives speed, and the gyro turns the gravity that leaks into the level axes.

    Three measurements correct that. Left acceleration is speed × yaw rate plus a leak. Speed is zero at rest, near the
    log's own if it has one, and near a guess from `SPEED_CUES`. And speed goes with vibration, on a scale,
    `usual_speed`, that this log's turns and stops have shown. A small network sets each noise, makes the guess, and
    says how far the gyro's tilt axes can be believed.
    """

    states = ("speed", "forward_leak", "left_leak", "pitch_bias", "roll_bias", "yaw_to_pitch", "usual_speed")
    measurements = ("left", "speed_reading", "vibration")
    transition_terms: Tensor
    observation_terms: Tensor
    drive: Tensor
    blindness: Tensor
    sizes: Tensor
    is_reading: Tensor
    usual: Tensor
    ranges: Tensor

    def __init__(self, causal: bool, enabled: bool = True) -> None:
        super().__init__(causal, enabled)
        dt, tilt, noises = STEP_SECONDS, GRAVITY * STEP_SECONDS, (*self.states, *self.measurements)
        # Seconds that it takes to fade, process variance, and the prior's mean and standard deviation.
        habits = {
            "speed": (torch.inf, 2e-3, TYPICAL_SPEED, 10),
            "forward_leak": (LEAK_SECONDS, 2e-4, 0, 0.6),
            "left_leak": (LEAK_SECONDS, 1e-3, 0, 0.4),
            "pitch_bias": (BIAS_SECONDS, 1e-10, 0, 0.002),
            "roll_bias": (BIAS_SECONDS, 1e-10, 0, 0.002),
            "yaw_to_pitch": (BIAS_SECONDS, 1e-7, 0, 0.015),
            "usual_speed": (torch.inf, 3e-2, TYPICAL_SPEED, 10),
        }
        seconds, process, mean, spread = torch.tensor([habits[name] for name in self.states]).T
        couplings = {
            "speed": {"forward_leak": -dt},
            "forward_leak": {"pitch_bias": tilt},
            "left_leak": {"roll_bias": -tilt},
        }
        self.kalman = KalmanFilter(
            torch.diag(1 - dt / seconds) + self.matrix(self.states, **couplings),
            observation=self.matrix(
                self.measurements, left={"left_leak": 1}, speed_reading={"speed": 1}, vibration={"speed": 1}
            ),
            process_noise=process.clone(),
            measurement_noise=torch.tensor([0.1, 2.0, 1500.0]),
            initial_mean=mean.clone(),
            initial_covariance=spread**2,
        )
        self.hidden = nn.Linear(len(GATE_SIGNALS) + len(GATE_SIZES), HIDDEN)
        self.gate = nn.Linear(self.hidden.in_features + HIDDEN, len(noises) + len(JUDGEMENTS))
        nn.init.normal_(self.gate.weight, std=0.01)
        nn.init.zeros_(self.gate.bias)
        self.requires_grad_(enabled)

        # As the car turns, a leak on one level axis becomes a leak on the other.
        per_pitch_yaw = self.matrix(self.states, forward_leak={"left_leak": dt, "yaw_to_pitch": tilt})
        per_roll_yaw = self.matrix(self.states, left_leak={"forward_leak": -dt})
        per_yaw = self.matrix(self.measurements, left={"speed": 1})
        per_vibration = self.matrix(self.measurements, vibration={"usual_speed": -1})
        drive = {"forward": {"speed": dt}, "pitch": {"forward_leak": -tilt}, "roll": {"left_leak": tilt}}
        usual, slopes = torch.tensor([*[(0, 1)] * len(noises), *JUDGEMENTS.values()]).T[..., None]
        buffers = {
            "usual": usual.clone(),
            "ranges": MAX_LOG_GATE * slopes,
            "transition_terms": torch.stack([per_pitch_yaw, per_roll_yaw], -1),
            "observation_terms": torch.stack([per_yaw, per_vibration], -1),
            "drive": self.matrix(list(drive), **drive),
            "blindness": torch.tensor([BLINDNESS.get(name, 0.0) for name in noises]),
            "sizes": torch.tensor(list(GATE_SIZES.values()))[:, None],
            "is_reading": torch.tensor([name == "speed_reading" for name in noises]),
        }
        for name, value in buffers.items():
            self.register_buffer(name, value, persistent=False)

    def problem(self, signals: Signals) -> Problem:
        forward, left, pitch, roll, yaw, known, valid, still, read, has_speed, vibration = signals.columns(
            "forward", "left", "pitch", "roll", "yaw", "known", "valid", "still", "speed", "has_speed", "vibration"
        )
        log_noises, says = self._judge(signals)
        pitch_trust, roll_trust = says["pitch_trust"].sigmoid(), says["roll_trust"].sigmoid()

        guess_weight, reading_weight = says["guess_weight"].exp(), has_speed * says["reading_weight"].exp()
        weight = guess_weight + reading_weight + valid * says["rest_weight"].exp() * resting_precision(still)
        speed = (guess_weight * says["guess"] + reading_weight * (read + says["lag"] * forward)) / weight
        shaking = valid * (1 - still) * torch.exp(vibration.clamp(-1, 1) + says["vibration"])

        turning = torch.cat([pitch_trust, roll_trust], -1) * yaw
        scale = (log_noises + (1 - known) * self.blindness).exp()
        return Problem(
            measurements=nn.functional.pad(torch.cat([left, speed], -1), (0, 1)),
            transition=varying(self.kalman.transition, self.transition_terms, turning),
            observation=varying(self.kalman.observation, self.observation_terms, torch.cat([yaw, shaking], -1)),
            control=torch.cat([forward, pitch_trust * pitch, roll_trust * roll], -1) @ self.drive,
            noise_scale=torch.where(self.is_reading, scale / weight, scale),
            speed_sd_scale=says["speed_sd"].exp(),
        )

    def _judge(self, signals: Signals) -> tuple[Tensor, dict[str, Tensor]]:
        """Log factors on the noises, which start at about 0, and `JUDGEMENTS`."""
        said = signals.in_chunks(self._network, 2).mT
        log_noises, *judgements = said.split([len(self.blindness), *[1] * len(JUDGEMENTS)], -1)
        return log_noises, dict(zip(JUDGEMENTS, judgements, strict=True))

    def _network(self, signals: Signals) -> Tensor:
        sizes = (signals.pick(GATE_SIZES).abs() / self.sizes + 1).log()
        inputs = torch.cat([signals.pick(GATE_SIGNALS), sizes], 1)
        hidden = _layer(self.hidden, inputs, 2 * GATE_GAIN)
        return self.usual.addcmul(self.ranges, _layer(self.gate, torch.cat([inputs, hidden], 1), GATE_GAIN / 2))


def _layer(linear: nn.Linear, rows: Tensor, gain: float) -> Tensor:
    """`tanh(gain × linear)` of `rows` (batch, channels, time). With time last, each output is contiguous."""
    weight = (gain * linear.weight).expand(rows.shape[0], -1, -1)
    return torch.baddbmm(gain * linear.bias[:, None], weight, rows).tanh_()
