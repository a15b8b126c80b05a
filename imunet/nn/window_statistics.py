"""The states paper's features: statistics of the signals, and of a hidden path, over sliding windows."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool1d, conv1d, max_pool2d

from imunet.nn.frontend.evidence import DEGREE
from imunet.nn.memory import Memory

FEATURES_PER_WINDOW = 6 * 4 + 3
# Statistics are about linear up to these sizes, and logarithmic above: sensors differ a hundredfold in noise.
ACCEL_SCALE, RATE_SCALE, ANGLE_SCALE = 0.3, 1 * DEGREE, 1 * DEGREE
SPREAD_SHARE = 0.05  # of those, for standard deviations


class WindowStatistics(nn.Module):
    """Mean, standard deviation and both peaks of acceleration and of rate, and the mean angle, over centred windows.

    An angle has no natural zero, so it is measured from the straight line between the window's ends.

    Args:
        frames: how many make one sample of the output.
        reaches: each window's samples on either side of its centre. The output runs `max(reaches)` samples late.
    """

    scales: Tensor
    ramps: Tensor

    def __init__(self, frames: int, reaches: Sequence[int]) -> None:
        super().__init__()
        self.frames, self.reaches, self.ahead = frames, list(reaches), max(reaches)
        self.out_features = FEATURES_PER_WINDOW * len(reaches)
        sizes = torch.tensor([ACCEL_SCALE, RATE_SCALE]).repeat_interleave(3)
        scales = torch.cat([sizes, SPREAD_SHARE * sizes, sizes, sizes, torch.full((3,), ANGLE_SCALE)])
        self.register_buffer("scales", scales.repeat(len(reaches))[:, None], persistent=False)
        self.register_buffer(
            "ramps", (self.ahead - 0.5 - torch.arange(2 * self.ahead)).repeat(3, 1, 1), persistent=False
        )

    def forward(self, motion: Tensor, turning: Tensor, memory: Memory) -> Tensor:
        """Acceleration and rate (batch, frames, 6), and each frame's change of angle (batch, frames, 3), to
        (batch, samples, out_features)."""
        batch = motion.shape[0]
        blocks, turned = motion.reshape(batch, -1, self.frames, 6), turning.reshape(batch, -1, self.frames, 3).sum(2)
        parts = [blocks.mean(2), (blocks * blocks).mean(2), blocks.amax(2), -blocks.amin(2), turned]
        history = memory.extend("blocks", torch.cat(parts, -1).mT, 2 * self.ahead - 1, dim=2)
        features = []
        for reach in self.reaches:
            spare = slice(self.ahead - reach, reach - self.ahead or None)
            moments, peaks, turned = history[..., spare].split([12, 12, 3], 1)
            mean, square = avg_pool1d(moments, 2 * reach, 1).split(6, 1)
            spread = ((square - mean * mean).relu() + self.scales[6:12] ** 2).sqrt()
            angle = conv1d(turned, self.ramps[..., spare] / (2 * reach), groups=3)
            features += [mean, spread, max_pool2d(peaks, (1, 2 * reach), 1), angle]
        return torch.asinh(torch.cat(features, 1) / self.scales).mT


def path_statistics(states: Tensor, window: int, stride: int = 1) -> Tensor:
    """Describe each `window` of a path, given as one-hot `states` (batch, time, K), `stride` samples apart.

    Returns (batch, windows, K + K² + K): each state's share of the window, each transition's share of those that
    leave its state, and each state's mean duration as a share of the window. Posteriors give their soft forms.
    """
    batch, samples, count = states.shape
    # `unfold` would fix the number of windows in an exported graph.
    firsts = torch.arange(0, samples - window + 1, stride, device=states.device)
    rows = firsts[:, None] + torch.arange(window, device=states.device)
    windows = states[:, rows].mT
    counts, pairs = windows.sum(-1), windows[..., :-1] @ windows[..., 1:].mT
    stays = (windows[..., :-1] * windows[..., 1:]).sum(-1)
    transitions = pairs / pairs.sum(-1, keepdim=True).clamp(min=1)
    durations = counts / (counts - stays).clamp(min=1)
    return torch.cat([counts / window, transitions.reshape(batch, -1, count * count), durations / window], -1)
