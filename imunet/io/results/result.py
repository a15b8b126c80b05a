"""What recognition gives back, and its files."""

import json
import os
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from imunet.io.atomic import atomic_path
from imunet.io.spreadsheet import csv_text

STATES_FILE, EVENTS_FILE, SUMMARY_FILE, REPORT_FILE = "states.csv", "events.csv", "summary.json", "report.html"
SIGNALS_FILE = "signals.csv"
SIGNALS = ("time", "speed", "speed_sd", "forward", "left", "yaw_rate")
DECIMALS = {
    **{"start": 6, "end": 6, "confidence": 4, "peak_g": 3, "heading_change_deg": 1},
    **{"time": 6, "speed": 3, "speed_sd": 3, "forward": 4, "left": 4, "yaw_rate": 5},
}


@dataclass
class Motion:
    """S evenly spaced steps of filtered motion in vehicle axes. NaN while the state is `unknown`."""

    time: np.ndarray  # (S,) s
    forward: np.ndarray  # (S,) m/s², NaN while the mount is unknown
    left: np.ndarray  # (S,) m/s², NaN while the mount is unknown
    yaw_rate: np.ndarray  # (S,) rad/s, left positive
    state_probs: dict[str, np.ndarray]  # state name: (S,)
    speed: np.ndarray | None = None  # (S,) m/s, NaN where it is not known
    speed_sd: np.ndarray | None = None  # (S,) m/s, the standard deviation of `speed`


@dataclass
class Result:
    """One recognised log. A model that has no states, or no events, leaves that table `None`."""

    states: pa.Table | None  # start, end, label, confidence, reason
    events: pa.Table | None  # start, end, label, severity, confidence, peak_g, heading_change_deg
    summary: dict[str, Any]  # plain data: what was read and assumed, the mount, counts, trip score
    motion: Motion | None = None

    @property
    def signals(self) -> pa.Table | None:
        """`time, speed, speed_sd, forward, left, yaw_rate` for each step, in SI units, and null where not known."""
        if self.motion is None:
            return None
        blank = np.full(len(self.motion.time), np.nan)
        columns = {name: getattr(self.motion, name) for name in SIGNALS}
        return pa.table(
            {
                name: pa.array(blank if values is None else values, pa.float64(), from_pandas=True)
                for name, values in columns.items()
            }
        )


def write_result(
    result: Result, folder: str | os.PathLike[str], page: str | None = None, signals: bool = False
) -> None:
    """Write the result's tables and summary into `folder`, with the report `page` and the `signals` if asked for.

    No file is replaced until all are written. Result files that this result lacks are removed.
    """
    texts = {
        SUMMARY_FILE: json.dumps(plain_data(result.summary), indent=2) + "\n",
        STATES_FILE: _table_text(result.states),
        EVENTS_FILE: _table_text(result.events),
        SIGNALS_FILE: _table_text(result.signals) if signals else None,
        REPORT_FILE: page,
    }
    with ExitStack() as renames:  # they happen in reverse, so the summary appears last
        for name, text in texts.items():
            if text is not None:
                temporary = renames.enter_context(atomic_path(Path(folder, name)))
                temporary.write_bytes(text.encode(errors="replace"))
        for name, text in texts.items():
            if text is None:
                Path(folder, name).unlink(missing_ok=True)


def plain_data(value: Any) -> Any:
    """`value` as strict JSON can hold it: lists for arrays, and `None` for numbers that are not finite."""
    return json.loads(json.dumps(value, default=lambda array: array.tolist()), parse_constant=lambda _: None)


def rounded_columns(table: pa.Table) -> dict[str, list[Any]]:
    """A result table's columns, without the digits that mean nothing."""
    columns = table.to_pydict()
    for name in DECIMALS.keys() & columns.keys():
        columns[name] = (np.array(columns[name], dtype=np.float64).round(DECIMALS[name]) + 0.0).tolist()  # no -0.0
    return columns


def _table_text(table: pa.Table | None) -> str | None:
    return None if table is None else csv_text(table.column_names, zip(*rounded_columns(table).values(), strict=True))
