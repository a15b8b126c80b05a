"""The events paper's experiments under `imunet compare`."""

import csv
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

from imunet.compare.config import run_config
from imunet.compare.segments.classifiers import PAPERS_CLASSIFIERS, BayesianNetwork, RBFNetwork
from imunet.compare.segments.data import Segments
from imunet.compare.segments.experiment import AEON_PYTHON, Trial
from imunet.errors import InputError

CONFIGS = Path(__file__).parents[2] / "configs"


def run(tmp_path, **settings):
    (tmp_path / "config.yaml").write_text(yaml.safe_dump({"experiments": {"trial": {"kind": "segments", **settings}}}))
    return run_config(tmp_path / "config.yaml", tmp_path) / "trial"


def table(folder, name):
    return {row["model"]: row for row in csv.DictReader((folder / f"{name}.csv").read_text("utf-8-sig").splitlines())}


@pytest.mark.parametrize("classifier", [BayesianNetwork(bins=4), RBFNetwork()])
def test_networks_learn_what_no_single_feature_shows(classifier):
    x = np.random.default_rng(0).normal(size=(1500, 3))
    y = np.where(x[:, 1] * x[:, 2] > 0, 7, 3)
    assert (classifier.fit(x[:1000], y[:1000]).predict(x[1000:]) == y[1000:]).mean() > 0.9


def test_the_bayesian_networks_tables_are_a_distribution():
    x = np.random.default_rng(0).normal(size=(40, 5)).cumsum(1)
    network = BayesianNetwork().fit(x, np.arange(40) % 3)
    np.testing.assert_allclose(np.exp(network.log_tables).sum(2), 1)


def test_a_recording_never_trains_its_own_classifier():
    """Each recording has its own class and its own feature value, so any right answer would be a leak."""
    names = [str(row // 5) for row in range(30)]
    trial = Trial(Segments({}, names, names), 3, False, 0)
    assert not (trial.on_features("svm", torch.tensor(trial.truth[:, None]).float()) == trial.truth).any()


def test_the_papers_tables_on_simulation(tmp_path, monkeypatch):
    monkeypatch.delenv(AEON_PYTHON, raising=False)
    data = {"test_hours": 1, "folds": 3, "scenario": "town"}
    folder = run(tmp_path, data=data, severity=False, classifiers=list(PAPERS_CLASSIFIERS))
    assert list(table(folder, "features")) == [f"{count} features" for count in (73, 53, 49, 34)]
    classifiers, filters = table(folder, "classifiers"), table(folder, "filters")
    assert list(classifiers) == list(PAPERS_CLASSIFIERS)
    assert all(float(row["accuracy"]) > 0.55 for row in classifiers.values())
    assert float(filters["Kalman, 0.5 Hz"]["jitter, m/s²"]) < float(filters["unfiltered"]["jitter, m/s²"]) / 3


def test_ferreiras_segments_leaving_one_event_out(shared, tmp_path):
    settings = yaml.safe_load((CONFIGS / "compare_ferreira.yaml").read_text())["experiments"]["leave_one_event_out"]
    settings["data"]["logs"] = settings["needs"] = str(shared / "drives")
    folder = run(tmp_path, **settings | {"classifiers": ["svm"]})
    assert "53 segments of 7 classes" in (folder / "report.md").read_text()
    assert float(table(folder, "classifiers")["svm"]["F1"]) >= 0.9


@pytest.mark.skipif(find_spec("aeon") is not None, reason="aeon is installed here")
def test_minirocket_is_optional_but_a_broken_setting_is_an_error(tmp_path, monkeypatch):
    settings = {
        "data": {"test_hours": 0.3, "folds": 2},
        "tables": ["classifiers"],
        "classifiers": ["svm", "minirocket"],
    }
    monkeypatch.delenv(AEON_PYTHON, raising=False)
    assert "MiniRocket is left out" in (run(tmp_path, **settings) / "report.md").read_text()
    monkeypatch.setenv(AEON_PYTHON, sys.executable)
    with pytest.raises(InputError, match="No module named 'aeon'"):
        run(tmp_path, **settings)


def test_a_misspelt_classifier_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"'svn'.*bayesian_network"):
        run(tmp_path, data={"test_hours": 1000}, classifiers=["svn"])
