"""The events paper's experiments, on labelled segments: filters, feature sets and classifiers."""

import os
import subprocess
import sys
import warnings
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import numpy as np
import torch

from imunet.compare.drives import Drives
from imunet.compare.folds import group_folds
from imunet.compare.plots import line_plot
from imunet.compare.report import Report
from imunet.compare.segments.classifiers import MINIROCKET, PAPERS_CLASSIFIERS, check_classifiers, segment_classifier
from imunet.compare.segments.data import Segments, drives_of, labelled_segments
from imunet.compare.standings import Standings
from imunet.compare.verdict import report_verdict
from imunet.errors import InputError
from imunet.models.events_paper.segmenter import CUTOFF_HZ, Segmenter
from imunet.nn.frontend.framing import FRAME_RATE
from imunet.nn.segment_features import AXES, INERTIAL_AXES, FeatureScaler, SegmentFeatures
from imunet.scoring.metrics import Estimate, classification_scores, confusion, resampled_scores

AEON_PYTHON = "IMUNET_AEON_PYTHON"  # the variable that names an interpreter with aeon
RAW = "unfiltered"
MINIROCKET_SAMPLES = 64
QUICK_CUTOFF_HZ = 2.0  # the paper's low-pass filter answers more quickly than its Kalman filter
CLASSIFIERS = (*PAPERS_CLASSIFIERS, "gradient_boosting", MINIROCKET)
Table = Literal["filters", "features", "classifiers"]


def compare_segments(
    report: Report,
    data: Drives,
    tables: Sequence[Table] = ("filters", "features", "classifiers"),
    classifiers: Sequence[str] = CLASSIFIERS,
    severity: bool = True,
    labels: str | None = None,
    leave_one_event_out: bool = False,
    min_recordings: int = 1,
    cutoff_hz: float = CUTOFF_HZ,
) -> None:
    """Cross-validate classifiers of events that are cut where their labels say.

    Args:
        data: labelled logs, or `test_hours` of simulation. Either is split into its `folds` by recording or group.
        tables: which experiments to run. The first two use the SVM.
        classifiers: the rows of the third. `minirocket` is left out unless aeon can be found.
        severity: whether normal and aggressive are different classes.
        labels: read NAME.`labels`.csv beside each log, in place of NAME.labels.csv.
        leave_one_event_out: a fold for each event, where too few recordings hold each class.
        min_recordings: leave out the classes that fewer recordings or groups hold.
        cutoff_hz: the Kalman filter's.
    """
    check_classifiers(classifiers)
    if "classifiers" not in tables and tuple(classifiers) != CLASSIFIERS:
        raise InputError("`classifiers` does nothing unless `tables` holds classifiers")
    if leave_one_event_out:
        data.refuse(["folds", "group"], "with leave_one_event_out")
    kalman = f"Kalman, {cutoff_hz:g} Hz"
    segmenters = {kalman: Segmenter([], "kalman", cutoff_hz)}
    if "filters" in tables:
        segmenters |= {f"low-pass, {hz:g} Hz": Segmenter([], "low_pass", hz) for hz in (cutoff_hz, QUICK_CUTOFF_HZ)}
    segmenters[RAW] = Segmenter([], "none")
    segments = labelled_segments(*drives_of(data, labels), segmenters, severity)
    segments.keep_classes_in(min_recordings)
    left_out = ", ".join(f"{count} {reason}" for reason, count in segments.left_out.items() if count) or "none"
    if len(set(segments.names)) < 2:
        raise InputError(f"a comparison needs usable events of two classes or more; left out: {left_out}")
    trial = Trial(segments, len(segments.names) if leave_one_event_out else data.folds, leave_one_event_out, data.seed)
    report.note(
        f"{len(segments.names)} segments of {len(trial.classes)} classes from {len(set(segments.groups))} recordings "
        f"or groups, in {len(trial.folds)} folds. Left out: {left_out}."
    )
    nine_axes = segments.have_field()

    @cache
    def predicted(
        classifier: str = "svm", filter: str = kalman, selected: bool = True, nine: bool = nine_axes
    ) -> np.ndarray:
        return trial.on_features(classifier, SegmentFeatures(selected, nine)(*segments.padded(filter)))

    if "filters" in tables:
        rows = {name: trial.scores(predicted(filter=name)) | _jitter(segments, name) for name in segmenters}
        report.scores("filters", "Filters, under the SVM", rows, units=("wrong", "jitter, m/s²"))
        report.plot(line_plot(_example(segments)), "The strongest turn")
    if "features" in tables:
        sets = [(selected, nine) for nine in sorted({nine_axes, False}, reverse=True) for selected in (False, True)]
        rows = {
            f"{len(SegmentFeatures(selected, nine).names)} features": trial.scores(
                predicted(selected=selected, nine=nine)
            )
            for selected, nine in sets
        }
        report.scores("features", "Feature sets, under the SVM", rows, units=("wrong",))
    if "classifiers" in tables:
        found = {name: predicted(name) for name in classifiers if name != MINIROCKET}
        if MINIROCKET in classifiers and (python := _aeon_python()):
            found[MINIROCKET] = trial.minirocket(python)
        elif MINIROCKET in classifiers:
            report.note(f"MiniRocket is left out: set {AEON_PYTHON} to a Python interpreter that has aeon.")
        draws = {name: [resampled_scores(trial.truth, y, trial.units)] for name, y in found.items()}
        report_verdict(report, Standings(draws, {"accuracy": len(set(trial.units))}), ["accuracy"])
        report.scores("classifiers", "Classifiers", {name: trial.scores(y) for name, y in found.items()}, ("wrong",))
        matrix = confusion(trial.truth, predicted(), len(trial.classes))
        report.confusion("confusion", "The SVM's confusion", matrix, trial.classes)


class Trial:
    """Every segment is predicted once, by a classifier and a scaler that were fitted without its fold."""

    def __init__(self, segments: Segments, folds: int, by_event: bool, seed: int) -> None:
        classes, self.truth = np.unique(segments.names, return_inverse=True)
        self.segments, self.classes, self.seed = segments, classes.tolist(), seed
        self.units = np.arange(len(self.truth)) if by_event else np.array(segments.groups)
        stratified = np.bincount(self.truth).max() >= folds  # scikit-learn refuses otherwise
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The least populated class")  # a rare class just misses some folds
            self.folds = group_folds(self.units, folds, seed, self.truth if stratified else None)
        if any(len(np.unique(self.truth[fold.train])) < 2 for fold in self.folds):
            raise InputError("a fold leaves only one class to train on; label each class in more recordings")

    @torch.no_grad()
    def on_features(self, classifier: str, features: torch.Tensor) -> np.ndarray:
        """Class numbers (N,) from `features` (N, F)."""
        predicted, scaler = np.empty_like(self.truth), FeatureScaler(features.shape[1])
        for train, test in self.folds:
            scaler.fit(features[train])
            x = scaler(features).double().numpy()
            fitted = segment_classifier(classifier, len(train), self.seed).fit(x[train], self.truth[train])
            predicted[test] = fitted.predict(x[test])
        return predicted

    def minirocket(self, python: str) -> np.ndarray:
        """Class numbers (N,) from the unfiltered inertial axes, averaged down to one length, and the duration."""
        signals = self.segments.signals[RAW]
        rows = (torch.nn.functional.pad(x.T[: len(INERTIAL_AXES)], (0, 0, 0, 1), value=len(x)) for x in signals)
        series = torch.stack([torch.nn.functional.adaptive_avg_pool1d(x, MINIROCKET_SAMPLES) for x in rows])
        fold = np.empty_like(self.truth)
        for number, (_, test) in enumerate(self.folds):
            fold[test] = number
        with TemporaryDirectory() as folder:
            given, answer = Path(folder, "given.npz"), Path(folder, "predicted.npy")
            np.savez(given, series=series.numpy(), labels=self.truth, fold=fold, seed=self.seed)
            script = Path(__file__).with_name("minirocket.py")
            done = subprocess.run([python, "-P", script, given, answer], capture_output=True, text=True)
            if done.returncode:
                raise InputError(f"MiniRocket failed under {python}: {done.stderr.strip().rpartition(os.linesep)[2]}")
            return np.load(answer)

    def scores(self, predicted: np.ndarray) -> dict[str, Estimate]:
        wrong = Estimate(int((predicted != self.truth).sum()))
        return classification_scores(self.truth, predicted, self.units) | {"wrong": wrong}


def _aeon_python() -> str | None:
    return os.environ.get(AEON_PYTHON) or (sys.executable if find_spec("aeon") else None)


def _jitter(segments: Segments, filter: str) -> dict[str, Estimate]:
    """The median, over segments, of forward acceleration's RMS change from one sample to the next."""
    changes = [float(signals[:, 0].diff().square().mean().sqrt()) for signals in segments.signals[filter]]
    return {"jitter, m/s²": Estimate(float(np.median(changes)))}


def _example(segments: Segments) -> dict[str, dict[str, tuple[np.ndarray, np.ndarray]]]:
    row = int(np.argmax([float(signals[:, AXES.index("wz")].sum().abs()) for signals in segments.signals[RAW]]))
    time = np.arange(len(segments.signals[RAW][row])) / FRAME_RATE
    return {
        f"{axis}, {unit}": {
            name: (time, signals[row][:, AXES.index(axis)].numpy()) for name, signals in segments.signals.items()
        }
        for axis, unit in (("ay", "m/s²"), ("wz", "rad/s"))
    }
