"""Test vectors for an exported file: simulated drives, with its outputs and the events of `imunet.Stream`."""

import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from imunet import Stream
from imunet.export.runner import OnnxStepFinder, open_onnx
from imunet.export.streaming import ROWS
from imunet.export.writer import TOLERANCE
from imunet.io.atomic import atomic_path
from imunet.models.base import Event, Outputs
from imunet.models.feed import Clock, mount_input
from imunet.models.joining.rows import read_events
from imunet.models.stepwise import StepFinder, tail_seconds
from imunet.nn.segment_features import AXES
from imunet.simulate import SCENARIOS, simulate_drive
from imunet.vocabulary import U_TURN_DEGREES, limit_for, mount_letters

CANDIDATES = 40
DECIMALS = 4
BUSY_TOWN = replace(
    SCENARIOS["town"],
    moves={"turn": 3, "u_turn": 1, "lane_change": 2, "stop": 2, "change_speed": 1},
    temper=(0.4, 0.5),
    rates=(100,),
    poor_sensor=0,
    yaw_only=0,
)


class Case(NamedTuple):
    time: np.ndarray  # (N,) s
    samples: np.ndarray  # (N, 7)
    mount: str


def plain_case(seed: int) -> Case:
    """Uneven samples, with neither speed nor a declared mount."""
    case = _uneven_drive(70, seed)
    case.samples[:, 6] = np.nan
    return case._replace(mount="auto")


def rough_case(seed: int) -> Case:
    """Speed and a declared mount, on a Unix clock, with each fault that a host must survive."""
    time, samples, mount = _uneven_drive(50, seed)
    samples[200:260, 6] = np.nan
    samples[300, 0] = np.nan
    time[400], time[420] = time[399], time[410]
    time[600:] += 1.5
    time[-200:] += 3600
    return Case(time + 1.7e9, samples, mount)


def _uneven_drive(seconds: float, seed: int) -> Case:
    """A second at 100 Hz, then about 18 Hz."""
    drive, rng = simulate_drive(seconds, seed, BUSY_TOWN), np.random.default_rng(seed)
    log = drive.recording
    kept = np.append(np.arange(100), 100 + rng.integers(3, 9, len(log.time)).cumsum())
    kept = kept[kept < len(log.time)]
    speed = np.interp(log.time, np.linspace(0, seconds, len(drive.path.speed)), np.abs(drive.path.speed))
    columns = [(log.accel, 2), (log.gyro, 4), (speed, 1)]
    samples = np.column_stack([np.asarray(values, float)[kept].round(decimals) for values, decimals in columns])
    return Case(log.time[kept] + rng.uniform(0, 1e-3, len(kept)), samples, mount_letters(drive.mount))


def write_vectors(file: Path, folder: Path) -> None:
    """Write test vectors for an exported `file` of any contract."""
    model = open_onnx(file)
    if isinstance(model, OnnxStepFinder):
        vectors = {"plain": _best(model, plain_case), "rough": _best(model, rough_case)}
    else:
        vectors = {"call": _one_call(model)}
    folder.mkdir(parents=True, exist_ok=True)
    for name, vector in vectors.items():
        lines = (
            f'"{key}":{json.dumps(value, separators=(",", ":"), allow_nan=False)}' for key, value in vector.items()
        )
        with atomic_path(folder / f"{name}.json") as temporary:
            temporary.write_text("{" + ",\n".join(lines) + "}\n")


def _best(model: OnnxStepFinder, make_case: Callable[[int], Case]) -> dict[str, Any]:
    """The richest of the drives whose decisions do not hang on rounding, or else the nearest to that."""
    trials = (_try(model, make_case(seed)) for seed in range(CANDIDATES))
    _, _, case = max((trial for trial in trials if trial), key=lambda trial: trial[:2])
    time, samples, dt = _closed(model, case)
    outputs = model.live(case.mount, model.aggressive).push(samples.astype(np.float32), dt)
    _, events, alerts = Stream(model, case.mount).push(time, samples[:, :3], samples[:, 3:6], samples[:, 6])
    return {
        "tolerance": TOLERANCE,
        "mount_name": case.mount,
        "mount": mount_input(case.mount).tolist(),
        "time": time.tolist(),
        "dt": dt.astype(float).round(6).tolist(),
        "samples": _plain(samples, 6),
        "outputs": {name: _plain(rows) for name, rows in outputs.items() if name not in (*ROWS, "implausible")},
        "rows": {name: sorted(_plain(outputs[name])) for name in ("events", "alerts") if name in outputs},
        "events": [event._asdict() for event in events],
        "alerts": [alert._asdict() for alert in alerts],
    }


def _closed(model: StepFinder, case: Case) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Time, samples and time steps, with the gap that ends a stream."""
    time = np.append(case.time, case.time[-1] + tail_seconds(model.layout(causal=True))).round(6)
    return time, np.vstack([case.samples, case.samples[-1]]), Clock().steps(time - time[0])


def _try(model: OnnxStepFinder, case: Case) -> tuple[float, int, Case] | None:
    """How steady a case is, where 1 is enough, and how many kinds of event it has."""
    _, samples, dt = _closed(model, case)
    outputs = model.live(case.mount, model.aggressive).push(samples.astype(np.float32), dt)
    if outputs["implausible"].any():
        return None
    nudged = samples * np.random.default_rng(0).normal(1, 1e-6, samples.shape)
    shaken = model.open(case.mount)(nudged.astype(np.float32), dt)
    shift = max(np.abs(rows - outputs[name]).max() for name, rows in shaken.items())
    events = read_events(outputs["events"], model.description["labels"]) if "events" in outputs else []
    steadiness = min(1, TOLERANCE / 10 / (shift + 1e-12), _narrowest_decision(model, outputs, events) / TOLERANCE)
    return steadiness, len({event.label for event in events}) + len({event.severity for event in events}), case


def _narrowest_decision(model: StepFinder, outputs: Outputs, events: list[Event]) -> float:
    margins = [
        np.abs(outputs[name] - 0.5).min() for name in ("finishing", "state_valid", "event_valid") if name in outputs
    ]
    for name in (name for name in outputs if name.endswith("_probs")):
        valid = outputs["state_valid" if name == "state_probs" else "event_valid"] > 0.5
        margins.append(np.diff(np.sort(outputs[name][valid])[:, -2:]).min(initial=1))
    margins += [abs(event.peak_g - (limit_for(event.label, model.aggressive) or 0)) for event in events]
    margins += [abs(abs(event.heading_change_deg) - U_TURN_DEGREES) for event in events]
    return float(min(margins))


def _one_call(model: Any) -> dict[str, Any]:
    """For a graph that keeps no state: a whole trip, or some segments."""
    if isinstance(model, StepFinder):
        case = rough_case(0)
        inputs = {
            "samples": case.samples,
            "dt": Clock().steps(case.time - case.time[0]),
            "mount": mount_input(case.mount),
        }
        inputs["limits"] = np.zeros(len(model.aggressive))
        inputs = {name: values.astype(np.float32) for name, values in inputs.items()}
    else:
        segments = np.random.default_rng(0).normal(0, 0.1, (3, 60, len(AXES))).cumsum(1).round(3)
        inputs = {"segments": segments.astype(np.float32), "lengths": np.array([60, 50, 55])}
    names = [output.name for output in model.session.get_outputs()]
    return {
        "tolerance": TOLERANCE,
        "inputs": {name: _plain(values, 6) for name, values in inputs.items()},
        "outputs": dict(zip(names, map(_plain, model.session.run(names, inputs)), strict=True)),
    }


def _plain(values: np.ndarray, decimals: int = DECIMALS) -> list[Any]:
    """For JSON, where NaN is null."""
    rounded = values.astype(float).round(decimals) if values.dtype.kind == "f" else values
    return np.where(np.isnan(rounded), np.array(None), rounded).tolist()
