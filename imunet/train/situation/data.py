"""Simulated logs as rows for the situation track."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from imunet.io import Recording
from imunet.models.feed import Clock, log_chunks
from imunet.nn.frontend.description import Describer
from imunet.nn.frontend.faults import GuardedFramer
from imunet.nn.frontend.framing import STEP_SECONDS
from imunet.nn.frontend.steps import Stepper
from imunet.nn.memory import Memory
from imunet.simulate import RATE, SCENARIOS, Drive, simulate_drive
from imunet.train.data.simulated import as_people_log, loose_low_rates
from imunet.train.front_end import Log, SimulatedLogs

PIECES, PIECE_SECONDS, LATEST_START = 3, 45, 8  # short pieces, as a stream must be right from its first seconds
PIECE_STEPS = round(PIECE_SECONDS / STEP_SECONDS)
ACCEL_SCALE = (0.72, 1.4)
_STEPPER, _DESCRIBER = Stepper(), Describer()


def simulated_rows(name: str, seed: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The signals (PIECES, PIECE_STEPS, len(DESCRIBED)) and situations of one log, from a sensor with any fault."""
    rng = np.random.default_rng((*seed, 1))
    scenario = as_people_log(SCENARIOS[name], rng)
    # Noise and a gravity filter hide a turn's sideways force. Swivels are far rarer than such turns, and must stay so.
    if scenario.swivels_per_hour and scenario.vehicle:
        scenario = replace(scenario, poor_sensor=0.03, earth_axes=0, yaw_only=0.03)
    elif rng.random() < 0.1:
        scenario = replace(scenario, poor_sensor=1, gaps_per_hour=20)
    elif rng.random() < 0.08:
        scenario = replace(scenario, earth_axes=1)
    if scenario.broken_road == 1 and rng.random() < 0.5:  # jolts that alias look most like a hand
        scenario = replace(scenario, rates=loose_low_rates(rng))
    drive = simulate_drive(PIECES * PIECE_SECONDS + LATEST_START + 1, seed, scenario)
    accel, gyro = drive.recording.accel, drive.recording.gyro
    if rng.random() < 0.3:
        accel *= rng.uniform(*ACCEL_SCALE)
    if gyro is not None and rng.random() < 0.1:  # a gyroscope that was never calibrated
        gyro += np.radians(rng.normal(0, 3, 3))
    first = rng.uniform(0, LATEST_START) if rng.random() < 0.5 else 0
    signals, situations = zip(*(_piece(drive, first + index * PIECE_SECONDS) for index in range(PIECES)), strict=True)
    return torch.stack(signals), torch.stack(situations)


@torch.no_grad()
def _piece(drive: Drive, start: float) -> tuple[Tensor, Tensor]:
    """What a stream that is opened at `start` seconds would see, and the truth."""
    log = drive.recording
    rows = slice(*np.searchsorted(log.time, [start, start + PIECE_SECONDS]))
    time, gyro = log.time[rows], None if log.gyro is None else log.gyro[rows]
    piece = Recording(log.name, time - time[0], log.accel[rows], gyro)
    ((samples, dt),) = log_chunks(piece, Clock(), PIECE_SECONDS - piece.time[-1] + STEP_SECONDS)
    frames = GuardedFramer()(torch.from_numpy(samples), torch.from_numpy(dt), Memory())[None, :PIECE_STEPS]
    truth = drive.situation.take(round(time[0] * RATE) + np.arange(PIECE_SECONDS * RATE), mode="clip")
    signals = _DESCRIBER(_STEPPER(frames, Memory()), Memory())[0]
    # A step is as far from riding as any moment in it.
    return signals, torch.from_numpy(truth.reshape(PIECE_STEPS, -1).max(1)).long()


class SituationData(SimulatedLogs):
    log_seconds = PIECES * PIECE_SECONDS

    def simulate(self, scenario: str, seed: Sequence[int]) -> Log:
        return simulated_rows(scenario, seed)
