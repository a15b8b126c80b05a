"""The main job: a log in, states and events out."""

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import pyarrow as pa
import torch

from imunet.errors import InputError
from imunet.io import ReadOptions, require_motion
from imunet.io.find import log_name
from imunet.io.results.result import EVENT_COLUMNS, Result, schema_of
from imunet.io.trips import only_trip, split_trips
from imunet.io.trips.keys import first_of
from imunet.io.trips.order import in_time_order
from imunet.models.base import Finder
from imunet.models.files import read_model
from imunet.models.stepwise import StepFinder
from imunet.ops.devices import check_device
from imunet.report.describe import make_result
from imunet.vocabulary import aggressive_limits, check_mount

TRIP_EVENTS_SCHEMA = schema_of(("device", "trip", *EVENT_COLUMNS, "error"))
TRIP_EVENTS_DDL = ", ".join(f"`{column.name}` {column.type}" for column in TRIP_EVENTS_SCHEMA)  # the same, for Spark

ModelSource = Finder | str | os.PathLike[str] | None


def load_model(path: str | os.PathLike[str] | None = None, device: str | torch.device = "cpu") -> Finder:
    """The model in a `.safetensors`, `.onnx` or `.ckpt` file, or the shipped one."""
    if path is not None and Path(path).suffix.lower() == ".onnx":
        from imunet.export.runner import open_onnx

        if str(device) != "cpu":
            raise InputError("an ONNX model runs on the CPU; leave the device out")
        return open_onnx(Path(path))
    model = read_model(path)
    try:
        check_device(device)
        return model.to(device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"cannot use the device {str(device)!r}: {str(error).splitlines()[0]}") from error


@cache
def _shipped() -> Finder:
    return load_model()


def _finder(model: ModelSource) -> Finder:
    return _shipped() if model is None else model if isinstance(model, Finder) else load_model(model)


def recognize(
    log: Any,
    model: ModelSource = None,
    mount: str = "auto",
    causal: bool = False,
    *,
    aggressive: Mapping[str, float] | None = None,
    options: ReadOptions | None = None,
) -> Result:
    """Find the motion states and driving events in a log.

    Args:
        log: a path, a table, a data frame, a dict of arrays, an (N, 7) array, or a `Recording`.
        model: a model, its file, or `None` for the shipped one.
        mount: `auto`; three of the letters `fblrud` for where the sensor's x, y and z roughly point; or `earth`.
        causal: decide as a live stream would.
        aggressive: limits in g for `accelerate`, `brake`, `turn` and `lane_change`, in place of the defaults.
        options: columns, units and rate, for a log that does not state them.

    Returns:
        `.states` and `.events`, pyarrow tables with times in seconds from the first sample; `.summary`;
        and `.signals`, a table of the speed and the filtered motion, which `.motion` holds as arrays.

    Raises:
        InputError: for a log that cannot be used, or that holds several devices or trips: see `recognize_trips`.
    """
    mount, finder = check_mount(mount), _finder(model)
    limits = aggressive_limits(aggressive, finder.aggressive)
    trip = only_trip(log, options)
    recording = trip.read(trip.name(_name(log)))
    if mount == "auto":
        mount = recording.mount or mount
    recording = require_motion(recording, mount)
    findings = finder.find(recording, mount, causal, limits)
    settings = {"model": finder.name, "causal": causal or finder.always_causal, "aggressive_g": limits}
    return make_result(recording, findings, mount, _event_classes(finder, causal), settings | {"keys": trip.keys})


def recognize_trips(
    table: Any,
    model: ModelSource = None,
    mount: str = "auto",
    causal: bool = False,
    *,
    by: str | Sequence[str] | None = None,
    aggressive: Mapping[str, float] | None = None,
    options: ReadOptions | None = None,
) -> Iterator[tuple[dict[str, Any], Result | InputError]]:
    """Recognise each trip of one long table, or of a partitioned Parquet folder, holding few of them in memory.

    Args:
        by: the columns to split by, if not those that name devices, vehicles or trips. The rest is as for `recognize`.

    Yields:
        Each trip's keys by column, and its result or the reason why it has none.
    """
    mount, finder = check_mount(mount), _finder(model)
    limits = aggressive_limits(aggressive, finder.aggressive)
    for trip in split_trips(table, options, [by] if isinstance(by, str) else by):
        try:
            result = recognize(trip.read(trip.name(_name(table))), finder, mount, causal, aggressive=limits)
        except InputError as error:
            yield trip.keys, error
        else:
            result.summary["keys"] = trip.keys
            yield trip.keys, result


def trip_events(table: pa.Table, **settings: Any) -> pa.Table:
    """A trip's rows, in any order, to its events with `TRIP_EVENTS_SCHEMA`. Spark's `applyInArrow` takes it as it is.

    A trip that cannot be recognised gives one row, with its `error`. `settings` are those of `recognize_trips`.
    """
    rows = []
    for keys, outcome in recognize_trips(in_time_order(table, settings.get("options") or ReadOptions()), **settings):
        names = {"device": first_of(keys, "device", "vehicle"), "trip": first_of(keys, "trip")}
        whose = {column: None if name is None else str(name) for column, name in names.items()}
        found = [{"error": str(outcome)}] if isinstance(outcome, InputError) else outcome.event_rows or []
        rows += [whose | row for row in found]
    return pa.Table.from_pylist(rows, TRIP_EVENTS_SCHEMA)


def _name(log: Any) -> str:
    return log_name(Path(log)) if isinstance(log, str | os.PathLike) else "log"


def _event_classes(finder: Finder, causal: bool) -> list[str] | None:
    if not isinstance(finder, StepFinder):
        return None
    names = [name for classes in finder.layout(causal).tracks.values() for name in classes[1:]]
    has_turns = not {"left_turn", "right_turn"}.isdisjoint(names)  # any of which may prove to be a U-turn
    return list(dict.fromkeys(names + ["u_turn"] * has_turns))
