"""Fit the compass. Options such as `--data.hours 1` replace those of `config.yaml`."""

from pathlib import Path

from imunet.train.compass.task import CompassData, CompassTask
from imunet.train.front_end import fit_part

if __name__ == "__main__":
    fit_part(CompassTask, CompassData, Path(__file__).with_name("config.yaml"))
