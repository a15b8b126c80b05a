"""A filter bank, and the projection of its features, in plain torch."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

BLOCK = 16  # steps


def sampled(history: Tensor, rows: Tensor, kernels: Tensor) -> Tensor:
    """(batch, groups × kernels in each, time): the softsign of each kernel's product with its window."""
    history, (groups, count, span) = history.index_select(1, rows), kernels.shape
    if torch.compiler.is_exporting():
        return nn.functional.softsign(nn.functional.conv1d(history, kernels.view(-1, 1, span), groups=groups))
    # One matrix product for each block of steps. That is faster than a convolution, which cuDNN might round to TF32.
    batch, steps, reach = history.shape[0], history.shape[2] - span + 1, span + BLOCK - 1
    banded = nn.functional.pad(kernels, (BLOCK - 1, BLOCK - 1)).unfold(2, reach, 1).flip(2).flatten(1, 2)
    blocks = nn.functional.pad(history, (0, -steps % BLOCK)).transpose(0, 1).unfold(2, reach, BLOCK)
    sums = (blocks.flatten(1, 2) @ banded.mT).view(groups, batch, -1, count, BLOCK)
    return nn.functional.softsign(sums.permute(1, 0, 3, 2, 4).reshape(batch, groups * count, -1)[..., :steps])


def features(history: Tensor, context: Tensor, rows: Tensor, kernels: Tensor) -> Tensor:
    """(batch, time, features)."""
    samples = sampled(history, rows, kernels)
    return (torch.cat([samples, context], 1) if context.shape[1] else samples).mT


def project_features(
    history: Tensor, context: Tensor, weight: Tensor, bias: Tensor, rows: Tensor, kernels: Tensor, signs: Tensor,
    wanted: Sequence[bool],
) -> Tensor:  # fmt: skip
    """Mirroring the projection spares a copy of the features."""
    values = features(history, context, rows, kernels).flatten(0, 1)
    if len(signs) == 1:
        return nn.functional.linear(values, weight, bias)
    both = nn.functional.linear(values, (weight * signs[:, None]).flatten(0, 1), torch.cat([bias, bias]))
    return both.view(-1, len(bias))


def project_features_backward(grad: Tensor, *inputs: Any) -> tuple[Tensor, ...]:
    """Itself differentiable."""
    return torch.func.vjp(lambda *free: project_features(*free, *inputs[4:]), *inputs[:4])[1](grad)
