"""Reads off the labels whether each of a user's own classes is brief, and in which direction its size shows."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from imunet.io import Label, Recording
from imunet.train.data.examples import LabelledLog
from imunet.train.data.targets import SHORTEST_EVENT, widened
from imunet.vocabulary import GRAVITY

ENOUGH_EVENTS, MOST_EVENTS_IN_A_LOG = 20, 10  # of a class, to judge its size by
AROUND_SECONDS = 4.0  # on each side of an event: what it stands out from
LEVEL_SECONDS = 0.4  # over which a horizontal push is averaged


def own_class_traits(logs: Sequence[LabelledLog], names: Collection[str]) -> dict[str, dict[str, Any]]:
    """The config's `own_classes` for `names`. It reads only as many logs as it takes."""
    seconds, rises = defaultdict(list), defaultdict[str, list[np.ndarray]](list)
    for log in logs if names else ():
        labels = defaultdict(list)
        for label in (label for label in log.labels if label.label in names):
            labels[label.label].append(label)
            seconds[label.label].append(label.end - label.start)
        if wanted := [name for name in labels if len(rises[name]) < ENOUGH_EVENTS]:
            recording = log.load().recording
            for name in wanted:
                rises[name] += [_rise(recording, label) for label in labels[name][:MOST_EVENTS_IN_A_LOG]]
    traits = {}
    for name in filter(seconds.__contains__, names):
        horizontal, vertical = np.median(rises[name], 0)
        brief = bool(np.median(seconds[name]) < SHORTEST_EVENT)
        traits[name] = {"size": "vertical" if vertical > horizontal else "horizontal", "brief": brief}
    return traits


def _rise(recording: Recording, label: Label) -> np.ndarray:
    """(2,) m/s² by which the peak within a label passes the usual peak around it: horizontally, and vertically."""
    start, end, *_ = widened(label, SHORTEST_EVENT)
    reach = max(AROUND_SECONDS, end - start)
    rows = slice(*np.searchsorted(recording.time, [start - reach, end + reach]))
    time, accel = recording.time[rows], recording.accel[rows].astype(np.float64)
    piece = np.floor((time - start) / (end - start)).astype(int)  # 0 is the label; the others are as long
    if not (piece == 0).any() or (piece == 0).all():
        return np.zeros(2)
    usual = np.median(accel[piece != 0], 0)
    up = usual / max(np.linalg.norm(usual), GRAVITY / 10)
    vertical = (accel - usual) @ up
    sums = np.cumsum(np.vstack([np.zeros(3), accel - usual - np.outer(vertical, up)]), 0)
    first, last = np.searchsorted(time, time - LEVEL_SECONDS / 2), np.searchsorted(time, time + LEVEL_SECONDS / 2)
    sizes = np.column_stack([np.linalg.norm(sums[last] - sums[first], axis=1) / (last - first), np.abs(vertical)])
    around = [sizes[piece == other].max(0) for other in np.unique(piece) if other]
    return sizes[piece == 0].max(0) - np.median(around, 0)
