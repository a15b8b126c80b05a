"""Any list of models, scored on the same whole recordings."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from imunet.compare.contestant import Contestant, Workshop
from imunet.compare.drives import Drives, Pool
from imunet.compare.entries import Entry, expand
from imunet.compare.report import Report
from imunet.compare.standings import RANKED_FIGURES, Standings
from imunet.compare.tables import report_classes, report_confusion, report_figures, report_ratios, report_seeds
from imunet.compare.verdict import report_verdict
from imunet.errors import InputError
from imunet.models.base import Finder
from imunet.models.recognizer.settings import about
from imunet.scoring.tallies import Tally, tally, total
from imunet.train.data.examples import Example
from imunet.vocabulary import aggressive_limits

MAIN_FIGURES = ("state error", "event F1")


@dataclass
class _Run:
    """One model at one seed, over all the folds."""

    contestant: Contestant
    title: str
    file_name: str
    tallies: dict[str, list[Tally]] = field(default_factory=lambda: defaultdict(list))  # by group
    fit_seconds: float = 0.0  # of processor time
    find_seconds: float = 0.0

    def fit(self, workshop: Workshop, folder: Path, fold: int) -> Finder:
        began = time.process_time()
        with about(f"{self.title}, fold {fold}"):
            finder = self.contestant.finder(workshop, folder / f"{self.file_name}_fold{fold}.safetensors")
        self.fit_seconds += time.process_time() - began
        return finder

    def score(self, finder: Finder, example: Example, group: str) -> None:
        recording, began = example.to_score, time.process_time()
        with about(f"{self.title}, {recording.name}"):
            limits = aggressive_limits(finder.aggressive)
            findings = finder.find(recording, example.mount, self.contestant.entry.causal, limits)
        self.find_seconds += time.process_time() - began
        self.tallies[group].append(tally(findings, example.labels, recording.time))


def compare_models(
    report: Report, data: Drives, models: dict[str, Entry], seeds: list[int] | None = None, by: str | None = None
) -> None:
    """Score each of `models`, by name, on the test drives of every fold of `data`.

    Args:
        seeds: each model that is trained here is trained once with each. By default, once with its config's own.
        by: the figure that says which model won. By default, state error and event F1 each do.
    """
    entries = expand(models)
    trained = [name for name, entry in entries.items() if entry.trained]
    _check(data, bool(trained), seeds, by)
    runs = {name: _runs(name, place, entry, seeds) for place, (name, entry) in enumerate(entries.items(), 1)}
    pool = data.pool()
    hours = _hold(report, pool, [run for model in runs.values() for run in model])

    tallies = {name: [list(map(total, run.tallies.values())) for run in model] for name, model in runs.items()}
    standings = Standings.of(tallies)
    report_verdict(report, standings, [by] if by else MAIN_FIGURES, trained)
    if by and not standings.having(by):
        report.note(f"No model could be scored on {by}: the labels or the models lack its track.")
    report.note(
        f"Tested on {sum(len(fold.test) for fold in pool.folds)} {'logged' if data.logs else 'simulated'} drives, "
        f"{hours:.2f} h in all. Brackets hold 95% intervals, by a bootstrap over {data.group or 'recordings'}."
    )
    if data.from_speed:
        report.note(
            "The labels were derived from each log's speed, which no model was shown. Doubtful time is not scored."
        )
    if seeds and len(seeds) > 1:
        report.note(f"A trained model's figures are means over the seeds {', '.join(map(str, seeds))}.")
        report_seeds(report, standings, seeds)
    report_figures(report, standings)
    report_ratios(report, standings, {name: entry.against or next(iter(entries)) for name, entry in entries.items()})
    _report_costs(report, runs, len(pool.folds), hours)
    totals = {name: _mean([total(run) for run in model]) for name, model in tallies.items()}
    report_classes(report, totals)
    for place, (name, sums) in enumerate(totals.items(), 1):
        report_confusion(report, f"confusion{place}", name, [sums])


def _check(data: Drives, training: bool, seeds: Sequence[int] | None, by: str | None) -> None:
    if by not in (None, *RANKED_FIGURES):
        raise InputError(f"models cannot be ranked by {by!r}; choose from {'; '.join(RANKED_FIGURES)}")
    if seeds is not None:
        if not seeds or len(set(seeds)) < len(seeds) or not all(0 <= seed < 2**32 for seed in seeds):
            raise InputError(f"seeds must be one or more different numbers from 0 to {2**32 - 1}, not {seeds}")
        if not training:
            raise InputError("`seeds` does nothing where no model has a `config` or a `classifier`")
    if not training:
        data.refuse(["train_hours"], "where no model has a `config` or a `classifier`")
    if not data.logs:
        data.refuse(["folds"], "without data.logs")


def _runs(name: str, place: int, entry: Entry, seeds: Sequence[int] | None) -> list[_Run]:
    with about(name):
        if seeds and entry.trained:
            return [_Run(Contestant(entry, s), f"{name}, seed {s}", f"model{place}_seed{s}") for s in seeds]
        return [_Run(Contestant(entry), name, f"model{place}")]


def _hold(report: Report, pool: Pool, runs: Sequence[_Run]) -> float:
    """Train and score every run on each fold. Returns the hours of driving that were scored."""
    seconds = 0.0
    report.folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=report.folder, prefix="shards") as cache:
        for number, fold in enumerate(pool.folds, 1):
            workshop, finders = Workshop([pool.drives[index] for index in fold.train], Path(cache)), []
            for run in runs:
                report.progress(f"Fold {number} of {len(pool.folds)}: {run.title}")
                finders.append(run.fit(workshop, report.folder, number))
            for index in fold.test:
                example = pool.drives[index].load()
                seconds += float(example.recording.time[-1])
                for run, finder in zip(runs, finders, strict=True):
                    run.score(finder, example, pool.groups[index])
    return seconds / 3600


def _mean(tallies: Sequence[Tally]) -> Tally:
    return {key: value / len(tallies) for key, value in total(tallies).items()}


def _report_costs(report: Report, runs: Mapping[str, Sequence[_Run]], folds: int, hours: float) -> None:
    rows: list[list[str | float]] = [
        [
            name,
            round(sum(run.fit_seconds for run in model) / len(model) / folds, 2),
            sum(run.find_seconds for run in model) / len(model) / hours,
        ]
        for name, model in runs.items()
    ]
    report.table("costs", "Processor seconds", ["model", "to train one fold", "to recognise an hour"], rows)
