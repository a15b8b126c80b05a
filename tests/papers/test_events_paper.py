"""The events paper's pipeline from `imunet fit` to ONNX."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

import imunet
from imunet.cli.main import main
from imunet.compare.scoring import figures, tally
from imunet.errors import InputError
from imunet.io import Label, write_labels, write_log
from imunet.models.events_paper.segmenter import cut
from imunet.models.feed import Clock
from imunet.models.files import read_model
from imunet.nn.adaptive_window import Spans
from imunet.simulate import SCENARIOS, simulate_drive
from imunet.train.data.examples import Example
from imunet.train.data.module import DriveData
from imunet.train.events_paper.task import CLASSIC_SHARDS, EventsPaperTask, _classic_shards
from imunet.vocabulary import AGGRESSIVE_G

CONFIG = Path(__file__).parents[2] / "configs" / "events_paper.yaml"
PLAIN = replace(SCENARIOS["town"], rates=(25,), poor_sensor=0, yaw_only=0, slope=(0.004, 0.02), temper=(0.3, 0.4))
OWN_NAMES = {"left_turn": "links", "right_turn": "rechts"}


def fit(folder, *options):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        small = [
            "--model.vectors=48",
            "--trainer.max_epochs=1",
            "--trainer.limit_train_batches=2",
            "--data.batch_size=4",
        ]
        assert main(["fit", "--config", str(CONFIG), *small, *options]) == 0
    return folder / "runs" / "events_paper" / "model.safetensors"


@pytest.fixture(scope="module")
def model_file(tmp_path_factory):
    hours = ["--data.simulated_hours=2", "--data.held_out_hours=0.1", "--data.scenario=town"]
    return fit(tmp_path_factory.mktemp("events"), *hours)


@pytest.fixture(scope="module")
def model(model_file):
    return read_model(model_file)


@pytest.fixture(scope="module")
def drive():
    return simulate_drive(600, 77, PLAIN)


def events_of(recording, model, **options):
    return imunet.recognize(recording, model, **options).events.to_pylist()


def outline(events):
    return [(event["start"], event["end"], event["label"], event["severity"]) for event in events]


@pytest.mark.parametrize(("magnetometer", "causal"), [(True, False), (False, False), (True, True)])
def test_it_finds_the_events_of_an_unseen_car(model, drive, magnetometer, causal):
    recording = replace(drive.recording, speed=None, mag=drive.recording.mag if magnetometer else None)
    findings = model.find(recording, "auto", causal, AGGRESSIVE_G)
    assert findings.states is None
    assert figures(tally(findings, drive.labels, recording.time))["event F1"] > 0.6
    for event in findings.events:
        assert 0.8 <= event.end - event.start <= 15.001
        assert event.severity in ("normal", "aggressive")


def test_the_command_writes_events_and_a_report_but_no_states(model_file, drive, tmp_path):
    write_log(tmp_path / "trip.csv", drive.recording)
    arguments = [str(tmp_path / "trip.csv"), "--model", str(model_file), "--out", str(tmp_path / "out"), "--report"]
    assert main(["recognize", *arguments]) == 0
    assert {file.name for file in (tmp_path / "out" / "trip").glob("[!.]*")} == {
        "events.csv",
        "summary.json",
        "report.html",
    }


def test_the_mount_makes_no_difference(model, drive):
    turn = Rotation.from_rotvec([1.0, -2.0, 0.5]).as_matrix().astype(np.float32)
    turned = {name: getattr(drive.recording, name) @ turn for name in ("accel", "gyro", "mag")}
    assert outline(events_of(replace(drive.recording, **turned), model)) == outline(events_of(drive.recording, model))


def test_a_magnet_counts_as_no_magnetometer(model, drive):
    magnet, without = (replace(drive.recording, mag=mag) for mag in (drive.recording.mag + 900, None))
    assert events_of(magnet, model) == events_of(without, model) != events_of(drive.recording, model)


@pytest.mark.parametrize("seconds", [0.6, 86400])
def test_no_event_bridges_a_gap(model, drive, seconds):
    longest = max(events_of(drive.recording, model), key=lambda event: event["end"] - event["start"])
    middle, time = (longest["start"] + longest["end"]) / 2, drive.recording.time
    events = events_of(replace(drive.recording, time=time + seconds * (time > middle), positions=None), model)
    assert all(event["end"] <= middle or event["start"] >= middle + seconds for event in events)
    assert events[-1]["start"] > middle + seconds


def test_earth_axes_give_lateral_events_only(model):
    earth = simulate_drive(400, 5, replace(PLAIN, earth_axes=1))
    labels = {event["label"] for event in events_of(earth.recording, model, mount="earth")}
    assert labels & {"left_turn", "right_turn"}
    assert not labels & {"accelerate", "brake"}


def test_segments_in_earth_axes_do_not_depend_on_the_compass(model):
    recording = simulate_drive(60, 5, replace(PLAIN, earth_axes=1)).recording
    turn = Rotation.from_rotvec([0, 0, 2.0]).as_matrix().astype(np.float32)
    turned = replace(recording, **{name: getattr(recording, name) @ turn for name in ("accel", "gyro", "mag")})
    starts = np.arange(100, 2500, 300)
    frames = [model.segmenter.frames(log, "earth", False, Clock())[0] for log in (recording, turned)]
    first, second = (cut(log, Spans(0 * starts, starts, starts + 200)).segments for log in frames)
    torch.testing.assert_close(first, second, atol=0.02, rtol=0)


def test_a_parked_car_has_no_events(model):
    still = np.column_stack([np.arange(500) / 50, np.tile([0, 0, 9.81, 0, 0, 0], (500, 1))])
    assert events_of(still + np.pad(np.random.default_rng(0).normal(0, 1e-3, (500, 6)), ((0, 0), (1, 0))), model) == []


def test_a_users_limit_replaces_the_learned_severity(model, drive):
    events = events_of(drive.recording, model, aggressive={"turn": 0.01})
    assert {event["severity"] for event in events if event["label"].endswith("turn")} == {"aggressive"}


@pytest.mark.parametrize("labelled", [True, False])
def test_gradients_reach_every_parameter_even_from_a_batch_without_segments(model_file, drive, labelled):
    task = EventsPaperTask()
    task.adopt(DriveData(), read_model(model_file))
    rows = task.prepare(Example(drive.recording, drive.labels if labelled else []))
    task.loss({name: torch.tensor(column)[None] for name, column in rows.items()}, "train").backward()
    for name, parameter in task.model.named_parameters():
        if parameter.requires_grad:
            assert parameter.grad.isfinite().all(), name
            assert bool(parameter.grad.any()) == labelled, name


def test_a_label_without_a_severity_gets_it_from_its_peak(model, drive):
    task = EventsPaperTask()
    task.adopt(DriveData(), model)
    blank = [label._replace(severity="") for label in drive.labels]
    given, derived = (task.prepare(Example(drive.recording, labels))["classes"] for labels in (drive.labels, blank))
    assert (given == derived)[given > 0].mean() > 0.8


def test_the_exported_file_finds_the_same_events(model_file, model, drive, tmp_path):
    assert main(["export", "--model", str(model_file), "--out", str(tmp_path / "events.onnx")]) == 0
    for recording in (drive.recording, replace(drive.recording, mag=None)):
        expected, found = events_of(recording, model), events_of(recording, tmp_path / "events.onnx")
        assert outline(found) == outline(expected)
        np.testing.assert_allclose(*([event["confidence"] for event in x] for x in (found, expected)), atol=1e-3)


@pytest.fixture(scope="module")
def own_logs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    for seed in range(8):
        made = simulate_drive(400, seed, PLAIN)
        turns = [Label(*label[:2], OWN_NAMES[label.label]) for label in made.labels if label.label in OWN_NAMES]
        write_log(folder / f"trip{seed}.parquet", replace(made.recording, mag=None))
        write_labels(folder / f"trip{seed}.labels.csv", turns)
    return folder


def test_it_learns_a_users_own_classes_beside_those_it_has(model_file, model, own_logs, drive, tmp_path):
    options = [f"--data.logs={own_logs}", "--data.simulated_hours=0", f"--model.start_from={model_file}"]
    events = events_of(drive.recording, fit(tmp_path, *options))
    own = [event for event in events if event["label"] in OWN_NAMES.values()]
    assert len(own) >= sum(label.label in OWN_NAMES for label in drive.labels) / 2
    assert all((event["heading_change_deg"] > 0) == (event["label"] == "links") for event in own)
    assert {event["severity"] for event in own} == {""}
    assert len(events) - len(own) == pytest.approx(len(events_of(drive.recording, model)), abs=3)


def test_labels_of_states_alone_are_refused(drive, tmp_path):
    write_log(tmp_path / "trip.parquet", drive.recording)
    write_labels(tmp_path / "trip.labels.csv", [label for label in drive.labels if label.label == "straight"])
    with pytest.raises(InputError, match="only states"):
        EventsPaperTask().build(DriveData(str(tmp_path)), None)


def test_the_classic_fit_sees_a_class_that_one_shard_of_many_holds(tmp_path):
    files = [tmp_path / f"{index}.npy" for index in range(30)]
    for rare in files[:6]:
        for file in files:
            np.save(file, np.array([(-1,), (1,), (2 if file == rare else 1,)], [("anchor", np.int16)]))
        tables = _classic_shards(files, 2)
        assert len(tables) <= CLASSIC_SHARDS + 1
        assert 2 in np.concatenate(tables)["anchor"]
