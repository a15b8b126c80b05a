"""Removes nodes that move no data. On a 0.2 s chunk, time goes by the number of nodes and not by their arithmetic."""

from collections.abc import Iterator

import onnx
from onnx import GraphProto, NodeProto, helper

Shape = tuple[int | str, ...]
_SELECTING = ("Squeeze", "Unsqueeze", "Identity", "Gather", "Slice", "Expand")
_BROADCASTING = ("Add", "Sub", "Mul", "Div", "Where", "Min", "Max")


def simplify(graph: GraphProto) -> None:
    """Needs the shapes that the exporter leaves in `value_info`."""
    shapes = {
        value.name: tuple(dim.dim_param or dim.dim_value for dim in value.type.tensor_type.shape.dim)
        for value in (*graph.value_info, *graph.input, *graph.output)
        if value.type.tensor_type.HasField("shape")
    }
    _merge_views(graph, shapes)
    _drop_unused(graph)


def _sizes(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def _is_view(node: NodeProto, shapes: dict[str, Shape]) -> bool:
    """Whether the output is the first input's elements, all of them and in their order."""
    if not node.input or node.input[0] not in shapes or node.output[0] not in shapes:
        return False
    before, after = shapes[node.input[0]], shapes[node.output[0]]
    if node.op_type == "Transpose":
        moved = [axis for axis in node.attribute[0].ints if before[axis] != 1]
        return moved == sorted(moved)
    if node.op_type == "Gather" and len(after) >= len(before):  # a list of indices may reorder
        return False
    return node.op_type == "Reshape" or (node.op_type in _SELECTING and _sizes(before) == _sizes(after))


def _merge_views(graph: GraphProto, shapes: dict[str, Shape]) -> None:
    """Make each chain of views one `Reshape`, or nothing where a value of that shape exists or broadcasting will do."""
    origins: dict[str, str] = {}
    forms: dict[str, dict[Shape, str]] = {}  # every shape in which an origin is at hand
    same: dict[str, str] = {}
    for node in graph.node:
        node.input[:] = [same.get(name, name) for name in node.input]
        if node.op_type in _BROADCASTING and node.output[0] in shapes:
            _skip_leading_ones(node, origins, shapes)
        if not _is_view(node, shapes):
            continue
        output, origin = node.output[0], origins.get(node.input[0], node.input[0])
        shape, at_hand = shapes[output], forms.setdefault(origin, {shapes[origin]: origin})
        origins[output], same[output] = origin, at_hand.setdefault(shape, output)
        if sum(isinstance(size, str) for size in shape) <= 1:
            sizes = [-1 if isinstance(size, str) else size for size in shape]
            graph.initializer.append(helper.make_tensor(f"{output}_shape", onnx.TensorProto.INT64, [len(sizes)], sizes))
            node.CopyFrom(helper.make_node("Reshape", [origin, f"{output}_shape"], [output]))


def _skip_leading_ones(node: NodeProto, origins: dict[str, str], shapes: dict[str, Shape]) -> None:
    rank = len(shapes[node.output[0]])
    for index, name in enumerate(node.input):
        others = [shapes.get(other, ()) for place, other in enumerate(node.input) if place != index]
        if name in origins and any(len(shape) == rank for shape in others):
            viewed, plain = shapes[name], shapes[origins[name]]
            if viewed == (1,) * (len(viewed) - len(plain)) + plain:
                node.input[index] = origins[name]


def _reads(node: NodeProto) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _reads(inner)


def _drop_unused(graph: GraphProto) -> None:
    needed = {value.name for value in graph.output}
    for index in reversed(range(len(graph.node))):
        if needed.isdisjoint(graph.node[index].output):
            del graph.node[index]
        else:
            needed.update(_reads(graph.node[index]))
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in needed:
            del graph.initializer[index]
