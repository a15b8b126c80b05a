"""Finds the mount, and turns sensor readings into vehicle axes."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from imunet.io.recording import GRAVITY
from imunet.nn.frontend.evidence import DEGREE, ENERGIES, Evidence
from imunet.nn.frontend.sums import fading_sums
from imunet.nn.memory import Memory
from imunet.nn.vectors import across, cross, dot, length, outer, times, unit

LEVELS = tuple(f"{level}_{energy}" for level in ("quiet", "moving") for energy in ENERGIES)
_SCALARS = ("forward", "left", "pitch", "yaw", "horizontal", "known", "valid", "speed", "has_speed")
SIGNALS = (*_SCALARS, *ENERGIES, *LEVELS)

HANDLING_LEAD_STEPS = 7
USUAL_ACCEL, USUAL_RATE = 0.1, 0.4 * DEGREE  # RMS of an energy
# Stands in for forward until that is known. No usual mount has it pointing up.
ANY_DIRECTION = (0.8, 0.5, 0.33)

# Evidence for the forward axis is a squared t statistic.
KNOWN_EVIDENCE = 7.0
DECLARED_EVIDENCE = 40.0
MAX_SPEED_EVIDENCE = 20.0
INDEPENDENT_STEPS = 10


class Aligned(NamedTuple):
    """A log in vehicle axes, every 0.2 s. Shapes are (batch, time, 1) unless said otherwise."""

    forward: Tensor  # m/s², 0 until `known`
    left: Tensor  # m/s², 0 until `known`
    pitch: Tensor  # rad/s, nose down; 0 until `known`
    yaw: Tensor  # rad/s, to the left
    horizontal: Tensor  # m/s², the size of the level acceleration
    known: Tensor  # 1 once forward is known
    valid: Tensor  # 1 where the step can be judged
    speed: Tensor  # m/s, the log's own
    has_speed: Tensor
    energies: Tensor  # (batch, time, len(ENERGIES)), logarithms on a scale of about 1
    levels: Tensor  # (batch, time, len(LEVELS)), their means for this device, at rest and moving
    mount: Tensor  # (batch, time, 3, 3): forward, left and up in sensor axes; forward and left are 0 until known
    yaw_bias: Tensor  # rad/s

    @property
    def signals(self) -> Tensor:
        """(batch, time, len(SIGNALS)); 0 where not valid."""
        return torch.cat([*(getattr(self, name) for name in _SCALARS), self.energies, self.levels], -1) * self.valid

    def turn(self, frames: Tensor) -> Tensor:
        """Acceleration, rate and any more vectors (batch, time, 10, 3 × vectors), from sensor to vehicle axes.

        Gravity and the yaw rate's bias are taken out. Until forward is known, x and y are level but arbitrary.
        """
        forward, _, up = self.mount.unbind(2)
        forward = forward + (1 - self.known) * unit(across(up.new_tensor(ANY_DIRECTION), up))
        axes = torch.stack([forward, cross(up, forward), up], -1)
        accel, gyro, *others = (vector @ axes for vector in frames.split(3, -1))
        vertical = up.new_tensor([0, 0, 1])
        return torch.cat([accel - GRAVITY * vertical, gyro - self.yaw_bias[..., None] * vertical, *others], -1)


class Alignment(nn.Module):
    """Up is the mean acceleration. Left is the direction whose acceleration best predicts the yaw rate.

    Both come from running sums, which start again when the device is handled. Causal mode sums the past, and offline
    mode the future too. Regression, unlike plain correlation, is not misled by drivers who speed up out of turns.
    """

    usual_energies: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("usual_energies", 2 * torch.tensor([USUAL_ACCEL, USUAL_RATE] * 4).log(), persistent=False)

    def forward(self, evidence: Evidence, declared: Tensor, causal: bool, memory: Memory) -> Aligned:
        """`declared` is (batch, 4): forward in sensor axes or zeros, then 1 for a log in earth axes."""
        step = evidence if causal else _handled_earlier(evidence)
        energies = (step.log_energies - self.usual_energies) / 4
        terms = {
            "steps": step.valid,
            "accel": step.valid * step.accel,
            "gyro": step.valid * step.gyro,
            "quiet_steps": step.quiet,
            "quiet_gyro": step.quiet * step.gyro,
            "quiet_energies": step.quiet * energies,
            "moving_steps": step.moving,
            "moving_energies": step.moving * energies,
            "spread": outer(step.swing, step.swing),
            "cornering": step.swing * step.yaw_swing,
            "yaw_power": step.yaw_swing * step.yaw_swing,
            "pull": step.pull,
        }
        total = fading_sums(terms, step.keep * step.undisturbed, causal, memory)
        up = unit(total["accel"])

        declared_forward, earth_axes = declared[:, None].split([3, 1], -1)
        moved = (1 - step.undisturbed).cumsum(1) + memory.recall("moved", (up.shape[0], 1, 1), up)
        memory.store("moved", moved[:, -1:].clamp(max=1))
        from_user = torch.where(moved < 0.5, DECLARED_EVIDENCE * declared_forward, 0)
        from_speed = total["pull"] * (MAX_SPEED_EVIDENCE / (dot(total["pull"], total["pull"]) + 100**2).sqrt())
        ahead = across(_from_turns(total, up) + from_speed + from_user, up) * dot(up, up)  # 0 before any sample
        sureness = length(ahead)
        known = torch.where(sureness > KNOWN_EVIDENCE, 1 - earth_axes, 0)
        forward = ahead * (known / sureness.clamp(min=1))
        left = cross(up, forward)

        # Each mean starts from one step of no bias and ordinary noise.
        quiet_steps, moving_steps = total["quiet_steps"] + 1, total["moving_steps"] + 1
        yaw_bias = dot(total["quiet_gyro"], up) / quiet_steps
        # A car cannot pitch for long, so the plain mean shows that bias well before any quiet spell does.
        pitch_bias = (total["quiet_gyro"] + total["gyro"]) / (quiet_steps + total["steps"])
        return Aligned(
            forward=dot(step.accel, forward),
            left=dot(step.accel, left),
            pitch=dot(step.gyro - pitch_bias, left),
            yaw=dot(step.gyro, up) - yaw_bias,
            horizontal=length(across(step.accel, up)),
            known=known,
            valid=step.valid,
            speed=step.speed,
            has_speed=step.has_speed,
            energies=energies,
            levels=torch.cat([total["quiet_energies"] / quiet_steps, total["moving_energies"] / moving_steps], -1),
            mount=torch.stack([forward, left, up], 2),
            yaw_bias=yaw_bias,
        )


def _handled_earlier(evidence: Evidence) -> Evidence:
    """Handling begins before it is plain."""
    lead = nn.functional.pad(-evidence.undisturbed.mT, (0, HANDLING_LEAD_STEPS), value=-1)
    undisturbed = -nn.functional.max_pool1d(lead, HANDLING_LEAD_STEPS + 1, 1).mT
    weighted = ("valid", "quiet", "moving", "swing", "yaw_swing", "pull")
    return evidence._replace(
        undisturbed=undisturbed, **{name: getattr(evidence, name) * undisturbed for name in weighted}
    )


def _from_turns(total: dict[str, Tensor], up: Tensor) -> Tensor:
    """Forward, as long as the evidence for it.

    With S the spread of level acceleration and c its product with the yaw rate, left is S⁻¹ c. In a plane, that puts
    forward along S (c × up), which needs no inverse.
    """
    sideways = across(total["cornering"], up)
    ahead = cross(sideways, up)
    ridge = 0.1**2 * total["moving_steps"] + 1
    bent_ahead, bent_sideways = (times(total["spread"], axis) + ridge * axis for axis in (ahead, sideways))
    along, mixed = dot(ahead, bent_ahead), dot(ahead, bent_sideways)
    determinant = along * dot(sideways, bent_sideways) - mixed * mixed
    explained = along * dot(ahead, ahead) ** 2 / determinant.clamp(min=1e-12)  # c' S⁻¹ c
    fit = explained / (total["yaw_power"] + 6 * (3 * DEGREE) ** 2)
    return unit(across(bent_ahead, up)) * fit * (total["moving_steps"] / INDEPENDENT_STEPS + 5)
