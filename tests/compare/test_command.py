"""`imunet compare`, from a config to its files."""

import csv
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

import imunet
from imunet.cli.main import main
from imunet.compare import config, scoring
from imunet.compare.baseline import ClassifierScorer
from imunet.compare.contestant import Contestant
from imunet.compare.drives import Drives
from imunet.compare.entries import expand
from imunet.io import read_labels, write_labels, write_log
from imunet.models.base import Findings, State
from imunet.models.files import read_model
from imunet.nn.scorers import SvmScorer
from imunet.nn.svm import fitting
from imunet.registry import import_parts
from imunet.scoring import metrics
from imunet.simulate import SCENARIOS, simulate_drive
from imunet.train.data.module import DriveData
from imunet.train.folds import TrainingConfig
from imunet.train.recognizer import classic
from imunet.train.states_paper import recipe as states_paper_recipe

CONFIGS = Path(__file__).parents[2] / "configs"
PAPER = str(CONFIGS / "states_paper.yaml")
DEFAULT = str(CONFIGS / "default.yaml")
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
def quick_fits(monkeypatch):
    monkeypatch.setattr(states_paper_recipe, "SEARCH_ROWS", 200)
    monkeypatch.setattr(metrics, "RESAMPLES", 50)
    monkeypatch.setattr(fitting, "FEWEST_STEPS", 100)


def compare(folder, *options, **experiment):
    (folder / "config.yaml").write_text(yaml.safe_dump({"experiments": {"trial": experiment}}, sort_keys=False))
    return main(["compare", "--config", str(folder / "config.yaml"), "--out", str(folder), *options])


def table(folder, name):
    with (folder / "trial" / f"{name}.csv").open(encoding="utf-8") as file:
        return {next(iter(row.values())): row for row in csv.DictReader(file)}


def test_models_are_trained_on_each_fold_and_scored_together(logs, tmp_path, monkeypatch, capsys):
    trained_on, fit = [], TrainingConfig.fit
    monkeypatch.setattr(
        TrainingConfig, "fit", lambda self, drives, *rest: trained_on.append(drives) or fit(self, drives, *rest)
    )
    paper = {"config": PAPER, "changes": {"trainer.max_epochs": 0, "model.vectors": 16, "model.windows": [1.2]}}
    models = {ODD_NAME: {}, "paper": paper, "live": paper | {"causal": True, "against": "paper"}}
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


def test_a_grid_over_seeds_gives_means_spreads_and_a_verdict(tmp_path):
    changes = {"trainer.max_epochs": 0, "model.windows": [1.2], "model.symbols": 32, "data.held_out_hours": 0.01}
    paper = {"config": PAPER, "changes": changes, "grid": {"model.vectors": [8, 16]}}
    data = {"train_hours": 0.2, "test_hours": 0.1, "scenario": "town"}
    assert compare(tmp_path, data=data, seeds=[3, 4], models={"paper": paper, ODD_NAME: {}}) == 0

    again = {"config": PAPER, "changes": changes | {"model.vectors": 8, "seed_everything": 4}}
    assert compare(tmp_path, "--out", str(tmp_path / "again"), data=data, models={"again": again}) == 0

    def weights(name):
        model = read_model(tmp_path / f"{name}_fold1.safetensors")
        return torch.cat([value.flatten() for value in model.state_dict().values()])

    assert weights("trial/model1_seed4").equal(weights("again/trial/model1"))
    assert not weights("trial/model1_seed4").equal(weights("trial/model1_seed3"))
    assert len(weights("trial/model2_seed3")) > len(weights("trial/model1_seed3"))
    with (tmp_path / "trial" / "seeds.csv").open(encoding="utf-8-sig") as file:
        errors = [float(row["state error"]) for row in csv.DictReader(file) if row["model"] == "paper, vectors=16"]
    spread = table(tmp_path, "spread")["paper, vectors=16"]
    assert len(errors) == 2 and float(spread["state error sd"]) == pytest.approx(np.std(errors, ddof=1))
    for row in (spread, table(tmp_path, "states")["paper, vectors=16"]):
        assert float(row["state error"]) == pytest.approx(np.mean(errors))

    opening = (tmp_path / "trial" / "report.html").read_text("utf-8").split("<h1>trial</h1>\n")[1].split("<h2>")[0]
    assert opening.startswith('<p class="verdict">') and "on state error" in opening and "one seed" in opening


def test_a_classifier_gets_the_svm_s_own_rows_or_all_of_them(tmp_path, monkeypatch):
    rows = {SvmScorer: [], ClassifierScorer: []}
    for kind, fit in [(kind, kind.fit) for kind in rows]:
        monkeypatch.setattr(
            kind, "fit", lambda self, x, y, _, fit=fit: rows[type(self)].append((x, y)) or fit(self, x, y, True)
        )
    monkeypatch.setattr(classic, "ROWS_PER_PHASE", 200)
    changes = {"trainer.max_epochs": 0, "model.vectors": 16, "model.width": 8, "data.held_out_hours": 0.01}
    svm = {"config": DEFAULT, "changes": changes}
    tree = svm | {"classifier": "decision_tree", "rows": "classic"}
    bare = {"classifier": "decision_tree", "settings": {"max_depth": 1}}
    data = {"train_hours": 0.3, "test_hours": 0.05, "scenario": "town"}
    assert compare(tmp_path, data=data, seeds=[5], models={"SVM": svm, "tree": tree, "stump": bare}) == 0
    offline, same, every = rows[SvmScorer][-3:], rows[ClassifierScorer][:3], rows[ClassifierScorer][3:]
    assert offline[0][0].equal(same[0][0])  # later heads' features follow each model's own first head
    assert all(ours[1].equal(theirs[1]) for ours, theirs in zip(offline, same, strict=True))
    assert len(every[0][1]) == pytest.approx(0.3 * 3600 * 5, rel=0.35)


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
        ({"models": {"a": {"classifier": "knn", "grid": {"settings.k": [3]}}}}, "a, k=3: knn has no setting 'k'"),
        ({"models": {"a": {"classifier": "knn", "config": PAPER}}}, "default kind of model"),
        ({"models": {"a": {"classifier": "knn", "rows": "classic"}}}, "needs the `config`"),
        ({"models": {"a": {"rows": 5}}}, "belong to a `classifier`"),
        ({"models": {"a": {"grid": {"model.width": [4]}}}}, "a `config` with any `changes`"),
        ({"models": {"a": {"config": PAPER, "grid": {"model.width": []}}}}, "no value for model.width"),
        ({"models": {"a": {"config": PAPER, "grid": {"model.width": [4, 4]}}}}, "called 'a, width=4'"),
        ({"models": {"a": {"config": PAPER, "changes": {"model.lag": 1}, "grid": {"model.lag": [2]}}}}, "both"),
        ({"models": {"a": {"config": PAPER, "changes": {"data.simulated_hours": 1}}}}, "no effect"),
        ({"models": {"a": {"config": PAPER, "changes": {"seed_everything": 1}}}, "seeds": [2]}, "by `seeds`"),
        ({"models": {"a": {"config": PAPER}}, "seeds": [1, 1]}, "different numbers"),
        ({"seeds": [0, 1]}, "`seeds` does nothing"),
        ({"by": "luck"}, "cannot be ranked by 'luck'"),
        ({"data": {"test_hours": 0.01, "train_hours": 1}}, "data.train_hours does nothing"),
        ({"data": {"test_hours": 0.01, "folds": 3}}, "data.folds does nothing"),
        ({"data": {"test_hours": 0.01, "mount": "flu"}}, "data.mount does nothing"),
    ],
)
def test_mistakes_are_named(tmp_path, capsys, experiment, message):
    assert compare(tmp_path, **{"data": {"test_hours": 0.01}, "models": {"a": {}}} | experiment) == 1
    assert message in capsys.readouterr().err


def test_values_reach_the_config_as_they_were_written(tmp_path):
    (tmp_path / "config.yaml").write_text(
        f"""
        experiments:
          trial:
            data: {{test_hours: 1}}
            models:
              v1.5:
                config: {DEFAULT}
                changes: {{optimizer: {{class_path: torch.optim.AdamW, init_args: {{eps: 1e-6}}}}}}
                grid:
                  model.learning_rate: [1e-3, 0.01]
                  model.scorer: [{{class_path: imunet.nn.scorers.SvmScorer, init_args: {{width: 5}}}}]
              2024: {{}}
        """,
        "utf-16",
    )
    entries = expand(config.read_experiments(tmp_path / "config.yaml")["trial"].settings["models"])
    assert [name.partition(", scorer")[0] for name in entries] == [
        "v1.5, learning_rate=0.001",
        "v1.5, learning_rate=0.01",
        "2024",
    ]
    task = Contestant(next(iter(entries.values())), 7).source.task()
    assert (task.learning_rate, task.seed) == (0.001, 7)
    assert "AdamW" in repr(task.optimization) and "'width': 5" in repr(task.settings)


def test_a_drive_that_the_index_lacks_is_named(logs, tmp_path, capsys):
    (tmp_path / "index.csv").write_text("drive,driver\nd0,ann\n")
    assert compare(tmp_path, data=logs | {"index": str(tmp_path / "index.csv")}, models={"a": {}}) == 1
    assert "no row is given for the drive 'd1'" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["compare_default.yaml", "compare_kernels.yaml", "compare_states_paper.yaml"])
def test_shipped_configs_are_valid(name, monkeypatch):
    monkeypatch.chdir(CONFIGS.parent)
    experiments = config.read_experiments(CONFIGS / name)
    import_parts("examples/network.py")
    listed = [expand(one.settings["models"]) for one in experiments.values() if "models" in one.settings]
    assert experiments and all(Contestant(entry).source for entries in listed for entry in entries.values())
