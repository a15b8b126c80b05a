"""What `imunet recognize` prints about a result."""

from collections import Counter
from pathlib import Path

from imunet.io.results.result import REPORT_FILE, Result
from imunet.report.wording import counted, duration, mount_in_words, quality_in_words

MAX_NOTES = 6


def long_summary(log: Path, result: Result, folder: Path) -> list[str]:
    """A few lines, for a log on its own."""
    summary = result.summary
    facts = []
    if result.states is not None:
        spent = Counter(summary["state_seconds"]).most_common()
        facts.append(("states", ", ".join(f"{name} {duration(seconds)}" for name, seconds in spent if seconds)))
    if result.events is not None:
        facts.append(("events", _events_by_label(result) or "none"))
    if score := summary["trip_score"]:
        harsh = counted(score["harsh_events"], "aggressive event")
        facts.append(("score", f"{score['score']:.0f} of 100: {harsh} in {duration(score['driving_seconds'])} driven"))
    if summary["mount"]:
        facts.append(("mount", mount_in_words(summary["mount"])))
    facts += [("note", note) for note in summary["notes"][:MAX_NOTES]]
    if len(summary["notes"]) > MAX_NOTES:
        facts.append(("note", f"and {len(summary['notes']) - MAX_NOTES} more in summary.json"))
    facts.append(("results", str(folder)))
    if (folder / REPORT_FILE).exists():
        facts.append(("report", str(folder / REPORT_FILE)))
    title = f"{log}: {duration(summary['seconds'])}, {quality_in_words(summary['quality'])}"
    return [title, *(f"  {name:8} {text}" for name, text in facts)]


def short_summary(log: Path, result: Result, folder: Path) -> list[str]:
    """One line, for a log in a batch."""
    summary = result.summary
    parts = [duration(summary["seconds"])]
    if result.events is not None:
        parts.append(counted(len(result.events), "event"))
    if score := summary["trip_score"]:
        parts += [f"{score['harsh_events']} aggressive", f"score {score['score']:.0f}"]
    if summary["mount"] and not summary["mount"]["known"]:
        parts.append("forward not known")
    if summary["notes"]:
        parts.append(counted(len(summary["notes"]), "note"))
    return [f"{log}: {', '.join(parts)} -> {folder}"]


def _events_by_label(result: Result) -> str:
    rows = [] if result.events is None else result.events.select(["label", "severity"]).to_pylist()
    harsh = Counter(row["label"] for row in rows if row["severity"] == "aggressive")
    return ", ".join(
        f"{number} {label}" + (f" ({harsh[label]} aggressive)" if harsh[label] else "")
        for label, number in Counter(row["label"] for row in rows).most_common()
    )
