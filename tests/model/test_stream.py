import gc
import runpy
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import onnx
import pytest
import torch

import imunet
from imunet.cli.main import main
from imunet.export.runner import shipped_graph
from imunet.io import read_log
from imunet.models.feed import Clock, log_chunks
from imunet.simulate import SCENARIOS, simulate_drive


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "model.onnx"
    assert main(["export", "--out", str(path), "--aggressive", "brake=0.05"]) == 0
    return path


@pytest.fixture(scope="module")
def log():
    return simulate_drive(100, 5, replace(SCENARIOS["town"], rates=(60,), gaps_per_hour=40)).recording


def streamed(log, size, model=None, restore=False, **settings):
    stream, updates = imunet.Stream(model, **settings), []
    for rows in (slice(start, start + size) for start in range(0, len(log.time), size)):
        speed = None if log.speed is None else log.speed[rows]
        updates.append(stream.push(1e6 + log.time[rows], log.accel[rows], log.gyro[rows], speed))
        if restore:
            before, stream = stream, imunet.Stream.restore(stream.save(), model)
            assert (stream.state, stream.open_events) == (before.state, before.open_events)
    updates.append(stream.finish())
    return [span for update in updates for span in update.states], sorted(
        e for update in updates for e in update.events
    )


@pytest.mark.parametrize("size", [1, 7, 50])
def test_any_chunking_gives_the_same_answer(log, size):
    for found, whole in zip(streamed(log, size), streamed(log, len(log.time)), strict=True):
        assert [span[:3] for span in found] == [span[:3] for span in whole] != []
        assert [span.confidence for span in found] == pytest.approx([span.confidence for span in whole], abs=1e-3)


def assert_same_events(found, expected):
    assert [tuple(event) for event in found] == [pytest.approx(tuple(event), abs=2e-3) for event in expected] != []


@pytest.mark.parametrize("size", [7, 50, 10**6])
def test_the_graphs_events_are_those_of_torch_on_a_real_drive(model, shared, size):
    log = read_log(shared / "drives/kitti_09_30_0033.csv.gz")
    assert_same_events(streamed(log, size)[1], streamed(log, 10**6, model)[1])


@pytest.mark.parametrize("in_torch", [False, True])
def test_a_restored_stream_loses_nothing(model, log, in_torch):
    log = replace(log, time=log.time + 86_400 * (log.time > 50))
    settings = {"model": model if in_torch else None, "aggressive": {"turn": 0.01, "brake": 0.01, "accelerate": 0.01}}
    states, events = streamed(log, 333, restore=True, **settings)
    assert (states, events) == streamed(log, 333, **settings)
    assert {event.severity for event in events if "lane" not in event.label} == {"aggressive"}


def test_a_stream_is_restored_only_whole_and_with_its_own_model(model):
    saved = imunet.Stream().save()
    with pytest.raises(imunet.InputError, match="another model"):
        imunet.Stream.restore(saved, model)
    for damaged in (saved[:-9], b"[]", b"\xff"):
        with pytest.raises(imunet.InputError, match="damaged"):
            imunet.Stream.restore(damaged)


def test_a_failed_run_leaves_the_stream_as_it_was(log, monkeypatch):
    stream = imunet.Stream()
    stream.push(log.time[:900], log.accel[:900], log.gyro[:900])
    saved = stream.save()
    monkeypatch.setattr(shipped_graph().session, "run", Mock(side_effect=MemoryError))
    with pytest.raises(MemoryError):
        stream.push(log.time[900:] + 3600, log.accel[900:], log.gyro[900:])
    assert stream.save() == saved


def test_an_export_is_signed_and_passes_its_own_vectors(exported):
    description = imunet.load_model(exported).description
    assert (description["name"], description["imunet_version"]) == ("default", version("imunet"))
    checker = runpy.run_path(Path(__file__).parents[2] / "exports/check_vectors.py")
    assert checker["main"](exported, exported.with_suffix(".vectors")) == 0


def test_a_stream_finds_what_causal_recognition_does(log):
    events = imunet.recognize(log, causal=True).events
    found = streamed(log, 100)[1]
    assert [event.label for event in found] == events["label"].to_pylist()
    assert [event.end for event in found] == pytest.approx(events["end"].to_pylist(), abs=0.2)


def test_the_future_does_not_change_a_causal_answer(model, log):
    ((samples, dt),) = log_chunks(log, Clock(), 1)
    whole, part = (model.run([(samples[:count], dt[:count])], "auto", causal=True) for count in (len(dt), 3000))
    for name, rows in part.items():
        np.testing.assert_allclose(rows, whole[name][: len(rows)], atol=1e-3)


def test_memory_stays_constant(model, drive):
    log, stream, sizes = drive.recording, imunet.Stream(model), []
    for start in range(0, 15000, 500):
        stream.push(log.time[start : start + 500], log.accel[start : start + 500], log.gyro[start : start + 500])
        if start in (2000, 14500):
            gc.collect()
            sizes.append(sum(x.untyped_storage().nbytes() for x in gc.get_objects() if type(x) is torch.Tensor))
    assert sizes[1] <= sizes[0] + 10_000


def test_bad_pushes_are_refused():
    stream = imunet.Stream()
    with pytest.raises(imunet.InputError, match=r"\(N, 3\)"):
        stream.push([0, 1], np.zeros((2, 2)), np.zeros((2, 3)))
    with pytest.raises(imunet.InputError, match="finite"):
        stream.push(np.nan, [0, 0, 9.8], [0, 0, 0])
    stream.push([5, 5.1], np.ones((2, 3)), np.ones((2, 3)))
    for wild in (-3600, 1e6):
        with pytest.raises(imunet.InputError, match="time jumps"):
            stream.push(wild, [0, 0, 9.8], [0, 0, 0])
    with pytest.raises(imunet.InputError, match="must be in seconds"):
        stream.push(20 * np.arange(1, 100), np.ones((99, 3)), np.ones((99, 3)))
    with pytest.raises(imunet.InputError, match="a speed for each"):
        stream.push([5.2, 5.3], np.ones((2, 3)), np.ones((2, 3)), [1, 2, 3])
    stream.finish()
    with pytest.raises(imunet.InputError, match="finished"):
        stream.push(0, [0, 0, 9.8], [0, 0, 0])


def test_the_file_is_small_and_standard(exported):
    graph = onnx.load(exported)
    assert exported.stat().st_size < 1e6
    assert graph.ir_version <= 9
    assert [(opset.domain, opset.version) for opset in graph.opset_import] == [("", 18)]
    assert not {node.op_type for node in graph.graph.node} & {"If", "Loop"}
    assert onnx.TensorProto.DOUBLE not in {tensor.data_type for tensor in graph.graph.initializer}
    assert b"site-packages" not in exported.read_bytes()


def assert_agrees(model, exported, log, size):
    parts = list(zip(*log_chunks(log, Clock(), 4), strict=True))
    samples, dt = (np.concatenate(part) for part in parts)
    chunks = [(samples[start : start + size], dt[start : start + size]) for start in range(0, len(dt), size)]
    expected, found = (
        model.run(zip(*parts, strict=True), "auto", True),
        imunet.load_model(exported).run(chunks, "auto", True),
    )
    for name in ("state_probs", "lateral_probs", "longitudinal_probs"):
        np.testing.assert_allclose(found[name], expected[name], atol=1e-3)
        assert (found[name].argmax(1) == expected[name].argmax(1)).mean() >= 0.999


@pytest.mark.parametrize("size", [1, 7, 50, 10**6])
def test_onnx_agrees_with_torch(model, exported, log, size):
    assert_agrees(model, exported, log, size)


@pytest.mark.parametrize("size", [7, 10**6])
def test_onnx_agrees_with_torch_on_a_real_drive(model, exported, shared, size):
    assert_agrees(model, exported, read_log(shared / "drives/iphone_austin.csv.gz"), size)


def test_onnx_does_not_drift_in_ten_hours(model, exported):
    assert_agrees(model, exported, simulate_drive(36000, 0, replace(SCENARIOS["mixed"], rates=(10,))).recording, 50_000)


def test_an_exported_file_recognises_with_its_own_limits(exported, drive):
    result, causal = imunet.recognize(drive.recording, exported), imunet.recognize(drive.recording, causal=True)
    assert result.summary["causal"]
    assert result.events.select(["start", "end", "label"]) == causal.events.select(["start", "end", "label"])
    assert {row["severity"] for row in result.events.to_pylist() if row["label"] == "brake"} == {"aggressive"}


def test_an_aggressive_brake_alerts_within_a_second(scripted):
    log, stream, told = (
        scripted((12, 0, 0), (2.5, -1.5, 0), (8, 0, 0), (2.5, -5, 0), (5, 0, 0), start=20),
        imunet.Stream(mount="flu"),
        [],
    )
    for start in range(0, len(log.time), 10):
        rows = slice(start, start + 10)
        told += [
            (log.time[rows][-1], alert) for alert in stream.push(log.time[rows], log.accel[rows], log.gyro[rows]).alerts
        ]
    ((now, alert),) = told
    crossing = 22.5 + 0.11  # where the tapered edge passes 0.36 g
    assert alert.label == "brake"
    assert alert.time == pytest.approx(crossing, abs=0.5)
    assert now < crossing + 1
    assert stream.speed_sd > 0
