"""The sizes that events are judged by, measured on the filtered signals."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from imunet.nn.memory import Memory
from imunet.nn.signals import Signals
from imunet.ops.reference.convolution import convolve

PAST_STEPS = 20
NEIGHBOUR_SHARE = 0.22  # in a peak; with the steps' own taper, a Gaussian of 0.15 s
WIDE_STEPS, NOISE_STEPS = 3.0, 20  # a Gaussian's width, and how far to each side noise is measured
NOISY = 0.5  # m/s² of step-to-step noise at which a peak at 5 Hz is half smoothed away; more with more samples
NOISE_MARGIN = 1.6  # of that noise: what it can still add to the highest point of a widely smoothed push
PLAIN_PUSH = 1.8  # m/s²; only what lies above this loses that margin, so that gentle events keep their size
ALERT_STEPS, ALERT_RATIO = 4, 1.8  # a push counts as at most this many times its recent mean, which a jolt has none of
STEEPEST_SLOPE = 1.0  # m/s²; live, a push is at most this above what was felt, however a wrong speed pulls the filter
_PUSHES = ("pedal", "sideways", "horizontal")


class Measured(NamedTuple):
    """All are (batch, time, 1), and `delay` steps late unless said otherwise."""

    pedal: Tensor  # m/s², forward
    sideways: Tensor  # m/s², to the left
    horizontal: Tensor  # m/s², a size
    push: Tensor  # m/s², forward, one step late


class Measures(nn.Module):
    """Peaks are smoothed over 0.15 s, and for longer where vibration has aliased into few samples."""

    smoothing: Tensor
    nearby: Tensor
    latest: Tensor

    def __init__(self, delay: int, causal: bool) -> None:
        super().__init__()
        self.causal = causal
        offsets = torch.arange(-PAST_STEPS, delay + 1.0)

        def narrow(centre: int) -> Tensor:
            return (offsets == centre) * (1 - 2 * NEIGHBOUR_SHARE) + ((offsets - centre).abs() == 1) * NEIGHBOUR_SHARE

        wide = (-0.5 * (offsets / WIDE_STEPS) ** 2).softmax(0)
        roughness = 1.0 * ((offsets - delay + 1).abs() == 1) - 2.0 * (offsets == delay - 1)
        near = offsets.abs() <= NOISE_STEPS
        recent = offsets > delay - ALERT_STEPS
        buffers = {
            "smoothing": torch.stack([narrow(0), wide, roughness / 6**0.5]).repeat(len(_PUSHES), 1, 1),
            "nearby": (near / near.sum()).repeat(len(_PUSHES), 1, 1),
            "latest": torch.stack([narrow(delay - 1), ALERT_RATIO * recent / ALERT_STEPS])[None],
        }
        for name, kernels in buffers.items():
            self.register_buffer(name, kernels, persistent=False)

    def forward(self, signals: Signals, memory: Memory) -> Measured:
        steps, count = self.smoothing.shape[-1] - 1, len(_PUSHES)
        pushes = signals.pick(_PUSHES)
        if self.causal:
            pushes = _within(pushes, signals.pick(["horizontal"]) + STEEPEST_SLOPE)
        pushes = memory.extend("pushes", pushes, steps, dim=2)
        narrow, wide, rough = convolve(pushes, self.smoothing).unflatten(1, (count, -1)).unbind(2)
        variance = convolve(memory.extend("noise", rough * rough, steps, dim=2), self.nearby)
        noisiness = variance**2 * signals.pick(["sparseness"]) ** 4
        doubt = noisiness / (noisiness + NOISY**4)
        margin = NOISE_MARGIN * (variance + 1e-6).sqrt()
        plain = wide.clamp(-PLAIN_PUSH, PLAIN_PUSH)
        peaks = narrow + doubt * (plain + _toward_zero(wide - plain, margin) - narrow)

        sharp, lasting = convolve(pushes[:, :1], self.latest).split(1, 1)
        push = torch.minimum(torch.maximum(sharp, lasting.clamp(max=0)), lasting.clamp(min=0))
        push = _toward_zero(push, 1.2 * (doubt * margin)[:, :1])
        pedal, sideways, horizontal = peaks.mT.split(1, -1)
        return Measured(pedal, sideways, horizontal, push.mT)


def _within(values: Tensor, size: Tensor) -> Tensor:
    return torch.minimum(torch.maximum(values, -size), size)


def _toward_zero(values: Tensor, by: Tensor) -> Tensor:
    return values - _within(values, by)
