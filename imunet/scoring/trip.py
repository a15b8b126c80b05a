"""The trip score: 100 for a drive with no harsh event, and 50 at 20 penalty points an hour."""

from collections import Counter
from typing import Any

import pyarrow as pa

from imunet.vocabulary import UNKNOWN

NOT_DRIVING = ("stationary", UNKNOWN)
ONE_POINT_G = 0.4  # a harsh event costs one point up to this peak, and grows with its square beyond
HALF_SCORE_POINTS_PER_HOUR = 20.0
MIN_DRIVING_SECONDS = 10  # less says nothing about the driver
MIN_HOURS = 0.25  # so that one event does not ruin a two-minute trip


def trip_score(states: pa.Table | None, events: pa.Table | None) -> dict[str, Any] | None:
    """Score a drive from its result tables.

    Returns `score` (0 to 100), `driving_seconds`, `harsh_events`, `harsh_per_hour` (of driving), `harsh_by_label`
    and `points`. Returns `None` when a table is missing, the car hardly moves, or the events have no severity.
    """
    if states is None or events is None:
        return None
    driving = sum(row["end"] - row["start"] for row in states.to_pylist() if row["label"] not in NOT_DRIVING)
    rows = events.to_pylist()
    if driving < MIN_DRIVING_SECONDS or (rows and not any(row["severity"] for row in rows)):
        return None
    harsh = [row for row in rows if row["severity"] == "aggressive"]
    points = sum(_points(row["peak_g"]) for row in harsh)
    hours = driving / 3600
    return {
        "score": round(100 / (1 + points / max(hours, MIN_HOURS) / HALF_SCORE_POINTS_PER_HOUR), 1),
        "driving_seconds": round(driving, 3),
        "harsh_events": len(harsh),
        "harsh_per_hour": round(len(harsh) / hours, 2),
        "harsh_by_label": dict(sorted(Counter(row["label"] for row in harsh).items())),
        "points": round(points, 2),
    }


def _points(peak_g: float | None) -> float:
    return (peak_g / ONE_POINT_G) ** 2 if peak_g is not None and peak_g > ONE_POINT_G else 1.0
