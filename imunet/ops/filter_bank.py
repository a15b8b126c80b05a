"""A filter bank's features, projected as they are made, so that a CPU never stores them.

    history (B, C, span - 1 + T)    signals, with the steps that came before them
    context (B, K, T)               more features, which are taken as they are
    weight (W, F), bias (W,)        for F = G × 8 + K features
    rows (G,)                       the signal that each group of kernels samples
    kernels (G, 8, span)
    signs (sides, F)                1 for each feature and, if there is a second side, its sign in a mirror
    wanted (C + K,)                 whether each signal needs its gradient; the others' may be anything

The result (B × T × sides, W) is `(features * signs) @ weight.T + bias`. The first four inputs get gradients.
"""

from typing import Any

import torch
from torch import Tensor

from imunet.ops.library import define, transformed
from imunet.ops.reference import filter_bank as reference

_ARGUMENTS = (
    "Tensor history, Tensor context, Tensor weight, Tensor bias, Tensor rows, Tensor kernels, Tensor signs, "
    "bool[] wanted"
)

_gradients = define(
    f"project_features_backward(Tensor grad, {_ARGUMENTS}) -> Tensor[]",
    reference.project_features_backward,
    lambda grad, *inputs: [x.new_empty(x.shape) for x in inputs[:4]],
)


def _fake(history: Tensor, context: Tensor, weight: Tensor, *rest: Any) -> Tensor:
    return weight.new_empty(context.shape[0] * context.shape[2] * len(rest[-2]), len(weight))


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    *tensors, ctx.wanted = inputs
    ctx.save_for_backward(*tensors)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    gradients = reference.project_features_backward if torch.is_grad_enabled() else _gradients  # for second derivatives
    return *gradients(grad, *ctx.saved_tensors, ctx.wanted), None, None, None, None


_fused = define(f"project_features({_ARGUMENTS}) -> Tensor", reference.project_features, _fake, _backward, _save)


def project_features(*arguments: Any) -> Tensor:
    """Fused for float32 on a CPU. A GPU has the bandwidth to store the features, so there is no Triton body."""
    fusable = all(x.is_cpu and x.dtype == torch.float32 for x in arguments[:4])
    body = _fused if fusable and not (torch.compiler.is_exporting() or transformed()) else reference.project_features
    return body(*arguments)
