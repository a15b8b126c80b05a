"""A log's signals, thinned and packed for the report page."""

import base64
import zlib
from typing import Any

import numpy as np

from imunet.io.recording import GRAVITY, MAX_STEP_SECONDS, Recording
from imunet.io.results.result import Motion

MAX_POINTS = 360_000  # a line: two hours at 50 Hz keep every sample
MAX_FIXES = 40_000
MAX_FIX_STEP_SECONDS = 10.0  # speed and position arrive slowly, so only a longer wait breaks their lines
METRES_PER_DEGREE = 111_195.0
MISSING = -(2**31)
# Unit shown: its size in SI units, the resolution kept, and the least that a panel's height spans.
UNITS = {"g": (GRAVITY, 0.002, 0.2), "°/s": (np.pi / 180, 0.05, 6.0), "km/h": (1 / 3.6, 0.1, 20.0)}


def panels(recording: Recording, motion: Motion | None) -> list[dict[str, Any]]:
    """The chart's panels, from the top. Lines with no value at all are left out."""
    found = []
    if recording.speed is not None:
        read = np.isfinite(recording.speed)
        found += _panel("Speed", "km/h", recording.time[read], {"speed": recording.speed[read]}, MAX_FIX_STEP_SECONDS)
    if motion is not None:
        acceleration = {"forward": motion.forward, "left": motion.left}
        found += _panel("Filtered acceleration", "g", motion.time, acceleration, np.inf)
        found += _panel("Filtered yaw rate", "°/s", motion.time, {"left": motion.yaw_rate}, np.inf)
    for title, unit, axes in (("Raw accelerometer", "g", recording.accel), ("Raw gyroscope", "°/s", recording.gyro)):
        if axes is not None:
            found += _panel(title, unit, recording.time, dict(zip("xyz", axes.T, strict=True)), MAX_STEP_SECONDS)
    return found


def track(recording: Recording) -> dict[str, Any] | None:
    """The log's positions as metres east and north of the first, or `None` without two of them."""
    if recording.positions is None or len(recording.positions) < 2:
        return None
    time, latitude, longitude = recording.positions.T
    east = np.unwrap(longitude, period=360) * np.cos(np.radians(latitude.mean()))
    gaps = _gaps(time, MAX_FIX_STEP_SECONDS)
    kept = np.union1d(np.linspace(0, len(time) - 1, min(len(time), MAX_FIXES)).astype(int), [*gaps, *(gaps - 1)])
    kept, breaks = kept.astype(int), np.searchsorted(kept, gaps)

    def metres(degrees: np.ndarray) -> dict[str, Any]:
        return pack(np.insert((degrees[kept] - degrees[0]) * METRES_PER_DEGREE, breaks, np.nan), 0.1)

    return {"time": _pack_time(time[kept], breaks), "east": metres(east), "north": metres(latitude)}


def thin(
    time: np.ndarray, lines: list[np.ndarray], max_step: float, max_points: int = MAX_POINTS
) -> tuple[np.ndarray, list[np.ndarray], np.ndarray]:
    """About `max_points` of each (N,) line at most, which keep every peak.

    Each run of samples becomes its lowest and its highest value, and no run crosses a step longer than `max_step`.
    Returns the times, the lines, and the indices of the points that follow such a step.
    """
    gaps = _gaps(time, max_step)
    if len(time) <= max_points:
        return time, lines, gaps
    first = np.union1d(np.arange(0, len(time), -(-2 * len(time) // max_points)), gaps)
    last = np.append(first[1:], len(time)) - 1

    def extremes(line: np.ndarray) -> np.ndarray:
        low, high = np.fmin.reduceat(line, first), np.fmax.reduceat(line, first)
        falling = line[last] < line[first]
        return np.column_stack([np.where(falling, high, low), np.where(falling, low, high)]).ravel()

    times = np.column_stack([time[first], time[last]]).ravel()
    return times, [extremes(line) for line in lines], 2 * np.searchsorted(first, gaps)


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


def _panel(
    title: str, unit: str, time: np.ndarray, lines: dict[str, np.ndarray], max_step: float
) -> list[dict[str, Any]]:
    lines = {name: line for name, line in lines.items() if np.isfinite(line).any()}
    if not lines:
        return []
    size, step, least_span = UNITS[unit]
    time, thinned, breaks = thin(time, list(lines.values()), max_step)
    packed = [
        {"name": name, "values": pack(np.insert(line / size, breaks, np.nan), step)}
        for name, line in zip(lines, thinned, strict=True)
    ]
    return [{"title": title, "unit": unit, "leastSpan": least_span, "time": _pack_time(time, breaks), "lines": packed}]


def _pack_time(time: np.ndarray, breaks: np.ndarray) -> dict[str, Any]:
    return pack(np.insert(np.asarray(time, np.float64), breaks, time[breaks - 1]), 0.001)


def _gaps(time: np.ndarray, max_step: float) -> np.ndarray:
    return np.flatnonzero(np.diff(time) > max_step) + 1
