"""`imunet compare`, from a config to its files."""

import csv
from dataclasses import replace
from itertools import chain
from pathlib import Path

import pytest
import yaml

import imunet
from imunet.cli.main import main
from imunet.compare import config, scoring
from imunet.compare.drives import Drives
from imunet.compare.fitting import Training
from imunet.io import read_labels, write_labels, write_log
from imunet.models.base import Findings, State
from imunet.simulate import SCENARIOS, simulate_drive
from imunet.train.data.module import DriveData
from imunet.train.states_paper import recipe as states_paper_recipe

CONFIGS = Path(__file__).parents[2] / "configs"
PAPER = str(CONFIGS / "states_paper.yaml")
MOVES = {"cruise": 1, "stop": 2, "turn": 2}
ODD_NAME = "=1+1 | <b>[red]x</b></script>"


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    """Four drives by two drivers."""
    folder = tmp_path_factory.mktemp("fleet")
    (folder / "logs").mkdir()
    for seed in range(4):
        drive = simulate_drive(
            200, seed, replace(SCENARIOS["town"], moves=MOVES, rates=(25,), poor_sensor=0, yaw_only=0)
        )
        write_log(folder / "logs" / f"d{seed}.parquet", replace(drive.recording, speed=None))
        write_labels(folder / "logs" / f"d{seed}.labels.csv", drive.labels)
    (folder / "index.csv").write_text("Drive, Driver,mount\nd0,ann,\nd1,bo,auto\nd2,ann,\nd3,bo,\n", "utf-8-sig")
    return {"logs": str(folder / "logs"), "index": str(folder / "index.csv"), "group": "driver"}


@pytest.fixture(autouse=True)
def quick_search(monkeypatch):
    monkeypatch.setattr(states_paper_recipe, "SEARCH_ROWS", 200)


def compare(folder, *options, **experiment):
    (folder / "config.yaml").write_text(yaml.safe_dump({"experiments": {"trial": experiment}}, sort_keys=False))
    return main(["compare", "--config", str(folder / "config.yaml"), "--out", str(folder), *options])


def table(folder, name):
    with (folder / "trial" / f"{name}.csv").open(encoding="utf-8") as file:
        return {next(iter(row.values())): row for row in csv.DictReader(file)}


def test_models_are_trained_on_each_fold_and_scored_together(logs, tmp_path, monkeypatch, capsys):
    trained_on, fit = [], Training.fit
    monkeypatch.setattr(
        Training, "fit", lambda self, drives, *rest: trained_on.append(drives) or fit(self, drives, *rest)
    )
    classic = {"config": PAPER, "changes": {"trainer.max_epochs": 0, "model.vectors": 16, "model.windows": [1.2]}}
    models = {ODD_NAME: {}, "paper": classic, "live": classic | {"causal": True, "against": "paper"}}
    assert compare(tmp_path, data=logs, models=models | {"tree": {"classifier": "decision_tree", "rows": 1000}}) == 0
    assert sorted([drive.log.stem for drive in drives] for drives in trained_on) == [["d0", "d2"], ["d1", "d3"]]

    tallies = []
    for log in sorted(Path(logs["logs"]).glob("*.parquet")):
        result = imunet.recognize(log)
        findings = Findings([State(**row) for row in result.states.to_pylist()], None)
        tallies.append(
            scoring.tally(findings, read_labels(log.with_suffix(".labels.csv")), imunet.io.read_log(log).time)
        )
    states, events = table(tmp_path, "states"), table(tmp_path, "events")
    assert float(states[f"'{ODD_NAME}"]["accuracy"]) == pytest.approx(
        scoring.figures(scoring.total(tallies))["accuracy"]
    )
    assert all(float(row["accuracy"]) > 0.6 for row in states.values())
    assert list(events) == [f"'{ODD_NAME}", "tree"] and float(events["tree"]["event recall"]) > 0.2
    ratio = float(states["paper"]["state error"]) / float(states["live"]["state error"])
    assert float(table(tmp_path, "ratios")["paper"]["state error"]) == pytest.approx(ratio)

    assert ODD_NAME in capsys.readouterr().out
    assert r"| =1+1 \| \<b\>\[red\]x\</b\>\</script\> |" in (tmp_path / "trial" / "report.md").read_text("utf-8")
    page = (tmp_path / "trial" / "report.html").read_text("utf-8")
    assert "[red]x</b>" not in page and "\\u003cb\\u003e[red]" not in page and "&lt;b&gt;[red]x" in page
    assert not list((tmp_path / "trial").glob("shards*"))


def test_the_states_paper_s_tables(logs, tmp_path):
    settings = {"config": PAPER, "changes": {"model.vectors": 16}, "rows": 300}
    assert compare(tmp_path, kind="states_paper", data=logs, **settings) == 0
    assert list(table(tmp_path, "classifiers")) == ["SVM", "k-NN", "decision tree", "random forest", "naive Bayes"]
    assert list(table(tmp_path, "kernels")) == ["linear", "poly", "rbf", "sigmoid"]
    assert all(
        float(row["fast, after"]) < 0.9 * float(row["fast, before"]) for row in table(tmp_path, "filter").values()
    )
    assert all(float(row["accuracy"]) > 0.6 for row in table(tmp_path, "states").values())
    first, second = (float(run["HMM–SVM F1"]) - float(run["SVM F1"]) for run in table(tmp_path, "runs").values())
    assert float(table(tmp_path, "t_test")["F1"]["t"]) == pytest.approx((first + second) / abs(first - second))
    assert set(table(tmp_path, "confusion_hmm_svm")) == {"stationary", "straight", "turning"}


def test_simulated_test_drives_are_new_to_every_model():
    pool = Drives(train_hours=1, test_hours=1).pool()
    (fold,) = pool.folds
    seen = [*(pool.drives[index] for index in fold.train), *chain(*DriveData(simulated_hours=1).drives.values())]
    assert {pool.drives[index].seed for index in fold.test}.isdisjoint(drive.seed for drive in seen)


def test_an_experiment_without_its_data_is_skipped(tmp_path, capsys):
    assert compare(tmp_path, needs=str(tmp_path / "absent"), data={"logs": "absent"}, models={"default": {}}) == 0
    assert "Skipped trial" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("experiment", "message"),
    [
        ({"kind": "other"}, "no kind of experiment is called 'other'"),
        ({"data": {"test_hour": 1}}, "test_hour"),
        ({"data": {}}, "data.test_hours"),
        ({"models": {}}, "at least one model"),
        ({"models": {"a": {"against": "b"}}}, "a: no model is called 'b'"),
        ({"models": {"a": {"file": "absent.safetensors"}}}, "no such model file"),
        ({"models": {"a": {"file": "x", "config": PAPER}}}, "give a `file`, or a `config`"),
        ({"models": {"a": {"config": PAPER, "changes": {"model.colour": 1}}}}, "colour"),
        ({"models": {"a": {"config": PAPER}}}, "set data.train_hours"),
        ({"models": {"a": {"classifier": "oracle"}}}, "no classifier is called 'oracle'"),
        ({"models": {"a": {"classifier": "knn", "settings": {"k": 3}}}}, "knn has no setting 'k'"),
    ],
)
def test_mistakes_are_named(tmp_path, capsys, experiment, message):
    assert compare(tmp_path, **{"data": {"test_hours": 0.01}, "models": {"a": {}}} | experiment) == 1
    assert message in capsys.readouterr().err


def test_a_drive_that_the_index_lacks_is_named(logs, tmp_path, capsys):
    (tmp_path / "index.csv").write_text("drive,driver\nd0,ann\n")
    assert compare(tmp_path, data=logs | {"index": str(tmp_path / "index.csv")}, models={"a": {}}) == 1
    assert "no row is given for the drive 'd1'" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["compare_default.yaml", "compare_states_paper.yaml"])
def test_shipped_configs_are_valid(name, monkeypatch):
    monkeypatch.chdir(CONFIGS.parent)
    experiments = config.read_experiments(CONFIGS / name)
    entries = [entry for experiment in experiments.values() for entry in experiment.settings.get("models", {}).values()]
    assert experiments and all(Training(entry.config, entry.changes).task() for entry in entries if entry.config)
