"""Fit the situation track. Options such as `--data.hours 1` replace those of `config.yaml`."""

from pathlib import Path

from lightning.pytorch.cli import LightningCLI

from imunet.train.situation.data import SituationData
from imunet.train.situation.task import SituationTask


def main(argv: list[str] | None = None) -> None:
    defaults = {"default_config_files": [str(Path(__file__).with_name("config.yaml"))]}
    cli = LightningCLI(
        SituationTask, SituationData, save_config_callback=None, parser_kwargs=defaults, args=argv, run=False
    )
    cli.trainer.fit(cli.model, cli.datamodule)


if __name__ == "__main__":
    main()
