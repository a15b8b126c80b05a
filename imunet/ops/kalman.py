"""The Kalman filter or smoother as one op, and its gradient as another.

For B sequences of T steps, the inputs are, with 1 allowed for the batch or time of any but the first:

    measurements (B, T, M)          NaN where missing
    transition, process_noise (B, T, N, N); observation (B, T, M, N); measurement_noise (B, T, M, M)
    control (B, T, N); initial_mean (B, 1, N); initial_covariance (B, 1, N, N)

`shared` promises that all sequences have the same covariances, which then come back with a batch of 1.
"""

from typing import Any

from torch import Tensor

from imunet.ops.library import define
from imunet.ops.reference import kalman as reference

_ARGUMENTS = (
    "Tensor measurements, Tensor transition, Tensor observation, Tensor process_noise, Tensor measurement_noise, "
    "Tensor control, Tensor initial_mean, Tensor initial_covariance, Tensor? lengths, bool shared, bool smooth"
)


def _fake(measurements: Tensor, transition: Tensor, *rest: Any) -> tuple[Tensor, Tensor, Tensor]:
    (batch, steps, _), states, shared = measurements.shape, transition.shape[-1], rest[-2]
    new = measurements.new_empty
    return new(batch, steps, states), new(1 if shared else batch, steps, states, states), new(batch)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    *tensors, ctx.shared, ctx.smooth = inputs
    ctx.save_for_backward(*tensors)
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
    return *kalman_backward(*ctx.saved_tensors, ctx.shared, ctx.smooth, *gradients), None, None, None


kalman = define(
    f"kalman({_ARGUMENTS}) -> (Tensor, Tensor, Tensor)",
    reference.kalman,
    _fake,
    _backward,
    _save,
    plain=reference.kalman,
)
kalman_backward = define(
    f"kalman_backward({_ARGUMENTS}, Tensor? dmeans, Tensor? dcovariances, Tensor? dlog_likelihood) -> Tensor[]",
    reference.kalman_backward,
    lambda *args: [tensor.new_empty(tensor.shape) for tensor in args[:8]],
    refusal="the Kalman filter's gradient cannot be differentiated again: use torch.func.hessian, jacfwd or jvp",
)
