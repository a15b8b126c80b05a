"""Three-vector arithmetic over the last axis, in forms that export to few ONNX operators."""

import torch
from torch import Tensor


def length(vector: Tensor) -> Tensor:
    """(..., 1)."""
    return torch.linalg.vector_norm(vector, dim=-1, keepdim=True)


def unit(vector: Tensor) -> Tensor:
    """Zero stays zero."""
    return vector / length(vector).clamp(min=1e-10)


def cross_product_table() -> Tensor:
    """(3, 9). `(axis @ table)`, as a 3 × 3 matrix K, gives `vector @ K` = vector × axis."""
    axes = torch.eye(3)
    return torch.linalg.cross(axes[None], axes[:, None]).reshape(3, 9)


def dot(a: Tensor, b: Tensor) -> Tensor:
    """(..., 1)."""
    return (a * b).sum(-1, keepdim=True)


def cross(a: Tensor, b: Tensor) -> Tensor:
    return (a[..., None, :] @ (b @ cross_product_table().to(b)).unflatten(-1, (3, 3)))[..., 0, :]


def across(vector: Tensor, axis: Tensor) -> Tensor:
    """The part of `vector` at right angles to the unit vector `axis`."""
    return vector - dot(vector, axis) * axis
