"""Kernels, and weighted sums of them over support vectors."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from imunet.errors import InputError
from imunet.functional.inputs import Array, as_tensor
from imunet.functional.precision import exact_product, products_round, without_autocast
from imunet.ops.library import exporting, plainly_on_cpu, transformed
from imunet.ops.rbf import framed_rbf_sum, rbf_sum
from imunet.ops.reference import rbf as reference

KERNELS = ("rbf", "linear", "poly", "sigmoid")
# Multiply-adds. Below this, an inference in plain torch takes a hundredth of the time that importing numba does.
# The many small sums of a one-against-one SVM are always fused, since torch's cost for each call would dominate.
FUSED_FROM = 100_000_000


@dataclass(frozen=True)
class Kernel:
    """One of scikit-learn's kernels, without its width `gamma`, which is trainable and so passed to each call.

    `rbf` is exp(-gamma |x - v|²), `linear` is x·v, `poly` is (gamma x·v + coef0)^degree, and `sigmoid` is
    tanh(gamma x·v + coef0).
    """

    name: str = "rbf"
    degree: int = 3
    coef0: float = 0.0

    def __post_init__(self) -> None:
        if self.name not in KERNELS:
            raise InputError(f"the kernel must be one of {', '.join(KERNELS)}, not {self.name!r}")


RBF = Kernel()


def _centred(vectors: Tensor, gamma: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
    """The vectors for an RBF kernel of width 1, and the centre and scale that took them there.

    Distances come from |x|² + |v|² - 2 x·v, which loses its digits far from the origin.
    """
    vectors = vectors.to(torch.promote_types(vectors.dtype, dtype))
    centre, scale = vectors.detach().mean(0).to(dtype), gamma.to(vectors.dtype).sqrt()
    return ((vectors - centre) * scale).to(dtype), centre, scale.to(dtype)


def _standardise(x: Tensor, vectors: Tensor, gamma: Tensor, kernel: Kernel) -> tuple[Tensor, Tensor]:
    """`x` and `vectors` for a kernel of width 1, in `x`'s dtype."""
    if kernel.name == "rbf":
        vectors, centre, scale = _centred(vectors, gamma, x.dtype)
        return (x - centre) * scale, vectors
    vectors = vectors.to(torch.promote_types(vectors.dtype, x.dtype))
    return x, (vectors if kernel.name == "linear" else vectors * gamma.to(vectors.dtype)).to(x.dtype)


def _unit_matrix(x: Tensor, vectors: Tensor, kernel: Kernel) -> Tensor:
    if products_round(x):  # too few digits to tell near points apart
        return _unit_matrix(x.double(), vectors.double(), kernel).float()
    if kernel.name == "rbf":
        return reference.rbf_matrix(x, vectors)
    products = x @ vectors.T
    if kernel.name == "linear":
        return products
    return (products + kernel.coef0).tanh() if kernel.name == "sigmoid" else (products + kernel.coef0) ** kernel.degree


def _unit_sum(x: Tensor, vectors: Tensor, weights: Tensor, kernel: Kernel, small: bool) -> Tensor:
    if kernel.name == "linear":
        return exact_product(x, vectors.T, weights)
    if exporting() or (kernel.name != "rbf" and torch.compiler.is_compiling()):
        return _unit_matrix(x, vectors, kernel) @ weights
    rows = x.reshape(-1, x.shape[-1])
    if kernel.name == "rbf":
        sums = (reference.rbf_sum if small else rbf_sum)(rows, vectors, weights)
    else:
        pieces = rows.split(reference.rows_per_piece(vectors))
        sums = torch.cat([exact_product(_unit_matrix(piece, vectors, kernel), weights) for piece in pieces])
    return sums.view(*x.shape[:-1], weights.shape[1])


def _in_one_pass(x: Tensor, vectors: Tensor, weights: Tensor, gamma: Tensor, sizes: Sequence[int]) -> list[Tensor]:
    """RBF inference on a CPU, whose kernel centres each row as it reads it, once for all the groups."""
    from imunet.ops.cpu.rbf.sums import grouped_sums

    vectors, centre, scale = _centred(vectors, gamma, x.dtype)
    sums = grouped_sums((x.reshape(-1, x.shape[-1]), vectors, weights), sizes, centre.numpy(), scale.item())
    return [torch.from_numpy(group).view(*x.shape[:-1], weights.shape[1]) for group in sums]


def _framed(x: Tensor, vectors: Tensor, weights: Tensor, gamma: Tensor, sizes: Sequence[int]) -> list[Tensor]:
    """As `_in_one_pass`, but with gradients, and so a pass for each group."""
    vectors, centre, scale = _centred(vectors, gamma, x.dtype)
    rows = x.reshape(-1, x.shape[-1])
    sums = [framed_rbf_sum(rows, *group, centre, scale) for group in _groups(vectors, weights, sizes)]
    return [group.view(*x.shape[:-1], weights.shape[1]) for group in sums]


def _groups(vectors: Tensor, weights: Tensor, sizes: Sequence[int]) -> list[tuple[Tensor, Tensor]]:
    return list(zip(vectors.split(sizes), weights.split(sizes), strict=True)) if sizes[1:] else [(vectors, weights)]


def _checked(x: Array, vectors: Array, gamma: Array | float) -> tuple[Tensor, Tensor, Tensor]:
    """As tensors, with `x` at least float32. A masked entry of `x` is NaN, and so are the results for its row."""
    vectors = as_tensor("vectors", vectors, x if isinstance(x, Tensor) else None)
    vectors = vectors if vectors.is_floating_point() else vectors.float()
    x = as_tensor("x", x, vectors, missing=torch.nan)
    gamma = (
        as_tensor("gamma", gamma, vectors) if isinstance(gamma, (Tensor, np.ndarray)) else vectors.new_full((), gamma)
    )
    if vectors.ndim != 2 or 0 in vectors.shape:
        raise ValueError(f"vectors must be (vectors, features), neither of them 0, not {tuple(vectors.shape)}")
    if x.ndim == 0 or x.shape[-1] != vectors.shape[1]:
        raise ValueError(f"x must be (..., {vectors.shape[1]} features), not {tuple(x.shape)}")
    if gamma.ndim:
        raise ValueError(f"gamma must be a scalar, not {tuple(gamma.shape)}")
    return x.to(torch.promote_types(x.dtype, torch.float32)), vectors, gamma


def kernel_matrix(x: Array, vectors: Array, gamma: Array | float, kernel: Kernel = RBF) -> Tensor:
    """The kernel between `x` (..., features) and `vectors` (vectors, features): (..., vectors)."""
    x, vectors, gamma = _checked(x, vectors, gamma)
    with without_autocast(x):
        return _unit_matrix(*_standardise(x, vectors, gamma, kernel), kernel)


def grouped_kernel_sums(
    x: Array, vectors: Array, weights: Array, gamma: Array | float, kernel: Kernel, sizes: Sequence[int]
) -> list[Tensor]:
    """`kernel_sum` over each run of `sizes` consecutive vectors."""
    x, vectors, gamma = _checked(x, vectors, gamma)
    weights = as_tensor("weights", weights, vectors)
    if weights.ndim != 2 or len(weights) != len(vectors) or weights.shape[1] == 0:
        raise ValueError(f"weights must be ({len(vectors)} vectors, outputs), not {tuple(weights.shape)}")
    if sum(sizes) != len(vectors) or min(sizes) < 0:
        raise ValueError(f"sizes must be counts that add up to the {len(vectors)} vectors, not {sizes}")
    weights, small = weights.to(x.dtype), False
    with without_autocast(x):
        if kernel.name == "rbf" and plainly_on_cpu((x, vectors, weights, gamma)):
            work = x.numel() // x.shape[-1] * (vectors.numel() + weights.numel())
            small = len(sizes) == 1 and work < FUSED_FROM and not products_round(x)
            if not small:
                return _in_one_pass(x, vectors, weights, gamma, sizes)
        elif kernel.name == "rbf" and x.is_cpu and not (torch.compiler.is_compiling() or transformed()):
            return _framed(x, vectors, weights, gamma, sizes)
        x, vectors = _standardise(x, vectors, gamma, kernel)
        return [_unit_sum(x, *group, kernel, small) for group in _groups(vectors, weights, sizes)]


def kernel_sum(x: Array, vectors: Array, weights: Array, gamma: Array | float, kernel: Kernel = RBF) -> Tensor:
    """`kernel_matrix(x, vectors) @ weights`, which for the RBF kernel is never stored, in either direction.

    `x` is (..., features), `vectors` (vectors, features), `weights` (vectors, outputs) and `gamma` a positive scalar.
    The result is (..., outputs), in `x`'s dtype but at least float32, and differentiable in all four.
    """
    return grouped_kernel_sums(x, vectors, weights, gamma, kernel, [len(vectors)])[0]
