"""Labelled events as cut segments, under each filter."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from imunet.compare.drives import Drives
from imunet.errors import InputError
from imunet.io import Label, find_logs, read_labels
from imunet.io.find import log_name
from imunet.models.events_paper.model import NEED_FORWARD, has_field
from imunet.models.events_paper.segmenter import Frames, Segmenter, cut
from imunet.models.feed import Clock
from imunet.nn.adaptive_window import MAX_STEPS, MIN_STEPS, Spans
from imunet.nn.frontend.framing import FRAME_RATE, FRAMES_PER_STEP
from imunet.train.data.examples import DriveSource, LabelledLog
from imunet.vocabulary import NONE, STATES, UNKNOWN, check_mount


@dataclass
class Segments:
    """One entry for each event."""

    signals: dict[str, list[Tensor]]  # by filter: (samples, 9)
    names: list[str] = field(default_factory=list)  # of the class
    groups: list[str] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)  # by reason

    def padded(self, filter: str) -> tuple[Tensor, Tensor]:
        signals = self.signals[filter]
        return torch.nn.utils.rnn.pad_sequence(signals, batch_first=True), torch.tensor([len(x) for x in signals])

    def have_field(self) -> bool:
        """Whether most have a magnetometer."""
        return bool(has_field(*self.padded(next(iter(self.signals)))).float().mean() > 0.5)

    def keep_classes_in(self, count: int) -> None:
        """Leave out the classes that fewer than `count` groups hold."""
        spread = Counter(name for name, _ in set(zip(self.names, self.groups, strict=True)))
        kept = [row for row, name in enumerate(self.names) if spread[name] >= count]
        self.left_out[f"of a class in fewer than {count} recordings or groups"] += len(self.names) - len(kept)
        self.signals = {name: [signals[row] for row in kept] for name, signals in self.signals.items()}
        self.names, self.groups = [self.names[row] for row in kept], [self.groups[row] for row in kept]


def drives_of(data: Drives, labels: str | None) -> tuple[list[DriveSource], list[str]]:
    """The drives and their groups. With `labels`, the logs that have a file NAME.`labels`.csv."""
    if labels is None:
        pool = data.pool()
        return list(pool.drives), pool.groups
    data.refuse(
        ["index", "group", "track", "train_hours", "test_hours", "scenario", "from_speed", "by", "cache"],
        "with label files of another name",
    )
    paths = [Path(path) for path in ([data.logs] if isinstance(data.logs, str) else data.logs or [])]
    pairs = [(log, log.with_name(f"{log_name(log)}.{labels}.csv")) for log in find_logs(paths)]
    mount = check_mount(data.mount)
    logs = [LabelledLog(log, file, tuple(read_labels(file)), mount) for log, file in pairs if file.is_file()]
    if not logs:
        raise InputError(f"no log in data.logs has a label file NAME.{labels}.csv beside it")
    return list(logs), [str(log.log) for log in logs]


@torch.inference_mode()
def labelled_segments(
    drives: Iterable[DriveSource], groups: Iterable[str], segmenters: Mapping[str, Segmenter], severity: bool
) -> Segments:
    """Cut each event where its label says. With `severity`, that is part of its class."""
    found = Segments({name: [] for name in segmenters})
    for drive, group in zip(drives, groups, strict=True):
        example, clock = drive.load(), Clock()
        frames, _ = next(iter(segmenters.values())).frames(example.recording, example.mount, False, clock)
        filtered = {name: segmenter(frames) for name, segmenter in segmenters.items()}
        for label in example.labels:
            if label.track == "state" or label.label in (NONE, UNKNOWN, *STATES):
                continue
            start, end = np.rint(clock.model_time(np.array(label[:2])) * FRAME_RATE).astype(int).clip(0).tolist()
            end = min(end, frames.valid.shape[1] * FRAMES_PER_STEP)
            if reason := _unusable(label, frames, start, end, severity):
                found.left_out[reason] += 1
                continue
            for name, signals in found.signals.items():
                signals.append(cut(filtered[name], Spans(*np.array([[0], [start], [end]]))).segments[0])
            found.names.append(f"{label.severity} {label.label}" if severity else label.label)
            found.groups.append(group)
    return found


def _unusable(label: Label, frames: Frames, start: int, end: int, severity: bool) -> str:
    if not MIN_STEPS <= (end - start) / FRAMES_PER_STEP <= MAX_STEPS:
        return "not 1 to 15 s long"
    inner = slice(start // FRAMES_PER_STEP + 1, end // FRAMES_PER_STEP - 1)
    if not frames.valid[0, inner].all():
        return "over a gap or a handled device"
    if label.label in NEED_FORWARD and not frames.known[0, inner].all():
        return "accelerating or braking where forward is unknown"
    return "without a severity" if severity and not label.severity else ""
