"""Logs as people and failing sensors make them."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import imunet
from imunet.models.feed import Clock, log_chunks
from imunet.simulate import RATE, SCENARIOS, simulate_drive
from imunet.vocabulary import AGGRESSIVE_G, limit_for

pytestmark = pytest.mark.parametrize("causal", [False, True])
COMMAND = ["--command", f"{sys.executable} -m imunet recognize"]


def find(model, log, causal, mount="auto"):
    return model.find(log, mount, causal, AGGRESSIVE_G)


def rows_of(log, keep):
    return replace(log, time=log.time[keep], accel=log.accel[keep], gyro=log.gyro[keep], mag=None, positions=None)


def share_kept(clean, faulty):
    """Of the events in either, the share that the other has too, with its severity."""

    def has(events, one):
        return any(other[2:4] == one[2:4] and other.start < one.end and one.start < other.end for other in events)

    return np.mean([has(faulty, one) for one in clean] + [has(clean, one) for one in faulty])


def seconds(states, reason):
    return sum(state.end - state.start for state in states if state.reason == reason)


@pytest.mark.parametrize("scenario", ["walking", "running", "phone_in_use"])
def test_a_person_on_foot_gives_no_event(model, causal, scenario):
    for seed in range(3):
        found = find(model, simulate_drive(120, (31, seed), SCENARIOS[scenario]).recording, causal)
        assert found.events == []
        assert sum(s.end - s.start for s in found.states if s.label not in ("unknown", "stationary")) < 6
        assert scenario == "phone_in_use" or seconds(found.states, "no_vehicle") > 90


@pytest.mark.parametrize("degrees", [45, 90, 180])
def test_a_still_phone_that_is_swivelled_gives_no_event(causal, degrees):
    time, rng = np.arange(3000) / 50, np.random.default_rng(degrees)
    rate = np.radians(degrees) * np.sin(np.pi * np.clip(time - 30, 0, 2) / 2) ** 2
    rows = np.c_[time, rng.normal([0, 0, 9.81], 0.02, (3000, 3)), rng.normal(0, 0.002, (3000, 3))]
    rows[:, 6] += rate
    result = imunet.recognize(rows, causal=causal)
    assert result.events.num_rows == 0
    assert result.summary["trip_score"] is None


def test_a_mount_that_was_turned_unnoticed_is_given_up(model, drive, causal):
    log, up = drive.recording, drive.mount[2]
    turned = Rotation.from_rotvec(np.pi * up).as_matrix().astype(np.float32)
    twice = {name: np.concatenate([getattr(log, name), getattr(log, name) @ turned]) for name in ("accel", "gyro")}
    both = replace(log, time=np.arange(2 * len(log.time)) / 50, mag=None, positions=None, **twice)
    later = [
        e._replace(start=e.start - 300, end=e.end - 300) for e in find(model, both, causal).events if e.start > 390
    ]
    assert share_kept([event for event in find(model, log, causal).events if event.start > 90], later) > 0.85


def test_backing_out_never_turns_forward_round(model, causal):
    for seed in range(12):
        drive = simulate_drive(120, (32, seed), SCENARIOS["backing_out"])
        (aligned,) = model.align_log(log_chunks(replace(drive.recording, speed=None), Clock(), 3), "auto", causal)
        ahead = aligned.sure_mount[0, :, 0].numpy() @ drive.mount[0]
        assert ahead.min() >= 0
        assert ahead[-30] > 0.9


def test_pulling_away_is_reported_before_any_turn(model, scripted, causal):
    log = scripted((10, 0, 0), (6, 1.8, 0), (10, 0, 0), start=0)
    late = np.interp(np.floor(log.time) - 0.8, [10, 16], [0, 10.8]).astype(np.float32)
    assert [event.label for event in find(model, replace(log, speed=late), causal).events] == ["accelerate"]


@pytest.mark.parametrize("fault", ["wild", "not_finite", "high", "low", "dropouts"])
def test_a_faulty_sensor_gives_the_same_events(model, drive, causal, fault):
    log = replace(drive.recording, accel=drive.recording.accel.copy(), gyro=drive.recording.gyro.copy())
    if fault == "wild":
        log.accel[500::1000, 0], log.gyro[700::1000, 2] = 150, 30
    elif fault == "not_finite":
        log.accel[500::300] = np.nan
    elif fault == "dropouts":
        log = rows_of(log, log.time % 9 < 8)
    else:
        log.accel *= 1.3 if fault == "high" else 0.8
    assert share_kept(find(model, drive.recording, causal).events, find(model, log, causal).events) > 0.85


@pytest.mark.parametrize("sensor", ["accel", "gyro"])
def test_a_stuck_sensor_is_unknown(model, drive, causal, sensor):
    readings, stuck = getattr(drive.recording, sensor).copy(), np.argmax(drive.path.speed[5000:] > 8) + 5000
    readings[stuck:] = readings[stuck]
    found = find(model, replace(drive.recording, **{sensor: readings}), causal)
    assert seconds(found.states, "sensor") > 300 - stuck / RATE - 8
    assert not [event for event in found.events if event.start > stuck / RATE]


def test_acceleration_in_g_is_a_fault_of_the_sensor(model, drive, causal):
    found = find(model, replace(drive.recording, accel=drive.recording.accel / 9.81), causal)
    assert found.events == []
    assert seconds(found.states, "sensor") > 290


@pytest.mark.parametrize("fault", ["frozen", "zero", "lost", "late"])
def test_a_faulty_speed_does_no_harm(model, drive, causal, fault):
    log, true = drive.recording, np.abs(drive.path.speed)
    fixes = np.floor(log.time) - (2 if fault == "late" else 0.5)
    speed = np.interp(fixes, np.arange(len(true)) / RATE, true).astype(np.float32)
    start = np.argmax(speed[3000:] > 8) + 3000
    if fault != "late":
        speed[start:] = {"frozen": speed[start], "zero": 0, "lost": np.nan}[fault]
    found = find(model, replace(log, speed=speed), causal)
    assert share_kept(find(model, log, causal).events, found.events) > 0.8
    assert (
        np.nanmedian(np.abs(found.motion.speed - np.interp(found.motion.time, np.arange(len(true)) / RATE, true))) < 1.5
    )


@pytest.mark.parametrize("leap", [-8, 5])
def test_a_glitch_in_the_speed_is_no_push(model, scripted, causal, leap):
    log = scripted((10, 0, 0), (4, 1.5, 0), (30, 0, 0))
    speed = np.interp(np.floor(log.time), [10, 14], [10, 16]) + leap * (np.abs(log.time - 31.5) < 1.5)
    found = find(model, replace(log, speed=speed.astype(np.float32)), causal, "flu")
    assert [(event.label, event.severity) for event in found.events] == [("accelerate", "normal")]
    assert found.motion.speed[100:200] == pytest.approx(16, abs=abs(leap) / 2)


def test_a_dropout_does_not_split_a_turn(model, scripted, causal):
    log = scripted((15, 0, 0), (7, 0, 14), (15, 0, 0))
    (turn,) = find(model, rows_of(log, np.abs(log.time - 18.5) > 0.9), causal).events
    assert (turn.label, turn.heading_change_deg) == ("left_turn", pytest.approx(98, abs=10))


@pytest.mark.parametrize("fault", [np.nan, 150])
def test_a_run_of_bad_samples_does_not_split_a_turn(model, scripted, causal, fault):
    log = scripted((15, 0, 0), (7, 0, 14), (15, 0, 0))
    log.accel[900:940, 0] = log.accel[[300, 301, 305], 0] = fault
    assert [event.label for event in find(model, log, causal, "flu").events] == ["left_turn"]


def test_aliased_vibration_makes_nothing_aggressive(model, causal):
    """Calm drives at 5 Hz, on a logger that rattles and has no filter."""
    shaken = replace(SCENARIOS["calm"], roads=("town",), rates=(5,), poor_sensor=1)
    gentle = []
    for seed in range(8):
        drive = simulate_drive(300, (34, seed), shaken)
        true = np.hypot(np.gradient(drive.path.speed) * RATE, drive.path.speed * drive.path.yaw_rate) / 9.81
        events = find(model, replace(drive.recording, speed=None), causal).events
        for event in events:
            true_peak = true[int(event.start * RATE) : int(event.end * RATE)].max()
            gentle += [event] if true_peak < 2 / 3 * limit_for(event.label, AGGRESSIVE_G) else []
    assert len(gentle) >= 25
    assert {event.severity for event in gentle} == {"normal"}


def test_speed_is_estimated_with_an_honest_spread(model, causal):
    errors, spreads = [], []
    for seed in range(8):
        drive = simulate_drive(300, (33, seed), SCENARIOS["calm"])
        motion = find(model, replace(drive.recording, speed=None), causal).motion
        errors.append(motion.speed - np.interp(motion.time, np.arange(300 * RATE) / RATE, np.abs(drive.path.speed)))
        spreads.append(motion.speed_sd)
    errors, spreads = np.abs(np.concatenate(errors)), np.concatenate(spreads)
    assert np.nanmedian(errors) < (1.5 if causal else 0.8)
    assert np.mean((errors < 2 * spreads + 0.3)[np.isfinite(errors)]) > 0.88
    assert np.nanmedian(spreads) < 3 * np.nanmedian(errors)


def test_the_car_that_backs_out_first(shared, causal):
    events = imunet.recognize(shared / "cases/reverse_first.csv.gz", causal=causal).events.to_pylist()
    pedals = [event for event in events if event["label"] in ("accelerate", "brake")]
    assert [(event["label"], event["severity"]) for event in pedals] == [
        ("accelerate", "normal"),
        ("brake", "aggressive"),
        ("accelerate", "normal"),
        ("brake", "normal"),
    ]
    assert [event["start"] for event in pedals] == pytest.approx([18, 50, 60, 100], abs=2)


def test_an_autocross_is_driving(shared, causal):
    result = imunet.recognize(shared / "cases/autocross.csv", mount="flu", causal=causal)
    assert "unknown" not in result.summary["state_seconds"]

    def at(second, *labels):
        return [e for e in result.events.to_pylist() if e["start"] < second < e["end"] and e["label"].endswith(labels)]

    assert at(4, "accelerate")
    assert at(9, "lane_change", "turn") or at(11, "lane_change", "turn")
    assert [event["peak_g"] for event in at(58, "brake")] == pytest.approx([0.8], abs=0.1)
    assert [event["peak_g"] for event in at(25, "brake")] == pytest.approx([0.73], abs=0.1)


def test_a_roundabouts_left_exit_is_no_u_turn(shared, causal):
    labels = imunet.recognize(shared / "cases/roundabout_left_exit.zip", causal=causal).events["label"].to_pylist()
    assert "left_turn" in labels
    assert "u_turn" not in labels


def test_the_wild_logs_pass_their_audit(shared, causal):
    command = [sys.executable, shared / "audit.py", "--json", *COMMAND, "--", "--signals", *["--causal"] * causal]
    figures = json.loads(subprocess.run(command, capture_output=True, text=True, check=True).stdout)["all"]
    assert figures["refused"] == figures["no_vehicle_aggressive"] == 0
    assert figures["no_vehicle_events"] <= (4 if causal else 2)
    assert figures["no_vehicle_called_driving"] <= (0.05 if causal else 0.03)
    assert figures["false_share"] <= (0.04 if causal else 0.02)
    assert figures["pedal_recall"] >= (0.92 if causal else 0.96)
    assert figures["moving_called_stationary"] <= 0.002


def test_the_real_drives_survive_their_faults(shared, causal):
    command = [sys.executable, shared / "faults.py", *COMMAND, "--", *["--causal"] * causal]
    output = subprocess.run(command, capture_output=True, text=True).stdout
    assert output.count(" holds ") >= (8 if causal else 10), output
