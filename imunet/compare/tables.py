"""The tables that any experiment on whole recordings shows."""

from collections.abc import Mapping, Sequence
from typing import Any

from imunet.compare.report import Report
from imunet.compare.standings import Standings
from imunet.scoring.figures import (
    DELAY_FIGURES,
    EVENT_FIGURES,
    STATE_FIGURES,
    WITH_UNITS,
    event_counts,
    resampled_ratios,
    state_confusion,
)
from imunet.scoring.metrics import ratio
from imunet.scoring.tallies import Tally, total

_TABLES = {
    "states": ("States, by frame", STATE_FIGURES),
    "events": ("Events", (*EVENT_FIGURES, "false events an hour")),
    "delays": ("Delay and absolute error where states change and events begin", DELAY_FIGURES),
}
_BY_SEED = ("state error", "event F1", "14-class F1", "false events an hour")


def report_figures(report: Report, standings: Standings) -> None:
    """States, events and delays. A model is left out of those it lacks."""
    summaries = standings.summaries()
    if not any(summaries.values()):
        report.note("Nothing was scored: the labels are on no track that these models have.")
    for name, (title, figures) in _TABLES.items():
        rows = {model: {key: found[key] for key in figures if key in found} for model, found in summaries.items()}
        if rows := {model: row for model, row in rows.items() if row}:
            report.scores(name, title, rows, WITH_UNITS)


def report_seeds(report: Report, standings: Standings, seeds: Sequence[int]) -> None:
    """The main figures' means and standard deviations over the `seeds`, and each seed's own."""
    figures = [figure for figure in _BY_SEED if standings.having(figure)]
    shares = [figure for figure in figures if figure not in WITH_UNITS]
    rows: list[list[Any]] = [
        [model, *(standings.spread(model, figure) for figure in figures)] for model in standings.draws
    ]
    report.table("spread", f"Mean ± standard deviation over {len(seeds)} seeds", ["model", *figures], rows, shares)
    each: list[list[Any]] = [
        [model, seed, *(float(standings.by_seed(model, figure)[run]) for figure in figures)]
        for model in standings.draws
        if standings.runs(model) > 1
        for run, seed in enumerate(seeds)
    ]
    report.table("seeds", "Each seed", ["model", "seed", *figures], each, shares)


def report_ratios(report: Report, standings: Standings, against: Mapping[str, str]) -> None:
    """For each model in `against`, the errors of the model that it names over its own."""
    ratios = {
        (ours, name): resampled_ratios(standings.mean(ours), standings.mean(name))
        for name, ours in against.items()
        if ours != name
    }
    if columns := list(dict.fromkeys(column for row in ratios.values() for column in row)):
        rows = [[*pair, *(row.get(column) for column in columns)] for pair, row in ratios.items()]
        report.table("ratios", "Errors of one model over another's", ["errors of", "over those of", *columns], rows)


def report_classes(report: Report, totals: Mapping[str, Tally]) -> None:
    """Event F1 for each class, from each model's total: kind, and also severity where the labels have it."""
    for level, title in (("kind", "kind"), ("class", "kind and severity")):
        scores: dict[tuple[str, int], dict[str, float]] = {}
        for name, sums in totals.items():
            counts, labels = event_counts(sums, level)
            for label, (hits, true, predicted) in zip(labels, counts.T, strict=True):
                if true:
                    scores.setdefault((label, round(true)), {})[name] = float(ratio(2 * hits, true + predicted))
        if names := [name for name in totals if any(name in row for row in scores.values())]:
            rows = [[*key, *(row.get(name) for name in names)] for key, row in scores.items()]
            report.table(f"events_by_{level}", f"Event F1 by {title}", ["class", "events", *names], rows, names)


def report_confusion(report: Report, name: str, model: str, tallies: Sequence[Tally]) -> None:
    """A model's confusion of states, if it has any."""
    matrix, states = state_confusion(total(tallies))
    if states:
        report.confusion(name, f"Seconds in each state: {model}", matrix[matrix.any(1)].round(), states)
