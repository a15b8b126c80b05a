"""Holds the adaptive window's segments against the labels."""

from typing import NamedTuple

import numpy as np

from imunet.nn.adaptive_window import Spans
from imunet.runs import runs
from imunet.scoring.matching import match_spans
from imunet.train.data.targets import UNLABELLED

NEEDLESS_COST = 0.15  # of a segment that is no event, where a perfect one earns 1; the classifier can reject it
# Past this many for each event they cost little more, or cutting nothing would beat cutting a rare class.
FULLY_CHARGED, SURPLUS_COST = 2.0, 0.02


class Matches(NamedTuple):
    targets: np.ndarray  # (segments,) a class, 0 for no event, or `UNLABELLED`
    overlaps: np.ndarray  # (segments,) intersection over union with its event, or 0


class Truth:
    """One track's `classes` (batch, steps), which are 0 where there is no event and negative where none is known."""

    def __init__(self, classes: np.ndarray) -> None:
        flat = np.pad(classes, ((0, 0), (0, 1)), constant_values=UNLABELLED).ravel()
        self.row_steps = classes.shape[1] + 1
        starts, ends = runs(flat)
        is_event = flat[starts] > 0
        self.starts, self.ends, self.classes = starts[is_event], ends[is_event], flat[starts][is_event]
        self.labelled_before = np.append(0, np.cumsum(flat >= 0))

    def match(self, spans: Spans) -> Matches:
        """An event goes to the one segment that fits it best. The other segments in labelled time are no event."""
        starts, ends = (spans.row * self.row_steps + edge for edge in (spans.start, spans.end))
        pairs = match_spans(np.column_stack([starts, ends]), np.column_stack([self.starts, self.ends]))
        labelled = self.labelled_before[ends] - self.labelled_before[starts] > (ends - starts) / 2
        matches = Matches(np.where(labelled, 0, UNLABELLED), np.zeros(len(starts)))
        matches.targets[pairs.found], matches.overlaps[pairs.found] = self.classes[pairs.true], pairs.overlap
        return matches

    def agreement(self, spans: Spans) -> float:
        """At most 1, for segments that are just the events."""
        targets, overlaps = self.match(spans)
        found, needless = np.array([overlaps.sum(), (targets == 0).sum()]) / max(len(self.classes), 1)
        charged = min(needless, FULLY_CHARGED)
        return float(found - NEEDLESS_COST * charged - SURPLUS_COST * np.log1p(needless - charged))
