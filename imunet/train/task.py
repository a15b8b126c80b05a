"""What training any model involves: prepare rows, start from a classic fit, descend, and write the model file."""

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.utilities import rank_zero_info
from torch import Tensor
from torch.utils.data import DataLoader, RandomSampler

from imunet.errors import InputError
from imunet.io.folders import claim_folder
from imunet.io.results import write_result
from imunet.models.base import Model
from imunet.models.files import read_model, save_model
from imunet.recognition import recognize
from imunet.train.data import DriveData
from imunet.train.examples import Example
from imunet.train.optimizer import Soap
from imunet.train.shards import Crops, Rows

Batch = dict[str, Tensor]
SHIPPED = "default"
WARM_UP_SHARE = 0.04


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

    def __init__(
        self,
        output: str = "runs/model.safetensors",
        start_from: str | None = None,
        learning_rate: float = 3e-3,
        results: str = "runs/results",
    ) -> None:
        super().__init__()
        self.output, self.start_from, self.learning_rate, self.results = output, start_from, learning_rate, results
        self.resuming = False  # a checkpoint is about to replace the weights
        self.failed_logs = 0
        self._best: tuple[float, dict[str, Tensor]] | None = None

    @abstractmethod
    def build(self, data: DriveData, start: Model | None) -> None:
        """Set `self.model`, with its final shapes, for the classes in `data` and from `start` as far as that fits."""

    @abstractmethod
    def adopt(self, data: DriveData, model: Model) -> None:
        """Set `self.model` to a trained one, in order to score or run it."""

    @abstractmethod
    def prepare(self, example: Example) -> Rows:
        """The rows to train on. They may depend on `recipe()`, but on no weight that training changes."""

    @abstractmethod
    def initialize(self, crops: Crops) -> None:
        """The classic fit, in bounded memory."""

    @abstractmethod
    def loss(self, batch: Batch, stage: str) -> Tensor:
        """The loss of (batch, crop, ...) columns. `stage` is `train`, `val` or `test`, and prefixes what it logs."""

    def recipe(self) -> str:
        """Everything besides the drives that prepared rows depend on."""
        return json.dumps([version("imunet"), type(self).__name__, self.model.config])

    def batches(self, crops: Crops, count: int, size: int) -> Iterator[Batch]:
        """Up to `count` random batches, the same ones every time."""
        generator = torch.Generator().manual_seed(0)
        sampler = RandomSampler(crops, num_samples=min(count * size, len(crops)), generator=generator)
        return iter(DataLoader(crops, size, sampler=sampler, generator=generator))

    def setup(self, stage: str) -> None:
        """Shapes must be final before DDP wraps the model, which then copies rank 0's weights to the others."""
        data: DriveData = self.trainer.datamodule  # type: ignore[attr-defined]
        if stage != "fit" and not self.resuming:
            if not hasattr(self, "model"):
                self.adopt(data, read_model(self.output))
        else:
            start = (
                None if self.start_from is None else read_model(None if self.start_from == SHIPPED else self.start_from)
            )
            self.build(data, start)
        self.model.train()
        if stage != "predict" and self.trainer.local_rank == 0:
            for split in {"fit": ("train", "val"), "validate": ("val",), "test": ("test",)}[stage]:
                data.crops(self, split)  # type: ignore[arg-type]
        if stage == "fit" and not self.resuming and self.trainer.is_global_zero:
            rank_zero_info("Fitting the classic starting point")
            with torch.no_grad():
                self.initialize(data.crops(self, "train"))
        self.trainer.strategy.barrier()

    def training_step(self, batch: Batch) -> Tensor:
        loss = self.loss(batch, "train")
        self.log("train_loss", loss, prog_bar=True)
        return loss

    def validation_step(self, batch: Batch) -> None:
        self._score(batch, "val")

    def test_step(self, batch: Batch) -> None:
        self._score(batch, "test")

    def _score(self, batch: Batch, stage: str) -> None:
        size = len(next(iter(batch.values())))
        self.log(f"{stage}_loss", self.loss(batch, stage), prog_bar=True, sync_dist=True, batch_size=size)

    def predict_step(self, logs: list[str]) -> None:
        for log in map(Path, logs):
            try:
                result = recognize(log, self.model, self.trainer.datamodule.mount)  # type: ignore[attr-defined]
                write_result(result, claim_folder(Path(self.results), log))
            except (InputError, OSError) as error:
                self.failed_logs += 1
                print(f"{log}: {error}", flush=True)

    def configure_optimizers(self) -> Any:
        optimizer = Soap(self.parameter_groups(), self.learning_rate)
        total = max(self.trainer.estimated_stepping_batches, 1)

        def share(step: int) -> float:
            return min((step + 1) / (WARM_UP_SHARE * total), 1) * math.cos(math.pi / 2 * min(step / total, 1)) ** 2

        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, share)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [{"params": [parameter for parameter in self.parameters() if parameter.requires_grad]}]

    def on_validation_epoch_end(self) -> None:
        """Keep the weights that validate best."""
        if self.trainer.state.fn == "fit" and not self.trainer.sanity_checking:
            loss = float(self.trainer.callback_metrics["val_loss"])
            if math.isfinite(loss) and (self._best is None or loss < self._best[0]):
                self._best = (
                    loss,
                    {name: value.detach().cpu().clone() for name, value in self.model.state_dict().items()},
                )

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["best"] = self._best

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._best = checkpoint["best"]

    def on_fit_end(self) -> None:
        if self._best is not None:
            self.model.load_state_dict(self._best[1])
        if not all(parameter.isfinite().all() for parameter in self.model.parameters()):
            raise InputError("training diverged, and no model was written; lower the learning rate")
        if self.trainer.is_global_zero:
            save_model(self.model, self.output)
            rank_zero_info(f"Wrote {self.output}")
        self.trainer.strategy.barrier()
