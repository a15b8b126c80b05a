"""Fit the situation track. Options such as `--data.hours 1` replace those of `config.yaml`."""

from pathlib import Path

from imunet.train.front_end import fit_part
from imunet.train.situation.data import SituationData
from imunet.train.situation.task import SituationTask


def main(argv: list[str] | None = None) -> None:
    fit_part(SituationTask, SituationData, Path(__file__).with_name("config.yaml"), argv)


if __name__ == "__main__":
    main()
