"""What the front end gives a model."""

from typing import NamedTuple

import torch
from torch import Tensor

from imunet.nn.frontend.evidence import ENERGIES
from imunet.nn.vectors import TIME, across, cross, unit
from imunet.vocabulary import GRAVITY

LEVELS = tuple(f"{level}_{energy}" for level in ("quiet", "moving") for energy in ENERGIES)
# Over the last seconds: the speed that left acceleration over yaw rate shows, their correlation, and the size of that
# rate; the same for heave and pitch rate; and vibration, over this device's usual.
SPEED_CUES = ("yaw_speed", "pitch_speed", "yaw_fit", "pitch_fit", "yaw_power", "pitch_power", "vibration")
_SCALARS = (
    "forward",
    "left",
    "pitch",
    "roll",
    "yaw",
    "horizontal",
    "known",
    "sure",
    "valid",
    "speed",
    "has_speed",
    "sparseness",
    "jolt",
)
SIGNALS = (*_SCALARS, *ENERGIES, *LEVELS, *SPEED_CUES)

# Stands in for forward until that is known. No usual mount has it pointing up.
ANY_DIRECTION = (0.8, 0.5, 0.33)


class Aligned(NamedTuple):
    """A log in vehicle axes, every 0.2 s. Shapes are (batch, time, 1) unless said otherwise."""

    forward: Tensor  # m/s², 0 until `known`
    left: Tensor  # m/s², 0 until `known`
    pitch: Tensor  # rad/s, nose down; 0 until `known`
    roll: Tensor  # rad/s, left side up; 0 until `known`
    yaw: Tensor  # rad/s, to the left
    horizontal: Tensor  # m/s², the size of the level acceleration
    jolt: Tensor  # m/s², the size of the step's largest vertical acceleration, without gravity
    known: Tensor  # 1 while there is a likely forward
    sure: Tensor  # 1 while it is certain enough to report by
    valid: Tensor  # 1 where events can be judged, which includes dropouts
    reason: Tensor  # 0 where the state can be judged, and otherwise 1 + an index into `vocabulary.REASONS`
    settling: Tensor  # 1 for the first seconds after a long gap in a stream, when nothing is reported
    speed: Tensor  # m/s, the log's own
    has_speed: Tensor
    sparseness: Tensor  # steps from one sample to the next: 1 at 5 Hz
    energies: Tensor  # (batch, time, len(ENERGIES)), logarithms on a scale of about 1
    levels: Tensor  # (batch, time, len(LEVELS)), their means for this device, at rest and moving
    speed_cues: Tensor  # (batch, time, len(SPEED_CUES)), on a scale of about 1
    mount: Tensor  # (batch, time, 3, 3): forward, left and up in sensor axes; forward and left are 0 until known
    yaw_bias: Tensor  # rad/s

    @property
    def signals(self) -> Tensor:
        """(batch, time, len(SIGNALS)); 0 where not valid."""
        parts = *(getattr(self, name) for name in _SCALARS), self.energies, self.levels, self.speed_cues
        return (torch.cat([part.mT for part in parts], 1) * self.valid.mT).mT

    @property
    def sure_mount(self) -> Tensor:
        """`mount`, with forward and left 0 until they are `sure`."""
        return self.mount * torch.cat([self.sure, self.sure, torch.ones_like(self.sure)], -1)[..., None]

    def turn(self, frames: Tensor) -> Tensor:
        """Acceleration, rate and any more vectors (batch, time, 10, 3 × vectors), from sensor to vehicle axes.

        Gravity and the yaw rate's bias are taken out. Until forward is known, x and y are level but arbitrary.
        """
        forward, _, up = self.mount.movedim(1, TIME).unbind(1)
        forward = forward + (1 - self.known.mT) * unit(across(up.new_tensor(ANY_DIRECTION)[:, None], up))
        axes = torch.stack([forward, cross(up, forward), up], 2).movedim(TIME, 1).contiguous()
        accel, gyro, *others = (vector @ axes for vector in frames.split(3, -1))
        vertical = up.new_tensor([0, 0, 1])
        return torch.cat([accel - GRAVITY * vertical, gyro - self.yaw_bias[..., None] * vertical, *others], -1)
