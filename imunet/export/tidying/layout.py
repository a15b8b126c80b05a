"""Rules for nodes that only rearrange: chains of them become one, and the rest move to where they can meet."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx_ir as ir

from imunet.export.tidying.editing import (
    Editor,
    Shape,
    can_name,
    constant,
    is_fixed,
    is_private,
    made_by,
    setting,
    shape_of,
)

ELEMENTWISE = {
    *("Abs", "Cast", "Clip", "Exp", "Log", "Neg", "Not", "Reciprocal", "Sigmoid", "Sign", "Softsign", "Sqrt", "Tanh"),
    *("Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "Where", "And", "Or"),
    *("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"),
}
REDUCTIONS = ("ReduceSum", "ReduceMax", "ReduceMin", "ReduceMean", "ReduceL2", "ReduceSumSquare")


def _long_axes(shape: Shape) -> list[int]:
    return [axis for axis, size in enumerate(shape) if size != 1]


def _outline(shape: Shape) -> Shape:
    """Sizes that may change are not told apart."""
    return tuple(size if isinstance(size, int) else None for size in shape)


def _sizes(shape: Shape) -> Shape:
    return tuple(size for size in _outline(shape) if size != 1)


def viewed(value: Any) -> Any:
    """The input of the node that gives `value`, if that keeps every element in its place."""
    node = made_by(
        value, "Reshape", "Squeeze", "Unsqueeze", "Identity", "Transpose", "Gather", "Split", "Slice", "Expand"
    )
    if node is None or (before := shape_of(node.inputs[0])) is None or (after := shape_of(value)) is None:
        return None
    if node.op_type == "Transpose":
        order = [axis for axis in setting(node, "perm", range(len(before))[::-1]) if before[axis] != 1]
        keeps = order == sorted(order)
    elif node.op_type == "Gather":
        index = constant(node.inputs[1])
        keeps = before[setting(node, "axis", 0)] == 1 and index is not None and index.size == 1
    elif node.op_type in ("Slice", "Expand"):
        keeps = [size for size in before if size != 1] == [size for size in after if size != 1]
        keeps &= node.op_type == "Expand" or len(node.inputs) < 5 or bool(np.all(constant(node.inputs[4]) == 1))
    else:
        keeps = len(node.outputs) == 1
    return node.inputs[0] if keeps else None


def sources(value: Any) -> Iterator[tuple[Any, list[int] | None]]:
    """What `value` was rearranged from, nearest first, and the source's axis behind each of `value`'s longer than 1.

    The axes are `None` where the elements keep their order but the sizes do not.
    """
    order: list[int] | None = list(range(len(_sizes(shape_of(value) or ()))))  # among the axes that are longer than 1
    while (shape := shape_of(value)) is not None:
        if (source := viewed(value)) is not None:
            before = shape_of(source) or ()
            if order is not None and not (
                _sizes(before) == _sizes(shape) and (can_name(shape) or made_by(value, "Transpose"))
            ):
                if order != sorted(order):
                    return
                order = None
        elif (node := made_by(value, "Transpose")) and order is not None and (before := shape_of(node.inputs[0]) or ()):
            source, long = node.inputs[0], _long_axes(before)
            moved = [long.index(axis) for axis in setting(node, "perm", range(len(before))[::-1]) if axis in long]
            order = [moved[axis] for axis in order]
        else:
            return
        yield source, None if order is None else [_long_axes(before)[axis] for axis in order]
        value = source


def shorten_chain(edit: Editor, node: ir.Node) -> ir.Value | None:
    """Any chain of reshapes and transposes that one node, or none, can do."""
    value = node.outputs[0]
    if len(node.outputs) > 1 or (shape := shape_of(value)) is None:
        return None
    chain = list(sources(value))
    is_plain = node.op_type in ("Squeeze", "Unsqueeze") or (
        node.op_type == "Reshape" and constant(node.inputs[1]) is not None
    )
    for distance, (source, axes) in reversed(list(enumerate(chain))):
        before = shape_of(source) or ()
        if axes is None or axes == sorted(axes):
            if before == shape or (can_name(shape) and _outline(before) == _outline(shape)):
                return source
            if can_name(shape) and (distance or not is_plain):
                return edit.reshape(source, shape)
        elif distance and len(before) == len(shape):
            long, short = iter(axes), (axis for axis, size in enumerate(before) if size == 1)
            return edit.node("Transpose", source, perm=[next(short if size == 1 else long) for size in shape])
    return None


def _trimmed(shape: Shape) -> Shape:
    return shape[min(_long_axes(shape), default=len(shape)) :]


def _again(edit: Editor, node: ir.Node, inputs: list[Any], shape: Shape | None = None) -> ir.Value:
    settings = {name: attribute.value for name, attribute in node.attributes.items()}
    return edit.node(node.op_type, *inputs, shape=shape, like=node.outputs[0], **settings)


def leave_to_broadcasting(edit: Editor, node: ir.Node) -> ir.Value | None:
    """Leading axes of length 1 need not be added or taken away."""
    if node.op_type not in ELEMENTWISE - {"Clip"} or (shape := shape_of(node.outputs[0])) is None:
        return None
    for index, value in enumerate(node.inputs):
        if (source := viewed(value)) is None or not can_name(own := shape_of(value) or ()):
            continue
        before, others = shape_of(source) or (), (*node.inputs[:index], *node.inputs[index + 1 :])
        rank = max([len(before), *(len(shape_of(other) or ()) for other in others)])
        if _outline(_trimmed(before)) == _outline(_trimmed(own)) and rank == len(shape):
            return _again(edit, node, [*others[:index], source, *others[index:]])
    return None


def reshape_afterwards(edit: Editor, node: ir.Node) -> ir.Value | None:
    """An elementwise node goes ahead of the reshapes that only it reads."""
    if node.op_type not in ELEMENTWISE or not can_name(shape := shape_of(node.outputs[0])):
        return None
    whole = [x for x in node.inputs if x is not None and not (constant(x) is not None and constant(x).size == 1)]
    if not whole or not all(is_private(x) and shape_of(x) == shape and viewed(x) is not None for x in whole):
        return None
    before = shape_of(viewed(whole[0])) or ()
    if not can_name(before) or any(_outline(shape_of(viewed(x)) or ()) != _outline(before) for x in whole):
        return None
    inputs = [viewed(x) if x in whole else x if x is None else constant(x).reshape(()) for x in node.inputs]
    return edit.reshape(_again(edit, node, inputs, before), shape or ())


def join_before_reshaping(edit: Editor, node: ir.Node) -> ir.Value | None:
    """Tensors that are each reshaped for a `Concat` are joined as they are, and reshaped once."""
    if node.op_type != "Concat" or not can_name(shape := shape_of(node.outputs[0])) or shape is None:
        return None
    roots = [x if viewed(x) is None else viewed(x) for x in node.inputs]
    shapes = [shape_of(root) or () for root in roots]
    if sum(root is not x and is_private(x) for root, x in zip(roots, node.inputs, strict=True)) < 2:
        return None
    cuts = [_cut(shape_of(x) or (), setting(node, "axis")) for x in node.inputs]
    for axis in range(len(shapes[0]) if len(set(map(len, shapes))) == 1 and can_name(shapes[0]) else 0):
        others, widths = {(each[:axis], each[axis + 1 :]) for each in shapes}, tuple(each[axis] for each in shapes)
        if len(others) == 1 and is_fixed(widths) and [_cut(each, axis) for each in shapes] == cuts:
            joined = (*shapes[0][:axis], sum(widths), *shapes[0][axis + 1 :])
            return edit.reshape(edit.node("Concat", *roots, axis=axis, shape=joined), shape)
    return None


def _cut(shape: Shape, axis: int) -> list[tuple[int, bool]]:
    """How many elements lie ahead of `axis`, and from it on: a fixed factor, and whether that is all."""
    return [
        (math.prod(size for size in part if isinstance(size, int)), is_fixed(part))
        for part in (shape[:axis], shape[axis:])
    ]


def picked(value: Any) -> tuple[Any, int, int] | None:
    """The tensor, the axis and the index, if `value` is one entry along one axis."""
    node = made_by(value, "Gather", "Slice")
    if node is None or (before := shape_of(node.inputs[0])) is None or shape_of(value) is None:
        return None
    numbers = [constant(x) for x in node.inputs[1:]]
    if any(number is None or number.size != 1 or number.ndim > 1 for number in numbers):
        return None
    if node.op_type == "Gather":
        return node.inputs[0], setting(node, "axis", 0) % len(before), numbers[0].item()
    start, end, axis, step = (number.item() for number in (*numbers, *(np.array(0), np.array(1))[len(numbers) - 2 :]))
    is_one = (end == start + 1 and end != 0) or (start == -1 and end > 2**31)
    # A slice of nothing is empty, where a gather fails.
    return (node.inputs[0], axis % len(before), start) if is_one and step == 1 and shape_of(value)[axis] == 1 else None  # type: ignore[index]


def keep_or_drop_axis(edit: Editor, node: ir.Node) -> ir.Value | None:
    """A pick or a reduction can keep its axis or drop it, in place of a reshape after it."""
    value = node.outputs[0]
    if (source := viewed(value)) is None or not is_private(source) or not can_name(shape := shape_of(value) or ()):
        return None
    if pick := picked(source):
        whole, axis, index = pick
    elif (
        (reduction := made_by(source, *REDUCTIONS))
        and len(reduction.inputs) > 1
        and np.size(constant(reduction.inputs[1])) == 1
    ):
        whole, index = reduction.inputs[0], None
        if constant(reduction.inputs[1]) is None or not shape_of(whole):
            return None
        axis = constant(reduction.inputs[1]).item() % len(whole.shape)
    else:
        return None
    before = _outline(shape_of(whole) or ())
    for kept in ((1,), ()):
        if (*before[:axis], *kept, *before[axis + 1 :]) == _outline(shape):
            if index is None:
                return edit.node(reduction.op_type, *reduction.inputs, keepdims=len(kept))
            return edit.node("Gather", whole, np.full(kept, index, np.int64), axis=axis)
    return None


def pick_from_source(edit: Editor, node: ir.Node) -> ir.Value | None:
    """Picks ahead of a rearrangement. The last of a `Scan`'s outputs is its final state, if the body says so."""
    value = node.outputs[0]
    if not (pick := picked(value)) or not can_name(shape := shape_of(value) or ()):
        return None
    whole, axis, index = pick
    if axis not in (long := _long_axes(shape_of(whole) or ())):
        return None
    for source, axes in sources(whole):
        if axes is None:
            return None
        there = axes.pop(long.index(axis))
        if axes != sorted(axes):
            continue
        if (there, index) == (0, -1) and (state := _final_state(source)) is not None:
            return edit.reshape(state, shape)
        before = _outline(shape_of(source) or ())
        for kept in ((1,), ()):
            if (*before[:there], *kept, *before[there + 1 :]) == _outline(shape) and is_private(whole):
                return edit.node("Gather", source, np.full(kept, index, np.int64), axis=there)
    return None


def _final_state(value: Any) -> ir.Value | None:
    scan = made_by(value, "Scan")
    if scan is None or any(setting(scan, "scan_output_axes", ())) or any(setting(scan, "scan_output_directions", ())):
        return None

    def origin(inner: Any) -> Any:
        return origin(copy.inputs[0]) if (copy := made_by(inner, "Identity")) else inner

    inner, states = setting(scan, "body").outputs, len(scan.inputs) - setting(scan, "num_scan_inputs")
    for index in range(states if value.index() >= states else 0):
        if origin(inner[index]) is origin(inner[value.index()]):
            scan.outputs[index].shape, scan.outputs[index].type = ir.Shape(value.shape[1:]), value.type
            return scan.outputs[index]
    return None


def pool_along_one_axis(edit: Editor, node: ir.Node) -> ir.Value | None:
    """A window one row high needs no fourth axis, and runtimes then leave its layout alone."""
    before, after = shape_of(node.inputs[0]) if node.op_type == "MaxPool" else None, shape_of(node.outputs[0])
    if before is None or after is None or len(before) != 4 or before[1] != 1 or not can_name(before):
        return None
    height, width = setting(node, "kernel_shape")
    is_plain = {*setting(node, "strides", [1]), *setting(node, "dilations", [1])} == {1} and not any(
        setting(node, "pads", ())
    )
    if height != 1 or not is_plain or len(node.outputs) > 1 or setting(node, "auto_pad", "NOTSET") != "NOTSET":
        return None
    rows = edit.reshape(node.inputs[0], (before[0], *before[2:]))  # type: ignore[arg-type]
    return edit.reshape(edit.node("MaxPool", rows, kernel_shape=[width], shape=(after[0], *after[2:])), after)


RULES = (
    shorten_chain,
    leave_to_broadcasting,
    keep_or_drop_axis,
    pick_from_source,
    reshape_afterwards,
    join_before_reshaping,
    pool_along_one_axis,
)
