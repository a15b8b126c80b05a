import pytest

HOUR = [(0, 3600, "straight", 1)]


def harsh(peak, count=1, label="brake"):
    return [(10 * i, 10 * i + 3, label, "aggressive", 1, peak, 0) for i in range(count)]


@pytest.mark.parametrize(
    ("states", "events", "score"),
    [
        (HOUR, [], 100),
        (HOUR, [(0, 3, "brake", "normal", 1, 0.3, 0)], 100),
        (HOUR, harsh(0.37, 20), 50),
        (HOUR, harsh(0.8, 5), 50),  # four points each
        (HOUR, harsh(None, 5), 80),
        (HOUR, harsh(float("nan"), 5), 80),
        ([*HOUR, (3600, 7200, "stationary", 1), (7200, 9000, "unknown", 0)], harsh(0.37, 20), 50),
        ([(0, 60, "straight", 1)], harsh(0.37, 5), 50),  # counts as 15 minutes
    ],
)
def test_score_follows_the_documented_formula(make_result, states, events, score):
    assert make_result(states, events).summary["trip_score"]["score"] == score


def test_rate_is_per_hour_of_driving(make_result):
    states = [(0, 600, "straight", 1), (600, 6000, "stationary", 1)]
    trip = make_result(states, harsh(0.4, 2) + harsh(0.4, 1, "u_turn")).summary["trip_score"]
    assert (trip["harsh_per_hour"], trip["harsh_by_label"]) == (18, {"brake": 2, "u_turn": 1})


@pytest.mark.parametrize(
    ("states", "events"),
    [
        (None, []),
        (HOUR, None),
        ([(0, 60, "stationary", 1), (60, 62, "straight", 1)], []),
        (HOUR, [(0, 3, "pothole", "", 1, 0.9, 0)]),
    ],
)
def test_no_score_without_evidence(make_result, states, events):
    assert make_result(states, events).summary["trip_score"] is None
