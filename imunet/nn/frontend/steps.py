"""All that the front end keeps of a step's ten frames."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from imunet.nn.frontend.framing import FRAMES_PER_STEP, Channels
from imunet.nn.memory import Memory
from imunet.nn.vectors import AXIS, TIME, dot, length, mix

GAP_WEIGHT = 1e-3  # of a frame in a gap, so that it counts only where there is nothing else


class Steps(NamedTuple):
    """All are (batch, channels, time)."""

    tapered: Tensor  # `Channels`, centred on the step's start, the inertial ones times a weight; then that weight
    mean: Tensor  # (6) acceleration in m/s² and rate in rad/s
    variance: Tensor  # (2) of each about that mean, so above about 2.5 Hz
    valid: Tensor  # the share that is not a gap
    lifts: Tensor  # (2) m/s², the least and the most acceleration along the mean


class Stepper(nn.Module):
    """Lowers 50 Hz frames to 5 Hz steps."""

    taper: Tensor

    def __init__(self) -> None:
        super().__init__()
        taper = torch.sin(torch.pi * (torch.arange(2 * FRAMES_PER_STEP) + 0.5) / (2 * FRAMES_PER_STEP)) ** 2
        self.register_buffer("taper", (taper / taper.sum()).reshape(2, -1), persistent=False)  # over two steps

    def forward(self, frames: Tensor, memory: Memory) -> Steps:
        """`frames` is (batch, time, 10, `CHANNELS`), from `Framer`."""
        channels = frames.permute(0, 3, 2, 1)
        inertial, flags = channels.split([6, 5], 1)
        valid = Channels.of(channels, 1).valid
        weight = valid + GAP_WEIGHT
        rising, falling = mix(self.taper, torch.cat([inertial * weight, flags, weight], 1)).unbind(AXIS)

        mean = inertial.mean(AXIS, keepdim=True)
        deviation = inertial - mean
        variance = (deviation * deviation).flatten(1, 2).unflatten(1, (2, -1)).sum(AXIS) / FRAMES_PER_STEP
        accel, mean_accel = inertial[:, :3].transpose(1, 2), mean[:, :3].transpose(1, 2)
        lifts = (dot(accel, mean_accel) / length(mean_accel).clamp(min=1e-6))[:, :, 0]
        return Steps(
            tapered=memory.delay("rising", rising, 1, TIME) + falling,
            mean=mean[:, :, 0],
            variance=variance,
            valid=valid.mean(AXIS),
            lifts=torch.cat([lifts.amin(1, keepdim=True), lifts.amax(1, keepdim=True)], 1),
        )
