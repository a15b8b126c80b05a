import csv
import io
import json
from datetime import UTC, datetime

import numpy as np
import pytest

from imunet.io import Recording, read_labels
from imunet.io.atomic import atomic_path
from imunet.io.results.result import result_files
from imunet.io.results.route import Route

METRES = 111_195  # in a degree of latitude


def northwards(speed=None, fixes=None, start=None):
    """600 s at 10 m/s from 100 s on, with a fix at each of the times `fixes`."""
    time = np.arange(0, 600.1, 0.25)
    positions = None
    if fixes is not None:
        positions = np.column_stack([fixes, 50 + np.maximum(fixes - 100, 0) * 10 / METRES, np.full(len(fixes), -3.0)])
    logged = None if speed is None else np.where(time < 100, 0, speed)
    return Recording("drive", time, np.zeros((len(time), 3)), None, speed=logged, positions=positions, start=start)


def rows(content):
    return list(csv.DictReader(io.StringIO(content.decode())))


def test_a_failed_write_keeps_the_old_file_and_leaves_nothing(tmp_path):
    target = tmp_path / "model.onnx"
    target.write_text("old")
    with pytest.raises(RuntimeError), atomic_path(target) as temporary:
        assert (temporary.parent, temporary.suffix) == (tmp_path, ".onnx")
        temporary.write_text("half")
        raise RuntimeError
    assert ([path.name for path in tmp_path.iterdir()], target.read_text()) == (["model.onnx"], "old")


def test_files_have_the_documented_columns(make_result):
    events = [(0.1 + 0.2, 2, "brake", "normal", 0.912345, float("nan"), -0.01)]
    states = [(0, 2, "straight", 1), (2, 3, "unknown", 0, "handled")]
    files = result_files(make_result(states, events, model=np.float32("nan")))
    assert (
        files["states.csv"]
        == b"start,end,label,confidence,reason\n0.0,2.0,straight,1.0,\n2.0,3.0,unknown,0.0,handled\n"
    )
    assert files["events.csv"].decode().splitlines() == [
        "start,end,label,severity,confidence,peak_g,heading_change_deg,clock,latitude,longitude,speed",
        "0.3,2.0,brake,normal,0.9123,,0.0,,,,",
    ]
    summary = json.loads(files["summary.json"])
    assert (summary["model"], summary["mount"]["matrix"][0]) == (None, [1, 0, 0])
    assert (summary["unknown_seconds"], summary["quality"]["handled_seconds"]) == ({"handled": 1}, 1)
    assert (summary["start"], summary["distance_km"]) == (None, None) and "events.geojson" not in files


@pytest.mark.parametrize("name", ["=1+1", "+left", "-right", "@home"])
def test_class_names_stay_text_and_come_back_as_labels(tmp_path, make_result, name):
    content = result_files(make_result([(0, 1, name, 1)], None))["states.csv"]
    (tmp_path / "states.csv").write_bytes(content)
    assert rows(content)[0]["label"] == f"'{name}"
    assert read_labels(tmp_path / "states.csv")[0].label == name


def test_events_get_a_clock_time_a_place_and_a_speed(make_result):
    log = northwards(fixes=np.r_[0, 100:350], start=datetime(2024, 12, 31, 23, 58, tzinfo=UTC))
    files = result_files(make_result(log=log))
    away, brake, turn = rows(files["events.csv"])
    assert (away["clock"], brake["clock"]) == ("2024-12-31T23:59:40.000+00:00", "2025-01-01T00:03:00.000+00:00")
    assert (float(away["latitude"]), float(brake["longitude"]), float(brake["speed"])) == (50, -3, 10)
    assert (float(brake["latitude"]) - 50) * METRES == pytest.approx(2000, abs=0.1)
    assert turn["latitude"] == turn["longitude"] == turn["speed"] == ""
    track, *points = json.loads(files["events.geojson"])["features"]
    assert track["geometry"]["type"] == "MultiLineString" and track["geometry"]["coordinates"][0][0] == [-3, 50]
    assert [point["properties"]["label"] for point in points] == ["accelerate", "brake"]
    assert points[1]["geometry"]["coordinates"] == [-3, float(brake["latitude"])]


@pytest.mark.parametrize(
    ("log", "estimate", "km", "source", "speed"),
    [
        (northwards(fixes=np.arange(601)), 20, 5, "gps", 10),
        (northwards(speed=10), 20, 5, "gps", 10),
        (northwards(), 20, 10, "estimate", 20),
        (northwards(fixes=np.arange(351)), 20, 7.5, "estimate", 10),
        (northwards(fixes=np.arange(351)), None, None, None, 10),
        (northwards(), None, None, None, None),
    ],
)
def test_distance_is_from_gps_or_else_marked_as_an_estimate(make_result, log, estimate, km, source, speed):
    result = make_result(log=log, speed=estimate)
    assert (result.summary["distance_km"], result.summary["distance_source"]) == (pytest.approx(km, abs=0.02), source)
    assert result.summary["harsh"]["per_100km"] == (km and pytest.approx(100 / km, abs=0.1))
    assert result.events["speed"][1].as_py() == speed


@pytest.mark.parametrize("bad", [[0], [300], [600], [200, 201], list(range(400, 410))])
@pytest.mark.parametrize("degrees", [0.02, 40])
def test_bad_fixes_move_nothing(make_result, bad, degrees):
    log = northwards(fixes=np.arange(601.0))
    log.positions[bad, 2] += degrees
    result = make_result(log=log, speed=10)
    assert (result.route.degrees[:, 1] == -3).all() and len(result.route.time) > 580
    assert (result.summary["distance_km"], result.events["longitude"][1].as_py()) == (pytest.approx(5, abs=0.02), -3)


def test_a_real_leap_parts_the_route():
    positions = northwards(fixes=np.arange(601.0)).positions
    positions[300:, 1] += 0.1
    route = Route.through(positions)
    assert np.count_nonzero(~route.joined) == 1 and len(route.time) >= 597
