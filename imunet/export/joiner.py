"""The joiner as a graph by itself, which `exports/version1.js` runs after a file that has none."""

import json

import onnx
import torch
from torch import Tensor, nn

from imunet.export.packing import trace_with_state
from imunet.models.base import Layout
from imunet.models.joining import Joiner
from imunet.nn.memory import Memory
from imunet.vocabulary import AGGRESSIVE_G, NONE, TRACKS

SPARE, SPARE_CLASSES = "spare ", 56  # for a user's own


class _Joining(nn.Module):
    def __init__(self, joiner: Joiner) -> None:
        super().__init__()
        self.joiner = joiner

    def outputs(self, memory: Memory, limits: Tensor, **outputs: Tensor) -> dict[str, Tensor]:
        return self.joiner(outputs, memory, limits)


def joiner_graph() -> onnx.ModelProto:
    """For one track with no delay, and with every built-in class and some spare ones."""
    classes = [NONE, *(label for labels in TRACKS.values() for label in labels)]
    classes += [f"{SPARE}{number}" for number in range(SPARE_CLASSES)]
    joiner = Joiner(Layout(tracks={"track": classes}), AGGRESSIVE_G)
    widths = {"track_probs": [len(classes)], "finishing": [1], "intensity": [1], "motion": [3]}
    steps = {name: torch.zeros(37, *widths.get(name, ())) for name in (*widths, "event_speed", "event_valid", "push")}
    inputs, dynamic = steps | {"limits": torch.zeros(len(AGGRESSIVE_G))}, {name: {0: "steps"} for name in steps}
    graph, _, state_size = trace_with_state(_Joining(joiner), inputs, dynamic, "joiner")
    description = {"contract": "joiner", "classes": classes, "spare": SPARE, "state_size": state_size}
    limits = {"aggressive_in_state": {kind: index for index, kind in enumerate(AGGRESSIVE_G)}}
    onnx.helper.set_model_props(graph, {"imunet": json.dumps(description | limits | joiner.description())})
    return graph
