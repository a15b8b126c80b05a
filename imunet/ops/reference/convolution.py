"""A convolution with fixed kernels that keeps float32's precision on every device."""

import torch
from torch import Tensor, nn

BLOCK = 16  # steps


def convolve(history: Tensor, kernels: Tensor) -> Tensor:
    """(batch, channels × count, time), from `history` (batch, channels, span - 1 + time).

    Each channel has its own `kernels` (channels, count, span), oldest step first.
    """
    channels, count, span = kernels.shape
    if torch.compiler.is_exporting():
        return nn.functional.conv1d(history, kernels.view(-1, 1, span), groups=channels)
    # One matrix product for each block of steps. That is faster than `conv1d`, which cuDNN rounds to TF32 by default.
    batch, steps, reach = history.shape[0], history.shape[2] - span + 1, span + BLOCK - 1
    banded = nn.functional.pad(kernels, (BLOCK - 1, BLOCK - 1)).unfold(2, reach, 1).flip(2).flatten(1, 2)
    blocks = nn.functional.pad(history, (0, -steps % BLOCK)).transpose(0, 1).unfold(2, reach, BLOCK)
    sums = (blocks.flatten(1, 2) @ banded.mT).view(channels, batch, -1, count, BLOCK)
    return sums.permute(1, 0, 3, 2, 4).reshape(batch, channels * count, -1)[..., :steps]
