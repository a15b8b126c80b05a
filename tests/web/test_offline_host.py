"""exports/offline.js, in WebAssembly, against `imunet.recognize`."""

import json
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import imunet
from imunet.export.offline.graph import MAX_TRIP_SECONDS
from imunet.simulate import SCENARIOS, simulate_drive
from imunet.vocabulary import aggressive_limits, mount_letters

PARKED_AT, PARKED_SECONDS = 120, 900
GENTLE = {"brake": 0.1, "turn": 0.05}


@pytest.fixture(scope="module")
def drive():
    return simulate_drive(240, 11, replace(SCENARIOS["calm"], roads=("town",), rates=(25,)))


@pytest.fixture(scope="module")
def recordings(drive):
    whole = drive.recording
    parked = replace(whole, time=whole.time + PARKED_SECONDS * (whole.time > PARKED_AT))
    return {"plain": replace(whole, speed=None), "declared": whole, "parked": parked}


def rows_of(recording, origin=1.7e9):
    speed = [] if recording.speed is None else [recording.speed]
    rows = np.column_stack([origin + recording.time, recording.accel, recording.gyro, *speed])
    return np.where(np.isnan(rows), None, rows).tolist()


@pytest.fixture(scope="module")
def trips(drive, recordings):
    made = {name: {"rows": rows_of(recording)} for name, recording in recordings.items()}
    made["declared"] |= {"options": {"mount": mount_letters(drive.mount), "aggressive": GENTLE}, "typed": True}
    rows = made["plain"]["rows"]
    made |= {"one": {"rows": rows[:1]}, "two": {"rows": rows[:2]}, "empty": {"rows": []}}
    stamps = (start + step for start in range(0, MAX_TRIP_SECONDS + 100, 50) for step in (0, 0.1))
    made["long"] = {"rows": [[seconds, *rows[0][1:]] for seconds in stamps]}
    made["ms"] = {"rows": [[1000 * seconds, *readings] for seconds, *readings in rows]}
    made["g"] = {"rows": (np.array(rows, float) / [1, 9.81, 9.81, 9.81, 1, 1, 1]).tolist()}
    made |= {"flat": {"rows": rows[0]}, "misspelt": {"rows": rows[:9], "options": {"agressive": {}}}}
    made["backward"] = {"rows": rows[100:200] + rows[:100]}
    return made


@pytest.fixture(scope="module")
def answers(node, web_runtime, trips):
    script = Path(__file__).with_name("refine_trips.mjs")
    done = subprocess.run([node, script], input=json.dumps(trips), capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("name", ["plain", "declared"])
def test_a_trip_gives_what_python_gives(answers, trips, recordings, assert_same_events, name):
    options, found = trips[name].get("options", {}), answers[name]
    limits = aggressive_limits(options.get("aggressive"))
    expected = imunet.load_model().find(recordings[name], options.get("mount", "auto"), False, limits)
    assert_same_events(found["events"], [event._asdict() for event in expected.events])
    assert found["events"] == sorted(found["events"], key=lambda event: event["start"])
    assert found["states"] == [pytest.approx(state._asdict(), abs=1e-3) for state in expected.states]
    assert found["signals"].keys() == {"time", "forward", "left", "yaw_rate", "speed", "speed_sd"}
    for signal, values in found["signals"].items():
        np.testing.assert_allclose(np.array(values, float), getattr(expected.motion, signal), atol=1e-3)


def test_a_long_stop_keeps_the_times_after_it(answers, recordings, assert_same_events):
    found, expected = (
        answers["parked"],
        imunet.load_model().find(recordings["parked"], "auto", False, aggressive_limits()),
    )
    assert any(event.start > PARKED_SECONDS for event in expected.events)
    assert_same_events(found["events"], [event._asdict() for event in expected.events], tolerance=0.2)
    assert found["states"] == [pytest.approx(state._asdict(), abs=0.2) for state in expected.states]


def test_the_shortest_trips_have_nothing_to_say(answers):
    assert answers["one"]["events"] == answers["two"]["events"] == answers["one"]["states"] == []
    assert [state["label"] for state in answers["two"]["states"]] == ["unknown"]


CAUSES = {
    "empty": ("rows", "no samples"),
    "flat": ("rows", "a trip is rows"),
    "long": ("rows", "8 hours"),
    "backward": ("time", "jumps by -"),
    "ms": ("time", "not ms"),
    "g": ("accel", "not g"),
    "misspelt": ("options", "agressive"),
}


@pytest.mark.parametrize("name", CAUSES)
def test_bad_input_is_refused_with_its_cause(answers, name):
    named, cause = CAUSES[name]
    assert answers[name]["input"] == named and cause in answers[name]["message"]
