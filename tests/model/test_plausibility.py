"""Wrong units are named, and right ones never are."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import imunet
from imunet.export.runner import shipped_graph
from imunet.models.feed import Clock
from imunet.nn.frontend.faults import GuardedFramer
from imunet.nn.frontend.plausibility import COMPLAINTS, StepChecks, check_samples
from imunet.nn.memory import Memory
from imunet.simulate import SCENARIOS, simulate_drive

MISTAKES = {"g": ("accel", 1 / 9.81), "mg": ("accel", 1000 / 9.81), "deg/s": ("gyro", 57.3), "km/h": ("speed", 3.6)}
MISTAKES |= {"mph": ("speed", 2.237), "ms": ("time", 1e3), "ns": ("time", 1e9)}


@pytest.fixture(scope="module")
def inputs():
    drive = simulate_drive(300, 3, replace(SCENARIOS["calm"], roads=("town",), rates=(25,)))
    log = drive.recording
    speed = np.interp(log.time, np.linspace(0, 300, len(drive.path.speed)), np.abs(drive.path.speed))
    return {"time": log.time, "accel": log.accel, "gyro": log.gyro, "speed": speed}


def mistaken(inputs, unit):
    name, factor = MISTAKES[unit]
    return name, inputs | {name: inputs[name] * factor}


@pytest.mark.parametrize("unit", MISTAKES)
def test_a_stream_names_the_input(inputs, unit):
    name, wrong = mistaken(inputs, unit)
    stream = imunet.Stream()
    with pytest.raises(imunet.InputError, match=rf"\b{name}\b"):
        for start in range(0, len(wrong["time"]), 25):
            stream.push(**{key: values[start : start + 25] for key, values in wrong.items()})
    assert not stream.open_events


@pytest.mark.parametrize("unit", ["g", "deg/s", "km/h"])
def test_a_stream_in_torch_names_it_too(model, inputs, unit):
    name, wrong = mistaken(inputs, unit)
    with pytest.raises(imunet.InputError) as raised:
        imunet.Stream(model).push(**wrong)
    assert str(raised.value) == COMPLAINTS[name]


@pytest.mark.parametrize("unit", [None, "g", "deg/s", "km/h", "ms"])
def test_the_graph_reports_it_and_gives_no_events(inputs, unit):
    name, given = mistaken(inputs, unit) if unit else (None, inputs)
    samples = np.column_stack([given["accel"], given["gyro"], given["speed"]]).astype(np.float32)
    count, graph = 60 if name == "time" else None, shipped_graph()
    outputs = graph.live("auto", graph.aggressive).push(samples[:count], Clock().steps(given["time"][:count]))
    assert outputs["implausible"].tolist() == [each == name for each in COMPLAINTS]
    assert bool(len(outputs["events"]) + len(outputs["open_events"]) + len(outputs["alerts"])) == (unit is None)


def test_real_logs_with_their_gnss_speed_pass(shared):
    """Every fifth of them, with the votes counted every ten seconds."""
    framer, checks = GuardedFramer(), StepChecks()
    for path in sorted([*shared.glob("drives/*.speed.csv.gz"), *shared.glob("wild/*.speed.csv.gz")])[::5]:
        log, fixes = pd.read_csv(str(path).replace(".speed", "")), pd.read_csv(path)
        log["speed"] = fixes["speed"].to_numpy()[(np.searchsorted(fixes["time"], log["time"], "right") - 1).clip(0)]
        samples = torch.tensor(log[["ax", "ay", "az", "gx", "gy", "gz", "speed"]].to_numpy(np.float32))
        dt, memory = torch.from_numpy(Clock().steps((log["time"] - log["time"][0]).to_numpy())), Memory()
        assert not check_samples(samples, dt, Memory()).any(), path
        assert not any(checks(frames, memory).any() for frames in framer(samples, dt, Memory()).split(50)), path
