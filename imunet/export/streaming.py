"""A step model as one streaming graph: raw samples and a state vector in, per-step outputs and the next state out."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict

import onnx
import torch
from torch import Tensor, nn

from imunet.export import CONTRACT_VERSION
from imunet.export.graph import to_onnx
from imunet.models.joining.rules import (
    LEAD_IN_STEPS,
    MIN_EVENT_STEPS,
    MIN_PUSH_G,
    MIN_SHIFT_METRES,
    MIN_SPEED_CHANGE,
    MIN_TURN_DEGREES,
    U_TURN_MARGIN_STEPS,
)
from imunet.models.stepwise import StepModel
from imunet.nn.frontend.framing import FRAME_RATE, MAX_GAP_SECONDS, STEP_SECONDS
from imunet.nn.memory import Memory
from imunet.vocabulary import ARC_DEGREES, ARC_END_DEGREES, LOOP_DEGREES, REASONS, U_TURN_DEGREES, limit_for

UNITS = {
    "samples": "ax ay az in m/s² (up reads +g), gx gy gz in rad/s, speed in m/s or NaN",
    "dt": "s since the sample before",
    "mount": "forward in sensor axes or zeros, then 1 for earth axes",
    "motion": "forward and left in m/s², yaw rate in rad/s",
    "intensity": "g",
    "push": "g, forward",
    "event_speed": "m/s",
    "speed": "m/s",
    "speed_sd": "m/s",
}


class _Packing:
    """Named tensors as one vector."""

    def __init__(self, memory: Memory) -> None:
        self.shapes = {name: tuple(tensor.shape) for name, tensor in memory.tensors.items()}
        self.sizes = [math.prod(shape) for shape in self.shapes.values()]

    def unpack(self, parts: tuple[Tensor, ...]) -> Memory:
        return Memory(
            {name: part.reshape(shape) for (name, shape), part in zip(self.shapes.items(), parts, strict=True)}
        )

    def pack(self, memory: Memory) -> Tensor:
        return torch.cat([memory.tensors[name].reshape(-1) for name in self.shapes])


class _Framing(nn.Module):
    """Samples to frames. How many depends on the data."""

    def __init__(self, model: StepModel, packing: _Packing, rest: int) -> None:
        super().__init__()
        self.framer, self.packing, self.rest = model.framer, packing, rest

    def forward(self, samples: Tensor, dt: Tensor, state: Tensor) -> tuple[Tensor, ...]:
        *own, rest = state.split([*self.packing.sizes, self.rest])
        memory = self.packing.unpack(tuple(own))
        return self.framer(samples, dt, memory), self.packing.pack(memory), rest


class _Deciding(nn.Module):
    """At least one step of frames to outputs."""

    def __init__(self, model: StepModel, packing: _Packing) -> None:
        super().__init__()
        self.model, self.packing = model, packing

    def forward(self, frames: Tensor, mount: Tensor, state: Tensor) -> tuple[Tensor, ...]:
        memory = self.packing.unpack(state.split(self.packing.sizes))
        outputs = self.model(frames[None], mount[None], memory)
        return (*(rows[0] for rows in outputs.values()), self.packing.pack(memory))


def streaming_graph(model: StepModel, limits: Mapping[str, float]) -> onnx.ModelProto:
    """The two halves are traced apart, since tracing cannot see through a size that depends on the data."""
    samples, dt, mount = torch.zeros(47, 7), torch.full((47,), 1 / FRAME_RATE), torch.zeros(4)
    framing_memory, deciding_memory = Memory(), Memory()
    with torch.no_grad():
        frames = model.framer(samples, dt, framing_memory).contiguous()
        shapes = {name: rows.shape[2:] for name, rows in model(frames[None], mount[None], deciding_memory).items()}
    packings = _Packing(framing_memory), _Packing(deciding_memory)
    sizes = [sum(packing.sizes) for packing in packings]

    framing = to_onnx(
        _Framing(model, packings[0], sizes[1]),
        {"samples": samples, "dt": dt, "state": torch.zeros(sum(sizes))},
        ["frames", "framing_state", "old_state"],
        {"samples": {0: "samples"}, "dt": {0: "samples"}},
        prefix="f",
    )
    deciding = to_onnx(
        _Deciding(model, packings[1]),
        {"steps": frames, "mount": mount, "old_state": torch.zeros(sizes[1])},
        [*(f"all_{name}" for name in shapes), "new_state"],
        {"steps": {0: "steps"}},
    )
    graph = _joined(framing, deciding, shapes, sum(sizes))
    layout = model.layout(causal=True)
    description = asdict(layout) | {
        "state_size": sum(sizes),
        "step_seconds": STEP_SECONDS,
        "max_gap_seconds": MAX_GAP_SECONDS,
        "min_event_steps": MIN_EVENT_STEPS,
        "min_turn_degrees": MIN_TURN_DEGREES,
        "min_shift_metres": MIN_SHIFT_METRES,
        "lead_in_steps": LEAD_IN_STEPS,
        "min_push_g": MIN_PUSH_G,
        "min_speed_change": MIN_SPEED_CHANGE,
        "u_turn_degrees": U_TURN_DEGREES,
        "loop_degrees": LOOP_DEGREES,
        "arc_degrees": ARC_DEGREES,
        "arc_end_degrees": ARC_END_DEGREES,
        "u_turn_margin_steps": U_TURN_MARGIN_STEPS,
        "reasons": REASONS,
        "aggressive": limits,
        "aggressive_by_class": {name: limit_for(name, limits) for names in layout.tracks.values() for name in names},
        "units": UNITS,
    }
    onnx.helper.set_model_props(
        graph, {"imunet": json.dumps({"contract": "stream", "version": CONTRACT_VERSION} | description)}
    )
    return graph


def _joined(
    framing: onnx.ModelProto, deciding: onnx.ModelProto, outputs: Mapping[str, torch.Size], state_size: int
) -> onnx.ModelProto:
    """`Scan` fails on zero steps. A chunk that finishes none runs the unfinished one, and drops its results."""
    first, second = framing.graph, deciding.graph
    node, value = onnx.helper.make_node, onnx.helper.make_tensor_value_info
    between = [
        node("Shape", ["frames"], ["begun"], end=1),
        node("Sub", ["begun", "one"], ["finished"]),
        node("Max", ["finished", "one"], ["at_least_one"]),
        node("Slice", ["frames", "zero", "at_least_one"], ["steps"]),
    ]
    after = [
        *(node("Slice", [f"all_{name}", "zero", "finished"], [name]) for name in outputs),
        node("Greater", ["finished", "zero"], ["advanced"]),
        node("Where", ["advanced", "new_state", "old_state"], ["deciding_state"]),
        node("Concat", ["framing_state", "deciding_state"], ["next_state"], axis=0),
    ]
    for added in (*between, *after):  # ONNX Runtime 1.20 needs names that differ
        added.name = added.output[0]
    real = onnx.TensorProto.FLOAT
    inputs = {"samples": ["samples", 7], "dt": ["samples"], "mount": [4], "state": [state_size]}
    results = {name: ["steps", *shape] for name, shape in outputs.items()} | {"next_state": [state_size]}
    constants = [
        onnx.helper.make_tensor(name, onnx.TensorProto.INT64, [1], [n]) for n, name in enumerate(("zero", "one"))
    ]
    graph = onnx.helper.make_graph(
        [*first.node, *between, *second.node, *after],
        "imunet",
        [value(name, real, shape) for name, shape in inputs.items()],  # type: ignore[arg-type]
        [value(name, real, shape) for name, shape in results.items()],
        [*first.initializer, *second.initializer, *constants],
    )
    return onnx.helper.make_model(
        graph, opset_imports=deciding.opset_import, ir_version=deciding.ir_version, producer_name="imunet"
    )
