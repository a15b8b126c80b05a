"""Three-vector arithmetic over the last axis, in forms that export to few ONNX operators."""

import torch
from torch import Tensor


def length(vector: Tensor) -> Tensor:
    """(..., 1)."""
    return torch.linalg.vector_norm(vector, dim=-1, keepdim=True)


def unit(vector: Tensor) -> Tensor:
    """Zero stays zero."""
    return vector / length(vector).clamp(min=1e-10)


def dot(a: Tensor, b: Tensor) -> Tensor:
    """(..., 1)."""
    return (a * b).sum(-1, keepdim=True)


def cross(a: Tensor, b: Tensor) -> Tensor:
    axes = torch.eye(3, dtype=a.dtype, device=a.device)
    return outer(a, b) @ torch.linalg.cross(axes[:, None], axes[None]).reshape(9, 3)


def outer(a: Tensor, b: Tensor) -> Tensor:
    """(..., 9): the matrix a b', row by row."""
    return (a[..., None] * b[..., None, :]).flatten(-2)


def times(matrix: Tensor, vector: Tensor) -> Tensor:
    """A `matrix` (..., 9), row by row, times a `vector`."""
    return (matrix.unflatten(-1, (3, 3)) * vector[..., None, :]).sum(-1)


def across(vector: Tensor, axis: Tensor) -> Tensor:
    """The part of `vector` at right angles to the unit vector `axis`."""
    return vector - dot(vector, axis) * axis
