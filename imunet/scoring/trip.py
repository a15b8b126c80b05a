"""The trip score: 100 for a drive with no harsh event, and 50 at 20 penalty points an hour."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from imunet.io.results.result import Row
from imunet.scoring.travel import NOT_DRIVING, unmeasured_seconds
from imunet.vocabulary import AGGRESSIVE_G, TRACKS

ONE_POINT_G = 0.4  # a harsh event costs one point up to this peak, and grows with its square beyond
HALF_SCORE_POINTS_PER_HOUR = 20.0
MIN_DRIVING_SECONDS = 10  # less says nothing about the driver
MIN_HOURS = 0.25  # so that one event does not ruin a two-minute trip
MIN_KM = 0.1
MIN_MEASURED_SHARE = 0.5
PEDALS = TRACKS["longitudinal"]
NO_FORWARD = "forward is not known for most of the drive"


def kind_of(label: str) -> str | None:
    """The kind of limit that grades a built-in event, such as `turn` for `u_turn`."""
    is_built_in = any(label in labels for labels in TRACKS.values())
    return next((kind for kind in AGGRESSIVE_G if is_built_in and label.endswith(kind)), None)


def assess(
    states: Sequence[Row] | None,
    events: Sequence[Row] | None,
    classes: Collection[str] | None = None,
    forward_share: float = 1.0,
    km: float | None = None,
    cut_short: bool = False,
) -> dict[str, Any]:
    """A summary's `driving_seconds`, `harsh`, `trip_score` and `no_score`. What was not measured is `None`.

    Args:
        classes: the events that the model can find, if known.
        forward_share: of the driving time, that in which accelerating and braking could be told.
        cut_short: the file ends early, so the rest of the trip is missing.
    """
    driving = sum(row["end"] - row["start"] for row in states or () if row["label"] not in NOT_DRIVING)
    kinds = set(AGGRESSIVE_G) if classes is None else set(filter(None, map(kind_of, classes)))
    if events is None or (events and not any(row["severity"] for row in events)):
        kinds = set()
    harsh = [row for row in events or () if row["severity"] == "aggressive"]
    is_driven = states is None or driving >= MIN_DRIVING_SECONDS
    blind = kinds & set(PEDALS) if forward_share < MIN_MEASURED_SHARE else set()
    is_seen = is_driven and driving >= MIN_MEASURED_SHARE * (driving + unmeasured_seconds(states or ()))
    measured = kinds - blind if is_seen else set()
    is_whole = bool(measured) and not blind

    found = Counter(kind_of(row["label"]) for row in harsh)
    figures: dict[str, Any] = {
        "events": len(harsh) if is_whole else None,
        "per_hour": round(len(harsh) * 3600 / driving, 2) if is_whole and driving else None,
        "per_100km": round(len(harsh) * 100 / km, 2) if is_whole and km and km >= MIN_KM else None,
        "by_kind": {kind: found[kind] if found[kind] or kind in measured else None for kind in AGGRESSIVE_G},
    }
    faults = {
        "the model finds no states": states is None,
        "the model grades no events": not kinds,
        "no driving was found": not is_driven,
        "most of the drive could not be judged": not is_seen,
        NO_FORWARD: bool(blind),
        "the file is cut short": cut_short,
    }
    why = next((fault for fault, holds in faults.items() if holds), None)
    return {
        "driving_seconds": None if states is None else round(driving, 3),
        "harsh": figures,
        "trip_score": None if why else _score(harsh, driving, forward_share, figures),
        "no_score": why,
    }


def _score(harsh: list[Row], driving: float, forward_share: float, figures: dict[str, Any]) -> dict[str, Any]:
    """The pedals are judged on the time in which they could be seen."""
    pedal_share = min(1.0, max(driving * forward_share, MIN_HOURS * 3600) / max(driving, MIN_HOURS * 3600))
    points = sum(_points(row["peak_g"]) / (pedal_share if row["label"] in PEDALS else 1) for row in harsh)
    return {
        "score": round(100 / (1 + points / max(driving / 3600, MIN_HOURS) / HALF_SCORE_POINTS_PER_HOUR), 1),
        "driving_seconds": round(driving, 3),
        "harsh_events": figures["events"],
        "harsh_per_hour": figures["per_hour"],
        "harsh_per_100km": figures["per_100km"],
        "harsh_by_label": dict(sorted(Counter(row["label"] for row in harsh).items())),
        "points": round(points, 2),
    }


def _points(peak_g: float | None) -> float:
    return (peak_g / ONE_POINT_G) ** 2 if peak_g is not None and peak_g > ONE_POINT_G else 1.0
