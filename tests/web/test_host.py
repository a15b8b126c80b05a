"""exports/host.js against `imunet.Stream`."""

import json
import subprocess
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

from imunet import Stream, load_model
from imunet.models.base import Layout
from imunet.models.stepwise import StepFinder
from imunet.vocabulary import AGGRESSIVE_G, REASONS, limit_for

TRACKS = {
    "lateral": ["none", "left_turn", "right_turn", "left_lane_change"],
    "longitudinal": ["none", "accelerate", "brake"],
    "own": ["none", "pothole", "hand_brake"],
}
LAYOUT = Layout(["stationary", "straight"], TRACKS, state_delay=2, event_delay=11, push_delay=1)


class Scripted(StepFinder):
    """Random outputs, which reach cases that a trained model seldom gives."""

    def __init__(self, rng, steps):
        def held(width):
            return np.repeat(rng.random((steps, width), np.float32), rng.integers(1, 14, steps), 0)[:steps]

        widths = {"state": len(LAYOUT.states)} | {track: len(names) for track, names in TRACKS.items()}
        self.outputs = {
            f"{name}_probs": held(n) + rng.random((steps, n), np.float32) / 20 for name, n in widths.items()
        }
        self.outputs |= {name: np.float32(held(1)[:, 0] > 0.1) for name in ("state_valid", "event_valid")}
        self.outputs |= {"finishing": held(3), "intensity": held(3) / 2, "motion": 4 * held(3) - 2}
        reasons = np.float32(rng.integers(1, 5, steps)) * (1 - self.outputs["state_valid"])
        self.outputs |= {"state_reason": reasons, "event_speed": 20 * held(1)[:, 0], "push": held(1)[:, 0] - 0.5}

    def layout(self, causal):
        return LAYOUT

    def open(self, mount):
        clock = 0

        def push(samples, dt):
            nonlocal clock
            first, clock = clock // 200_000, clock + int(np.rint(dt.astype(float) * 1e6).sum())
            return {name: rows[first : clock // 200_000] for name, rows in self.outputs.items()}

        return push


@pytest.fixture(scope="module")
def run_host(node, exports):
    session = load_model(exports / "imunet.onnx").session
    meta = json.loads(session.get_modelmeta().custom_metadata_map["imunet"]) | asdict(LAYOUT)
    meta["aggressive_by_class"] = {name: limit_for(name, AGGRESSIVE_G) for names in TRACKS.values() for name in names}

    def run(time, outputs, sizes, **options):
        job = {"meta": meta, "options": options, "rows": time[:, None].tolist(), "sizes": sizes}
        job["outputs"] = {name: rows.tolist() for name, rows in outputs.items()}
        command = [node, Path(__file__).with_name("scripted_host.mjs")]
        return json.loads(subprocess.check_output(command, input=json.dumps(job), text=True))

    return run


@pytest.mark.parametrize(
    ("seed", "aggressive"), [(0, {}), (1, {"turn": 0.1, "brake": 0.45}), (2, {"lane_change": 0.4})]
)
def test_joining_matches_python(run_host, python_events, assert_same_events, seed, aggressive):
    rng = np.random.default_rng(seed)
    time = 1.7e9 * seed + rng.uniform(0, 0.2, 6000).cumsum()
    for gap in (0.7, 60, 61, 86_400, -0.5):
        time[rng.integers(1, len(time)) :] += gap
    model = Scripted(rng, 4200)
    sizes = [*rng.choice([0, 1, 7, 50], 300).tolist(), len(time)]
    found = run_host(time, model.outputs, sizes, aggressive=aggressive)

    expected = python_events(model, np.pad(time[:, None], ((0, 0), (0, 7))), aggressive=aggressive)
    assert {event["severity"] for event in expected} == {"normal", "aggressive", ""}
    assert "u_turn" in {event["label"] for event in expected}
    assert_same_events(found["events"], expected, tolerance=1e-5)
    states = np.array(LAYOUT.states)[model.outputs["state_probs"].argmax(1)]
    states = np.where(model.outputs["state_valid"], states, "unknown")[LAYOUT.state_delay : len(found["states"])]
    assert found["states"] == ["unknown"] * LAYOUT.state_delay + states.tolist()
    reasons = np.array(["", *REASONS])[model.outputs["state_reason"].astype(int)]
    assert found["reasons"][LAYOUT.state_delay :] == reasons[LAYOUT.state_delay : len(found["states"])].tolist()
    stream, still = Stream(model, aggressive=aggressive), np.zeros((len(time), 3))
    alerts = stream.push(time, still, still).alerts + stream.finish().alerts
    assert found["alerts"] == [pytest.approx(alert._asdict(), abs=1e-6) for alert in alerts] != []


def test_time_steps_do_not_drift(run_host):
    time = 36_000 + np.arange(30_001) / 60  # no whole number of microseconds
    found = run_host(time, Scripted(np.random.default_rng(0), 2600).outputs, [1000] * 31)
    assert sum(found["microseconds"][: len(time)]) == 500_000_000


def test_webassembly_gives_the_vectors(node, web_runtime, exports):
    result = subprocess.run([node, exports / "check_vectors.js"], capture_output=True, text=True)
    assert result.returncode == 0 and result.stdout.count("ok: ") == 8, result.stdout + result.stderr
