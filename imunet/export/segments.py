"""The events paper from a cut segment onward: filtered segments in, each track's class probabilities out."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from imunet.export import CONTRACT_VERSION
from imunet.models.events_paper.model import EventsPaper, SegmentFinder
from imunet.models.events_paper.segmenter import Segmenter, cut
from imunet.models.feed import Clock
from imunet.nn.adaptive_window import MAX_STEPS, MIN_STEPS, Spans
from imunet.nn.frontend.framing import FRAME_RATE
from imunet.nn.segment_features import AXES

if TYPE_CHECKING:
    import onnx

UNITS = {
    "segments": "filtered, forward, left and up: m/s² without gravity, rad/s, and µT or zeros; any finite padding",
    "lengths": "samples in each segment",
}


def segment_graph(model: EventsPaper, limits: Mapping[str, float]) -> "onnx.ModelProto":
    """The features and the SVMs. The filter's and the windows' settings go in the metadata."""
    import onnx

    from imunet.export.graph import to_onnx

    graph = to_onnx(
        model,
        {"segments": torch.zeros(3, 60, len(AXES)), "lengths": torch.tensor([60, 50, 55])},
        [f"{track}_probs" for track in model.classes],
        {"segments": {0: "segments", 1: "samples"}, "lengths": {0: "segments"}},
    )
    description = {
        "contract": "segments",
        "version": CONTRACT_VERSION,
        "classes": model.classes,
        "axes": AXES,
        "rate_hz": FRAME_RATE,
        "units": UNITS,
        "aggressive": limits,
        "segmenter": model.segmenter.config,
        "segmenter_weights": {
            name: value.tolist()
            for name, value in model.segmenter.state_dict().items()
            if not name.startswith("front_end.")
        },
    }
    onnx.helper.set_model_props(graph, {"imunet": json.dumps(description)})
    return graph


class OnnxSegmentFinder(SegmentFinder):
    """Cuts segments as the metadata says, and classifies them with the graph."""

    def __init__(self, session: Any, description: dict[str, Any]) -> None:
        self.session, self.aggressive = session, description["aggressive"]
        self.classes = {track: list(map(tuple, names)) for track, names in description["classes"].items()}
        self.segmenter = Segmenter(**description["segmenter"])
        weights = description["segmenter_weights"]
        self.segmenter.load_state_dict(
            self.segmenter.state_dict() | {name: torch.tensor(value) for name, value in weights.items()}
        )

    def classify(self, segments: Tensor, lengths: Tensor, track: int) -> Tensor:
        outputs = self.session.run(None, {"segments": segments.numpy(), "lengths": lengths.numpy()})
        return torch.from_numpy(outputs[track])


@torch.inference_mode()
def segment_difference(model: EventsPaper, exported: Any) -> float:
    """The largest difference in probability, on segments of every length, with and without a magnetometer."""
    from imunet.simulate import SCENARIOS, simulate_drive

    recording = simulate_drive(180, scenario=SCENARIOS["town"]).recording
    steps = torch.arange(MIN_STEPS, MAX_STEPS + 1).numpy()
    spans = Spans(0 * steps, 10 * steps, 11 * steps).in_frames()
    differences = []
    for log in (recording, replace(recording, mag=None)):
        segments, lengths, _ = cut(model.segmenter(model.segmenter.frames(log, "auto", False, Clock())[0]), spans)
        for track, expected in enumerate(model(segments, lengths)):
            differences.append((exported.classify(segments, lengths, track) - expected).abs().max())
    return float(torch.stack(differences).max())
