"""The Kalman filter and smoother, for the model

x[0] ~ N(initial_mean, initial_covariance)
x[t] = transition[t] x[t-1] + control[t] + N(0, process_noise[t])
y[t] = observation[t] x[t] + N(0, measurement_noise[t])
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from imunet.functional.inputs import Array, Lengths, as_tensor, checked_lengths
from imunet.ops.kalman import kalman
from imunet.ops.library import exporting, on_first_call, plainly_on_cpu, transformed
from imunet.ops.reference.kalman.export import exportable_estimate

_MODEL = ("transition", "observation", "process_noise", "measurement_noise", "initial_mean", "initial_covariance")
_PRECISIONS = ({torch.float32}, {torch.float64})
_short = on_first_call("imunet.ops.cpu.kalman.short", "estimate")


class KalmanResult(NamedTuple):
    """The state's distribution at each step. Means and covariances are 0 past a sequence's length."""

    means: Tensor  # (batch, time, N)
    covariances: Tensor  # (batch, time, N, N), a broadcast view where the sequences share them
    log_likelihood: Tensor  # (batch,), of all the measurements that are there


def kalman_filter(
    measurements: Array,
    transition: Array,
    observation: Array,
    process_noise: Array,
    measurement_noise: Array,
    initial_mean: Array,
    initial_covariance: Array,
    lengths: Lengths = None,
    *,
    control: Array | None = None,
    missing: bool = True,
) -> KalmanResult:
    """The state at each step, given the measurements up to it. Differentiable in every input.

    Each matrix is fixed, or has two more leading axes (batch or 1, time or 1). Step 0 ignores its transition,
    process noise and control.

    Args:
        measurements: (batch, time, M), NaN or masked where a channel is missing.
        transition: (N, N); that of step t leads from t-1 to t.
        observation: (M, N).
        process_noise: (N, N), positive semi-definite; or its diagonal, (N,) or (batch or 1, time, N).
        measurement_noise: (M, M), positive definite; or its diagonal, which exports to a smaller graph.
        initial_mean: (N,) or (batch, N), the prior for step 0.
        initial_covariance: (N, N) or (batch, N, N).
        lengths: (batch,) steps in each sequence.
        control: (N,) or (batch or 1, time, N), added to the predicted mean.
        missing: False promises that no measurement is NaN. That saves nodes in an exported graph, and lets a
            batch share its covariances under `torch.compile` and while training on a GPU.
    """
    model = (transition, observation, process_noise, measurement_noise, initial_mean, initial_covariance)
    return _estimate(measurements, model, lengths, control, missing, smooth=False)


def kalman_smooth(
    measurements: Array,
    transition: Array,
    observation: Array,
    process_noise: Array,
    measurement_noise: Array,
    initial_mean: Array,
    initial_covariance: Array,
    lengths: Lengths = None,
    *,
    control: Array | None = None,
    missing: bool = True,
) -> KalmanResult:
    """The state at each step, given the whole sequence (Rauch–Tung–Striebel). Arguments as for `kalman_filter`."""
    model = (transition, observation, process_noise, measurement_noise, initial_mean, initial_covariance)
    return _estimate(measurements, model, lengths, control, missing, smooth=True)


def _with_axes(name: str, value: Tensor, leading: tuple[int, ...], *shape: int) -> Tensor:
    """Check `value`, and give it the leading axes, of size 1, if it has none."""
    if value.shape == shape:
        return value.view(*(1,) * len(leading), *shape)
    sizes = zip(value.shape, leading, strict=False)
    if value.shape[len(leading) :] != shape or not all(size == wanted or size == 1 for size, wanted in sizes):
        raise ValueError(
            f"{name} must have shape {shape} or {(*leading, *shape)}, where a leading size may be 1, "
            f"but has shape {tuple(value.shape)}"
        )
    return value


def _noise(name: str, value: Tensor, leading: tuple[int, ...], size: int) -> Tensor:
    """Matrices (batch, time, size, size), or variances (batch, time, size)."""
    return _with_axes(name, value, leading, *((size,) if value.ndim in (1, 3) else (size, size)))


def _square(noise: Tensor) -> Tensor:
    if noise.ndim == 4:
        return noise
    return noise.unsqueeze(-1) * torch.eye(noise.shape[-1], dtype=noise.dtype, device=noise.device)


def _same_gaps(y: Tensor, may_wait: bool) -> bool:
    """Whether all sequences are known to miss the same channels at the same steps."""
    if torch.compiler.is_compiling() or transformed() or not (y.is_cpu or may_wait) or y.is_meta:
        return False
    y = y.detach()
    if not y.sum().isnan():
        return True
    gaps = y[0].isnan()
    return torch.equal(y[1].isnan(), gaps) and torch.equal(y.isnan(), gaps.expand_as(y))


def _short_estimate(inputs: tuple[Any, ...], smooth: bool) -> tuple[Tensor, ...] | None:
    """The results, if this is the textbook call: one short sequence on a CPU, a fixed model, and no gradient."""
    if not plainly_on_cpu(inputs) or {getattr(x, "dtype", None) for x in inputs} not in _PRECISIONS:
        return None
    return _short(inputs, smooth) if inputs[0].ndim == 3 and inputs[0].shape[0] == 1 else None


def _estimate(
    measurements: Array, model: tuple[Array, ...], lengths: Lengths, control: Array | None, missing: bool, smooth: bool
) -> KalmanResult:
    if lengths is None and control is None and (results := _short_estimate((measurements, *model), smooth)):
        return KalmanResult(*results)
    y = as_tensor("measurements", measurements, missing=torch.nan if missing else None)
    F, H, Q, R, m0, P0 = [as_tensor(name, value, y) for name, value in zip(_MODEL, model, strict=True)]
    if y.ndim != 3 or F.ndim < 2 or y.shape[-1] == 0 or F.shape[-1] == 0:
        raise ValueError(
            "measurements must have shape (batch, time, M) and transition (..., N, N), "
            f"but they have shapes {tuple(y.shape)} and {tuple(F.shape)}"
        )
    (batch, steps, channels), states = y.shape, F.shape[-1]
    F = _with_axes("transition", F, (batch, steps), states, states)
    H = _with_axes("observation", H, (batch, steps), channels, states)
    Q = _square(_noise("process_noise", Q, (batch, steps), states))
    R = _noise("measurement_noise", R, (batch, steps), channels)
    m0 = _with_axes("initial_mean", m0, (batch,), states)
    P0 = _with_axes("initial_covariance", P0, (batch,), states, states)
    if control is not None:
        control = _with_axes("control", as_tensor("control", control, y), (batch, steps), states)
    if lengths is not None:
        lengths = checked_lengths(lengths, y)
    if exporting():
        return KalmanResult(*exportable_estimate(y, F, H, Q, R, control, m0, P0, lengths, missing, smooth))

    control = m0.new_zeros(1, 1, states) if control is None else control
    inputs = [y, F, H, Q, _square(R), control, m0.unsqueeze(1), P0.unsqueeze(1)]
    dtypes = {x.dtype for x in inputs}
    dtype = torch.float64 if torch.float64 in dtypes else torch.float32
    inputs = inputs if dtypes == {dtype} else [x.to(dtype) for x in inputs]
    if batch == 0 or steps == 0:
        new = inputs[0].new_zeros
        return KalmanResult(new(batch, steps, states), new(batch, steps, states, states), new(batch))
    shared = batch > 1 and lengths is None and all(x.shape[0] == 1 for x in (F, H, Q, R, P0))
    if shared and missing:
        shared = _same_gaps(y, may_wait=not (torch.is_grad_enabled() and any(x.requires_grad for x in inputs)))
    if not (y.is_cpu or torch.is_grad_enabled() or transformed()):  # a view of a parameter would look like training
        inputs = [x.detach() for x in inputs]
    means, covariances, log_likelihood = kalman(*inputs, lengths, bool(shared), smooth)
    return KalmanResult(means, covariances.expand(batch, -1, -1, -1) if shared else covariances, log_likelihood)
