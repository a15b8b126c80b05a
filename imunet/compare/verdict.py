"""The opening of a report: which model won, and by how much."""

import math
from collections.abc import Collection, Sequence

from imunet.compare.plots import ranking_plot
from imunet.compare.report import Report, cell_text
from imunet.compare.standings import Standings
from imunet.scoring.figures import WITH_UNITS
from imunet.scoring.metrics import CONFIDENCE


def report_verdict(report: Report, standings: Standings, figures: Sequence[str], trained: Collection[str] = ()) -> None:
    """Open `report` with a sentence and a plot for each of `figures` that some model has."""
    if figures := [figure for figure in figures if standings.having(figure)]:
        report.open_with([verdict(standings, figure, trained) for figure in figures], ranking_plot(standings, figures))


def verdict(standings: Standings, figure: str, trained: Collection[str] = ()) -> str:
    """A model wins only if its lead over every other is beyond the spread. The `trained` ones depend on a seed."""
    share = figure not in WITH_UNITS

    def shown(model: str) -> str:
        return cell_text(standings.spread(model, figure), share)

    def amount(gap: float) -> str:
        return cell_text(gap, share).rstrip("%")

    best, *others = standings.ranking(figure)
    if not others:
        return f"Only “{best}” is scored on {figure}: {shown(best)}."
    leads, second = {other: standings.lead(best, other, figure) for other in others}, others[0]
    lead = leads[second]
    if lead.value == 0:
        return f"No winner on {figure}: “{best}” and “{second}” tie at {shown(best)}."
    gap = f"by {amount(lead.value)}{' points' * share}: {shown(best)} against {shown(second)} for “{second}”"
    if math.isnan(lead.low):
        return f"“{best}” leads on {figure} {gap}. One recording or group cannot tell whether that is chance."

    pair = (best, second)
    sources = "recordings and seeds" if any(standings.runs(model) > 1 for model in pair) else "recordings"
    interval = f"{CONFIDENCE:.0%} interval over {sources} is {amount(lead.low)} to {amount(lead.high)}"
    if close := [f"“{other}”" for other, lead in leads.items() if lead.low <= 0]:
        text = f"No clear winner on {figure}. “{best}” leads {gap}, and that gap's {interval}."
        if len(others) > 1:
            text += f" Its lead over {' and '.join(close)} is within the spread."
    else:
        text = f"“{best}” wins on {figure} {gap}. The gap's {interval}."
    if any(model in trained and standings.runs(model) == 1 for model in pair):
        text += " That is for one seed, so it leaves out how much training varies."
    return text
