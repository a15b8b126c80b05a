"""Training the events paper's pipeline."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning.pytorch.utilities import rank_zero_info
from torch import Tensor, nn

from imunet.errors import InputError
from imunet.io import Label
from imunet.models.base import Model
from imunet.models.events_paper.model import KINDS, NEED_FORWARD, SEVERITIES, EventsPaper, Head, has_field, peaks
from imunet.models.events_paper.segmenter import CUTOFF_HZ, Frames, cuts
from imunet.models.feed import Clock
from imunet.nn.adaptive_window import MAX_STEPS
from imunet.nn.frontend.framing import STEP_SECONDS
from imunet.train.data.examples import MIN_EXAMPLES, DriveSource, Example, LabelledLog, classes_of
from imunet.train.data.module import DriveData
from imunet.train.data.shards import ANCHOR, Crops, PreparedRows
from imunet.train.data.targets import UNLABELLED, label_steps
from imunet.train.events_paper.targets import Truth
from imunet.train.task import Batch, Task
from imunet.vocabulary import AGGRESSIVE_G, NONE, severity

CLASSIC_SHARDS = 4  # of about four hours each
PENALTY = 10.0


class Labelled(NamedTuple):
    """The segments that one track's window cut from labelled time."""

    features: Tensor  # (segments, features)
    field: Tensor  # (segments,), whether the magnetometer is usable
    targets: Tensor  # (segments,)


def graded_kinds(drives: Sequence[DriveSource]) -> list[str]:
    """The kinds of event that have enough labels of each severity to make two classes."""
    logs = [drive for drive in drives if isinstance(drive, LabelledLog)]
    counts = Counter((label.label, label.severity) for log in logs for label in log.labels if label.label != NONE)
    enough = {kind for kind, _ in counts if all(counts[kind, level] >= MIN_EXAMPLES for level in SEVERITIES)}
    return sorted(enough.union(KINDS if len(logs) < len(drives) else ()))


def _classic_shards(files: Sequence[Path], classes: int, seed: int = 0) -> list[np.ndarray]:
    """A few at random, and any other that brings in one of the `classes` of event that those lack."""
    tables: list[np.ndarray] = []
    seen: set[int] = set()
    for index in np.random.default_rng(seed).permutation(len(files)):
        if len(tables) >= CLASSIC_SHARDS and len(seen) == classes:
            break
        table = np.load(files[index], mmap_mode="r")
        held = set(np.unique(table[ANCHOR]).tolist()) - {-1}
        if len(tables) < CLASSIC_SHARDS or held - seen:
            tables.append(table)
            seen |= held
    return tables


class EventsPaperTask(Task):
    """The windows' thresholds by search, the SVMs as usual, then gradients through filter, features and SVMs.

    Args:
        filter: `kalman`, `low_pass` or `none`. If this or one of the next four is left out, it is as in
            `start_from`, or else as in `EventsPaper`.
        cutoff_hz: the filter's, before any gradient step.
        selected: the paper's 53 features (34 on six axes), in place of its 73 (49).
        magnetometer: `False` ignores the magnetometer.
        vectors: each SVM's budget of support vectors.
        C: the SVMs' penalty.
        crop_seconds: the length of one training item.
        learning_rate: of every weight, at the schedule's peak.
    """

    model: EventsPaper

    def __init__(
        self,
        filter: str | None = None,
        cutoff_hz: float | None = None,
        selected: bool | None = None,
        magnetometer: bool | None = None,
        vectors: int | None = None,
        C: float = PENALTY,
        crop_seconds: float = 120.0,
        learning_rate: float = 0.003,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        if filter == "none" and cutoff_hz not in (None, CUTOFF_HZ):
            raise InputError("model.cutoff_hz would have no effect, since model.filter is none")
        self.shape: dict[str, Any] = {"filter": filter, "cutoff_hz": cutoff_hz, "selected": selected}
        self.shape |= {"magnetometer": magnetometer, "vectors": vectors}
        self.penalty, self.crop = C, round(crop_seconds / STEP_SECONDS)
        if self.crop < 2 * MAX_STEPS:
            raise InputError(f"crop_seconds must be {2 * MAX_STEPS * STEP_SECONDS:g} or more, to hold whole segments")
        self.background: list[str] = []  # tracks whose unlabelled time is `none`
        self.inherited: list[str] = []  # tracks whose window and SVMs come from the starting model

    def build(self, data: DriveData, start: Model | None) -> None:
        if start is not None and not isinstance(start, EventsPaper):
            raise InputError(f"start_from must be a model from this config, but {self.start_from} is a {start.kind}")
        had: dict[str, list[str]] = start.config["events"] if start else {}
        classes = classes_of(data.drives["train"], [kind for kinds in had.values() for kind in kinds])
        if not classes.events:
            raise InputError("the label files hold only states, and the events paper's model learns events")
        new = {track: kinds for track, kinds in classes.events.items() if not set(kinds) <= set(had.get(track, ()))}
        self.inherited = [track for track in had if track not in new]
        graded = [kind for kind in graded_kinds(data.drives["train"]) if any(kind in kinds for kinds in new.values())]
        shape = self.shape_for(self.shape, start)
        if not new and self.penalty != PENALTY:
            raise InputError("model.C would have no effect, since start_from needs no classic fit")
        if start is None:
            self.adopt(data, EventsPaper(new, graded, **shape))
        else:
            graded += [kind for track in self.inherited for kind in had[track] if kind in start.config["graded"]]
            self.adopt(data, EventsPaper(had | new, graded, **shape))
            self._inherit(start)
            if not set(had) <= set(classes.events):  # a track without labels could not follow a changing filter
                self.model.segmenter.requires_grad_(False)
        lacking = [track for track in new if track not in (*classes.with_none, *self.background)]
        if lacking:
            rank_zero_info(f"No time is labelled `none` on {', '.join(lacking)}, so unlabelled time is background.")
            self.background += lacking

    def _inherit(self, start: EventsPaper) -> None:
        """The starting model's tracks come first, in their order."""
        self.model.segmenter.filter.load_state_dict(start.segmenter.filter.state_dict())
        for index in map(list(start.classes).index, self.inherited):
            self.model.segmenter.windows[index].load_state_dict(start.segmenter.windows[index].state_dict())
            self.model.heads[index].load_state_dict(start.heads[index].state_dict())

    def adopt(self, data: DriveData, model: Model) -> None:
        if not isinstance(model, EventsPaper):
            raise InputError(f"{self.output} is a {model.kind} model, which this config does not describe")
        self.shape_for(self.shape, model)
        self.model = model
        self.background = list(model.classes) if data.unlabelled == "background" else []

    def background_tracks(self) -> list[str]:
        return self.background

    def recipe(self) -> str:
        """The rows come before the filter, so every variant of the model shares them."""
        return json.dumps([self.model.classes, self.background])

    @torch.inference_mode()
    def prepare(self, example: Example) -> PreparedRows:
        clock = Clock()
        frames, _ = self.model.segmenter.frames(example.recording, example.mount, False, clock)
        rows = {name: column[0].cpu().numpy() for name, column in frames._asdict().items()}
        count = len(rows["valid"])
        classes, anchors = np.empty((count, len(self.model.classes)), np.int16), np.full(count, -1, np.int16)
        first_class = 0
        for column, (track, names) in zip(classes.T, self.model.classes.items(), strict=True):
            column[:] = 0 if track in self.background else UNLABELLED
            # Background first, so that an event wins where the two overlap.
            labels = sorted((label for label in example.labels if label.track == track), key=lambda x: x.label != NONE)
            for label, steps in zip(labels, label_steps(labels, clock), strict=True):
                if rows["valid"][steps].any():
                    column[steps] = target = self._class_of(label, frames, steps)
                    anchors[steps.start] = first_class + target if target > 0 else anchors[steps.start]
            first_class += len(names)
        return rows | {"classes": classes, ANCHOR: anchors}

    def _class_of(self, label: Label, frames: Frames, steps: slice) -> int:
        names = self.model.classes[label.track]
        levels = [level for kind, level in names if kind == label.label]
        if not levels or (label.label in NEED_FORWARD and not frames.known[0, steps].any()):
            return UNLABELLED
        level = levels[0] and label.severity
        if level not in levels:  # the label gives none, so the usual limit on a step's mean acceleration does
            peak = peaks(frames.signals[:, steps].mean(2), label.track if frames.known[0, steps].all() else "")
            level = severity(label.label, float(peak), AGGRESSIVE_G) or levels[0]
        return names.index((label.label, level))

    def initialize(self, crops: Crops) -> None:
        table = np.concatenate(
            _classic_shards(crops.shards, sum(len(names) - 1 for names in self.model.classes.values()), self.seed)
        )
        batch = {name: torch.from_numpy(table[name].copy())[None] for name in (*Frames._fields, "classes")}
        del table
        segmenter, filtered = self.model.segmenter, self._filtered(batch)
        for index, (track, names) in enumerate(self.model.classes.items()):
            if track in self.inherited:
                continue
            truth = Truth(batch["classes"][..., index].numpy())
            window: Any = segmenter.windows[index]
            window.fit(filtered.signals[..., segmenter.watched[index]], filtered.valid, truth.agreement)
            features, field, targets = self._labelled(filtered, batch["classes"], index)
            found, events = int((targets > 0).sum()), len(truth.classes)
            rank_zero_info(
                f"The {track} window cuts out {found} of {events} events, and {len(targets) - found} others."
            )
            if not found:
                why = ", and accelerate and brake need a known forward direction" * (names[1][0] in NEED_FORWARD)
                raise InputError(f"the window finds no event of the track {track!r}; events must last 1 to 15 s{why}")
            if missed := [" ".join(name[::-1]).strip() for i, name in enumerate(names) if i and i not in targets]:
                rank_zero_info(f"It cuts out no {', '.join(missed)}, so the classic fit cannot learn that.")
            inertial, *magnetic = self.model.heads_of(index)
            self._fit_head(inertial, features, targets)
            # Nine axes need most of the data, and every class, or they would do worse than six.
            if magnetic and field.float().mean() > 0.5 and len(targets[field].unique()) == len(targets.unique()):
                self._fit_head(magnetic[0], features[field], targets[field])

    def _fit_head(self, head: Head, features: Tensor, targets: Tensor) -> None:
        features = features[:, head.columns]
        head.scaler.fit(features)
        head.class_weights.copy_(targets.bincount(minlength=len(head.class_weights)).clamp(min=1).rsqrt())
        gamma = 1 / features.shape[1]
        scaled, weights = head.scaler(features), head.class_weights
        head.svm.fit(scaled, targets, C=self.penalty, gamma=gamma, class_weight=weights, seed=self.seed)
        head.fitted.fill_(1)

    def _filtered(self, batch: Batch) -> Frames:
        return self.model.segmenter(Frames(*(batch[name] for name in Frames._fields)))

    def _labelled(self, filtered: Frames, classes: Tensor, track: int) -> Labelled:
        spans = self.model.segmenter.spans(filtered, track)
        targets = Truth(classes[..., track].cpu().numpy()).match(spans).targets
        whole = (spans.start > 0) & (spans.end < classes.shape[1])  # a crop's edge may have cut the others short
        chosen = np.flatnonzero((targets >= 0) & whole)
        chosen = chosen[np.argsort((spans.end - spans.start)[chosen], kind="stable")]  # for less padding
        parts = [
            (self.model.features(segments, lengths), has_field(segments, lengths))
            for segments, lengths, _ in cuts(filtered, spans.select(chosen).in_frames())
        ]
        features, field = (torch.cat(column) for column in zip(*parts, strict=True))
        return Labelled(features, field, torch.from_numpy(targets[chosen]).to(features.device))

    def loss(self, batch: Batch, stage: str) -> Tensor:
        filtered, terms = self._filtered(batch), []
        for index in range(len(self.model.classes)):
            features, field, targets = self._labelled(filtered, batch["classes"], index)
            for head, usable in zip(self.model.heads_of(index), (torch.ones_like(field), field), strict=False):
                weights = head.class_weights[targets] * usable * head.fitted
                surprise = nn.functional.cross_entropy(head(features), targets, reduction="none")
                terms.append((surprise * weights).sum() / weights.sum().clamp(min=1e-6))
        return torch.stack(terms).sum()
