"""`validate`, `test` and `predict`; checkpoints; and what a second run leaves of the first."""

import csv
import pickle
import shutil
import signal
from pathlib import Path

import pytest
import torch
import yaml

from imunet.errors import InputError
from imunet.models.files import read_model
from imunet.train.checkpoints import CheckpointFiles, newest_checkpoint, read_checkpoint
from imunet.train.recognizer.task import RecognizerTask
from imunet.train.task import Task

THREE_EPOCHS = ["--trainer.max_epochs=3", "--trainer.limit_val_batches=1", "--model.crop_seconds=40"]


@pytest.fixture
def copy(fitted, project):
    """The fitted project, to change at will."""
    shutil.copytree(fitted.folder, project.folder, dirs_exist_ok=True)
    return project


@pytest.fixture
def tuning(project):
    """Labels that the shipped model has, which need no classic fit."""
    return project.add([0, 1], {"brake": "brake"})


def metrics(project):
    """The logger's rows for the latest command."""
    with max(project.runs.glob("lightning_logs/*/metrics.csv")).open(encoding="utf-8") as file:
        return [{name: float(cell) for name, cell in row.items() if cell} for row in csv.DictReader(file)]


def test_validate_repeats_the_figures_of_fit_in_plain_words(copy, capsys, recwarn):
    assert copy.run("fit") == 0
    fit = capsys.readouterr()
    assert copy.run("validate") == 0
    validate = capsys.readouterr()
    table = validate.out[validate.out.index("Validation") : validate.out.index("loss:")]
    after = [line.split()[-3::2] for line in fit.out[fit.out.index("Validation") :].splitlines()[1:4]]
    assert after == [line.split()[-2:] for line in table.splitlines()[1:4]]
    assert "Linkskurve" in table
    assert fit.out.endswith("Wrote runs/own_data/model.safetensors\n")
    assert not any(word in fit.out + validate.out for word in ("Tip", "GPU", "Seed"))
    assert not fit.err + validate.err
    assert not [str(warning.message) for warning in recwarn]
    assert f"{metrics(copy)[0]['val/offline/event_f1/Linkskurve']:.3f}" in table


def test_test_uses_only_logs_that_were_kept_apart(copy, capsys):
    assert copy.run("test") == 1
    assert "set data.test_logs" in capsys.readouterr().err
    assert copy.run("test", "--data.test_logs=held") == 0
    assert metrics(copy)[0]["test/offline/event_f1"] > 0.7
    assert copy.run("test", "--data.test_logs=drives/d1.parquet") == 1
    assert "d1.parquet is a test log, but is also in data.logs" in capsys.readouterr().err
    for suffix in ("parquet", "labels.csv"):
        shutil.copy(copy.folder / "drives" / f"d2.{suffix}", copy.folder / "held" / f"copy.{suffix}")
    assert copy.run("test", "--data.test_logs=held") == 1
    assert "as drives/d2.parquet" in capsys.readouterr().err


def test_predict_goes_past_a_broken_log_and_lists_it(copy, capsys):
    assert copy.run("predict", "--data.predict_logs=held") == 0
    (copy.folder / "held" / "broken.csv").write_text("time,ax\n0,1\n")
    assert copy.run("predict", "--data.predict_logs=held") == 1
    assert "Recognised 1 of 2 logs." in capsys.readouterr().out
    with (copy.runs / "results" / "fleet.csv").open(encoding="utf-8-sig") as file:
        assert {row["log"]: row["status"] for row in csv.DictReader(file)} == {
            "broken.csv": "failed",
            "d4.parquet": "ok",
        }


def test_a_terminated_run_goes_on_to_the_same_model(tuning, capsys):
    options = [*THREE_EPOCHS, "--model.learning_rate=0.0008"]
    assert tuning.run("fit", *options, "--model.output=whole/model.safetensors") == 0
    step = Task.training_step

    def terminate_in_the_second_epoch(task, batch):
        if task.global_step == 2:
            signal.raise_signal(signal.SIGTERM)
        return step(task, batch)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Task, "training_step", terminate_in_the_second_epoch)
        assert tuning.run("fit", *options) == 128 + signal.SIGTERM
    assert not tuning.model.exists()
    capsys.readouterr()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(RecognizerTask, "initialize", None)
        assert tuning.run("fit", *options) == 0
    out = capsys.readouterr().out
    assert "Going on from" in out
    assert out.count("Epoch") == out.count("Epoch 2") + out.count("Epoch 3") == 2
    paths = (newest_checkpoint(folder / "checkpoints") for folder in (tuning.runs, tuning.folder / "whole"))
    torch.testing.assert_close(*(read_checkpoint(path)["state_dict"] for path in paths), rtol=0, atol=0)
    assert tuning.model.read_bytes() == (tuning.folder / "whole" / "model.safetensors").read_bytes()


def test_a_second_run_keeps_the_first_and_follows_the_seed(copy, fitted):
    first = {path.name: path.read_bytes() for path in copy.runs.glob("checkpoints/*.ckpt")}
    assert copy.run("fit", "--seed_everything=1") == 0
    assert copy.model.read_bytes() != fitted.model.read_bytes()
    assert (copy.runs / "model.earlier_1.safetensors").read_bytes() == fitted.model.read_bytes()
    assert {path.name: path.read_bytes() for path in copy.runs.glob("checkpoints/earlier_1/*")} == first != {}


def test_early_stopping_keeps_the_start_if_training_only_hurts(tuning, capsys):
    stop = ["--trainer.callbacks.init_args.patience=1", "--trainer.callbacks.init_args.min_delta=100"]
    assert tuning.run("fit", *THREE_EPOCHS, *stop, "--model.learning_rate=0.5") == 0
    out = capsys.readouterr().out
    assert "Stopped early. The validation loss is lowest at epoch 0" in out
    assert "Epoch 3" not in out
    torch.testing.assert_close(read_model(tuning.model).state_dict(), read_model().state_dict())


def test_a_checkpoint_of_other_classes_is_refused(copy, capsys):
    assert copy.run("validate", "--ckpt_path=last") == 0
    for file in copy.folder.glob("drives/*.labels.csv"):
        file.write_bytes(file.read_bytes().replace(b"Linkskurve", b"links"))
    assert copy.run("fit", "--ckpt_path=last") == 1
    assert "holds other classes" in capsys.readouterr().err


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.mkdir, (self.path,)


def test_a_checkpoint_is_never_unpickled_into_objects(copy, capsys):
    torch.save({"imunet": MakesAFolder(copy.folder / "made")}, copy.folder / "object.ckpt")
    (copy.folder / "cut.ckpt").write_bytes(next(copy.runs.glob("checkpoints/*.ckpt")).read_bytes()[:5000])
    for name in ("object.ckpt", "cut.ckpt"):
        assert copy.run("fit", f"--ckpt_path={name}") == 1
        assert capsys.readouterr().err == f"imunet fit: {name}: not an imunet checkpoint, or a damaged one\n"
    assert copy.run("fit", "--ckpt_path=object.ckpt", "--weights_only=false") == 1
    assert "weights_only cannot be false" in capsys.readouterr().err
    assert not (copy.folder / "made").exists()


def test_a_failed_write_leaves_the_last_checkpoint(tmp_path):
    files, path = CheckpointFiles(), tmp_path / "last.ckpt"
    files.save_checkpoint({"imunet": 1}, path)
    with pytest.raises((pickle.PicklingError, AttributeError)):
        files.save_checkpoint({"imunet": lambda: 2}, path)
    assert torch.load(path, weights_only=True) == {"imunet": 1}
    assert list(tmp_path.iterdir()) == [path]
    with pytest.raises(InputError, match="no such checkpoint"):
        files.load_checkpoint(tmp_path / "other.ckpt")


@pytest.mark.parametrize(
    ("command", "option", "message"),
    [
        ("validate", "--data.seed=0", "run `imunet fit` first"),
        ("fit", "--data.logs=drvies", "drvies: no such file or folder"),
        ("fit", "--model.output=drives", "must name a .safetensors file"),
        ("fit", "--model.crop_seconds=5", "crop_seconds must be 20 or more"),
        ("fit", "--data.mount=fld", "right-handed"),
        ("fit", '--data.read=[{"accel_unit": "furlongs"}]', "furlongs"),
    ],
)
def test_mistakes_get_one_line(project, capsys, command, option, message):
    assert project.add([0]).run(command, option) == 1
    error = capsys.readouterr().err
    assert message in error
    assert error.count("\n") == 1


@pytest.mark.parametrize("name", ["one_gpu", "many_nodes"])
def test_device_configs_go_on_top_of_another(project, capsys, name):
    with pytest.raises(SystemExit, match="0"):
        project.run("fit", "--config", name, "--print_config")
    settings = yaml.safe_load(capsys.readouterr().out)
    assert (settings["trainer"]["accelerator"], settings["data"]["logs"]) == ("gpu", "drives")


def test_a_released_checkpoint_is_scored_and_trained_on(project, shared, capsys):
    project.add([0], {"left_turn": "corner", "right_turn": "corner"})
    old = shared / "released" / "own.ckpt"
    epochs = read_checkpoint(old)["epoch"] + 2
    assert project.run("validate", f"--ckpt_path={old}") == 0
    assert "  corner" in capsys.readouterr().out
    assert project.run("fit", f"--ckpt_path={old}", f"--trainer.max_epochs={epochs}") == 0
    assert f"Epoch {epochs}:" in capsys.readouterr().out
    assert read_model(project.model).config == read_model(shared / "released" / "own.safetensors").config
