"""Simulated drives to train on, which vary as real logs do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path

import numpy as np

from imunet import simulate
from imunet.errors import InputError
from imunet.io import Recording
from imunet.simulate import SCENARIOS, Scenario, simulate_drive
from imunet.simulate.noise import log_uniform
from imunet.simulate.scenarios import LOOSE_HOLDERS, LOW_RATES
from imunet.train.data.examples import Example
from imunet.vocabulary import UNKNOWN

SHORT_SECONDS = 90


@dataclass(frozen=True)
class SimulatedDrive:
    """Its own car, driver and sensor. Some show the model speed or a declared mount, as real logs do."""

    seed: tuple[int, ...]
    seconds: float
    scenario: str = "mixed"
    fingerprint: str = ""

    @property
    def key(self) -> str:
        return repr(self)

    def load(self) -> Example:
        rng = np.random.default_rng((*self.seed, 1))
        scenario = as_people_log(SCENARIOS[self.scenario], rng)
        if self.seconds < SHORT_SECONDS:  # clips of one manoeuvre, often from home-made loggers
            scenario = replace(scenario, poor_sensor=2 * scenario.poor_sensor)
        drive = simulate_drive(self.seconds, self.seed, scenario, "drive_" + "_".join(map(str, self.seed)))
        recording, speed = drive.recording, None
        if rng.random() < 0.2 and recording.speed is not None:  # held between fixes, or blank
            fresh = np.diff(recording.speed, prepend=np.nan) != 0
            speed = np.where(fresh | (rng.random() < 0.6), recording.speed, np.float32("nan"))
        declared = rng.random() < (0.7 if self.seconds < SHORT_SECONDS else 0.2)
        declared &= scenario.holders != LOOSE_HOLDERS
        if declared and not recording.mount:  # a declared mount is roughly right
            recording = _nearly_square(recording, drive.mount, rng)
        mount = recording.mount or ("flu" if declared else "auto")
        steps = np.arange(len(drive.path.speed)) / simulate.RATE
        true_speed = np.interp(recording.time, steps, drive.path.speed)
        known = [label for label in drive.labels if label.label != UNKNOWN]
        unknown = [label for label in drive.labels if label.label == UNKNOWN and label.track != "state"]
        return Example(replace(recording, speed=speed), known, mount, true_speed, unknown)


def as_people_log(scenario: Scenario, rng: np.random.Generator) -> Scenario:
    """Gives some drives a slow logger, a loose device, dropouts, a racing driver, bad speed or a start in reverse."""
    if rng.random() < 0.14 or scenario.rates == LOW_RATES:
        scenario = replace(scenario, rates=loose_low_rates(rng))
    if rng.random() < 0.18 and list(scenario.holders) == ["fixed"]:
        scenario = replace(scenario, holders=LOOSE_HOLDERS)
    if rng.random() < 0.06:
        scenario = replace(scenario, dropouts_per_hour=rng.uniform(50, 500))
    if rng.random() < 0.025 and not scenario.moves:
        scenario = replace(scenario, moves=SCENARIOS["grip_limit"].moves, roads=SCENARIOS["grip_limit"].roads)
    return replace(
        scenario,
        earth_axes=scenario.earth_axes or 0.05,
        gaps_per_hour=3,
        wrong_tilt_axes=0.05,
        new_surface=0.25,
        throttled=0.08,
        kerbs_per_hour=scenario.kerbs_per_hour or 40,
        broken_road=scenario.broken_road or 0.06 * ("town" in scenario.roads),
        speed_faults=scenario.speed_faults or 0.4,
        backs_out=scenario.backs_out or 0.06 * ("town" in scenario.roads),
    )


def loose_low_rates(rng: np.random.Generator) -> tuple[float, ...]:
    """Mostly a little off their round values, so that samples fall anywhere in a model's step."""
    error = log_uniform(rng, 0.001, 0.08) if rng.random() < 0.75 else 0
    return tuple(rate * (1 + error) for rate in LOW_RATES)


def _nearly_square(recording: Recording, mount: np.ndarray, rng: np.random.Generator) -> Recording:
    from scipy.spatial.transform import Rotation

    turn = (mount.T @ Rotation.from_rotvec(rng.normal(0, 0.08, 3)).as_matrix()).astype(np.float32)
    turned = {name: getattr(recording, name) @ turn for name in ("accel", "gyro", "mag")}
    return replace(recording, **turned)


def simulated_drives(
    hours: float, seed: Sequence[int], scenario: str | Mapping[str, float] = "mixed"
) -> list[SimulatedDrive]:
    """Many short drives, since variety in cars and sensors teaches more than length. `scenario` may give shares."""
    shares = {scenario: 1.0} if isinstance(scenario, str) else scenario
    for name in shares:
        if name not in SCENARIOS:
            raise InputError(f"no scenario is called {name!r}; choose from {', '.join(SCENARIOS)}")
    odds = np.array(list(shares.values())) / sum(shares.values())
    source = b"".join(file.read_bytes() for file in sorted(Path(simulate.__file__).parent.glob("*.py")))
    fingerprint = sha256(source).hexdigest()
    rng, drives, left = np.random.default_rng(seed), list[SimulatedDrive](), hours * 3600
    while left > 0:
        seconds = round(rng.uniform(12, 55) if rng.random() < 0.7 else rng.uniform(100, 600))
        drives.append(SimulatedDrive((*seed, len(drives)), seconds, str(rng.choice(list(shares), p=odds)), fingerprint))
        left -= seconds
    return drives
