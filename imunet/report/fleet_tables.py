"""The fleet's tables: a row for each log, for each device, and for each event."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv

from imunet.errors import InputError
from imunet.io.find import log_name
from imunet.io.labels import read_labels
from imunet.io.results.failures import Failures
from imunet.io.results.folders import current_records
from imunet.io.results.origin import Identities, Origin
from imunet.io.results.record import read_records
from imunet.io.results.result import EVENT_COLUMNS, EVENTS_FILE, FOUND_FILE, REPORT_FILE, SUMMARY_FILE, Row, schema_of
from imunet.io.trips.keys import first_of, kind_of
from imunet.scoring import trip as score
from imunet.vocabulary import AGGRESSIVE_G, UNKNOWN, track_of

HARSH_COLUMNS = tuple(f"harsh_{kind}" for kind in AGGRESSIVE_G)
FIRST_COLUMNS = (
    *("log", "folder", "status", "score", "harsh_per_hour", "harsh_events", *HARSH_COLUMNS),
    *("hours", "driving_hours", "unknown_share", "mount_known_share", "path", "error"),
)
COLUMNS = (
    *(*FIRST_COLUMNS, "start", "trips", "distance_km", "distance_source", "harsh_per_100km", "events"),
    *("no_score", "score_group", "model", "aggressive_g", "edited", "copy_of"),
)
DEVICE_COLUMNS = (
    *("device", "score_group", "score", "harsh_per_hour", "harsh_per_100km", "harsh_events", *HARSH_COLUMNS),
    *("logs", "unscored", "failed", "trips", "driving_hours", "distance_km", "distance_source", "events"),
)
COUNT = "count_"  # starts the column of a class of the user's own
_EVENTS_IN_GROUP = 100_000


def fleet_rows(out: Path) -> list[Row]:
    """Failures, then each log's latest results by folder. A cell with no value is left out, or is `None`."""
    records = read_records(out)
    identities = Identities(record.origin for record in records)
    edited = {identities.of(record.origin): record.folder.name for record in records if record.has_corrections()}
    failures = Failures(out).read()
    reasons = {(origin.path, origin.content): reason for origin, reason in failures}
    rows, firsts = [], dict[str, str]()
    for record in current_records(
        [record for record in records if (record.folder / SUMMARY_FILE).exists()], identities
    ):
        origin, folder, identity = record.origin, record.folder.name, identities.of(record.origin)
        row = _row(origin, folder=folder, edited=edited.get(identity), copy_of=firsts.get(identity))
        firsts.setdefault(identity, folder)
        try:
            row |= _figures(json.loads((record.folder / SUMMARY_FILE).read_bytes()))
            row |= {"report": (record.folder / REPORT_FILE).is_file()}
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            row |= {"status": "failed", "error": f"{folder}/{SUMMARY_FILE} is damaged: recognise the log again"}
        if reason := reasons.pop((origin.path, origin.content), None):
            row |= {"status": "failed", "error": reason, "score": None, "no_score": "its last run failed"}
        rows.append(row)
    _number_groups(rows)
    left = [failure for failure in failures if (failure.origin.path, failure.origin.content) in reasons]
    return [*(_row(origin, status="failed", error=reason) for origin, reason in left), *rows]


def _row(origin: Origin, **cells: Any) -> Row:
    return {"log": origin.path.name, "path": str(origin.path), "keys": origin.keys, **cells}


def _figures(summary: dict[str, Any]) -> Row:
    summary = summary if "harsh" in summary else _from_version_1(summary)
    seconds, driving, harsh = summary["seconds"], summary["driving_seconds"], summary["harsh"]
    own = [name for name in (*(summary.get("classes") or ()), *summary["counts"]) if not track_of(name)]
    limits = summary.get("aggressive_g") or {}
    model = [summary["model"], summary.get("model_id"), "causal" if summary["causal"] else None]
    return {
        "status": "cut_short" if summary.get("cut_short") else "ok",
        "score": summary["trip_score"] and summary["trip_score"]["score"],
        "hours": round(seconds / 3600, 4),
        "driving_hours": None if driving is None else round(driving / 3600, 4),
        "unknown_share": round(summary["state_seconds"].get(UNKNOWN, 0) / seconds, 3) if driving is not None else None,
        "mount_known_share": summary["mount"] and round(summary["mount"]["known_share"], 3),
        "trips": len(summary["trips"]) if "trips" in summary and driving is not None else None,
        "events": None if summary.get("classes") == [] else sum(summary["counts"].values()),
        "model": " ".join(map(str, filter(None, model))),
        "aggressive_g": " ".join(f"{kind}={limit:g}" for kind, limit in limits.items()),
        **{name: summary.get(name) for name in ("start", "distance_km", "distance_source", "no_score")},
        **{f"harsh_{name}": harsh.get(name) for name in ("events", "per_hour", "per_100km")},
        **{f"harsh_{kind}": number for kind, number in harsh["by_kind"].items()},
        **{COUNT + name: summary["counts"].get(name, 0) for name in own},
    }


def _from_version_1(summary: dict[str, Any]) -> dict[str, Any]:
    """Those gave a score, and no brakes, even where forward was not known."""
    old = summary["trip_score"] or {}
    by_kind: dict[Any, int | None] = dict.fromkeys(AGGRESSIVE_G, 0 if old else None)
    for label, number in old.get("harsh_by_label", {}).items():
        by_kind[score.kind_of(label)] = (by_kind.get(score.kind_of(label)) or 0) + number
    harsh = {"events": old.get("harsh_events"), "per_hour": old.get("harsh_per_hour"), "by_kind": by_kind}
    if old and summary["mount"]["known_share"] < score.MIN_MEASURED_SHARE:
        harsh = {"by_kind": by_kind | {kind: by_kind[kind] or None for kind in score.PEDALS}}
        summary = summary | {"trip_score": None, "no_score": score.NO_FORWARD}
    return summary | {"harsh": harsh, "driving_seconds": old.get("driving_seconds")}


def _number_groups(rows: list[Row]) -> None:
    """Only logs of one model and one set of limits can be ranked together. The largest such group is 1."""
    done = [row for row in rows if "model" in row]
    sizes = Counter((row["model"], row["aggressive_g"]) for row in done)
    numbers = {basis: number for number, (basis, _) in enumerate(sizes.most_common(), 1)}
    for row in done:
        row["score_group"] = numbers[row["model"], row["aggressive_g"]]


def own_classes(rows: Sequence[Row]) -> list[str]:
    """The columns that count the user's own classes."""
    return sorted({name for row in rows for name in row if name.startswith(COUNT)})


def key_titles(rows: Sequence[Row], taken: Sequence[str]) -> dict[str, str]:
    """Each column that a table was split by, and its title: its own name, unless that is `taken`."""
    names = dict.fromkeys(name for row in rows for name in row["keys"])
    return {name: f"key_{name}" if name in taken else name for name in names}


def totals(rows: Sequence[Row]) -> Row:
    """Sums over some logs of one group. Each rate counts only the logs in which both of its parts were measured."""
    folders = {row["folder"] for row in rows if "folder" in row}
    rows = [row for row in rows if row.get("copy_of") not in folders]  # a trip counts once

    def total(column: str, *also: str) -> Any:
        values = [row[column] for row in rows if all(row.get(name) is not None for name in (column, *also))]
        return round(sum(values), 4) if values else None

    def rate(per: str, scale: float) -> float | None:
        amount = total(per, "harsh_events")
        return round(scale * total("harsh_events", per) / amount, 2) if amount else None

    scored = [row for row in rows if row.get("score") is not None]
    hours = sum(row["driving_hours"] for row in scored)
    sources = {row.get("distance_source") for row in rows} - {None}
    sums = ("harsh_events", *HARSH_COLUMNS, "trips", "driving_hours", "distance_km", "events", *own_classes(rows))
    failed = sum(row["status"] == "failed" for row in rows)
    return {column: total(column) for column in sums} | {
        "score": round(sum(row["score"] * row["driving_hours"] for row in scored) / hours, 1) if hours else None,
        "harsh_per_hour": rate("driving_hours", 1),
        "harsh_per_100km": rate("distance_km", 100),
        "distance_source": "estimate" if "estimate" in sources else next(iter(sources), None),
        "logs": len(rows),
        "unscored": len(rows) - len(scored) - failed,
        "failed": failed,
    }


def device_rows(rows: Sequence[Row]) -> list[Row]:
    """The `totals` of each device or vehicle, or else of each value of the first key that does not name trips."""
    groups = defaultdict(list)
    for row in rows:
        others = (value for name, value in row["keys"].items() if kind_of(name) != "trip" and name != "day")
        device = first_of(row["keys"], "device", "vehicle")
        if (device := next(others, None) if device is None else device) is not None:
            groups[str(device), row.get("score_group", 1)].append(row)
    return [{"device": device, "score_group": group} | totals(own) for (device, group), own in sorted(groups.items())]


def write_events(path: Path, out: Path, rows: Sequence[Row]) -> None:
    """The events of every log in `rows`, as Parquet, a few at a time."""
    from pyarrow import parquet

    titles = key_titles(rows, ("log", "folder", *EVENT_COLUMNS))
    is_number = {name: all(isinstance(row["keys"].get(name), int | None) for row in rows) for name in titles}
    keys = [(title, pa.int64() if is_number[name] else pa.string()) for name, title in titles.items()]
    schema = pa.schema([*schema_of(("log", "folder")), *keys, *schema_of(EVENT_COLUMNS)])

    def groups() -> Iterator[list[Row]]:
        events: list[Row] = []
        for row in (row for row in rows if "model" in row):
            whose = {"log": _utf8(log_name(Path(row["path"]))), "folder": _utf8(row["folder"])}
            for name, value in row["keys"].items():
                whose[titles[name]] = value if is_number[name] or value is None else str(value)
            events += [whose | event for event in _found_events(out / row["folder"])]
            if len(events) >= _EVENTS_IN_GROUP:
                yield events
                events = []
        yield events

    with parquet.ParquetWriter(path, schema.with_metadata({"imunet": "fleet events"})) as writer:
        for events in groups():
            writer.write_table(pa.Table.from_pylist(events, schema))


def _utf8(name: str) -> str:
    return name.encode(errors="replace").decode()


def _found_events(folder: Path) -> list[Row]:
    with suppress(OSError, ValueError):
        return json.loads((folder / FOUND_FILE).read_bytes())
    if not (folder / EVENTS_FILE).is_file():
        return []
    try:
        types = pyarrow.csv.ConvertOptions(column_types=schema_of(EVENT_COLUMNS), include_columns=EVENT_COLUMNS[:7])
        return pyarrow.csv.read_csv(folder / EVENTS_FILE, convert_options=types).to_pylist()
    except pa.ArrowException:  # it was corrected, and saved in another notation
        with suppress(InputError):
            return [label._asdict() for label in read_labels(folder / EVENTS_FILE)]
    return []
