"""The pieces of the whole-trip graph. Each is traced by itself, since tracing cannot see through a loop of calls."""

import onnx
import torch
from torch import Tensor, nn

from imunet.export.graph import to_onnx
from imunet.export.offline.assembly import DOMAIN, Shapes
from imunet.export.packing import Traced, trace_with_state
from imunet.models.joining import Joiner
from imunet.models.recognizer import Recognizer
from imunet.nn.frontend.framing import CHANNELS, FRAME_RATE, FRAMES_PER_STEP
from imunet.nn.frontend.plausibility import COMPLAINTS, StepChecks, check_samples
from imunet.nn.memory import Memory
from imunet.ops.reference.recurrence import blocked_sum, traced_as
from imunet.vocabulary import AGGRESSIVE_G

EXAMPLE_STEPS = 211  # equal to no other size, which tracing could confuse it with
_BY_SAMPLE = {"samples": {0: "samples"}, "dt": {0: "samples"}}


def _example_samples() -> dict[str, Tensor]:
    return {"samples": torch.zeros(47, 7), "dt": torch.full((47,), 1 / FRAME_RATE)}


class _Framing(nn.Module):
    def __init__(self, model: Recognizer) -> None:
        super().__init__()
        self.framer = model.framer

    def outputs(self, memory: Memory, samples: Tensor, dt: Tensor) -> dict[str, Tensor]:
        return {"frames": self.framer(samples, dt, memory)[:-1]}


def framing(model: Recognizer) -> Traced:
    """(samples, dt, state) to (the frames of the steps that they finish, the next state)."""
    return trace_with_state(_Framing(model), _example_samples(), _BY_SAMPLE, "framing")


class _Summing(nn.Module):
    def forward(self, values: Tensor, keep: Tensor, initial: Tensor) -> Tensor:
        return blocked_sum(values, keep, initial)


def summing() -> onnx.ModelProto:
    """A running sum of any number of channels. The front end has many, and tracing each would take seconds."""
    inputs = {"values": torch.zeros(EXAMPLE_STEPS, 3), "keep": torch.zeros(EXAMPLE_STEPS, 1), "initial": torch.zeros(3)}
    dynamic = {"values": {0: "steps", 1: "channels"}, "keep": {0: "steps"}, "initial": {0: "channels"}}
    return to_onnx(_Summing(), inputs, ["sums"], dynamic)


def call_sum(values: Tensor, keep: Tensor, initial: Tensor) -> Tensor:
    """A call of the part named `sum`, for `traced_as`. The batch is one trip."""
    inputs = values.squeeze(0), keep.T, initial.squeeze(0)
    return torch.onnx.ops.symbolic(f"{DOMAIN}::sum", inputs, dtype=values.dtype, shape=inputs[0].shape, version=1)[None]


class _Deciding(nn.Module):
    def __init__(self, model: Recognizer, joiner: Joiner | None) -> None:
        super().__init__()
        self.model, self.joiner, self.checks = model, joiner, StepChecks()

    def outputs(self, samples: Tensor, dt: Tensor, frames: Tensor, mount: Tensor, limits: Tensor) -> dict[str, Tensor]:
        front_end = self.model.front_end
        aligned = front_end.align(front_end.gather([frames[None]]), mount[None], causal=False)
        outputs = {name: rows[0].float() for name, rows in self.model.smooth(aligned).items()}
        implausible = torch.cat([check_samples(samples, dt, Memory()), self.checks(frames, Memory())])
        if self.joiner is not None:
            believed = {"event_valid": outputs["event_valid"] * (1 - implausible.amax(0))}
            outputs["events"] = self.joiner(outputs | believed, Memory(), limits)["events"]
        return outputs | {"implausible": implausible}

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.outputs(*inputs).values())


def deciding(model: Recognizer, joiner: Joiner | None) -> tuple[onnx.ModelProto, Shapes]:
    """A whole trip's (samples, dt, frames, mount, limits) to all of the graph's outputs; and their shapes."""
    module, frames = _Deciding(model, joiner), torch.zeros(EXAMPLE_STEPS, FRAMES_PER_STEP, CHANNELS)
    inputs = _example_samples() | {"frames": frames, "mount": torch.zeros(4), "limits": torch.zeros(len(AGGRESSIVE_G))}
    with torch.no_grad():
        example = module.outputs(**inputs)
    lengths = {"events": "events", "implausible": len(COMPLAINTS)}
    shapes = {name: [lengths.get(name, "steps"), *rows.shape[1:]] for name, rows in example.items()}
    with traced_as(call_sum):
        return to_onnx(module, inputs, list(shapes), _BY_SAMPLE | {"frames": {0: "steps"}}), shapes
