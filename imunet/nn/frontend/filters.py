"""Fixed filters that look back."""

import torch
from torch import Tensor, nn

from imunet.nn.vectors import TIME

BLOCK = 32  # steps


def trailing_mean(near: int, far: int, taps: int) -> Tensor:
    """The kernel (taps,), oldest step first, of the mean from `near` up to `far` steps back."""
    age = torch.arange(taps).flip(0)
    return ((age >= near) & (age < far)) / (far - near)


class Filters(nn.Module):
    """Applies each of `kernels` (K, taps) to every channel."""

    kernels: Tensor
    banded: Tensor

    def __init__(self, kernels: Tensor) -> None:
        super().__init__()
        self.reach = kernels.shape[1] - 1  # steps of history that it needs
        banded = torch.stack([nn.functional.pad(kernels, (shift, BLOCK - 1 - shift)) for shift in range(BLOCK)], 2)
        self.register_buffer("kernels", kernels[:, None, None], persistent=False)
        self.register_buffer("banded", banded, persistent=False)

    def forward(self, history: Tensor) -> Tensor:
        """(batch, channels, reach + time) to (batch, K, channels, time)."""
        if torch.compiler.is_exporting():
            return nn.functional.conv2d(history[:, None], self.kernels)
        # One matrix product for each block of steps is several times as fast as torch's convolution, and never TF32.
        batch, channels, steps = *history.shape[:TIME], history.shape[TIME] - self.reach
        blocks = nn.functional.pad(history, (0, -steps % BLOCK)).unfold(TIME, self.reach + BLOCK, BLOCK)
        filtered = blocks.reshape(1, -1, self.reach + BLOCK).expand(len(self.banded), -1, -1) @ self.banded
        return filtered.view(len(self.banded), batch, channels, -1)[..., :steps].transpose(0, 1)
