"""`imunet label`, against the simulator's truth and the labelled real drives."""

import csv
from dataclasses import replace

import numpy as np

from imunet.cli.main import main
from imunet.io import ReadOptions, read_labels, read_log, write_log
from imunet.labelling.logs import label_recording, labeller
from imunet.scoring.matching import match_events
from imunet.simulate import SCENARIOS, simulate_drive


def events_in(labels):
    return [label for label in labels if label.track != "state" and label.label not in ("none", "unknown")]


def assert_true(labels, truth):
    """Every event that is labelled happened, and most that happened are labelled."""
    made, true = events_in(labels), events_in(truth)
    assert len(match_events(made, true)) == len(made) > 0.6 * len(true)


def test_each_trip_of_a_table_gets_a_file_and_one_without_speed_stops_nothing(table, vans, tmp_path, capsys):
    assert main(["label", str(table), "--out", str(tmp_path / "out")]) == 1
    said = capsys.readouterr()
    assert "(vehicle=d): it has no speed" in said.err
    assert "Labelled 2 of 3 logs" in said.out
    assert sorted(file.name for file in (tmp_path / "out").iterdir()) == ["vans-a.labels.csv", "vans-b_c.labels.csv"]
    assert_true(read_labels(tmp_path / "out" / "vans-b_c.labels.csv"), vans["b/c"].labels)


def test_namesakes_are_kept_apart_and_other_labels_are_never_replaced(vans, tmp_path, capsys):
    for folder, drive in zip("xy", vans.values(), strict=False):
        write_log(tmp_path / folder / "trip.parquet", replace(drive.recording, mag=None))
    command = ["label", str(tmp_path), "--out", str(tmp_path)]
    assert main(command) == 0
    ours, theirs = tmp_path / "x" / "trip.labels.csv", "start,end,label\n1,2,pothole\n"
    assert_true(first := read_labels(ours), vans["a"].labels)
    ours.write_text(theirs)
    assert main(command) == 1
    assert "Labelled 1 of 2" in capsys.readouterr().out
    assert ours.read_text() == theirs
    assert main([*command, "--overwrite"]) == 0
    assert read_labels(ours) == first


def test_a_long_pause_leaves_later_labels_at_their_times(vans):
    drive, pause = vans["a"], 86_400
    log = drive.recording
    twice = {name: np.concatenate([getattr(log, name)] * 2) for name in ("accel", "gyro", "speed")}
    labels = label_recording(replace(log, time=np.r_[log.time, log.time + pause], mag=None, **twice)).labels
    assert not [label for label in labels if label.end > 241 and label.start < pause - 1]
    later = [one._replace(start=one.start - pause, end=one.end - pause) for one in labels if one.start > 241]
    assert_true(later, drive.labels)


def test_a_walk_at_each_end_is_not_labelled():
    drive = simulate_drive(400, 3, replace(SCENARIOS["door_to_door"], rates=(25,), holders={"fixed": 1}))
    labels = label_recording(drive.recording).labels
    moving = [label for label in labels if label.label not in ("none", "stationary")]
    assert moving
    assert all((drive.situation[int(one.start * 50) : int(one.end * 50)] == 0).mean() > 0.9 for one in moving)


def test_the_clear_events_of_real_drives_are_held_though_the_speed_is_late(shared):
    label, held, clear = labeller(), 0, 0
    with (shared / "drives" / "index.csv").open() as file:
        for row in csv.DictReader(file):
            stem = shared / "drives" / row["drive"]
            if (speed := stem.with_suffix(".speed.csv.gz")).exists():
                log = read_log(stem.with_suffix(".csv.gz"), ReadOptions(gps=speed))
                late = np.interp(log.time - 1.2, log.time, log.speed, np.nan).astype(np.float32)
                made, true = label(replace(log, speed=late), row["mount"]), events_in(read_labels(f"{stem}.labels.csv"))
                assert 1 < made.lag < 1.4
                held, clear = held + len(match_events(events_in(made.labels), true)), clear + len(true)
    assert held >= 0.95 * clear > 100
