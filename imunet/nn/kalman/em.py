"""EM, whose expectations come from one gradient of the log-likelihood L, by Fisher's identity.

n draws of a noise with covariance S have expected squares n S + 2 S (dL/dS) S. Where a matrix A times regressors z
comes before that noise, the noise's expected products with z are S (dL/dA). Both hold whatever is missing or changes
from step to step.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

import torch
from torch import Tensor

from imunet.functional.inputs import checked_lengths
from imunet.functional.kalman import KalmanResult
from imunet.functional.precision import without_autocast
from imunet.nn.kalman.steps import StepModel, as_matrices
from imunet.ops.reference.kalman.posterior import shifted

_MOTION = ("transition", "transition_rate")


@dataclass(frozen=True)
class Regression:
    """The least-squares problem of a learnt matrix, in float64. Those of several batches add up."""

    start: Tensor  # (rows, regressors): the matrix at the time
    products: Tensor  # (rows, regressors): expected products of the noise and the regressors, summed
    moments: Tensor  # (rows or 1, regressors, regressors): those of the regressors with each other

    @classmethod
    def of(cls, start: Tensor, gradient: Tensor, noise: Tensor, moments: Tensor) -> "Regression":
        return cls(start.to(moments, copy=True), as_matrices(noise).double() @ gradient.double(), moments)

    def __add__(self, other: "Regression") -> "Regression":
        return Regression(self.start, self.products + other.products, self.moments + other.moments)

    def solve(self) -> tuple[Tensor, Tensor]:
        """The likeliest matrix, and what it takes off the noise's squares. What the data leaves open stays."""
        units = self.moments.diagonal(0, 1, 2).sqrt()[:, None]
        units = torch.where(units > 0, units, 1)
        inverse = torch.linalg.pinv(self.moments / (units * units.mT), rtol=1e-12, hermitian=True) / (units * units.mT)
        change = (self.products[:, None] @ inverse)[:, 0]
        return self.start + change, change @ self.products.T


@dataclass(frozen=True)
class KalmanStatistics:
    """What one EM step needs from the data. Those of several batches add up, with `+` or `sum`."""

    process: Tensor  # expected squares of the process noise, per unit time, summed: (N,) or (N, N)
    process_count: Tensor  # ()
    measurement: Tensor  # the same for the measurement noise: (M,) or (M, M)
    measurement_count: Tensor  # (M,) or ()
    log_likelihood: Tensor  # ()
    transition: Regression | None = None  # of the transition and its rate side by side, or of the one that is learnt
    observation: Regression | None = None
    initial_mean: Regression | None = None

    def __add__(self, other: "KalmanStatistics") -> "KalmanStatistics":
        pairs = [(getattr(self, field.name), getattr(other, field.name)) for field in fields(self)]
        sums: list[Any] = [b if a is None else a if b is None else a + b for a, b in pairs]
        return KalmanStatistics(*sums)

    def __radd__(self, other: int) -> "KalmanStatistics":
        return self if other == 0 else NotImplemented


def _expected_squares(noise: Tensor, gradient: Tensor, count: Tensor) -> Tensor:
    return count * noise + 2 * (noise * gradient * noise if noise.ndim == 1 else noise @ gradient @ noise)


def _unexplained(squares: Tensor, explained: Tensor) -> Tensor:
    return squares - (explained.diagonal() if squares.ndim == 1 else explained)


def _second_moments(smoothed: KalmanResult) -> Tensor:
    """E[x x'] at each step, (batch, time, N, N) in float64."""
    means = smoothed.means.double()
    return smoothed.covariances + means[..., None] * means[..., None, :]


def _moments_of_state(mean: Tensor, covariance: Tensor, dmean: Tensor, dcovariance: Tensor) -> Tensor:
    """E[x x'] (batch, N, N) of the state that a chunk goes on from, given that chunk."""
    mean, covariance = mean.double()[..., None], covariance.double()
    shift = covariance @ dmean.double()[..., None]
    around_mean = covariance + 2 * covariance @ dcovariance.double() @ covariance
    return around_mean + mean @ (mean + shift).mT + shift @ mean.mT


def _transition_moments(before: Tensor, moves: Tensor, seconds: Tensor, names: list[str]) -> Tensor:
    """For the named ones of `transition`, whose regressors are the states `before`, and of `transition_rate`.

    `moves` and `seconds` are (batch, time). A step's noise grows with its length, so its weight falls.
    """
    seconds = torch.where(moves, seconds.double(), 1)
    factors = torch.stack([seconds if name == "transition_rate" else torch.ones_like(seconds) for name in names], -1)
    weights = (moves / seconds)[..., None, None] * factors[..., None] * factors[..., None, :]
    return torch.einsum("btkl,btij->kilj", weights, before).flatten(0, 1).flatten(1)[None]


def _observation_moments(now: Tensor, seen: Tensor, noise: Tensor, noise_scale: Tensor | None) -> Tensor:
    """Independent channels each have their own steps. Under a full `noise`, a step counts if any channel is seen."""
    if noise.ndim == 2 and noise_scale is not None:
        raise ValueError("EM cannot learn the observation under both noise_scale and a full measurement noise")
    if noise.ndim == 2:
        seen = seen.any(2, keepdim=True)
    weights = seen.double() if noise_scale is None else torch.where(seen, 1 / noise_scale.double(), 0)
    return torch.einsum("btm,btij->mij", weights, now)


def _counted_steps(y: Tensor, given: dict[str, Any], seconds: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Which steps (batch, time) come from a state before them, which do so in no time, and which channels are seen."""
    time = torch.arange(y.shape[1], device=y.device)
    within = time < checked_lengths(given.get("lengths"), y)[:, None]
    follows = within & (time >= (1 if given.get("state") is None else 0))
    return follows & (seconds > 0), follows & (seconds <= 0), within[..., None] & ~y.isnan()


def expectations(
    make_model: Callable[..., StepModel],
    y: Tensor,
    noises: tuple[Tensor, Tensor],
    learnt: dict[str, Tensor],
    time_step: Tensor,
    given: dict[str, Any],
) -> KalmanStatistics:
    """`make_model(y, *noises, **given)` is the model. It uses the `learnt` parameters, unless `given` has others."""
    process, measurement = (noise.detach().requires_grad_() for noise in noises)
    inputs = {"process": process, "measurement": measurement, **learnt}
    if given.get("prior") is not None:
        given = given | {"state": None}
    if learnt and given.get("state") is not None:
        mean, covariance = given["state"]
        state = [x.detach().requires_grad_() for x in (mean.expand(len(y), -1), covariance.expand(len(y), -1, -1))]
        given, inputs = given | {"state": state}, inputs | {"mean": state[0], "covariance": state[1]}
    with torch.enable_grad():
        model = make_model(y, process, measurement, **given)
        smoothed = model.estimate(y, smooth=bool(learnt))
        log_likelihood = smoothed.log_likelihood.sum()
        gradients = torch.autograd.grad(log_likelihood, list(inputs.values()), allow_unused=True)
    slopes = {name: gradient for name, gradient in zip(inputs, gradients, strict=True) if gradient is not None}

    seconds = time_step if given.get("time_steps") is None else given["time_steps"]
    moves, instant, seen = _counted_steps(y, given, seconds)
    counts = moves.sum(), seen.sum((0, 1)) if measurement.ndim == 1 else seen.any(-1).sum()
    regressions = {}
    with torch.no_grad(), without_autocast(y):
        if names := [name for name in _MOTION if name in slopes]:
            if "transition" in names and instant.any():
                raise ValueError("EM cannot learn the transition over time_steps of 0, which have no process noise")
            before = shifted(_second_moments(smoothed), 1)
            if "mean" in slopes:
                before[:, 0] = _moments_of_state(state[0], state[1], slopes["mean"], slopes["covariance"])
            start, slope = (torch.cat([parts[name] for name in names], 1) for parts in (learnt, slopes))
            moments = _transition_moments(before, moves, seconds, names)
            regressions["transition"] = Regression.of(start, slope, process, moments)
        if "observation" in slopes:
            moments = _observation_moments(_second_moments(smoothed), seen, measurement, given.get("noise_scale"))
            regressions["observation"] = Regression.of(
                learnt["observation"], slopes["observation"], measurement, moments
            )
        if "initial_mean" in slopes:
            started = (checked_lengths(given.get("lengths"), y) > 0).sum().double().view(1, 1, 1)
            start, slope = learnt["initial_mean"][:, None], slopes["initial_mean"][:, None]
            regressions["initial_mean"] = Regression.of(start, slope, model.initial_covariance, started)
        return KalmanStatistics(
            _expected_squares(process, slopes["process"], counts[0]),
            counts[0],
            _expected_squares(measurement, slopes["measurement"], counts[1]),
            counts[1],
            log_likelihood.detach(),
            **regressions,
        )


@torch.no_grad()
def store_likeliest(learnt: dict[str, Tensor], statistics: KalmanStatistics) -> tuple[Tensor, Tensor]:
    """Set the `learnt` parameters, and give the expected squares of the two noises that they leave."""
    process, measurement = statistics.process, statistics.measurement
    if statistics.transition is not None:
        matrices, explained = statistics.transition.solve()
        for name, matrix in zip(
            [name for name in _MOTION if name in learnt], matrices.split(len(matrices), 1), strict=True
        ):
            learnt[name].copy_(matrix)
        process = _unexplained(process, explained)
    if statistics.observation is not None:
        matrix, explained = statistics.observation.solve()
        learnt["observation"].copy_(matrix)
        measurement = _unexplained(measurement, explained)
    if statistics.initial_mean is not None:
        learnt["initial_mean"].copy_(statistics.initial_mean.solve()[0][:, 0])
    return process, measurement
