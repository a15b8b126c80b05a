"""A folder of labelled logs is enough to learn the user's classes."""

import csv
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

from imunet import recognize
from imunet.cli.main import main
from imunet.io import Label, read_labels, write_labels, write_log
from imunet.models.files import read_model
from imunet.scoring.matching import match_events
from imunet.train.data.module import DriveData
from imunet.train.data.targets import SHORTEST_EVENT, widened
from imunet.train.recognizer.task import RecognizerTask

UNSEEN = 4
CLASSIC = "--trainer.max_epochs=0"


def event_f1(found, labels, names):
    truth = [
        widened(label, SHORTEST_EVENT)._replace(label=names[label.label]) for label in labels if label.label in names
    ]
    events = [Label(float(row["start"]), float(row["end"]), row["label"]) for row in found]
    return 2 * len(match_events(events, truth)) / (len(truth) + len(events))


def task_for(project, **settings):
    task, data = RecognizerTask(**settings), DriveData(str(project.folder / "drives"), val_share=0)
    task.assemble(data, "fit")
    return task, data


@pytest.mark.parametrize("mode", [[], ["--causal"]])
def test_own_events_are_found_in_an_unseen_car(fitted, tmp_path, mode):
    log = fitted.folder / "held" / f"d{UNSEEN}.parquet"
    assert main(["recognize", str(log), "--model", str(fitted.model), "--out", str(tmp_path), "--report", *mode]) == 0
    with (tmp_path / log.stem / "events.csv").open(encoding="utf-8-sig") as file:
        found = list(csv.DictReader(file))
    assert event_f1(found, fitted.drive(UNSEEN).labels, fitted.own_turns) > 0.7
    assert not (tmp_path / log.stem / "states.csv").exists()


def test_own_states_are_learnt_from_scratch(project):
    names = {"stationary": "arrêt"} | dict.fromkeys(("straight", "turning", "lane_change"), "en route")
    options = "--data.val_share=0", "--data.min_batches=60", "--trainer.limit_train_batches=60"
    assert project.add([0, 1, 2, 4], names).run("fit", *project.tiny, *options) == 0
    drive = project.drive(3)
    times = np.arange(1.0, 419)
    resting = [any(x.label == "stationary" and x.start <= time < x.end for x in drive.labels) for time in times]
    for causal in (False, True):
        result = recognize(drive.recording, project.model, causal=causal)
        rows = result.states.to_pydict()
        said = np.array(rows["label"])[np.searchsorted(rows["end"], times)] == "arrêt"
        assert 2 * (said & resting).sum() / (said.sum() + sum(resting)) > 0.8
        assert result.events is None


def test_brief_rare_events_in_one_log_are_learnt_beside_the_shipped_classes(project, capsys):
    def with_potholes(seed, times):
        recording = project.drive(seed).recording
        up = recording.accel.mean(0) / np.linalg.norm(recording.accel.mean(0))
        offsets = recording.time[:, None] - times
        jolts = (15 * np.sin(25 * offsets) * (np.abs(offsets) < 0.25)).sum(1)
        return replace(recording, accel=(recording.accel + jolts[:, None] * up).astype(np.float32))

    times, unseen_times = np.arange(33.0, 400, 47), np.array([60.0, 170, 280, 390])
    write_log(project.folder / "drives" / "one.parquet", with_potholes(0, times))
    potholes = [Label(time - 0.05, time + 0.05, "яма") for time in times]
    write_labels(project.folder / "drives" / "one.labels.csv", potholes)
    assert project.run("fit", "--model.keep_classes=true") == 0
    assert "figures are from the training logs" in capsys.readouterr().out

    unseen = with_potholes(0, unseen_times)  # the same car, with potholes in other places
    events = recognize(unseen, project.model).events.to_pylist()
    truth = [Label(time - 1, time + 1, "яма") for time in unseen_times]
    assert event_f1([row for row in events if row["label"] == "яма"], truth, {"яма": "яма"}) > 0.7
    assert [row for row in events if row["label"] != "яма"] == recognize(unseen).events.to_pylist()


def test_sparse_labels_tune_their_own_head_and_leave_the_others(project):
    project.add([0, 1], {"brake": "brake"})
    for file in project.folder.glob("drives/*.labels.csv"):
        write_labels(file, read_labels(file)[2:3])
    assert project.run("fit", "--trainer.num_sanity_val_steps=0") == 0
    tuned, shipped = read_model(project.model), read_model()
    assert tuned.config == shipped.config
    changed = {name for name, value in tuned.state_dict().items() if not value.equal(shipped.state_dict()[name])}
    assert {".".join(name.split(".")[:3]) for name in changed} == {"causal.heads.3", "offline.heads.2"}
    drive = project.drive(UNSEEN)
    names = {name: name for name in ("accelerate", "brake")}
    found = [row for row in recognize(drive.recording, tuned).events.to_pylist() if row["label"] in names]
    assert event_f1(found, drive.labels, names) > 0.75


def test_corrected_results_are_complete_labels(project, capsys):
    project.add([0], None)
    log, out = project.folder / "drives" / "d0.parquet", project.folder / "out"
    log.with_name("d0.labels.csv").unlink()
    assert main(["recognize", str(log), "--out", str(out)]) == 0
    table = out / "d0" / "events.csv"
    deleted = next(label for label in read_labels(table) if label.label == "brake")
    lines = table.read_bytes().splitlines(keepends=True)
    table.write_bytes(b"".join(lines[: deleted.row - 1] + lines[deleted.row :]))

    def brakes_left(data):
        task = RecognizerTask(start_from="default")
        task.assemble(data, "fit")
        rows = task.prepare(data.drives["train"][0].load())
        assert not rows["guessed"][5:2000, 1:].any()
        return rows["classes"][round(deleted.start * 5) + 1 : round(deleted.end * 5) - 1, 3].any()

    assert not brakes_left(DriveData(str(log), corrected=str(out)))
    for name in ("events.csv", "states.csv"):
        shutil.copy(out / "d0" / name, log.with_name(f"d0.{name}"))
    assert not brakes_left(DriveData(str(log.parent)))
    assert project.run("fit", "--data.corrected=out") == 0
    assert project.run("predict", "--data.corrected=out", "--model.results=out") == 0
    assert not brakes_left(DriveData(str(log), corrected=str(out)))


def test_logs_have_their_own_columns_units_and_mounts(project, capsys):
    project.add([0, 1])
    recording, drives = project.drive(2).recording, project.folder / "drives"
    table = np.column_stack([recording.gyro * 1000, recording.accel * 100])
    np.savetxt(drives / "van_2.csv", table, "%.2f", ",", header="a,b,c,d,e,f", comments="")
    shutil.copy(drives / "d0.labels.csv", drives / "van_2.labels.csv")
    columns = dict(zip(("gx", "gy", "gz", "ax", "ay", "az"), "abcdef", strict=True))
    van = {"match": "van_*", "columns": columns, "rate": 20, "accel_unit": "0.01m/s2", "gyro_unit": "0.001rad/s"}
    read = f"--data.read={json.dumps([van, {'match': 'drives/d1.*', 'mount': 'auto'}])}"
    assert project.run("fit", CLASSIC) == 1
    assert "van_2.csv" in capsys.readouterr().err
    assert project.run("fit", CLASSIC, read.replace("van_*", "vna_*")) == 1
    assert "no log matches 'vna_*'" in capsys.readouterr().err

    assert project.run("fit", CLASSIC, read) == project.run("predict", read) == 0
    assert (project.runs / "results" / "van_2" / "events.csv").exists()


def test_the_ferreira_ground_truth_is_learnt(project, shared):
    logs = json.dumps([str(log) for log in sorted(shared.glob("drives/ferreira_*.csv.gz"))])
    options = [f"--data.logs={logs}", "--data.labels=ground_truth", "--data.mount=earth"]
    assert project.run("fit", *options) == 1  # one class has two examples
    assert project.run("fit", *options, "--data.ignore=[troca_faixa_direita_agressiva]") == 0
    truth = read_labels(shared / "drives" / "ferreira_20.ground_truth.csv")
    turns = {label.label: label.label for label in truth if label.label.startswith("curva")}
    events = recognize(shared / "drives" / "ferreira_20.csv.gz", project.model, "earth").events.to_pylist()
    assert len(read_model(project.model).config["events"]["events"]) == 6
    assert event_f1([row for row in events if row["label"] in turns], truth, turns) > 0.7


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("500,510,右折,,", "右折 from 500 to 510 s is outside its log"),
        ("50,55,Linkskruve,,", "the class 'Linkskruve' has 1 example to train on, and needs 3"),
    ],
)
def test_a_bad_label_is_named_before_any_fitting(project, capsys, row, message):
    file = project.add([0, 1, 2]).folder / "drives" / "d1.labels.csv"
    lines = [*file.read_text("utf-8-sig").splitlines(), row]
    file.write_text("\n".join(lines), "utf-8")
    assert project.run("fit") == 1
    out, err = capsys.readouterr()
    assert err.startswith(f"imunet fit: drives/d1.labels.csv, row {len(lines)}: {message}")
    assert err.count("\n") == 1
    assert "Fitting" not in out
    assert not project.model.exists()


def test_braking_without_a_forward_axis_is_refused(project, capsys):
    project.add([0], {"brake": "brake"})
    recording, axes = project.drive(0).recording, project.drive(0).mount.T.astype(np.float32)
    level = replace(recording, accel=recording.accel @ axes, gyro=recording.gyro @ axes)
    write_log(project.folder / "drives" / "d0.parquet", level)
    assert project.run("fit", *project.tiny, "--data.mount=earth") == 1
    assert "d0.labels.csv, row 2: 'brake' is labelled only where forward is unknown" in capsys.readouterr().err


def test_a_rare_u_turn_is_only_a_turn(project):
    project.add([0, 1], {"left_turn": "left_turn", "right_turn": "right_turn"})
    file = project.folder / "drives" / "d0.labels.csv"
    write_labels(file, [*read_labels(file), Label(1, 5, "u_turn")])
    assert task_for(project)[0].model.config["events"] == {"lateral": ["left_turn", "right_turn"]}


def test_some_of_a_models_own_classes_go_to_its_trained_head(project, fitted):
    task, _ = task_for(project.add([0], {"right_turn": "右折"}), start_from=str(fitted.model))
    torch.testing.assert_close(task.model.state_dict(), read_model(fitted.model).state_dict())
    assert not task.rows.background


def test_unknown_time_is_not_taken_for_background(project):
    file = project.add([0, 1]).folder / "drives" / "d0.labels.csv"
    write_labels(file, [*(label for label in read_labels(file) if label.start > 30), Label(10, 20, "unknown")])
    task, data = task_for(project)
    classes = task.prepare(data.drives["train"][0].load())["classes"][:, 1]
    assert classes[:150].tolist() == [0] * 50 + [-1] * 50 + [0] * 50
