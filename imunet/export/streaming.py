"""A step model as one streaming graph: raw samples and a state vector in; steps, events and the next state out."""

import json
from collections.abc import Mapping
from dataclasses import asdict

import onnx
import torch
from torch import Tensor, nn

from imunet.export import CONTRACT_VERSION
from imunet.export.packing import Traced, trace_with_state
from imunet.models.joining import Joiner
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
from imunet.nn.frontend.plausibility import COMPLAINTS, MAX_GAPS_IN_A_ROW, StepChecks, check_samples
from imunet.nn.memory import Memory
from imunet.vocabulary import (
    AGGRESSIVE_G,
    ARC_DEGREES,
    ARC_END_DEGREES,
    LOOP_DEGREES,
    REASONS,
    U_TURN_DEGREES,
    limit_for,
)

ROWS = ("events", "open_events", "alerts")  # the outputs that do not have one row for each step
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


class _Framing(nn.Module):
    """Samples to frames. How many depends on the data."""

    def __init__(self, model: StepModel) -> None:
        super().__init__()
        self.framer = model.framer

    def outputs(self, memory: Memory, samples: Tensor, dt: Tensor) -> dict[str, Tensor]:
        frames = self.framer(samples, dt, memory / "framer")
        return {"frames": frames, "by_samples": check_samples(samples, dt, memory / "checks")}


class _Deciding(nn.Module):
    """At least one step of frames to outputs."""

    def __init__(self, model: StepModel, joiner: Joiner | None) -> None:
        super().__init__()
        self.model, self.joiner, self.checks = model, joiner, StepChecks()

    def outputs(self, memory: Memory, steps: Tensor, mount: Tensor, limits: Tensor) -> dict[str, Tensor]:
        outputs = {name: rows[0] for name, rows in self.model(steps[None], mount[None], memory / "model").items()}
        if self.joiner is not None:
            outputs |= self.joiner(outputs, memory / "joiner", limits)
        return {f"all_{name}": rows for name, rows in outputs.items()} | {
            "by_steps": self.checks(steps, memory / "checks")
        }


def streaming_graph(model: StepModel, limits: Mapping[str, float]) -> onnx.ModelProto:
    """The two halves are traced apart, since tracing cannot see through a size that depends on the data."""
    layout = model.layout(causal=True)
    joiner = Joiner(layout, limits) if layout.tracks else None
    samples = {"samples": torch.zeros(47, 7), "dt": torch.full((47,), 1 / FRAME_RATE)}
    framing = trace_with_state(_Framing(model), samples, {name: {0: "samples"} for name in samples}, "framing")
    steps = {
        "steps": framing.example["frames"].contiguous(),
        "mount": torch.zeros(4),
        "limits": torch.zeros(len(AGGRESSIVE_G)),
    }
    deciding = trace_with_state(_Deciding(model, joiner), steps, {"steps": {0: "steps"}}, "deciding")
    graph = _joined(framing, deciding)
    description = asdict(layout) | {
        "state_size": len(AGGRESSIVE_G) + framing.state_size + deciding.state_size,
        "aggressive_in_state": {kind: index for index, kind in enumerate(AGGRESSIVE_G)},
        "implausible": COMPLAINTS,
        "max_gaps_in_a_row": MAX_GAPS_IN_A_ROW,
        **(joiner.description() if joiner else {}),
        "step_seconds": STEP_SECONDS,
        "max_gap_seconds": MAX_GAP_SECONDS,
        # The joiner's rules, which hosts that were written for version 1 read.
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


def _joined(framing: Traced, deciding: Traced) -> onnx.ModelProto:
    """`Scan` fails on zero steps. A chunk that finishes none runs the unfinished one, and drops its results."""
    first, second = framing.model.graph, deciding.model.graph
    node, value = onnx.helper.make_node, onnx.helper.make_tensor_value_info
    sizes = [len(AGGRESSIVE_G), framing.state_size, deciding.state_size]
    constants = {"zero": [0], "one": [1], "many": [2**31], "sizes": sizes, "size": sizes[-1:]}
    outputs = {name.removeprefix("all_"): rows for name, rows in deciding.example.items() if name.startswith("all_")}
    before = [node("Split", ["state", "sizes"], ["limits", "old_framing", "old_deciding"])]
    between = [
        node("Shape", ["frames"], ["begun"], end=1),
        node("Sub", ["begun", "one"], ["finished"]),
        node("Max", ["finished", "one"], ["at_least_one"]),
        node("Slice", ["frames", "zero", "at_least_one"], ["steps"]),
    ]
    after = [
        node("Concat", ["by_samples", "by_steps"], ["implausible"], axis=0),
        node("ReduceMax", ["implausible"], ["doubted"]),
        node("Cast", ["doubted"], ["withheld"], to=onnx.TensorProto.INT64),
        node("Min", ["finished", "one"], ["advanced"]),
        node("Greater", ["advanced", "withheld"], ["tells"]),
        node("Where", ["tells", "many", "zero"], ["most_rows"]),
        *(
            node("Slice", [f"all_{name}", "zero", "most_rows" if name in ROWS else "finished"], [name])
            for name in outputs
        ),
        # The new state or the old. This is much faster than `Where`.
        node("Concat", ["old_deciding", "new_deciding"], ["both"], axis=0),
        node("Mul", ["advanced", "size"], ["from"]),
        node("Add", ["from", "size"], ["to"]),
        node("Slice", ["both", "from", "to"], ["kept_deciding"]),
        node("Concat", ["limits", "new_framing", "kept_deciding"], ["next_state"], axis=0),
    ]
    for added in (*before, *between, *after):  # ONNX Runtime 1.20 needs names that differ
        added.name = added.output[0]
    real = onnx.TensorProto.FLOAT
    inputs = {"samples": ["samples", 7], "dt": ["samples"], "mount": [4], "state": [sum(sizes)]}
    results = {name: [name if name in ROWS else "steps", *rows.shape[1:]] for name, rows in outputs.items()}
    results |= {"implausible": [len(COMPLAINTS)], "next_state": [sum(sizes)]}
    integers = [onnx.helper.make_tensor(name, onnx.TensorProto.INT64, [len(n)], n) for name, n in constants.items()]
    graph = onnx.helper.make_graph(
        [*before, *first.node, *between, *second.node, *after],
        "imunet",
        [value(name, real, shape) for name, shape in inputs.items()],  # type: ignore[arg-type]
        [value(name, real, shape) for name, shape in results.items()],
        [*first.initializer, *second.initializer, *integers],
    )
    return onnx.helper.make_model(
        graph, opset_imports=deciding.model.opset_import, ir_version=deciding.model.ir_version, producer_name="imunet"
    )
