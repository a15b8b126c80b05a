"""The labels that a reference settles. The definitions are applied three times: as measured, and off to each side.

An event is labelled if it is one every time, and `none` is the time that is free of events every time.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from imunet import definitions
from imunet.definitions import PEDAL_EDGE, TURN_EDGE, Span
from imunet.io import Label
from imunet.labelling.lane_changes import find_lane_changes
from imunet.labelling.reference import TIMING_DOUBT, Reference
from imunet.labelling.steps import HERTZ, Sensed, grown, smoothed, touched
from imunet.runs import runs, true_runs
from imunet.vocabulary import AGGRESSIVE_G, DEGREE, NONE, STATES, severity

PUSH_ERROR = 0.12  # the share by which a push may be mismeasured, besides its noise
YAW_ERROR, YAW_BIAS = 0.06, 0.2 * DEGREE
YAW_SMOOTHING = 0.2  # s
# What a measured peak may be multiplied by to give the true one. A speed's readings blunt it.
PEAK_RATIOS = {"longitudinal": (0.9, 1.5), "lateral": (0.85, 1.2)}
SHORTEST_QUIET_SECONDS = 1.0


class Track(NamedTuple):
    events: list[Span]
    quiet: np.ndarray  # (N,) true where there is surely none
    accel: np.ndarray  # (N,) m/s² that its events' severity goes by


def settle(sensed: Sensed, reference: Reference) -> list[Label]:
    """Labels on the tracks `lateral`, `longitudinal` and `state`, in the steps' seconds. Other time has none."""
    tracks = {"lateral": _lateral(sensed, reference), "longitudinal": _longitudinal(reference)}
    labels = [label for name, track in tracks.items() for label in sorted(_event_labels(name, track))]
    lateral = tracks["lateral"]
    is_settled = reference.resting | (reference.moving & (lateral.quiet | _covered(lateral.events, len(lateral.quiet))))
    state = np.where(is_settled, definitions.states(lateral.events, reference.resting), -1)
    spans = zip(*(edges.tolist() for edges in runs(state)), strict=True)
    return labels + [_label(start, end, STATES[state[start]], "state") for start, end in spans if state[start] >= 0]


def _longitudinal(reference: Reference) -> Track:
    push = reference.push
    versions = [definitions.pedal_events(one, HERTZ) for one in _versions(push, PUSH_ERROR, reference.noise / 2)]
    events, quiet = _agreed(versions, np.abs(push) > PEDAL_EDGE, reference.sound, reference.doubt)
    return Track(events, quiet, push)


def _lateral(sensed: Sensed, reference: Reference) -> Track:
    yaw_rate = sensed.yaw_rate * sensed.riding
    changes = find_lane_changes(reference.speed, yaw_rate)
    steering = smoothed(yaw_rate, YAW_SMOOTHING)
    versions = [
        definitions.lateral_events(one, changes.clear, HERTZ) for one in _versions(steering, YAW_ERROR, YAW_BIAS)
    ]
    # The gyro needs the speed only roughly, so a brief glitch does not matter here.
    sound = sensed.riding & grown(reference.sound, 3.0)
    events, quiet = _agreed(versions, np.abs(steering) > TURN_EDGE * DEGREE, sound, TIMING_DOUBT)
    pull = np.where(reference.sound, reference.speed * yaw_rate, np.nan)
    return Track(events, quiet & ~changes.possible, pull)


def _versions(signal: np.ndarray, share: float, amount: float) -> Iterator[np.ndarray]:
    """The signal at its least, as it was measured, and at its most."""
    for way in (-1, 0, 1):
        yield np.sign(signal) * np.maximum(np.abs(signal) * (1 + way * share) + way * amount, 0)


def _agreed(
    versions: Sequence[list[Span]], active: np.ndarray, sound: np.ndarray, doubt: float
) -> tuple[list[Span], np.ndarray]:
    """The events of all three `versions`, and the time that is free of any. `doubt` is in seconds, at every edge.

    Whatever is `active` as the reference fails may go on unseen, so it is neither.
    """
    least, measured, most = versions
    steps, trim = len(sound), round(doubt * HERTZ) - 1
    broken = ~sound
    broken[: sound.argmax()] = broken[steps - sound[::-1].argmax() :] = False  # a log's ends cut true events too
    beside_break = grown(broken, 1 / HERTZ)
    at_least, at_most = _classes(least, steps), _classes(most, steps)
    events = []
    for start, end, name in measured:
        sure = start + np.flatnonzero((at_least[start:end] == name) & (at_most[start:end] == name) & sound[start:end])
        if len(sure) > 2 * trim + HERTZ / 2 and not beside_break[start:end].any():
            events.append((int(sure[0]) + trim, int(sure[-1]) + 1 - trim, name))
    unsettled = touched(active | ~sound, ~sound) | _covered([*least, *measured, *most], steps)
    return events, ~grown(unsettled, doubt)


def _classes(events: Iterable[Span], steps: int) -> np.ndarray:
    classes = np.full(steps, NONE, object)
    for start, end, name in events:
        classes[start:end] = name
    return classes


def _covered(events: Iterable[Span], steps: int) -> np.ndarray:
    return _classes(events, steps) != NONE


def _event_labels(name: str, track: Track) -> Iterator[Label]:
    sizes = definitions.peak_sizes(track.accel, HERTZ)
    for start, end, kind in track.events:
        peak = sizes[start:end].max()
        low, high = (severity(kind, peak * ratio, AGGRESSIVE_G) for ratio in PEAK_RATIOS[name])
        yield _label(start, end, kind, name)._replace(severity=low if low == high and np.isfinite(peak) else "")
    for start, end in true_runs(track.quiet):
        if end - start >= SHORTEST_QUIET_SECONDS * HERTZ:
            yield _label(start, end, NONE, name)


def _label(start: int, end: int, name: str, track: str) -> Label:
    return Label(max(start - 0.5, 0) / HERTZ, (end - 0.5) / HERTZ, name, "", track)
