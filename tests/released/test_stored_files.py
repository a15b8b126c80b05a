"""What the first release wrote still opens, and finds what it found then."""

import csv
import json
import subprocess
import sys

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file

import imunet
from imunet.io import read_log
from imunet.models.checkpoints import OURS, read_checkpoint
from imunet.models.files import save_model
from imunet.models.stored import describe

MODELS = ["tuned.safetensors", "own.safetensors", "states_paper.safetensors", "events_paper.safetensors"]
SAME_SHARE = 0.9


@pytest.fixture(scope="module")
def released(shared):
    return shared / "released"


@pytest.fixture(scope="module")
def log(shared):
    return read_log(shared / "drives/kitti_09_30_0018.csv.gz")


def overlap(a, b):
    return max(min(a["end"], b["end"]) - max(a["start"], b["start"]), 0)


def length(span):
    return span["end"] - span["start"]


def share_matched(spans, others):
    def same(a, b):
        return a["label"] == b["label"] and overlap(a, b) >= 0.5 * max(length(a), length(b))

    return sum(any(same(span, other) for other in others) for span in spans) / len(spans)


def spans_in(path):
    with path.open() as file:
        return [row | {"start": float(row["start"]), "end": float(row["end"])} for row in csv.DictReader(file)]


@pytest.mark.parametrize("name", [*MODELS, "own.onnx", "own.ckpt"])
def test_it_finds_the_same_events_and_states(name, released, log):
    result = imunet.recognize(log, released / name)
    stem = name.replace(".ckpt", ".safetensors").replace(".", "_")
    tables = {path.name.split(".")[1]: spans_in(path) for path in (released / "expected").glob(f"{stem}.*.csv")}
    assert tables.keys() == {table for table in ("states", "events") if getattr(result, table) is not None}
    if expected := tables.get("events"):
        found = result.events.to_pylist()
        assert share_matched(expected, found) >= SAME_SHARE
        # The drive has a dropout, which used to cut an event short and no longer does.
        assert len(found) - 1 <= len(expected) / SAME_SHARE
    if expected := tables.get("states"):
        pairs = [(a, b) for a in expected for b in result.states.to_pylist() if a["label"] == b["label"]]
        assert sum(overlap(a, b) for a, b in pairs) / sum(map(length, expected)) >= SAME_SHARE


@pytest.mark.parametrize("name", MODELS)
def test_it_keeps_its_classes_and_weights_through_a_new_file(name, released, tmp_path):
    save_model(imunet.load_model(released / name), tmp_path / name)
    model = imunet.load_model(tmp_path / name)
    with safe_open(released / name, "pt") as file:
        before = json.loads(file.metadata()["imunet"])["config"]
    assert [model.config.get(key) for key in ("states", "events")] == [before.get(key) for key in ("states", "events")]
    weights = {key.replace(".scorer.", "."): value for key, value in model.state_dict().items()}
    for key, value in load_file(released / name).items():
        assert torch.equal(weights[key], value), key


def test_a_checkpoint_is_migrated_for_training_to_go_on(released):
    checkpoint, model = read_checkpoint(released / "own.ckpt"), imunet.load_model(released / "own.safetensors")
    assert checkpoint[OURS]["migrated"]
    assert checkpoint[OURS]["model"] == describe(model)
    assert checkpoint["state_dict"].keys() == model.state_dict(prefix="model.").keys()
    torch.testing.assert_close(checkpoint[OURS]["best"]["weights"], model.state_dict())


def test_opening_a_checkpoint_does_not_import_lightning(released):
    script = "import sys, imunet; imunet.load_model(sys.argv[1]); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script, released / "own.ckpt"], capture_output=True, check=True)
    assert b"torch" in done.stdout.split() and b"lightning" not in done.stdout.split()
