"""One simulated drive, from driver to log."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from imunet.errors import InputError
from imunet.io.labels import Label
from imunet.io.recording import Recording
from imunet.simulate.driver import Driver, Path
from imunet.simulate.labelling import label_path
from imunet.simulate.noise import RATE
from imunet.simulate.scenarios import Scenario
from imunet.simulate.sensor import Sensor
from imunet.simulate.vehicle import ride

MIN_SECONDS, MAX_SECONDS = 5, 24 * 3600


@dataclass
class Drive:
    """A log with the truth behind it."""

    recording: Recording
    labels: list[Label]
    path: Path  # true motion at 50 Hz
    mount: np.ndarray  # (3, 3): forward, left and up in sensor axes, until the device is first handled
    handled: list[tuple[float, float]]  # s


def simulate_drive(
    seconds: float, seed: int | Sequence[int] = 0, scenario: Scenario = Scenario(), name: str = "drive"
) -> Drive:
    """Simulate one car, driver and sensor for `seconds`. The same arguments give the same drive."""
    if not MIN_SECONDS <= seconds <= MAX_SECONDS:
        raise InputError(f"a drive lasts from {MIN_SECONDS} s to {MAX_SECONDS // 3600} hours, not {seconds:g} s")
    driving, road, device = np.random.default_rng(seed).spawn(3)
    path = Driver(driving, scenario).drive(round(seconds * RATE))
    sensor = Sensor(device, scenario)
    recording = sensor.record(path, ride(road, path, scenario), name)
    return Drive(recording, label_path(path), path, sensor.mount, sensor.handled)
