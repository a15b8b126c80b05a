"""Findings against labels: states by frame, events by matching, onset delays, and intervals over recordings.

tallies = [tally(findings, labels, recording.time) for ...]     # one for each recording
summarize(tallies)["state error"].value
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from imunet.io import Label
from imunet.io.recording import MAX_STEP_SECONDS
from imunet.models.base import Event, Findings, State
from imunet.scoring.metrics import Estimate, bootstrap, confusion_scores, macro_scores, ratio
from imunet.vocabulary import NONE, TRACKS, UNKNOWN, track_of

MIN_OVERLAP = 0.2  # of the union, for an event to match a label
TOUCHING_SECONDS = 0.05  # two state labels that are closer than this make a change of state
STATE_FIGURES = ("accuracy", "precision", "recall", "F1", "state error")
EVENT_FIGURES = ("event precision", "event recall", "event F1", "14-class F1")
DELAY_FIGURES = ("change delay, s", "change error, s", "changes found", "onset delay, s", "onset error, s")
WITH_UNITS = ("change delay, s", "change error, s", "onset delay, s", "onset error, s", "false events an hour")

# Sums that add up over recordings. The keys are:
#   ("state", true, predicted)                          seconds
#   ("kind", "hit" | "true" | "predicted", label)       events
#   ("class", "hit" | "true" | "predicted", "LABEL SEVERITY")
#   ("change" | "onset", "all" | "found" | "delay" | "error"), ("events", "seconds")
Tally = dict[tuple[str, ...], float]
Span = Label | State | Event


def tally(findings: Findings, labels: Sequence[Label], time: np.ndarray) -> Tally:
    """Score one recording, whose samples are at `time` (N,). Each label has a track. Unlabelled time is not scored."""
    sums: Tally = defaultdict(float)
    by_track: dict[str, list[Label]] = defaultdict(list)
    for label in sorted(labels):
        by_track[label.track].append(label)
    states = by_track.pop("state", [])
    if findings.states is not None:
        _count_frames(sums, findings.states, states, time)
        _count_changes(sums, findings.states, states)
    if findings.events is not None and by_track:
        tracks = {label.label: label.track for label in labels}
        for track, truths in by_track.items():
            # A class that this recording lacks, and that has no track of its own, could only be on a user's track.
            other = None if track in TRACKS else track
            own = [e for e in findings.events if (tracks.get(e.label) or track_of(e.label) or other) == track]
            _count_events(sums, sorted(own), truths)
        sums["events", "seconds"] = float(np.mean([_covered(truths)(np.inf) for truths in by_track.values()]))
    return dict(sums)


def _edges(spans: Sequence[Span]) -> np.ndarray:
    """Starts and ends: (2, spans)."""
    return np.array([span[:2] for span in spans], np.float64).reshape(-1, 2).T


def _numbers_at(spans: Sequence[Span], names: list[str], times: np.ndarray) -> np.ndarray:
    """The number in `names` of the span at each of the ordered `times`; 0 where there is none."""
    numbers = np.zeros(len(times), np.int64)
    for span, first, last in zip(spans, *np.searchsorted(times, _edges(spans)).tolist(), strict=True):
        numbers[first:last] = names.index(span.label)
    return numbers


def _count_frames(sums: Tally, found: Sequence[State], labels: Sequence[Label], time: np.ndarray) -> None:
    """Each interval between two samples counts by its length, unless it is a gap."""
    seconds = np.diff(time)
    names = list(dict.fromkeys([UNKNOWN, *(label.label for label in labels), *(state.label for state in found)]))
    true, predicted = (_numbers_at(spans, names, time[:-1] + seconds / 2) for spans in (labels, found))
    cells = np.bincount(true * len(names) + predicted, seconds * (seconds <= MAX_STEP_SECONDS) * (true > 0))
    for cell in np.flatnonzero(cells).tolist():
        sums["state", names[cell // len(names)], names[cell % len(names)]] += float(cells[cell])


def _overlapping(spans: Sequence[Span], others: Sequence[Span]) -> list[range]:
    """For each of `others`, the indices of the ordered `spans` that may overlap it."""
    (starts, ends), (begins, stops) = _edges(spans), _edges(others)
    firsts = np.searchsorted(np.maximum.accumulate(ends), begins, "right")
    return [range(first, last) for first, last in np.column_stack([firsts, np.searchsorted(starts, stops)]).tolist()]


def _add_delay(sums: Tally, what: str, seconds: float) -> None:
    for name, value in (("found", 1), ("delay", seconds), ("error", abs(seconds))):
        sums[what, name] += value


def _count_changes(sums: Tally, found: Sequence[State], labels: Sequence[Label]) -> None:
    """A change is found by the first span of the new state that overlaps it, if that began after the old state did."""
    for before, after, near in zip(labels, labels[1:], _overlapping(found, labels[1:]), strict=False):
        if before.label != after.label and after.start - before.end < TOUCHING_SECONDS:
            sums["change", "all"] += 1
            start = next((found[index].start for index in near if found[index].label == after.label), -np.inf)
            if start > before.start:
                _add_delay(sums, "change", start - after.start)


def match_events(events: Sequence[Event], labels: Sequence[Label]) -> dict[int, int]:
    """Pair each label with one event of its kind, best overlap first. Both are in order. Gives indices, by label."""
    pairs = []
    for row, (label, near) in enumerate(zip(labels, _overlapping(events, labels), strict=True)):
        for index in near:
            event = events[index]
            both = min(event.end, label.end) - max(event.start, label.start)
            either = max(event.end, label.end) - min(event.start, label.start)
            if event.label == label.label and both >= MIN_OVERLAP * either > 0:
                pairs.append((-both / either, row, index))
    matches: dict[int, int] = {}
    taken = set()
    for _, row, index in sorted(pairs):
        if row not in matches and index not in taken:
            matches[row] = index
            taken.add(index)
    return matches


def _covered(labels: Sequence[Label]) -> Callable[[float], float]:
    """A function that gives the labelled seconds before a time."""
    starts, ends = _edges(labels)
    ends = np.maximum.accumulate(ends)
    starts = np.maximum(starts, np.append(-np.inf, ends[:-1]))
    totals = np.cumsum(ends - starts)
    times, seconds = (np.column_stack(pair).ravel() for pair in ((starts, ends), (totals - ends + starts, totals)))
    return lambda time: float(np.interp(time, times, seconds))


def _count_events(sums: Tally, events: Sequence[Event], labels: Sequence[Label]) -> None:
    """An event with no match is false if most of it lies in labelled time."""
    truths, covered = [label for label in labels if label.label != NONE], _covered(labels)
    matches = match_events(events, truths)

    def count(outcome: str, span: Label | Event, with_severity: bool) -> None:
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
    for index, event in enumerate(events):
        if index not in matched and covered(event.end) - covered(event.start) > (event.end - event.start) / 2:
            count("predicted", event, True)


def total(tallies: Iterable[Tally]) -> Tally:
    """The sum of some tallies, such as those of one driver."""
    sums: Any = Counter()
    for one in tallies:
        sums.update(one)
    return dict(sums)


def state_confusion(sums: Tally) -> tuple[np.ndarray, list[str]]:
    """Seconds (true, predicted), and the states' names. Those that are never true come last."""
    keys = sorted(key for key in sums if key[0] == "state")
    names = list(dict.fromkeys([*(key[1] for key in keys), *(key[2] for key in keys)]))
    matrix = [[sums.get(("state", true, predicted), 0.0) for predicted in names] for true in names]
    return np.array(matrix).reshape(len(names), len(names)), names


def event_counts(sums: Tally, level: str) -> tuple[np.ndarray, list[str]]:
    """Hits, true events and predicted events (3, classes), and the names, for each `kind` or each `class`."""
    names = sorted({key[2] for key in sums if key[0] == level})
    counts = [[sums.get((level, outcome, name), 0.0) for name in names] for outcome in ("hit", "true", "predicted")]
    return np.array(counts), names


def figures(sums: Tally) -> dict[str, Any]:
    """Every figure of a tally. NaN where it has nothing to go by."""
    states = confusion_scores(state_confusion(sums)[0])
    hits, true, predicted = event_counts(sums, "kind")[0].sum(1)

    def mean(what: str, above: str, below: str = "found") -> np.ndarray:
        return ratio(sums.get((what, above), 0), sums.get((what, below), 0))

    return states | {
        "state error": 1 - states["accuracy"],
        "event precision": ratio(hits, predicted),
        "event recall": ratio(hits, true),
        "event F1": ratio(2 * hits, true + predicted),
        "14-class F1": macro_scores(*event_counts(sums, "class")[0])["F1"],
        "false events an hour": ratio(3600 * (predicted - hits), sums.get(("events", "seconds"), 0)),
        "change delay, s": mean("change", "delay"),
        "change error, s": mean("change", "error"),
        "changes found": mean("change", "found", "all"),
        "onset delay, s": mean("onset", "delay"),
        "onset error, s": mean("onset", "error"),
    }


def _estimates(models: Sequence[Sequence[Tally]], statistic: Callable[..., Mapping[str, Any]]) -> dict[str, Estimate]:
    """Bootstrap a `statistic` of each model's total, drawing the same recordings for all of them."""
    keys = sorted({key for tallies in models for one in tallies for key in one})
    counts = np.array([[[one.get(key, 0.0) for key in keys] for one in tallies] for tallies in models]).swapaxes(0, 1)
    found = bootstrap(counts, lambda sums: statistic(*(dict(zip(keys, row, strict=True)) for row in sums.tolist())))
    return {name: estimate for name, estimate in found.items() if np.isfinite(estimate.value)}


def summarize(tallies: Sequence[Tally]) -> dict[str, Estimate]:
    """The `figures` that these recordings give, with intervals by a bootstrap over them."""
    return _estimates([tallies], figures)


def error_ratios(tallies: Sequence[Tally], others: Sequence[Tally]) -> dict[str, Estimate]:
    """One model's errors over another's on the same recordings: `state error`, and 1 - F1 for events."""

    def ratios(first: Tally, second: Tally) -> dict[str, Any]:
        ours, theirs = figures(first), figures(second)
        missing = {f"1 - {name}": ratio(1 - ours[name], 1 - theirs[name]) for name in ("event F1", "14-class F1")}
        return {"state error": ratio(ours["state error"], theirs["state error"])} | missing

    return _estimates([tallies, others], ratios)
