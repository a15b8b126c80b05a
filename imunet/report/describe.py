"""A model's findings to a result: events get a time and a place, and the log gets its summary."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import numpy as np

from imunet.io.recording import MAX_STEP_SECONDS, Recording
from imunet.io.results.result import EVENT_COLUMNS, STATE_COLUMNS, Motion, Result, Row, rows_of
from imunet.io.results.route import Route
from imunet.io.trips.split import CUT_SHORT
from imunet.scoring.travel import Travel, speed_at, trip_rows
from imunet.scoring.trip import MIN_DRIVING_SECONDS, assess
from imunet.vocabulary import UNKNOWN, mount_letters

if TYPE_CHECKING:
    from imunet.models.base import Findings

_PLACE_COLUMNS = ("clock", "latitude", "longitude", "speed")


def make_result(
    recording: Recording, findings: "Findings", mount: str, classes: Collection[str] | None, settings: dict[str, Any]
) -> Result:
    """`classes` are the events that the model can find, if known. `settings` go into the summary as they are."""
    route, motion = Route.through(recording.positions), findings.motion
    states = None if findings.states is None else rows_of(_columns(findings.states, STATE_COLUMNS))
    events = None if findings.events is None else _placed(findings.events, recording, motion, route)
    travel = Travel.of(recording, states, motion, route)
    cut_short = bool(recording.source.get("cut_short")) or any(CUT_SHORT in note for note in recording.notes)
    by_start = sorted(events or (), key=lambda event: event["start"])
    starts = [event["start"] for event in by_start]

    def figures(own: list[Row] | None, start: float, end: float, cut_short: bool) -> dict[str, Any]:
        found = None if events is None else by_start[bisect_left(starts, start) : bisect_left(starts, end)]
        km, source = travel.distance(start, end)
        forward_share = findings.known_share if motion is None else travel.forward_share(start, end)
        counts = dict(Counter(event["label"] for event in found or ()))
        facts = {"distance_km": km, "distance_source": source, "counts": counts}
        return facts | assess(own, found, classes, forward_share, km, cut_short)

    trips, spans = [], [(states or [])[rows] for rows in trip_rows(states or [])]
    for number, own in enumerate(spans):
        is_last = number == len(spans) - 1
        start, end = own[0]["start"], own[-1]["end"]
        # Pulling away may begin a moment before the first state of driving.
        reach = (spans[number - 1][-1]["end"] + start) / 2 if number else 0.0
        until = np.inf if is_last else (end + spans[number + 1][0]["start"]) / 2
        trip = figures(own, reach, until, cut_short and is_last)
        if trip["driving_seconds"] >= MIN_DRIVING_SECONDS:
            trips.append({"start": start, "end": end, "clock": clock_time(recording, start)} | trip)
    summary = _describe(recording, findings, states or [], mount) | settings | {"cut_short": cut_short}
    summary |= {"classes": None if classes is None else list(classes)}
    return Result(states, events, summary | figures(states, 0, np.inf, cut_short) | {"trips": trips}, motion, route)


def clock_time(recording: Recording, seconds: float) -> str | None:
    """ISO 8601, with a zone if the log has one."""
    if recording.start is None:
        return None
    return (recording.start + timedelta(seconds=seconds + 0.0005)).isoformat(timespec="milliseconds")


def _columns(spans: Sequence[Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: [getattr(span, name) for span in spans] for name in names}


def _placed(events: Sequence[Any], recording: Recording, motion: Motion | None, route: Route | None) -> list[Row]:
    columns = _columns(events, (name for name in EVENT_COLUMNS if name not in _PLACE_COLUMNS))
    time = np.array(columns["start"], np.float64)
    latitude, longitude = np.full((2, len(time)), np.nan) if route is None else route.at(time).T
    clocks = [clock_time(recording, seconds) for seconds in columns["start"]]
    places = clocks, latitude, longitude, speed_at(time, recording, motion, route)
    return rows_of(columns | dict(zip(_PLACE_COLUMNS, places, strict=True)))


def _seconds_by(column: str, states: Iterable[Row]) -> dict[str, float]:
    totals: dict[str, float] = {}
    for state in states:
        totals[state[column]] = totals.get(state[column], 0) + state["end"] - state["start"]
    return {name: round(total, 3) for name, total in totals.items() if name}


def _describe(recording: Recording, findings: "Findings", states: list[Row], mount: str) -> dict[str, Any]:
    steps = np.diff(recording.time)
    gaps = steps[steps > MAX_STEP_SECONDS]
    seconds = float(recording.time[-1])
    unknown_seconds = _seconds_by("reason", (state for state in states if state["label"] == UNKNOWN))
    notes = list(recording.notes)
    if findings.motion is not None and findings.known_share < 0.995:
        why = "Earth axes have no forward direction" if mount == "earth" else "Forward is found from turns or speed"
        notes.append(f"{why}: accelerate and brake are not reported for {1 - findings.known_share:.0%} of the log.")
    if unknown_seconds.get("handled") and mount not in ("auto", "earth"):
        notes.append(f"The device was handled, so the mount {mount} counted only until then.")
    found = findings.mount
    return {
        "log": recording.name,
        "start": clock_time(recording, 0),
        "seconds": seconds,
        "source": recording.source,
        "notes": notes,
        "quality": {
            "rate_hz": round((len(steps) - len(gaps)) / max(seconds - float(gaps.sum()), 1e-9), 2),
            "samples": len(recording.time),
            "gaps": len(gaps),
            "gap_seconds": round(float(gaps.sum()), 3),
            "handled_seconds": round(unknown_seconds.get("handled", 0.0), 1),
        },
        "mount": {
            "setting": mount,
            "known": found is not None,
            "known_share": round(findings.known_share, 3),
            "letters": None if found is None else mount_letters(found),
            "matrix": None if found is None else found.astype(float).round(4).tolist(),
        },
        "state_seconds": _seconds_by("label", states),
        "unknown_seconds": unknown_seconds,
    }
