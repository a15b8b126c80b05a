"""A filter bank, and the projection of its features, in plain torch."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from imunet.ops.reference.convolution import convolve


def features(history: Tensor, context: Tensor, rows: Tensor, kernels: Tensor) -> Tensor:
    """(batch, time, features)."""
    samples = nn.functional.softsign(convolve(history.index_select(1, rows), kernels))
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
