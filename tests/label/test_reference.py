"""Labels from speed, on motion that is written out by hand, so that the right answers are plain."""

import numpy as np
import pytest

from imunet.errors import InputError
from imunet.labelling.reference import reference_speed
from imunet.labelling.settling import settle
from imunet.labelling.steps import Sensed

TIME = np.arange(0, 300, 0.2)
PEDALS = [(20, 28, "accelerate"), (100, 104, "brake"), (130, 134, "accelerate"), (250, 258, "brake")]
LATERALS = [(50, 56, "left_turn"), (150, 155, "right_lane_change"), (200, 210, "u_turn")]
GENTLE = 175, 183


def during(start, end):
    return (start <= TIME) & (end > TIME)


def lane_change(start, end, metres):
    """The sideways pull, in m/s²."""
    return (
        during(start, end)
        * 2
        * np.pi
        * metres
        / (end - start) ** 2
        * np.sin(2 * np.pi * (TIME - start) / (end - start))
    )


PUSH = sum(during(start, end) * (1.5 if name == "accelerate" else -1.5) for start, end, name in PEDALS)
SPEED = np.abs(np.cumsum(PUSH) * 0.2).round(9)  # 0.1 s early, since each step counts whole
YAW_RATE = np.radians(15 * during(50, 56) - 18 * during(200, 210))
YAW_RATE += (lane_change(150, 155, -3.5) + lane_change(*GENTLE, 3.5)) / 12


def sensed(riding=True):
    rng = np.random.default_rng(0)
    axes = np.linalg.qr(rng.normal(size=(3, 3)))[0]
    accel = np.column_stack([PUSH, SPEED * YAW_RATE, np.full(len(TIME), 9.8)]) + rng.normal(0, 0.2, (len(TIME), 3))
    return Sensed(accel @ axes, YAW_RATE + rng.normal(0, 0.001, len(TIME)), np.full(len(TIME), True) & riding)


def fixes(late=0.0):
    """One a second, with NaN between."""
    noisy = np.abs(np.interp(TIME - late, TIME, SPEED) + np.random.default_rng(1).normal(0, 0.05, len(TIME)))
    return np.where(np.arange(len(TIME)) % 5, np.nan, noisy)


def labelled(speed, riding=True):
    return settle(sensed(riding), reference_speed(sensed(riding), TIME, speed))


def names_at(labels, start, end, track):
    return {label.label for label in labels if label.track == track and label.start < end and label.end > start}


def assert_events(labels, track, expected):
    events = [label for label in labels if label.track == track and label.label != "none"]
    assert [event.label for event in events] == [name for *_, name in expected]
    assert np.array([event[:2] for event in events]) == pytest.approx(np.array([one[:2] for one in expected]), abs=0.7)


@pytest.mark.parametrize("late", [-0.6, 0, 1.2, 3.3])
@pytest.mark.parametrize("form", ["blank", "held", "joined", "whole km/h"])
def test_the_lag_is_measured_and_taken_out(late, form):
    speed = fixes(late)
    forms = {
        "blank": (speed, 0),
        "held": (speed[::5].repeat(5), 0.4),  # holding makes it later
        "joined": (np.interp(TIME, TIME[::5], speed[::5]), 0),
        "whole km/h": ((speed * 3.6).round() / 3.6, 0),
    }
    speed, later = forms[form]
    reference = reference_speed(sensed(), TIME, speed)
    assert reference.lag == pytest.approx(late + later - 0.1, abs=0.2)
    assert np.nanmax(np.abs(reference.settled_speed() - SPEED)) < 0.7
    labels = settle(sensed(), reference)
    assert_events(labels, "longitudinal", PEDALS)
    assert_events(labels, "lateral", LATERALS)


def test_a_noisy_gyro_hides_no_gentle_lane_change_under_none():
    noisy = sensed()
    noisy.yaw_rate[:] += np.random.default_rng(2).normal(0, np.radians(2), len(TIME))
    labels = settle(noisy, reference_speed(noisy, TIME, fixes()))
    assert "none" not in names_at(labels, *GENTLE, "lateral")


def test_states_and_quiet_time():
    labels = labelled(fixes(1))
    for start, end, state in [
        (2, 18, "stationary"),
        (30, 40, "straight"),
        (51, 55, "turning"),
        (151, 154, "lane_change"),
    ]:
        assert names_at(labels, start, end, "state") == {state}
    assert names_at(labels, 30, 98, "longitudinal") == names_at(labels, 70, 140, "lateral") == {"none"}


def test_a_gentle_lane_change_is_neither_an_event_nor_none():
    labels = labelled(fixes())
    assert not names_at(labels, *GENTLE, "lateral") | names_at(labels, *GENTLE, "state")


@pytest.mark.parametrize(
    ("start", "end", "spoil"),
    [
        (70, 71, lambda speed: speed + 6),
        (70, 75, lambda speed: speed - 4),
        (66, 90, lambda speed: speed * 0),
        (66, 90, lambda speed: speed * np.nan),
        (90, 120, lambda speed: speed * 0 + 12),  # frozen through a brake
        (90, 140, lambda speed: speed * 0 + 12),  # and until the speed is the same again
    ],
)
def test_a_fault_of_the_speed_is_left_unlabelled(start, end, spoil):
    speed = fixes()
    speed[during(start, end)] = spoil(speed[during(start, end)])
    labels = labelled(speed)
    assert not names_at(labels, start, end - 1, "longitudinal") | names_at(labels, start, end - 1, "state")
    assert_events(labels, "longitudinal", [one for one in PEDALS if not start < one[0] < end])


def test_nothing_is_labelled_while_the_device_is_not_riding_nor_of_an_event_that_this_cuts():
    labels = labelled(fixes(), riding=~during(102, 120) & ~during(204, 230))
    assert not any(names_at(labels, 102, 119.5, track) for track in ("state", "lateral", "longitudinal"))
    assert not names_at(labels, 100, 104, "longitudinal") | names_at(labels, 200, 210, "lateral")


@pytest.mark.parametrize(
    ("speed", "message"),
    [
        (None, "no speed"),
        (np.full(len(TIME), np.nan), "no speed"),
        (fixes()[::50].repeat(50), "read every 10 s"),
        (fixes(20), "does not follow the accelerometer"),
    ],
)
def test_a_speed_that_can_be_no_reference_is_refused(speed, message):
    with pytest.raises(InputError, match=message):
        labelled(speed)
