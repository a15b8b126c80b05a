"""Per-step outputs to events and alerts, on scripted steps."""

import numpy as np
import pytest

from imunet.models.joining import INVALID, Alerter, EventJoiner, Steps
from imunet.vocabulary import AGGRESSIVE_G

LABELS = ["none", "left_turn", "right_turn", "left_lane_change", "accelerate", "brake", "pothole"]


def piece(label, steps, finishing=1, dps=0, forward=0, g=0.2, speed=20):
    index = INVALID if label is None else LABELS.index(label)
    row = (index, np.eye(len(LABELS))[index], finishing, g, forward, np.radians(dps), speed)
    return Steps(*(np.repeat([value], steps, 0) for value in row))


def joined(*pieces, chunk=1000):
    steps = Steps(*map(np.concatenate, zip(piece("none", 30), *pieces, piece("none", 30), strict=True)))
    joiner, starts = EventJoiner(LABELS, AGGRESSIVE_G), range(0, len(steps.path), chunk)
    return sorted(e for start in starts for e in joiner.add(Steps(*(x[start : start + chunk] for x in steps))))


def labels(*pieces):
    events = joined(*pieces)
    assert [event[:4] for event in joined(*pieces, chunk=1)] == [event[:4] for event in events]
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
    np.testing.assert_allclose(found, [(5.9, 11.1, 156), (31.3, 32.9, 48)])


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
    assert (event.severity, event.peak_g) == ("normal", 0.15)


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
    push = np.array([0, -0.3, -0.4, -0.5, -0.3, -0.4, -0.1, -0.4, 0.2, 0.35])
    alerter = Alerter(LABELS, AGGRESSIVE_G)
    alerts = [alert for step in range(0, 10, 3) for alert in alerter.add(push[step : step + 3], step)]
    assert [(round(alert.time, 1), alert.label) for alert in alerts] == [
        (0.4, "brake"),
        (1.4, "brake"),
        (1.8, "accelerate"),
    ]
