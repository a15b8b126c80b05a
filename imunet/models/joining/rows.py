"""The joiner's rows of numbers, and the events and alerts that they stand for."""

from collections.abc import Sequence

import numpy as np

from imunet.models.base import Alert, Event
from imunet.vocabulary import STEP_SECONDS

EVENT_COLUMNS = ("start_step", "end_step", "label", "severity", "confidence", "peak_g", "heading_change_deg")
ALERT_COLUMNS = ("step", "label", "peak_g")
SEVERITIES = ("", "normal", "aggressive")
STEP_WRAP = 2**23  # 19 days. Steps are counted modulo this from call to call, so that float32 holds them exactly.


def edge_seconds(step: float) -> float:
    """When a step begins, in model time."""
    return max(step - 0.5, 0) * STEP_SECONDS


def read_events(rows: np.ndarray, labels: Sequence[str], steps_before: int = 0) -> list[Event]:
    """In order and in model time, from a call that came after `steps_before` steps."""
    laps = steps_before - steps_before % STEP_WRAP
    return sorted(
        Event(
            edge_seconds(laps + start), edge_seconds(laps + end), labels[int(label)], SEVERITIES[int(severity)], *sizes
        )
        for start, end, label, severity, *sizes in rows.tolist()
    )


def read_alerts(rows: np.ndarray, labels: Sequence[str], steps_before: int = 0) -> list[Alert]:
    """As `read_events`."""
    laps = steps_before - steps_before % STEP_WRAP
    return [Alert(max(laps + step, 0) * STEP_SECONDS, labels[int(label)], peak) for step, label, peak in rows.tolist()]
