"""What scoring needs of a state, an event or a label. Any object with these fields will do."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np


class Span(Protocol):
    """A named stretch of time, in seconds."""

    @property
    def start(self) -> float: ...
    @property
    def end(self) -> float: ...
    @property
    def label(self) -> str: ...


class GradedSpan(Span, Protocol):
    """An event, whose severity may be empty."""

    @property
    def severity(self) -> str: ...


def edges(spans: Sequence[Span]) -> np.ndarray:
    """Starts and ends: (spans, 2)."""
    return np.array([(span.start, span.end) for span in spans], np.float64).reshape(-1, 2)


def seconds_before(spans: Sequence[Span]) -> Callable[[float], float]:
    """A function that gives how many seconds before a time the `spans` cover. Where they overlap, time counts once."""
    if not spans:
        return lambda time: 0.0
    starts, ends = edges(sorted(spans, key=lambda span: span.start)).T
    ends = np.maximum.accumulate(ends)
    starts = np.maximum(starts, np.append(-np.inf, ends[:-1]))
    totals = np.cumsum(ends - starts)
    times, seconds = (np.column_stack(pair).ravel() for pair in ((starts, ends), (totals - ends + starts, totals)))
    return lambda time: float(np.interp(time, times, seconds))
