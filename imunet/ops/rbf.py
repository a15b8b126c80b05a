"""`rbf_sum(x, vectors, weights)[n, c] = Σ_s exp(-|x[n] - vectors[s]|²) weights[s, c]`, and its gradients.

Neither direction stores rows × vectors. The inputs are matrices of one dtype, float32 or float64, whose sizes the
caller has checked. The kernel's width is a scaling of `x` and `vectors`, so autograd finds its gradient.
"""

from typing import Any

import torch
from torch import Tensor

from imunet.ops.library import define
from imunet.ops.reference import rbf as reference


def _fake_gradients(grad: Tensor, x: Tensor, vectors: Tensor, weights: Tensor, to_x: bool) -> tuple[Tensor, ...]:
    grad_x = x.new_empty(x.shape[0] if to_x else 0, x.shape[1])
    return grad_x, vectors.new_empty(vectors.shape), weights.new_empty(weights.shape)


rbf_sum_backward = define(
    "rbf_sum_backward(Tensor grad, Tensor x, Tensor vectors, Tensor weights, bool to_x) -> (Tensor, Tensor, Tensor)",
    reference.rbf_sum_backward,
    _fake_gradients,
    plain=reference.rbf_sum_backward,
)


def _save_inputs(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor, Tensor]:
    gradients = reference.rbf_sum_backward if torch.is_grad_enabled() else rbf_sum_backward  # for second derivatives
    to_x = ctx.needs_input_grad[0]
    x, vectors, weights = ctx.saved_tensors
    grad_x, grad_vectors, grad_weights = gradients(grad, x, vectors, weights, to_x)
    return grad_x if to_x else None, grad_vectors, grad_weights


rbf_sum = define(
    "rbf_sum(Tensor x, Tensor vectors, Tensor weights) -> Tensor",
    reference.rbf_sum,
    lambda x, vectors, weights: x.new_empty(x.shape[0], weights.shape[1]),
    _backward,
    _save_inputs,
    plain=lambda x, vectors, weights: reference.rbf_matrix(x, vectors) @ weights,
)
