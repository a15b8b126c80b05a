"""The main job: a log in, states and events out."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from imunet.errors import InputError
from imunet.io import ReadOptions, Recording, read_log, require_motion
from imunet.io.recording import MAX_STEP_SECONDS
from imunet.io.results.result import Result
from imunet.models.base import Event, Finder, Findings, State
from imunet.models.files import read_model
from imunet.scoring.trip import trip_score
from imunet.vocabulary import UNKNOWN, aggressive_limits, check_mount, mount_letters

_TEXT_COLUMNS = ("label", "severity", "reason")
_DECIMALS = {"start": 6, "end": 6, "confidence": 4, "peak_g": 4, "heading_change_deg": 1}


def load_model(path: str | os.PathLike[str] | None = None, device: str | torch.device = "cpu") -> Finder:
    """The model in a `.safetensors` or `.onnx` file, or the shipped one."""
    if path is not None and Path(path).suffix.lower() == ".onnx":
        from imunet.export.runner import open_onnx

        if str(device) != "cpu":
            raise InputError("an ONNX model runs on the CPU; leave the device out")
        return open_onnx(Path(path))
    model = read_model(path)
    try:
        return model.to(device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"cannot use the device {str(device)!r}: {str(error).splitlines()[0]}") from error


@cache
def _shipped() -> Finder:
    return load_model()


def recognize(
    log: Any,
    model: Finder | str | os.PathLike[str] | None = None,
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
    """
    mount = check_mount(mount)
    finder = _shipped() if model is None else model if isinstance(model, Finder) else load_model(model)
    limits = aggressive_limits(aggressive, finder.aggressive)
    recording = read_log(log, options)
    if mount == "auto":
        mount = recording.mount or mount
    recording = require_motion(recording, mount)
    findings = finder.find(recording, mount, causal, limits)
    states, events = _table(findings.states, State._fields), _table(findings.events, Event._fields)
    summary = _describe(recording, findings, mount) | {"model": finder.name, "causal": causal or finder.always_causal}
    summary |= {"aggressive_g": limits, "trip_score": trip_score(states, events)}
    return Result(states, events, summary, findings.motion)


def _table(rows: Sequence[tuple[Any, ...]] | None, names: tuple[str, ...]) -> pa.Table | None:
    """Built from buffers, since `pa.array` imports pandas, which takes longer than recognition."""
    if rows is None:
        return None
    columns = []
    for index, name in enumerate(names):
        if name in _TEXT_COLUMNS:
            texts = [row[index].encode() for row in rows]
            offsets = np.cumsum([0, *map(len, texts)], dtype=np.int32)
            buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(texts))]
            columns.append(pa.Array.from_buffers(pa.string(), len(rows), buffers))
        else:
            numbers = np.array([row[index] for row in rows], np.float64).round(_DECIMALS[name])
            columns.append(pa.Array.from_buffers(pa.float64(), len(rows), [None, pa.py_buffer(numbers)]))
    return pa.Table.from_arrays(columns, names=list(names))


def _describe(recording: Recording, findings: Findings, mount: str) -> dict[str, Any]:
    steps = np.diff(recording.time)
    gaps = steps[steps > MAX_STEP_SECONDS]
    seconds = float(recording.time[-1])
    state_seconds: dict[str, float] = {}
    for state in findings.states or []:
        state_seconds[state.label] = state_seconds.get(state.label, 0) + state.end - state.start
    unknown_seconds: dict[str, float] = {}
    for state in findings.states or []:
        if state.label == UNKNOWN and state.reason:
            unknown_seconds[state.reason] = unknown_seconds.get(state.reason, 0) + state.end - state.start
    handled_seconds = unknown_seconds.get("handled", 0.0)
    notes = list(recording.notes)
    if findings.motion is not None and findings.known_share < 0.995:
        why = "Earth axes have no forward direction" if mount == "earth" else "Forward is found from turns or speed"
        notes.append(f"{why}: accelerate and brake are not reported for {1 - findings.known_share:.0%} of the log.")
    if handled_seconds and mount not in ("auto", "earth"):
        notes.append(f"The device was handled, so the mount {mount} counted only until then.")
    found = findings.mount
    return {
        "log": recording.name,
        "seconds": seconds,
        "source": recording.source,
        "notes": notes,
        "quality": {
            "rate_hz": round((len(steps) - len(gaps)) / max(seconds - float(gaps.sum()), 1e-9), 2),
            "samples": len(recording.time),
            "gaps": len(gaps),
            "gap_seconds": round(float(gaps.sum()), 3),
            "handled_seconds": round(handled_seconds, 1),
        },
        "mount": {
            "setting": mount,
            "known": found is not None,
            "known_share": round(findings.known_share, 3),
            "letters": None if found is None else mount_letters(found),
            "matrix": None if found is None else found.astype(float).round(4).tolist(),
        },
        "state_seconds": {label: round(total, 3) for label, total in state_seconds.items()},
        "unknown_seconds": {reason: round(total, 3) for reason, total in unknown_seconds.items()},
        "counts": dict(Counter(event.label for event in findings.events or [])),
    }
