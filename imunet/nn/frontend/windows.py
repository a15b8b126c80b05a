"""What the last few seconds of a sensor look like, in its own axes."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from imunet.nn.frontend.framing import FRAMES_PER_STEP, Channels
from imunet.nn.memory import Memory

LONG_STEPS = 40  # 8 s
SHORT_STEPS = 8  # 1.6 s
# Each window is the mean from `near` up to `far` steps back.
SPANS = {
    "now": (0, 1),
    "before": (1, 2),
    "two_before": (2, 3),
    "brief": (0, 3),
    "short": (0, SHORT_STEPS),
    "earlier": (SHORT_STEPS, 2 * SHORT_STEPS),
    "long": (0, LONG_STEPS),
}


class Window(NamedTuple):
    """The means over one window that trails each step. All are (batch, time, channels)."""

    inertial: Tensor  # acceleration in m/s² (3) and rate in rad/s (3)
    speed: Tensor  # m/s; 0 where there is none
    has_speed: Tensor  # 0 or 1
    valid: Tensor  # the share that is not a gap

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
    long: Window
    fast_accel: Tensor
    fast_gyro: Tensor


class WindowMeans(nn.Module):
    """Lowers 50 Hz frames to 5 Hz steps, and takes their trailing means. Step k is centred on k × 0.2 s."""

    mixing: Tensor
    kernels: Tensor

    def __init__(self) -> None:
        super().__init__()
        taper = torch.sin(torch.pi * (torch.arange(2 * FRAMES_PER_STEP) + 0.5) / (2 * FRAMES_PER_STEP)) ** 2
        # From a step's frames to the taper's two halves, and to each frame's deviation from their mean.
        mixing = torch.cat([(taper / taper.sum()).reshape(2, -1), torch.eye(FRAMES_PER_STEP) - 1 / FRAMES_PER_STEP])
        age = torch.arange(LONG_STEPS).flip(0)
        kernels = torch.stack([((age >= near) & (age < far)) / (far - near) for near, far in SPANS.values()])
        self.register_buffer("mixing", mixing.T.contiguous(), persistent=False)
        self.register_buffer("kernels", kernels[:, None], persistent=False)

    def forward(self, frames: Tensor, memory: Memory) -> Windows:
        """`frames` is (batch, time, 10, 9), from `Framer`."""
        batch = frames.shape[0]
        # The channel of ones gives the share of each window that the stream has reached yet.
        mixed = nn.functional.pad(frames, (0, 1), value=1).mT.contiguous() @ self.mixing
        rising, falling, deviation = mixed.split([1, 1, FRAMES_PER_STEP], 3)
        variance = Channels.of((deviation * deviation).mean(3)[..., :-1])

        steps = memory.delay("rising", rising, 1) + falling
        history = memory.extend("steps", steps.permute(0, 2, 3, 1).flatten(0, 1), LONG_STEPS - 1, dim=2)
        sums = nn.functional.conv1d(history, self.kernels).unflatten(0, (batch, -1)).permute(0, 3, 2, 1)
        # A window that the stream has not reached reads as the present.
        nudged, reached = (sums + 1e-6 * steps.mT).split(frames.shape[-1], -1)
        flags = Channels.of(sums[..., :-1])
        means = (
            nudged[..., :6] / reached,
            flags.speed / flags.has_speed.clamp(min=1e-4),
            (flags.has_speed > 1e-4).to(frames.dtype),
            flags.valid,
        )
        windows = (Window(*(mean[:, :, window] for mean in means)) for window in range(len(SPANS)))
        return Windows._make([*windows, variance.accel.sum(-1, keepdim=True), variance.gyro.sum(-1, keepdim=True)])
