"""`rbf_sum(x, vectors, weights)[n, c] = Σ_s exp(-|x[n] - vectors[s]|²) weights[s, c]`, and its gradients.

Neither direction stores rows × vectors. The inputs are matrices of one dtype, float32 or float64, whose sizes the
caller has checked. The kernel's width is a scaling of `x` and `vectors`, so autograd finds its gradient.

`framed_rbf_sum` is `rbf_sum` of `(x - centre) * scale`, for a CPU, where those passes over `x` and their gradients can
take as long as the sum. `centre` (features,) gets no gradient, and `scale` is a scalar. It has no Triton body.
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


def _fake_sums(x: Tensor, vectors: Tensor, weights: Tensor, *_: Tensor) -> Tensor:
    return x.new_empty(x.shape[0], weights.shape[1])


rbf_sum = define(
    "rbf_sum(Tensor x, Tensor vectors, Tensor weights) -> Tensor",
    reference.rbf_sum,
    _fake_sums,
    _backward,
    _save_inputs,
    plain=lambda x, vectors, weights: reference.rbf_matrix(x, vectors) @ weights,
)

_FRAMED = "Tensor x, Tensor vectors, Tensor weights, Tensor centre, Tensor scale"
framed_rbf_sum_backward = define(
    f"framed_rbf_sum_backward(Tensor grad, {_FRAMED}, bool to_x) -> (Tensor, Tensor, Tensor, Tensor)",
    reference.framed_rbf_sum_backward,
    lambda grad, x, vectors, weights, centre, scale, to_x: (
        *_fake_gradients(grad, x, vectors, weights, to_x),
        scale.new_empty(()),
    ),
    plain=reference.framed_rbf_sum_backward,
)


def _framed_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    gradients = reference.framed_rbf_sum_backward if torch.is_grad_enabled() else framed_rbf_sum_backward
    to_x = ctx.needs_input_grad[0]
    x, vectors, weights, centre, scale = ctx.saved_tensors
    grad_x, grad_vectors, grad_weights, grad_scale = gradients(grad, x, vectors, weights, centre, scale, to_x)
    return grad_x if to_x else None, grad_vectors, grad_weights, None, grad_scale


framed_rbf_sum = define(
    f"framed_rbf_sum({_FRAMED}) -> Tensor", reference.framed_rbf_sum, _fake_sums, _framed_backward, _save_inputs
)
