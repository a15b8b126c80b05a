"""`imunet fit` on one fold's drives."""

import json
import logging
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jsonargparse import ArgumentError, ArgumentParser, Namespace
from lightning.pytorch import Trainer, seed_everything
from lightning.pytorch.utilities.warnings import PossibleUserWarning

from imunet.compare.config import read_yaml
from imunet.errors import InputError
from imunet.models.base import Model
from imunet.models.files import read_model
from imunet.train.data.examples import DriveSource, LabelledLog
from imunet.train.data.module import DriveData
from imunet.train.data.simulated import simulated_drives
from imunet.train.task import Task

# A fold must leave the logs and checkpoints of the config's own runs alone.
_QUIET = {"logger": False, "callbacks": None, "enable_checkpointing": False, "enable_progress_bar": False}
_QUIET_TRAINER = _QUIET | {"enable_model_summary": False, "devices": 1, "num_nodes": 1, "strategy": "auto"}


class Training:
    """A config for `imunet fit`, with `changes` named as on its command line. It is checked at once."""

    def __init__(self, config: str, changes: Mapping[str, Any]) -> None:
        self._parser = ArgumentParser(exit_on_error=False)
        self._parser.add_argument("--seed_everything", type=int, default=0)
        self._parser.add_subclass_arguments(Task, "model", required=True)
        self._parser.add_class_arguments(DriveData, "data")
        self._parser.add_class_arguments(Trainer, "trainer")
        options = [
            f"--{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in changes.items()
        ]
        try:
            self._settings: Namespace = self._parser.parse_args(options, self._parser.parse_object(read_yaml(config)))
        except ArgumentError as error:
            raise InputError(f"{config}: {error}") from error
        for name, value in _QUIET_TRAINER.items():
            self._settings[f"trainer.{name}"] = value

    def task(self) -> Task:
        """The config's task, not yet set up."""
        return self._parser.instantiate_classes(Namespace(model=self._settings.model), instantiate_groups=False).model

    def fit(self, drives: Sequence[DriveSource], output: Path, cache: Path) -> Model:
        """Train on `drives`, in place of the config's own. The model is also saved as `output`."""
        if not drives:
            raise InputError("there is nothing to train on; set data.train_hours")
        log = logging.getLogger("lightning.pytorch.utilities.rank_zero")
        level = log.level
        log.setLevel(logging.WARNING)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", PossibleUserWarning)
                warnings.filterwarnings("ignore", category=FutureWarning, module="lightning")
                seed_everything(self._settings.seed_everything, verbose=False)
                made = self._parser.instantiate_classes(self._settings)
                made.model.output, made.data.cache = str(output), cache
                made.data.drives = _splits(made.data, drives)
                made.trainer.fit(made.model, made.data)
        finally:
            log.setLevel(level)
        return read_model(output)


def _splits(data: DriveData, drives: Sequence[DriveSource]) -> dict[str, Sequence[DriveSource]]:
    """Validation comes from the fold's own training logs, or from fresh simulation; never from its test."""
    logs = [drive for drive in drives if isinstance(drive, LabelledLog)]
    if not logs:
        return {"train": drives, "val": simulated_drives(data.held_out_hours, (data.seed, 1), data.scenario)}
    train, val = data.set_aside(logs)
    return {"train": [*train, *(drive for drive in drives if not isinstance(drive, LabelledLog))], "val": val}
