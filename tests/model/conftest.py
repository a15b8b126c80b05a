from dataclasses import replace

import numpy as np
import pytest

import imunet
from imunet.io import Recording
from imunet.simulate import SCENARIOS, simulate_drive


@pytest.fixture(scope="session")
def model():
    return imunet.load_model()


@pytest.fixture(scope="session")
def drive():
    """Five minutes in town on a good sensor, without speed."""
    made = simulate_drive(300, 11, replace(SCENARIOS["calm"], roads=("town",), rates=(50,)))
    return replace(made, recording=replace(made.recording, speed=None))


def _scripted(*moves, start=10):
    """A level sensor, x forward, through (seconds, m/s² forward, °/s) moves from `start` m/s."""
    rng, taper = np.random.default_rng(0), np.hanning(51) / 25
    forward, yaw = (
        np.convolve(np.concatenate([np.full(int(50 * move[0]), move[i]) for move in moves]), taper, "same")
        for i in (1, 2)
    )
    speed, yaw, zero = start + forward.cumsum() / 50, np.radians(yaw), np.zeros_like(yaw)
    accel = np.stack([forward, speed * yaw, zero + 9.81], 1) + rng.normal(0, 0.3, (len(yaw), 3))
    gyro = np.stack([zero, zero, yaw], 1) + rng.normal(0, 0.015, (len(yaw), 3))
    return Recording("scripted", np.arange(len(yaw)) / 50, accel.astype(np.float32), gyro.astype(np.float32))


@pytest.fixture
def scripted():
    return _scripted
