"""What a user would build instead: an everyday classifier in the place of each of the default model's SVMs."""

import math
from collections.abc import Mapping
from copy import deepcopy
from typing import Any, Literal

import torch
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from torch import Tensor

from imunet.compare.classifiers import make_classifier
from imunet.errors import InputError
from imunet.models.recognizer.model import Recognizer
from imunet.nn.memory import Memory
from imunet.nn.scorers import Scorer
from imunet.nn.signals import Signals
from imunet.train.data.module import DriveData
from imunet.train.data.shards import Crops
from imunet.train.recognizer.classic import fit_head
from imunet.train.recognizer.task import CLASSIC_BATCH_SIZE, CLASSIC_BATCHES, RecognizerTask
from imunet.train.task import Batch

LEAST_CHANCE = 1e-6  # so that one sure step cannot forbid a path
# Rare phases need the penalty. Early stopping would validate on the neighbours of its own rows.
STEP_SETTINGS: dict[str, dict[str, Any]] = {"gradient_boosting": {"l2_regularization": 1.0, "early_stopping": False}}


class ClassifierScorer(Scorer):
    """A scikit-learn `classifier` as a head's scorer. It has no gradients, and no file can hold it."""

    def __init__(self, phases: int, classifier: Pipeline) -> None:
        super().__init__()
        self.classifier, self.fitted = clone(classifier), False
        self.factor, self.shift = 1.0, torch.zeros(phases)

    def fit(self, x: Tensor, y: Tensor, few_labels: bool = False) -> None:
        try:
            self.classifier.fit(x.numpy(), y.numpy())
        except ValueError as error:  # scikit-learn checks its settings only now
            raise InputError(" ".join(str(error).split())) from error
        self.fitted = True

    def rescale(self, factor: float, shift: Tensor | float = 0.0) -> None:
        self.factor, self.shift = factor * self.factor, factor * self.shift + shift

    def forward(self, features: Tensor) -> Tensor:
        x, classifier = features.flatten(0, -2).numpy(), self.classifier
        chances = features.new_zeros(len(x), len(self.shift))
        if self.fitted:
            seen = classifier.classes_
            soft = hasattr(classifier, "predict_proba")
            found = classifier.predict_proba(x) if soft else classifier.predict(x)[:, None] == seen
            chances[:, seen] = torch.from_numpy(found).to(chances)
        return (self.factor * (chances + LEAST_CHANCE).log() + self.shift).unflatten(0, features.shape[:-1])


class Baseline:
    """A classifier by `name`, with its `settings` and `seed`, and the `rows` that it is fitted on, as in `Entry`."""

    def __init__(
        self, name: str, settings: Mapping[str, Any], rows: int | Literal["all", "classic"], seed: int
    ) -> None:
        self.classifier = make_classifier(name, seed, **STEP_SETTINGS.get(name, {}) | dict(settings))
        self.rows, self.seed = rows, seed

    @torch.no_grad()
    def fit(self, source: Recognizer, task: RecognizerTask, data: DriveData, causal: bool) -> Recognizer:
        """A copy of `source` with the classifier as every scorer of one mode, fitted on what `task` makes of `data`.

        Each gets the classic fit's priors and HMM. The front end, the Kalman filter and the features stay as they are.
        """
        model, mode = deepcopy(source), "causal" if causal else "offline"
        chain, crops = getattr(model, mode), data.crops(task, "train")
        if self.rows == "classic":
            batches, rows = list(task.batches(crops, CLASSIC_BATCHES, CLASSIC_BATCH_SIZE)), None
        else:
            batches, rows = _whole_shards(crops), math.inf if self.rows == "all" else self.rows

        def fit(track: str, inputs: list[Signals]) -> None:
            head, phases = chain.head(track), [task.targets(batch, mode, track)[1] for batch in batches]
            if all((part < 0).all() for part in phases):
                raise InputError(f"a classifier needs labels for every track of {source.name}, and {track!r} has none")
            head.scorer = ClassifierScorer(head.hmm.num_states, self.classifier)
            features = (head.features(signals, Memory()) for signals in inputs)
            with torch.random.fork_rng(devices=[]):
                torch.manual_seed(self.seed)
                fit_head(head, zip(features, phases, strict=True), rows=rows)

        sensed = [chain.sensed(batch[mode]) for batch in batches]
        fit("still", sensed)
        still = [chain.head("still")(part, Memory()).classes[..., 1] for part in sensed]
        filtered = [chain.filtered(*part, Memory()) for part in zip(sensed, still, strict=True)]
        for track in list(chain.classes)[1:]:
            fit(track, filtered)
        return model


def _whole_shards(crops: Crops) -> list[Batch]:
    """Every step once, with no edges of crops to lose any."""
    lengths = {shard: Crops([shard], 1, 1).rows for shard in crops.shards}
    items = (Crops([shard], length, length)[0] for shard, length in lengths.items())
    return [{name: column[None] for name, column in item.items()} for item in items]
