"""What a user would build instead: an everyday classifier on the default model's own features."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from torch import Tensor

from imunet.errors import InputError
from imunet.models.base import Finder
from imunet.models.recognizer.model import Recognizer
from imunet.nn.memory import Memory
from imunet.nn.signals import Signals
from imunet.nn.track_head import TrackHead
from imunet.train.data.examples import DriveSource
from imunet.train.data.module import DriveData
from imunet.train.recognizer.task import RecognizerTask


@torch.no_grad()
def with_classifier(
    source: Finder, classifier: Pipeline, drives: Sequence[DriveSource], causal: bool, rows: int
) -> Finder:
    """`source` with a classifier, fitted on about `rows` steps of `drives`, in place of each SVM and HMM of one mode.

    The alignment, the trained Kalman filter, the features and the joining of steps into events stay as they are.
    """
    if not isinstance(source, Recognizer):
        raise InputError(f"a classifier needs the features of the default kind of model, which {source.name} lacks")
    if not drives:
        raise InputError("there is nothing to train on; set data.train_hours")
    mode, task = "causal" if causal else "offline", RecognizerTask()
    settings: dict[str, Any] = source.config | {"hmm": False}
    model = Recognizer(**settings).eval()
    task.adopt(DriveData(), model)
    chain = getattr(model, mode)
    chain.motion.load_state_dict(getattr(source, mode).motion.state_dict())
    batches = [
        {name: torch.tensor(column)[None] for name, column in task.prepare(drive.load()).items()} for drive in drives
    ]

    def fit(track: str, inputs: Sequence[Signals]) -> None:
        head, phases = chain.head(track), [task.targets(batch, mode, track)[1] for batch in batches]
        labelled = sum(int((part >= 0).sum()) for part in phases)
        if not labelled:
            raise InputError(f"a classifier needs labels for every track of {source.name}, and {track!r} has none")
        generator, share = torch.Generator().manual_seed(0), rows / labelled / (1 + head.mirrored)
        kept = [(part >= 0) & (torch.rand(part.shape, generator=generator) < share) for part in phases]
        x = torch.cat([head.features(signals, Memory())[keep] for signals, keep in zip(inputs, kept, strict=True)])
        y = torch.cat([part[keep] for part, keep in zip(phases, kept, strict=True)])
        if head.mirrored:
            x, y = torch.cat([x, x * head.signs]), torch.cat([y, head.twins[y]])
        head.score = partial(_scores, head, clone(classifier).fit(x.numpy(), head.membership.argmax(1)[y].numpy()))

    sensed = [chain.sensed(batch[mode]) for batch in batches]
    fit("still", sensed)
    filtered = [chain.filtered(part, chain.head("still")(part, Memory()).classes[..., 1], Memory()) for part in sensed]
    for track in list(chain.classes)[1:]:
        fit(track, filtered)
    return model


def _scores(head: TrackHead, classifier: Any, features: Tensor) -> Tensor:
    """Log probabilities (..., phases), with each class's shared evenly among its phases."""
    x, seen = features.flatten(0, -2).numpy(), classifier.classes_
    probs = (
        classifier.predict_proba(x) if hasattr(classifier, "predict_proba") else classifier.predict(x)[:, None] == seen
    )
    spread = (head.membership / head.membership.sum(0))[:, seen].T
    return (
        (torch.tensor(probs[:, : len(seen)], dtype=spread.dtype) @ spread + 1e-12)
        .log()
        .unflatten(0, features.shape[:-1])
    )
