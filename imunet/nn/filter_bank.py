"""Features for each step: compressed samples of its signals over a window, finest near the step itself."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from imunet.nn.memory import Memory
from imunet.vocabulary import STEP_SECONDS

GROUP = 8  # kernels for each convolution group; a vector register's worth
BLOCK = 16  # steps
SHORTEST_SHIFT = 18  # steps
HALF_SATURATION = 3  # times a signal's scale

Form = Literal["value", "detrended", "integral", "shift"]


class Taps(NamedTuple):
    """How to sample one signal."""

    signal: str
    scale: float  # values are about linear up to this size, and compressed above
    groups: int = 1  # of eight samples
    form: Form = "value"


def pick(signals: Tensor, rows: Mapping[str, int], names: Iterable[str]) -> Tensor:
    """The named rows of `signals` (batch, channels, time)."""
    wanted = [rows[name] for name in names]
    if not signals.is_cpu:  # copying an index to the device would wait for it
        return torch.stack([signals[:, row] for row in wanted], 1)
    return signals.index_select(1, torch.tensor(wanted, device=signals.device))


def _shift_kernels(offsets: Tensor, centre: Tensor, steps: Tensor) -> Tensor:
    """Weights at `offsets`, in steps, from left acceleration to the metres moved over in `steps` about `centre`.

    The road's heading is taken to change evenly meanwhile, so a steady curve gives 0.
    """
    inside = (steps / 2 + 0.5 - (offsets - centre).abs()).clamp(0, 1)
    middle = (inside * offsets).sum(-1, keepdim=True) / inside.sum(-1, keepdim=True)
    return inside * (middle - offsets) * STEP_SECONDS**2


def _kernels(taps: Taps, past: int, ahead: int) -> Tensor:
    """(8 × groups, past + 1 + ahead)."""
    offsets = torch.arange(-past, ahead + 1.0, dtype=torch.float64)
    bend = 5.0 if taps.form == "value" else 12.0  # steps within which the spacing is about even
    ends = torch.asinh(offsets[[0, -1]] / bend)
    knots = bend * torch.sinh(torch.linspace(ends[0], ends[1], GROUP * taps.groups, dtype=torch.float64))[:, None]
    if taps.form == "integral":  # from the knot to the step, in steps
        return ((knots - offsets + 0.5).clamp(0, 1) - (0.5 - offsets).clamp(0, 1)).float() / taps.scale
    if taps.form == "shift":  # each group takes twice as long over it
        steps = SHORTEST_SHIFT * 2.0 ** torch.arange(taps.groups).repeat_interleave(GROUP)[:, None]
        earliest, latest = (
            (-0.7 * steps).clamp(min=-past),
            torch.minimum(0.7 * steps, ahead - steps / 2).clamp(min=-past),
        )
        centres = earliest + (latest - earliest) * torch.linspace(0, 1, GROUP).repeat(taps.groups)[:, None]
        return _shift_kernels(offsets, centres, steps).float() / taps.scale
    bumps = (-0.5 * ((offsets - knots) / (0.45 * torch.gradient(knots, dim=0)[0])) ** 2).softmax(1)
    if taps.form == "detrended":  # takes out the road's own curve
        trend = torch.exp(-0.5 * ((offsets - knots) / 20) ** 2)
        bumps = bumps - trend / trend.sum(1, keepdim=True)
    return bumps.float() / taps.scale


class FilterBank(nn.Module):
    """Fixed filters followed by `softsign`, which is like `asinh` and much faster. Runs `ahead` steps late."""

    kernels: Tensor
    banded: Tensor
    rows: Tensor

    def __init__(self, taps: Sequence[Taps], past: int, ahead: int) -> None:
        super().__init__()
        self.signals = list(dict.fromkeys(tap.signal for tap in taps))
        self.feature_signals = [tap.signal for tap in taps for _ in range(GROUP * tap.groups)]
        kernels = torch.cat([_kernels(tap, past, ahead) for tap in taps]) / HALF_SATURATION
        rows = torch.tensor([self.signals.index(name) for name in self.feature_signals[::GROUP]])
        shifted = [nn.functional.pad(kernels, (shift, BLOCK - 1 - shift)) for shift in range(BLOCK)]
        banded = torch.stack(shifted).unflatten(1, (-1, GROUP)).permute(1, 3, 0, 2).flatten(2)
        self.register_buffer("kernels", kernels[:, None], persistent=False)
        self.register_buffer("banded", banded, persistent=False)
        self.register_buffer("rows", rows, persistent=False)

    def forward(self, x: Tensor, memory: Memory) -> Tensor:
        """(batch, len(self.signals), time) to (batch, time, features)."""
        history = memory.extend("history", x, self.kernels.shape[-1] - 1, dim=2).index_select(1, self.rows)
        if torch.compiler.is_exporting():
            return nn.functional.softsign(nn.functional.conv1d(history, self.kernels, groups=len(self.rows))).mT
        # The same convolution as one matrix product for each block of steps, which torch does at twice the speed.
        (batch, _, steps), (groups, span, _) = x.shape, self.banded.shape
        blocks = nn.functional.pad(history, (0, -steps % BLOCK)).transpose(0, 1).unfold(2, span, BLOCK)
        features = nn.functional.softsign(blocks.flatten(1, 2) @ self.banded).view(groups, batch, -1, GROUP)
        return features[:, :, :steps].permute(1, 2, 0, 3).flatten(2)
