"""A result's summary in words, for the terminal and the pages alike."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

DIRECTIONS = {"f": "forward", "b": "back", "l": "left", "r": "right", "u": "up", "d": "down"}
LEFT_RIGHT = {
    "logger": "by the logger's known signs",
    "positions": "borne out by the positions",
    "mount": "borne out by the declared mount",
    "option": "as --negate says",
}
REASONS = {"gap": "no samples", "handled": "device handled", "no_vehicle": "in no vehicle", "sensor": "sensor fault"}


def duration(seconds: float) -> str:
    """Such as `42 s`, `3 min 05 s` or `2 h 07 min`."""
    if seconds < 9.95:
        return f"{round(seconds, 1):g} s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes} min {rest:02} s" if minutes else f"{rest} s"
    return "{} h {:02} min".format(*divmod(round(seconds / 60), 60))


def counted(number: int, noun: str) -> str:
    """Such as `1 gap` or `3 gaps`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def mount_in_words(mount: dict[str, Any] | None) -> str:
    """Where the sensor points, or what is lost because that is not known."""
    if not mount:
        return "not used by this model"
    if mount["setting"] == "earth":
        return "earth axes, which have no fixed forward, so accelerating and braking are not reported"
    if not mount["known"] or not mount["letters"]:
        return "forward not found, so accelerating and braking are not reported; that takes a turn, speed or --mount"
    axes = ", ".join(f"{axis} {DIRECTIONS[letter]}" for axis, letter in zip("xyz", mount["letters"], strict=True))
    text = f"{mount['letters']} ({axes}), {'found from the drive' if mount['setting'] == 'auto' else 'as declared'}"
    return text if mount["known_share"] > 0.99 else f"{text}, known for {mount['known_share']:.0%} of the log"


def source_in_words(source: Mapping[str, Any]) -> list[tuple[str, str]]:
    """A title and a line for the format, the clock and each sensor, such as `gx, gy, gz [rad/s] at 50 Hz`."""
    lines = [("format", source["format"])] if "format" in source else []
    if time := source.get("time"):
        lines.append(("time", f"{time['column'] or 'no column'} [{time['unit']}]"))
    sensors = source.get("sensors", {})
    several_tables = len({sensor["table"] for sensor in sensors.values()}) > 1
    for role, sensor in sensors.items():
        table = f"{sensor['table']}: " if several_tables else ""
        rate = f" at {sensor['rate_hz']:.4g} Hz" if sensor["rate_hz"] else ""
        lines.append((role, f"{table}{', '.join(sensor['columns'])} [{sensor['unit']}]{rate}"))
    return lines


def quality_in_words(quality: dict[str, Any]) -> str:
    """The rate, and the time lost to gaps and handling."""
    parts = [f"{quality['rate_hz']:.0f} Hz"]
    if quality["gaps"]:
        parts.append(f"{counted(quality['gaps'], 'gap')} ({duration(quality['gap_seconds'])})")
    if quality["handled_seconds"]:
        parts.append(f"device handled for {duration(quality['handled_seconds'])}")
    return ", ".join(parts)


def clock_in_words(clock: str | None) -> str:
    """Such as `2024-05-01 14:03:07 UTC`, from ISO 8601."""
    return f"{datetime.fromisoformat(clock):%Y-%m-%d %H:%M:%S %Z}".strip() if clock else ""


def distance_in_words(trip: Mapping[str, Any]) -> str:
    """Such as `12.4 km`, or `about 12.4 km` for an estimate."""
    if trip.get("distance_km") is None:
        return ""
    return f"{'about ' * (trip['distance_source'] == 'estimate')}{trip['distance_km']:,.1f} km"


def unknown_in_words(seconds: Mapping[str, float]) -> str:
    """Why time is unknown, such as `in no vehicle 4 min 10 s, no samples 3 s`."""
    longest = sorted(seconds, key=seconds.__getitem__, reverse=True)
    return ", ".join(f"{REASONS.get(reason, reason)} {duration(seconds[reason])}" for reason in longest)


def kept_in_words(kept: Sequence[Path]) -> str:
    """Says which of a log's results were not replaced, since they may hold edits."""
    if not kept:
        return ""
    places = kept if len(kept) == 1 else sorted({path.parent for path in kept})
    return f"kept, with any edits of yours: {', '.join(map(str, places))}"
