import numpy as np
import pytest

from imunet.io import Label
from imunet.models.feed import Clock
from imunet.runs import runs
from imunet.train.data.targets import label_steps, positions, step_classes, widened


def test_steps_are_those_whose_centres_lie_in_the_label_across_a_long_gap():
    clock = Clock()
    clock.steps(np.concatenate([np.arange(0, 20, 0.02), np.arange(5000, 5020, 0.02)]))
    rng = np.random.default_rng(0)
    starts = rng.uniform(0, 15, 50) + 5000 * rng.integers(2, size=50)
    labels = [Label(start, start + length, "a") for start, length in zip(starts, rng.uniform(0, 4, 50), strict=True)]
    centres = clock.log_time(np.arange(3000) * 0.2)
    for label, steps in zip(labels, label_steps(labels, clock), strict=True):
        assert list(range(3000)[steps]) == np.flatnonzero((centres >= label.start) & (centres < label.end)).tolist()
    assert label_steps([], clock) == []


def test_events_win_over_background_and_a_u_turn_takes_its_side():
    labels = [Label(0, 0, name) for name in ("u_turn", "none", "u_turn", "stranger")]
    steps, yaw_rate = [slice(1, 3), slice(0, 6), slice(4, 5), slice(5, 6)], np.array([0, 1, 1, 0, -1, 0, 0])
    names = ["none", "left_turn", "right_turn"]
    assert step_classes(labels, steps, names, yaw_rate, -1).tolist() == [0, 1, 1, 0, 2, -1, -1]
    assert step_classes([], [], names, yaw_rate, 0).tolist() == [0] * 7


@pytest.mark.parametrize(("length", "counts"), [(3, [1, 1, 1]), (10, [4, 4, 2]), (100, [12, 82, 6])])
def test_each_run_has_an_entry_a_core_and_an_exit(length, counts):
    found = positions(*runs(np.repeat([0, 1], [7, length])))[7:]
    assert found.tolist() == np.repeat([0, 1, 2], counts).tolist()


def test_only_brief_labels_are_widened():
    assert widened(Label(10, 10.5, "a"), 1.5)[:2] == (9.5, 11)
    assert widened(Label(10, 13, "a"), 1.5)[:2] == (10, 13)
