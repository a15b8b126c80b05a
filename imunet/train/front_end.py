"""What training either learnt part of the front end involves. Both learn from simulation alone."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from lightning.pytorch import LightningDataModule, LightningModule
from lightning.pytorch.cli import LightningCLI
from lightning.pytorch.utilities import rank_zero_info
from safetensors.torch import save
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from imunet.io.atomic import atomic_path
from imunet.simulate.noise import choose
from imunet.train.optimizer import Soap

Log = tuple[Tensor, ...]


class PartTask(LightningModule, ABC):
    """Trains `part`, and writes its state dict to `output`."""

    def __init__(self, output: str, learning_rate: float = 0.01) -> None:
        super().__init__()
        self.output, self.learning_rate, self.part = output, learning_rate, self.make_part()

    @abstractmethod
    def make_part(self) -> nn.Module: ...

    def configure_optimizers(self) -> Any:
        optimizer, steps = Soap(self.parameters(), self.learning_rate), int(self.trainer.estimated_stepping_batches)
        schedule = torch.optim.lr_scheduler.OneCycleLR(
            optimizer, self.learning_rate, steps, pct_start=0.1, cycle_momentum=False
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def on_fit_end(self) -> None:
        with atomic_path(self.output) as temporary:
            temporary.write_bytes(save({name: value.contiguous() for name, value in self.part.state_dict().items()}))
        losses = ", ".join(f"{name} {loss:.4f}" for name, loss in self.trainer.callback_metrics.items())
        rank_zero_info(f"Wrote {self.output}. Loss in the last epoch: {losses}")


class SimulatedLogs(LightningDataModule, ABC):
    """`hours` of short logs, held in memory. `scenarios` gives the share of each."""

    log_seconds: ClassVar[float]

    def __init__(self, hours: float, scenarios: Mapping[str, float], batch_size: int = 32) -> None:
        super().__init__()
        self.hours, self.scenarios, self.batch_size = hours, scenarios, batch_size
        self.logs: list[Log] = []

    @abstractmethod
    def simulate(self, scenario: str, seed: Sequence[int]) -> Log: ...

    def dataset(self) -> Dataset[Log]:
        return self.logs  # type: ignore[return-value]

    def setup(self, stage: str) -> None:
        seed = torch.initial_seed()
        rng, count = np.random.default_rng(seed), max(round(self.hours * 3600 / self.log_seconds), 1)
        self.logs = self.logs or [self.simulate(choose(rng, self.scenarios), (seed, log)) for log in range(count)]

    def train_dataloader(self) -> DataLoader[Log]:
        return DataLoader(self.dataset(), self.batch_size, shuffle=True)


def fit_part(task: type[PartTask], data: type[SimulatedLogs], config: Path, argv: list[str] | None = None) -> None:
    """Train by `config`, with the changes in `argv` or on the command line."""
    defaults = {"default_config_files": [str(config)]}
    cli = LightningCLI(task, data, save_config_callback=None, parser_kwargs=defaults, args=argv, run=False)
    cli.trainer.fit(cli.model, cli.datamodule)
