"""`imunet fit`, `validate`, `test` and `predict`: LightningCLI over one config."""

import warnings
from typing import Any

from lightning.pytorch.cli import LightningCLI

from imunet.train.data import DriveData
from imunet.train.task import Task


class _Commands(LightningCLI):
    def _run_subcommand(self, subcommand: str) -> None:
        settings: Any = self.config[subcommand]
        self.model.resuming = settings.get("ckpt_path") is not None
        settings["weights_only"] = self.config_init[subcommand]["weights_only"] = True  # never unpickle objects
        super()._run_subcommand(subcommand)


def run(command: str, argv: list[str]) -> int:
    with warnings.catch_warnings():
        # Batches come from memory-mapped files, and these arguments are the command line's own.
        for noise in (".*does not have many workers", ".*args parameter is intended to run", ".*predict returned None"):
            warnings.filterwarnings("ignore", noise)
        commands = _Commands(
            Task,
            DriveData,
            subclass_mode_model=True,
            args=[command, *argv],
            save_config_kwargs={"overwrite": True},
            auto_configure_optimizers=False,
            parser_kwargs={"prog": "imunet"},
        )
    return 1 if commands.model.failed_logs else 0
