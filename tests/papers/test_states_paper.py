"""The states paper's modules against plain loops, and its model from `imunet fit` to ONNX."""

from dataclasses import replace
from itertools import groupby, pairwise
from pathlib import Path

import numpy as np
import pytest
import torch

import imunet
from imunet.cli.main import main
from imunet.compare import scoring
from imunet.errors import InputError
from imunet.export.writer import export_model
from imunet.io import Label, write_labels, write_log
from imunet.models.feed import Clock, log_chunks
from imunet.models.files import read_model
from imunet.models.states_paper import model as states_paper
from imunet.models.states_paper.model import StatesPaper
from imunet.nn.memory import Memory
from imunet.nn.window_statistics import WindowStatistics, path_statistics
from imunet.simulate import SCENARIOS, simulate_drive
from imunet.train.data.examples import Example
from imunet.train.data.module import DriveData
from imunet.train.states_paper import recipe
from imunet.train.states_paper.task import StatesPaperTask, hidden_labels

CONFIG = Path(__file__).parents[2] / "configs" / "states_paper.yaml"
TOWN = replace(SCENARIOS["town"], rates=(50,), poor_sensor=0, yaw_only=0, roughness=(0.2, 0.3))
NAMES = {"stationary": "parked", "straight": "=cruise", "lane_change": "=cruise", "turning": "turning"}


def fit(folder, *options):
    quick = ["--trainer.logger=false", "--trainer.callbacks=null", "--trainer.enable_checkpointing=false"]
    quick += ["--trainer.max_epochs=1", "--trainer.limit_train_batches=2", "--data.batch_size=4", "--model.vectors=32"]
    places = [
        f"--data.logs={folder}/logs",
        f"--data.cache={folder}/shards",
        f"--model.output={folder}/model.safetensors",
    ]
    return main(["fit", "--config", str(CONFIG), "--data.simulated_hours=0", *quick, *places, *options])


def write_drives(folder, count, rename=lambda name: name):
    (folder / "logs").mkdir()
    for seed in range(count):
        drive = simulate_drive(240, seed, TOWN)
        write_log(folder / "logs" / f"{seed}.parquet", drive.recording)
        states = [label._replace(label=rename(label.label)) for label in drive.labels if label.track == "state"]
        write_labels(folder / "logs" / f"{seed}.labels.csv", states)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A model of the user's own states."""
    folder = tmp_path_factory.mktemp("states_paper")
    write_drives(folder, 6, NAMES.get)
    assert fit(folder) == 0
    return folder / "model.safetensors"


@pytest.fixture(scope="module")
def unseen():
    return simulate_drive(300, 99, replace(TOWN, gaps_per_hour=20))


@pytest.mark.parametrize("stride", [1, 3])
def test_path_statistics_match_counting(stride):
    path = np.random.default_rng(0).integers(4, size=30).repeat(3)[:80]
    found = path_statistics(torch.eye(5)[path][None], 25, stride)[0].numpy()
    assert len(found) == len(range(0, 56, stride))
    for row, start in zip(found, range(0, 56, stride), strict=True):
        window, pairs = path[start : start + 25], np.zeros((5, 5))
        for before, after in pairwise(window):
            pairs[before, after] += 1
        lengths = [[len(list(run)) for key, run in groupby(window) if key == state] or [0] for state in range(5)]
        transitions = pairs / pairs.sum(1, keepdims=True).clip(1)
        expected = [*np.bincount(window, minlength=5) / 25, *transitions.ravel(), *(np.mean(x) / 25 for x in lengths)]
        np.testing.assert_allclose(row, expected, atol=1e-6)


def test_window_statistics_match_numpy():
    rng = np.random.default_rng(0)
    motion, turning = rng.normal(size=(200, 6)), rng.normal(size=(200, 3))
    module = WindowStatistics(5, [2, 6]).double()
    found = module(torch.tensor(motion)[None], torch.tensor(turning)[None], Memory())[0].sinh() * module.scales.T
    sample, floors, angles = 30, module.scales[6:12, 0].numpy(), np.cumsum(turning, 0)
    for features, reach in zip(found[sample].view(2, -1), (2, 6), strict=True):
        start, end = 5 * (sample + 1 - 6 - reach), 5 * (sample + 1 - 6 + reach)
        window, edges = motion[start:end], angles[start - 1 : end : 5]
        from_chord = np.trapezoid(edges - np.linspace(edges[0], edges[-1], len(edges)), axis=0) / (2 * reach)
        expected = [window.mean(0), np.hypot(window.std(0), floors), window.max(0), -window.min(0), from_chord]
        np.testing.assert_allclose(features, np.concatenate(expected), atol=1e-9)


@pytest.mark.parametrize("rate", states_paper.RATES)
@torch.no_grad()
def test_every_stage_is_centred_on_the_step_that_it_describes(rate):
    model, step = StatesPaper(rate=rate), 40
    frames = torch.zeros(1, 1000, 6)
    frames[:, 10 * step :] = 1
    statistics = model.statistics(frames, frames[..., :3], Memory())[:, model.per_step - 1 :: model.per_step]
    mean = statistics[0, step + model.statistics_delay, 0].sinh() * model.statistics.scales[0]
    assert float(mean) == pytest.approx(0.5, abs=1e-5)
    path = (torch.arange(100 * model.per_step) >= (step + 1) * model.per_step - 1).long()
    occupancy = model.path_features(model.one_hot(path[None]), Memory())[0, step + model.path_delay, :2]
    assert (25 * occupancy).round().tolist() == [12, 13]


def test_hidden_states_start_from_each_class_s_phases_and_side():
    classes = np.repeat([0, 1, -1, 2, 1, 2], [2, 3, 1, 5, 1, 5])
    yaw_rate = np.array([0, 0, -0.1, 0, 0.1, 0, *[0.3] * 5, 0, -0.1, -0.1, 0, 0.1, 0.1])
    assert hidden_labels(classes, yaw_rate, [1, 3, 6]).tolist() == [0, 0, 1, 2, 3, -1, 4, 4, 5, 5, 6, 2, 7, 7, 8, 8, 9]


def test_the_grid_search_finds_the_best_f1_of_scikit_learn_s():
    from sklearn.metrics import f1_score
    from sklearn.model_selection import cross_val_predict
    from sklearn.svm import SVC

    generator = torch.Generator().manual_seed(0)
    x = torch.randn(300, 2, generator=generator, dtype=torch.float64)
    samples = recipe.Samples(x, ((3 * x[:, 0]).sin() > x[:, 1]).long(), torch.arange(300) // 30)
    folds, variance = recipe.search_folds(samples), float(x.var(0, correction=0).sum())
    assert len(folds) == 5
    assert all(set(samples.drives[a].tolist()).isdisjoint(samples.drives[b].tolist()) for a, b in folds)

    def score(**settings):
        return f1_score(
            samples.y, cross_val_predict(SVC(**settings), x.numpy(), samples.y.numpy(), cv=folds), average="macro"
        )

    best = max(score(C=penalty, gamma=width / variance) for penalty in recipe.PENALTIES for width in recipe.WIDTHS)
    assert score(**recipe.search_svm(samples)) == best


@pytest.mark.parametrize("causal", [False, True])
def test_it_learns_the_user_s_states_on_an_unseen_drive(trained, unseen, causal):
    labels = [label._replace(label=NAMES[label.label]) for label in unseen.labels if label.track == "state"]
    findings = read_model(trained).find(unseen.recording, "auto", causal, {})
    figures = scoring.figures(scoring.tally(findings, labels, unseen.recording.time))
    assert findings.events is None
    assert figures["accuracy"] > 0.85 and figures["F1"] > 0.75


def test_recognize_writes_states_alone(trained, tmp_path):
    log = trained.parent / "logs" / "0.parquet"
    assert main(["recognize", str(log), "--model", str(trained), "--out", str(tmp_path), "--report"]) == 0
    assert [file.name for file in (tmp_path / "0").glob("*.csv")] == ["states.csv"]


@pytest.mark.parametrize("causal", [False, True])
def test_chunks_do_not_change_the_answer(trained, unseen, causal, monkeypatch):
    model, (whole,) = read_model(trained), log_chunks(unseen.recording, Clock(), 10)
    expected = model.run([whole], "auto", causal)["state_probs"]
    monkeypatch.setattr(states_paper, "CHUNK_STEPS", 111)
    edges = np.cumsum(np.resize([1, 7, 50, 999], 40))
    found = model.run(zip(*(np.split(part, edges) for part in whole), strict=True), "auto", causal)["state_probs"]
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_the_exported_file_gives_the_stream_s_states(trained, unseen, tmp_path):
    assert export_model(read_model(trained), tmp_path / "states.onnx") < 1e-3
    exported = imunet.recognize(unseen.recording, tmp_path / "states.onnx").states
    assert exported.drop("confidence") == imunet.recognize(unseen.recording, trained, causal=True).states.drop(
        "confidence"
    )


def test_gradients_reach_every_stage(trained, unseen):
    task = StatesPaperTask()
    task.adopt(DriveData(), read_model(trained))
    labels = [label._replace(label=NAMES.get(label.label)) for label in unseen.labels]
    batch = {name: torch.tensor(rows)[None] for name, rows in task.prepare(Example(unseen.recording, labels)).items()}
    loss = task.loss(batch, "train")
    loss.backward()
    with torch.no_grad():
        assert float(task.loss(batch, "train")) == pytest.approx(float(loss), rel=1e-5)  # the soft path adds nothing
    for name, weight in task.model.named_parameters():
        assert name.startswith("front_end.") or (weight.grad.isfinite().all() and weight.grad.any()), name


def test_labels_without_two_states_are_refused(tmp_path, capsys):
    write_drives(tmp_path, 1)
    write_labels(tmp_path / "logs" / "0.labels.csv", [Label(start, start + 3, "brake") for start in (5, 15, 25)])
    assert fit(tmp_path) == 1
    assert "needs two states or more" in capsys.readouterr().err


@pytest.mark.parametrize("setting", [{"rate": 7}, {"windows": []}, {"windows": [0.1]}, {"symbols": 0}, {"lag": -1}])
def test_impossible_settings_are_refused(setting):
    with pytest.raises(InputError):
        StatesPaper(**setting)
