"""`imunet fit`, `validate`, `test` and `predict`: LightningCLI over one config."""

import signal
import sys
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.utilities.exceptions import MisconfigurationException, SIGTERMException

from imunet.errors import InputError
from imunet.train.config import Run
from imunet.train.console import lightning_output
from imunet.train.resuming import prepare_run

DESCRIPTIONS = {
    "fit": "Train a model. After an interruption, the same command goes on from the last checkpoint.",
    "validate": "Score the trained model on the validation data.",
    "test": "Score the trained model on the test data.",
    "predict": "Recognise logs with the trained model. Exit code: 1 if any log failed.",
}


class _Command(Run):
    def __init__(self, command: str, argv: list[str]) -> None:
        self.command = command
        super().__init__(argv, prog=f"imunet {command}", description=DESCRIPTIONS[command])

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        given = self.config_init.trainer
        if given.enable_progress_bar is None and not sys.stdout.isatty() and "Progress" not in repr(given.callbacks):
            kwargs["enable_progress_bar"] = False
        if self.command == "predict":
            kwargs["logger"], self.save_config_callback = False, None
        trainer = super().instantiate_trainer(**kwargs)
        if self.command == "predict" and hasattr(trainer.strategy.launcher, "_start_method"):
            raise InputError("spawned or forked processes cannot report failed logs; set trainer.strategy to ddp")
        return trainer

    def carry_out(self) -> None:
        checkpoint = prepare_run(self, self.command)
        quiet = {"verbose": False} if self.command in ("validate", "test") else {}
        action = getattr(self.trainer, self.command)
        action(self.model, datamodule=self.datamodule, ckpt_path=checkpoint, weights_only=True, **quiet)


def run(command: str, argv: list[str]) -> int:
    try:
        with lightning_output():
            made = _Command(command, argv)
            made.carry_out()
    except MisconfigurationException as error:
        raise InputError(" ".join(str(error).split())) from error
    except SIGTERMException:  # which would exit with 0
        return 128 + signal.SIGTERM
    # Rank 0 knows every rank's failures. If another rank failed, Lightning would kill rank 0 at its work.
    return 1 if made.model.prediction.failures and made.trainer.is_global_zero else 0
