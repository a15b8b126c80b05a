"""Labelled drives from vehicle kinematics."""

from imunet.simulate.drive import Drive, simulate_drive
from imunet.simulate.noise import RATE
from imunet.simulate.scenarios import SCENARIOS, Scenario

__all__ = ["RATE", "SCENARIOS", "Drive", "Scenario", "simulate_drive"]
