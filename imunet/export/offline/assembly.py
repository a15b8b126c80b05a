"""Puts graphs that were traced apart together, as the functions of a main graph that is written as text."""

from collections.abc import Iterator, Mapping, Sequence

import onnx
import onnx.inliner
import onnx.parser
import onnx_ir as ir
from onnx import helper
from onnx_ir.passes import common

from imunet.export.graph import IR_VERSION, OPSET, _tidy

DOMAIN = "part"  # of the calls; none is left in the file
Shapes = Mapping[str, Sequence[object]]  # of float32 tensors; each size is a number or a name


def assemble(inputs: Shapes, outputs: Shapes, body: str, parts: Mapping[str, onnx.ModelProto]) -> onnx.ModelProto:
    """`body` is in ONNX's text syntax, and calls a part as `part.NAME(inputs)`. A part may call another."""
    header = f'<ir_version: {IR_VERSION}, opset_import: ["": {OPSET}, "{DOMAIN}": 1]>'
    model = onnx.parser.parse_model(f"{header} imunet ({_declared(inputs)}) => ({_declared(outputs)}) {{ {body} }}")
    model.functions.extend(_function(name, part.graph, model) for name, part in parts.items())
    model = _without_repeats(onnx.inliner.inline_local_functions(model))
    del model.opset_import[:]
    model.opset_import.append(helper.make_opsetid("", OPSET))
    model.producer_name = "imunet"
    _tidy(model.graph, {value.name: value.name for value in (*model.graph.input, *model.graph.output)}, "v")
    return model


def _without_repeats(model: onnx.ModelProto) -> onnx.ModelProto:
    """Each call has brought its own constants, and nodes that only its unread outputs need."""
    edited = ir.from_proto(model)
    common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(edited)
    common.DeduplicateInitializersPass()(edited)
    common.RemoveUnusedNodesPass()(edited)
    return ir.to_proto(edited)


def _declared(values: Shapes) -> str:
    return ", ".join(f"float[{', '.join(map(str, shape))}] {name}" for name, shape in values.items())


def _function(name: str, graph: onnx.GraphProto, caller: onnx.ModelProto) -> onnx.FunctionProto:
    # A runtime takes sizes of one name to be equal, but each trace has chosen its own names.
    for body in _bodies(graph):
        for value in (*body.input, *body.output):
            for size in value.type.tensor_type.shape.dim:
                size.ClearField("dim_param")
    weights = [helper.make_node("Constant", [], [tensor.name], value=tensor) for tensor in graph.initializer]
    inputs, outputs = ([value.name for value in values] for values in (graph.input, graph.output))
    return helper.make_function(DOMAIN, name, inputs, outputs, [*weights, *graph.node], caller.opset_import)


def _bodies(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    for body in (attribute.g for node in graph.node for attribute in node.attribute if attribute.HasField("g")):
        yield body
        yield from _bodies(body)
