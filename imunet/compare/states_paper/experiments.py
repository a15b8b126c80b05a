"""The states paper's experiments: its filter, five classifiers, four kernels, and SVM against HMM–SVM."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.stats import ttest_rel
from sklearn.model_selection import GridSearchCV
from torch import Tensor

from imunet.compare import scoring
from imunet.compare.classifiers import make_classifier
from imunet.compare.drives import Drives
from imunet.compare.folds import Fold, group_folds
from imunet.compare.plots import line_plot
from imunet.compare.report import Report
from imunet.compare.scoring import Tally
from imunet.compare.standings import Standings
from imunet.compare.states_paper.bench import Bench, Features
from imunet.compare.tables import report_confusion, report_figures
from imunet.compare.verdict import report_verdict
from imunet.errors import InputError
from imunet.functional import Kernel
from imunet.nn import KernelSVM
from imunet.nn.frontend.framing import FRAME_RATE, STEP_SECONDS
from imunet.nn.memory import Memory
from imunet.scoring.metrics import Estimate
from imunet.train.config import flattened
from imunet.train.folds import TrainingConfig
from imunet.train.states_paper import recipe
from imunet.train.states_paper.recipe import Samples
from imunet.train.states_paper.task import StatesPaperTask

PAPER_FIGURES = ("accuracy", "precision", "recall", "F1")
KERNELS = ("linear", "poly", "rbf", "sigmoid")
# Each grid holds the value that the paper's own search chose.
GRIDS: dict[str, tuple[str, dict[str, list[Any]]]] = {
    "k-NN": ("knn", {"n_neighbors": [5, 15, 45]}),
    "decision tree": ("decision_tree", {"max_depth": [5, 10, 20]}),
    "random forest": ("random_forest", {"max_depth": [10, 20]}),
    "naive Bayes": ("naive_bayes", {"var_smoothing": [1e-9, 1e-3, 1e-1]}),
}
PLOTTED_SECONDS = 120

Predict = Callable[[Tensor], np.ndarray]


@torch.no_grad()
def run_experiments(
    report: Report, data: Drives, config: str, changes: dict | None = None, runs: int = 10, rows: int = 24_299
) -> None:
    """All of them, with the paper's classic recipe and no gradients.

    Args:
        data: its folds serve the comparisons of filters, classifiers and kernels.
        config: the config for `imunet fit` that describes the pipeline.
        changes: to that config, named as on the command line.
        runs: of SVM against HMM–SVM. Each tests on its own share of the recordings, and trains on the others.
        rows: the most samples that a scikit-learn classifier is fitted on.
    """
    task = TrainingConfig(config, changes).task()
    if not isinstance(task, StatesPaperTask):
        raise InputError(f"{config} does not describe the states paper's pipeline")
    for name, _ in flattened(changes or {}):
        if name.removeprefix("model.") not in task.shape:
            raise InputError(f"{name} does nothing here; these experiments follow model.{', '.join(task.shape)}")
    if data.track != "state":
        data.refuse(["track"], "here, where only states are scored")
    if not data.logs:
        data.refuse(["folds"], "without data.logs")
    if rows < 100:
        raise InputError(f"rows must be 100 or more, not {rows}")
    data = replace(data, track="state")
    pool = data.pool()
    if not len(pool.folds[0].train):
        raise InputError("there is nothing to train on; set data.train_hours")
    paired = replace(data, folds=runs).pool().folds if data.logs else group_folds(pool.groups, runs, data.seed)
    bench = Bench(task, pool)
    report.note(
        f"{len(pool.drives)} drives, with {bench.labelled_seconds / 60:.1f} labelled minutes in the states "
        f"{', '.join(bench.model.states)}. "
        f"Brackets hold 95% intervals, by a bootstrap over {data.group or 'recordings'}."
    )
    _show_filter(report, bench)
    _compare_classifiers(report, bench, pool.folds, rows)
    _compare_with_hmm(report, bench, paired)


def _show_filter(report: Report, bench: Bench) -> None:
    sums = np.zeros((2, 2, 6))
    for batch in bench.batches:
        both = torch.stack([batch["signals"][0], _denoised(bench, batch["signals"]).view_as(batch["signals"][0])])
        powers = torch.stack([both.var(2, correction=0), both.mean(2).square()])
        sums += powers[:, :, batch["valid"][0] > 0.5].sum(2).numpy()
    sizes = np.sqrt(sums / sum(int((batch["valid"] > 0.5).sum()) for batch in bench.batches))
    sizes[..., 3:] = np.degrees(sizes[..., 3:])
    channels = [f"{axis} acceleration, m/s²" for axis in ("forward", "left", "up")]
    channels += [f"{axis} rate, °/s" for axis in ("roll", "pitch", "yaw")]
    header = ["signal", "fast, before", "fast, after", "slow, before", "slow, after"]
    rows = [[name, *values] for name, values in zip(channels, sizes.reshape(4, 6).T.tolist(), strict=True)]
    report.table("filter", "RMS within a 0.2 s step (fast) and of the steps (slow), by the Kalman filter", header, rows)

    signals = bench.batches[bench.shown]["signals"][:, : round(PLOTTED_SECONDS / STEP_SECONDS)]
    stages = {"raw": signals.reshape(-1, 6).numpy(), "filtered": _denoised(bench, signals).numpy()}
    seconds = np.arange(len(stages["raw"])) / FRAME_RATE
    panels = {
        channels[channel]: {stage: (seconds, values[:, channel] * scale) for stage, values in stages.items()}
        for channel, scale in ((0, 1), (1, 1), (5, np.degrees(1)))
    }
    report.plot(line_plot(panels), "Before and after the filter")


def _denoised(bench: Bench, signals: Tensor) -> Tensor:
    return bench.model.denoise(signals, Memory())[0][0]


def _svc(samples: Samples, kernel: str, rows: int) -> tuple[Predict, float]:
    """scikit-learn's SVC after the grid search, and the seconds that its last fit took."""
    mean, scale = _standard(samples.x)
    scaled = samples._replace(x=(samples.x - mean) / scale)
    # A linear kernel has no gamma, but a first-degree polynomial's is the same as a factor on C.
    best = recipe.search_svm(scaled, Kernel("poly", degree=1) if kernel == "linear" else Kernel(kernel))
    settings: dict[str, Any] = {"C": best["C"] * best["gamma"]} if kernel == "linear" else best
    x, y, _ = samples.subset(rows)
    began = time.process_time()
    svc = make_classifier("svm", kernel=kernel, **settings).fit(x.numpy(), y.numpy())
    return lambda x: svc.predict(x.numpy()), time.process_time() - began


def _searched(samples: Samples, label: str, rows: int) -> tuple[Predict, float]:
    """One of the other classifiers, in the same way."""
    name, grid = GRIDS[label]
    some = samples.subset(recipe.SEARCH_ROWS)
    options = {f"classifier__{key}": values for key, values in grid.items()}
    search = GridSearchCV(make_classifier(name), options, scoring="f1_macro", cv=recipe.search_folds(some), refit=False)
    best = search.fit(some.x.numpy(), some.y.numpy()).best_params_
    x, y, _ = samples.subset(rows)
    began = time.process_time()
    classifier = make_classifier(name).set_params(**best).fit(x.numpy(), y.numpy())
    return lambda x: classifier.predict(x.numpy()), time.process_time() - began


def _standard(x: Tensor) -> tuple[Tensor, Tensor]:
    return x.mean(0), x.std(0).clamp(min=1e-6)


def _compare_classifiers(report: Report, bench: Bench, folds: Sequence[Fold], rows: int) -> None:
    tallies: dict[str, dict[int, Tally]] = {name: {} for name in (*KERNELS, *GRIDS, "unfiltered")}
    seconds = {name: np.zeros(2) for name in tallies}
    filtered, unfiltered = bench.window_features(), bench.window_features(filtered=False)
    for number, fold in enumerate(folds, 1):
        for name in tallies:
            report.progress(f"Fold {number} of {len(folds)}: {name}")
            features = unfiltered if name == "unfiltered" else filtered
            samples, kernel = bench.samples(features, fold.train), name if name in KERNELS else "rbf"
            predict, fitting = _searched(samples, name, rows) if name in GRIDS else _svc(samples, kernel, rows)
            began = time.process_time()
            predictions = {index: predict(features.on_time(index)) for index in fold.test.tolist()}
            seconds[name] += fitting, time.process_time() - began
            tallies[name] |= {index: bench.tally(index, classes) for index, classes in predictions.items()}

    summaries = {name: scoring.summarize(bench.by_group(each)) for name, each in tallies.items()}
    scores = {name: {key: summary[key] for key in PAPER_FIGURES} for name, summary in summaries.items()}
    with_and_without = {"before": scores["unfiltered"], "after": scores["rbf"]}
    report.scores("filter_scores", "The RBF SVM, before and after the filter", with_and_without)
    report.scores("classifiers", "Five classifiers", {"SVM": scores["rbf"]} | {name: scores[name] for name in GRIDS})
    times = ("fit, s", "predict, s")
    timed = {
        name: scores[name] | dict(zip(times, map(Estimate, (seconds[name] / len(folds)).tolist()), strict=True))
        for name in KERNELS
    }
    report.scores("kernels", "Four kernels, with scikit-learn's processor time for one fold", timed, times)


def _budgeted_svm(bench: Bench, features: Features, train: np.ndarray, seed: int, standardize: bool) -> Predict:
    """The SVM that `imunet fit` makes, which learns from every sample."""
    samples = bench.samples(features, train)
    mean, scale = _standard(samples.x) if standardize else (0.0, 1.0)
    samples = samples._replace(x=(samples.x - mean) / scale)
    svm = KernelSVM(samples.x.shape[1], bench.model.states, bench.model.svm.num_vectors)
    recipe.fit_svm(svm, samples, seed)
    return lambda x: svm.predict((x - mean) / scale).numpy()


def _compare_with_hmm(report: Report, bench: Bench, folds: Sequence[Fold]) -> None:
    tallies: dict[str, dict[int, Tally]] = {"SVM": {}, "HMM–SVM": {}}
    shown = {}
    for run, fold in enumerate(folds):
        report.progress(f"Run {run + 1} of {len(folds)}: SVM and HMM–SVM")
        for name, features in zip(
            tallies, (bench.window_features(), bench.path_features(fold.train, run)), strict=True
        ):
            predict = _budgeted_svm(bench, features, fold.train, run, standardize=name == "SVM")
            for index in fold.test.tolist():
                classes = predict(features.on_time(index))
                tallies[name][index] = bench.tally(index, classes)
                if index == bench.shown:
                    shown[name] = classes
    by_group = {name: bench.by_group(each) for name, each in tallies.items()}
    standings = Standings.of({name: [groups] for name, groups in by_group.items()})
    report_verdict(report, standings, ["accuracy"])
    report_figures(report, standings)
    for file, (name, groups) in zip(("confusion_svm", "confusion_hmm_svm"), by_group.items(), strict=True):
        report_confusion(report, file, name, groups)
    by_run = {
        name: [scoring.figures(scoring.total(each[index] for index in fold.test)) for fold in folds]
        for name, each in tallies.items()
    }
    _report_runs(report, by_run)

    shown = {"labels": bench.batches[bench.shown]["classes"][0].numpy()} | shown
    names = np.array([*bench.model.states, None])
    panels = {name: {name: (np.arange(len(path)) * STEP_SECONDS, names[path])} for name, path in shown.items()}
    figure = line_plot(panels).update_yaxes(type="category", categoryarray=bench.model.states)
    report.plot(figure, "States along one drive")


def _report_runs(report: Report, by_run: Mapping[str, Sequence[Mapping[str, Any]]]) -> None:
    """Each run's figures, and the paired t-test over them."""
    alone, with_hmm = (np.array([[run[key] for key in PAPER_FIGURES] for run in runs]) for runs in by_run.values())
    header = [f"{name} {key}" for name in by_run for key in PAPER_FIGURES]
    rows = [[run, *values] for run, values in enumerate(np.hstack([alone, with_hmm]).tolist(), 1)]
    report.table("runs", "Each run", ["run", *header], rows, header)
    tests: list[list[Any]] = []
    for key, before, after in zip(PAPER_FIGURES, alone.T, with_hmm.T, strict=True):
        test = ttest_rel(after, before, nan_policy="omit")
        gain = Estimate(float(np.nanmean(after - before)), *map(float, test.confidence_interval()))
        tests.append(
            [key, float(np.nanmean(before)), float(np.nanmean(after)), gain, float(test.statistic), float(test.pvalue)]
        )
    shares = [*by_run, "difference"]
    report.table("t_test", f"Paired t-test over {len(alone)} runs", ["figure", *shares, "t", "p"], tests, shares)
