"""Labelled spans become a class and a phase for each 0.2 s step."""

from collections.abc import Sequence

import numpy as np

from imunet.io import Label
from imunet.models.feed import Clock
from imunet.models.joining import MIN_EVENT_STEPS
from imunet.nn.frontend.framing import STEP_SECONDS

UNLABELLED = -1
MAX_ENTRY_STEPS, MAX_EXIT_STEPS = 12, 6
SHORTEST_EVENT = (MIN_EVENT_STEPS + 2) * STEP_SECONDS  # recognition drops much shorter ones


def label_steps(labels: Sequence[Label], clock: Clock) -> list[slice]:
    """The steps whose centres lie in each label."""
    times = clock.model_time(np.array([label[:2] for label in labels]).reshape(-1, 2))
    return [slice(*edges) for edges in np.ceil(times.clip(0) / STEP_SECONDS - 1e-6).astype(int).tolist()]


def step_classes(
    labels: Sequence[Label], steps: Sequence[slice], names: Sequence[str], yaw_rate: np.ndarray, fill: int
) -> np.ndarray:
    """(len(yaw_rate),) indices into `names`. A U-turn is a turn to the side that `yaw_rate` shows."""
    classes = np.full(len(yaw_rate), fill, np.int16)
    # Background first, so that an event wins where the two overlap.
    for label, rows in sorted(zip(labels, steps, strict=True), key=lambda pair: pair[0].label != names[0]):
        name = label.label
        if name == "u_turn" and name not in names:
            name = "left_turn" if yaw_rate[rows].sum() > 0 else "right_turn"
        classes[rows] = names.index(name) if name in names else UNLABELLED
    return classes


def positions(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """For runs that tile a log: 0 in the entry of a step's run, 1 in its core and 2 in its exit."""
    lengths = ends - starts
    since = np.arange(lengths.sum()) - starts.repeat(lengths)
    entry = np.clip(np.round(0.4 * lengths), 1, MAX_ENTRY_STEPS).repeat(lengths)
    exit_from = (lengths - np.clip(np.round(0.25 * lengths), 1, MAX_EXIT_STEPS)).repeat(lengths)
    return (since >= entry).astype(np.int8) + (since >= exit_from)


def widened(label: Label, seconds: float) -> Label:
    """The label, made at least this long about its middle."""
    margin = max(seconds - (label.end - label.start), 0) / 2
    return label._replace(start=label.start - margin, end=label.end + margin)
