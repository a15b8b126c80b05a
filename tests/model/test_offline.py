"""exports/imunet-offline.onnx against the shipped model. `scripts/build-exports` makes it again."""

import copy
import json
import runpy
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import onnx
import pyarrow.csv
import pytest
import torch

import imunet
from imunet.cli.main import main
from imunet.errors import InputError
from imunet.export.offline.assembly import assemble
from imunet.export.offline.check import differences
from imunet.export.offline.graph import MAX_TRIP_SECONDS, PIECE_SAMPLES
from imunet.export.offline.parts import summing
from imunet.export.runner import open_session
from imunet.export.writer import export_model
from imunet.io import Recording, read_log, write_log
from imunet.models.feed import Clock, log_chunks
from imunet.models.papers import StatesPaper
from imunet.nn.frontend.plausibility import COMPLAINTS
from imunet.ops.reference.recurrence import BLOCK_STEPS
from imunet.simulate import SCENARIOS, simulate_drive

FILE = Path(__file__).resolve().parents[2] / "exports" / "imunet-offline.onnx"
STALE = "exports/ is stale: run scripts/build-exports"


@pytest.fixture(scope="module")
def exported():
    return imunet.load_model(FILE)


def assert_matches(model, exported, recording, mount="auto"):
    found = differences(model, exported, recording, mount)
    assert {"events", "state_path", "speed"} <= found.keys()
    assert not {name: size for name, size in found.items() if not size <= 1e-3}, STALE


def first(recording, count):
    speed = None if recording.speed is None else recording.speed[:count]
    columns = {name: getattr(recording, name)[:count] for name in ("time", "accel", "gyro")}
    return replace(recording, speed=speed, **columns)


def nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes(attribute.g)


@pytest.mark.parametrize("count", [1, 2, 11, 400, PIECE_SAMPLES, PIECE_SAMPLES + 1])
def test_a_trip_of_any_length_matches_torch(model, exported, drive, count):
    assert_matches(model, exported, first(drive.recording, count))


@pytest.mark.parametrize("mount", ["auto", "lbu", "earth"])
def test_a_trip_with_gaps_and_bad_samples_matches_torch(model, exported, mount):
    made = simulate_drive(400, 5, replace(SCENARIOS["town"], rates=(100,), gaps_per_hour=40)).recording
    time, accel = made.time + 500 * (made.time > 200), made.accel.copy()
    accel[PIECE_SAMPLES - 3 : PIECE_SAMPLES + 3], accel[2 * PIECE_SAMPLES] = np.nan, 50
    assert_matches(model, exported, replace(made, time=time, accel=accel), mount)


@pytest.mark.parametrize("name", ["ferreira_21", "harsh_00", "iphone_austin"])
def test_a_real_drive_matches_torch(model, exported, shared, name):
    assert_matches(model, exported, read_log(shared / "drives" / f"{name}.csv.gz"))


@pytest.mark.parametrize(
    ("wrong", "factor"), [(None, 1), ("time", 1000), ("accel", 1 / 9.81), ("gyro", 57.3), ("speed", 3.6)]
)
def test_wrong_units_are_reported_and_give_no_events(exported, wrong, factor):
    recording = simulate_drive(300, 3, replace(SCENARIOS["calm"], roads=("town",), rates=(25,))).recording
    recording = first(recording, 100) if wrong == "time" else recording
    recording = replace(recording, **{wrong: getattr(recording, wrong) * factor}) if wrong else recording
    outputs = exported.call(log_chunks(recording, Clock(), tail_seconds=1), "auto")
    named = [name for name, marked in zip(COMPLAINTS, outputs["implausible"], strict=True) if marked]
    assert named[:1] == ([wrong] if wrong else [])
    assert (len(outputs["events"]) > 0) == (wrong is None)


def test_the_vectors_hold_the_files_outputs(exported):
    checker = runpy.run_path(FILE.with_name("check_vectors.py"))
    vector = json.loads((FILE.with_name("offline-vectors") / "call.json").read_text())
    found = checker["run_once"](exported.session, vector)
    assert checker["largest_difference"](found, vector["outputs"]) <= vector["tolerance"], STALE


def test_slightly_different_weights_are_noticed(model, exported, drive):
    changed = copy.deepcopy(model)
    with torch.no_grad():
        for weights in changed.offline.parameters():
            weights *= 1.002
    assert max(differences(changed, exported, drive.recording, "auto").values()) > 1e-3


def test_recognize_gives_the_same_tables_from_the_file(drive, tmp_path):
    write_log(tmp_path / "trip.csv", drive.recording)
    for out, model in {"torch": [], "onnx": ["--model", str(FILE)]}.items():
        options = ["--out", str(tmp_path / out), "--aggressive", "brake=0.1"]
        assert main(["recognize", str(tmp_path / "trip.csv"), *options, *model]) == 0
    for table in ("states.csv", "events.csv"):
        found, expected = (pyarrow.csv.read_csv(next((tmp_path / out).rglob(table))) for out in ("onnx", "torch"))
        assert len(expected) > 3
        assert found.to_pylist() == [pytest.approx(row, abs=2e-3) for row in expected.to_pylist()]


def test_the_file_is_small_and_plain_and_describes_todays_model(model):
    data, graph = FILE.read_bytes(), onnx.load(FILE)
    assert len(data) < 1e6
    assert graph.ir_version <= 9 and not graph.functions
    assert [(opset.domain, opset.version) for opset in graph.opset_import] == [("", 18)]
    assert {node.domain for node in nodes(graph.graph)} == {""}
    names = [node.name for node in nodes(graph.graph)]
    assert all(names) and len(set(names)) == len(names), "ONNX Runtime 1.20 needs names that differ"
    meta = json.loads(data[data.rindex(b'{"contract"') :])
    expected = asdict(model.layout(causal=False)) | {"max_trip_seconds": MAX_TRIP_SECONDS}
    assert {name: meta[name] for name in expected} == expected, STALE


def test_it_does_not_pass_for_a_live_model(exported, drive):
    with pytest.raises(InputError, match="whole trips"):
        imunet.Stream(exported)
    with pytest.raises(InputError, match="whole trips"):
        imunet.recognize(drive.recording, exported, causal=True)


def test_a_trip_past_the_limit_is_refused(exported, drive):
    count = 5 * MAX_TRIP_SECONDS + 200
    accel, gyro = (np.resize(values, (count, 3)) for values in (drive.recording.accel, drive.recording.gyro))
    with pytest.raises(InputError, match="takes up to 8"):
        exported.find(Recording("long", np.arange(count) / 5, accel, gyro), "auto", False, {})


def test_a_model_without_an_offline_graph_is_refused(tmp_path):
    with pytest.raises(InputError, match="without --offline"):
        export_model(StatesPaper(), tmp_path / "model.onnx", offline=True)
    assert not list(tmp_path.iterdir())


def test_a_sum_in_blocks_exports_and_is_the_recurrence():
    """For widths and lengths that it was not traced with, and twice in one graph."""
    inputs = {"wide": ["steps", 5], "narrow": ["steps", 1], "keep": ["steps", 1], "first": [5], "second": [1]}
    body = "wide_sums = part.sum(wide, keep, first) narrow_sums = part.sum(narrow, keep, second)"
    graph = assemble(inputs, {"wide_sums": ["steps", 5], "narrow_sums": ["steps", 1]}, body, {"sum": summing()})
    session, rng = open_session(graph.SerializeToString()), np.random.default_rng(0)
    for steps in (1, BLOCK_STEPS - 1, BLOCK_STEPS, BLOCK_STEPS + 1, 5 * BLOCK_STEPS + 7):
        values, total = rng.normal(size=(steps, 6)), rng.normal(size=6)
        keep = (1 - rng.random((steps, 1)) / 50) * (rng.random((steps, 1)) > 0.01)
        feed = map(np.float32, (values[:, :5], values[:, 5:], keep, total[:5], total[5:]))
        found = np.hstack(session.run(None, dict(zip(inputs, feed, strict=True))))
        expected = [total := keep[step] * total + values[step] for step in range(steps)]
        np.testing.assert_allclose(found, expected, atol=1e-4)
