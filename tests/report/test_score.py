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


@pytest.mark.parametrize("forward", [0, 0.3])
def test_brakes_that_could_not_be_seen_are_blank_and_there_is_no_score(make_result, forward):
    summary = make_result(HOUR, harsh(0.4, 1, "left_turn"), forward=forward).summary
    assert summary["trip_score"] is None and "forward" in summary["no_score"]
    assert summary["harsh"]["by_kind"] == {"accelerate": None, "brake": None, "turn": 1, "lane_change": 0}
    assert summary["harsh"]["events"] is summary["harsh"]["per_hour"] is None


def test_pedals_are_judged_on_the_time_in_which_they_were_seen(make_result):
    assert make_result(HOUR, harsh(0.37, 15), forward=0.75).summary["trip_score"]["score"] == 50


@pytest.mark.parametrize(
    ("reason", "is_scored"), [("handled", False), ("sensor", False), ("no_vehicle", True), ("gap", True)]
)
def test_a_drive_that_is_mostly_unknown_has_no_score_but_a_walk_or_a_break_is_no_drive(make_result, reason, is_scored):
    summary = make_result([(0, 300, "straight", 1), (300, 1000, "unknown", 0, reason)], []).summary
    assert (summary["trip_score"] is not None, summary["harsh"]["by_kind"]["brake"] == 0) == (is_scored, is_scored)


def test_a_model_is_scored_only_on_kinds_that_it_can_find(make_result):
    assert make_result(HOUR, [], classes=["pothole"]).summary["trip_score"] is None
    summary = make_result(HOUR, [], classes=["left_turn"], forward=0).summary
    assert summary["harsh"]["by_kind"] == {"accelerate": None, "brake": None, "turn": 0, "lane_change": None}


def test_trips_are_cut_at_long_stops_gaps_and_walks(make_result):
    idle = [("stationary", 200), ("stationary", 400), ("unknown", 20, "gap"), ("unknown", 86_400, "gap")]
    idle += [("unknown", 60, "no_vehicle"), ("unknown", 400, "handled")]
    states, time = [(0, 600, "straight", 1)], 600
    for label, seconds, *reason in idle:
        states += [(time, time + seconds, label, 1, *reason), (time + seconds, time + seconds + 600, "straight", 1)]
        time += seconds + 600
    trips = make_result(states, [(2000, 2003, "brake", "aggressive", 1, 0.4, 0)], speed=10).summary["trips"]
    assert [(trip["start"], trip["end"]) for trip in trips] == [(0, 1400), (1800, 3020), (89420, 90020), (90080, 91680)]
    assert [trip["trip_score"]["harsh_events"] for trip in trips] == [0, 1, 0, 0]
    assert trips[0]["distance_km"] == 12
