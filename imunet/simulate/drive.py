"""One simulated drive, from driver to log."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from imunet.errors import InputError
from imunet.io.labels import Label
from imunet.io.recording import Recording
from imunet.runs import true_runs
from imunet.simulate.cabin import Cabin
from imunet.simulate.carriage import HANDLED, RIDING, Carriage
from imunet.simulate.driver import Driver
from imunet.simulate.hand import Hand
from imunet.simulate.labelling import label_path
from imunet.simulate.noise import RATE
from imunet.simulate.person import Person
from imunet.simulate.plan import Path
from imunet.simulate.scenarios import Scenario
from imunet.simulate.sensor import Sensor
from imunet.simulate.vehicle import ride
from imunet.vocabulary import UNKNOWN

MIN_SECONDS, MAX_SECONDS = 5, 24 * 3600


@dataclass
class Drive:
    """A log with the truth behind it."""

    recording: Recording
    labels: list[Label]  # `unknown` on every track while the device is not riding
    path: Path  # true motion at 50 Hz
    mount: np.ndarray  # (3, 3): forward, left and up in sensor axes, until the device is first handled
    situation: np.ndarray  # (N,) at 50 Hz, indices into `SITUATIONS`. A device that lies still counts as riding.

    @property
    def handled(self) -> list[tuple[float, float]]:
        """Spans in seconds."""
        return [(start / RATE, end / RATE) for start, end in true_runs(self.situation == HANDLED)]


def simulate_drive(
    seconds: float, seed: int | Sequence[int] = 0, scenario: Scenario = Scenario(), name: str = "drive"
) -> Drive:
    """Simulate one car, driver and sensor for `seconds`. The same arguments give the same drive."""
    if not MIN_SECONDS <= seconds <= MAX_SECONDS:
        raise InputError(f"a drive lasts from {MIN_SECONDS} s to {MAX_SECONDS // 3600} hours, not {seconds:g} s")
    driving, road, device, people = np.random.default_rng(seed).spawn(4)
    hand = Hand(people, Carriage(round(seconds * RATE)))
    path = _travel(driving, hand, scenario)
    body = ride(road, path, scenario)
    Cabin(hand, body, scenario).carry()
    sensor, situation = Sensor(device, scenario), hand.carriage.situation
    recording = sensor.record(path, body, hand.carriage, name)
    return Drive(recording, _unknown_unless_riding(label_path(path), situation), path, sensor.mount, situation)


def _travel(driving: np.random.Generator, hand: Hand, scenario: Scenario) -> Path:
    """The vehicle's path. Time on foot, for which it stands still, is added to the hand's carriage."""
    rng, aboard = hand.rng, hand.carriage.aboard
    count = len(aboard)
    if not scenario.vehicle:
        aboard[:] = False
        if scenario.activities:
            Person(hand, scenario).spend(0, count)
        return Path(np.zeros(count), np.zeros(count), np.zeros(count), [])
    driver = Driver(driving, scenario)
    if not scenario.activities:
        return driver.drive(count)
    person = Person(hand, scenario)
    person.spend(0, int(rng.uniform(0.05, 0.3) * count))
    boarded = person.now + int(rng.uniform(4, 8) * RATE)
    person.climb(person.now, boarded)
    path = driver.drive(count, boarded, int(rng.uniform(0.55, 0.8) * count))
    outside = driver.parked_from + int(rng.uniform(4, 8) * RATE)
    person.climb(driver.parked_from, outside)
    person.spend(outside, count)
    aboard[:boarded] = aboard[driver.parked_from :] = False
    return path


def _unknown_unless_riding(labels: list[Label], situation: np.ndarray) -> list[Label]:
    hidden = true_runs(situation != RIDING)
    if not hidden:
        return labels
    starts, ends = np.array(true_runs(situation == RIDING)).reshape(-1, 2).T / RATE
    tracks = list(dict.fromkeys(label.track for label in labels))
    pieces = [Label(start / RATE, end / RATE, UNKNOWN, "", track) for track in tracks for start, end in hidden]
    for label in labels:
        for ride_index in range(np.searchsorted(ends, label.start, "right"), np.searchsorted(starts, label.end)):
            start, end = max(label.start, float(starts[ride_index])), min(label.end, float(ends[ride_index]))
            pieces.append(label._replace(start=start, end=end))
    return sorted(pieces, key=lambda label: (tracks.index(label.track), label.start))
