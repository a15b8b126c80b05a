import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from scipy.spatial.transform import Rotation

import imunet
from imunet.io import write_log
from imunet.models.files import SHIPPED, read_model, save_model
from imunet.nn.memory import Memory
from imunet.scoring.figures import figures
from imunet.scoring.tallies import tally, total
from imunet.simulate import SCENARIOS, simulate_drive
from imunet.vocabulary import AGGRESSIVE_G

BOTH_MODES = pytest.mark.parametrize("causal", [False, True])


def kinds(result, *names):
    return [row["label"] for row in result.events.to_pylist() if not names or row["label"] in names]


def rows_of(log, keep):
    return replace(log, time=log.time[keep], accel=log.accel[keep], gyro=log.gyro[keep], mag=None, positions=None)


@BOTH_MODES
def test_unseen_simulated_drives_are_recognised(model, causal):
    drives = [simulate_drive(400, (77, seed), replace(SCENARIOS["calm"], roads=("town",))) for seed in range(6)]
    found = [model.find(replace(d.recording, speed=None), "auto", causal, AGGRESSIVE_G) for d in drives]
    scores = figures(total(tally(f, d.labels, d.recording.time) for f, d in zip(found, drives, strict=True)))
    assert scores["accuracy"] > (0.9 if causal else 0.94)
    assert scores["event F1"] > (0.85 if causal else 0.92)


@BOTH_MODES
def test_a_scripted_drive_gives_its_events_with_their_sizes(scripted, causal):
    cruise = (15, 0, 0)
    log = scripted(cruise, (5, 0, 18), cruise, (4, 2, 0), cruise, (2.5, -5, 0), cruise, (7, 0, -26), cruise)
    events = imunet.recognize(log, causal=causal).events.to_pylist()
    assert [(event["label"], event["severity"]) for event in events] == [
        ("left_turn", "normal"),
        ("accelerate", "normal"),
        ("brake", "aggressive"),
        ("u_turn", "normal"),
    ]
    assert [event["start"] for event in events] == pytest.approx([15, 35, 54, 71.5], abs=1.2)
    assert [event["heading_change_deg"] for event in events] == pytest.approx([90, 0, 0, -182], abs=8)
    assert [event["peak_g"] for event in events] == pytest.approx([0.32, 0.2, 0.51, 0.25], abs=0.07)


def test_without_a_turn_pedals_are_reported_only_with_a_mount_or_speed(scripted):
    log = scripted((15, 0, 0), (5, 2, 0), (15, 0, 0), (4, -3, 0), (15, 0, 0))
    unaided = imunet.recognize(log)
    assert kinds(unaided) == []
    assert not unaided.summary["mount"]["known"]
    assert "u_turn" in unaided.summary["classes"]
    assert any("accelerate and brake" in note for note in unaided.summary["notes"])
    assert kinds(imunet.recognize(log, mount="flu")) == ["accelerate", "brake"]
    speed = np.interp(log.time, [15, 20, 35, 39], [10, 20, 20, 8]).astype(np.float32)
    assert kinds(imunet.recognize(replace(log, speed=speed))) == ["accelerate", "brake"]


@BOTH_MODES
def test_a_phone_turned_round_in_a_gap_does_not_swap_the_pedals(scripted, causal):
    cruise, corner = (12, 0, 0), (5, 0, 18)
    log = scripted(*[cruise, corner] * 12, cruise, (10, 0, 0), cruise, corner, cruise, (3, -2.5, 0), cruise)
    for sensor in (log.accel, log.gyro):
        sensor[log.time > 220, :2] *= -1
    result = imunet.recognize(rows_of(log, np.abs(log.time - 220) > 3), causal=causal)
    after_the_gap = [row["label"] for row in result.events.to_pylist() if row["start"] > 220]
    assert after_the_gap == ["left_turn", "brake"]


@pytest.mark.parametrize("stuck_at", [0, 15])
def test_a_frozen_speed_is_not_trusted(drive, stuck_at):
    log = drive.recording
    rows = np.c_[log.time, log.accel, log.gyro]
    frozen = imunet.recognize(np.c_[rows, np.full(len(rows), stuck_at)])
    assert frozen.events == imunet.recognize(rows).events
    assert any("one value" in note for note in frozen.summary["notes"])


def test_a_mount_that_gravity_contradicts_is_refused(scripted):
    with pytest.raises(imunet.InputError, match="lies level"):
        imunet.recognize(scripted((30, 0, 0)), mount="ufl")


def test_limits_set_the_severity(drive):
    events = imunet.recognize(drive.recording, aggressive={"brake": 0.05, "turn": 1.5}).events.to_pylist()
    assert {event["severity"] for event in events if event["label"] == "brake"} == {"aggressive"}
    assert {event["severity"] for event in events if event["label"].endswith("turn")} == {"normal"}
    with pytest.raises(imunet.InputError, match="lane_change"):
        imunet.recognize(drive.recording, aggressive={"swerve": 0.3})


@BOTH_MODES
def test_the_mount_does_not_matter(drive, causal):
    log, turn = drive.recording, Rotation.from_rotvec([1, -2, 0.5]).as_matrix().astype(np.float32)
    first, second = (
        imunet.recognize(each, causal=causal)
        for each in (log, replace(log, accel=log.accel @ turn, gyro=log.gyro @ turn))
    )
    assert kinds(first) == kinds(second) != []
    np.testing.assert_allclose(
        np.array(first.summary["mount"]["matrix"]) @ turn, second.summary["mount"]["matrix"], atol=1e-3
    )


def test_a_mirror_swaps_left_and_right(drive):
    log, mirror = drive.recording, np.float32([1, -1, 1])
    mirrored = kinds(imunet.recognize(replace(log, accel=log.accel * mirror, gyro=log.gyro * -mirror)))
    swapped = [kind.replace("left", "right") if "left" in kind else kind.replace("right", "left") for kind in mirrored]
    assert swapped == kinds(imunet.recognize(log))


@BOTH_MODES
@pytest.mark.parametrize("pause", [0, 200_000])
def test_gaps_are_unknown_and_no_event_crosses_a_long_one(drive, causal, pause):
    turn = next(label for label in drive.labels if label.label.endswith("turn") and label.start > 60)
    log = drive.recording
    log = rows_of(log, (np.abs(log.time - (turn.start + turn.end) / 2) > 0.4) & (np.abs(log.time - 40) > 6))
    log.time[log.time > 40] += pause
    result = imunet.recognize(log, causal=causal)
    states = result.states.to_pylist()
    assert [0, *(state["end"] for state in states)] == [*(state["start"] for state in states), round(log.time[-1], 6)]
    gaps = [log.time[index : index + 2] for index in np.flatnonzero(np.diff(log.time) > 0.5)]
    unknown = np.array([(s["start"], s["end"]) for s in states if s["label"] == "unknown"])
    settling = np.array([[0, 2 * causal * (end - start > 2)] for start, end in gaps])
    assert (np.abs(unknown - gaps - settling) <= 1e-5 + settling / 8).all()
    assert {state["reason"] for state in states} == {"", "gap"}
    start, end = max(gaps, key=np.ptp)
    assert all(event["end"] <= start + 1e-5 or event["start"] >= end - 1e-5 for event in result.events.to_pylist())
    assert result.summary["quality"]["handled_seconds"] == 0
    assert result.events["end"][-1].as_py() > 200 + pause


@BOTH_MODES
def test_a_handled_phone_is_unknown_and_its_new_mount_is_found(model, causal):
    scenario = replace(SCENARIOS["calm"], roads=("town",), rates=(50,), remounts_per_hour=6)
    drives = (simulate_drive(600, seed, scenario) for seed in range(100))
    drive = next(drive for drive in drives if len(drive.handled) == 1 and 100 < drive.handled[0][0] < 300)
    ((start, end),) = drive.handled
    found = model.find(replace(drive.recording, speed=None), "auto", causal, AGGRESSIVE_G)
    (unknown,) = [state for state in found.states if state.label == "unknown"]
    assert start - 2 < unknown.start < start + 2.5
    assert end - 0.5 < unknown.end < end + 9
    assert not [event for event in found.events if event.start < unknown.end and event.end > unknown.start]
    later = [label for label in drive.labels if label.start > end + 90]
    assert figures(tally(found, later, drive.recording.time))["event recall"] > 0.8


@BOTH_MODES
@pytest.mark.parametrize("noise", [0, 0.01])
def test_a_parked_car_is_stationary(causal, noise):
    rng = np.random.default_rng(0)
    rows = np.c_[np.arange(3000) / 50, rng.normal([0, 0, 9.81], noise, (3000, 3)), rng.normal(0, noise / 20, (3000, 3))]
    result = imunet.recognize(rows, causal=causal)
    assert result.summary["state_seconds"]["stationary"] > 58
    assert result.events.num_rows == 0


def test_gradients_reach_the_samples(drive):
    model, log = read_model(), drive.recording
    samples = torch.tensor(np.c_[log.accel, log.gyro, np.full(len(log.time), np.nan)][:5000], dtype=torch.float32)
    samples[1000:1100, 3:6], samples[2000:2020] = 0, torch.nan
    frames = model.framer(samples.requires_grad_(), torch.full((5000,), 0.02), Memory())[None, :-1]
    outputs = model(frames, torch.zeros(1, 4), Memory())
    sum(rows[..., 1].sum() for name, rows in outputs.items() if name.endswith("_probs")).backward()
    assert samples.grad[:, :6].isfinite().all()
    assert samples.grad.abs().sum() > 0


def test_a_model_file_round_trips_and_the_shipped_one_is_small(model, drive, tmp_path):
    save_model(model, tmp_path / "copy.safetensors")
    assert (
        imunet.recognize(drive.recording, tmp_path / "copy.safetensors").events
        == imunet.recognize(drive.recording).events
    )
    assert SHIPPED.stat().st_size < 800_000


def test_a_file_that_is_no_model_is_refused(tmp_path):
    (tmp_path / "cut.safetensors").write_bytes(SHIPPED.read_bytes()[:5000])
    torch.save({"weight": torch.ones(1)}, tmp_path / "pickle.pt")
    (tmp_path / "text.onnx").write_text("hello")
    save_file(load_file(SHIPPED), tmp_path / "future.safetensors", {"imunet": json.dumps({"format_version": 99})})
    causes = {"cut.safetensors": "damaged", "pickle.pt": "not an imunet model", "text.onnx": "imunet export"}
    for name, cause in (causes | {"future.safetensors": "newer", "absent": "no such"}).items():
        with pytest.raises(imunet.InputError, match=cause):
            imunet.load_model(tmp_path / name)


def test_recognition_imports_nothing_slow(drive, tmp_path):
    write_log(tmp_path / "log.csv", drive.recording)
    script = "import sys; from imunet.cli.main import main; main(sys.argv[1:]); print(*sys.modules, sep='\\n')"
    command = [sys.executable, "-c", script, "recognize", tmp_path / "log.csv", "--out", tmp_path / "out"]
    loaded = set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split("\n"))
    assert (tmp_path / "out/log/events.csv").exists()
    assert not loaded & {"lightning", "sklearn", "pandas", "torch._dynamo", "scipy.signal", "sympy", "onnx"}


def test_the_real_drives_score_well(shared):
    command = [sys.executable, shared / "score.py", "--json", "--command", f"{sys.executable} -m imunet recognize"]
    scores = json.loads(subprocess.run(command, capture_output=True, text=True, check=True).stdout)
    assert scores["state_accuracy"] >= 0.985
    assert min(scores["event_macro_recall"], scores["event_precision"]) >= 0.97
    assert scores["severity_accuracy"] >= 0.96
    assert scores["false_events_per_hour"] <= 6
    assert scores["false_lane_changes_per_hour"] <= 12


def test_the_turns_in_a_witmotion_log(shared):
    events = imunet.recognize(shared / "formats/witmotion_bin61/WIT38_car.TXT").events.to_pylist()
    turns = [event["heading_change_deg"] for event in events if event["label"].endswith("turn")]
    assert turns == pytest.approx([-80, -85, 100], abs=8)


@pytest.mark.cuda
@BOTH_MODES
def test_a_gpu_finds_the_same_events(drive, causal):
    on_gpu = imunet.recognize(drive.recording, imunet.load_model(device="cuda"), causal=causal)
    assert kinds(on_gpu) == kinds(imunet.recognize(drive.recording, causal=causal))
