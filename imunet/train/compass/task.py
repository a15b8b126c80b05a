"""Teaches the compass how far to trust each cue, by the likelihood that its running tally gives the true forward."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import torch
from torch import Tensor

from imunet.models.feed import Clock, log_chunks, log_frames
from imunet.nn.frontend import FrontEnd
from imunet.nn.frontend.compass import AXES, Compass, Cues, Votes
from imunet.nn.frontend.framing import FRAMES_PER_STEP, STEP_SECONDS
from imunet.nn.memory import Memory
from imunet.nn.vectors import TIME, unit
from imunet.simulate import SCENARIOS, simulate_drive
from imunet.simulate.carriage import RIDING
from imunet.train.data.simulated import as_people_log
from imunet.train.front_end import Log, PartTask, SimulatedLogs

LOG_SECONDS = 80
LOG_STEPS = round(LOG_SECONDS / STEP_SECONDS)
SCORED_EVERY = 5  # steps
HIDDEN_STEERING = 0.3  # the share of logs whose turns say nothing, so that pushes learn to speak alone
SHOWN_SPEED = 0.3  # the share of logs
WRONG_WEIGHT = 1.0  # more for each nat of surprise past `USUAL_SURPRISE`: being unsure is cheaper than being wrong
USUAL_SURPRISE = 5.0

_front_end = cache(FrontEnd)


class CompassData(SimulatedLogs):
    log_seconds = LOG_SECONDS

    @torch.no_grad()
    def simulate(self, scenario: str, seed: Sequence[int]) -> Log:
        """One log's `Cues`, and at each step whether it votes, up, the true forward, and whether that still holds."""
        rng, front_end = np.random.default_rng((*seed, 1)), _front_end()
        drive = simulate_drive(LOG_SECONDS + 1, seed, replace(as_people_log(SCENARIOS[scenario], rng), earth_axes=0))
        recording = drive.recording if rng.random() < SHOWN_SPEED else replace(drive.recording, speed=None)
        chunks = log_chunks(recording, Clock(), LOG_SECONDS - recording.time[-1] + 2)
        frames = torch.cat(list(log_frames(front_end.framer, chunks, torch.device("cpu"))), 1)[:, :LOG_STEPS]
        evidence, cues = front_end.observe(front_end.stepper(frames, Memory()), Memory())
        up = unit((evidence.sampled * evidence.straight * evidence.accel).cumsum(TIME))
        unmoved = np.minimum.accumulate(drive.situation == RIDING)[::FRAMES_PER_STEP][None, :LOG_STEPS]
        forward = torch.tensor(drive.mount[0], dtype=up.dtype)[:, None].expand(3, LOG_STEPS)
        return *(rows[0] for rows in (*cues, evidence.sampled, up)), forward, torch.tensor(unmoved)


class CompassTask(PartTask):
    """Writes the state dict of a `Compass`."""

    def make_part(self) -> Compass:
        return Compass()

    def training_step(self, batch: Sequence[Tensor]) -> Tensor:
        pointers, sideways, circumstances, sampled, *truth = batch
        compass: Compass = self.part  # type: ignore[assignment]
        steering = torch.rand(len(pointers), 1, 1, 1) > HIDDEN_STEERING
        pointers = torch.cat([pointers[:, :AXES] * steering, pointers[:, AXES:]], 1)
        votes = Votes(*(part * sampled for part in compass.vote(Cues(pointers, sideways, circumstances))))
        total = compass.tally(votes, torch.ones_like(sampled), True, Memory())
        up, forward, unmoved = (rows[..., ::SCORED_EVERY] for rows in truth)
        surprise = compass.surprise(Votes(*(part[..., ::SCORED_EVERY] for part in total)), up, forward)
        loss = ((surprise + WRONG_WEIGHT * (surprise - USUAL_SURPRISE).clamp(0, 5)) * unmoved).mean()
        self.log("compass", loss, on_step=False, on_epoch=True)
        return loss
