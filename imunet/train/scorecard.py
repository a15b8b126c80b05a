"""Whole states and events on whole drives: the figures that `fit`, `validate` and `test` give."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from statistics import geometric_mean
from typing import Any

from rich.cells import cell_len

from imunet.io import Label
from imunet.models.base import Findings, Model
from imunet.report.wording import counted
from imunet.scoring.figures import event_counts, figures, state_confusion
from imunet.scoring.tallies import Tally, tally, total
from imunet.train.data.examples import DriveSource, Example
from imunet.train.data.targets import SHORTEST_EVENT, widened
from imunet.train.ranks import gathered, own_share
from imunet.vocabulary import NONE, aggressive_limits

STATE_ERROR, EVENT_F1 = "state_error", "event_f1"
# Added to each error before two are compared, so that a step or an event more does not count as many times worse.
STATE_ERROR_FLOOR, EVENT_ERROR_FLOOR = 0.002, 0.02
TOLERATED_RATIO = 1.02
_TITLES = {STATE_ERROR: "State error", "state_f1": "State F1", EVENT_F1: "Event F1"}


@dataclass(frozen=True)
class Scorecard:
    """One model on some drives. `sums` has a tally for `offline` and one for `causal` recognition."""

    sums: dict[str, Tally]
    drives: int
    seconds: float

    def __add__(self, other: "Scorecard") -> "Scorecard":
        sums = {mode: total([own, other.sums[mode]]) for mode, own in self.sums.items()}
        return Scorecard(sums, self.drives + other.drives, self.seconds + other.seconds)

    @cached_property
    def modes(self) -> dict[str, dict[str, float]]:
        """Each mode's figures, by name."""
        return {mode: _figures(sums) for mode, sums in self.sums.items()}

    def flat(self, prefix: str) -> dict[str, float]:
        """Names for a logger, such as `val/offline/event_f1/brake`."""
        return {f"{prefix}/{mode}/{name}": value for mode, part in self.modes.items() for name, value in part.items()}

    def is_worse_than(self, other: "Scorecard", slack: float = 0.0) -> bool:
        """In the mode that recognition uses by default, or over both modes.

        The measure is the geometric mean of the ratios of state error and of 1 - event F1. `slack` forgives that many
        events, and that many seconds of states.
        """
        ratios = [
            [ours / theirs for ours, theirs in zip(self._errors(mode, slack), other._errors(mode), strict=True)]
            for mode in self.sums
        ]
        return any(part and geometric_mean(part) > TOLERATED_RATIO for part in (ratios[0], [*chain(*ratios)]))

    def worse_figures(self, other: "Scorecard") -> list[str]:
        """Those of state error and event F1 in which another is better."""
        signs = {STATE_ERROR: 1, EVENT_F1: -1}
        return [
            f"{mode} {_TITLES[name][0].lower()}{_TITLES[name][1:]}"
            for mode, part in self.modes.items()
            for name, sign in signs.items()
            if name in part and sign * (round(part[name], 4) - round(other.modes[mode][name], 4)) > 0
        ]

    def _errors(self, mode: str, slack: float = 0.0) -> Iterator[float]:
        part, sums = self.modes[mode], self.sums[mode]
        if STATE_ERROR in part:
            yield max(part[STATE_ERROR] - slack / state_confusion(sums)[0].sum(), 0) + STATE_ERROR_FLOOR
        if EVENT_F1 in part:
            _, true, predicted = event_counts(sums, "kind")[0].sum(1)
            yield max(1 - part[EVENT_F1] - slack / (true + predicted), 0) + EVENT_ERROR_FLOOR


def score_models(models: Sequence[Model], drives: Sequence[DriveSource], background: Sequence[str]) -> list[Scorecard]:
    """Models of the same classes, on the same drives. Every rank must call this, and each takes a share.

    Unlabelled time is free of events on the tracks in `background`, and is not scored on the others.
    """
    modes = ["causal"] if models[0].always_causal else ["offline", "causal"]
    sums: dict[tuple[int, str], Tally] = defaultdict(dict)
    seconds = 0.0
    for drive in own_share(drives):
        example = drive.load()
        seconds += float(example.recording.time[-1])
        for index, model in enumerate(models):
            limits = aggressive_limits(model.aggressive)
            for mode in modes:
                findings = model.find(example.to_score, example.mount, mode == "causal", limits)
                sums[index, mode] = total([sums[index, mode], *_tallies(findings, example, model.config, background)])
    parts, seconds = gathered(sums), sum(gathered(seconds))
    return [
        Scorecard({mode: total(part[index, mode] for part in parts) for mode in modes}, len(drives), seconds)
        for index in range(len(models))
    ]


def _tallies(
    findings: Findings, example: Example, config: Mapping[str, Any], background: Sequence[str]
) -> Iterator[Tally]:
    """One for each of the model's tracks. Time that is labelled with a class that it lacks is not scored."""
    time = example.recording.time
    states = [label for label in example.labels if label.track == "state" and label.label in config.get("states", ())]
    yield tally(Findings(findings.states, None), states, time)
    for track, classes in config.get("events", {}).items():
        names = {*classes, "u_turn"} if {"left_turn", "right_turn"} <= set(classes) else set(classes)
        labels = [label for label in (*example.labels, *example.unknown) if label.track == track]
        events = [widened(label, SHORTEST_EVENT) for label in labels if label.label in names]
        whole = [Label(0, float(time[-1]), NONE, track=track)]
        quiet = whole if track in background else [label for label in labels if label.label == NONE]
        unscored = sorted(label for label in labels if label.label not in (NONE, *names))
        found = [event for event in findings.events or [] if event.label in names]
        yield tally(Findings(None, found), [*events, *_without(quiet, unscored)], time)


def _without(spans: Iterable[Label], holes: Sequence[Label]) -> Iterator[Label]:
    """What is left of `spans` around the ordered `holes`."""
    for span in spans:
        start = span.start
        for hole in holes:
            if hole.end > start and hole.start < span.end:
                if hole.start > start:
                    yield span._replace(start=start, end=hole.start)
                start = hole.end
        if start < span.end:
            yield span._replace(start=start)


def _figures(sums: Tally) -> dict[str, float]:
    """Only what the labels can show, so that any two models have the same names."""
    overall, found = figures(sums), dict[str, Any]()
    seconds, states = state_confusion(sums)
    counts, events = event_counts(sums, "kind")
    if seconds.any():
        found |= {STATE_ERROR: overall["state error"], "state_f1": overall["F1"]}
        found |= _class_f1("state_f1", states, seconds.diagonal(), seconds.sum(1), seconds.sum(0))
    if counts[1].any():
        found |= {EVENT_F1: overall["event F1"]} | _class_f1(EVENT_F1, events, *counts)
    return {name: float(value) for name, value in found.items()}


def _class_f1(figure: str, names: Sequence[str], *counts: Iterable[float]) -> dict[str, float]:
    rows = zip(names, *counts, strict=True)
    return {f"{figure}/{name}": 2 * hits / (true + predicted) for name, hits, true, predicted in rows if true}


def table(title: str, cards: Mapping[str, Scorecard]) -> list[str]:
    """Lines that set scorecards of the same drives side by side, under their names."""
    first = next(iter(cards.values()))
    heading = f"{title}: {counted(first.drives, 'drive')}, {first.seconds / 60:,.0f} min"
    names = list(next(iter(first.modes.values())))
    if not names:
        return [f"{heading}, with no label of the model's classes"]
    columns = [(f"{mode} {name}".strip(), card.modes[mode]) for mode in first.modes for name, card in cards.items()]
    rows = [[heading, *(name for name, _ in columns)]]
    for name in names:
        cells = (format(part[name], ".2%" if name == STATE_ERROR else ".3f") for _, part in columns)
        rows.append([_TITLES.get(name) or f"  {name.partition('/')[2]}", *cells])
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join([name + " " * (widths[0] - cell_len(name)), *map(str.rjust, cells, widths[1:])])
        for name, *cells in rows
    ]
