"""Rewrites a traced graph with fewer nodes. On a short chunk, a node costs the same whatever it computes."""

import onnx_ir as ir
from onnx_ir.passes import common

from imunet.export.tidying import arithmetic, layout, parts
from imunet.export.tidying.editing import Editor, Rule

RULES: tuple[Rule, ...] = (*arithmetic.RULES, *layout.RULES, *parts.RULES)
MOST_ROUNDS = 20


def simplify(model: ir.Model) -> None:
    """Every output keeps its name, its shape, and its values up to rounding. A rule needs the shapes that it uses."""
    graph = model.graph
    # Rules may then replace any value without touching the outputs.
    ends = [ir.node("Identity", [output]) for output in graph.outputs]
    for index, end in enumerate(ends):
        (inner,), (outer,) = end.inputs, end.outputs
        assert inner is not None
        outer.name, outer.shape, outer.type = inner.name, inner.shape, inner.type
        inner.name = f"{inner.name}_inner"
        graph.append(end)
        graph.outputs[index] = outer
    editor = Editor(graph)
    for _ in range(MOST_ROUNDS):
        common.DeduplicateInitializersPass()(model)
        common.CommonSubexpressionEliminationPass()(model)
        changed = [editor.apply(RULES, node) for node in list(graph) if node not in ends]
        common.RemoveUnusedNodesPass()(model)
        if not any(changed):
            break
    common.IdentityEliminationPass()(model)
