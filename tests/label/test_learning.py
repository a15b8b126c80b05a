"""Training and comparing on a fleet's table, with labels from speed, from files beside it, or from corrections."""

from dataclasses import replace

import numpy as np
import pytest
import yaml

from imunet.cli.main import main
from imunet.errors import InputError
from imunet.io import read_labels, write_labels, write_log
from imunet.models.files import read_model
from imunet.models.recognizer.model import Recognizer
from imunet.nn.frontend.aligned import SIGNALS
from imunet.train.data import DriveData, survey
from imunet.train.recognizer.speeds import with_speed_hidden
from imunet.train.recognizer.task import RecognizerTask


@pytest.fixture(autouse=True)
def _in_its_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def speeds_shown(monkeypatch):
    """The speed of each van that a model is asked to recognise."""
    shown, find = [], Recognizer.find

    def watched(model, log, *rest):
        shown.extend([log.speed] * log.name.startswith("vans"))
        return find(model, log, *rest)

    monkeypatch.setattr(Recognizer, "find", watched)
    return shown


def test_the_config_trains_straight_from_a_table_and_is_judged_without_speed(table, speeds_shown, capsys):
    quick = "--data.simulated_hours=0.02 --data.batch_size=2 --trainer.max_epochs=1 --trainer.limit_train_batches=1"
    assert (
        main(["fit", "--config=from_speed", f"--data.logs={table}", "--trainer.accelerator=cpu", *quick.split()]) == 0
    )
    assert "Left out 1 log that speed cannot label" in capsys.readouterr().out
    assert read_model("runs/from_speed/model.safetensors").config == read_model().config
    assert {speed is None for speed in speeds_shown} == {True}


def test_speed_is_the_target_on_time_and_no_input(table, vans):
    task, data = RecognizerTask(start_from="default", hide_speed=1), DriveData(str(table), from_speed=True, val_share=0)
    task.assemble(data, "fit")
    rows, truth = task.prepare(data.drives["train"][0].load()), np.abs(vans["a"].path.speed[::10])
    error = rows["speed"][: len(truth)] - truth
    assert np.isfinite(error).mean() > 0.7
    assert np.nanquantile(np.abs(error), 0.98) < 0.7  # a lag of 1.5 s would give 3 m/s
    assert not any(rows[mode][:, SIGNALS.index("has_speed")].any() for mode in ("causal", "offline"))


def test_the_share_of_speed_that_is_hidden(vans):
    time = np.arange(0, 600 * 400, 10.0)
    log = replace(vans["a"].recording, time=time, speed=np.ones(len(time), np.float32))
    assert np.isnan(with_speed_hidden(log, 0.8).speed).mean() == pytest.approx(0.8, abs=0.06)
    assert np.isfinite(with_speed_hidden(log, 0).speed).all()


def test_logs_are_labelled_once_and_again_when_their_gps_file_changes(vans, tmp_path, monkeypatch):
    log, labeller, runs = vans["a"].recording, survey.labeller, []
    monkeypatch.setattr(survey, "labeller", lambda: runs.append(1) or labeller())
    write_log(tmp_path / "drives" / "a.csv", replace(log, speed=None, mag=None))

    def key_with(speed=None):
        if speed is not None:
            fixes = np.column_stack([log.time, speed])[::10]
            np.savetxt(tmp_path / "drives" / "a_gps.csv", fixes, "%.2f", ",", header="time,speed", comments="")
        return DriveData("drives", from_speed=True).drives["train"][0].key

    assert key_with(log.speed) == key_with()
    assert len(runs) == 1
    assert key_with() != key_with(np.where(log.time < 100, log.speed, -1))


def test_trips_take_the_label_files_beside_their_table(table, vans):
    write_labels(table.with_name("vans-b_c.labels.csv"), vans["b/c"].labels)
    (drive,) = DriveData(str(table.parent)).drives["train"]
    assert drive.name == "vans-b/c"
    assert np.array_equal(drive.load().recording.gyro, vans["b/c"].recording.gyro)
    with pytest.raises(InputError, match=r"\(vehicle=b/c\) is a test log"):
        _ = DriveData(str(table), test_logs=str(table)).drives


def test_corrections_to_a_trip_of_a_table_are_trained_on(table, tmp_path):
    assert main(["recognize", str(table), "--out", "out"]) == 0
    events = tmp_path / "out" / "vans-d" / "events.csv"
    events.write_bytes(events.read_bytes().replace(b"brake", b"skid"))
    moved = table.rename(tmp_path / "moved.parquet")
    drives = DriveData(str(moved), corrected="out", val_share=0).drives["train"]
    skids = {drive.name: [label[:2] for label in drive.labels if label.label == "skid"] for drive in drives}
    corrected = [label[:2] for label in read_labels(events) if label.label == "skid"]
    assert corrected
    assert skids == {"moved-a": [], "moved-b/c": [], "moved-d": corrected}


def test_compare_scores_against_labels_from_speed(table, tmp_path, speeds_shown):
    data = {"logs": str(table), "from_speed": True, "group": "vehicle"}
    config = {"out": "out", "experiments": {"vans": {"data": data, "models": {"shipped": {}}}}}
    (tmp_path / "vans.yaml").write_text(yaml.safe_dump(config))
    assert main(["compare", "--config", "vans.yaml"]) == 0
    assert speeds_shown == [None, None]
    assert "Tested on 2 logged drives" in (tmp_path / "out" / "vans" / "report.md").read_text()


@pytest.mark.parametrize("setting", [{"labels": "ground_truth"}, {"corrected": "out"}, {"unlabelled": "background"}])
def test_settings_for_label_files_are_refused_beside_labels_from_speed(setting):
    with pytest.raises(InputError, match=f"data.{next(iter(setting))}"):
        _ = DriveData("drives", from_speed=True, **setting).drives
