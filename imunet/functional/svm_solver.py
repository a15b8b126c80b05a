"""Fits a kernel expansion with a fixed number of vectors, in time linear in the rows."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from imunet.functional.kernels import Kernel, kernel_matrix, kernel_sum

Batch = tuple[Tensor, Tensor]
# Adam's steps: in logits for whitened weights and the bias, in the data's standard deviations for vectors.
WEIGHT_STEP, VECTOR_STEP, WIDTH_STEP = 0.03, 0.1, 0.04
WHITENING_STEPS = 50  # the vectors move, so the whitening is redone this often
DAMPING = 1e-2  # of the mean variance of a kernel value; directions with far less are not amplified further
PENALTY = 0.05
CENTRED = 0
B2=.99


class Expansion(NamedTuple):
    """Class scores `kernel_sum(x, vectors, weights, exp(log_gamma)) + bias`."""

    vectors: Tensor  # (vectors, features)
    weights: Tensor  # (vectors, classes)
    bias: Tensor  # (classes,)
    log_gamma: Tensor  # ()


def cluster(points: Tensor, centres: Tensor, rounds: int = 4) -> Tensor:
    """Move `centres` towards the k-means of `points`. A centre that no point is nearest to stays."""
    origin = points.mean(0)
    points, centres = points - origin, centres - origin
    for _ in range(rounds):
        totals, sizes = torch.zeros_like(centres), centres.new_zeros(len(centres), 1)
        for part in points.split(4096):
            nearest = torch.addmm(centres.square().sum(1), part, centres.T, alpha=-2).min(1).indices
            totals.index_put_((nearest,), part, accumulate=True)  # unlike index_add_, repeatable on a GPU
            sizes.index_put_((nearest,), sizes.new_ones(()), accumulate=True)
        centres = torch.where(sizes > 0, totals / sizes, centres)
    return centres + origin


def _whitening(values: Tensor, damping: float) -> Tensor:
    """A matrix that takes centred kernel `values` (rows, vectors) to uncorrelated ones of unit variance."""
    covariance = values.T @ values / len(values)
    precision = torch.finfo(values.dtype)
    identity = torch.eye(len(covariance), dtype=values.dtype, device=values.device)
    floor = (damping / len(covariance) + 10 * precision.eps) * covariance.trace() + precision.eps**2
    factor = torch.linalg.cholesky_ex(covariance + floor * identity).L
    return torch.linalg.solve_triangular(factor.T, identity, upper=True)


def project(x: Tensor, scores: Tensor, vectors: Tensor, log_gamma: Tensor, kernel: Kernel) -> Expansion:
    """The expansion over `vectors` that is closest to `scores` (rows, classes) at `x`, by damped least squares."""
    values = kernel_matrix(x, vectors, log_gamma.exp(), kernel)
    mean = values.mean(0)
    values -= mean
    whitening = _whitening(values, DAMPING)
    weights = whitening @ (whitening.T @ (values.T @ (scores - scores.mean(0)))) / len(x)
    return Expansion(vectors, weights, scores.mean(0) - mean @ weights, log_gamma)


def descend(
    start: Expansion,
    kernel: Kernel,
    probe: Tensor,
    batches: Iterator[Batch],
    loss: Callable[[Tensor, Tensor], Tensor],
    steps: int,
    penalty: float,
) -> Expansion:
    """Minimise `loss(scores, targets) + penalty / 2 * |f|²` over all of the expansion, for `steps` batches of
    `(x, targets)`. `|f|` is the norm in the kernel's space.

    Neighbouring vectors' kernel values are almost collinear, so plain gradient steps on the weights crawl. Steps are
    taken in coordinates that are white over the `probe` rows instead.
    """
    vectors, log_gamma = start.vectors.clone().requires_grad_(), start.log_gamma.clone().requires_grad_()
    weights, bias = start.weights.clone(), start.bias.clone()
    weight_change, bias_change = torch.zeros_like(weights).requires_grad_(), torch.zeros_like(bias).requires_grad_()
    spread = float(probe.var(0, correction=0).mean().sqrt())
    groups = [([weight_change, bias_change], WEIGHT_STEP), ([vectors], VECTOR_STEP * spread), ([log_gamma], WIDTH_STEP)]
    optimizer = torch.optim.Adam([{"params": group} for group, _ in groups], betas=(0.9, B2), fused=True)
    for step in range(steps):
        if step % WHITENING_STEPS == 0:
            with torch.no_grad():
                values = kernel_matrix(probe, vectors, log_gamma.exp(), kernel)
                mean = values.mean(0)
                whitening = _whitening(values - mean, DAMPING)
                gram = kernel_matrix(vectors, vectors, log_gamma.exp(), kernel)
        x, targets = next(batches)
        pace = min((step + 1) / 10, 1) * (1 + math.cos(math.pi * step / steps)) / 2
        for group, (_, size) in zip(optimizer.param_groups, groups, strict=True):
            group["lr"] = size * pace
        with torch.enable_grad():
            change = whitening @ weight_change
            moved_weights = weights + change
            scores = kernel_sum(x, vectors, moved_weights, log_gamma.exp(), kernel)
            if step < CENTRED * steps:
                level = scores.mean(0)
                if step == 0:
                    bias += level.detach()
                scores = scores - level
                mean.zero_()
            elif CENTRED and step == math.ceil(CENTRED * steps):
                bias -= scores.detach().mean(0)
                mean = values.mean(0)
            total = loss(scores + (bias + bias_change - mean @ change), targets)
            (total + penalty * PENALTY / 2 * (gram @ moved_weights * moved_weights).sum()).backward()
        optimizer.step()
        optimizer.zero_grad()
        with torch.no_grad():
            change = whitening @ weight_change
            weights += change
            bias += bias_change - mean @ change
            weight_change.zero_()
            bias_change.zero_()
    return Expansion(vectors.detach(), weights, bias, log_gamma.detach())
