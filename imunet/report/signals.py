"""A log's signals, thinned and packed for the report page."""

import base64
import zlib
from typing import Any

import numpy as np

from imunet.io.recording import GRAVITY, MAX_STEP_SECONDS, Recording
from imunet.io.results.result import Motion
from imunet.io.results.route import MAX_FIX_STEP_SECONDS, METRES_PER_DEGREE, Route

MAX_POINTS = 360_000  # a line: two hours at 50 Hz keep every sample
MAX_FIXES = 40_000
MISSING = -(2**31)
# Unit shown: its size in SI units, the resolution kept, and the least that a panel's height spans.
UNITS = {"g": (GRAVITY, 0.002, 0.2), "°/s": (np.pi / 180, 0.05, 6.0), "km/h": (1 / 3.6, 0.1, 20.0)}


def panels(recording: Recording, motion: Motion | None) -> list[dict[str, Any]]:
    """The chart's panels, from the top. Lines with no value at all are left out."""
    found = _speed_panel(recording, motion)
    if motion is not None:
        found += _panel("Filtered acceleration", "g", motion.time, {"forward": motion.forward, "left": motion.left})
        found += _panel("Filtered yaw rate", "°/s", motion.time, {"left": motion.yaw_rate})
    for title, unit, axes in (("Raw accelerometer", "g", recording.accel), ("Raw gyroscope", "°/s", recording.gyro)):
        if axes is not None:
            found += _panel(title, unit, recording.time, dict(zip("xyz", axes.T, strict=True)))
    return found


def track(route: Route | None) -> dict[str, Any] | None:
    """The route as metres east and north of its first fix, or `None` without two fixes."""
    if route is None or len(route.time) < 2:
        return None
    latitude, longitude = route.degrees.T
    gaps = np.flatnonzero(~route.joined) + 1
    spread = np.linspace(0, len(route.time) - 1, min(len(route.time), MAX_FIXES)).astype(int)
    kept = np.union1d(spread, np.r_[gaps, gaps - 1])
    breaks = np.searchsorted(kept, gaps)

    def metres(degrees: np.ndarray) -> dict[str, Any]:
        return pack(np.insert((degrees[kept] - degrees[0]) * METRES_PER_DEGREE, breaks, np.nan), 0.1)

    east = longitude * np.cos(np.radians(latitude.mean()))
    return {"time": _pack_time(route.time[kept], breaks), "east": metres(east), "north": metres(latitude)}


def runs(time: np.ndarray, max_step: float, most: int = MAX_POINTS // 2) -> tuple[np.ndarray, np.ndarray]:
    """The first and last row of each of about `most` runs of samples. None crosses a step longer than `max_step`."""
    first = np.union1d(np.arange(0, len(time), -(-len(time) // most)), _gaps(time, max_step))
    return first, np.append(first[1:], len(time)) - 1


def pack(values: np.ndarray, step: float) -> dict[str, Any]:
    """(N,) values to the nearest `step`, at about a byte each. `unpack` in assets/data.js reverses it.

    Neighbours differ little, so their differences, with the sign in the lowest bit, leave three bytes of four near
    zero. Those bytes are grouped and then deflated.
    """
    counts = np.clip(np.rint(values / step), MISSING + 128, -MISSING - 128)
    changes = np.diff(np.where(np.isnan(counts), MISSING, counts).astype("<i4"), prepend=np.int32(0))
    planes = ((changes << 1) ^ (changes >> 31)).view(np.uint8).reshape(-1, 4).T
    deflate = zlib.compressobj(strategy=zlib.Z_RLE)  # noise has no repeats worth a search
    return {"step": step, "bytes": base64.b64encode(deflate.compress(planes.tobytes()) + deflate.flush()).decode()}


def _speed_panel(recording: Recording, motion: Motion | None) -> list[dict[str, Any]]:
    if recording.speed is not None and (read := np.isfinite(recording.speed)).any():
        return _panel("Speed", "km/h", recording.time[read], {"speed": recording.speed[read]}, MAX_FIX_STEP_SECONDS)
    if motion is None or motion.speed is None:
        return []
    return _panel("Estimated speed", "km/h", motion.time, {"speed": motion.speed})


def _panel(
    title: str, unit: str, time: np.ndarray, lines: dict[str, np.ndarray], max_step: float = MAX_STEP_SECONDS
) -> list[dict[str, Any]]:
    """Each line's `values` or, if there are too many, a band: the `values` and `highs` from `time` to `ends`."""
    size, step, least_span = UNITS[unit]
    lines = {name: line for name, line in lines.items() if np.isfinite(line).any()}
    if not lines:
        return []
    panel: dict[str, Any] = {"title": title, "unit": unit, "leastSpan": least_span}
    if len(time) <= MAX_POINTS:
        breaks = _gaps(time, max_step)
        packed = [{"values": pack(np.insert(line / size, breaks, np.nan), step)} for line in lines.values()]
        panel |= {"time": _pack_time(time, breaks)}
    else:
        first, last = runs(time, max_step)
        bands = ((np.fmin.reduceat(line, first), np.fmax.reduceat(line, first)) for line in lines.values())
        packed = [{"values": pack(low / size, step), "highs": pack(high / size, step)} for low, high in bands]
        panel |= {"time": pack(time[first], 0.001), "ends": pack(time[last], 0.001)}
        panel |= {"runSeconds": float(np.median(np.diff(time[first])))}
    return [panel | {"lines": [{"name": name} | line for name, line in zip(lines, packed, strict=True)]}]


def _pack_time(time: np.ndarray, breaks: np.ndarray) -> dict[str, Any]:
    return pack(np.insert(np.asarray(time, np.float64), breaks, time[breaks - 1]), 0.001)


def _gaps(time: np.ndarray, max_step: float) -> np.ndarray:
    return np.flatnonzero(np.diff(time) > max_step) + 1
