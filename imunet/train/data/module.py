"""The drives that a run trains, validates, tests and predicts on."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Protocol

import numpy as np
from lightning.pytorch import LightningDataModule
from lightning.pytorch.utilities import rank_zero_info
from torch.utils.data import DataLoader, DistributedSampler

from imunet.batch import gather_logs
from imunet.errors import InputError
from imunet.io import ReadOptions, find_logs
from imunet.io.find import log_name
from imunet.io.trips.keys import column_names
from imunet.report.fleet import is_fleet_file
from imunet.report.wording import counted
from imunet.train.data.cache import DEFAULT_CACHE
from imunet.train.data.examples import MIN_EXAMPLES, DriveSource, Example, LabelledLog, own_logs
from imunet.train.data.finding import LogSource, check_apart, labelled_logs
from imunet.train.data.label_files import LabelFinder
from imunet.train.data.shards import Crops, PreparedRows, plan_shards, write_shards
from imunet.train.data.simulated import simulated_drives
from imunet.vocabulary import NONE, check_mount

Split = Literal["train", "val", "test"]
Logs = str | list[str] | None
CROPS_PER_LENGTH = 4  # training crops overlap, so that their edges fall in many places
VAL_SHARE = 0.2
HELD_OUT_SHARE, MAX_HELD_OUT_HOURS = 1 / 8, 6.0
# The settings that say which logs there are, and how to read them.
LOG_SETTINGS = (
    "logs",
    "val_logs",
    "test_logs",
    "predict_logs",
    "mount",
    "read",
    "labels",
    "corrected",
    "ignore",
    "by",
    "from_speed",
)
_EMPTY: dict[Split, str] = {
    "train": "there is nothing to train on; set data.logs or data.simulated_hours",
    "val": "there is nothing to validate on; set data.val_logs or data.held_out_hours",
    "test": "there is nothing to test on; set data.test_logs to labelled logs that took no part in training",
}


class Learner(Protocol):
    """What the data needs of a task."""

    crop: int
    balance_on_logs: float

    @property
    def shard_key(self) -> str: ...

    def prepare(self, example: Example) -> PreparedRows: ...


@dataclass(frozen=True)
class Reading(ReadOptions):
    """How to read some of the logs: the reading options of `imunet recognize`, and these.

    Args:
        match: a pattern for the log's name or the end of its path, such as `van_*` or `vans/*`.
        mount: of those logs, in place of `data.mount`.
    """

    match: str = "*"
    mount: str | None = None

    def covers(self, log: Path) -> bool:
        return fnmatch(log_name(log), self.match) or fnmatch(log.absolute().as_posix(), f"*/{self.match}")


def _paths(logs: Logs) -> list[Path]:
    return [Path(log).expanduser() for log in ([logs] if isinstance(logs, str) else logs or [])]


def _found(logs: Logs) -> list[Path]:
    return [log for log in find_logs(_paths(logs)) if not is_fleet_file(log)]


class DriveData(LightningDataModule):
    """Simulated drives, your own labelled logs, or both.

    Args:
        logs: files, folders or tables of logs, each beside its `NAME.labels.csv`.
        val_logs: logs to validate on. Without them, `val_share` of `logs` is set aside, by whole recordings.
        test_logs: logs for `imunet test`, apart from all others. A run without `logs` tests on fresh simulation.
        predict_logs: logs for `imunet predict`, which need no labels. By default `test_logs`, or else `logs`.
        mount: of all those logs, as for `imunet recognize`.
        unlabelled: `background` makes unlabelled time free of events.
        simulated_hours: simulated driving to train on.
        held_out_hours: simulated driving to validate on, and as much again to test on, when there are no logs. By
            default an eighth of `simulated_hours`, up to 6.
        scenario: what to simulate: one scenario, or the share of each.
        seed: for the simulation, the split and the order of batches. By default, `seed_everything`.
        val_share: the share of recordings that is set aside.
        balance: the share of training crops that are centred on labels, evenly over the classes. By default the
            model's own choice for logs, and 0 for simulation.
        batch_size: crops for each process in each step.
        workers: processes that load batches. Each holds up to three in shared memory.
        cache: the folder of prepared shards. Every node must see it, or have its own.
        read: mounts, columns and units for some or all of the logs. A log takes the first entry that matches it.
        labels: `ground_truth` reads `NAME.ground_truth.csv`, and likewise for any other word.
        corrected: a folder of results that you have corrected. Their `events.csv` and `states.csv` are the labels.
        ignore: classes to leave out, such as one that is too rare. Their time counts as unknown.
        min_batches: in an epoch. With little data, crops are cut closer together to make up this many.
        from_speed: derive the labels from each log's own speed and gyro, as `imunet label` does. No label file is read.
        by: the columns to split tables into trips by, as for `imunet recognize`.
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
        held_out_hours: float | None = None,
        scenario: str | dict[str, float] = "mixed",
        seed: int | None = None,
        val_share: float = VAL_SHARE,
        balance: float | None = None,
        batch_size: int = 16,
        workers: int = 0,
        cache: str = DEFAULT_CACHE,
        read: list[Reading] | None = None,
        labels: str | None = None,
        corrected: str | None = None,
        ignore: list[str] | None = None,
        min_batches: int = 0,
        from_speed: bool = False,
        by: str | list[str] | None = None,
    ) -> None:
        super().__init__()
        if not (0 <= val_share < 1 and 0 <= (balance or 0) < 1):
            raise InputError("val_share and balance must be at least 0 and below 1")
        if batch_size < 1 or min(workers, min_batches, seed or 0, simulated_hours, held_out_hours or 0) < 0:
            raise InputError("batch_size must be 1 or more, and workers, min_batches, seed and hours 0 or more")
        self.logs, self.val_logs, self.test_logs, self.predict_logs = logs, val_logs, test_logs, predict_logs
        self.mount, self.unlabelled, self.scenario, self.seed = check_mount(mount), unlabelled, scenario, seed or 0
        self.simulated_hours, self.val_share, self._hours_given = simulated_hours, val_share, bool(held_out_hours)
        usual = min(HELD_OUT_SHARE * simulated_hours or MAX_HELD_OUT_HOURS, MAX_HELD_OUT_HOURS)
        self.held_out_hours = usual if held_out_hours is None else held_out_hours
        self.balance, self.batch_size, self.workers, self.cache = balance, batch_size, workers, Path(cache)
        self.read = [replace(entry, mount=check_mount(entry.mount or mount)) for entry in read or []]
        self.finder = LabelFinder(labels, Path(corrected) if corrected else None, self._options)
        self.ignore, self.first_epoch, self.min_batches = ignore or [], 0, min_batches
        self.from_speed, self.by = from_speed, None if by is None else column_names(by)
        self.homes: dict[str, str] = {}  # the track of each class in the model that is trained on or scored

    def reading(self, log: Path) -> tuple[str, Reading | None]:
        """A log's mount, and its options for reading."""
        entry = next((entry for entry in self.read if entry.covers(log)), None)
        return (entry.mount if entry else None) or self.mount, entry

    def _options(self, log: Path) -> Reading | None:
        return self.reading(log)[1]

    @property
    def _source(self) -> LogSource:
        return LogSource(self.reading, self.finder, self.by, self.from_speed, self.cache)

    def _check_patterns(self) -> None:
        """A mistyped pattern would leave its logs with the wrong units or mount."""
        given = (self.logs, self.val_logs, self.test_logs, self.predict_logs)
        logs = [
            log
            for part in given
            for path in _paths(part)
            if self.read and path.exists()
            for log in gather_logs([path], self.by)
        ]
        used = [self._options(log) for log in logs]
        for entry in self.read:
            if not any(map(entry.covers, logs)):
                raise InputError(f"data.read: no log matches {entry.match!r}")
            if not any(entry is other for other in used):
                raise InputError(
                    f"data.read: earlier entries take every log that matches {entry.match!r}; put it first"
                )

    def _refuse_idle_settings(self) -> None:
        """A setting that no command could act on is a mistake."""
        labelled = self.logs or self.val_logs or self.test_logs
        held_out_is_simulated = not (self.logs or (self.val_logs and self.test_logs))
        no_labels = "there are no labelled logs; set data.logs"
        from_speed = "data.from_speed reads no label file"
        if self.from_speed and self.unlabelled == "background":
            raise InputError("data.unlabelled cannot be background, since labels from speed leave out what is in doubt")
        for name, is_given, has_effect, why in (
            ("labels", self.finder.name, labelled, no_labels),
            ("corrected", self.finder.corrected, labelled, no_labels),
            ("labels", self.finder.name, not self.from_speed, from_speed),
            ("corrected", self.finder.corrected, not self.from_speed, from_speed),
            ("from_speed", self.from_speed, labelled, "there are no logs; set data.logs"),
            ("by", self.by is not None, labelled or self.predict_logs, "there are no logs; set data.logs"),
            ("ignore", self.ignore, labelled, no_labels),
            ("mount", self.mount != "auto", labelled or self.predict_logs, "there are no logs; set data.logs"),
            ("val_share", self.val_share != VAL_SHARE, self.logs, "there are no logs to share out; set data.logs"),
            ("val_share", self.val_share not in (0, VAL_SHARE), not self.val_logs, "data.val_logs is set"),
            ("held_out_hours", self._hours_given, held_out_is_simulated, "the logs are validated and tested on"),
            (
                "scenario",
                self.scenario != "mixed",
                self.simulated_hours or held_out_is_simulated,
                "nothing is simulated",
            ),
        ):
            if is_given and not has_effect:
                raise InputError(f"data.{name} would have no effect, since {why}")

    @cached_property
    def drives(self) -> dict[Split, Sequence[DriveSource]]:
        """Each split's drives. Assign to it to train on a selection of your own."""
        self._refuse_idle_settings()
        own, val, test = self._labelled()
        check_apart(test, [*own, *val], self._source)
        if val:
            held = {log.title for log in val}
            own = [log for log in own if log.title not in held]
        elif own:
            own, val = self.set_aside(own)
        hours = (self.simulated_hours, self.held_out_hours, self.held_out_hours)
        made = [simulated_drives(length, (self.seed, split), self.scenario) for split, length in enumerate(hours)]
        return {"train": [*own, *made[0]], "val": val or made[1], "test": test or ([] if own else made[2])}

    def _labelled(self) -> list[list[LabelledLog]]:
        """The three settings' logs. They are read together, so that a class has one track in all of them."""
        settings = {"logs": self.logs, "val_logs": self.val_logs, "test_logs": self.test_logs}
        paths = [path for logs in settings.values() for path in _paths(logs)]
        labelled = defaultdict(list)
        for log in labelled_logs(paths, self._source, self.homes, self.ignore) if paths else []:
            labelled[log.log.resolve()].append(log)
        self._check_patterns()
        if unused := self.finder.unused_corrections():
            rank_zero_info(unused)
        parts = []
        for name, logs in settings.items():
            found = gather_logs(_paths(logs), self.by)
            parts.append([drive for log in found for drive in labelled[log.resolve()]])
            if found and not parts[-1]:
                lacking = "can be labelled from its speed" if self.from_speed else "has a label file beside it"
                raise InputError(f"no log in data.{name} {lacking}")
        return parts

    def set_aside(self, logs: list[LabelledLog]) -> tuple[list[LabelledLog], list[LabelledLog]]:
        """Hold out whole recordings, but none that holds most of what is left of a class."""
        left, held = Counter(label.label for log in logs for label in log.labels), dict[int, LabelledLog]()
        for index in np.random.default_rng(self.seed).permutation(len(logs)).tolist():
            if len(held) >= min(self.val_share * len(logs), len(logs) - 1):
                break
            given = Counter(label.label for label in logs[index].labels)
            needed = {name: max(count / 2, 1 if name == NONE else MIN_EXAMPLES) for name, count in given.items()}
            if given and all(left[name] - given[name] >= needed[name] for name in given):
                left, held[index] = left - given, logs[index]
        if not held:
            rank_zero_info("No recording can be spared for validation, so its figures are from the training logs.")
        train = [log for index, log in enumerate(logs) if index not in held]
        return train, list(held.values()) or train

    def plan(self, task: Learner, split: Split) -> dict[Path, list[DriveSource]]:
        """The shards of a split, which are named for their content."""
        if not self.drives[split]:
            raise InputError(_EMPTY[split])
        return plan_shards(self.drives[split], task.shard_key, self.cache)

    def write(self, task: Learner, splits: Iterable[Split], start: float = 0.0) -> None:
        """Prepare the shards that are missing. `start` is as for `write_shards`."""
        plan = {path: drives for split in splits for path, drives in self.plan(task, split).items()}
        if missing := sum(len(drives) for path, drives in plan.items() if not path.exists()):
            rank_zero_info(f"Preparing {counted(missing, 'drive')} in {self.cache}")
        write_shards(plan, task.prepare, start)

    def crops(self, task: Learner, split: Split, fewest: int = 0) -> Crops:
        """A split's rows for `task`, which are prepared first if they have not been."""
        self.write(task, [split])
        shards = list(self.plan(task, split))
        if split != "train":
            return Crops(shards, task.crop, task.crop)
        usual = task.balance_on_logs if own_logs(self.drives[split]) else 0.0
        balance = usual if self.balance is None else self.balance
        return Crops(shards, task.crop, max(task.crop // CROPS_PER_LENGTH, 1), balance, fewest, self.seed)

    def _loader(self, split: Split) -> DataLoader[Any]:
        trainer: Any = self.trainer
        crops = self.crops(trainer.lightning_module, split, self.min_batches * self.batch_size * trainer.world_size)
        # On one process too: its order follows from the epoch, so a resumed run goes on as the first would have.
        sampler: Any = DistributedSampler(crops, trainer.world_size, trainer.global_rank, split == "train", self.seed)
        sampler.set_epoch(self.first_epoch)  # workers start loading before Lightning sets it
        return DataLoader(
            range(len(crops)),  # type: ignore[arg-type]
            self.batch_size,
            sampler=sampler,
            collate_fn=crops.batch,
            num_workers=self.workers,
            persistent_workers=self.workers > 0,
            pin_memory=trainer.strategy.root_device.type == "cuda",
        )

    def train_dataloader(self) -> DataLoader[Any]:
        return self._loader("train")

    def val_dataloader(self) -> DataLoader[Any]:
        return self._loader("val")

    def test_dataloader(self) -> DataLoader[Any]:
        return self._loader("test")

    @cached_property
    def to_predict(self) -> list[Path]:
        logs = _found(self.predict_logs or self.test_logs or self.logs)
        if not logs:
            raise InputError("there is nothing to recognise; set data.predict_logs")
        self._check_patterns()
        return logs

    def predict_dataloader(self) -> DataLoader[Any]:
        """One log's path at a time. Blanks even out the processes' shares, where the sampler would repeat logs."""
        trainer: Any = self.trainer
        logs: Any = [*map(str, self.to_predict), *[""] * (-len(self.to_predict) % trainer.world_size)]
        return DataLoader(logs, sampler=DistributedSampler(logs, trainer.world_size, trainer.global_rank, False))
