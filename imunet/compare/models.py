"""Any list of models, scored on the same whole recordings."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from imunet.compare import scoring
from imunet.compare.baseline import with_classifier
from imunet.compare.classifiers import make_classifier
from imunet.compare.drives import Drives
from imunet.compare.fitting import Training
from imunet.compare.report import Report
from imunet.compare.scoring import Tally
from imunet.compare.tables import report_confusion, report_figures
from imunet.errors import InputError
from imunet.models.base import Finder
from imunet.recognition import load_model
from imunet.scoring.metrics import ratio
from imunet.train.data.examples import DriveSource
from imunet.train.task import SHIPPED
from imunet.vocabulary import aggressive_limits


@dataclass
class Entry:
    """One model in a comparison.

    Args:
        file: a `.safetensors` or `.onnx` model. With neither this nor `config`, it is the shipped model.
        config: a config for `imunet fit`, which is trained afresh on each fold.
        changes: to that config, named as on the command line, such as `model.kalman: false`.
        causal: decide as a live stream would.
        classifier: a scikit-learn classifier, trained on each fold, in place of the model's SVMs and HMMs.
        settings: that classifier's.
        rows: the most steps that it is fitted on, for each track.
        against: the model whose errors are set over this one's. By default it is the first.
    """

    file: str | None = None
    config: str | None = None
    changes: dict[str, Any] = field(default_factory=dict)
    causal: bool = False
    classifier: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    rows: int = 100_000
    against: str | None = None


@contextmanager
def _about(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from error


class _Contestant:
    """An entry whose files have been read, so that a mistake in any shows before the first is trained."""

    def __init__(self, entry: Entry, names: Sequence[str]) -> None:
        if (entry.file and entry.config) or (entry.changes and not entry.config):
            raise InputError("give a `file`, or a `config` with any `changes`")
        if entry.settings and not entry.classifier:
            raise InputError("`settings` belong to a `classifier`")
        if entry.against not in (None, *names):
            raise InputError(f"no model is called {entry.against!r}; choose from {', '.join(names)}")
        self.entry = entry
        self.classifier = make_classifier(entry.classifier, **entry.settings) if entry.classifier else None
        file = None if entry.file == SHIPPED else entry.file
        self.source = Training(entry.config, entry.changes) if entry.config else load_model(file)

    def finder(self, drives: Sequence[DriveSource], output: Path, cache: Path, trained: dict[str, Finder]) -> Finder:
        """The model for a fold. Entries with the same training, such as its two modes, share it through `trained`."""
        entry, finder = self.entry, self.source
        if isinstance(finder, Training):
            key = repr((entry.config, sorted(entry.changes.items())))
            finder = trained[key] = trained.get(key) or finder.fit(drives, output, cache)
        return with_classifier(finder, self.classifier, drives, entry.causal, entry.rows) if self.classifier else finder


def compare_models(report: Report, data: Drives, models: dict[str, Entry]) -> None:
    """Score each of `models`, by name, on the test drives of every fold of `data`."""
    if not models:
        raise InputError("list at least one model")
    contestants = {}
    for name, entry in models.items():
        with _about(name):
            contestants[name] = _Contestant(entry, list(models))
    pool = data.pool()
    tallies: dict[str, dict[str, list[Tally]]] = {name: defaultdict(list) for name in models}
    seconds: Any = Counter()
    report.folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=report.folder, prefix="shards") as cache:
        for number, fold in enumerate(pool.folds, 1):
            finders, trained = {}, dict[str, Finder]()
            for place, (name, contestant) in enumerate(contestants.items(), 1):
                report.progress(f"Fold {number} of {len(pool.folds)}: {name}")
                output, began = report.folder / f"model{place}_fold{number}.safetensors", time.process_time()
                with _about(f"{name}, fold {number}"):
                    finders[name] = contestant.finder(
                        [pool.drives[i] for i in fold.train], output, Path(cache), trained
                    )
                seconds[name, "fit"] += time.process_time() - began
            for index in fold.test:
                example = pool.drives[index].load()
                recording = example.recording
                seconds["driving"] += float(recording.time[-1])
                for name, finder in finders.items():
                    began = time.process_time()
                    with _about(f"{name}, {recording.name}"):
                        limits = aggressive_limits(finder.aggressive)
                        findings = finder.find(recording, example.mount, models[name].causal, limits)
                    seconds[name, "run"] += time.process_time() - began
                    tallies[name][pool.groups[index]].append(scoring.tally(findings, example.labels, recording.time))

    by_group = {name: [scoring.total(group) for group in groups.values()] for name, groups in tallies.items()}
    hours, recordings = seconds["driving"] / 3600, sum(len(fold.test) for fold in pool.folds)
    report.note(
        f"Tested on {recordings} {'logged' if data.logs else 'simulated'} drives, {hours:.2f} h in all. Brackets hold "
        f"95% intervals, by a bootstrap over {'recordings' if data.group is None else data.group}."
    )
    report_figures(report, by_group)
    _report_ratios(report, by_group, models)
    costs = [[name, round(seconds[name, "fit"] / len(pool.folds), 2), seconds[name, "run"] / hours] for name in models]
    report.table("costs", "Processor seconds", ["model", "to train one fold", "to recognise an hour"], costs)
    _report_classes(report, by_group)
    for place, (name, groups) in enumerate(by_group.items(), 1):
        report_confusion(report, f"confusion{place}", name, groups)


def _report_ratios(report: Report, tallies: Mapping[str, Sequence[Tally]], models: Mapping[str, Entry]) -> None:
    pairs = [(entry.against or next(iter(models)), name) for name, entry in models.items()]
    ratios = {(ours, name): scoring.error_ratios(tallies[ours], tallies[name]) for ours, name in pairs if ours != name}
    if columns := list(dict.fromkeys(column for row in ratios.values() for column in row)):
        rows = [[*pair, *(row.get(column) for column in columns)] for pair, row in ratios.items()]
        report.table("ratios", "Errors of one model over another's", ["errors of", "over those of", *columns], rows)


def _report_classes(report: Report, tallies: Mapping[str, Sequence[Tally]]) -> None:
    """Event F1 for each class: kind and severity where the labels have both."""
    totals = {name: scoring.total(groups) for name, groups in tallies.items()}
    for level, title in (("kind", "kind"), ("class", "kind and severity")):
        scores: dict[tuple[str, int], dict[str, float]] = defaultdict(dict)
        for name, sums in totals.items():
            counts, labels = scoring.event_counts(sums, level)
            for label, (hits, true, predicted) in zip(labels, counts.T, strict=True):
                if true:
                    scores[label, int(true)][name] = float(ratio(2 * hits, true + predicted))
        if names := [name for name in totals if any(name in row for row in scores.values())]:
            rows = [[*key, *(row.get(name) for name in names)] for key, row in scores.items()]
            report.table(f"events_by_{level}", f"Event F1 by {title}", ["class", "events", *names], rows, names)
