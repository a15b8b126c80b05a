"""Scores against scikit-learn's, and against cases worked by hand."""

import numpy as np
import pytest
from sklearn import metrics as sk

from imunet.compare import scoring
from imunet.compare.folds import group_folds
from imunet.errors import InputError
from imunet.io import Label
from imunet.models.base import Event, Findings, State
from imunet.runs import runs
from imunet.scoring.matching import MIN_OVERLAP, match_spans
from imunet.scoring.metrics import classification_scores

TIME = np.arange(5001) / 50


def states(*rows):
    return Findings([State(*row, 1.0) for row in rows], None)


def events(*rows):
    return Findings(None, [Event(*row, 1.0, 0.0, 0.0) for row in rows])


def scored(findings, track, *rows, time=TIME):
    return scoring.figures(scoring.tally(findings, [Label(*row)._replace(track=track) for row in rows], time))


def test_state_figures_are_scikit_learn_s_on_frames():
    rng, names = np.random.default_rng(0), np.array(["a", "b", "c", "unknown"])
    true, predicted = rng.integers(-1, 3, 50).repeat(100), rng.integers(4, size=125).repeat(40)

    def spans(path):
        return [(TIME[start], TIME[end], names[path[start]]) for start, end in zip(*runs(path), strict=True)]

    found = scored(states(*spans(predicted)), "state", *(row for row in spans(true) if row[2] != "unknown"))
    true, predicted = true[true >= 0], predicted[true >= 0]
    expected = sk.precision_recall_fscore_support(true, predicted, labels=[0, 1, 2], average="macro")[:3]
    assert [found[name] for name in ("precision", "recall", "F1")] == pytest.approx(expected)
    assert found["state error"] == pytest.approx(1 - sk.accuracy_score(true, predicted))


def test_a_gap_has_no_frames():
    time = TIME[(TIME <= 40) | (TIME >= 60)]
    found = scored(states((0, 40, "a"), (40, 70, "unknown"), (70, 100, "a")), "state", (0, 100, "a"), time=time)
    assert found["state error"] == pytest.approx(10 / 80)


def test_delay_at_state_changes():
    findings = states((0, 12, "a"), (12, 19, "b"), (19, 100, "a"))
    found = scored(
        findings, "state", (0, 10, "a"), (10, 20, "b"), (20, 50, "a"), (50, 55, "b"), (55, 80, "a"), (90, 95, "b")
    )
    assert (found["change delay, s"], found["change error, s"], found["changes found"]) == (0.5, 1.5, 0.5)


def test_events_match_once_by_kind_and_count_severity_apart():
    labels = [
        (10, 20, "brake", "normal"),
        (30, 40, "brake", "aggressive"),
        (50, 55, "accelerate", "normal"),
        (60, 80, "none"),
    ]
    findings = events(
        (11, 16, "brake", "normal"),
        (17, 20, "brake", "normal"),  # the rest of a split event
        (29, 40, "brake", "normal"),  # the wrong severity
        (50, 55, "brake", "normal"),  # the wrong kind
        (62, 65, "left_turn", "normal"),  # on a track with no labels
        (70, 75, "accelerate", "normal"),  # false
        (79, 85, "brake", "normal"),  # mostly in unlabelled time
    )
    found = scored(findings, "longitudinal", *labels)
    assert (found["event precision"], found["event recall"]) == pytest.approx((2 / 5, 2 / 3))
    assert found["14-class F1"] == pytest.approx((2 / 5 + 0 + 0) / 3)
    assert found["false events an hour"] == pytest.approx(3 / 45 * 3600)
    assert (found["onset delay, s"], found["onset error, s"]) == (0, 1)


@pytest.mark.parametrize("seed", range(20))
def test_the_matcher_agrees_with_trying_every_pair(seed):
    rng = np.random.default_rng(seed)
    found, true = (rng.uniform((0, 0.1), (40, 8), (count, 2)).cumsum(1) for count in rng.integers(15, size=2))
    overlaps = {
        (i, j): (min(a[1], b[1]) - max(a[0], b[0])) / (max(a[1], b[1]) - min(a[0], b[0]))
        for i, a in enumerate(found)
        for j, b in enumerate(true)
    }
    expected = []
    while overlaps and max(overlaps.values()) >= MIN_OVERLAP:
        i, j = max(overlaps, key=overlaps.get)
        expected.append((i, j, overlaps[i, j]))
        overlaps = {pair: overlap for pair, overlap in overlaps.items() if pair[0] != i and pair[1] != j}
    assert list(zip(*match_spans(found, true), strict=True)) == expected


def test_labels_without_a_track_score_as_those_with_one():
    findings = Findings(
        states((0, 30, "stationary"), (30, 100, "straight")).states,
        events((50, 55, "brake", "normal"), (70, 75, "brake", "normal"), (90, 95, "brake", "normal")).events,
    )
    rows = [(0, 40, "stationary"), (40, 100, "straight"), (50, 55, "brake"), (60, 80, "none"), (85, 100, "unknown")]
    found = scored(findings, "", *rows)
    assert (found["state error"], found["event precision"], found["event recall"]) == pytest.approx((0.1, 0.5, 1))


def test_one_endless_event_finds_nothing():
    assert scored(events((0, 100, "brake", "normal")), "longitudinal", (10, 15, "brake", "normal"))["event recall"] == 0


def test_a_label_without_severity_is_scored_by_kind_alone():
    found = scored(
        events((10, 12, "pothole", ""), (30, 32, "kerb", "")), "events", (10, 12, "pothole"), (20, 40, "none")
    )
    assert (found["event precision"], found["event recall"]) == (0.5, 1) and np.isnan(found["14-class F1"])


def test_a_model_that_finds_no_event_scores_zero():
    summary = scoring.summarize([scoring.tally(events(), [Label(1, 5, "brake", "normal", "longitudinal")], TIME)])
    assert summary["event F1"].value == 0 and np.isnan(summary["event F1"].low) and "accuracy" not in summary


def tallies(errors):
    return [{("state", "a", "a"): 1 - error, ("state", "a", "b"): error} for error in errors]


def test_intervals_are_as_wide_as_the_spread_between_recordings():
    errors = np.random.default_rng(0).uniform(0, 0.2, 100)
    value, low, high = scoring.summarize(tallies(errors))["state error"]
    assert value == pytest.approx(errors.mean())
    assert high - low == pytest.approx(2 * 1.96 * errors.std() / 10, rel=0.1)


def test_ratios_are_paired_by_recording():
    errors = np.random.default_rng(0).uniform(0, 0.2, 10)
    assert scoring.error_ratios(tallies(errors), tallies(4 * errors)) == {"state error": pytest.approx((0.25,) * 3)}


def test_classification_scores_are_scikit_learn_s():
    true, predicted = np.random.default_rng(0).integers(4, size=(2, 200))
    found = classification_scores(true, predicted, np.arange(200) // 10)
    assert found["F1"].value == pytest.approx(sk.f1_score(true, predicted, average="macro"))
    assert found["F1"].low < found["F1"].value < found["F1"].high


@pytest.mark.parametrize("count", [3, 50])
@pytest.mark.parametrize("labels", [None, np.arange(70) % 2])
def test_folds_test_each_row_once_and_keep_groups_whole(count, labels):
    groups = np.array(list("abcdefg")).repeat(10)
    folds = group_folds(groups, count, labels=labels)
    assert len(folds) == min(count, 7)
    assert sorted(np.concatenate([fold.test for fold in folds])) == list(range(70))
    assert all(set(groups[fold.train]).isdisjoint(groups[fold.test]) for fold in folds)


def test_one_group_cannot_be_cross_validated():
    with pytest.raises(InputError, match="2 recordings or groups"):
        group_folds(["a", "a"], 5)
