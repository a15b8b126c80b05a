"""The files in exports/ follow from the shipped model. `scripts/build-exports` makes them again."""

import base64
import json
import runpy
from dataclasses import asdict
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import torch

from imunet import load_model
from imunet.models.base import Layout
from imunet.models.feed import Clock, mount_input
from imunet.models.joining import MIN_EVENT_STEPS, Joiner
from imunet.nn.frontend.framing import MAX_GAP_SECONDS, STEP_SECONDS
from imunet.vocabulary import AGGRESSIVE_G, U_TURN_DEGREES

STALE = "exports/ is stale: run scripts/build-exports"


@pytest.fixture(scope="module")
def checker(exports):
    return SimpleNamespace(**runpy.run_path(exports / "check_vectors.py"))


@pytest.fixture(scope="module")
def exported(exports):
    return load_model(exports / "imunet.onnx")


@pytest.fixture(params=["plain", "rough"])
def vector(request, vectors):
    return vectors[request.param]


def outputs_of(model, vector):
    return model.open(vector["mount_name"])(*(np.array(vector[name], np.float32) for name in ("samples", "dt")))


def test_the_file_gives_the_shipped_models_outputs(checker, exported, vector):
    difference = checker.largest_difference(outputs_of(exported, vector), outputs_of(load_model(), vector))
    assert difference <= vector["tolerance"], STALE


def test_slightly_different_weights_are_noticed(checker, exported, vectors):
    model, vector = load_model(), vectors["plain"]
    with torch.no_grad():
        for weights in model.causal.parameters():
            weights *= 1.002
    assert checker.largest_difference(outputs_of(exported, vector), outputs_of(model, vector)) > vector["tolerance"]


@pytest.mark.parametrize("size", [7, 100_000])
def test_the_vectors_hold_the_files_outputs(checker, exported, vector, size):
    found = checker.run_in_chunks(exported.session, vector, size)
    assert checker.largest_difference(found, vector["outputs"] | vector["rows"]) <= vector["tolerance"], STALE


def test_the_vectors_hold_pythons_inputs_and_events(exported, vector, python_events, assert_same_events):
    time = np.array(vector["time"])
    np.testing.assert_allclose(vector["dt"], Clock().steps(time - time[0]), atol=5e-7, err_msg=STALE)
    assert vector["mount"] == mount_input(vector["mount_name"]).tolist(), STALE
    rows = np.column_stack([time, np.array(vector["samples"], float)])
    assert_same_events(vector["events"], python_events(exported, rows, mount=vector["mount_name"]))


def test_the_file_is_small_and_ends_in_todays_metadata(exports):
    data = (exports / "imunet.onnx").read_bytes()
    assert len(data) < 1e6
    meta = json.loads(data[data.rindex(b'{"contract"') :])  # as hosts without a metadata call read it
    expected = asdict(load_model().layout(causal=True)) | {
        "step_seconds": STEP_SECONDS,
        "max_gap_seconds": MAX_GAP_SECONDS,
        "min_event_steps": MIN_EVENT_STEPS,
        "u_turn_degrees": U_TURN_DEGREES,
        "aggressive": AGGRESSIVE_G,
    }
    assert {name: meta[name] for name in expected} == expected, STALE


def test_the_graphs_have_todays_joiner(exported, exports):
    """No vector reaches every rule, so the table of rules is looked for itself."""
    alone = onnx.load_from_string(base64.b64decode((exports / "joiner.js").read_text().split('"')[1]))
    classes = json.loads(alone.metadata_props[0].value)["classes"]
    for graph, tracks in (
        (alone, {"track": classes}),
        (onnx.load(exports / "imunet.onnx"), exported.layout(True).tracks),
    ):
        rules = Joiner(Layout(tracks=tracks), AGGRESSIVE_G).events.rules
        assert any(np.array_equal(onnx.numpy_helper.to_array(table), rules) for table in graph.graph.initializer), STALE


def test_every_node_has_its_own_name(exports):
    """ONNX Runtime 1.20 names a fused node after the old one, and then refuses two nodes with one name."""
    names = [node.name for node in onnx.load(exports / "imunet.onnx").graph.node]
    assert all(names) and len(set(names)) == len(names)
