"""Gaussian kernel sums in plain torch, a few rows at a time."""

import math

import torch
from torch import Tensor

from imunet.ops.library import transformed

# By item size. Smaller kernel values count for nothing, and lead to denormal products, which CPUs are slow at.
LOWEST_EXPONENT = {4: -40.0, 8: -400.0}
PIECE_SIZE = 2**20  # values of the kernel matrix held at once: within a CPU's cache, yet worth several threads
FEWEST_ROWS = 128


def rows_per_piece(vectors: Tensor) -> int:
    return max(FEWEST_ROWS, PIECE_SIZE // len(vectors))


def rbf_matrix(x: Tensor, vectors: Tensor) -> Tensor:
    """`exp(-|x - vector|²)`, (..., vectors)."""
    exponent = x @ (2 * vectors.T) - (vectors * vectors).sum(1) - (x * x).sum(-1, keepdim=True)
    if (exponent.requires_grad or transformed()) and not torch.compiler.is_exporting():
        # On a vector, rounding can take the exponent above 0, where the clamp would drop the second derivative.
        exponent = exponent - exponent.detach().clamp(min=0)
        return exponent.clamp(min=LOWEST_EXPONENT[x.dtype.itemsize]).exp()
    return exponent.clamp(LOWEST_EXPONENT[x.dtype.itemsize], 0.0).exp()


def rbf_sum(x: Tensor, vectors: Tensor, weights: Tensor) -> Tensor:
    """`rbf_matrix(x, vectors) @ weights`, through one reused piece of memory."""
    step, log2_e = rows_per_piece(vectors), math.log2(math.e)
    norms = vectors.square().sum(1, keepdim=True)
    factors = torch.cat([2 * vectors, -torch.ones_like(norms), -norms], 1) * log2_e
    extended = x.new_ones(min(step, len(x)), factors.shape[1])
    memory, out = x.new_empty(len(vectors) * len(extended)), x.new_empty(len(x), weights.shape[1])
    weights = weights.T.contiguous()  # BLAS is several times faster when a product's narrow side is its rows
    for rows, sums in zip(x.split(step), out.split(step), strict=True):
        extended, piece = extended[: len(rows)], memory[: len(vectors) * len(rows)].view(len(vectors), len(rows))
        extended[:, :-2], extended[:, -2] = rows, torch.linalg.vecdot(rows, rows)
        torch.mm(factors, extended.T, out=piece).clamp_(LOWEST_EXPONENT[x.dtype.itemsize] * log2_e, 0).exp2_()
        sums.copy_((weights @ piece).T)
    return out


def rbf_sum_backward(
    grad: Tensor, x: Tensor, vectors: Tensor, weights: Tensor, to_x: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Gradients to `x` (no rows unless `to_x`), `vectors` and `weights`. Itself differentiable."""
    step = rows_per_piece(vectors)
    grad_x = [x.new_empty(0, x.shape[1])]
    grad_vectors, grad_weights = vectors.new_zeros(vectors.shape), weights.new_zeros(weights.shape)
    for rows, rows_grad in zip(x.split(step), grad.split(step), strict=True):
        piece = rbf_matrix(rows, vectors)
        pull = 2 * piece * (rows_grad @ weights.T)
        if to_x:
            grad_x.append(pull @ vectors - pull.sum(1, keepdim=True) * rows)
        grad_vectors = grad_vectors + pull.T @ rows - pull.sum(0)[:, None] * vectors
        grad_weights = grad_weights + piece.T @ rows_grad
    return torch.cat(grad_x), grad_vectors, grad_weights


def framed_rbf_sum(x: Tensor, vectors: Tensor, weights: Tensor, centre: Tensor, scale: Tensor) -> Tensor:
    return rbf_sum((x - centre) * scale, vectors, weights)


def framed_rbf_sum_backward(
    grad: Tensor, x: Tensor, vectors: Tensor, weights: Tensor, centre: Tensor, scale: Tensor, to_x: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """As `rbf_sum_backward`, and then the gradient to `scale`."""
    centred = x - centre
    grad_rows, grad_vectors, grad_weights = rbf_sum_backward(grad, centred * scale, vectors, weights, True)
    return grad_rows[: None if to_x else 0] * scale, grad_vectors, grad_weights, (grad_rows * centred).sum()
