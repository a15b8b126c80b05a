"""Fits a kernel expansion with a fixed number of vectors, in time linear in the rows."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from imunet.functional.kernels import Kernel, kernel_matrix, kernel_sum
from imunet.functional.precision import exact_product

Batch = tuple[Tensor, Tensor]
# Adam's steps: in logits for whitened weights and the bias, in the data's widest standard deviation for vectors.
WEIGHT_STEP, VECTOR_STEP, WIDTH_STEP = 0.03, 0.2, 0.02
WARM_UP_STEPS = 10
WHITENING_STEPS = 50  # the vectors move, so the whitening is redone this often
DAMPING = 0.03  # of the mean variance of a kernel value; directions with far less are not amplified further


class Expansion(NamedTuple):
    """Class scores `kernel_sum(x, vectors + shift @ axes, weights, exp(log_gamma)) + bias`."""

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


def _whitening(values: Tensor) -> Tensor:
    """A matrix that takes centred kernel `values` (rows, vectors) to uncorrelated ones of unit variance."""
    covariance = exact_product(values.T, values) / len(values)
    precision = torch.finfo(values.dtype)
    identity = torch.eye(len(covariance), dtype=values.dtype, device=values.device)
    floor = (DAMPING / len(covariance) + 10 * precision.eps) * covariance.trace() + precision.eps**2
    factor = torch.linalg.cholesky_ex(covariance + floor * identity).L
    return torch.linalg.solve_triangular(factor.T, identity, upper=True)


def project(x: Tensor, scores: Tensor, vectors: Tensor, log_gamma: Tensor, kernel: Kernel) -> Expansion:
    """The expansion over `vectors` that is closest to `scores` (rows, classes) at `x`, by damped least squares."""
    values = kernel_matrix(x, vectors, log_gamma.exp(), kernel)
    mean = values.mean(0)
    values -= mean
    whitening = _whitening(values)
    weights = exact_product(whitening, whitening.T, values.T, scores - scores.mean(0)) / len(x)
    return Expansion(vectors, weights, scores.mean(0) - mean @ weights, log_gamma)


def _principal_axes(points: Tensor) -> Tensor:
    """(axes, features), each as long as its variance over the largest standard deviation."""
    _, lengths, axes = torch.linalg.svd(points - points.mean(0), full_matrices=False)
    shares = lengths / lengths[0].clamp(min=torch.finfo(points.dtype).tiny)
    return axes * (shares * lengths / math.sqrt(len(points)))[:, None]


@torch.no_grad()
def descend(
    start: Expansion,
    kernel: Kernel,
    probe: Tensor,
    batches: Iterator[Batch],
    loss: Callable[[Tensor, Tensor], Tensor],
    steps: int,
    penalty: float = 0.0,
    tether: float = 0.0,
) -> Expansion:
    """Minimise `loss(scores, targets)` over every part of the expansion, for `steps` batches of `(x, targets)`.

    `penalty` weighs half the squared norm in the kernel's space, as in any SVM. A free vector could also fit noise, so
    each step takes it the fraction `tether` of the way back to its start.

    Plain gradient steps crawl, because neighbouring vectors' kernel values are almost collinear. So the weights step in
    coordinates that are white over the `probe` rows, and the vectors along the directions in which those rows vary.
    """
    vectors, weights, bias, log_gamma = (part.clone() for part in start)
    axes = _principal_axes(probe)
    # What Adam sees. After each step these are folded into the expansion and cleared.
    moves = [vectors.new_zeros(len(vectors), len(axes)), *map(torch.zeros_like, (weights, bias, log_gamma))]
    sizes = VECTOR_STEP, WEIGHT_STEP, WEIGHT_STEP, WIDTH_STEP
    optimizer = torch.optim.Adam(moves, betas=(0.9, 0.99), fused=True)
    for step in range(steps):
        if step % WHITENING_STEPS == 0:
            values = kernel_matrix(probe, vectors, log_gamma.exp(), kernel)
            mean = values.mean(0)
            whitening, gram = _whitening(values - mean), kernel_matrix(vectors, vectors, log_gamma.exp(), kernel)
        x, targets = next(batches)
        with torch.enable_grad():
            now = Expansion(*(part.detach().requires_grad_() for part in (vectors, weights, bias, log_gamma)))
            scores = kernel_sum(x, now.vectors, now.weights, now.log_gamma.exp(), kernel) + now.bias
            slope = Expansion(*torch.autograd.grad(loss(scores, targets), now, materialize_grads=True))
        to_weights = slope.weights.addmm(gram, weights, alpha=penalty).addr_(mean, slope.bias, alpha=-1)
        slopes = slope.vectors @ axes.T, whitening.T @ to_weights, slope.bias, slope.log_gamma
        for move, move_slope in zip(moves, slopes, strict=True):
            move.zero_().grad = move_slope
        pace = min((step + 1) / WARM_UP_STEPS, 1) * (1 + math.cos(math.pi * step / steps)) / 2
        optimizer.param_groups[0]["lr"] = pace
        optimizer.step()
        shift, white_change, bias_change, width_change = (move * size for move, size in zip(moves, sizes, strict=True))
        change = whitening @ white_change
        vectors.addmm_(shift, axes).lerp_(start.vectors, tether * pace)
        weights += change
        bias += bias_change - mean @ change
        log_gamma += width_change
    return Expansion(vectors, weights, bias, log_gamma)
