"""A stream's memory as the one vector that a graph takes and gives."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import onnx
import torch
from torch import Tensor, nn

from imunet.export.graph import to_onnx
from imunet.nn.memory import Memory


class Packing:
    """Tensors that differ along one axis only travel side by side, and so share one reshape each way.

    Attributes:
        sizes: of the parts that `unpack` takes, which `pack` joins.
    """

    def __init__(self, memory: Memory) -> None:
        self.shapes = {name: tuple(tensor.shape) for name, tensor in memory.tensors.items()}
        self.groups: list[tuple[int, list[str]]] = []  # the axis along which they are joined, and their names
        left = dict(self.shapes)
        while left:
            fitting: dict[tuple[tuple[int, ...], tuple[int, ...]], list[str]] = {}
            for name, shape in left.items():
                for axis in range(len(shape)):
                    fitting.setdefault((shape[:axis], shape[axis + 1 :]), []).append(name)
            (ahead, _), names = max(fitting.items(), key=lambda item: len(item[1]), default=(((), ()), [*left][:1]))
            self.groups.append((len(ahead), names))
            left = {name: shape for name, shape in left.items() if name not in names}
        self.sizes = [sum(math.prod(self.shapes[name]) for name in names) for _, names in self.groups]

    def unpack(self, parts: Sequence[Tensor]) -> Memory:
        tensors: dict[str, Tensor] = {}
        for (axis, names), part in zip(self.groups, parts, strict=True):
            shape = self.shapes[names[0]]
            if len(names) == 1:
                tensors[names[0]] = part.reshape(shape)
            else:
                widths = [self.shapes[name][axis] for name in names]
                joined = part.reshape(*shape[:axis], sum(widths), *shape[axis + 1 :])
                # A traced scan insists on plain strides. ONNX has none, so the copies cost it nothing.
                own = (x.clone(memory_format=torch.contiguous_format) for x in joined.split(widths, axis))
                tensors |= zip(names, own, strict=True)
        return Memory(tensors)

    def pack(self, memory: Memory) -> Tensor:
        groups = ((axis, [memory.tensors[name] for name in names]) for axis, names in self.groups)
        return torch.cat([(torch.cat(parts, axis) if parts[1:] else parts[0]).reshape(-1) for axis, parts in groups])


class Traced(NamedTuple):
    model: onnx.ModelProto
    example: dict[str, Tensor]  # the outputs, for the inputs that were traced
    state_size: int


class _WithState(nn.Module):
    def __init__(self, part: Any, names: Sequence[str], packing: Packing) -> None:
        super().__init__()
        self.part, self.names, self.packing = part, names, packing

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        *inputs, state = tensors
        memory = self.packing.unpack(state.split(self.packing.sizes))
        outputs = self.part.outputs(memory, **dict(zip(self.names, inputs, strict=True)))
        return (*outputs.values(), self.packing.pack(memory))


def trace_with_state(
    part: Any, inputs: Mapping[str, Tensor], dynamic: Mapping[str, Mapping[int, str]], name: str
) -> Traced:
    """A module's `outputs(memory, **inputs)` as a graph, whose last input is `old_NAME` and last output `new_NAME`."""
    memory = Memory()
    with torch.no_grad():
        example = part.eval().outputs(memory, **inputs)
    packing = Packing(memory)
    state = {f"old_{name}": torch.zeros(sum(packing.sizes))}
    module = _WithState(part, list(inputs), packing)
    model = to_onnx(module, {**inputs, **state}, [*example, f"new_{name}"], dynamic, name[0], for_short_calls=True)
    return Traced(model, example, sum(packing.sizes))
