"""The trip page and the fleet page: single HTML files that load nothing."""

from collections.abc import Iterable
from datetime import UTC
from functools import cache
from itertools import cycle
from typing import Any
from urllib.parse import quote

import jinja2

from imunet.io.recording import Recording
from imunet.io.results.result import EVENT_COLUMNS, REPORT_FILE, STATE_COLUMNS, Result, Row, plain_data
from imunet.report import signals, wording
from imunet.report.fleet_tables import COUNT, own_classes, totals
from imunet.scoring import trip as score
from imunet.vocabulary import STATES, TRACKS, UNKNOWN

STATE_COLOURS = dict(zip((*STATES, UNKNOWN), ("#5b93e0", "#94d1b8", "#b07be6", "#f59e1b", "#858d98"), strict=True))
OTHER_COLOURS = ("#4e9bd1", "#e69f00", "#3fae87", "#cc79a7", "#8c6d4f", "#b5b33a", "#7a6fd0", "#d9734e")
_NOT_IN_PAGES = ("clock", "latitude", "longitude")  # a page is sent on, so it says nowhere


def trip_page(recording: Recording, result: Result, fleet_page: str | None = None) -> str:
    """One log's report, as HTML, with a link to the `fleet_page` in the folder above, if there is one."""
    summary = plain_data(result.summary)
    states = {row["label"] for row in result.state_rows or ()}
    spare = cycle(OTHER_COLOURS)
    colours = {name: colour for name, colour in STATE_COLOURS.items() if name in states}
    colours |= {name: next(spare) for name in sorted(states) if name not in colours}
    start = recording.start
    data = {
        "seconds": summary["seconds"],
        # The log's own clock is shown as it is, whatever the reader's zone.
        "clockZero": None if start is None else start.replace(tzinfo=UTC).timestamp(),
        "colours": list(colours.items()),
        "tracks": list(TRACKS.items()),
        "reasons": wording.REASONS,
        "states": _columns(result.state_rows, STATE_COLUMNS),
        "events": _columns(result.event_rows, (name for name in EVENT_COLUMNS if name not in _NOT_IN_PAGES)),
        "panels": signals.panels(recording, result.motion),
        "track": signals.track(result.route),
    }
    template = _templates().get_template("trip.html")
    return template.render(name=recording.name, summary=summary, colours=colours, data=data, fleet_page=fleet_page)


def fleet_page(rows: list[Row], devices: list[Row]) -> str:
    """The page for `fleet_rows` and `device_rows`, as HTML. Each group is ranked by itself, the lowest score first."""

    def ranked(rows: Iterable[Row], group: int) -> list[Row]:
        own = (row for row in rows if row.get("score_group") == group)
        return sorted(own, key=lambda row: 101 if row["score"] is None else row["score"])

    done = [row for row in rows if row["status"] != "failed"]
    groups = [
        {"rows": own, "devices": ranked(devices, number), "totals": totals(own), "classes": own_classes(own)}
        for number in sorted({row["score_group"] for row in done})
        for own in [ranked(done, number)]
    ]
    failed = [row for row in rows if row["status"] == "failed"]
    return _templates().get_template("fleet.html").render(groups=groups, done=len(done), failed=failed, count=COUNT)


def _columns(rows: list[Row] | None, names: Iterable[str]) -> dict[str, list[Any]] | None:
    return None if rows is None else {name: [row[name] for row in rows] for name in names}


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
