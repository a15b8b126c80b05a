from dataclasses import replace

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d

from imunet import InputError
from imunet.cli.main import main
from imunet.definitions import lateral_events
from imunet.io import read_labels, read_log
from imunet.simulate import RATE, SCENARIOS, Scenario, simulate_drive
from imunet.vocabulary import STATES, TRACKS

CLEAN = Scenario(rates=(50,), poor_sensor=0, yaw_only=0, engine=(0.01, 0.02), roughness=(0.04, 0.05))


def test_a_seed_fixes_the_drive():
    first, again, other = (simulate_drive(60, seed) for seed in (1, 1, 2))
    assert np.array_equal(first.recording.accel, again.recording.accel)
    assert first.labels == again.labels != other.labels


def test_every_state_and_all_14_events_occur():
    labels = [label for seed in range(8) for label in simulate_drive(1500, seed, replace(CLEAN, rates=(10,))).labels]
    assert {label.label for label in labels if label.track == "state"} == set(STATES)
    kinds = [kind for kinds in TRACKS.values() for kind in kinds]
    found = {(label.label, label.severity) for label in labels if label.severity}
    assert found == {(kind, level) for kind in kinds for level in ("normal", "aggressive")}


@pytest.mark.parametrize("name", SCENARIOS)
def test_each_track_covers_the_drive_without_overlap(name):
    for seed, seconds in enumerate((5, 21, 200)):
        drive = simulate_drive(seconds, seed, SCENARIOS[name])
        assert np.isfinite(drive.recording.accel).all()
        assert (np.diff(drive.recording.time) > 0).all()
        for track in ("state", *TRACKS):
            starts, ends = np.array([label[:2] for label in drive.labels if label.track == track]).T
            assert [*starts, seconds] == [0, *ends]


def test_the_sensor_feels_the_true_motion():
    drive = simulate_drive(900, 3, replace(CLEAN, roads=("town",), slope=(0.004, 0.005)))
    log, path = drive.recording, drive.path
    accel, gyro = (gaussian_filter1d(x @ drive.mount.T, RATE / 2, axis=0) for x in (log.accel, log.gyro))
    truths = np.gradient(path.speed) * RATE, path.speed * path.yaw_rate, path.yaw_rate
    for felt, truth in zip((accel[:, 0], accel[:, 1], gyro[:, 2]), truths, strict=True):
        truth = gaussian_filter1d(truth, RATE / 2)[: len(felt)]
        assert np.corrcoef(felt, truth)[0, 1] > 0.95
        assert np.polyfit(truth, felt, 1)[0] == pytest.approx(1, abs=0.15)
    assert accel[:, 2].mean() == pytest.approx(9.81, abs=0.4)


def test_labels_follow_the_definitions():
    drive = simulate_drive(3000, 4, replace(CLEAN, roads=("town",), rates=(10,)))
    for label in drive.labels:
        rows = slice(round(label.start * RATE), round(label.end * RATE))
        turned, speed = np.degrees(drive.path.road_yaw_rate[rows].sum() / RATE), np.abs(drive.path.speed[rows])
        before = np.degrees(drive.path.road_yaw_rate[max(rows.start - 5 * RATE, 0) : rows.start][::-1]) / RATE
        after = np.degrees(drive.path.road_yaw_rate[rows.stop : rows.stop + 5 * RATE]) / RATE
        net = abs(turned + sum(s.sum() for s in (before, after) if abs(s.sum()) < 80 and abs(s[4 * RATE :].sum()) < 10))
        holds = {
            "left_turn": turned > 40 and (turned < 136 or not 136 < net < 239),
            "right_turn": -turned > 40 and (-turned < 136 or not 136 < net < 239),
            "u_turn": abs(turned) > 134 and 134 < net < 241,
            "accelerate": speed[-1] > speed[0] + 0.8,
            "brake": speed[-1] < speed[0] - 0.8,
            "stationary": speed.max() < 0.1,
        }
        assert holds.get(label.label, True), label


def test_gentle_lane_changes_have_the_published_signature():
    shapes, background = [], []
    for seed in range(48):
        drive = simulate_drive(600, seed, replace(SCENARIOS["gentle_motorway"], rates=(10,)))
        yaw = gaussian_filter1d(np.degrees(drive.recording.gyro @ drive.mount[2]), 1.5)
        between = np.ones(len(yaw), bool)
        for start, end, side in drive.path.lane_changes:
            middle = (start + end) // 10 + 2
            between[max(middle - 50, 0) : middle + 50] = False
            if 60 < middle < len(yaw) - 60:
                shapes.append(side * (yaw[middle - 40 : middle + 41] - np.median(yaw[middle - 60 : middle + 60])))
        background.append(np.abs(yaw[between]))
    published = [0.09, 0.26, 0.68, 0.72, 0.06, -0.53, -0.64, -0.42, -0.19]
    np.testing.assert_allclose(np.median(shapes, 0)[::10], published, atol=0.3)
    # The 90th percentile is higher than published, since changes that ride on a curve's onset count in full.
    np.testing.assert_allclose(np.percentile(np.ptp(shapes, axis=1) / 2, [10, 50]), [0.66, 0.99], rtol=0.2)
    np.testing.assert_allclose(np.percentile(np.concatenate(background), [50, 75, 95]), [0.27, 0.52, 2.27], rtol=0.3)


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_the_command_writes_logs_that_read_back(tmp_path, kind):
    assert main(["simulate", "--hours", "0.05", "--minutes", "2", "--format", kind, "--out", str(tmp_path)]) == 0
    log, labels = read_log(tmp_path / f"drive_001.{kind}"), read_labels(tmp_path / "drive_001.labels.csv")
    assert log.time[-1] == pytest.approx(90, abs=0.1)
    assert log.mag is not None
    assert max(label.end for label in labels) == 90


def test_the_command_keeps_files_that_are_there(tmp_path, capsys):
    (tmp_path / "drive_000.labels.csv").write_text("corrected")
    assert main(["simulate", "--hours", "0.01", "--out", str(tmp_path)]) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert (tmp_path / "drive_000.labels.csv").read_text() == "corrected"


def test_an_endless_drive_is_refused():
    with pytest.raises(InputError, match="24 hours"):
        simulate_drive(1e9)


def test_a_corner_that_runs_on_into_a_gentle_curve_is_no_u_turn():
    yaw_rate = np.radians(np.repeat([0, 4.5, 30, 4.5, 0], [50, 60, 30, 60, 50]))
    assert [name for *_, name in lateral_events(yaw_rate, [], 10)] == ["left_turn"]
