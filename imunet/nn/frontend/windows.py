"""What the last few seconds of a sensor look like, in its own axes."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from imunet.nn.frontend.filters import Filters, trailing_mean
from imunet.nn.frontend.framing import Channels
from imunet.nn.frontend.steps import Steps
from imunet.nn.memory import Memory
from imunet.nn.vectors import AXIS, TIME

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
    "earliest": (2 * SHORT_STEPS, 3 * SHORT_STEPS),
    "oldest": (3 * SHORT_STEPS, LONG_STEPS),
    "long": (0, LONG_STEPS),
}


class Window(NamedTuple):
    """The means over one window that trails each step. All are (batch, channels, time)."""

    inertial: Tensor  # acceleration in m/s² (3) and rate in rad/s (3)
    speed: Tensor  # m/s; 0 where there is none
    has_speed: Tensor  # 0 or 1
    valid: Tensor  # the share that is not a gap
    dropout: Tensor  # the share that is a short gap
    sparseness: Tensor  # steps from one sample to the next

    @property
    def accel(self) -> Tensor:
        return self.inertial[:, :3]

    @property
    def gyro(self) -> Tensor:
        return self.inertial[:, 3:]


class Windows(NamedTuple):
    """One for each of `SPANS`, and the variances (batch, 1, time) above about 2.5 Hz."""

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

    def __init__(self, spans: Iterable[tuple[int, int]]) -> None:
        super().__init__()
        self.filters = Filters(torch.stack([trailing_mean(near, far, LONG_STEPS) for near, far in spans]))

    def forward(self, weighted: Tensor, count: int, memory: Memory) -> tuple[Tensor, Tensor]:
        """Weighted means of the first `count` channels of `weighted` (batch, C, time), and plain means of them all.

        Its last channel is the weight, and those channels come multiplied by it. The means are
        (batch, spans, channels, time). A window that the stream has not reached has the weighted mean of the present.
        """
        plain = self.filters(memory.extend("steps", weighted, LONG_STEPS - 1, TIME))
        present = 1e-6 * weighted[:, None]
        values = (plain[:, :, :count] + present[:, :, :count]) / (plain[:, :, -1:] + present[:, :, -1:])
        return values, plain


class WindowMeans(nn.Module):
    """The trailing means of steps. Step k is centred on k × 0.2 s."""

    def __init__(self) -> None:
        super().__init__()
        self.trailing = TrailingMeans(SPANS.values())

    def forward(self, steps: Steps, memory: Memory) -> Windows:
        inertial, plain = self.trailing(steps.tapered, steps.mean.shape[1], memory)
        shares = Channels.of(plain[:, :, :-1], AXIS)
        has_speed = (shares.has_speed > 1e-4).to(plain.dtype)
        speed = shares.speed / shares.has_speed.clamp(min=1e-4)
        columns = inertial, speed, has_speed, shares.valid, shares.dropout, shares.sparseness
        by_window = (column.flatten(1, 2).split(column.shape[AXIS], 1) for column in columns)
        return Windows._make([*map(Window._make, zip(*by_window, strict=True)), *steps.variance.split(1, 1)])
