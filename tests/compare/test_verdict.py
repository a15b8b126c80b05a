"""Who is said to have won, against scipy's tests."""

import numpy as np
import pytest
from scipy import stats

from imunet.compare.standings import Standings
from imunet.compare.verdict import verdict

ERROR = "state error"


def standings(**errors):
    """From each model's state errors (seeds, recordings)."""
    return Standings.of(
        {
            model: [[{("state", "a", "a"): 1 - error, ("state", "a", "b"): error} for error in run] for run in runs]
            for model, runs in errors.items()
        }
    )


def test_over_seeds_alone_a_lead_has_welch_s_interval():
    first, second = [0.10, 0.12, 0.11], [0.2, 0.15, 0.3, 0.22]
    found = standings(a=[[error] * 2 for error in first], b=[[error] * 2 for error in second]).lead("a", "b", ERROR)
    assert found[1:] == pytest.approx(stats.ttest_ind(second, first, equal_var=False).confidence_interval())


def test_over_recordings_alone_it_has_the_paired_t_test_s():
    first, second = np.random.default_rng(0).uniform(0, 0.3, 6) + np.random.default_rng(1).uniform(0, 0.02, (2, 6))
    _, low, high = standings(a=[first], b=[second]).lead("a", "b", ERROR)
    expected = stats.ttest_rel(second, first).confidence_interval()
    assert (low + high, high - low) == pytest.approx((sum(expected), expected.high - expected.low), rel=0.06)


def test_a_clear_lead_wins():
    text = verdict(standings(worse=[[0.2, 0.3]], better=[[0.1, 0.2]]), ERROR, trained=["better"])
    assert text.startswith("“better” wins on state error by 10.00 points: 15.00% against 25.00% for “worse”.")
    assert "one seed" in text


def test_a_lead_within_the_spread_of_any_model_does_not():
    steady, close, erratic = ([[error] * 2 for error in runs] for runs in ([0.1, 0.1], [0.11, 0.11], [0.05, 0.3]))
    text = verdict(standings(steady=steady, close=close, erratic=erratic), ERROR)
    assert text.startswith("No clear winner on state error. “steady” leads by 1.00 points")
    assert text.endswith("Its lead over “erratic” is within the spread.")


@pytest.mark.parametrize(
    ("errors", "words"),
    [({"a": [[0.1]], "b": [[0.2]]}, "cannot tell"), ({"a": [[0.1]], "b": [[0.1]]}, "tie"), ({"a": [[0.1]]}, "Only")],
)
def test_too_little_to_go_by_is_no_win(errors, words):
    text = verdict(standings(**errors), ERROR)
    assert words in text and " wins " not in text
