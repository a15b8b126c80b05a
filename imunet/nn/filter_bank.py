"""Features for each step: compressed samples of its signals over a window, finest near the step itself."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from imunet.nn.memory import Memory

GROUP = 8  # kernels for each convolution group; a vector register's worth


class Taps(NamedTuple):
    """How to sample one signal."""

    signal: str
    scale: float  # values are about linear up to this size, and compressed above
    groups: int = 1  # of eight samples
    form: Literal["value", "detrended", "integral"] = "value"


def pick(signals: Tensor, rows: Mapping[str, int], names: Iterable[str]) -> Tensor:
    """The named rows of `signals` (batch, channels, time)."""
    wanted = [rows[name] for name in names]
    if signals.is_cuda:  # copying an index to the device would wait for it
        return torch.stack([signals[:, row] for row in wanted], 1)
    return signals.index_select(1, torch.tensor(wanted, device=signals.device))


def _kernels(taps: Taps, past: int, ahead: int) -> Tensor:
    """(8 × groups, past + 1 + ahead)."""
    offsets = torch.arange(-past, ahead + 1.0, dtype=torch.float64)
    bend = 5.0 if taps.form == "value" else 12.0  # steps within which the spacing is about even
    ends = torch.asinh(offsets[[0, -1]] / bend)
    knots = bend * torch.sinh(torch.linspace(ends[0], ends[1], GROUP * taps.groups, dtype=torch.float64))[:, None]
    if taps.form == "integral":  # from the knot to the step, in steps
        return ((knots - offsets + 0.5).clamp(0, 1) - (0.5 - offsets).clamp(0, 1)).float() / taps.scale
    bumps = torch.exp(-0.5 * ((offsets - knots) / (0.45 * torch.gradient(knots, dim=0)[0])) ** 2)
    bumps = bumps / bumps.sum(1, keepdim=True)
    if taps.form == "detrended":  # takes out the road's own curve
        trend = torch.exp(-0.5 * ((offsets - knots) / 20) ** 2)
        bumps = bumps - trend / trend.sum(1, keepdim=True)
    return bumps.float() / taps.scale


class FilterBank(nn.Module):
    """Fixed filters followed by `softsign`, which is much like `asinh` and many times faster. Its output runs `ahead` steps late."""

    kernels: Tensor
    rows: Tensor

    def __init__(self, taps: Sequence[Taps], past: int, ahead: int) -> None:
        super().__init__()
        self.signals = list(dict.fromkeys(tap.signal for tap in taps))
        self.feature_signals = [tap.signal for tap in taps for _ in range(GROUP * tap.groups)]
        kernels = torch.cat([_kernels(tap, past, ahead) for tap in taps])
        rows = torch.tensor([self.signals.index(name) for name in self.feature_signals[::GROUP]])
        self.register_buffer("kernels", kernels[:, None] / 3, persistent=False)
        self.register_buffer("rows", rows, persistent=False)

    def forward(self, x: Tensor, memory: Memory) -> Tensor:
        """(batch, len(self.signals), time) to (batch, features, time)."""
        history = memory.extend("history", x, self.kernels.shape[-1] - 1, dim=2)
        sums = nn.functional.conv1d(history.index_select(1, self.rows), self.kernels, groups=len(self.rows))
        return nn.functional.softsign(sums)
