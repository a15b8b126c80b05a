"""What recognition gives back, and the text of its files."""

import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from imunet.io.results.route import Route, wrapped
from imunet.io.spreadsheet import csv_text

STATES_FILE, EVENTS_FILE, SUMMARY_FILE, REPORT_FILE = "states.csv", "events.csv", "summary.json", "report.html"
SIGNALS_FILE, GEOJSON_FILE = "signals.csv", "events.geojson"
FOUND_FILE = ".imunet-events"  # the events as they were found, which a spreadsheet has not been at

STATE_COLUMNS = ("start", "end", "label", "confidence", "reason")
EVENT_COLUMNS = (
    *("start", "end", "label", "severity", "confidence", "peak_g", "heading_change_deg"),
    *("clock", "latitude", "longitude", "speed"),
)
SIGNAL_COLUMNS = ("time", "speed", "speed_sd", "forward", "left", "yaw_rate")
# The digits that mean something, for each column of numbers. Any other column is text.
DECIMALS = {
    **{"start": 6, "end": 6, "time": 6, "confidence": 4, "peak_g": 3, "heading_change_deg": 1},
    **{"latitude": 7, "longitude": 7, "speed": 3, "speed_sd": 3, "forward": 4, "left": 4, "yaw_rate": 5},
}

Row = dict[str, Any]


@dataclass
class Motion:
    """S steps of filtered motion in vehicle axes. NaN while the state is `unknown`."""

    time: np.ndarray  # (S,) s
    forward: np.ndarray  # (S,) m/s², NaN while the mount is unknown
    left: np.ndarray  # (S,) m/s², NaN while the mount is unknown
    yaw_rate: np.ndarray  # (S,) rad/s, left positive
    state_probs: dict[str, np.ndarray]  # state name: (S,)
    speed: np.ndarray | None = None  # (S,) m/s, NaN where it is not known
    speed_sd: np.ndarray | None = None  # (S,) m/s, the standard deviation of `speed`


@dataclass
class Result:
    """One recognised log. What a model does not give is `None`, and a value that is not known is null.

    Arrow tables are made on first use: making one imports pandas, which the command can do without.
    """

    state_rows: list[Row] | None
    event_rows: list[Row] | None
    summary: dict[str, Any]  # plain data: what was read and assumed, the mount, counts, trips, score
    motion: Motion | None = None
    route: Route | None = None

    @cached_property
    def states(self) -> pa.Table | None:
        """`start, end, label, confidence, reason`, with times in seconds from the first sample."""
        return None if self.state_rows is None else pa.Table.from_pylist(self.state_rows, schema_of(STATE_COLUMNS))

    @cached_property
    def events(self) -> pa.Table | None:
        """The columns of `events.csv`."""
        return None if self.event_rows is None else pa.Table.from_pylist(self.event_rows, schema_of(EVENT_COLUMNS))

    @cached_property
    def signals(self) -> pa.Table | None:
        """`time, speed, speed_sd, forward, left, yaw_rate` for each step, in SI units."""
        return None if self.motion is None else pa.table(_signal_columns(self.motion), schema_of(SIGNAL_COLUMNS))


def schema_of(columns: Iterable[str]) -> pa.Schema:
    return pa.schema((name, pa.float64() if name in DECIMALS else pa.string()) for name in columns)


def rounded(name: str, values: Any) -> list[Any]:
    """A column as plain data, without the digits that mean nothing, and with `None` for NaN."""
    if name not in DECIMALS:
        return list(values)
    numbers = np.asarray(values, np.float64).round(DECIMALS[name]) + 0.0  # no -0.0
    return [number if math.isfinite(number) else None for number in numbers.tolist()]


def rows_of(columns: Mapping[str, Any]) -> list[Row]:
    """Columns of equal length as rounded rows."""
    cells = (rounded(name, values) for name, values in columns.items())
    return [dict(zip(columns, row, strict=True)) for row in zip(*cells, strict=True)]


def result_files(result: Result, page: str | None = None, signals: bool = False) -> dict[str, bytes]:
    """The content of a result's folder, by file name, with the report `page` and the `signals` if asked for."""
    texts = {}
    if result.state_rows is not None:
        texts[STATES_FILE] = csv_text(STATE_COLUMNS, (map(row.get, STATE_COLUMNS) for row in result.state_rows))
    if result.event_rows is not None:
        texts[EVENTS_FILE] = csv_text(EVENT_COLUMNS, (map(row.get, EVENT_COLUMNS) for row in result.event_rows))
        texts[FOUND_FILE] = json.dumps(result.event_rows)
    if signals and result.motion is not None:
        texts[SIGNALS_FILE] = csv_text(SIGNAL_COLUMNS, zip(*_signal_columns(result.motion).values(), strict=True))
    if result.route is not None:
        texts[GEOJSON_FILE] = json.dumps(_geojson(result, result.route), separators=(",", ":")) + "\n"
    if page is not None:
        texts[REPORT_FILE] = page
    texts[SUMMARY_FILE] = json.dumps(plain_data(result.summary), indent=2) + "\n"
    return {name: text.encode(errors="replace") for name, text in texts.items()}


def plain_data(value: Any) -> Any:
    """`value` as strict JSON can hold it: lists for arrays, and `None` for numbers that are not finite."""
    return json.loads(json.dumps(value, default=lambda array: array.tolist()), parse_constant=lambda _: None)


def _signal_columns(motion: Motion) -> dict[str, list[float | None]]:
    columns = {name: getattr(motion, name) for name in SIGNAL_COLUMNS}
    blank = np.full(len(motion.time), np.nan)
    return {name: rounded(name, blank if values is None else values) for name, values in columns.items()}


def _geojson(result: Result, route: Route) -> dict[str, Any]:
    """The track, cut at holes and at the date line, and a point for each event that has a place."""

    def feature(kind: str, coordinates: list[Any], properties: Row) -> Row:
        return {"type": "Feature", "geometry": {"type": kind, "coordinates": coordinates}, "properties": properties}

    points = wrapped(route.degrees)[:, ::-1].round(DECIMALS["longitude"])
    breaks = np.flatnonzero(~route.joined | (np.abs(np.diff(points[:, 0])) > 180)) + 1
    lines = [line.tolist() for line in np.split(points, breaks) if len(line) > 1]
    about = {name: result.summary.get(name) for name in ("log", "start", "distance_km")}
    features = [feature("MultiLineString", lines, about)] if lines else []
    for row in result.event_rows or []:
        if row["latitude"] is not None:
            properties = {name: value for name, value in row.items() if name not in ("latitude", "longitude")}
            features.append(feature("Point", [row["longitude"], row["latitude"]], properties))
    return {"type": "FeatureCollection", "features": features}
