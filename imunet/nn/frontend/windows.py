"""What the last few seconds of a sensor look like, in its own axes."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from imunet.nn.frontend.framing import FRAMES_PER_STEP
from imunet.nn.memory import Memory

LONG_STEPS = 40  # 8 s
SHORT_STEPS = 8  # 1.6 s
NOW, BEFORE, TWO_BEFORE, BRIEF, SHORT, EARLIER, LONG = range(7)


class Windows(NamedTuple):
    """Means over trailing windows, one set for each 0.2 s step.

    Axis 2 is the window: `NOW`, `BEFORE` and `TWO_BEFORE` are single steps, `BRIEF` is the three together, `SHORT` is
    1.6 s, `EARLIER` is the 1.6 s before that, and `LONG` is 8 s.
    """

    inertial: Tensor  # (batch, time, 7, 6) acceleration in m/s² and rate in rad/s
    speed: Tensor  # (batch, time, 7) m/s; 0 where there is none
    has_speed: Tensor  # (batch, time, 7) 0 or 1
    valid: Tensor  # (batch, time, 7) share that is not a gap
    fast_energy: Tensor  # (batch, time, 2) variance above about 2.5 Hz, of acceleration and of rate


def _trailing_means(spans: list[tuple[int, int]]) -> Tensor:
    """(len(spans), LONG_STEPS) kernels, each the mean from `near` up to `far` steps back."""
    age = torch.arange(LONG_STEPS).flip(0)
    return torch.stack([((age >= near) & (age < far)) / (far - near) for near, far in spans])


class WindowMeans(nn.Module):
    """Lowers 50 Hz frames to 5 Hz steps, and takes their trailing means. Step k is centred on k × 0.2 s."""

    mixing: Tensor
    kernels: Tensor
    axis_sums: Tensor

    def __init__(self) -> None:
        super().__init__()
        taper = torch.sin(torch.pi * (torch.arange(2 * FRAMES_PER_STEP) + 0.5) / (2 * FRAMES_PER_STEP)) ** 2
        # From a step's frames to the taper's two halves, and to each frame's deviation from their mean.
        mixing = torch.cat([(taper / taper.sum()).reshape(2, -1), torch.eye(FRAMES_PER_STEP) - 1 / FRAMES_PER_STEP])
        self.register_buffer("mixing", mixing.T.contiguous(), persistent=False)
        spans = [(0, 1), (1, 2), (2, 3), (0, 3), (0, SHORT_STEPS), (SHORT_STEPS, 2 * SHORT_STEPS), (0, LONG_STEPS)]
        self.register_buffer("kernels", _trailing_means(spans)[:, None], persistent=False)
        axis_sums = nn.functional.pad(torch.eye(2).repeat_interleave(3, 0), (0, 0, 0, 4)) / FRAMES_PER_STEP
        self.register_buffer("axis_sums", axis_sums, persistent=False)

    def forward(self, frames: Tensor, memory: Memory) -> Windows:
        """`frames` is (batch, time, 10, 9): acceleration, rate, speed, has speed and valid, from `Framer`."""
        batch = frames.shape[0]
        # The channel of ones gives the share of each window that the stream has reached yet.
        mixed = nn.functional.pad(frames, (0, 1), value=1).mT.contiguous() @ self.mixing
        rising, falling, deviation = mixed.split([1, 1, FRAMES_PER_STEP], 3)
        fast_energy = (deviation * deviation).sum(3) @ self.axis_sums

        steps = memory.delay("rising", rising, 1) + falling
        history = memory.extend("steps", steps.permute(0, 2, 3, 1).flatten(0, 1), LONG_STEPS - 1, dim=2)
        sums = nn.functional.conv1d(history, self.kernels).unflatten(0, (batch, -1)).permute(0, 3, 2, 1)
        # A window that the stream has not reached reads as the present.
        nudged = sums + 1e-6 * steps.mT
        speed, has_speed, valid = (sums[..., channel] for channel in (6, 7, 8))
        return Windows(
            nudged[..., :6] / nudged[..., 9:],
            speed / has_speed.clamp(min=1e-4),
            (has_speed > 1e-4).to(frames.dtype),
            valid,
            fast_energy,
        )
