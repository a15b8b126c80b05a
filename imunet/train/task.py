"""What a model's training must provide, and the steps that Lightning takes with it."""

import json
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule
from lightning.pytorch.utilities import rank_zero_info
from torch import Tensor, nn
from torch.utils.data import DataLoader, RandomSampler

from imunet.errors import InputError
from imunet.models.base import Model
from imunet.models.files import read_model
from imunet.models.stored import describe
from imunet.train.callbacks import Figures, ModelChoice, StepLosses
from imunet.train.checkpoints import OURS
from imunet.train.data.cache import prune_shards
from imunet.train.data.examples import Example
from imunet.train.data.fingerprints import source_digest, weights_digest
from imunet.train.data.module import DriveData, Split
from imunet.train.data.shards import Crops, PreparedRows
from imunet.train.optimization import Optimization, Progress
from imunet.train.predicting import Prediction
from imunet.train.ranks import gathered

Batch = dict[str, Tensor]
SHIPPED = "default"
_SPLITS: dict[str, tuple[Split, ...]] = {"fit": ("train", "val"), "validate": ("val",), "test": ("test",)}


class Task(LightningModule, ABC):
    """The base of every model's training.

    Args:
        output: the model file that `fit` writes, and that `validate`, `test` and `predict` read.
        start_from: a model file to go on from, or `default` for the shipped model.
        learning_rate: of every weight, at the schedule's peak.
        results: the folder that `predict` writes to.
    """

    model: Any
    crop: int  # rows in one training item
    balance_on_logs = 0.0  # `DriveData`'s `balance`, where the user gives logs and does not set it
    finds_events = True  # the model is scored on whole states and events; otherwise by `scores` alone
    uses_front_end = True  # `prepare` runs the weights of `model.front_end`

    def __init__(
        self,
        output: str = "runs/model.safetensors",
        start_from: str | None = None,
        learning_rate: float = 0.012,
        results: str = "runs/results",
    ) -> None:
        super().__init__()
        if not 0 < learning_rate < math.inf:
            raise InputError(f"learning_rate must be above 0, not {learning_rate}")
        self.output, self.start_from, self.learning_rate, self.results = output, start_from, learning_rate, results
        self.resuming = False  # a checkpoint is about to replace the weights
        self.resumed_config: dict[str, Any] | None = None  # of its model, which today's defaults may not give
        self.fingerprint = ""  # of the run's settings and data
        self.prediction = Prediction(results)
        self.seed = 0  # of the first weights and the classic fit; a config's `seed_everything`
        self.optimization = Optimization()
        self.own_scores: dict[str, float] = {}  # what `scores` last gave
        self._unscheduled = Progress()  # what a checkpoint did under another optimiser or schedule
        self._problem = ""

    @abstractmethod
    def build(self, data: DriveData, start: Model | None) -> None:
        """Set `self.model`, with its final shapes, for the classes in `data` and from `start` as far as that fits."""

    @abstractmethod
    def adopt(self, data: DriveData, model: Model) -> None:
        """Set `self.model` to a trained one, in order to score or run it."""

    @abstractmethod
    def prepare(self, example: Example) -> PreparedRows:
        """The rows to train on. They may depend on `recipe()`, but on no weight that training changes."""

    @abstractmethod
    def initialize(self, crops: Crops) -> None:
        """The classic fit, in bounded memory."""

    @abstractmethod
    def loss(self, batch: Batch, stage: str) -> Tensor:
        """The loss of (batch, crop, ...) columns. `stage` is `train`, `val` or `test`, and prefixes what it logs.

        A mean over labelled steps should divide by `ranks.mean_counts`, for DDP to give one process's gradient.
        """

    def recipe(self) -> str:
        """The settings that prepared rows depend on. The drives, the code and the front end are seen to already."""
        return json.dumps(self.model.config)

    def background_tracks(self) -> list[str]:
        """The tracks whose unlabelled time is free of events, so that an event found there is false."""
        return []

    def scores(self) -> dict[str, float]:
        """Figures of the task's own, for the validation or test pass that has just ended."""
        return {}

    def shape_for(self, given: Mapping[str, Any], source: Model | None) -> dict[str, Any]:
        """A model's settings: the `source`'s, or else those `given` that are not `None`. The two may not differ."""
        chosen = {name: value for name, value in given.items() if value is not None}
        if source is None:
            return chosen
        for name, value in chosen.items():
            if json.loads(json.dumps(value)) != json.loads(json.dumps(source.config[name])):
                raise InputError(
                    f"model.{name} is {value}, but the model {source.name} has {source.config[name]}; "
                    "leave the setting out, or train afresh with model.start_from null"
                )
        return {name: source.config[name] for name in given}

    def batches(self, crops: Crops, count: int, size: int) -> Iterator[Batch]:
        """Up to `count` random batches, the same ones for the same seed."""
        generator = torch.Generator().manual_seed(self.seed)
        sampler = RandomSampler(crops, num_samples=min(count * size, len(crops)), generator=generator)
        return iter(DataLoader(crops, size, sampler=sampler, generator=generator))

    @cached_property
    def shard_key(self) -> str:
        """Everything besides the drives that prepared rows depend on. It is fixed at its first use."""
        tasks = [made for made in type(self).__mro__ if issubclass(made, Task)]
        front_end = getattr(self.model, "front_end", None) if self.uses_front_end else None
        parts = [type(part) for part in front_end.modules()] if front_end is not None else []
        code = source_digest([*tasks, *(made for made in parts if not made.__module__.startswith("torch."))])
        weights = "" if front_end is None else weights_digest(front_end)
        return repr([type(self).__name__, self.recipe(), code, weights])

    @contextmanager
    def _seeded(self) -> Iterator[None]:
        """Whatever drew random numbers before, such as preparing shards, must not change the model."""
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(self.seed)
            yield

    @property
    def data(self) -> DriveData:
        return self.trainer.datamodule  # type: ignore[attr-defined]

    def starting_model(self) -> Model | None:
        return None if self.start_from is None else read_model(None if self.start_from == SHIPPED else self.start_from)

    def assemble(self, data: DriveData, stage: str) -> None:
        """Make `self.model`, once. This is quick, and finds most mistakes in the settings and labels."""
        if hasattr(self, "model"):
            return
        building = stage == "fit" or self.resuming
        if stage == "fit":
            _check_output(Path(self.output))
        elif not (building or Path(self.output).is_file()):
            raise InputError(f"{self.output}: no such model file; run `imunet fit` first, or set model.output")
        if stage == "predict":
            self.prediction.check(data)
        source: Any = self.starting_model() if building else read_model(self.output)
        if source is not None:
            tracks = {"state": source.config.get("states", ()), **source.config.get("events", {})}
            data.homes = {name: track for track, names in tracks.items() for name in names}
        with self._seeded():
            (self.build if building else self.adopt)(data, source)

    def prepare_data(self) -> None:
        """The long work. One process on each node does it, and Lightning lets the others wait without a time limit."""
        trainer: Any = self.trainer
        stage = trainer.state.fn.value
        try:
            self.assemble(self.data, stage)
            self.data.write(self, _SPLITS.get(stage, ()), trainer.node_rank / trainer.num_nodes)
            prune_shards(self.data.cache)
            if stage == "fit" and not self.resuming and trainer.is_global_zero:
                rank_zero_info("Fitting the classic starting point")
                with torch.no_grad(), self._seeded():
                    self.initialize(self.data.crops(self.train(), "train"))
        except (InputError, OSError) as error:
            self._problem = str(error)

    def setup(self, stage: str) -> None:
        """Shapes must be final before DDP wraps the model, which then copies rank 0's weights to the others."""
        if problem := next(filter(None, gathered(self._problem)), None):
            # Rank 0 says it once, and fails the run. If another rank failed, Lightning would kill rank 0 first.
            raise InputError(problem) if self.trainer.is_global_zero else SystemExit(0)
        self.assemble(self.data, stage)
        self.model.train()

    def training_step(self, batch: Batch) -> Tensor:
        return self._logged_loss(batch, "train")

    def validation_step(self, batch: Batch) -> None:
        self._logged_loss(batch, "val")

    def test_step(self, batch: Batch) -> None:
        self._logged_loss(batch, "test")

    def _logged_loss(self, batch: Batch, stage: str) -> Tensor:
        """The epoch's mean, which is summed on the device. `StepLosses` logs the steps."""
        loss, size = self.loss(batch, stage), len(next(iter(batch.values())))
        self.log(f"{stage}_loss", loss, on_step=False, on_epoch=True, sync_dist=True, batch_size=size)
        return loss

    def predict_step(self, logs: list[str]) -> None:
        self.prediction.step(logs, self.model, self.data)

    def on_predict_end(self) -> None:
        self.prediction.finish(self.data, self.trainer.is_global_zero)

    def configure_callbacks(self) -> list[Callback]:
        return [StepLosses(), Figures(), ModelChoice()]

    def trainable(self) -> list[nn.Parameter]:
        return [parameter for parameter in self.parameters() if parameter.requires_grad]

    def configure_optimizers(self) -> Any:
        steps = self.trainer.estimated_stepping_batches
        endless = self.trainer.max_epochs == -1 and self.trainer.max_steps == -1
        return self.optimization.configure(
            self.trainable(), self.learning_rate, math.inf if endless else steps, self._unscheduled
        )

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        ours = checkpoint.setdefault(OURS, {})
        ours.update(fingerprint=self.fingerprint, model=self._description(), optimization=self._optimization())

    def check_checkpoint(self, checkpoint: Mapping[str, Any], path: Any) -> None:
        if checkpoint[OURS]["model"] != self._description():
            raise InputError(f"{path} holds other classes or sizes than this config and its labels give")

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Lightning would put the checkpoint's learning rate and patience in place of this run's."""
        trainer = self.trainer
        self.check_checkpoint(checkpoint, trainer.ckpt_path)
        self.data.first_epoch = checkpoint["epoch"] + 1
        if trainer.state.fn == "fit" and checkpoint[OURS].get("optimization") != self._optimization():
            rank_zero_info("The optimiser's settings are not the checkpoint's, so its state starts afresh.")
            checkpoint.update(optimizer_states=[], lr_schedulers=[])
            self._unscheduled = Progress(checkpoint["global_step"], self.data.first_epoch)
        for stopper in trainer.early_stopping_callbacks:
            checkpoint.get("callbacks", {}).get(stopper.state_key, {}).update(patience=stopper.patience)

    def _description(self) -> str:
        return describe(self.model)

    def _optimization(self) -> str:
        names = [name for name, parameter in self.named_parameters() if parameter.requires_grad]
        return repr([self.optimization, self.learning_rate, names])


def _check_output(output: Path) -> None:
    """Fail before the work, not after it."""
    nearest = next(folder for folder in output.absolute().parents if folder.exists())
    if output.is_dir() or output.suffix.lower() == ".onnx":
        raise InputError(f"model.output must name a .safetensors file, not {output}")
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise InputError(f"model.output: cannot write in {nearest}")
