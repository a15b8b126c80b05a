"""What `imunet recognize` prints about a result."""

from collections import Counter
from typing import Any

from imunet.io.results.folders import Stored
from imunet.io.results.result import REPORT_FILE, Result
from imunet.report.wording import (
    clock_in_words,
    counted,
    distance_in_words,
    duration,
    kept_in_words,
    mount_in_words,
    quality_in_words,
    unknown_in_words,
)

MAX_NOTES = 6
MAX_TRIPS = 20


def long_summary(title: str, result: Result, stored: Stored) -> list[str]:
    """A few lines, for a log on its own."""
    summary = result.summary
    facts = [("start", clock_in_words(summary["start"])), ("distance", distance_in_words(summary))]
    if result.state_rows is not None:
        spent = Counter(summary["state_seconds"]).most_common()
        facts.append(("states", ", ".join(f"{name} {duration(seconds)}" for name, seconds in spent if seconds)))
        facts.append(("unknown", unknown_in_words(summary["unknown_seconds"])))
    if result.event_rows is not None:
        facts.append(("events", _events_by_label(result) or "none"))
    if score := summary["trip_score"]:
        harsh = counted(score["harsh_events"], "aggressive event")
        facts.append(("score", f"{score['score']:.0f} of 100: {harsh} in {duration(score['driving_seconds'])} driven"))
    else:
        facts.append(("score", f"none, as {summary['no_score']}"))
    if len(summary["trips"]) > 1:
        facts += _at_most("trip", list(map(_trip_in_words, summary["trips"])), MAX_TRIPS)
    if summary["mount"]:
        facts.append(("mount", mount_in_words(summary["mount"])))
    facts += _at_most("note", sorted(summary["notes"], key=lambda note: "unverified" not in note), MAX_NOTES)
    facts += [("results", str(stored.folder)), ("edits", kept_in_words(stored.kept))]
    if (stored.folder / REPORT_FILE).exists():
        facts.append(("report", str(stored.folder / REPORT_FILE)))
    heading = f"{title}: {duration(summary['seconds'])}, {quality_in_words(summary['quality'])}"
    return [heading, *(f"  {name:8} {text}" for name, text in facts if text)]


def short_summary(title: str, result: Result, stored: Stored) -> list[str]:
    """One line, for a log in a batch."""
    summary = result.summary
    parts = [duration(summary["seconds"]), *_figures(summary, result.event_rows is not None)]
    if summary["source"].get("left_right") == "unverified":
        parts.append("left and right unverified")
    if summary["notes"]:
        parts.append(counted(len(summary["notes"]), "note"))
    kept = f"; {kept_in_words(stored.kept)}" if stored.kept else ""
    return [f"{title}: {', '.join(parts)} -> {stored.folder}{kept}"]


def _figures(trip: dict[str, Any], has_events: bool = True) -> list[str]:
    parts = [distance_in_words(trip), counted(sum(trip["counts"].values()), "event") if has_events else ""]
    if score := trip["trip_score"]:
        parts += [f"{score['harsh_events']} aggressive", f"score {score['score']:.0f}"]
    else:
        parts.append(f"no score ({trip['no_score']})")
    return list(filter(None, parts))


def _trip_in_words(trip: dict[str, Any]) -> str:
    start = clock_in_words(trip["clock"]) or f"from {duration(trip['start'])}"
    return f"{start}: {', '.join([duration(trip['end'] - trip['start']), *_figures(trip)])}"


def _at_most(name: str, lines: list[str], most: int) -> list[tuple[str, str]]:
    rest = [f"and {len(lines) - most} more in summary.json"] if len(lines) > most else []
    return [(name, line) for line in (*lines[:most], *rest)]


def _events_by_label(result: Result) -> str:
    rows = result.event_rows or []
    harsh = Counter(row["label"] for row in rows if row["severity"] == "aggressive")
    return ", ".join(
        f"{number} {label}" + (f" ({harsh[label]} aggressive)" if harsh[label] else "")
        for label, number in Counter(row["label"] for row in rows).most_common()
    )
