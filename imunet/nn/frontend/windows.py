"""What the last few seconds of a sensor look like, in its own axes."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from imunet.nn.frontend.framing import FRAMES_PER_STEP, Channels
from imunet.nn.memory import Memory

LONG_STEPS = 40  # 8 s
SHORT_STEPS = 8  # 1.6 s
GAP_WEIGHT = 1e-3  # of a frame in a gap, so that it counts only where there is nothing else
# Each window is the mean from `near` up to `far` steps back.
SPANS = {
    "now": (0, 1),
    "before": (1, 2),
    "two_before": (2, 3),
    "brief": (0, 3),
    "short": (0, SHORT_STEPS),
    "earlier": (SHORT_STEPS, 2 * SHORT_STEPS),
    "earliest": (2 * SHORT_STEPS, 3 * SHORT_STEPS),
    "oldest": (3 * SHORT_STEPS, LONG_STEPS),
    "long": (0, LONG_STEPS),
}


class Window(NamedTuple):
    """The means over one window that trails each step. All are (batch, time, channels)."""

    inertial: Tensor  # acceleration in m/s² (3) and rate in rad/s (3)
    speed: Tensor  # m/s; 0 where there is none
    has_speed: Tensor  # 0 or 1
    valid: Tensor  # the share that is not a gap
    dropout: Tensor  # the share that is a short gap
    sparseness: Tensor  # steps from one sample to the next

    @property
    def accel(self) -> Tensor:
        return self.inertial[..., :3]

    @property
    def gyro(self) -> Tensor:
        return self.inertial[..., 3:]


class Windows(NamedTuple):
    """One for each of `SPANS`, and the variances (batch, time, 1) above about 2.5 Hz."""

    now: Window
    before: Window
    two_before: Window
    brief: Window
    short: Window
    earlier: Window
    earliest: Window
    oldest: Window
    long: Window
    fast_accel: Tensor
    fast_gyro: Tensor


class TrailingMeans(nn.Module):
    """Means over `spans`, each from so many steps back up to so many, of at most `LONG_STEPS`."""

    kernels: Tensor

    def __init__(self, spans: Iterable[tuple[int, int]]) -> None:
        super().__init__()
        age = torch.arange(LONG_STEPS).flip(0)
        kernels = torch.stack([((age >= near) & (age < far)) / (far - near) for near, far in spans])
        self.register_buffer("kernels", kernels[:, None], persistent=False)

    def forward(self, weighted: Tensor, memory: Memory) -> tuple[Tensor, Tensor]:
        """Weighted and plain means (batch, time, spans, C) of `weighted` (batch, time, C + 1).

        Its last channel is the weight, and the others come multiplied by that.
        A window that the stream has not reached reads as the present.
        """
        history = memory.extend("steps", weighted.mT.flatten(0, 1)[:, None], LONG_STEPS - 1, dim=2)
        sums = nn.functional.conv1d(history, self.kernels).unflatten(0, (weighted.shape[0], -1)).permute(0, 3, 2, 1)
        values, weights = (sums + 1e-6 * weighted[:, :, None]).split([weighted.shape[-1] - 1, 1], -1)
        return values / weights, sums[..., :-1]


class WindowMeans(nn.Module):
    """Lowers 50 Hz frames to 5 Hz steps, and takes their trailing means. Step k is centred on k × 0.2 s."""

    taper: Tensor

    def __init__(self) -> None:
        super().__init__()
        taper = torch.sin(torch.pi * (torch.arange(2 * FRAMES_PER_STEP) + 0.5) / (2 * FRAMES_PER_STEP)) ** 2
        self.register_buffer("taper", (taper / taper.sum()).reshape(2, -1), persistent=False)  # over two steps
        self.trailing = TrailingMeans(SPANS.values())

    def forward(self, frames: Tensor, memory: Memory) -> Windows:
        """`frames` is (batch, time, 10, `CHANNELS`), from `Framer`."""
        channels = Channels.of(frames)
        weight = channels.valid + GAP_WEIGHT
        inertial = torch.cat([channels.accel, channels.gyro], -1)
        flags = channels.speed, channels.has_speed, channels.valid, channels.dropout, channels.sparseness
        rising, falling = (self.taper @ torch.cat([inertial * weight, *flags, weight], -1)).unbind(2)
        means, plain = self.trailing(memory.delay("rising", rising, 1) + falling, memory)

        shares = Channels.of(plain)
        has_speed = (shares.has_speed > 1e-4).to(frames.dtype)
        columns = (
            means[..., : inertial.shape[-1]],
            shares.speed / shares.has_speed.clamp(min=1e-4),
            has_speed,
            shares.valid,
            shares.dropout,
            shares.sparseness,
        )
        windows = (Window(*(column[:, :, window] for column in columns)) for window in range(len(SPANS)))
        deviation = inertial - inertial.mean(2, keepdim=True)
        fast_accel, fast_gyro = (deviation * deviation).mean(2).unflatten(-1, (2, 3)).sum(-1).split(1, -1)
        return Windows._make([*windows, fast_accel, fast_gyro])
