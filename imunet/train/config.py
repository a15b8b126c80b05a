"""The one parser of training configs, for `imunet fit` and its siblings, and for `imunet compare`."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jsonargparse
import yaml
from jsonargparse import Namespace
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI, SaveConfigCallback
from lightning.pytorch.plugins import CheckpointIO

from imunet.errors import InputError
from imunet.io.atomic import atomic_path
from imunet.ops.devices import cuda_problem
from imunet.train.checkpoints import CheckpointFiles
from imunet.train.config_files import config_text, find_config
from imunet.train.data.module import DriveData
from imunet.train.optimization import Optimization
from imunet.train.task import Task

DEFAULT_TASK = "imunet.train.recognizer.RecognizerTask"
DEFAULT_EPOCHS = 8
TRAINER_DEFAULTS = {"gradient_clip_val": 1.0, "num_sanity_val_steps": -1, "enable_model_summary": False}
SETTINGS_FILE = "settings_used.yaml"
_RATE, _OPTIMIZER_RATE = "model.learning_rate", "optimizer.lr"


def flattened(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested settings under the names that they have on the command line."""
    for key, value in settings.items():
        name = f"{prefix}.{key}".replace(".init_args", "").removeprefix(".")
        if isinstance(value, Mapping) and value:
            yield from flattened(value, name)
        else:
            yield name, value


class _Parser(LightningArgumentParser):
    """Reads each config file itself, since jsonargparse would take it to be in the system's encoding."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.named_in: dict[str, list[str]] = {}  # the settings that each file gives

    def parse_path(self, path: Any, *args: Any, **kwargs: Any) -> Namespace:
        text = config_text(path)
        with jsonargparse.Path(path).relative_path_context():
            parsed = self.parse_string(text, str(path), *args, **kwargs)
        self.named_in[str(path)] = list(dict(flattened(yaml.safe_load(text))))
        return parsed


class _SaveSettings(SaveConfigCallback):
    """Gives the settings to the loggers as hyperparameters, and writes them as a config that repeats the run."""

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        folder, text = trainer.log_dir, self.parser.dump(self.config, skip_none=False)  # every rank must ask
        if trainer.is_global_zero and stage != "predict":
            with atomic_path(Path(str(folder), SETTINGS_FILE)) as temporary:
                temporary.write_text(text, "utf-8")
            for logger in trainer.loggers:
                logger.log_hyperparams(dict(flattened(yaml.safe_load(text))))


class Run(LightningCLI):
    """The task, the data and the trainer that command-line `arguments` describe, seeded and ready to run."""

    model: Task
    datamodule: DriveData
    parser: _Parser

    def __init__(self, arguments: Sequence[str], **parser: Any) -> None:
        # As the parser's default, the task would hand its own defaults on to any other that a config names.
        self.arguments = [f"--model={DEFAULT_TASK}", *_with_configs_found(arguments)]
        super().__init__(
            Task,
            DriveData,
            save_config_callback=_SaveSettings,
            trainer_defaults=TRAINER_DEFAULTS,
            seed_everything_default=0,
            parser_kwargs=parser,
            parser_class=_Parser,
            subclass_mode_model=True,
            args=self.arguments,
            run=False,  # Lightning's subcommands would take settings, and so classes to import, from a checkpoint
            auto_configure_optimizers=False,  # the weights exist only once the labels have been read
            load_from_checkpoint_support=False,
        )

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_optimizer_args()
        parser.add_lr_scheduler_args()
        parser.add_argument("--ckpt_path", type=str | None, help="A checkpoint to go on from or to score, or `last`.")
        parser.add_argument("--weights_only", type=bool | None, help="Always true: checkpoints are never unpickled.")

    def before_instantiate_classes(self) -> None:
        config = self.config
        if config.weights_only is False:
            raise InputError("weights_only cannot be false, since imunet never unpickles a checkpoint")
        if config.data.seed is None:
            config.data.seed = int(config.seed_everything)
        trainer = config.trainer
        trainer.default_root_dir = trainer.default_root_dir or str(Path(config.model.init_args.output).parent)
        if trainer.max_epochs is None:
            trainer.max_epochs = DEFAULT_EPOCHS if trainer.max_steps == -1 else -1
        if config.get("optimizer.init_args.lr") is not None:
            config.model.init_args.learning_rate = config.optimizer.init_args.lr = self._one_rate()

    def _one_rate(self) -> float:
        """`optimizer.lr` and `model.learning_rate` are one setting, so whichever is given last holds."""
        ours, theirs = self.config.model.init_args.learning_rate, self.config.optimizer.init_args.lr
        places = {name: place for place, argument in enumerate(self.arguments) for name in self._names(argument)}
        if ours != theirs and places.get(_RATE, -1) == places.get(_OPTIMIZER_RATE):
            raise InputError(
                f"{_RATE} is {ours:g} and {_OPTIMIZER_RATE} is {theirs:g}; they are one setting, so drop one"
            )
        return theirs if places.get(_OPTIMIZER_RATE, -1) > places.get(_RATE, -1) else ours

    def _names(self, argument: str) -> list[str]:
        """The settings that one of `self.arguments` gives."""
        option, _, value = argument.partition("=")
        if option == "--config" and value in self.parser.named_in:
            return self.parser.named_in[value]
        name = "" if option == "--config" else option.removeprefix("--")
        if name in ("", "model", "optimizer", "model.init_args", "optimizer.init_args"):
            given = yaml.safe_load(config_text(value) if Path(value[:200]).is_file() else value)
            return list(dict(flattened(given, name))) if isinstance(given, dict) else []
        return [name.replace(".init_args", "")]

    def instantiate_classes(self) -> None:
        try:
            super().instantiate_classes()
        except ValueError as error:  # jsonargparse wraps what a constructor raises
            cause: BaseException | None = error
            while cause is not None and not isinstance(cause, InputError):
                cause = cause.__cause__
            raise (cause or InputError(" ".join(str(error).split()))) from None
        chosen = (self.config.get(name) for name in ("optimizer", "lr_scheduler"))
        self.model.optimization = Optimization(*(named.as_dict() if named else None for named in chosen))
        self.model.seed = int(self.config.seed_everything)

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        given = self.config_init.trainer
        plugins = given.plugins if isinstance(given.plugins, list) else [given.plugins]
        if any(isinstance(plugin, CheckpointIO) for plugin in plugins):
            raise InputError("trainer.plugins cannot hold a CheckpointIO, since imunet reads and writes its own")
        trainer = super().instantiate_trainer(**kwargs, accelerator=choose_accelerator(given.accelerator))
        trainer.strategy.checkpoint_io = CheckpointFiles()
        return trainer


def choose_accelerator(asked: Any) -> Any:
    """`auto` is CUDA with a working Triton, or else the CPU. Apple's MPS lacks float64, so it is never used."""
    if asked == "auto":
        return "cpu" if cuda_problem() else "cuda"
    if asked == "mps":
        raise InputError("trainer.accelerator cannot be mps, which lacks the float64 that training needs; use cpu")
    if asked in ("gpu", "cuda"):
        if problem := cuda_problem():
            raise InputError(f"trainer.accelerator is {asked}, but {problem}; use cpu")
        return "cuda"
    return asked


def _with_configs_found(arguments: Sequence[str]) -> list[str]:
    """Each option joined to its value by `=`, with the path of each config that is given by name."""
    joined: list[str] = []
    for argument in map(str, arguments):
        if joined and joined[-1].startswith("-") and "=" not in joined[-1] and not _is_option(argument):
            joined[-1] += f"={argument}"
        else:
            joined.append(argument)
    for place, (option, _, value) in enumerate(argument.partition("=") for argument in joined):
        if option in ("--config", "-c") and value:
            is_inline = value.startswith("{") or ": " in value
            joined[place] = f"--config={value if is_inline else find_config(value)}"
    return joined


def _is_option(argument: str) -> bool:
    return argument.startswith("--") or argument[:2] in ("-c", "-h")
