"""Drives, prepared once for all of the states paper's experiments."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from imunet.compare import scoring
from imunet.compare.drives import Pool
from imunet.compare.scoring import Tally
from imunet.io import Label
from imunet.models.base import Findings
from imunet.models.feed import Clock
from imunet.models.joining import INVALID, StateJoiner
from imunet.models.stepwise import cover, in_log_time
from imunet.nn.frontend.framing import FRAME_RATE, STEP_SECONDS
from imunet.nn.memory import Memory
from imunet.train.data.module import DriveData
from imunet.train.states_paper import recipe
from imunet.train.states_paper.task import StatesPaperTask
from imunet.train.task import Batch

FILTER_DRIVES = 24


class Features(NamedTuple):
    by_drive: list[Tensor]  # each (1, steps, features)
    delay: int  # steps

    def on_time(self, index: int) -> Tensor:
        """(steps - delay, features), where row i describes step i."""
        return self.by_drive[index][0, self.delay :]


class Bench:
    """Calibrates and filters every drive. The filter's noises come from the first fold's training, without labels."""

    def __init__(self, task: StatesPaperTask, pool: Pool) -> None:
        data = DriveData()
        data.drives = {"train": pool.drives}
        task.build(data, None)
        self.model, self.groups = task.model, pool.groups
        self.batches: list[Batch] = []
        self._truths: list[tuple[list[Label], np.ndarray]] = []
        for drive in pool.drives:
            example = drive.load()
            self.batches.append({name: torch.tensor(column)[None] for name, column in task.prepare(example).items()})
            self._truths.append((example.labels, example.recording.time))
        labelled = [int((batch["classes"] >= 0).sum()) for batch in self.batches]
        self.labelled_seconds = sum(labelled) * STEP_SECONDS
        self.shown = int(max(pool.folds[0].test, key=labelled.__getitem__))  # the drive that the plots follow
        recipe.fit_filter(self.model, [self.batches[index] for index in pool.folds[0].train[:FILTER_DRIVES]])
        self._statistics = [self.model.describe(batch["signals"], Memory()) for batch in self.batches]

    def window_features(self, filtered: bool = True) -> Features:
        """The window statistics at each step."""
        model, statistics = self.model, self._statistics
        if not filtered:
            frames = [batch["signals"].flatten(1, 2) for batch in self.batches]
            statistics = [model.statistics(raw, raw[..., 3:] / FRAME_RATE, Memory()) for raw in frames]
        return Features([rows[:, model.per_step - 1 :: model.per_step] for rows in statistics], model.statistics_delay)

    def path_features(self, train: np.ndarray, seed: int) -> Features:
        """Fit the HMM on the drives in `train`, and give the statistics of its path through every drive."""
        recipe.fit_hmm(self.model, [self._statistics[i] for i in train], [self.batches[i] for i in train], seed)
        pairs = zip(self._statistics, self.batches, strict=True)
        features = [recipe.decoded_features(self.model, rows, batch["valid"]) for rows, batch in pairs]
        return Features(features, self.model.layout(causal=False).state_delay)

    def samples(self, features: Features, drives: np.ndarray) -> recipe.Samples:
        """The labelled steps of some drives. A search over them keeps each group whole."""
        numbers = np.unique(self.groups, return_inverse=True)[1].tolist()
        batches = [self.batches[i] | {"drive": torch.full_like(self.batches[i]["drive"], numbers[i])} for i in drives]
        return recipe.labelled_samples([features.by_drive[index] for index in drives], batches, features.delay)

    def tally(self, index: int, classes: np.ndarray) -> Tally:
        """Score a drive's `classes` (steps,) just as a model's findings are."""
        (labels, time), states, clock = self._truths[index], self.model.states, Clock()
        clock.steps(time)
        valid, joiner = self.batches[index]["valid"][0, : len(classes)].numpy(), StateJoiner(states)
        spans = joiner.add(np.where(valid > 0.5, classes, INVALID), np.eye(len(states))[classes]) + joiner.current()
        return scoring.tally(Findings(cover(in_log_time(spans, clock), time), None), labels, time)

    def by_group(self, tallies: Mapping[int, Tally]) -> list[Tally]:
        """Tallies by drive, summed within each group."""
        groups = defaultdict(list)
        for index, tally in tallies.items():
            groups[self.groups[index]].append(tally)
        return [scoring.total(group) for group in groups.values()]
