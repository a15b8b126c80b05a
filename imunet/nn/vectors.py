"""Three-vector arithmetic over the last axis, in forms that export to few ONNX operators."""

from torch import Tensor


def dot(a: Tensor, b: Tensor) -> Tensor:
    """(..., 1)."""
    return (a * b).sum(-1, keepdim=True)


def unit(vector: Tensor) -> Tensor:
    """Zero stays zero."""
    return vector / dot(vector, vector).sqrt().clamp(min=1e-10)  # the exporter would drop a tiny addend


def cross(a: Tensor, b: Tensor) -> Tensor:
    def turned(vector: Tensor) -> Tensor:
        return vector @ vector.new_tensor([[0, 0, 1], [1, 0, 0], [0, 1, 0]])

    return turned(a * turned(b) - turned(a) * b)


def across(vector: Tensor, axis: Tensor) -> Tensor:
    """The part of `vector` at right angles to the unit vector `axis`."""
    return vector - dot(vector, axis) * axis
