"""`imunet fit`, `validate`, `test` and `predict`: LightningCLI over one config."""

import logging
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.utilities import rank_zero_info
from lightning.pytorch.utilities.exceptions import MisconfigurationException, SIGTERMException
from lightning.pytorch.utilities.warnings import PossibleUserWarning

import imunet
from imunet.errors import InputError
from imunet.train import checkpoints
from imunet.train.data.module import DriveData
from imunet.train.task import Task

TRAINER_DEFAULTS = {
    "max_epochs": 8,
    "gradient_clip_val": 1.0,
    "num_sanity_val_steps": -1,
    "enable_model_summary": False,
}
SCHEDULE = ("max_epochs", "max_steps", "limit_train_batches", "accumulate_grad_batches", "devices", "num_nodes")
DESCRIPTIONS = {
    "fit": "Train a model. After an interruption, the same command goes on from the last checkpoint.",
    "validate": "Score the trained model on the validation data.",
    "test": "Score the trained model on the test data.",
    "predict": "Recognise logs with the trained model. Exit code: 1 if any log failed.",
}
# Advice that does not apply here, and Lightning's own use of torch.
NOISE = "args parameter|predict returned None|LeafSpec|tensorboardX|and is not empty|dirpath has changed|Grad strides"


class _Shelver(Callback):
    """Acts once the data has proved usable, so that a failed start leaves everything where it was."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def on_fit_start(self, trainer: Trainer, task: LightningModule) -> None:
        if trainer.is_global_zero:
            checkpoints.shelve_checkpoints(self.folder)


class _Commands(LightningCLI):
    model: Task

    @property
    def settings(self) -> Any:
        return self.config[str(self.subcommand)]

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.set_defaults({"model": {"class_path": "imunet.train.recognizer.RecognizerTask"}})

    def _parse_ckpt_path(self) -> None:
        """Lightning would take settings, and so classes to import, from the checkpoint."""

    def before_instantiate_classes(self) -> None:
        settings, trainer = self.settings, self.settings.trainer
        if settings.data.seed is None:
            settings.data.seed = int(settings.seed_everything)
        trainer.default_root_dir = trainer.default_root_dir or str(Path(settings.model.init_args.output).parent)

    def instantiate_classes(self) -> None:
        try:
            super().instantiate_classes()
        except ValueError as error:  # jsonargparse wraps what a constructor raises
            cause: BaseException | None = error
            while cause is not None and not isinstance(cause, InputError):
                cause = cause.__cause__
            raise (cause or error) from None

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        given = self.config_init[str(self.subcommand)].trainer
        if given.enable_progress_bar is None and not sys.stdout.isatty() and "Progress" not in repr(given.callbacks):
            kwargs["enable_progress_bar"] = False
        if self.subcommand == "predict":
            kwargs["logger"], self.save_config_callback = False, None
        trainer = super().instantiate_trainer(**kwargs)
        if self.subcommand == "predict" and hasattr(trainer.strategy.launcher, "_start_method"):
            raise InputError("spawned or forked processes cannot report failed logs; set trainer.strategy to ddp")
        trainer.strategy.checkpoint_io = checkpoints.CheckpointFiles()
        return trainer

    def _prepare_subcommand_kwargs(self, subcommand: str) -> dict[str, Any]:
        arguments, task = super()._prepare_subcommand_kwargs(subcommand), self.model
        folder, checkpoint = self._checkpoint_folder(), arguments["ckpt_path"]
        if checkpoint == "last":
            checkpoint = folder and checkpoints.newest_checkpoint(folder)
            if not checkpoint and subcommand != "fit":
                raise InputError("there is no last checkpoint; leave --ckpt_path out to use the model file")
        elif checkpoint:
            checkpoints.read_checkpoint(checkpoint)
        task.resuming = bool(checkpoint)
        task.assemble(self.datamodule, subcommand)
        if subcommand == "fit":
            task.fingerprint = self._fingerprint()
            if folder and not checkpoint:
                checkpoint = checkpoints.unfinished_checkpoint(folder, Path(task.output), task.fingerprint)
            if folder and not (checkpoint and Path(checkpoint).resolve().parent == folder.resolve()):
                self.trainer.callbacks.append(_Shelver(folder))  # type: ignore[attr-defined]
            if checkpoint:
                task.resuming = True
                rank_zero_info(f"Going on from {checkpoint}")
        quiet = {"verbose": False} if "verbose" in arguments else {}
        return arguments | quiet | {"ckpt_path": checkpoint and str(checkpoint), "weights_only": True}

    def _checkpoint_folder(self) -> Path | None:
        """Lightning's default is a new folder for each run, where the next would not find it."""
        saver = self.trainer.checkpoint_callback
        if not isinstance(saver, ModelCheckpoint):
            return None
        if saver.dirpath is None:
            saver.dirpath = str(Path(self.trainer.default_root_dir, "checkpoints").resolve())
        return Path(saver.dirpath)

    def _fingerprint(self) -> str:
        """Equal for two runs that would train the same model."""
        settings, data = self.settings, self.datamodule
        shards = [path.name for split in ("train", "val") for path in data.plan(self.model, split)]
        batches = data.seed, data.batch_size, data.balance, data.min_batches
        schedule = [settings.trainer[name] for name in SCHEDULE]
        return sha256(repr([sorted(settings.model.items()), shards, batches, schedule]).encode()).hexdigest()


class _Printer(logging.Handler):
    """Prints imunet's own messages and anyone's warnings, through any progress bar, and drops Lightning's remarks."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            print(record.getMessage(), file=sys.stderr, flush=True)
        elif Path(record.pathname).is_relative_to(imunet.__path__[0]):
            print(record.getMessage(), flush=True)


@contextmanager
def _plain_output() -> Iterator[None]:
    loggers = [logging.getLogger(name) for name in ("lightning", "lightning.pytorch", "lightning.fabric")]
    before = [(logger.handlers, logger.propagate) for logger in loggers]
    for logger in loggers:
        logger.handlers, logger.propagate = [_Printer()], False
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", PossibleUserWarning)
            warnings.filterwarnings("ignore", category=DeprecationWarning, module="lightning")
            warnings.filterwarnings("ignore", f"(?s).*({NOISE})")
            yield
    finally:
        for logger, (handlers, propagate) in zip(loggers, before, strict=True):
            logger.handlers, logger.propagate = handlers, propagate


def run(command: str, argv: list[str]) -> int:
    try:
        with _plain_output():
            commands = _Commands(
                Task,
                DriveData,
                subclass_mode_model=True,
                args=[command, *argv],
                save_config_kwargs={"config_filename": "settings_used.yaml", "overwrite": True},
                trainer_defaults=TRAINER_DEFAULTS,
                seed_everything_default=0,
                auto_configure_optimizers=False,
                load_from_checkpoint_support=False,
                parser_kwargs={"prog": "imunet"} | {name: {"description": text} for name, text in DESCRIPTIONS.items()},
            )
    except MisconfigurationException as error:
        raise InputError(" ".join(str(error).split())) from error
    except SIGTERMException:  # which would exit with 0
        return 128 + signal.SIGTERM
    # Rank 0 knows every rank's failures. If another rank failed, Lightning would kill rank 0 at its work.
    return 1 if commands.model.prediction.failures and commands.trainer.is_global_zero else 0
