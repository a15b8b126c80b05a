"""`imunet fit` on drives that a comparison chooses, leaving nothing behind but the model."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jsonargparse import ArgumentError
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import Checkpoint, DeviceStatsMonitor, LearningRateMonitor, ProgressBar

from imunet.errors import InputError
from imunet.models.base import Model
from imunet.models.files import read_model
from imunet.train.config import Run, flattened
from imunet.train.console import lightning_output
from imunet.train.data.examples import DriveSource, LabelledLog, own_logs
from imunet.train.data.module import LOG_SETTINGS
from imunet.train.data.simulated import simulated_drives
from imunet.train.task import Task

# A fold must leave the logs and checkpoints of the config's own runs alone.
_TRAINER = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
_ONE_PROCESS = {"devices": 1, "num_nodes": 1, "strategy": "auto"}
_WRITERS = (Checkpoint, DeviceStatsMonitor, LearningRateMonitor, ProgressBar)
_OF_THE_FOLD = {
    "model.output",
    "model.results",
    "ckpt_path",
    *(f"data.{name}" for name in (*LOG_SETTINGS, "simulated_hours", "cache")),
    *(f"trainer.{name}" for name in (*_TRAINER, *_ONE_PROCESS)),
}


class _FoldRun(Run):
    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        given = self.config_init.trainer.callbacks or []
        kept = [one for one in (given if isinstance(given, list) else [given]) if not isinstance(one, _WRITERS)]
        self.save_config_callback = None
        return super().instantiate_trainer(**kwargs, **_TRAINER, **_ONE_PROCESS, callbacks=kept)


class TrainingConfig:
    """A config for `imunet fit`, to train on drives of the caller's. It is checked at once.

    `changes` are named as on the command line, and may include `seed_everything`.
    """

    def __init__(self, config: str | Path, changes: Mapping[str, Any] | None = None) -> None:
        self.config, changes = config, changes or {}
        for name, _ in flattened(changes):
            if ".".join(name.split(".")[:2]) in _OF_THE_FOLD:
                raise InputError(f"{name} would have no effect, since the comparison sets that for each fold")
        texts = {name: value if isinstance(value, str) else json.dumps(value) for name, value in changes.items()}
        self._arguments = [f"--config={config}", *(f"--{name}={text}" for name, text in texts.items())]
        self.seed = self.task().seed

    def _run(self) -> Run:
        try:
            with lightning_output(quiet=True):
                return _FoldRun(self._arguments, exit_on_error=False)
        except ArgumentError as error:
            raise InputError(f"{self.config}: {error}") from error

    def task(self) -> Task:
        """A fresh task, not yet set up."""
        return self._run().model

    def fit(self, drives: Sequence[DriveSource], output: Path, cache: Path) -> Model:
        """Train on `drives`, in place of the config's own. The model is also saved as `output`."""
        run = self.prepared(drives, cache)
        run.model.output = str(output)
        with lightning_output(quiet=True):
            run.trainer.fit(run.model, run.datamodule)
        return read_model(output)

    def prepared(self, drives: Sequence[DriveSource], cache: Path) -> Run:
        """A fresh run on `drives`, with its shards in `cache`, that has not begun."""
        if not drives:
            raise InputError("there is nothing to train on; set data.train_hours")
        run = self._run()
        data = run.datamodule
        data.cache = cache
        with lightning_output(quiet=True):
            # Validation comes from the fold's own training logs, or from fresh simulation; never from its test.
            if logs := own_logs(drives):
                train, val = data.set_aside(logs)
                simulated = [drive for drive in drives if not isinstance(drive, LabelledLog)]
                data.drives = {"train": [*train, *simulated], "val": val}
            else:
                held_out = simulated_drives(data.held_out_hours, (data.seed, 1), data.scenario)
                data.drives = {"train": drives, "val": held_out}
        return run
