"""Writes a torch module as one ONNX file that old and reduced runtimes can load."""

import gc
import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import onnx
import torch
from onnxscript import opset18
from torch import Tensor, nn

from imunet.export.tidying import simplify

OPSET, IR_VERSION = 18, 9


def _divide_whole(dividend: Any, divisor: Any) -> Any:
    """`//` of integers that are not negative. The exporter's own goes through float32, or takes eight nodes."""
    return opset18.Div(dividend, divisor)


@contextmanager
def _tracing() -> Iterator[None]:
    """Without the exporter's chatter, and without collecting garbage, since nearly all that tracing makes lives on."""
    logs = [logging.getLogger(name) for name in ("torch.onnx", "onnxscript")]
    with ExitStack() as afterwards, warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        for log in logs:
            afterwards.callback(log.setLevel, log.level)
            log.setLevel(logging.ERROR)
        if gc.isenabled():
            afterwards.callback(gc.enable)
            gc.disable()
        yield


def to_onnx(
    module: nn.Module,
    inputs: Mapping[str, Tensor],
    outputs: Sequence[str],
    dynamic: Mapping[str, Mapping[int, str]],
    prefix: str = "v",
    for_short_calls: bool = False,
) -> onnx.ModelProto:
    """Trace `module(*inputs.values())`. `dynamic` names the axes of each input whose size may change.

    Inner values get short names that begin with `prefix`. A graph `for_short_calls` is rewritten with fewer nodes.
    """
    # A named size would have to be proved against every guard, and some versions of torch fail at trivial ones.
    shapes = [dict.fromkeys(dynamic.get(name, {}), torch.export.Dim.DYNAMIC) for name in inputs]
    arguments = tuple(inputs.values())
    sizes: Any = torch.export.ShapesCollection()
    for tensor, shape in zip(arguments, shapes, strict=True):
        sizes[tensor] = shape
    with _tracing():
        traced = torch.export.export(module.eval(), arguments, dynamic_shapes=sizes)
        program: Any = torch.onnx.export(
            traced,
            input_names=list(inputs),
            output_names=list(outputs),
            opset_version=OPSET,
            verbose=False,
            custom_translation_table={torch.ops.aten.floor_divide.default: _divide_whole},
        )
    program.model.graph.sort()  # older optimisers leave their new nodes out of order
    if for_short_calls:
        simplify(program.model)
    model: onnx.ModelProto = program.model_proto
    _name_sizes(model.graph, dynamic)
    _tidy(model.graph, {value.name: value.name for value in (*model.graph.input, *model.graph.output)}, prefix)
    model.ir_version = IR_VERSION
    return model


def _name_sizes(graph: onnx.GraphProto, dynamic: Mapping[str, Mapping[int, str]]) -> None:
    names = {
        value.type.tensor_type.shape.dim[axis].dim_param: name
        for value in graph.input
        for axis, name in dynamic.get(value.name, {}).items()
    }
    for size in (size for value in (*graph.input, *graph.output) for size in value.type.tensor_type.shape.dim):
        if size.dim_param in names:
            size.dim_param = names[size.dim_param]


def _tidy(graph: onnx.GraphProto, names: dict[str, str], prefix: str) -> None:
    """Rename values, and drop the exporter's notes, which need IR 10 and hold paths from the machine that ran it."""

    def short(name: str) -> str:
        return name and names.setdefault(name, f"{prefix}{len(names)}")

    del graph.value_info[:]
    for item in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        del item.metadata_props[:]
        item.ClearField("doc_string")
    for value in (*graph.input, *graph.output, *graph.initializer):
        value.name = short(value.name)
    for node in graph.node:
        node.input[:], node.output[:] = list(map(short, node.input)), list(map(short, node.output))
        node.name = node.output[0]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _tidy(attribute.g, names, prefix)
