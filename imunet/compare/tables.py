"""The tables that any experiment on whole recordings shows."""

from collections.abc import Mapping, Sequence

from imunet.compare import scoring
from imunet.compare.report import Report
from imunet.compare.scoring import Tally
from imunet.scoring.figures import DELAY_FIGURES, EVENT_FIGURES, STATE_FIGURES, WITH_UNITS

_TABLES = {
    "states": ("States, by frame", STATE_FIGURES),
    "events": ("Events", (*EVENT_FIGURES, "false events an hour")),
    "delays": ("Delay and absolute error where states change and events begin", DELAY_FIGURES),
}


def report_figures(report: Report, tallies: Mapping[str, Sequence[Tally]]) -> None:
    """States, events and delays, from each model's tally of each recording. A model is left out of those it lacks."""
    summaries = {model: scoring.summarize(each) for model, each in tallies.items()}
    if not any(summaries.values()):
        report.note("Nothing was scored: the labels are on no track that these models have.")
    for name, (title, figures) in _TABLES.items():
        rows = {model: {key: found[key] for key in figures if key in found} for model, found in summaries.items()}
        if rows := {model: row for model, row in rows.items() if row}:
            report.scores(name, title, rows, WITH_UNITS)


def report_confusion(report: Report, name: str, model: str, tallies: Sequence[Tally]) -> None:
    """A model's confusion of states, if it has any."""
    matrix, states = scoring.state_confusion(scoring.total(tallies))
    if states:
        report.confusion(name, f"Seconds in each state: {model}", matrix[matrix.any(1)].round(), states)
