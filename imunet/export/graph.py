"""Writes a torch module as one ONNX file that old and reduced runtimes can load."""

import logging
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import onnx
import torch
from torch import Tensor, nn

OPSET, IR_VERSION = 18, 9


def to_onnx(
    module: nn.Module, inputs: Mapping[str, Tensor], outputs: Sequence[str], dynamic: Mapping[str, Mapping[int, str]]
) -> onnx.ModelProto:
    """Trace `module(*inputs.values())`. `dynamic` names the axes of each input whose size may change."""
    sizes = {name: torch.export.Dim(name, min=1) for axes in dynamic.values() for name in axes.values()}
    shapes = [{axis: sizes[name] for axis, name in dynamic.get(key, {}).items()} or None for key in inputs]
    exporter_log = logging.getLogger("torch.onnx")
    level = exporter_log.level
    exporter_log.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore")  # the exporter's own deprecations
            traced = torch.export.export(module.eval(), tuple(inputs.values()), dynamic_shapes=shapes)
            program: Any = torch.onnx.export(
                traced, input_names=list(inputs), output_names=list(outputs), opset_version=OPSET, verbose=False
            )
    finally:
        exporter_log.setLevel(level)
    model: onnx.ModelProto = program.model_proto
    _strip(model.graph)
    model.ir_version = IR_VERSION
    return model


def _strip(graph: onnx.GraphProto) -> None:
    """Drop the exporter's notes, which need IR 10 and hold paths from the machine that ran it."""
    del graph.value_info[:]
    for item in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        del item.metadata_props[:]
        item.ClearField("doc_string")
    for node in graph.node:
        node.ClearField("name")
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _strip(attribute.g)
