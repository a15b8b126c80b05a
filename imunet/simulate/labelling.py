"""True motion becomes labels, by imunet's definitions of each state and event."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from scipy.ndimage import gaussian_filter1d

from imunet.io.labels import Label
from imunet.io.recording import GRAVITY
from imunet.runs import runs, true_runs
from imunet.simulate.driver import Path
from imunet.simulate.noise import RATE, rate_of
from imunet.vocabulary import AGGRESSIVE_G, NONE, STATES, U_TURN_MARGIN_SECONDS, heads_back, severity

REST_SPEED = 0.1  # m/s
PEAK_SMOOTHING = 0.15  # s
PEDAL_EDGE, PEDAL_PEAK, PEDAL_CHANGE = 0.4, 0.85, 1.3  # m/s² where an event ends, m/s² that it reaches, m/s in all
PEDAL_PAUSE = 1.5  # s; a gear change does not end an event
TURN_EDGE, TURN_DEGREES, TURN_SECONDS = 3.0, 45.0, 15  # °/s where a turn ends; heading change within that time
TURN_PEAK = 5.0  # °/s that a turn reaches
TURN_PAUSE, TURN_TAIL = 1.5, 6  # s; a turn may pause, and run on into a gentler curve

Span = tuple[int, int, str]


def _presses(push: np.ndarray) -> Iterator[tuple[int, int]]:
    """Runs of pushing one way. A pause does not end one, but a push the other way does."""
    for first, last in true_runs(push > -PEDAL_PEAK):
        for start, end in true_runs(push[first:last] > PEDAL_EDGE, bridge=int(PEDAL_PAUSE * RATE)):
            yield first + start, first + end


def _pedal_events(speed: np.ndarray) -> list[Span]:
    accel = gaussian_filter1d(rate_of(np.abs(speed)), 0.3 * RATE)
    events: list[Span] = []
    for name, push in (("accelerate", accel), ("brake", -accel)):
        for start, end in _presses(push):
            if push[start:end].max() > PEDAL_PEAK and push[start:end].sum() / RATE > PEDAL_CHANGE:
                events.append((start, end, name))
    return events


def _bends(rate: np.ndarray) -> Iterator[tuple[int, int]]:
    """Runs of steering to one side. Each sharp corner in a run is its own, with a short stretch of the curve around."""
    reach, apart = int(TURN_TAIL * RATE), RATE // 3
    for start, end in true_runs(rate > TURN_EDGE, bridge=int(TURN_PAUSE * RATE)):
        corners = [(start + first, start + last) for first, last in true_runs(rate[start:end] > 2 * TURN_EDGE)]
        corners = [(first, last) for first, last in corners if rate[first:last].max() > 4 * TURN_EDGE]
        if corners:
            start, end = max(start, corners[0][0] - reach), min(end, corners[-1][1] + reach)
        for (_, before), (after, _) in pairwise(corners):
            yield start, before - apart
            start = after + apart
        yield start, end


def _turns(yaw_rate: np.ndarray) -> list[Span]:
    margin = int(U_TURN_MARGIN_SECONDS * RATE)
    events: list[Span] = []
    for name, rate in (("left_turn", np.degrees(yaw_rate)), ("right_turn", -np.degrees(yaw_rate))):
        for start, end in _bends(rate):
            heading = np.append(0, np.cumsum(rate[start:end])) / RATE
            window = min(TURN_SECONDS * RATE, end - start)
            if (
                window > 0
                and rate[start:end].max() > TURN_PEAK
                and (heading[window:] - heading[:-window]).max() >= TURN_DEGREES
            ):
                around = np.pad(rate[max(start - margin, 0) : end + margin], (max(margin - start, 0), margin))
                headings = (np.append(0, around.cumsum()) / RATE).tolist()
                sides = headings[: margin + 1], headings[margin + end - start :][: margin + 1]
                events.append((start, end, "u_turn" if heads_back(heading[-1], *sides) else name))
    return events


def _without_overlap(events: list[Span]) -> list[Span]:
    kept: list[Span] = []
    for start, end, name in sorted(events):
        start = max(start, kept[-1][1]) if kept else start
        if end - start > RATE / 2:
            kept.append((start, end, name))
    return kept


def label_path(path: Path) -> list[Label]:
    """Labels that cover the whole drive on the state track and on both event tracks."""
    turns = _turns(path.road_yaw_rate)
    changes = [
        (start, end, "left_lane_change" if side > 0 else "right_lane_change")
        for start, end, side in path.lane_changes
        if not any(start < turn_end and turn_start < end for turn_start, turn_end, _ in turns)
    ]
    tracks = {
        "lateral": (_without_overlap(turns + changes), path.speed * path.yaw_rate),
        "longitudinal": (_without_overlap(_pedal_events(path.speed)), rate_of(path.speed)),
    }
    count, labels = len(path.speed), []
    for track, (events, accel) in tracks.items():
        size = np.abs(gaussian_filter1d(accel, PEAK_SMOOTHING * RATE)) / GRAVITY
        free_from = 0
        for start, end, name in [*events, (count, count, NONE)]:
            if start > free_from:
                labels.append(Label(free_from / RATE, start / RATE, NONE, "", track))
            if end > start:
                level = severity(name, size[start:end].max(), AGGRESSIVE_G)
                labels.append(Label(start / RATE, end / RATE, name, level, track))
            free_from = end

    state = np.full(count, STATES.index("straight"))
    for start, end, name in tracks["lateral"][0]:
        state[start:end] = STATES.index("turning" if name.endswith("turn") else "lane_change")
    state[np.abs(path.speed) < REST_SPEED] = STATES.index("stationary")
    spans = zip(*(edges.tolist() for edges in runs(state)), strict=True)
    return labels + [Label(start / RATE, end / RATE, STATES[state[start]], "", "state") for start, end in spans]
