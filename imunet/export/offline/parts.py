"""The pieces of the whole-trip graph. Each is traced by itself, since tracing cannot see through a loop of calls."""

import onnx
import torch
from torch import Tensor, nn

from imunet.export.graph import to_onnx
from imunet.export.offline.assembly import DOMAIN, Shapes
from imunet.export.packing import Packing
from imunet.models.joining import Joiner
from imunet.models.recognizer import Recognizer
from imunet.nn.frontend.framing import CHANNELS, FRAME_RATE, FRAMES_PER_STEP
from imunet.nn.memory import Memory
from imunet.ops.reference.recurrence import blocked_sum, traced_as
from imunet.vocabulary import AGGRESSIVE_G

EXAMPLE_STEPS = 211  # equal to no other size, which tracing could confuse it with


class _Framing(nn.Module):
    def __init__(self, model: Recognizer, packing: Packing) -> None:
        super().__init__()
        self.framer, self.packing = model.framer, packing

    def forward(self, samples: Tensor, dt: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        memory = self.packing.unpack(state.split(self.packing.sizes))
        return self.framer(samples, dt, memory)[:-1], self.packing.pack(memory)


def framing(model: Recognizer) -> tuple[onnx.ModelProto, int]:
    """(samples, dt, state) to (the frames of the steps that they finish, the next state); and the state's size."""
    samples, dt, memory = torch.zeros(47, 7), torch.full((47,), 1 / FRAME_RATE), Memory()
    model.framer(samples, dt, memory)
    packing = Packing(memory)
    inputs = {"samples": samples, "dt": dt, "state": torch.zeros(sum(packing.sizes))}
    dynamic = {"samples": {0: "samples"}, "dt": {0: "samples"}}
    return to_onnx(_Framing(model, packing), inputs, ["frames", "next_state"], dynamic), sum(packing.sizes)


class _Summing(nn.Module):
    def forward(self, values: Tensor, keep: Tensor, initial: Tensor) -> Tensor:
        return blocked_sum(values, keep, initial)


def summing() -> onnx.ModelProto:
    """A running sum of any number of channels. The front end has many, and tracing each would take seconds."""
    values = torch.zeros(1, EXAMPLE_STEPS, 3)
    inputs = {"values": values, "keep": torch.zeros(values.shape[:2]), "initial": torch.zeros(values.shape[::2])}
    dynamic = {"values": {1: "steps", 2: "channels"}, "keep": {1: "steps"}, "initial": {1: "channels"}}
    return to_onnx(_Summing(), inputs, ["sums"], dynamic)


def call_sum(values: Tensor, keep: Tensor, initial: Tensor) -> Tensor:
    """A call of the part named `sum`, for `traced_as`."""
    inputs = values, keep, initial
    return torch.onnx.ops.symbolic(f"{DOMAIN}::sum", inputs, dtype=values.dtype, shape=values.shape, version=1)


class _Deciding(nn.Module):
    def __init__(self, model: Recognizer, joiner: Joiner | None) -> None:
        super().__init__()
        self.model, self.joiner = model, joiner

    def outputs(self, frames: Tensor, mount: Tensor, limits: Tensor) -> dict[str, Tensor]:
        front_end = self.model.front_end
        aligned = front_end.align(front_end.gather([frames[None]]), mount[None], causal=False)
        outputs = {name: rows[0].float() for name, rows in self.model.smooth(aligned).items()}
        if self.joiner is not None:
            outputs["events"] = self.joiner(outputs, Memory(), limits)["events"]
        return outputs

    def forward(self, frames: Tensor, mount: Tensor, limits: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.outputs(frames, mount, limits).values())


def deciding(model: Recognizer, joiner: Joiner | None) -> tuple[onnx.ModelProto, Shapes]:
    """(a whole trip's frames, mount, limits) to `events` and the outputs that `Layout` lists; and their shapes."""
    module, frames = _Deciding(model, joiner), torch.zeros(EXAMPLE_STEPS, FRAMES_PER_STEP, CHANNELS)
    inputs = {"frames": frames, "mount": torch.zeros(4), "limits": torch.zeros(len(AGGRESSIVE_G))}
    with torch.no_grad():
        example = module.outputs(**inputs)
    shapes = {name: [name if name == "events" else "steps", *rows.shape[1:]] for name, rows in example.items()}
    with traced_as(call_sum):
        return to_onnx(module, inputs, list(shapes), {"frames": {0: "steps"}}), shapes
