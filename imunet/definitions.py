"""What counts as each state and event, given a vehicle's motion. The simulator and `imunet label` both go by this.

Signals are (N,) at `hertz` steps a second, and a span is its first step, the step after its last, and its class.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
from scipy.ndimage import gaussian_filter1d

from imunet.runs import true_runs
from imunet.vocabulary import GENTLE_RATE, GRAVITY, STATES, U_TURN_MARGIN_SECONDS, heads_back

REST_SPEED = 0.1  # m/s
PEAK_SMOOTHING, PEDAL_SMOOTHING = 0.15, 0.3  # s
PEDAL_EDGE, PEDAL_PEAK, PEDAL_CHANGE = 0.4, 0.85, 1.3  # m/s² where an event ends, m/s² that it reaches, m/s in all
PEDAL_PAUSE = 1.5  # s; a gear change does not end an event
TURN_EDGE, TURN_DEGREES, TURN_SECONDS = 3.0, 45.0, 15  # °/s where a turn ends; heading change within that time
TURN_PEAK = 5.0  # °/s that a turn reaches
TURN_PAUSE, TURN_TAIL = 1.5, 6  # s; a turn may pause, and run on into a gentler curve

Span = tuple[int, int, str]


def pedal_push(speed: np.ndarray, hertz: int, smoothing: float = PEDAL_SMOOTHING) -> np.ndarray:
    """How fast a speed in m/s grows in size, in m/s²."""
    return gaussian_filter1d(np.gradient(np.abs(speed), 1 / hertz), smoothing * hertz)


def pedal_events(push: np.ndarray, hertz: int) -> list[Span]:
    """`accelerate` and `brake`, in order, from `pedal_push`."""
    events: list[Span] = []
    for name, onward in (("accelerate", push), ("brake", -push)):
        for start, end in _presses(onward, hertz):
            if onward[start:end].max() > PEDAL_PEAK and onward[start:end].sum() / hertz > PEDAL_CHANGE:
                events.append((start, end, name))
    return _without_overlap(events, hertz)


def _presses(push: np.ndarray, hertz: int) -> Iterator[tuple[int, int]]:
    """Runs of pushing one way. A pause does not end one, but a push the other way does."""
    for first, last in true_runs(push > -PEDAL_PEAK):
        for start, end in true_runs(push[first:last] > PEDAL_EDGE, bridge=int(PEDAL_PAUSE * hertz)):
            yield first + start, first + end


def lateral_events(yaw_rate: np.ndarray, lane_changes: Sequence[tuple[int, int, int]], hertz: int) -> list[Span]:
    """In order: the turns in the road's `yaw_rate` in rad/s, and those `lane_changes` that lie outside them.

    A lane change is its first step, the step after its last, and its side, where +1 is left.
    """
    turns, is_turning = _turns(yaw_rate, hertz), np.zeros(len(yaw_rate), bool)
    for start, end, _ in turns:
        is_turning[start:end] = True
    changes = [
        (start, end, "left_lane_change" if side > 0 else "right_lane_change")
        for start, end, side in lane_changes
        if not is_turning[start:end].any()
    ]
    return _without_overlap(turns + changes, hertz)


def _bends(rate: np.ndarray, hertz: int) -> Iterator[tuple[int, int]]:
    """Runs of steering to one side. Each sharp corner in a run is its own, with a short stretch of the curve around."""
    reach, apart = int(TURN_TAIL * hertz), hertz // 3
    for start, end in true_runs(rate > TURN_EDGE, bridge=int(TURN_PAUSE * hertz)):
        corners = [(start + first, start + last) for first, last in true_runs(rate[start:end] > 2 * TURN_EDGE)]
        corners = [(first, last) for first, last in corners if rate[first:last].max() > 4 * TURN_EDGE]
        if corners:
            start, end = max(start, corners[0][0] - reach), min(end, corners[-1][1] + reach)
        for (_, before), (after, _) in pairwise(corners):
            yield start, before - apart
            start = after + apart
        yield start, end


def _turns(yaw_rate: np.ndarray, hertz: int) -> list[Span]:
    margin = int(U_TURN_MARGIN_SECONDS * hertz)
    events: list[Span] = []
    for name, rate in (("left_turn", np.degrees(yaw_rate)), ("right_turn", -np.degrees(yaw_rate))):
        for start, end in _bends(rate, hertz):
            heading = np.append(0, np.cumsum(rate[start:end])) / hertz
            window = min(TURN_SECONDS * hertz, end - start)
            if (
                window > 0
                and rate[start:end].max() > TURN_PEAK
                and (heading[window:] - heading[:-window]).max() >= TURN_DEGREES
            ):
                around = np.pad(rate[max(start - margin, 0) : end + margin], (max(margin - start, 0), margin))
                headings = (np.append(0, around.cumsum()) / hertz).tolist()
                sides = headings[: margin + 1], headings[margin + end - start :][: margin + 1]
                sharp = rate[start:end].sum(where=rate[start:end] > GENTLE_RATE) / hertz
                events.append((start, end, "u_turn" if heads_back(heading[-1], sharp, *sides) else name))
    return events


def _without_overlap(events: list[Span], hertz: int) -> list[Span]:
    kept: list[Span] = []
    for start, end, name in sorted(events):
        start = max(start, kept[-1][1]) if kept else start
        if end - start > hertz / 2:
            kept.append((start, end, name))
    return kept


def peak_sizes(accel: np.ndarray, hertz: int) -> np.ndarray:
    """In g, from m/s². An event's severity goes by the largest of these within it."""
    return np.abs(gaussian_filter1d(accel, PEAK_SMOOTHING * hertz)) / GRAVITY


def states(lateral: Sequence[Span], is_resting: np.ndarray) -> np.ndarray:
    """(N,) indices into `STATES`."""
    state = np.full(len(is_resting), STATES.index("straight"))
    for start, end, name in lateral:
        state[start:end] = STATES.index("turning" if name.endswith("turn") else "lane_change")
    state[is_resting] = STATES.index("stationary")
    return state
