"""Features for each step: compressed samples of its signals over a window, finest near the step itself."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from imunet.nn.memory import Memory
from imunet.nn.signals import Signals
from imunet.ops.filter_bank import project_features
from imunet.ops.reference import filter_bank as reference
from imunet.vocabulary import STEP_SECONDS

GROUP = 8  # kernels for each convolution group
NEGLIGIBLE = 1e-8  # of a kernel's largest weight; smaller ones are lost in rounding, and zeros can be skipped
SHORTEST_SHIFT = 18  # steps
HALF_SATURATION = 3  # times a signal's scale

Form = Literal["value", "detrended", "integral", "shift", "pooled"]


class Taps(NamedTuple):
    """How to sample one signal."""

    signal: str
    scale: float  # values are about linear up to this size, and compressed above
    groups: int = 1  # of eight samples
    form: Form = "value"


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
    if taps.form == "pooled":  # about the step itself, ever more widely
        widths = max(past, ahead, 1) ** torch.linspace(0, 1, GROUP * taps.groups)[:, None]
        return (-0.5 * (offsets / widths) ** 2).softmax(1).float() / taps.scale
    bumps = (-0.5 * ((offsets - knots) / (0.45 * torch.gradient(knots, dim=0)[0])) ** 2).softmax(1)
    if taps.form == "detrended":  # takes out the road's own curve
        trend = torch.exp(-0.5 * ((offsets - knots) / 20) ** 2)
        bumps = bumps - trend / trend.sum(1, keepdim=True)
    return bumps.float() / taps.scale


class Features(NamedTuple):
    """A chunk's features before they are worked out, since projecting them at once is much the faster way."""

    history: Tensor
    context: Tensor
    rows: Tensor
    kernels: Tensor
    wanted: list[bool]  # as `ops.filter_bank` describes all five

    def values(self) -> Tensor:
        """(batch, time, features)."""
        return reference.features(self.history, self.context, self.rows, self.kernels)

    def projected(self, weight: Tensor, bias: Tensor, signs: Tensor) -> Tensor:
        """(batch × time × sides, width): a linear layer's output for the features times each row of `signs`."""
        return project_features(self.history, self.context, weight, bias, self.rows, self.kernels, signs, self.wanted)


class FilterBank(nn.Module):
    """Fixed filters followed by `softsign`, which is like `asinh` and much faster. Runs `ahead` steps late."""

    kernels: Tensor
    rows: Tensor

    def __init__(self, taps: Sequence[Taps], past: int, ahead: int) -> None:
        super().__init__()
        self.signals = list(dict.fromkeys(tap.signal for tap in taps))
        self.feature_signals = [tap.signal for tap in taps for _ in range(GROUP * tap.groups)]
        kernels = torch.cat([_kernels(tap, past, ahead) for tap in taps]) / HALF_SATURATION
        kernels = kernels.where(kernels.abs() > NEGLIGIBLE * kernels.abs().amax(1, keepdim=True), 0)
        rows = torch.tensor([self.signals.index(name) for name in self.feature_signals[::GROUP]])
        self.register_buffer("kernels", kernels[:, None], persistent=False)
        self.register_buffer("rows", rows, persistent=False)

    def forward(self, signals: Signals, context: Sequence[str], memory: Memory) -> Features:
        """One feature for each kernel, and then the `context` signals as they are."""
        span, earlier = self.kernels.shape[-1], memory.stored("history")
        history = memory.extend("history", signals.pick(self.signals), span - 1, dim=2)
        carried = earlier is not None and earlier.requires_grad
        wanted = [carried or signals.needs_gradient(name) for name in (*self.signals, *context)]
        return Features(history, signals.pick(context), self.rows, self.kernels.view(-1, GROUP, span), wanted)
