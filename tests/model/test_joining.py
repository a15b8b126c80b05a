"""Per-step outputs to events and alerts, on scripted steps."""

import numpy as np
import pytest
import torch

from imunet.models.base import Layout
from imunet.models.joining import Joiner
from imunet.models.joining.rows import STEP_WRAP, read_alerts, read_events
from imunet.models.live import joined_rows
from imunet.nn.memory import Memory
from imunet.vocabulary import AGGRESSIVE_G, heads_back, severity

LABELS = ["none", "left_turn", "right_turn", "left_lane_change", "accelerate", "brake", "pothole"]
LAYOUT = Layout(tracks={"all": LABELS})


def piece(label, steps, finishing=1, dps=0, forward=0, g=0.2, speed=20, push=0):
    row = {
        "all_probs": np.eye(len(LABELS))[LABELS.index(label or "none")],
        "event_valid": label is not None,
        "finishing": [finishing],
        "intensity": [g],
        "motion": [forward, 0, np.radians(dps)],
        "event_speed": speed,
        "push": push,
    }
    return {name: np.repeat([value], steps, 0).astype(np.float32) for name, value in row.items()}


def in_a_row(*pieces):
    return {name: np.concatenate([each[name] for each in pieces]) for name in pieces[0]}


def run(outputs, chunk, layout=LAYOUT, limits=AGGRESSIVE_G, memory=None, before=0):
    """Each call's events, open events and alerts."""
    joiner, memory, calls = Joiner(layout, limits), memory or Memory(), []
    for start in range(0, len(outputs["motion"]), chunk):
        rows = joined_rows(joiner, {name: x[start : start + chunk] for name, x in outputs.items()}, memory)
        readers = {"events": read_events, "open_events": read_events, "alerts": read_alerts}
        calls.append([read(rows[name], joiner.labels, before + start) for name, read in readers.items()])
    return calls


def joined(*pieces, chunk=1000, **settings):
    calls = run(in_a_row(piece("none", 30), *pieces, piece("none", 30)), chunk, **settings)
    return sorted(event for events, _, _ in calls for event in events)


def labels(*pieces):
    events = joined(*pieces)
    assert [event[:4] for event in joined(*pieces, chunk=4)] == [event[:4] for event in events]
    return [event.label for event in events]


def test_joining_revises_drops_and_cuts():
    pause, turning = piece("none", 30), {"dps": 30, "g": 0.4}
    events = joined(
        *(piece("left_lane_change", 6, 0, **turning), piece("left_turn", 20, **turning), pause),
        *(piece("left_lane_change", 9, 0, **turning), pause),
        *(piece("left_lane_change", 2, **turning), pause),
        *(piece("left_turn", 8, 0, **turning), piece(None, 2)),
    )
    assert [event[2:4] for event in events] == [("u_turn", "aggressive"), ("left_turn", "aggressive")]
    found = [(event.start, event.end, event.heading_change_deg) for event in events]
    np.testing.assert_allclose(found, [(5.9, 11.1, 156), (31.3, 32.9, 48)], 1e-6)


@pytest.mark.parametrize(
    ("label", "enough", "too_little"),
    [
        ("left_turn", {"dps": 20}, [{"dps": 5}, {"dps": -20}]),
        ("brake", {"forward": -1}, [{"forward": -0.2}, {"forward": 1}, {"forward": -0.6, "g": 0.06}]),
    ],
)
def test_a_finished_event_must_have_done_what_it_says(label, enough, too_little):
    assert labels(piece(label, 15, **enough)) == [label]
    assert not any(labels(piece(label, 15, **little)) for little in too_little)


@pytest.mark.parametrize(
    ("dps", "curve", "speed", "found"),
    [(2, 0, 20, 1), (2, 4, 20, 1), (2, 0, 10, 0), (-2, 0, 20, 0), (0, 4, 20, 0), (2, 0, 0, 1)],
)
def test_a_lane_change_moves_across_the_road(dps, curve, speed, found):
    """Two seconds of steering each way at 2 °/s and 20 m/s move a car over by 2.8 m."""
    halves = [piece("left_lane_change", 10, dps=curve + side * dps, speed=speed) for side in (1, -1)]
    assert len(labels(piece("none", 20, dps=curve), *halves)) == found


def test_a_class_of_the_users_has_no_such_test():
    assert labels(piece("pothole", 6)) == ["pothole"]


def test_a_peak_is_in_the_events_own_direction():
    (event,) = joined(piece("accelerate", 15, forward=1.5, g=0.15), piece("accelerate", 1, forward=-6, g=0.6))
    assert (event.severity, event.peak_g) == ("normal", pytest.approx(0.15))


@pytest.mark.parametrize(
    ("before", "degrees", "after", "label"),
    [
        (0, 180, 0, "u_turn"),
        (-40, 260, -40, "u_turn"),
        (-40, 170, -40, "left_turn"),
        (0, 170, -60, "left_turn"),
        (0, 270, 0, "left_turn"),
        (-110, 180, -120, "u_turn"),
    ],
)
def test_a_u_turn_leaves_the_car_heading_back(before, degrees, after, label):
    entry, leave = (piece("none", 18, dps=angle / 3.6) for angle in (before, after))
    arcs = entry, piece("left_turn", 20, dps=degrees / 4), leave
    assert labels(*arcs) == [label]


def test_a_bend_that_goes_on_is_no_arc_of_a_u_turn():
    assert labels(piece("none", 50, dps=-13), piece("left_turn", 20, dps=45), piece("none", 50, dps=12)) == ["u_turn"]


def test_a_push_alerts_once_until_it_has_eased():
    pushes = [0, -0.3, -0.4, -0.5, -0.3, -0.4, -0.1, -0.4, 0.2, 0.35]
    calls = run(in_a_row(*(piece("none", 1, push=push) for push in pushes)), 3)
    alerts = [alert for _, _, new in calls for alert in new]
    assert [(round(alert.time, 1), alert.label) for alert in alerts] == [
        (0.4, "brake"),
        (1.4, "brake"),
        (1.8, "accelerate"),
    ]


def test_a_class_may_have_its_own_least_length():
    brief = Layout(tracks=LAYOUT.tracks, least_steps={"pothole": 1})
    assert joined(piece("pothole", 1)) == []
    assert [event[:3] for event in joined(piece("pothole", 1), layout=brief)] == [pytest.approx((5.9, 6.1, "pothole"))]


@pytest.mark.parametrize("laps", [1, 5])
def test_time_is_exact_where_the_count_of_steps_wraps(laps):
    """The count wraps while a U-turn waits, and in the middle of a brake."""
    pieces = piece("left_turn", 20, dps=45), piece("none", 3), piece("brake", 15, forward=-1)
    before = laps * STEP_WRAP - 60
    memory = Memory({"now": torch.tensor([before % STEP_WRAP], dtype=torch.float32), "seen": torch.tensor([2.0**24])})
    late, early = joined(*pieces, chunk=4, memory=memory, before=before), joined(*pieces)
    assert [event.label for event in late] == ["u_turn", "brake"]
    np.testing.assert_allclose([np.subtract(e[:2], 0.2 * before) for e in late], [e[:2] for e in early], atol=1e-6)


TRACKS = {
    "lateral": ["none", "left_turn", "right_turn", "u_turn", "left_lane_change", "right_lane_change"],
    "longitudinal": ["none", "accelerate", "brake"],
    "own": ["none", "pothole", "hand_brake"],
}
DELAY = 11


def random_outputs(seed, steps):
    """They reach cases that a trained model seldom gives."""
    rng = np.random.default_rng(seed)

    def held(width):
        return np.repeat(rng.random((steps, width), np.float32), rng.integers(1, 14, steps), 0)[:steps]

    outputs = {f"{track}_probs": held(len(names)) for track, names in TRACKS.items()}
    outputs = {name: probs + rng.random(probs.shape, np.float32) / 20 for name, probs in outputs.items()}
    outputs |= {"finishing": held(3), "intensity": held(3) / 2, "motion": 4 * held(3) - 2, "push": held(1)[:, 0] - 0.5}
    return outputs | {"event_valid": np.float32(held(1)[:, 0] > 0.1), "event_speed": 20 * held(1)[:, 0]}


def plain_events(outputs, track, limits):
    """The rules as a loop, in float64. Yields the step at which each event is due, and the event."""
    outputs = {name: rows[DELAY:].astype(float) for name, rows in outputs.items()}
    index, probs = list(TRACKS).index(track), outputs[f"{track}_probs"]
    path = np.where(outputs["event_valid"] > 0.5, probs.argmax(1), -1)
    forward, _, yaw = outputs["motion"].T
    heading = np.pad(np.degrees(0.2 * yaw * (path >= 0)), (26, 25)).cumsum()  # [25 + i] is before step i
    first = last_change = 0
    for end in np.flatnonzero(np.diff(path)) + 1:
        label, finishing = TRACKS[track][max(path[end - 1], 0)], outputs["finishing"][end - 1, index] > 0.5
        side, span = -1 if label.startswith(("right", "brake")) else 1, slice(first, end)
        degrees, way = heading[25 + end] - heading[25 + first], np.zeros(end - first)
        counts = label != "none" and (finishing or path[end] < 0) and end - first >= 5
        if label in ("left_turn", "right_turn"):
            counts, way = counts and side * degrees >= 33, side * yaw[span]
        elif label in ("accelerate", "brake"):
            way = side * forward[span]
            counts = (
                counts and 0.2 * way.sum() >= 0.9 and (outputs["intensity"][span, index] * (way >= 0)).max() >= 0.087
            )
        elif label.endswith("lane_change"):
            paths = (heading[25 + first - lead : 26 + end] for lead in (0, 3, 6, 10))
            areas = [np.radians(x - np.linspace(x[0], x[-1], len(x))).sum() * 0.2 * side for x in paths]
            counts = counts and max(areas) * outputs["event_speed"][span].mean() >= 1.6
        if counts:
            peak, waits = (outputs["intensity"][span, index] * (way >= 0)).max(), way.any() and "turn" in label
            sharp = 0.2 * sum(rate for rate in np.degrees(yaw[span]) if abs(rate) > 5)
            waits = waits and abs(degrees) > 135 and abs(sharp) > 120
            if waits and heads_back(degrees, sharp, heading[first : first + 26], heading[25 + end : 51 + end]):
                label = "u_turn"
            sizes = probs[last_change:end, path[end - 1]].max(), peak, degrees
            times = max(first - 0.5, 0) * 0.2, (end - 0.5) * 0.2
            yield DELAY + end + 24 * waits, (*times, label, severity(label, peak, limits), *sizes)
        first, last_change = first if min(path[end - 1], path[end]) > 0 and not finishing else end, end


@pytest.mark.parametrize(("seed", "chunk", "steps"), [(0, 1, 400), (1, 7, 2000), (2, 50, 6000), (3, 20_000, 20_000)])
def test_random_steps_join_as_a_plain_loop_does(seed, chunk, steps):
    outputs, limits = random_outputs(seed, steps), AGGRESSIVE_G | {"turn": 0.1 + seed / 10}
    calls = run(outputs, chunk, Layout(tracks=TRACKS, event_delay=DELAY), limits)
    found = sorted((call, event) for call, (events, _, _) in enumerate(calls) for event in events)
    due = (pair for track in TRACKS for pair in plain_events(outputs, track, limits))
    expected = sorted((step // chunk, event) for step, event in due if step < steps)
    assert [call for call, _ in found] == [call for call, _ in expected] != []
    assert [tuple(event) for _, event in found] == [pytest.approx(event, abs=1e-3) for _, event in expected]


def test_an_event_is_open_from_its_least_length_until_it_is_due():
    calls = run(in_a_row(piece("none", 2), piece("left_turn", 20, dps=45), piece("none", 30)), 1)
    assert [len(ongoing) for _, ongoing, _ in calls] == [0] * 6 + [1] * 40 + [0] * 6
    assert [call for call, (events, _, _) in enumerate(calls) if events] == [46]
    assert [calls[call][1][0].label for call in (6, 45)] == ["left_turn", "u_turn"]
