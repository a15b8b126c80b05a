"""Rules for cutting tensors apart and joining them. Each part costs a runtime about as much as a node."""

from collections.abc import Sequence
from itertools import accumulate, groupby
from typing import Any

import numpy as np
import onnx_ir as ir

from imunet.export.tidying.editing import Editor, is_fixed, is_private, made_by, setting, shape_of


def _widths(node: ir.Node, parts: Sequence[Any]) -> tuple[int, list[int]] | None:
    """The axis of a `Split` or a `Concat`, and its parts' sizes along it, if they are fixed."""
    shapes = [shape_of(part) or () for part in parts]
    if not all(shapes):
        return None
    axis = setting(node, "axis", 0) % len(shapes[0])
    widths = [shape[axis] for shape in shapes]
    return (axis, widths) if is_fixed(tuple(widths)) else None


def _spans(widths: Sequence[int]) -> list[tuple[int, int]]:
    return [(end - width, end) for width, end in zip(widths, accumulate(widths), strict=True)]


def split_only_what_is_read(edit: Editor, node: ir.Node) -> Sequence[ir.Value | None] | None:
    """A part that was itself joined on comes from there, and parts that nothing reads are left together."""
    if node.op_type != "Split" or not (cut := _widths(node, node.outputs)):
        return None
    (axis, widths), whole = cut, node.inputs[0]
    spans, is_read = _spans(widths), [bool(part.uses()) for part in node.outputs]
    found: dict[tuple[int, int], Any] = {}
    if (join := made_by(whole, "Concat")) and (joined := _widths(join, join.inputs)) and joined[0] == axis:
        found = dict(zip(_spans(joined[1]), join.inputs, strict=True))
    wanted = [span for span, read in zip(spans, is_read, strict=True) if read and span not in found]
    runs = [list(run) for _, run in groupby(spans, lambda span: span if span in wanted else None)]
    if len(wanted) == 1:
        ((start, end),) = wanted
        found[start, end] = edit.node("Slice", whole, *np.array([[start], [end], [axis]], np.int64))
    elif wanted and len(runs) == len(spans) and len(wanted) == sum(is_read):
        return None
    elif wanted:
        merged = [(run[0][0], run[-1][1]) for run in runs]
        sizes = np.array([end - start for start, end in merged], np.int64)
        parts = edit.several("Split", whole, sizes, axis=axis, outputs=len(merged))
        shape = shape_of(node.outputs[0]) or ()
        for part, size in zip(parts, sizes.tolist(), strict=True):
            part.shape, part.type = ir.Shape((*shape[:axis], size, *shape[axis + 1 :])), node.outputs[0].type
        found = dict(zip(merged, parts, strict=True)) | found
    return [found[span] if read else None for span, read in zip(spans, is_read, strict=True)]


def join_at_once(edit: Editor, node: ir.Node) -> ir.Value | None:
    """A `Concat` of one part is that part, and one of a `Concat` takes that one's parts."""
    if node.op_type != "Concat" or not (shape := shape_of(node.outputs[0])):
        return None
    if len(node.inputs) == 1:
        return node.inputs[0]
    axis = setting(node, "axis") % len(shape)
    parts: list[Any] = []
    for part in node.inputs:
        inner = made_by(part, "Concat")
        parts += inner.inputs if inner and is_private(part) and setting(inner, "axis") % len(shape) == axis else [part]
    return edit.node("Concat", *parts, axis=axis) if len(parts) > len(node.inputs) else None


RULES = (split_only_what_is_read, join_at_once)
