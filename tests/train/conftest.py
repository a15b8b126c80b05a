"""Small labelled logs, and `imunet` run on them in a folder of the test's own."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest

from imunet.cli.main import main
from imunet.io import write_labels, write_log
from imunet.simulate import SCENARIOS, simulate_drive

CONFIGS = Path(__file__).parents[2] / "configs"
PLAIN = replace(SCENARIOS["town"], rates=(20,), poor_sensor=0, yaw_only=0, slope=(0.004, 0.02), temper=(0.3, 0.4))
QUICK = ["--trainer.max_epochs=1", "--trainer.limit_train_batches=2", "--data.batch_size=3", "--data.min_batches=0"]
TINY = ["--model.start_from=null", "--model.vectors=24", "--model.width=10"]
OWN_TURNS = {"left_turn": "Linkskurve", "u_turn": "Linkskurve", "right_turn": "右折"}


@cache
def simulated(seed):
    return simulate_drive(420, seed, PLAIN)


class Project:
    """A folder with logs in `drives`, and the shipped config for own data."""

    tiny, own_turns, configs = TINY, OWN_TURNS, CONFIGS
    drive = staticmethod(simulated)

    def __init__(self, folder):
        self.folder, self.runs = folder, folder / "runs" / "own_data"
        self.model = self.runs / "model.safetensors"

    def add(self, seeds, names=OWN_TURNS, to="drives", tracks=False):
        """Logs whose labels are renamed by `names`, without the others. `None` keeps them all."""
        for seed in seeds:
            drive = simulated(seed)
            labels = [
                label._replace(label=names[label.label] if names else label.label, track=label.track * tracks)
                for label in drive.labels
                if names is None or label.label in names
            ]
            write_log(self.folder / to / f"d{seed}.parquet", replace(drive.recording, mag=None))
            write_labels(self.folder / to / f"d{seed}.labels.csv", labels)
        return self

    def arguments(self, command, *options):
        return [command, "--config", str(CONFIGS / "own_data.yaml"), "--trainer.accelerator=cpu", *QUICK, *options]

    def run(self, command, *options):
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(self.folder)
            return main(self.arguments(command, *options))


@pytest.fixture(scope="session")
def new_project(tmp_path_factory):
    return lambda: Project(tmp_path_factory.mktemp("project"))


@pytest.fixture
def project(new_project):
    return new_project()


@pytest.fixture(scope="session")
def fitted(new_project):
    """Turns under the user's own names, without tracks or `none`, learnt from the shipped model. Do not change it."""
    made = new_project().add(range(4)).add([4], to="held")
    assert made.run("fit") == 0
    return made
