"""The one rule by which a found event is a labelled one, for training, comparisons and tests alike."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from imunet.scoring.spans import Span, edges, seconds_before

MIN_OVERLAP = 0.2  # of the union, for an event to match a label


class Pairs(NamedTuple):
    """Found spans and true ones, by their indices. Each field is (pairs,)."""

    found: np.ndarray
    true: np.ndarray
    overlap: np.ndarray  # intersection over union


def overlapping(found: np.ndarray, true: np.ndarray) -> Pairs:
    """Every pair that shares some time, by true span and then by start. Both are (spans, 2), in any order."""
    order = np.argsort(found[:, 0], kind="stable")
    starts, ends = found[order].T
    first = np.searchsorted(np.maximum.accumulate(ends), true[:, 0], "right")
    counts = (np.searchsorted(starts, true[:, 1]) - first).clip(min=0)
    rows = np.arange(len(true)).repeat(counts)
    near = order[np.arange(len(rows)) + (first + counts - counts.cumsum()).repeat(counts)]
    (found_start, found_end), (true_start, true_end) = found[near].T, true[rows].T
    both = np.minimum(found_end, true_end) - np.maximum(found_start, true_start)
    either = np.maximum(found_end, true_end) - np.minimum(found_start, true_start)
    shared = both > 0
    return Pairs(near[shared], rows[shared], both[shared] / either[shared])


def match_spans(found: np.ndarray, true: np.ndarray) -> Pairs:
    """Pair spans one to one, best overlap first, down to `MIN_OVERLAP`. Both are (spans, 2), in any unit and order."""
    pairs = overlapping(found, true)
    best = np.argsort(-pairs.overlap, kind="stable")[: (pairs.overlap >= MIN_OVERLAP).sum()]
    kept, found_taken, true_taken = [], set(), set()
    for pair, index, row in zip(best.tolist(), pairs.found[best].tolist(), pairs.true[best].tolist(), strict=True):
        if index not in found_taken and row not in true_taken:
            kept.append(pair)
            found_taken.add(index)
            true_taken.add(row)
    return Pairs(*(column[kept] for column in pairs))


def match_events(events: Sequence[Span], labels: Sequence[Span]) -> dict[int, int]:
    """`match_spans` within each kind of event. Gives the index of each matched label's event, by the label's index."""
    found_kinds, true_kinds = (np.array([span.label for span in spans], object) for spans in (events, labels))
    found, true, matches = edges(events), edges(labels), dict[int, int]()
    for kind in dict.fromkeys(true_kinds):
        indices, rows = np.flatnonzero(found_kinds == kind), np.flatnonzero(true_kinds == kind)
        pairs = match_spans(found[indices], true[rows])
        matches.update(zip(rows[pairs.true].tolist(), indices[pairs.found].tolist(), strict=True))
    return matches


def mostly_labelled(events: Sequence[Span], labels: Sequence[Span]) -> list[bool]:
    """Whether most of each event lies in labelled time, which makes it false if it matches no label."""
    covered = seconds_before(labels)
    return [covered(event.end) - covered(event.start) > (event.end - event.start) / 2 for event in events]
