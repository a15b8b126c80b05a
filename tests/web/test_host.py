"""exports/host.js, in WebAssembly, against `imunet.Stream`."""

import json
import subprocess
import sys
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from imunet import InputError, Stream
from imunet.io import read_log
from imunet.models.feed import mount_input
from imunet.vocabulary import check_mount


@pytest.fixture(scope="module")
def host(node, web_runtime, exports):
    def run(*jobs):
        text = json.dumps([{"model": exports / "imunet.onnx"} | job for job in jobs], default=plain)
        command = [node, Path(__file__).with_name("drive_host.mjs")]
        return json.loads(subprocess.check_output(command, input=text, text=True))

    return run


def plain(value):
    return str(value) if isinstance(value, Path) else np.where(np.isnan(value), None, value).tolist()


def rows_of(vector):
    return np.column_stack([vector["time"], np.array(vector["samples"], float)])[:-1]


def cut(rows, size):
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def push(stream, rows):
    return stream.push(rows[:, 0], rows[:, 1:4], rows[:, 4:7], rows[:, 7])


def test_it_follows_python_through_restores_and_failed_runs(host, vectors, assert_same_events):
    options = {"mount": vectors["rough"]["mount_name"], "aggressive": {"brake": 0.09, "accelerate": 0.09, "turn": 2}}
    chunks, stream, updates, seen = cut(rows_of(vectors["rough"]), 20), Stream(**options), [], []
    for rows in chunks:
        updates.append(push(stream, rows))
        seen.append(
            (stream.state, stream.reason, stream.mount_known, stream.speed, [e.label for e in stream.open_events])
        )
    updates.append(stream.finish())
    (found,) = host({"chunks": chunks, "options": options, "restoreAt": [*range(0, 99, 3)], "failAt": [0, 20, 21]})

    assert [error["message"] for error in found["errors"]] == ["out of memory"] * 3
    assert_same_events(found["events"], [event._asdict() for update in updates for event in update.events])
    alerts = [pytest.approx(alert._asdict(), abs=1e-3) for update in updates for alert in update.alerts]
    assert found["alerts"] == alerts != []
    for ours, (*status, speed, ongoing) in zip(found["seen"], seen, strict=True):
        assert [ours["state"], ours["reason"], ours["mountKnown"]] == status
        assert ours["speed"] == (None if np.isnan(speed) else pytest.approx(speed, abs=1e-2))
        assert sorted(event["label"] for event in ours["open"]) == sorted(ongoing)


def test_a_file_of_the_first_contract_gives_pythons_events(host, shared, python_events, assert_same_events):
    log, model = read_log(shared / "drives/kitti_09_30_0018.csv.gz"), shared / "released/own.onnx"
    rows = np.column_stack([log.time, log.accel, log.gyro, log.time * np.nan])[log.time < 120]
    (found,) = host({"model": model, "chunks": cut(rows, 77), "restoreAt": [5, 9]})
    assert_same_events(found["events"], python_events(model, rows))


def test_wrong_units_are_named_and_give_no_events(host, vectors):
    rows = rows_of(vectors["plain"])
    fast = np.where(np.arange(8) == 7, 130, rows)
    wrong = {"time": rows * [1e3, *[1] * 7], "accel": rows / [1, *[9.81] * 3, *[1] * 4], "speed": fast}
    wrong["gyro"] = rows * [*[1] * 4, *[57.3] * 3, 1]
    for name, found in zip(wrong, host(*({"chunks": [each]} for each in wrong.values())), strict=True):
        assert (found["errors"][0]["input"], found["events"]) == (name, [])
        assert name in found["errors"][0]["message"]


def test_bad_rows_change_nothing(host, vectors):
    rows = rows_of(vectors["plain"])
    early, late = rows[:500], rows[500:]
    bad = [late[0], [[1, 2, 3]], np.vstack([late[:9], early[:1]]), late[:1] * np.nan, late + 1e7 * np.eye(8)[0]]
    clean, found = host({"chunks": [early, late]}, {"chunks": [early, *bad, late]})
    assert [error["input"] for error in found["errors"]] == ["rows", "rows", "time", "time", "time"]
    assert found["events"] == clean["events"] != []


def test_bad_options_are_refused(host, vectors):
    options = [
        {"agressive": {}},
        {"aggressive": {"braking": 0.3}},
        {"aggressive": {"brake": "0.3"}},
        {"aggressive": 0.3},
    ]
    options += [{"mount": [0, 0, 1]}, {"saved": None}, {"saved": {}}]
    other_model = {"chunks": cut(rows_of(vectors["plain"]), 900), "restoreAt": [1], "restoreWith": {"id": "other"}}
    results = host(*({"options": each} for each in options), other_model)
    assert [result["thrown"]["input"] for result in results] == ["options"] * (len(options) + 1)


def test_mounts_are_pythons(host):
    mounts = ["auto", "earth", " FLU ", "up", *map("".join, product("fblrud", repeat=3))]
    for mount, found in zip(mounts, host(*({"mount": mount} for mount in mounts)), strict=True):
        try:
            assert found == mount_input(check_mount(mount)).tolist()
        except InputError:
            assert found["thrown"]["input"] == "options"


def test_time_steps_do_not_drift(host):
    rows = np.zeros((30_002, 8))
    rows[:, 0], rows[:, 3] = 36_000 + np.arange(len(rows)) / 60, 9.8  # no whole number of microseconds
    exact, short = host({"chunks": cut(rows[:-1], 1000)}, {"chunks": cut(rows[:-2], 1000)})
    assert (exact["seen"][-1]["seconds"], exact["steps"] - short["steps"]) == (500, 1)


def test_webassembly_gives_the_vectors(node, web_runtime, exports):
    result = subprocess.run([node, exports / "check_vectors.js"], capture_output=True, text=True)
    assert result.returncode == 0 and result.stdout.count("ok: ") == 8, result.stdout + result.stderr


def test_an_ort_conversion_gives_the_same_events(host, exports, vectors, assert_same_events, tmp_path):
    converter = [sys.executable, "-m", "onnxruntime.tools.convert_onnx_models_to_ort", exports / "imunet.onnx"]
    subprocess.run([*converter, "--output_dir", tmp_path, "--optimization_style", "Fixed"], check=True)
    (found,) = host({"model": tmp_path / "imunet.ort", "chunks": cut(rows_of(vectors["plain"]), 50)})
    assert_same_events(found["events"], vectors["plain"]["events"])
