"""The trip page and the fleet page: single HTML files that load nothing."""

from functools import cache
from itertools import cycle
from typing import Any
from urllib.parse import quote

import jinja2

from imunet.io.recording import Recording
from imunet.io.results.result import REPORT_FILE, Result, plain_data, rounded_columns
from imunet.report import signals, wording
from imunet.scoring import trip as score
from imunet.vocabulary import STATES, TRACKS, UNKNOWN

STATE_COLOURS = dict(zip((*STATES, UNKNOWN), ("#5b93e0", "#94d1b8", "#b07be6", "#f59e1b", "#858d98"), strict=True))
OTHER_COLOURS = ("#4e9bd1", "#e69f00", "#3fae87", "#cc79a7", "#8c6d4f", "#b5b33a", "#7a6fd0", "#d9734e")


def trip_page(recording: Recording, result: Result) -> str:
    """One log's report, as HTML."""
    summary = plain_data(result.summary)
    states = [] if result.states is None else result.states["label"].unique().to_pylist()
    spare = cycle(OTHER_COLOURS)
    colours = {name: colour for name, colour in STATE_COLOURS.items() if name in states}
    colours |= {name: next(spare) for name in sorted(states) if name not in colours}
    data = {
        "seconds": summary["seconds"],
        "colours": list(colours.items()),
        "tracks": list(TRACKS.items()),
        "states": None if result.states is None else plain_data(rounded_columns(result.states)),
        "events": None if result.events is None else plain_data(rounded_columns(result.events)),
        "panels": signals.panels(recording, result.motion),
        "track": signals.track(recording),
    }
    thinned = len(recording.time) > signals.MAX_POINTS
    template = _templates().get_template("trip.html")
    return template.render(name=recording.name, summary=summary, colours=colours, data=data, thinned=thinned)


def fleet_page(rows: list[dict[str, Any]]) -> str:
    """The page for the rows of `imunet.report.fleet.fleet_rows`, as HTML. The lowest score comes first."""
    done = sorted((row for row in rows if row["status"] == "ok"), key=lambda row: row.get("score", 101))
    scored = [row for row in done if "score" in row]
    hours = sum(row["driving_hours"] for row in scored)
    totals = {"hours": hours, "harsh": sum(row["harsh_events"] for row in scored)}
    if hours:
        totals["score"] = sum(row["score"] * row["driving_hours"] for row in scored) / hours
    failed = [row for row in rows if row["status"] != "ok"]
    return _templates().get_template("fleet.html").render(done=done, failed=failed, totals=totals)


@cache
def _templates() -> jinja2.Environment:
    loader = jinja2.PackageLoader("imunet.report", "assets")
    templates = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    templates.globals.update(wording=wording, formula=score)
    templates.filters.update(duration=wording.duration, counted=wording.counted, report_link=_report_link)
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return templates


def _report_link(folder: str) -> str:
    return f"./{quote(folder, safe='', errors='replace')}/{REPORT_FILE}"
