"""Compares a whole-trip file with the model that it came from."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from imunet.export.offline.runner import OnnxTripFinder
from imunet.io.recording import Recording
from imunet.models.feed import Clock, log_chunks
from imunet.models.joining import Joiner
from imunet.models.live import joined_rows
from imunet.models.stepwise import StepFinder, tail_seconds
from imunet.nn.memory import Memory
from imunet.simulate import SCENARIOS, simulate_drive
from imunet.vocabulary import mount_letters


def differences(model: StepFinder, exported: OnnxTripFinder, recording: Recording, mount: str) -> Mapping[str, float]:
    """The largest in each output: NaN where a value is, and infinite where the shapes differ."""
    layout = model.layout(causal=False)
    chunks = list(log_chunks(recording, Clock(), tail_seconds(layout)))
    expected, found = model.run(chunks, mount, causal=False), exported.call(chunks, mount)
    if layout.tracks:  # of which the file gives none, if it finds an input implausible
        expected["events"] = joined_rows(Joiner(layout, exported.aggressive), expected, Memory())["events"]
    return {
        name: float(np.abs(found[name] - rows).max(initial=0)) if found[name].shape == rows.shape else np.inf
        for name, rows in expected.items()
    }


def offline_difference(model: StepFinder, exported: object) -> float:
    """The largest in any output, on a test drive."""
    assert isinstance(exported, OnnxTripFinder)
    drive = simulate_drive(300, scenario=replace(SCENARIOS["town"], rates=(60,), gaps_per_hour=30))
    mounts = "auto", mount_letters(drive.mount)
    return float(np.max([list(differences(model, exported, drive.recording, mount).values()) for mount in mounts]))
