"""Tracks, spellings and splits, from label files as users write them."""

import gzip
import tracemalloc
from dataclasses import replace

import pytest

from imunet.errors import InputError
from imunet.io import Label, write_labels, write_log
from imunet.simulate import simulate_drive
from imunet.train.data.examples import classes_of
from imunet.train.data.finding import LogSource, labelled_logs
from imunet.train.data.label_files import LabelFinder, PackedLabels
from imunet.train.data.module import DriveData, Reading
from imunet.train.data.tracks import Placer


def tracks(*rows, homes=None):
    labels = [Label(start, end, name, "", *track) for start, end, name, *track in rows]
    return {(label.label, label.track) for label in Placer([labels], homes or {}).spread(labels)}


def write(folder, name, labels, kind="labels"):
    """Logs are not read until they are prepared, so a stand-in will do."""
    write_labels(folder / f"{name}.{kind}.csv", labels)
    (folder / f"{name}.csv").write_text(f"time,ax,ay,az,gx,gy,gz\n# {name}\n")


def test_classes_that_overlap_get_tracks_of_their_own():
    found = tracks((0, 9, "Kurve"), (2, 5, "Bremsen"), (20, 22, "Spurwechsel"), (30, 40, "none"))
    own = {("Kurve", "events"), ("Spurwechsel", "events"), ("Bremsen", "events_2")}
    assert found == own | {("none", "events"), ("none", "events_2")}


def test_classes_without_breaks_are_states_and_those_on_top_are_events():
    found = tracks((0, 10, "停車"), (10, 50, "走行"), (50, 55, "unknown"), (55, 70, "走行"), (20, 22, "段差"))
    assert found == {("停車", "state"), ("走行", "state"), ("段差", "events"), ("unknown", "events")}
    assert tracks((0, 5, "stationary"), (5, 9, "reversing")) == {("stationary", "state"), ("reversing", "state")}
    assert tracks((0, 5, "a"), (5, 9, "b"), (9, 9.1, "none")) == {(name, "events") for name in ("a", "b", "none")}


def test_a_file_or_a_model_settles_the_track():
    assert tracks((0, 1, "hole", "Road"), (5, 6, "hole"), (7, 8, "Hole", "Road")) == {("hole", "Road")}
    assert tracks((0, 1, "HOLE"), (3, 4, "brake"), homes={"hole": "road"}) == {
        ("hole", "road"),
        ("brake", "longitudinal"),
    }
    assert tracks((0, 1, "a", "States"), (0, 1, "b", "still")) == {("a", "state"), ("b", "still_events")}


def test_packed_labels_come_back_as_they_were():
    labels = [Label(0.1, 2 / 3, "é", "normal", "t", 2), Label(5, 6, "b", row=9), Label(7, 8, "é", "normal", "t", 4)]
    assert list(PackedLabels(labels)) == labels
    assert repr(PackedLabels(labels)) != repr(PackedLabels([*labels[:2], labels[2]._replace(end=8.01)]))
    assert not PackedLabels([])


def test_labels_take_little_memory(tmp_path):
    for name in range(5):
        write(tmp_path, name, [Label(2 * index, 2 * index + 1, "brake") for index in range(400)])
    labelled_logs([tmp_path])  # fills caches
    tracemalloc.start()
    logs = labelled_logs([tmp_path])
    held = sum(trace.size for trace in tracemalloc.take_snapshot().traces if trace.size > 2000)
    tracemalloc.stop()
    assert 24 <= held / sum(len(log.labels) for log in logs) < 50


def test_the_split_leaves_a_rare_class_for_training(tmp_path):
    for name in range(10):
        write(
            tmp_path,
            name,
            [Label(start, start + 1, "rare" if name < 3 else "usual") for start in [0, 5][: 1 + (name > 2)]],
        )
    write(tmp_path, "empty", [])
    splits = [DriveData(str(tmp_path), seed=seed).drives for seed in range(6)]
    for split in splits:
        assert len(split["val"]) == 3
        assert {label.label for log in split["val"] for label in log.labels} == {"usual"}
        assert all(log.labels and log not in split["train"] for log in split["val"])
        assert classes_of(split["train"]).events == {"events": ["rare", "usual"]}
    assert len({tuple(log.log for log in split["val"]) for split in splits}) > 1


def test_named_validation_logs_leave_training_and_each_log_has_its_mount(tmp_path):
    for name in ("car", "van_1", "van_2"):
        write(tmp_path, name, [Label(0, 1, "brake")])
    read = [Reading(match="van_1", mount="FRD"), Reading(match="van_*", accel_unit="g")]
    drives = DriveData(str(tmp_path), str(tmp_path / "van_2.csv"), mount="flu", read=read).drives
    assert [(log.log.stem, log.mount) for log in drives["train"]] == [("car", "flu"), ("van_1", "frd")]
    assert [(log.mount, log.options.accel_unit) for log in drives["val"]] == [("flu", "g")]


def test_a_label_file_is_chosen_by_name_and_errors_name_the_right_one(tmp_path):
    write(tmp_path, "a", [Label(0, 1, "ours")])
    write(tmp_path, "a", [Label(0, 1, "theirs")], "ground_truth")
    assert [
        label.label for label in labelled_logs([tmp_path], LogSource(finder=LabelFinder("ground_truth")))[0].labels
    ] == ["theirs"]
    write(tmp_path, "a", [Label(0, 1, "brake")] * 3, "events")
    write(tmp_path, "a", [Label(0, 1, "parked")], "states")
    (tmp_path / "a.labels.csv").unlink()
    with pytest.raises(InputError, match=r"a\.states\.csv, row 2: the class 'parked'"):
        classes_of(labelled_logs([tmp_path]))


@pytest.mark.parametrize("copy", ["b.csv.gz", "b.parquet"])
def test_a_training_log_that_was_saved_again_is_no_test_log(tmp_path, monkeypatch, copy):
    monkeypatch.chdir(tmp_path)
    log = simulate_drive(20, 0).recording
    for name in ("drives/a", "held/b", "held/c"):
        write_labels(tmp_path / f"{name}.labels.csv", [Label(1, 3, "brake")])
    write_log(tmp_path / "drives/a.csv", log)
    write_log(tmp_path / "held/c.csv", replace(log, gyro=-log.gyro))
    assert [drive.name for drive in DriveData("drives", test_logs="held").drives["test"]] == ["c"]
    if copy.endswith(".gz"):
        (tmp_path / "held" / copy).write_bytes(gzip.compress((tmp_path / "drives/a.csv").read_bytes()))
    else:
        write_log(tmp_path / "held" / copy, log)
    with pytest.raises(InputError, match=rf"{copy} is a test log, .* as drives.a\.csv"):
        _ = DriveData("drives", test_logs="held").drives
