"""Arithmetic on three-vectors (..., 3, time), in forms that export to few ONNX operators.

With time last, each operation is a few long loops. With the axes last it is ten times slower.
"""

import torch
from torch import Tensor

AXIS, TIME = -2, -1


def dot(a: Tensor, b: Tensor) -> Tensor:
    """(..., 1, time)."""
    return (a * b).sum(AXIS, keepdim=True)


def length(vector: Tensor) -> Tensor:
    """(..., 1, time)."""
    if vector.requires_grad or torch.compiler.is_exporting():  # slower, but one operator, with a slope at 0
        return torch.linalg.vector_norm(vector, dim=AXIS, keepdim=True)
    return dot(vector, vector).sqrt_()


def unit(vector: Tensor) -> Tensor:
    """Zero stays zero."""
    return vector / length(vector).clamp(min=1e-10)


def cross(a: Tensor, b: Tensor) -> Tensor:
    axes = torch.eye(3, dtype=a.dtype, device=a.device)
    return mix(torch.linalg.cross(axes[:, None], axes[None]).reshape(9, 3).T, outer(a, b))


def outer(a: Tensor, b: Tensor) -> Tensor:
    """(..., 9, time): the matrix a b', row by row."""
    return (a[..., None, :] * b[..., None, :, :]).flatten(-3, AXIS)


def times(matrix: Tensor, vector: Tensor) -> Tensor:
    """A `matrix` (..., 9, time), row by row, times a `vector`."""
    return (matrix.unflatten(AXIS, (3, 3)) * vector[..., None, :, :]).sum(AXIS)


def across(vector: Tensor, axis: Tensor) -> Tensor:
    """The part of `vector` at right angles to the unit vector `axis`."""
    return vector - dot(vector, axis) * axis


def mix(weights: Tensor, rows: Tensor) -> Tensor:
    """`weights` (M, C) times `rows` (..., C, time). torch's own `@` would first copy the rows to put time first."""
    if torch.compiler.is_exporting():
        return weights @ rows
    return weights.expand(*rows.shape[:AXIS], -1, -1) @ rows
