"""Training the states paper's pipeline."""

import json
import zlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from lightning.pytorch.utilities import rank_zero_info
from torch import Tensor
from torch.nn.functional import cross_entropy

from imunet.errors import InputError
from imunet.functional import hmm_smooth
from imunet.models.base import Model
from imunet.models.feed import Clock, log_chunks
from imunet.models.states_paper.model import MANOEUVRE_STATES, StatesPaper
from imunet.nn.frontend.evidence import DEGREE
from imunet.nn.frontend.framing import STEP_SECONDS
from imunet.nn.memory import Memory
from imunet.runs import runs
from imunet.train.data.examples import DriveSource, Example, LabelledLog, classes_of
from imunet.train.data.module import DriveData
from imunet.train.data.shards import ANCHOR, Crops, PreparedRows
from imunet.train.data.targets import UNLABELLED, label_steps, positions, step_classes
from imunet.train.ranks import mean_counts
from imunet.train.states_paper import recipe
from imunet.train.task import Batch, Task

TAIL_SECONDS = 20.0  # of gap after each drive: the longest window's reach, and then the path's
BEND_RATE = 1.5 * DEGREE  # where straight driving starts in the hidden state of a left or right bend
CLASSIC_BATCH_SIZE, CLASSIC_HOURS = 16, 8.0
SOFTENING = 0.2  # overlapping windows repeat their evidence, and posteriors that are sure pass no gradient


def hidden_labels(classes: np.ndarray, yaw_rate: np.ndarray, counts: Sequence[int]) -> np.ndarray:
    """The hidden state (steps,) that each labelled step starts Baum–Welch in, for classes with `counts` of them."""
    starts, ends = runs(classes)
    position = positions(starts, ends)
    to_the_right = (np.add.reduceat(yaw_rate * (position == 0), starts) < 0).repeat(ends - starts)
    bend = np.digitize(yaw_rate, [-BEND_RATE, BEND_RATE])
    count = np.array(counts)[classes]
    own = np.where(count == MANOEUVRE_STATES, 3 * to_the_right + position, bend % count)
    return np.where(classes < 0, UNLABELLED, np.cumsum([0, *counts])[classes] + own)


def _states_of(drives: Sequence[DriveSource], known: Sequence[str]) -> list[str]:
    """Event labels are set aside first, since a rare event is no obstacle here."""
    kept = [drive for drive in drives if not isinstance(drive, LabelledLog)]
    for log in drives:
        if isinstance(log, LabelledLog) and (labels := [label for label in log.labels if label.track == "state"]):
            kept.append(replace(log, labels=tuple(labels)))
    return classes_of(kept, known).states if kept else []


class StatesPaperTask(Task):
    """The paper's classic recipe, then gradients through all of it, from the Kalman filter's noises to the SVM.

    Args:
        rate: samples a second of the statistics and the HMM: 5, 10, 25 or 50. If this or one of the next five is
            left out, it is as in `start_from`, or else as in `StatesPaper`.
        windows: seconds in each window of statistics.
        width: dimensions of the codebook.
        symbols: the size of the codebook.
        vectors: the SVM's budget of support vectors.
        lag: seconds by which a stream's Viterbi decides late.
        classic_hours: the most driving that the classic fit holds in memory.
        crop_seconds: the length of one training item.
        learning_rate: of every weight, at the schedule's peak.
    """

    model: StatesPaper

    def __init__(
        self,
        rate: int | None = None,
        windows: Sequence[float] | None = None,
        width: int | None = None,
        symbols: int | None = None,
        vectors: int | None = None,
        lag: float | None = None,
        classic_hours: float = CLASSIC_HOURS,
        crop_seconds: float = 100.0,
        learning_rate: float = 0.005,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        if crop_seconds < 2 * TAIL_SECONDS or classic_hours <= 0:
            raise InputError(f"crop_seconds must be {2 * TAIL_SECONDS:g} or more, and classic_hours above 0")
        self.shape: dict[str, Any] = {"rate": rate, "windows": windows, "width": width, "symbols": symbols}
        self.shape |= {"vectors": vectors, "lag": lag}
        self.crop, self.classic_hours = round(crop_seconds / STEP_SECONDS), classic_hours
        self.inherited = False

    def build(self, data: DriveData, start: Model | None) -> None:
        if start is not None and not isinstance(start, StatesPaper):
            raise InputError(f"{self.start_from} is a {start.kind} model, which this config cannot go on from")
        states = _states_of(data.drives["train"], start.states if start else ())
        if start and states and set(states) <= set(start.states):
            if self.classic_hours != CLASSIC_HOURS:
                raise InputError("model.classic_hours would have no effect, since start_from needs no classic fit")
            self.inherited = True
            return self.adopt(data, start)
        if len(states) < 2:
            raise InputError(f"the states paper needs two states or more, and the label files name {len(states)}")
        if start:
            rank_zero_info(f"{self.start_from} has other states, so only its settings are taken over.")
        self.adopt(data, StatesPaper(states, **self.shape_for(self.shape, start)))

    def adopt(self, data: DriveData, model: Model) -> None:
        if not isinstance(model, StatesPaper):
            raise InputError(f"{self.output} is a {model.kind} model, which this config does not describe")
        if data.unlabelled == "background":
            raise InputError("data.unlabelled would have no effect, since the states paper learns no events")
        self.shape_for(self.shape, model)
        self.model = model

    def recipe(self) -> str:
        return json.dumps(self.model.states)

    @torch.inference_mode()
    def prepare(self, example: Example) -> PreparedRows:
        model, clock = self.model, Clock()
        calibrated = model.calibrate_log(log_chunks(example.recording, clock, TAIL_SECONDS), example.mount)
        signals, valid = calibrated.signals[0].cpu().numpy(), calibrated.valid[0].cpu().numpy()
        labels, yaw_rate = [label for label in example.labels if label.track == "state"], signals[..., 5].mean(1)
        classes = step_classes(labels, label_steps(labels, clock), model.states, yaw_rate, UNLABELLED)
        classes[valid < 0.5] = UNLABELLED
        anchors, (starts, _) = np.full(len(classes), -1, np.int16), runs(classes)
        anchors[starts] = classes[starts]
        return {
            "signals": signals,
            "valid": valid,
            "classes": classes,
            "hidden": hidden_labels(classes, yaw_rate, model.hidden_counts).astype(np.int16),
            "drive": np.full(len(classes), zlib.crc32(example.recording.accel.tobytes()), np.int64),
            ANCHOR: anchors,
        }

    def initialize(self, crops: Crops) -> None:
        if self.inherited:
            return
        model, count = self.model, int(self.classic_hours * 3600 / (self.crop * STEP_SECONDS * CLASSIC_BATCH_SIZE)) + 1
        # Few crops keep their overlap, so that no label falls only where a crop's edge hides it.
        spaced = Crops(crops.shards, self.crop, self.crop)
        batches = list(
            self.batches(spaced if len(spaced) > 2 * CLASSIC_BATCH_SIZE else crops, count, CLASSIC_BATCH_SIZE)
        )
        recipe.fit_filter(model, batches[:2])
        statistics = [model.describe(batch["signals"], Memory()) for batch in batches]
        history = recipe.fit_hmm(model, statistics, batches, self.seed)
        features = [
            recipe.decoded_features(model, x, batch["valid"]) for x, batch in zip(statistics, batches, strict=True)
        ]
        samples = recipe.labelled_samples(features, batches, model.layout(causal=False).state_delay)
        best = recipe.fit_svm(model.svm, samples, self.seed)
        rank_zero_info(
            f"Baum–Welch took {len(history)} passes; the grid gave C={best['C']:g}, gamma={best['gamma']:.2g}"
        )

    def loss(self, batch: Batch, stage: str) -> Tensor:
        model, delay = self.model, self.model.layout(causal=False).state_delay
        states = self._hidden_states(model.describe(batch["signals"], Memory()), batch["valid"])
        logits, classes = (
            model.svm(model.path_features(states, Memory())[:, delay:]),
            batch["classes"][:, :-delay].long(),
        )
        total = cross_entropy(logits.flatten(0, 1), classes.flatten(), ignore_index=UNLABELLED, reduction="sum")
        return total / mean_counts((classes >= 0).sum())

    def _hidden_states(self, statistics: Tensor, valid: Tensor) -> Tensor:
        """Viterbi's path, one-hot. The nearest centre and the best path take their soft forms' gradients."""
        model, hmm = self.model, self.model.hmm
        symbols = model.observe(statistics, valid, Memory())
        path = model.one_hot(hmm.viterbi(symbols).path)
        if not torch.is_grad_enabled():
            return path
        shares = model.codebook.closeness(statistics).softmax(-1) * (symbols >= 0)[..., None]
        scores = hmm.log_likelihoods(symbols) + (shares - shares.detach()) @ model.emissions.logits.log_softmax(1).T
        posteriors = hmm_smooth(SOFTENING * scores, hmm.transition, hmm.initial).probs
        return path + (posteriors - posteriors.detach())
