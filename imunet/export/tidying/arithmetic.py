"""Rules for sums and products: constants are folded, and idioms become the operator that means them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir
from onnx.reference import ReferenceEvaluator

from imunet.export.tidying.editing import Editor, constant, is_private, made_by, setting, shape_of

MOST_FOLDED = 1024  # elements that folding may add to the file


def fold_constants(edit: Editor, node: ir.Node) -> Sequence[ir.Value] | None:
    arrays = {value.name: constant(value) for value in node.inputs if value is not None}
    has_body = any(attribute.type == ir.AttributeType.GRAPH for attribute in node.attributes.values())
    if not arrays or any(array is None for array in arrays.values()) or has_body or node.op_type.startswith("Random"):
        return None
    evaluator = ReferenceEvaluator(ir.to_proto(node), opsets=dict(edit.graph.opset_imports))
    results: Any = evaluator.run(None, arrays)  # type: ignore[arg-type]
    if not all(isinstance(result, np.ndarray | np.generic) for result in results):
        return None
    if sum(result.size for result in results) > sum(array.size for array in arrays.values()) + MOST_FOLDED:
        return None
    return [edit.constant(result) for result in results]


class _Line(NamedTuple):
    """`scale * x + offset`."""

    x: Any
    scale: Any
    offset: Any


def _as_line(value: Any) -> _Line | None:
    node = made_by(value, "Add", "Sub", "Mul", "Div", "Neg")
    if node is None or value.dtype != ir.DataType.FLOAT:
        return None
    if node.op_type == "Neg":
        return _Line(node.inputs[0], -1.0, 0.0)
    is_first = constant(node.inputs[0]) is not None
    x, number = node.inputs[is_first], constant(node.inputs[not is_first])
    if number is None or not np.isfinite(number).all() or shape_of(x) is None or shape_of(x) != shape_of(value):
        return None
    number = number.astype(np.float64)
    if node.op_type == "Div":
        return None if is_first or not number.all() else _Line(x, 1 / number, 0.0)
    if node.op_type == "Sub":
        return _Line(x, -1.0, number) if is_first else _Line(x, 1.0, -number)
    return _Line(x, number, 0.0) if node.op_type == "Mul" else _Line(x, 1.0, number)


def merge_lines(edit: Editor, node: ir.Node) -> ir.Value | None:
    """A chain of sums and products with constants takes two nodes at most, and fewer after a matrix product."""
    if (line := _as_line(node.outputs[0])) is None:
        return None
    nodes = 1
    while is_private(line.x) and (inner := _as_line(line.x)):
        line, nodes = _Line(inner.x, line.scale * inner.scale, line.scale * inner.offset + line.offset), nodes + 1
    x, scale, offset = line.x, np.float32(line.scale), np.float32(line.offset)
    shape, is_scaled, is_moved = shape_of(x), np.any(scale != 1), np.any(offset)
    product: Any = made_by(x, "MatMul") if is_private(x) else None
    weights = constant(product.inputs[1]) if product else None
    if (
        weights is not None
        and weights.ndim == 2
        and shape
        and np.size(scale) in (1, np.shape(scale)[-1:] and np.shape(scale)[-1])
    ):
        weights = np.float32(weights * np.reshape(line.scale, -1))
        if len(shape) == 2 and is_moved:
            return edit.node("Gemm", product.inputs[0], weights, offset)
        # A runtime would make a `Gemm` between two reshapes of a product and an `Add`, but leaves a `Sub` alone.
        if is_scaled or nodes > 1 or node.op_type == "Add":
            x = edit.node("MatMul", product.inputs[0], weights, shape=shape, like=x)
            return edit.node("Sub", x, -offset) if is_moved else x
    if np.all(scale == -1) and nodes > 1:
        return edit.node("Sub", offset, x)
    if nodes <= int(is_scaled) + int(is_moved):
        return None
    x = edit.node("Mul", x, scale, shape=shape) if is_scaled else x
    return edit.node("Add", x, offset) if is_moved else x


def _is_number(value: Any, number: float) -> bool:
    return constant(value) is not None and constant(value).size == 1 and constant(value).item() == number


def name_idioms(edit: Editor, node: ir.Node) -> ir.Value | None:
    first, second, *_ = (*node.inputs, None, None)
    if node.op_type == "Div" and (line := _as_line(second)) and np.all(line.scale == 1) and np.all(line.offset == 1):
        size = made_by(line.x, "Abs")
        if size and size.inputs[0] is first:
            return edit.node("Softsign", first)
    if node.op_type == "Pow" and _is_number(second, 2) and constant(second).ndim == 0:
        return edit.node("Mul", first, first)
    if node.op_type == "ReduceSum" and (square := made_by(first, "Mul")) and square.inputs[0] is square.inputs[1]:
        is_reduced = not setting(node, "noop_with_empty_axes")
        if is_reduced and is_private(first):
            return edit.node("ReduceSumSquare", square.inputs[0], second, keepdims=setting(node, "keepdims", 1))
    if node.op_type == "Where" and (opposite := made_by(first, "Not")):
        return edit.node("Where", opposite.inputs[0], node.inputs[2], second)
    if node.op_type == "Cast" and first is not None and first.dtype == setting(node, "to"):
        return first
    return None


RULES = (fold_constants, merge_lines, name_idioms)
