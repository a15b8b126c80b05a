from dataclasses import replace

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d
from scipy.signal import butter, sosfiltfilt
from scipy.spatial.transform import Rotation

from imunet.cli.main import main
from imunet.io import read_labels
from imunet.runs import true_runs
from imunet.simulate import RATE, SCENARIOS, simulate_drive
from imunet.simulate.carriage import HANDLED, NO_VEHICLE, RIDING, Carriage
from imunet.simulate.hand import Hand
from imunet.train.data.simulated import simulated_drives
from imunet.vocabulary import GRAVITY, TRACKS, UNKNOWN


def drives(name, count, seconds=120, **changes):
    scenario = replace(SCENARIOS[name], **{"rates": (50,), "poor_sensor": 0, "yaw_only": 0} | changes)
    return [simulate_drive(seconds, seed, scenario) for seed in range(count)]


def test_the_rate_is_the_derivative_of_the_pose():
    carriage = Carriage(20 * RATE)
    Hand(np.random.default_rng(0), carriage).pick_up(RATE, 12)
    carriage.rates = gaussian_filter1d(carriage.rates, 4, axis=0)  # slow enough for finite differences
    angles = carriage.angles()
    poses = Rotation.from_euler("xyz", angles)
    rates = (poses[2:] * poses[:-2].inv()).as_rotvec() * RATE / 2
    assert np.abs(rates).max() > 0.5
    np.testing.assert_allclose(carriage.gyro(angles)[1:-1], rates, atol=0.02)


def test_the_gyro_explains_where_gravity_went_in_a_pick_up():
    checked = 0
    for drive in drives("lying_still", 8, swivels_per_hour=0):
        log = drive.recording
        bias = np.median(log.gyro, 0)
        for first, last in true_runs(drive.situation == HANDLED):
            if last + 2 * RATE < len(log.time):
                up = log.accel[first - RATE : first - 5].mean(0)
                for turn in Rotation.from_rotvec((log.gyro[first - 5 : last + RATE] - bias) / RATE).as_matrix():
                    up = up @ turn
                assert np.linalg.norm(up - log.accel[last + RATE : last + 2 * RATE].mean(0)) < 0.1 * GRAVITY
                checked += 1
    assert checked >= 3


def test_a_swivel_is_yaw_without_sideways_force():
    angles = []
    for drive in drives("lying_still", 4, remounts_per_hour=0):
        yaw, accel = drive.recording.gyro @ drive.mount[2], drive.recording.accel @ drive.mount.T
        for first, last in true_runs(drive.situation[:-RATE] == HANDLED):
            angles.append(abs(np.degrees((yaw[first : last + 2] - np.median(yaw)).sum() / RATE)))
            sideways = np.linalg.norm(accel[:, :2], axis=1)  # the table is not level
            assert abs(np.median(sideways[first:last]) - np.median(sideways[first - RATE : first])) < 0.6
    assert len(angles) >= 3
    assert 35 < min(angles) < max(angles) < 192


@pytest.mark.parametrize("name", ["door_to_door", "picked_up", "walking", "cup_holder"])
def test_labels_are_unknown_just_where_the_device_is_not_riding(name):
    seen = set()
    for drive in drives(name, 3, 200, rates=(10,)):
        seen |= set(drive.situation.tolist())
        for track in ("state", *TRACKS):
            unknown = np.zeros(len(drive.situation), bool)
            for label in drive.labels:
                if (label.track, label.label) == (track, UNKNOWN):
                    unknown[round(label.start * RATE) : round(label.end * RATE)] = True
            assert np.array_equal(unknown, drive.situation != RIDING)
    assert seen - {RIDING}


def test_the_car_stands_while_its_driver_walks():
    for drive in drives("door_to_door", 4, 400, rates=(10,)):
        assert drive.situation[0] == NO_VEHICLE
        assert not drive.path.speed[drive.situation == NO_VEHICLE].any()
        assert drive.path.speed.max() > 3


@pytest.mark.parametrize(
    ("activity", "gait", "pace"), [("walk", (0.8, 3.6), (0.7, 1.8)), ("run", (3.6, 12), (2.2, 4.7))]
)
def test_a_gait_has_the_size_and_pace_of_a_real_one(activity, gait, pace):
    logs = [drive.recording for drive in drives("walking", 8, 40, activities={activity: 1})]
    band = butter(2, (1.2, 3.3), "bandpass", fs=RATE, output="sos")
    sizes = [sosfiltfilt(band, np.linalg.norm(log.accel, axis=1)).std() for log in logs]
    assert gait[0] < np.median(sizes) < gait[1]
    assert pace[0] < np.median([log.speed for log in logs]) < pace[1]


def test_driving_at_the_limit_of_grip_is_riding():
    made = drives("grip_limit", 4, rates=(10,))
    assert all((drive.situation == RIDING).all() for drive in made)
    sideways = max(np.abs(drive.path.speed * drive.path.yaw_rate).max() for drive in made) / GRAVITY
    braking = max(-np.diff(drive.path.speed).min() * RATE for drive in made) / GRAVITY
    assert 0.8 < sideways < 1.4
    assert 0.8 < braking < 1.2


def test_backing_out_comes_first():
    for drive in drives("backing_out", 5, 90, rates=(10,)):
        speed = drive.path.speed
        assert speed[np.abs(speed) > 0.3][0] < 0 < 3 < speed.max()


def test_heave_follows_the_pitch_of_the_road():
    band, slopes = butter(2, (0.05, 0.3), "bandpass", fs=RATE, output="sos"), []
    for drive in drives("hills", 3, roughness=(0.04, 0.05), engine=(0.01, 0.02), moves={"cruise": 1}):
        log = drive.recording
        dip = -drive.path.speed[: len(log.time)] * (log.gyro @ drive.mount[1])
        slopes.append(np.polyfit(sosfiltfilt(band, dip), sosfiltfilt(band, log.accel @ drive.mount[2]), 1)[0])
    assert np.median(slopes) == pytest.approx(1, abs=0.35)


def test_speed_is_lost_or_frozen_and_samples_drop_out():
    speeds = [drive.recording.speed[::RATE] for drive in drives("bad_speed", 8, 60)]
    assert any(np.isnan(speed).any() for speed in speeds)
    assert any(end - start > 2 for speed in speeds for start, end in true_runs(np.diff(speed) == 0))
    steps = np.diff(drives("dropouts", 1)[0].recording.time)
    assert (steps > 0.2).sum() > 3
    assert steps.max() < 4


def test_training_drives_vary_as_logs_do():
    examples = [replace(drive, seconds=12).load() for drive in simulated_drives(2, (0,))]
    slow = np.mean([np.median(np.diff(example.recording.time)) > 0.11 for example in examples])
    assert 0.03 < slow < 0.3
    assert not any(label.label == UNKNOWN for example in examples for label in example.labels)


def test_the_command_writes_a_slow_walk(tmp_path):
    assert main(["simulate", "--hours", "0.01", "--scenario", "walking", "--rate", "5", "--out", str(tmp_path)]) == 0
    assert len((tmp_path / "drive_000.csv").read_text().splitlines()) == 1 + 36 * 5
    assert {label.label for label in read_labels(tmp_path / "drive_000.labels.csv")} == {UNKNOWN}
