"""The drives that a run trains, validates, tests and predicts on."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from lightning.pytorch import LightningDataModule
from lightning.pytorch.utilities import rank_zero_info
from torch.utils.data import DataLoader, DistributedSampler

from imunet.errors import InputError
from imunet.io import find_logs
from imunet.train.examples import Drive, LabelledLog, labelled_logs, simulated_drives
from imunet.train.shards import Crops, plan_shards, write_shards

if TYPE_CHECKING:
    from imunet.train.task import Task

Split = Literal["train", "val", "test"]
Logs = str | list[str] | None
CROPS_PER_LENGTH = 4  # training crops overlap, so that their edges fall in many places


def _paths(logs: Logs) -> list[Path]:
    return [Path(log) for log in ([logs] if isinstance(logs, str) else logs or [])]


class DriveData(LightningDataModule):
    """Simulated drives, the user's labelled logs, or both.

    Args:
        logs: files or folders of logs, each beside its `NAME.labels.csv`.
        val_logs: logs to validate on. Without them, `val_share` of `logs` is set aside, by whole recordings.
        test_logs: logs for `imunet test`. Without them it uses fresh simulation, or the validation logs.
        predict_logs: logs for `imunet predict`, which need no labels.
        mount: of all those logs, as for `imunet recognize`.
        unlabelled: `background` makes unlabelled time free of events.
        simulated_hours: simulated driving to train on.
        held_out_hours: simulated driving to validate on, and as much again to test on, when there are no logs.
        scenario: what to simulate: one scenario, or the share of each.
        seed: for the simulation, the split and the order of batches.
        val_share: the share of recordings that is set aside.
        balance: the share of training crops that are centred on labels, evenly over the classes.
        batch_size: crops for each process in each step.
        workers: processes that load batches.
        cache: the folder of prepared shards. Every node must see it, or have its own.
    """

    def __init__(
        self,
        logs: Logs = None,
        val_logs: Logs = None,
        test_logs: Logs = None,
        predict_logs: Logs = None,
        mount: str = "auto",
        unlabelled: Literal["unknown", "background"] = "unknown",
        simulated_hours: float = 0.0,
        held_out_hours: float = 6.0,
        scenario: str | dict[str, float] = "mixed",
        seed: int = 0,
        val_share: float = 0.2,
        balance: float = 0.0,
        batch_size: int = 16,
        workers: int = 0,
        cache: str = "runs/shards",
    ) -> None:
        super().__init__()
        if not (0 <= val_share < 1 and 0 <= balance < 1):
            raise InputError("val_share and balance must be at least 0 and below 1")
        self.logs, self.val_logs, self.test_logs, self.predict_logs = logs, val_logs, test_logs, predict_logs
        self.mount, self.unlabelled, self.scenario, self.seed = mount, unlabelled, scenario, seed
        self.simulated_hours, self.held_out_hours, self.val_share = simulated_hours, held_out_hours, val_share
        self.balance, self.batch_size, self.workers, self.cache = balance, batch_size, workers, Path(cache)

    @cached_property
    def drives(self) -> dict[Split, Sequence[Drive]]:
        """Each split's drives. Assign to it to train on a selection of your own."""
        own, val, test = (
            labelled_logs(_paths(logs), self.mount) if logs else []
            for logs in (self.logs, self.val_logs, self.test_logs)
        )
        if own and not val:
            own, val = self.set_aside(own)
        hours = (self.simulated_hours, self.held_out_hours, self.held_out_hours)
        made = [simulated_drives(length, (self.seed, split), self.scenario) for split, length in enumerate(hours)]
        return {"train": [*own, *made[0]], "val": val or made[1], "test": test or val or made[2]}

    def set_aside(self, logs: list[LabelledLog]) -> tuple[list[LabelledLog], list[LabelledLog]]:
        """Hold out whole recordings, but none that holds most of what is left of a class."""
        train, val = list(logs), []
        for index in np.random.default_rng(self.seed).permutation(len(logs)):
            if len(val) >= self.val_share * len(logs):
                break
            rest = [log for log in train if log is not logs[index]]
            given, left = ([label.label for log in part for label in log.labels] for part in ([logs[index]], rest))
            if rest and all(left.count(name) >= max(given.count(name) / 2, 3) for name in set(given)):
                train, val = rest, [*val, logs[index]]
        if not val:
            rank_zero_info("No recording can be spared for validation, so its figures are from the training logs.")
        return train, val or train

    def crops(self, task: "Task", split: Split) -> Crops:
        """A split's rows for `task`, which are prepared first if they have not been."""
        if not self.drives[split]:
            raise InputError("there is nothing to train on; set data.logs or data.simulated_hours")
        plan = plan_shards(self.drives[split], task.recipe(), self.cache)
        write_shards(plan, task.prepare)
        if split == "train":
            return Crops(list(plan), task.crop, max(task.crop // CROPS_PER_LENGTH, 1), self.balance)
        return Crops(list(plan), task.crop, task.crop)

    def _loader(self, split: Split) -> DataLoader[Any]:
        trainer: Any = self.trainer
        crops = self.crops(trainer.lightning_module, split)
        # On one process too: its order follows from the epoch, so a resumed run goes on as the first would have.
        sampler: Any = DistributedSampler(crops, trainer.world_size, trainer.global_rank, split == "train", self.seed)
        pinned = trainer.strategy.root_device.type == "cuda"
        return DataLoader(crops, self.batch_size, sampler=sampler, num_workers=self.workers, pin_memory=pinned)

    def train_dataloader(self) -> DataLoader[Any]:
        return self._loader("train")

    def val_dataloader(self) -> DataLoader[Any]:
        return self._loader("val")

    def test_dataloader(self) -> DataLoader[Any]:
        return self._loader("test")

    def predict_dataloader(self) -> DataLoader[Any]:
        paths = _paths(self.predict_logs or self.test_logs or self.logs)
        if not paths:
            raise InputError("there is nothing to recognise; set data.predict_logs")
        logs: Any = [str(log) for log in find_logs(paths)]
        return DataLoader(logs, batch_size=1)
