from dataclasses import replace
from pathlib import Path

import pytest

from imunet.registry import import_parts
from imunet.simulate import SCENARIOS, simulate_drive

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


@pytest.fixture(scope="session")
def examples():
    """The folder, with its network registered."""
    import_parts(str(EXAMPLES / "network.py"))
    return EXAMPLES


@pytest.fixture(scope="session")
def drive():
    return simulate_drive(240, 11, replace(SCENARIOS["calm"], roads=("town",), rates=(50,)))
