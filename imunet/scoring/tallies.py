"""One recording's findings against its labels, as sums: states by frame, events by matching, and delays."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any, Protocol

import numpy as np

from imunet.io import Label
from imunet.io.recording import MAX_STEP_SECONDS
from imunet.scoring.matching import match_events, mostly_labelled, overlapping
from imunet.scoring.spans import GradedSpan, Span, edges, seconds_before
from imunet.vocabulary import NONE, TRACKS, UNKNOWN, track_of

TOUCHING_SECONDS = 0.05  # two state labels that are closer than this make a change of state

# Sums that add up over recordings. The keys are:
#   ("state", true, predicted)                          seconds
#   ("kind", "hit" | "true" | "predicted", label)       events
#   ("class", "hit" | "true" | "predicted", "LABEL SEVERITY")
#   ("change" | "onset", "all" | "found" | "delay" | "error"), ("events", "seconds")
Tally = dict[tuple[str, ...], float]


class Found(Protocol):
    """What a model found, such as its `Findings`. `None` where it has no such table."""

    @property
    def states(self) -> Sequence[Span] | None: ...
    @property
    def events(self) -> Sequence[GradedSpan] | None: ...


def tally(findings: Found, labels: Sequence[Label], time: np.ndarray) -> Tally:
    """Score one recording, whose samples are at `time` (N,), in seconds. Unlabelled time is not scored."""
    sums: Tally = defaultdict(float)
    by_track = _by_track(labels)
    states = by_track.pop("state", [])
    if findings.states is not None:
        _count_frames(sums, findings.states, states, time)
        _count_changes(sums, findings.states, states)
    if findings.events is not None and by_track:
        tracks = {label.label: track for track, truths in by_track.items() for label in truths}
        for track, truths in by_track.items():
            # A class that this recording lacks, and that has no track of its own, could only be on a user's track.
            other = None if track in TRACKS else track
            own = [e for e in findings.events if tracks.get(e.label, track_of(e.label) or other) == track]
            _count_events(sums, own, truths)
        sums["events", "seconds"] = float(np.mean([seconds_before(truths)(np.inf) for truths in by_track.values()]))
    return dict(sums)


def total(tallies: Iterable[Tally]) -> Tally:
    """The sum of some tallies, such as those of one driver."""
    sums: Any = Counter()
    for one in tallies:
        sums.update(one)
    return dict(sums)


def _by_track(labels: Sequence[Label]) -> dict[str, list[Label]]:
    """In order of time. Where a label names no track, a built-in class is on its own, and `none` is on all."""
    known = sorted(label for label in labels if label.label != UNKNOWN)
    everywhere = [label for label in known if label.label == NONE and not label.track]
    by_track: dict[str, list[Label]] = defaultdict(list)
    for label in known:
        if label.track or label.label != NONE:
            by_track[label.track or track_of(label.label) or ""].append(label)
    if everywhere:
        for track in (by_track.keys() - {"state"}) or TRACKS:
            by_track[track] = sorted(by_track[track] + everywhere)
    return by_track


def _numbers_at(spans: Sequence[Span], names: list[str], times: np.ndarray) -> np.ndarray:
    """The number in `names` of the span at each of the ordered `times`; 0 where there is none."""
    numbers = np.zeros(len(times), np.int64)
    for span, first, last in zip(spans, *np.searchsorted(times, edges(spans).T).tolist(), strict=True):
        numbers[first:last] = names.index(span.label)
    return numbers


def _count_frames(sums: Tally, found: Sequence[Span], labels: Sequence[Label], time: np.ndarray) -> None:
    """Each interval between two samples counts by its length, unless it is a gap."""
    seconds = np.diff(time)
    names = list(dict.fromkeys([UNKNOWN, *(label.label for label in labels), *(state.label for state in found)]))
    true, predicted = (_numbers_at(spans, names, time[:-1] + seconds / 2) for spans in (labels, found))
    cells = np.bincount(true * len(names) + predicted, seconds * (seconds <= MAX_STEP_SECONDS) * (true > 0))
    for cell in np.flatnonzero(cells).tolist():
        sums["state", names[cell // len(names)], names[cell % len(names)]] += float(cells[cell])


def _add_delay(sums: Tally, what: str, seconds: float) -> None:
    for name, value in (("found", 1), ("delay", seconds), ("error", abs(seconds))):
        sums[what, name] += value


def _count_changes(sums: Tally, found: Sequence[Span], labels: Sequence[Label]) -> None:
    """A change is found by the first span of the new state that overlaps it, if that began after the old state did."""
    pairs, starts = overlapping(edges(found), edges(labels)), dict[int, float]()
    for index, row in zip(pairs.found.tolist(), pairs.true.tolist(), strict=True):
        if found[index].label == labels[row].label:
            starts.setdefault(row, found[index].start)
    for row, (before, after) in enumerate(pairwise(labels), 1):
        if before.label != after.label and after.start - before.end < TOUCHING_SECONDS:
            sums["change", "all"] += 1
            if starts.get(row, -np.inf) > before.start:
                _add_delay(sums, "change", starts[row] - after.start)


def _count_events(sums: Tally, events: Sequence[GradedSpan], labels: Sequence[Label]) -> None:
    """An event with no match is false if most of it lies in labelled time."""
    truths = [label for label in labels if label.label != NONE]
    matches = match_events(events, truths)

    def count(outcome: str, span: GradedSpan, with_severity: bool) -> None:
        sums["kind", outcome, span.label] += 1
        if with_severity:
            sums["class", outcome, f"{span.label} {span.severity}"] += 1

    for row, truth in enumerate(truths):
        count("true", truth, bool(truth.severity))
        if row in matches:
            event = events[matches[row]]
            count("predicted", event, bool(truth.severity))
            count("hit", event, bool(truth.severity) and event.severity == truth.severity)
            _add_delay(sums, "onset", event.start - truth.start)
    matched = set(matches.values())
    for index, (event, judged) in enumerate(zip(events, mostly_labelled(events, labels), strict=True)):
        if judged and index not in matched:
            count("predicted", event, True)
