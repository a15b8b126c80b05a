"""What training any model involves: prepare rows, start from a classic fit, descend, and write the model file."""

import json
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.utilities import rank_zero_info
from torch import Tensor
from torch.utils.data import DataLoader, RandomSampler

from imunet.errors import InputError
from imunet.models.base import Model
from imunet.models.files import read_model
from imunet.models.stored import describe
from imunet.train.checkpoints import OURS, replace_model
from imunet.train.data.examples import Example
from imunet.train.data.module import DriveData, Split
from imunet.train.data.shards import Crops, PreparedRows
from imunet.train.optimizer import Soap
from imunet.train.predicting import Prediction
from imunet.train.ranks import gathered

Batch = dict[str, Tensor]
SHIPPED = "default"
WARM_UP_SHARE = 0.04
_SPLITS: dict[str, tuple[Split, ...]] = {"fit": ("train", "val"), "validate": ("val",), "test": ("test",)}


class Task(LightningModule, ABC):
    """The base of every model's training.

    Args:
        output: the model file that `fit` writes, and that `validate`, `test` and `predict` read.
        start_from: a model file to go on from, or `default` for the shipped model.
        learning_rate: the optimiser's, at its peak.
        results: the folder that `predict` writes to.
    """

    model: Any
    crop: int  # rows in one training item
    balance_on_logs = 0.0  # `DriveData`'s `balance`, where the user gives logs and does not set it

    def __init__(
        self,
        output: str = "runs/model.safetensors",
        start_from: str | None = None,
        learning_rate: float = 3e-3,
        results: str = "runs/results",
    ) -> None:
        super().__init__()
        if not 0 < learning_rate < math.inf:
            raise InputError(f"learning_rate must be above 0, not {learning_rate}")
        self.output, self.start_from, self.learning_rate, self.results = output, start_from, learning_rate, results
        self.resuming = False  # a checkpoint is about to replace the weights
        self.fingerprint = ""  # of the run's settings and data
        self.prediction = Prediction(results)
        self._best: dict[str, Any] | None = None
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
        """Everything besides the drives that prepared rows depend on."""
        return json.dumps([version("imunet"), type(self).__name__, self.model.config])

    def scores(self) -> dict[str, float]:
        """Figures of the pass that has just ended, besides those that `loss` logs."""
        return {}

    def describe(self, scores: Mapping[str, float]) -> list[str]:
        """A pass's figures, as lines to print."""
        width = max(map(len, scores))
        return [f"{name:{width}}  {value:.3f}" for name, value in scores.items()]

    def batches(self, crops: Crops, count: int, size: int) -> Iterator[Batch]:
        """Up to `count` random batches, the same ones every time."""
        generator = torch.Generator().manual_seed(0)
        sampler = RandomSampler(crops, num_samples=min(count * size, len(crops)), generator=generator)
        return iter(DataLoader(crops, size, sampler=sampler, generator=generator))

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
        (self.build if building else self.adopt)(data, source)

    def prepare_data(self) -> None:
        """The long work. One process on each node does it, and Lightning lets the others wait without a time limit."""
        trainer: Any = self.trainer
        stage = trainer.state.fn.value
        try:
            self.assemble(self.data, stage)
            self.data.write(self, _SPLITS.get(stage, ()), trainer.node_rank / trainer.num_nodes)
            if stage == "fit" and not self.resuming and trainer.is_global_zero:
                rank_zero_info("Fitting the classic starting point")
                with torch.no_grad():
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
        """Summed on the device and read once an epoch, since reading it at each step would stall a GPU."""
        loss, size = self.loss(batch, stage), len(next(iter(batch.values())))
        self.log(f"{stage}_loss", loss, on_step=False, on_epoch=True, sync_dist=True, batch_size=size)
        return loss

    def predict_step(self, logs: list[str]) -> None:
        self.prediction.step(logs, self.model, self.data)

    def on_predict_end(self) -> None:
        self.prediction.finish(self.data, self.trainer.is_global_zero)

    def configure_optimizers(self) -> Any:
        optimizer = Soap(self.parameter_groups(), self.learning_rate)
        total = max(self.trainer.estimated_stepping_batches, 1)
        if math.isinf(total):
            raise InputError("the learning rate's schedule needs an end; set trainer.max_epochs or trainer.max_steps")

        def share(step: int) -> float:
            return min((step + 1) / (WARM_UP_SHARE * total), 1) * math.cos(math.pi / 2 * min(step / total, 1)) ** 2

        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, share)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [{"params": [parameter for parameter in self.parameters() if parameter.requires_grad]}]

    def _all_scores(self, stage: str) -> dict[str, float]:
        own = self.scores()
        for name, value in own.items():
            self.log(f"{stage}/{name}", value, sync_dist=True)
        logged = {name: value for name, value in self.trainer.callback_metrics.items() if name.startswith(stage)}
        return {name[len(stage) + 1 :]: float(value) for name, value in logged.items()} | own

    def on_validation_epoch_end(self) -> None:
        """Keep the weights that validate best. A sanity check over all the data enters the start, as epoch 0."""
        scores, epoch = self._all_scores("val"), 0 if self.trainer.sanity_checking else self.current_epoch + 1
        if self.trainer.state.fn != "fit":
            rank_zero_info("\n".join(self.describe(scores)))
        elif epoch or (math.isinf(self.trainer.num_sanity_val_steps) and not self.resuming):
            if better := scores["loss"] < (self._best["scores"]["loss"] if self._best else math.inf):
                weights = {name: value.detach().cpu().clone() for name, value in self.model.state_dict().items()}
                self._best = {"epoch": epoch, "scores": scores, "weights": weights}
            rank_zero_info(f"Epoch {epoch}: validation loss {scores['loss']:.4f}{', the best so far' * better}")

    def on_test_epoch_end(self) -> None:
        rank_zero_info("\n".join(self.describe(self._all_scores("test"))))

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint[OURS] = {"best": self._best, "fingerprint": self.fingerprint, "model": self._description()}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if checkpoint[OURS]["model"] != self._description():
            raise InputError(
                f"{self.trainer.ckpt_path} holds other classes or sizes than this config and its labels give"
            )
        self._best = checkpoint[OURS]["best"]
        self.data.first_epoch = checkpoint["epoch"] + 1

    def _description(self) -> str:
        return describe(self.model)

    def on_fit_end(self) -> None:
        if self._best is not None:
            self.model.load_state_dict(self._best["weights"])
        if not all(parameter.isfinite().all() for parameter in self.model.parameters()):
            raise InputError("training diverged, and no model was written; lower the learning rate")
        if self.trainer.is_global_zero:
            if self._best is not None:
                early = "Stopped early. " * self.trainer.should_stop
                heading = f"{early}Keeping epoch {self._best['epoch']}, which scores as follows in validation."
                rank_zero_info("\n".join([heading, *self.describe(self._best["scores"])]))
            replace_model(self.model, Path(self.output))
            rank_zero_info(f"Wrote {self.output}")
        self.trainer.strategy.barrier()


def _check_output(output: Path) -> None:
    """Fail before the work, not after it."""
    nearest = next(folder for folder in output.absolute().parents if folder.exists())
    if output.is_dir() or output.suffix.lower() == ".onnx":
        raise InputError(f"model.output must name a .safetensors file, not {output}")
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise InputError(f"model.output: cannot write in {nearest}")
