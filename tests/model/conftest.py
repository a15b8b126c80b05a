from dataclasses import replace

import pytest

import imunet
from imunet.simulate import SCENARIOS, simulate_drive


@pytest.fixture(scope="session")
def model():
    return imunet.load_model()


@pytest.fixture(scope="session")
def drive():
    """Five minutes in town on a good sensor, without speed."""
    made = simulate_drive(300, 11, replace(SCENARIOS["calm"], roads=("town",), rates=(50,)))
    return replace(made, recording=replace(made.recording, speed=None))
