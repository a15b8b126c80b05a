"""The events paper (Wu, Zhang and Dong, 2016): a Kalman filter, an adaptive window, features, and an RBF SVM."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from imunet.io.recording import GRAVITY, Recording
from imunet.models.base import Event, Finder, Findings, Layout, Model
from imunet.models.events_paper.segmenter import CUTOFF_HZ, YAW, Frames, Segmenter, cuts
from imunet.models.feed import Clock
from imunet.models.stepwise import add_motion, in_log_time, within_data
from imunet.nn.frontend import FrontEnd
from imunet.nn.frontend.framing import FRAME_RATE, STEP_SECONDS
from imunet.nn.segment_features import FeatureScaler, SegmentFeatures, feature_names
from imunet.nn.svm.module import KernelSVM
from imunet.registry import register
from imunet.vocabulary import AGGRESSIVE_G, NONE, TRACKS, limit_for, severity

SEVERITIES = ("normal", "aggressive")
KINDS = tuple(kind for kinds in TRACKS.values() for kind in kinds)
NEED_FORWARD = TRACKS["longitudinal"]
PUSHED = {"lateral": [1], "longitudinal": [0]}  # the axes of an event's peak; both on any other track
EARTHS_FIELD = (15.0, 100.0)  # µT, with room for the car's own iron

Class = tuple[str, str]  # a kind of event, and its severity or ""


class SegmentFinder(Finder):
    """A segmenter with a classifier of its segments, in torch or ONNX. Each track's `classes` begin with `none`."""

    segmenter: Segmenter
    classes: dict[str, list[Class]]

    @abstractmethod
    def classify(self, segments: Tensor, lengths: Tensor, track: int) -> Tensor:
        """Probabilities (batch, classes) for filtered `segments` (batch >= 1, time, 9)."""

    @torch.inference_mode()
    def find(self, recording: Recording, mount: str, causal: bool, limits: Mapping[str, float]) -> Findings:
        clock = Clock()
        frames, axes = self.segmenter.frames(recording, mount, causal, clock)
        filtered = self.segmenter(frames)
        events = [event for track in range(len(self.classes)) for event in self._events(filtered, track, limits)]
        findings = Findings(None, within_data(in_log_time(sorted(events), clock), recording.time))
        steps = int(clock.model_ticks / 1e6 / STEP_SECONDS) + 1
        outputs = {"event_valid": filtered.valid[0], "mount_known": filtered.known[0], "mount_matrix": axes}
        outputs["motion"] = filtered.signals[0, :, 0, [0, 1, YAW]]
        by_step = {name: rows[:steps].cpu().numpy() for name, rows in outputs.items()}
        add_motion(findings, by_step, Layout(), clock.log_time(np.arange(steps) * STEP_SECONDS))
        return findings

    def _events(self, filtered: Frames, track: int, limits: Mapping[str, float]) -> Iterator[Event]:
        name, classes = list(self.classes.items())[track]
        spans = self.segmenter.spans(filtered, track)
        if not len(spans.row):
            return
        rows = [
            (
                self.classify(part.segments, part.lengths, track),
                part.known,
                peaks(part.segments, name),
                part.segments[..., YAW].sum(1),
            )
            for part in cuts(filtered, spans.in_frames())
        ]
        columns = (torch.cat(column).tolist() for column in zip(*rows, strict=True))
        # Half a step early, as step k of the labels is centred on k × 0.2 s, and the filter lags by more.
        times = ((np.stack([spans.start, spans.end], 1) - 0.5) * STEP_SECONDS).clip(0).tolist()
        for (start, end), probs, known, peak, yaw in zip(times, *columns, strict=True):
            kind, level, confidence = _decide(classes, probs)
            if kind != NONE and (known or kind not in NEED_FORWARD):
                if not level or limit_for(kind, limits) != limit_for(kind, AGGRESSIVE_G):
                    level = severity(kind, peak, limits)
                yield Event(start, end, kind, level, confidence, peak, float(np.degrees(yaw / FRAME_RATE)))


def peaks(segments: Tensor, track: str) -> Tensor:
    """(batch,): the largest acceleration along the track in `segments` (batch, time, 9), in g."""
    return segments[..., PUSHED.get(track, [0, 1])].norm(dim=2).amax(1) / GRAVITY


def _decide(classes: Sequence[Class], probs: Sequence[float]) -> tuple[str, str, float]:
    """The likeliest kind, its likelier severity, and the kind's probability."""
    totals: dict[str, float] = {}
    for (kind, _), chance in zip(classes, probs, strict=True):
        totals[kind] = totals.get(kind, 0) + chance
    best = max(totals, key=totals.__getitem__)
    _, level = max((chance, level) for (kind, level), chance in zip(classes, probs, strict=True) if kind == best)
    return best, level, min(totals[best], 1.0)


def has_field(segments: Tensor, lengths: Tensor) -> Tensor:
    """(batch,): whether the magnetometer reads what could be the earth's field. Zeros and magnets do not."""
    inside = torch.arange(segments.shape[1], device=segments.device) < lengths[:, None]
    power = (segments[..., 6:].square().sum(2) * inside).sum(1) / lengths
    return (power > EARTHS_FIELD[0] ** 2) & (power < EARTHS_FIELD[1] ** 2)


class Head(nn.Module):
    """An SVM on some `columns` of the features. `class_weights` are those of its fit."""

    columns: Tensor
    class_weights: Tensor
    fitted: Tensor

    def __init__(self, columns: Sequence[int], classes: int, vectors: int) -> None:
        super().__init__()
        self.scaler, self.svm = FeatureScaler(len(columns)), KernelSVM(len(columns), classes, vectors)
        self.register_buffer("columns", torch.tensor(columns), persistent=False)
        self.register_buffer("class_weights", torch.ones(classes))
        self.register_buffer("fitted", torch.tensor(0.0))

    def forward(self, features: Tensor) -> Tensor:
        """Logits (batch, classes)."""
        return self.svm(self.scaler(features.index_select(1, self.columns)))


@register("events_paper")
class EventsPaper(Model, SegmentFinder):
    """Driving events, and no states. Each track has an SVM for six axes, and one for nine if `magnetometer` is set.

    Args:
        events: each track's kinds of event.
        graded: the kinds that are two classes, normal and aggressive.
        filter: `kalman`, `low_pass` or `none`.
        cutoff_hz: the filter's.
        selected: the paper's 53 features (34 on six axes), in place of its 73 (49).
        magnetometer: `False` ignores the magnetometer even where a log has one.
        vectors: each SVM's budget of support vectors.
    """

    def __init__(
        self,
        events: Mapping[str, Sequence[str]] = TRACKS,
        graded: Sequence[str] = KINDS,
        filter: str = "kalman",
        cutoff_hz: float = CUTOFF_HZ,
        selected: bool = True,
        magnetometer: bool = True,
        vectors: int = 192,
    ) -> None:
        super().__init__()
        self.name = self.kind
        self.config = {"events": {track: list(kinds) for track, kinds in events.items()}, "graded": list(graded)}
        self.config |= {"filter": filter, "cutoff_hz": cutoff_hz, "selected": selected}
        self.config |= {"magnetometer": magnetometer, "vectors": vectors}
        self.classes = {
            track: [(kind, level) for kind in (NONE, *kinds) for level in (SEVERITIES if kind in graded else ("",))]
            for track, kinds in events.items()
        }
        self.segmenter = Segmenter(list(events), filter, cutoff_hz)
        self.features = SegmentFeatures(selected, magnetometer)
        sets = [feature_names(selected, nine_axes) for nine_axes in sorted({False, magnetometer})]
        self.heads = nn.ModuleList(
            nn.ModuleList(Head(list(map(self.features.names.index, names)), len(classes), vectors) for names in sets)
            for classes in self.classes.values()
        )

    @property
    def front_end(self) -> FrontEnd:
        return self.segmenter.front_end

    def heads_of(self, track: int) -> list[Head]:
        """That for six axes, then any for nine."""
        return list(self.heads[track])  # type: ignore[call-overload]

    def forward(self, segments: Tensor, lengths: Tensor) -> tuple[Tensor, ...]:
        """Each track's probabilities (batch, classes) for filtered `segments` (batch, time, 9) and `lengths`."""
        features, field = self.features(segments, lengths), has_field(segments, lengths)
        return tuple(self.logits(features, field, track).softmax(1) for track in range(len(self.classes)))

    def classify(self, segments: Tensor, lengths: Tensor, track: int) -> Tensor:
        return self(segments, lengths)[track]

    def logits(self, features: Tensor, field: Tensor, track: int) -> Tensor:
        """(batch, classes), from nine axes where there is a `field` (batch,) and the training data had one too."""
        inertial, *magnetic = self.heads_of(track)
        logits = inertial(features)
        for head in magnetic:
            logits = torch.where((field & (head.fitted > 0))[:, None], head(features), logits)
        return logits
