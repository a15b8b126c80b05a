"""The fleet table: one row for each result in an output folder, and for each log that has just failed."""

import json
import os
from collections.abc import Iterator, Mapping
from itertools import count
from pathlib import Path
from typing import Any

from imunet.io.atomic import atomic_path
from imunet.io.results.folders import log_identity, owner
from imunet.io.results.result import REPORT_FILE, SUMMARY_FILE
from imunet.io.spreadsheet import csv_text

HARSH_COLUMNS = {
    "harsh_accelerate": ("accelerate",),
    "harsh_brake": ("brake",),
    "harsh_turn": ("left_turn", "right_turn", "u_turn"),
    "harsh_lane_change": ("left_lane_change", "right_lane_change"),
}
COLUMNS = (
    *("log", "folder", "status", "score", "harsh_per_hour", "harsh_events", *HARSH_COLUMNS),
    *("hours", "driving_hours", "unknown_share", "mount_known_share", "path", "error"),
)
# How each file starts. A file of the same name that starts otherwise is the user's, and is left alone.
SIGNATURES = {".csv": "\ufeff" + ",".join(COLUMNS), ".html": "<!doctype html>\n<!-- imunet fleet -->"}


def write_fleet(out: str | os.PathLike[str], failures: Mapping[Path, str], page: bool = False) -> list[Path]:
    """Write `fleet.csv`, and `fleet.html` if `page` is set or it exists already. Returns the paths written.

    `failures` maps logs to the reason why they have no new results.
    """
    rows = fleet_rows(Path(out), failures)
    # The byte order mark makes Excel read file names as UTF-8.
    texts = {_fleet_path(Path(out), ".csv"): "\ufeff" + csv_text(COLUMNS, (map(row.get, COLUMNS) for row in rows))}
    page_path = _fleet_path(Path(out), ".html")
    if page or page_path.exists():
        from imunet.report.pages import fleet_page

        texts[page_path] = fleet_page(rows)
    for path, text in texts.items():
        with atomic_path(path) as temporary:
            temporary.write_bytes(text.encode(errors="replace"))
    return list(texts)


def has_fleet(out: Path) -> bool:
    """Whether `out` holds a fleet table, which new results would make stale."""
    return _fleet_path(out, ".csv").exists()


def is_fleet_file(path: Path) -> bool:
    """Whether `write_fleet` wrote this file."""
    if not (path.name.startswith("fleet") and path.suffix in SIGNATURES and path.is_file()):
        return False
    signature = SIGNATURES[path.suffix].encode()
    with path.open("rb") as file:
        return file.read(len(signature)) == signature


def fleet_rows(out: Path, failures: Mapping[Path, str]) -> list[dict[str, Any]]:
    """The table's rows: failures, then results by folder name. Cells with no value are left out."""
    failed = {log_identity(log): reason for log, reason in failures.items()}
    rows = [_row(log, "failed", error=reason) for log, reason in failed.items()]
    for log, folder in _results(out):
        if log in failed:
            continue
        try:
            figures = _figures(json.loads((folder / SUMMARY_FILE).read_bytes()))
        except (ValueError, KeyError, TypeError):
            rows.append(_row(log, "failed", error=f"{folder.name}/{SUMMARY_FILE} is damaged: recognise the log again"))
        else:
            rows.append(_row(log, "ok", folder=folder.name, report=(folder / REPORT_FILE).is_file(), **figures))
    return rows


def _results(out: Path) -> Iterator[tuple[Path, Path]]:
    for summary in sorted(out.glob(f"*/{SUMMARY_FILE}")):
        if log := owner(summary.parent):
            yield log, summary.parent


def _row(log: Path, status: str, **cells: Any) -> dict[str, Any]:
    return {"log": log.name, "path": str(log), "status": status, **cells}


def _figures(summary: dict[str, Any]) -> dict[str, Any]:
    seconds, score = summary["seconds"], summary["trip_score"]
    figures = {"hours": round(seconds / 3600, 4)}
    if summary["state_seconds"] and seconds:
        figures["unknown_share"] = round(summary["state_seconds"].get("unknown", 0) / seconds, 3)
    if summary["mount"]:
        figures["mount_known_share"] = round(summary["mount"]["known_share"], 3)
    if score:
        figures |= {key: score[key] for key in ("score", "harsh_per_hour", "harsh_events")}
        figures["driving_hours"] = round(score["driving_seconds"] / 3600, 4)
        for column, labels in HARSH_COLUMNS.items():
            figures[column] = sum(score["harsh_by_label"].get(label, 0) for label in labels)
    return figures


def _fleet_path(out: Path, suffix: str) -> Path:
    paths = (out / f"fleet{f'-{number}' if number > 1 else ''}{suffix}" for number in count(1))
    return next(path for path in paths if not os.path.lexists(path) or is_fleet_file(path))
