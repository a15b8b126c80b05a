"""Writes the test vectors: simulated drives, with the outputs of imunet.onnx and the events of `imunet.Stream`."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from imunet import Stream
from imunet.export.runner import open_onnx
from imunet.export.writer import TOLERANCE
from imunet.io.atomic import atomic_path
from imunet.models.base import Event, Outputs
from imunet.models.feed import Clock, mount_input
from imunet.models.stepwise import StepFinder, tail_seconds
from imunet.simulate import SCENARIOS, simulate_drive
from imunet.vocabulary import U_TURN_DEGREES, limit_for, mount_letters

HERE = Path(__file__).parent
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


def build_vector(model: StepFinder, case: Case) -> dict[str, Any] | None:
    """`None` if another CPU's rounding could change a decision."""
    time = np.append(case.time, case.time[-1] + tail_seconds(model.layout(causal=True))).round(6)
    samples = np.vstack([case.samples, case.samples[-1]])
    dt = Clock().steps(time - time[0])
    outputs = model.open(case.mount)(samples.astype(np.float32), dt)
    events = sorted(Stream(model, case.mount).push(time, samples[:, :3], samples[:, 3:6], samples[:, 6]).events)
    nudged = samples * np.random.default_rng(0).normal(1, 1e-6, samples.shape)
    shaken = model.open(case.mount)(nudged.astype(np.float32), dt)
    if any(np.abs(shaken[name] - outputs[name]).max() > TOLERANCE / 10 for name in outputs):
        return None
    if _narrowest_decision(model, outputs, events) < TOLERANCE:
        return None
    return {
        "tolerance": TOLERANCE,
        "mount_name": case.mount,
        "mount": mount_input(case.mount).tolist(),
        "time": time.tolist(),
        "dt": dt.astype(float).round(6).tolist(),
        "samples": np.where(np.isnan(samples), np.array(None), samples).tolist(),
        "outputs": {name: rows.astype(float).round(DECIMALS).tolist() for name, rows in outputs.items()},
        "events": [event._asdict() for event in events],
    }


def _narrowest_decision(model: StepFinder, outputs: Outputs, events: list[Event]) -> float:
    valid = {name: outputs["state_valid" if name == "state_probs" else "event_valid"] > 0.5 for name in outputs}
    margins = [
        np.diff(np.sort(outputs[name][valid[name]])[:, -2:]).min() for name in outputs if name.endswith("_probs")
    ]
    margins += [np.abs(outputs[name] - 0.5).min() for name in ("finishing", "state_valid", "event_valid")]
    margins += [abs(event.peak_g - (limit_for(event.label, model.aggressive) or 0)) for event in events]
    margins += [abs(abs(event.heading_change_deg) - U_TURN_DEGREES) for event in events]
    return float(min(margins))


def _variety(vector: dict[str, Any]) -> int:
    return sum(len({event[field] for event in vector["events"]}) for field in ("label", "severity"))


def main() -> None:
    model = open_onnx(HERE / "imunet.onnx")
    if not isinstance(model, StepFinder):
        raise SystemExit("imunet.onnx is not a streaming model")
    (HERE / "vectors").mkdir(exist_ok=True)
    for name, make_case in {"plain": plain_case, "rough": rough_case}.items():
        steady = list(filter(None, (build_vector(model, make_case(seed)) for seed in range(CANDIDATES))))
        if not steady:
            raise SystemExit(f"the model's answers to all {CANDIDATES} {name} drives hang on rounding")
        vector, path = max(steady, key=_variety), HERE / "vectors" / f"{name}.json"
        lines = (
            f'"{key}":{json.dumps(value, separators=(",", ":"), allow_nan=False)}' for key, value in vector.items()
        )
        with atomic_path(path) as temporary:
            temporary.write_text("{" + ",\n".join(lines) + "}\n")
        labels = ", ".join(event["label"] for event in vector["events"])
        print(f"Wrote {path}, {path.stat().st_size / 1e3:.0f} kB, the richest of {len(steady)} steady drives: {labels}")


if __name__ == "__main__":
    main()
