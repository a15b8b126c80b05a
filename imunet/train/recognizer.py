"""Training the default model."""

from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

import numpy as np
import torch
from lightning.pytorch.utilities import rank_zero_info
from torch import Tensor, nn
from torchmetrics import MetricCollection
from torchmetrics.classification import MulticlassAccuracy, MulticlassF1Score

from imunet.errors import InputError
from imunet.models.base import Model
from imunet.models.feed import Clock, log_chunks, mount_input
from imunet.models.recognizer import EVENT_CLASSES, Chain, Recognizer
from imunet.models.stepwise import tail_seconds
from imunet.nn.alignment import SIGNALS
from imunet.nn.framing import STEP_SECONDS
from imunet.nn.memory import Memory
from imunet.runs import runs
from imunet.simulate.labelling import REST_SPEED
from imunet.train.classic import fit_head
from imunet.train.data import DriveData
from imunet.train.examples import Example, classes_of
from imunet.train.shards import ANCHOR, Crops, Rows
from imunet.train.targets import UNLABELLED, label_steps, positions, step_classes
from imunet.train.task import Batch, Task
from imunet.vocabulary import STATES, TRACKS

MODES = ("causal", "offline")
VALID, KNOWN, YAW = (SIGNALS.index(name) for name in ("valid", "known", "yaw"))
PHASE_WEIGHT, SPEED_WEIGHT = 0.3, 0.02
FAST_RATE = 4  # times the learning rate, for weights whose natural scale is well above 1
CLASSIC_BATCHES, CLASSIC_BATCH_SIZE = 10, 32


def _late(column: Tensor, steps: int, fill: float = UNLABELLED) -> Tensor:
    """(batch, time), lined up with outputs that run `steps` late."""
    return nn.functional.pad(column, (steps, 0), value=fill)[:, : column.shape[1]]


def _surprise(probs: Tensor, targets: Tensor) -> Tensor:
    """Mean negative log probability over the labelled steps, and 0 without any."""
    labelled = targets >= 0
    chosen = probs.gather(-1, targets.clamp(min=0)[..., None])[..., 0]
    return -((chosen + 1e-6).log() * labelled).sum() / labelled.sum().clamp(min=1)


class RecognizerTask(Task):
    """EM, SVM and count fits, then gradients through the whole chain, with posteriors standing in for the path.

    Args:
        width: dimensions of each SVM's input.
        vectors: each SVM's budget of support vectors.
        kalman: `False` leaves the Kalman filter out.
        hmm: `False` leaves the HMMs out.
        crop_seconds: the length of one training item.
    """

    model: Recognizer

    def __init__(
        self,
        width: int = 32,
        vectors: int = 160,
        kalman: bool = True,
        hmm: bool = True,
        crop_seconds: float = 100.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.shape: dict[str, Any] = {"width": width, "vectors": vectors, "kalman": kalman, "hmm": hmm}
        self.crop = round(crop_seconds / STEP_SECONDS)
        self.background: list[str] = []  # tracks whose unlabelled time is `none`
        self.teacher: Recognizer | None = None  # the starting model, where its weights were taken over
        self.inherited: list[str] = []

    def build(self, data: DriveData, start: Model | None) -> None:
        if start is not None and not isinstance(start, Recognizer):
            raise InputError(f"{self.start_from} is a {start.kind} model, which this config cannot go on from")
        known = [*start.states, *(name for names in start.tracks.values() for name in names)] if start else []
        classes = classes_of(data.drives["train"], [*known, "u_turn"] if "left_turn" in known else known)
        # Labels that use only some of the built-in names go to the built-in heads, where those come trained.
        states = list(STATES) if start and set(classes.states) <= set(STATES) == set(start.states) else classes.states
        events = dict(classes.events)
        for track, names in classes.events.items():
            inherits = start is not None and start.config["events"].get(track) == EVENT_CLASSES.get(track)
            built_in = set(TRACKS.get(track, ()))
            if set(names) <= built_in and (inherits or set(EVENT_CLASSES[track]) <= set(names)):
                events[track] = EVENT_CLASSES[track]
        if start and all(start.config["events"].get(track) == names for track, names in events.items()):
            events = start.config["events"]
        elif not classes.states:
            states = []
        if len(states) == 1:
            raise InputError(f"the label files name one state, {states[0]!r}; a model needs two or more")
        shape = {name: start.config[name] for name in self.shape} if start else self.shape
        self.adopt(data, Recognizer(states, events, **shape))
        if start:
            self._inherit(start)
        lacking = [track for track in events if track not in (*classes.with_none, *self.inherited)]
        if lacking and data.unlabelled != "background":
            rank_zero_info(f"No time is labelled `none` on {', '.join(lacking)}, so unlabelled time is background.")
            self.background = lacking

    def _inherit(self, start: Recognizer) -> None:
        for mode in MODES:
            chain, source = getattr(self.model, mode), getattr(start, mode)
            chain.motion.load_state_dict(source.motion.state_dict())
            for track, names in chain.classes.items():
                if source.classes.get(track) == names:
                    chain.head(track).load_state_dict(source.head(track).state_dict())
                    self.inherited.append(track)
        self.__dict__["teacher"] = start  # not a submodule: it is neither trained nor saved

    def adopt(self, data: DriveData, model: Model) -> None:
        if not isinstance(model, Recognizer):
            raise InputError(f"{self.output} is a {model.kind} model, which this config does not describe")
        self.model = model
        self.background = list(model.tracks) if data.unlabelled == "background" else []
        self.metrics = nn.ModuleList()
        for _, chain in self._chains():
            for names in chain.classes.values():
                scores = {"accuracy": MulticlassAccuracy, "f1": MulticlassF1Score}
                averages: dict[str, Any] = {"accuracy": "micro", "f1": "macro"}
                made = {key: score(len(names), average=averages[key], ignore_index=-1) for key, score in scores.items()}
                self.metrics.append(MetricCollection(made, compute_groups=False))  # type: ignore[arg-type]

    def _chains(self) -> list[tuple[str, Chain]]:
        return [(mode, getattr(self.model, mode)) for mode in MODES]

    def recipe(self) -> str:
        taught = self.teacher and sum(float(weight.double().sum()) for weight in self.teacher.state_dict().values())
        return repr([version("imunet"), self.model.causal.classes, self.background, taught])

    @torch.inference_mode()
    def prepare(self, example: Example) -> Rows:
        model, clock, recording = self.model, Clock(), example.recording
        evidence = model.log_evidence(log_chunks(recording, clock, tail_seconds(model.layout(causal=False))))
        mount = torch.from_numpy(mount_input(example.mount))[None].to(model.device)
        signals = {mode: chain.alignment(evidence, mount, Memory()).signals for mode, chain in self._chains()}
        rows = {mode: aligned[0].cpu().numpy() for mode, aligned in signals.items()}
        count = len(rows["offline"])
        speed = np.full(count, np.nan, np.float32)
        if example.true_speed is not None and (measured := np.isfinite(example.true_speed)).any():
            times = clock.log_time(np.arange(count) * STEP_SECONDS)
            speed[:] = np.abs(np.interp(times, recording.time[measured], example.true_speed[measured], np.nan, np.nan))

        columns, anchors, first_class = [], np.full(count, -1, np.int16), 0
        guesses = self._teachers_guesses(signals["causal"])
        for track, names in model.causal.classes.items():
            labels = [label for label in example.labels if label.track == ("state" if track == "still" else track)]
            if track == "still":
                resting = {"stationary": "still"} | dict.fromkeys(STATES[1:], "moving")
                labels = [label._replace(label=resting.get(label.label, "")) for label in labels]
            steps = label_steps(labels, clock)
            fill = 0 if track in self.background else UNLABELLED
            classes = step_classes(labels, steps, names, rows["offline"][:, YAW], fill)
            for span in steps if track != "still" else []:
                if span.start < count and classes[span.start] >= (track != "state"):
                    anchors[span.start] = first_class + classes[span.start]
            if track == "still":
                classes = np.where((classes < 0) & np.isfinite(speed), speed < REST_SPEED, classes)
            columns.append(np.where(classes < 0, guesses.get(track, UNLABELLED), classes))
            first_class += len(names)
        return rows | {
            "classes": np.stack(columns, 1).astype(np.int16),
            "positions": np.stack([positions(*runs(classes)) for classes in columns], 1).astype(np.int8),
            "speed": speed,
            ANCHOR: anchors,
        }

    def _teachers_guesses(self, signals: Tensor) -> dict[str, np.ndarray]:
        """Sparse labels would make an inherited head forget the rest, so it keeps its own sure answers there."""
        if self.teacher is None:
            return {}
        chain, guesses = self.teacher.causal, {}
        for track, scores in chain(signals.cpu(), Memory())[0].items():
            if track in self.inherited:
                chance, guess = scores.classes[0, chain.delay(track) :].max(-1)
                sure = torch.where(chance > 0.9, guess, UNLABELLED).numpy()
                guesses[track] = np.pad(sure, (0, chain.delay(track)), constant_values=UNLABELLED)
        return guesses

    def targets(self, batch: Batch, mode: str, track: str) -> tuple[Tensor, Tensor]:
        """Classes and phases (batch, time), lined up with one head's outputs."""
        chain: Chain = getattr(self.model, mode)
        column, signals = list(self.model.causal.classes).index(track), batch[mode]
        usable = signals[..., KNOWN if chain.needs_forward(track) else VALID] > 0.5
        classes = torch.where(usable, batch["classes"][..., column].long(), UNLABELLED)
        phases = chain.head(track).phase_of(classes, batch["positions"][..., column].long())
        return _late(classes, chain.delay(track)), _late(phases, chain.delay(track))

    def initialize(self, crops: Crops) -> None:
        batches = list(self.batches(crops, CLASSIC_BATCHES, CLASSIC_BATCH_SIZE))
        for mode, chain in self._chains():
            inputs = [chain.sensed(batch[mode]) for batch in batches]
            self._fit_head(mode, "still", batches, inputs)
            still = [chain.head("still")(*rows, Memory()).classes[..., 1] for rows in inputs]
            if self.teacher is None:
                delayed = [
                    chain.with_still(rows, chance, Memory()) for (rows, _), chance in zip(inputs, still, strict=True)
                ]
                chain.motion.fit(delayed)
            inputs = [chain.filtered(rows, chance, Memory()) for (rows, _), chance in zip(inputs, still, strict=True)]
            for track in list(chain.classes)[1:]:
                self._fit_head(mode, track, batches, inputs)

    def _fit_head(self, mode: str, track: str, batches: list[Batch], inputs: list[Any]) -> None:
        head = getattr(self.model, mode).head(track)

        def labelled() -> Iterator[tuple[Tensor, Tensor]]:
            for batch, rows in zip(batches, inputs, strict=True):
                yield head.features(*rows, Memory()), self.targets(batch, mode, track)[1]

        if track not in self.inherited:
            fit_head(head, labelled())

    def loss(self, batch: Batch, stage: str) -> Tensor:
        terms, metrics = [], iter(self.metrics)
        for mode, chain in self._chains():
            scores, rows = chain(batch[mode], Memory())
            for track, score in scores.items():
                classes, phases = self.targets(batch, mode, track)
                surprise = _surprise(score.classes, classes)
                terms += [surprise, PHASE_WEIGHT * _surprise(score.phases, phases)]
                if stage != "train":
                    metric: Any = next(metrics)
                    metric.update(score.classes.argmax(-1), classes)
                    self.log_dict({f"{stage}/{mode}_{track}_{key}": value for key, value in metric.items()})
            speed = _late(batch["speed"], chain.reach.still, float("nan"))
            velocity, known = chain.rows(rows, ("velocity", "known")).unbind(1)
            error = torch.where(speed.isfinite() & (known > 0.5), velocity - speed, 0)
            terms.append(SPEED_WEIGHT * nn.functional.smooth_l1_loss(error, torch.zeros_like(error)))
        return torch.stack(terms).sum()

    def parameter_groups(self) -> list[dict[str, Any]]:
        groups: list[dict[str, Any]] = [{"params": []}, {"params": [], "lr": FAST_RATE * self.learning_rate}]
        for name, parameter in self.model.named_parameters():
            if parameter.requires_grad:
                groups["gate" not in name]["params"].append(parameter)
        return groups
