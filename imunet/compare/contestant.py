"""How an entry becomes a model for each seed and fold."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from imunet.compare.baseline import Baseline
from imunet.compare.entries import Entry
from imunet.errors import InputError
from imunet.models.base import Finder
from imunet.models.recognizer.model import Recognizer
from imunet.recognition import load_model
from imunet.train.console import lightning_output
from imunet.train.data.examples import DriveSource
from imunet.train.data.module import DriveData
from imunet.train.folds import TrainingConfig
from imunet.train.recognizer.task import RecognizerTask
from imunet.train.task import SHIPPED

SEED = "seed_everything"


@dataclass
class Workshop:
    """One fold's training drives, and the models that have been trained on them, by their settings."""

    drives: Sequence[DriveSource]
    cache: Path  # of shards
    trained: dict[str, Finder] = field(default_factory=dict)


class Contestant:
    """An entry at one seed. Its files are read at once, so that a mistake in any shows before the first is trained."""

    def __init__(self, entry: Entry, seed: int | None = None) -> None:
        self.entry, self.seed = entry, seed
        self.source: TrainingConfig | Finder
        if entry.config:
            if seed is not None and SEED in entry.changes:
                raise InputError(f"{SEED} is set both here and by `seeds`")
            self.source = TrainingConfig(entry.config, entry.changes | ({} if seed is None else {SEED: seed}))
        else:
            self.source = load_model(None if entry.file == SHIPPED else entry.file)
        self.baseline = None
        if entry.classifier:
            made = self.source.task() if isinstance(self.source, TrainingConfig) else self.source
            if not isinstance(made, Recognizer | RecognizerTask):
                raise InputError("a classifier needs the features of the default kind of model, and no exported file")
            seed = self.source.seed if isinstance(self.source, TrainingConfig) else seed or 0
            self.baseline = Baseline(entry.classifier, entry.settings, entry.rows, seed)

    def finder(self, workshop: Workshop, output: Path) -> Finder:
        """The model for a fold. Entries with the same training, such as its two modes, share it."""
        entry, finder, drives = self.entry, self.source, workshop.drives
        if entry.trained and not drives:
            raise InputError("there is nothing to train on; set data.train_hours")
        if isinstance(finder, TrainingConfig):
            key = repr((entry.config, sorted(entry.changes.items()), self.seed))
            finder = workshop.trained[key] = workshop.trained.get(key) or finder.fit(drives, output, workshop.cache)
        if self.baseline and isinstance(finder, Recognizer):
            with lightning_output(quiet=True):
                return self.baseline.fit(finder, *self._training_of(finder, workshop), entry.causal)
        return finder

    def _training_of(self, model: Recognizer, workshop: Workshop) -> tuple[Any, DriveData]:
        """The task and the data that `model` was trained by, or for a file the usual ones."""
        if isinstance(self.source, TrainingConfig):
            run = self.source.prepared(workshop.drives, workshop.cache)
            run.model.assemble(run.datamodule, "fit")
            return run.model, run.datamodule
        task, data = RecognizerTask(), DriveData(cache=str(workshop.cache))
        data.drives = {"train": workshop.drives}
        task.adopt(data, model)
        return task, data
