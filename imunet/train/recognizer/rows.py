"""A labelled drive as rows for the default model: aligned signals, and each head's targets, every 0.2 s."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from imunet.definitions import REST_SPEED
from imunet.io import Label
from imunet.models.feed import Clock, log_chunks
from imunet.models.recognizer.model import LANE_CHANGES, Recognizer
from imunet.models.recognizer.settings import MANOEUVRE_PHASES, MODES
from imunet.models.stepwise import tail_seconds
from imunet.nn.frontend.aligned import SIGNALS
from imunet.nn.memory import Memory
from imunet.runs import runs
from imunet.train.data.examples import Example
from imunet.train.data.shards import ANCHOR, PreparedRows
from imunet.train.data.targets import SHORTEST_EVENT, UNLABELLED, label_steps, positions, step_classes, widened
from imunet.train.recognizer.implied import ALLOWED, allowed_laterals, without_contradictions
from imunet.train.recognizer.speeds import target_speed, with_reference_shown, with_speed_hidden
from imunet.vocabulary import NONE, STATES

GUESSED = "guessed"  # a column beside `classes`, true where the class is the teacher's
THROUGH = "through"  # one beside `positions`, where a class has several phases in its core
SURE = 0.9
# Nats for each step. With these, the teacher's false lane changes about make up for those that it misses.
CLOSE_CALL_LEANS = dict.fromkeys((*LANE_CHANGES, "lane_change"), 0.05)
_RESTING = {"stationary": "still"} | dict.fromkeys(STATES[1:], "moving")


@dataclass
class RowMaker:
    """Sparse labels would make a head forget the rest, so on `taught` tracks the `teacher`'s sure answers fill in."""

    model: Recognizer
    background: list[str] = field(default_factory=list)  # tracks whose unlabelled time is `none`
    on_logs: bool = False  # the labels may be sparse or brief, which the simulator's never are
    teacher: Recognizer | None = None
    taught: list[str] = field(default_factory=list)
    hide_speed: float = 0.0  # the share of a log for which its speed is no input

    def recipe(self) -> str:
        weights = self.teacher and sum(float(weight.double().sum()) for weight in self.teacher.state_dict().values())
        settings = self.model.causal.classes, self.background, self.taught, self.on_logs, self.hide_speed
        return repr([*settings, weights, self._tail_seconds(), self._splits_cores()])

    def _tail_seconds(self) -> float:
        return max(tail_seconds(self.model.layout(causal)) for causal in (True, False))

    def _splits_cores(self) -> bool:
        heads = [head for modes in self.model.config["heads"].values() for head in modes.values()]
        return any(count > MANOEUVRE_PHASES for head in heads for count in head["phases"].values())

    @torch.inference_mode()
    def __call__(self, example: Example) -> PreparedRows:
        model, clock = self.model, Clock()
        is_log = example.true_speed is None
        recording = with_speed_hidden(example.recording, self.hide_speed) if is_log else example.recording
        chunks = log_chunks(recording, clock, self._tail_seconds())
        modes = model.align_log(chunks, example.mount, *(mode == "causal" for mode in MODES))
        signals = {mode: aligned.signals for mode, aligned in zip(MODES, modes, strict=True)}
        rows = {mode: aligned[0].cpu().numpy() for mode, aligned in signals.items()}
        yaw_rate = rows["offline"][:, SIGNALS.index("yaw")]
        speed = target_speed(example, clock, modes[MODES.index("offline")])

        columns, anchors, first_class = [], np.full(len(speed), -1, np.int16), 0
        for track, names in model.causal.classes.items():
            labels = self._labels(example.labels, track)
            steps = label_steps(labels, clock)
            classes = step_classes(labels, steps, names, yaw_rate, 0 if track in self.background else UNLABELLED)
            for span in label_steps([label for label in example.unknown if label.track == track], clock):
                classes[span] = np.where(classes[span] > 0, classes[span], UNLABELLED)
            if track == "still":
                classes = np.where((classes < 0) & np.isfinite(speed), speed < REST_SPEED, classes)
            else:
                starts = np.array([span.start for span in steps if span.start < len(speed)], int)
                starts = starts[classes[starts] >= (track != "state" and not self.on_logs)]
                anchors[starts] = first_class + classes[starts]
            columns.append(classes)
            first_class += len(names)
        targets = np.stack(columns, 1).astype(np.int16)
        if implied := self.on_logs and bool(model.states) and "state" not in model.offline.classes:
            rows[ALLOWED] = allowed_laterals(targets, model.causal.classes)
        if self.teacher is not None:
            rows[GUESSED] = (targets < 0) & is_log
            if rows[GUESSED][rows["offline"][:, SIGNALS.index("valid")] > 0.5].any():
                guesses = self._guesses(self.teacher, signals, speed if example.from_speed else None)
                targets = np.where(rows[GUESSED], guesses, targets)
        if implied:
            lateral = list(model.causal.classes).index("lateral")
            targets[:, lateral] = without_contradictions(targets[:, lateral], rows[ALLOWED])
        places = np.stack([positions(*runs(column)) for column in targets.T], 1).astype(np.int8)
        if self._splits_cores():
            rows[THROUGH] = np.stack([_through(column) for column in (3 * targets + places).T], 1)
        return rows | {"classes": targets, "positions": places, "speed": speed, ANCHOR: anchors}

    def _labels(self, labels: Sequence[Label], track: str) -> list[Label]:
        own = [label for label in labels if label.track == ("state" if track == "still" else track)]
        if track == "still":
            return [label._replace(label=_RESTING.get(label.label, "")) for label in own]
        if self.on_logs and track != "state":
            return [label if label.label == NONE else widened(label, SHORTEST_EVENT) for label in own]
        return own

    def _guesses(self, teacher: Recognizer, signals: Mapping[str, Tensor], reference: np.ndarray | None) -> np.ndarray:
        """(steps, heads), from the offline chain wherever it has the head.

        Labels from a `reference` speed leave out the close calls. If the teacher did too, the rarer class would lose
        them all, so it then answers everywhere. It looks with and without that speed, since each suits other vehicles.
        """
        heads = self.model.causal.classes
        least_chance, leans = (SURE, None) if reference is None else (0, CLOSE_CALL_LEANS)
        guesses, left = np.full((signals["causal"].shape[1], len(heads)), UNLABELLED, np.int16), set(self.taught)
        for mode in reversed(MODES):
            chain = getattr(teacher, mode)
            if left.isdisjoint(chain.classes):
                continue
            views = [signals[mode], *([] if reference is None else [with_reference_shown(signals[mode], reference)])]
            scores = chain(torch.cat(views).cpu(), Memory(), leans)[0]
            for track in left & scores.keys():
                chance, guess = scores[track].classes[:, chain.delay(track) :].mean(0).max(-1)
                renumbered = np.array([heads[track].index(name) for name in chain.classes[track]])
                sure = np.where(chance.numpy() > least_chance, renumbered[guess.numpy()], UNLABELLED)
                guesses[: len(sure), list(heads).index(track)] = sure
            left -= scores.keys()
        return guesses


def _through(column: np.ndarray) -> np.ndarray:
    """How far the middle of each step is through its run of equal values, from 0 to 1."""
    starts, ends = runs(column)
    lengths = ends - starts
    return ((np.arange(len(column)) - starts.repeat(lengths) + 0.5) / lengths.repeat(lengths)).astype(np.float32)
