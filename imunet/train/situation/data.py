"""Simulated logs as rows for the situation track."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from imunet.io import Recording
from imunet.models.feed import Clock, log_chunks
from imunet.nn.frontend.description import Describer
from imunet.nn.frontend.framing import FRAMES_PER_STEP, STEP_SECONDS, Framer
from imunet.nn.memory import Memory
from imunet.simulate import SCENARIOS, simulate_drive
from imunet.simulate.noise import choose
from imunet.simulate.scenarios import LOW_RATES
from imunet.train.data.simulated import as_people_log

LOG_SECONDS, CROP_SECONDS = 120, 50
LOG_STEPS, CROP_STEPS = round(LOG_SECONDS / STEP_SECONDS), round(CROP_SECONDS / STEP_SECONDS)
ACCEL_SCALE = (0.72, 1.4)


@torch.no_grad()
def described(recording: Recording) -> Tensor:
    """(1, steps, len(DESCRIBED)) for a whole log, and the step in which it ends."""
    framer, describer, memory = Framer(), Describer(), Memory()
    chunks = log_chunks(recording, Clock(), STEP_SECONDS)
    frames = (framer(torch.from_numpy(samples), torch.from_numpy(dt), memory / "framer") for samples, dt in chunks)
    return torch.cat([describer(part[None, :-1], memory) for part in frames if len(part) > 1], 1)


def simulated_rows(name: str, seed: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The signals (LOG_STEPS, len(DESCRIBED)) and situations (LOG_STEPS,) of one log, from a sensor with any fault."""
    rng = np.random.default_rng((*seed, 1))
    scenario = as_people_log(SCENARIOS[name], rng)
    # Noise and a gravity filter hide a turn's sideways force. Swivels are far rarer than such turns, and must stay so.
    if scenario.swivels_per_hour and scenario.vehicle:
        scenario = replace(scenario, poor_sensor=0.03, earth_axes=0, yaw_only=0.03)
    elif rng.random() < 0.1:
        scenario = replace(scenario, poor_sensor=1, gaps_per_hour=20)
    elif rng.random() < 0.08:
        scenario = replace(scenario, earth_axes=1)
    if scenario.broken_road == 1 and rng.random() < 0.4:  # jolts that alias look most like a hand
        scenario = replace(scenario, rates=LOW_RATES)
    drive = simulate_drive(LOG_SECONDS + 1, seed, scenario)
    accel, gyro = drive.recording.accel, drive.recording.gyro
    if rng.random() < 0.3:
        accel *= rng.uniform(*ACCEL_SCALE)
    if rng.random() < 0.05:  # one wild sample
        accel[rng.integers(len(accel)), rng.integers(3)] = rng.normal(0, 500)
    if gyro is not None and rng.random() < 0.1:  # a gyroscope that was never calibrated
        gyro += np.radians(rng.normal(0, 3, 3))
    # A step is as far from riding as any of its frames.
    situations = drive.situation[: LOG_STEPS * FRAMES_PER_STEP].reshape(LOG_STEPS, -1).max(1)
    return described(drive.recording)[0, :LOG_STEPS], torch.from_numpy(situations).long()


class Crops(Dataset[tuple[Tensor, Tensor]]):
    """A random stretch of each log, which is often its start, as a stream must be right from its first seconds."""

    def __init__(self, logs: Sequence[tuple[Tensor, Tensor]]) -> None:
        self.logs = logs

    def __len__(self) -> int:
        return len(self.logs)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        start = max(int(torch.randint(-CROP_STEPS // 2, LOG_STEPS - CROP_STEPS + 1, ())), 0)
        signals, situations = self.logs[index]
        return signals[start : start + CROP_STEPS], situations[start : start + CROP_STEPS]


class SituationData(LightningDataModule):
    """`hours` of two-minute logs, held in memory. `scenarios` gives the share of each."""

    def __init__(self, hours: float, scenarios: Mapping[str, float], batch_size: int = 32) -> None:
        super().__init__()
        self.hours, self.scenarios, self.batch_size = hours, scenarios, batch_size
        self.logs: list[tuple[Tensor, Tensor]] = []

    def setup(self, stage: str) -> None:
        seed = torch.initial_seed()
        rng, count = np.random.default_rng(seed), max(round(self.hours * 3600 / LOG_SECONDS), 1)
        self.logs = self.logs or [simulated_rows(choose(rng, self.scenarios), (seed, log)) for log in range(count)]

    def train_dataloader(self) -> DataLoader[tuple[Tensor, Tensor]]:
        return DataLoader(Crops(self.logs), self.batch_size, shuffle=True)
