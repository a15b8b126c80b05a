"""Export: trace a model, check the file against torch, and only then write it."""

import json
import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx

from imunet.errors import InputError
from imunet.export.offline.check import offline_difference
from imunet.export.offline.graph import offline_graph
from imunet.export.runner import file_id, open_onnx
from imunet.export.segments import segment_difference, segment_graph
from imunet.export.streaming import streaming_graph
from imunet.io.atomic import atomic_path
from imunet.models.base import Model
from imunet.models.events_paper.model import EventsPaper
from imunet.models.feed import Clock, log_chunks
from imunet.models.recognizer import Recognizer
from imunet.models.stepwise import StepFinder, StepModel
from imunet.simulate import SCENARIOS, simulate_drive
from imunet.vocabulary import aggressive_limits, mount_letters

TOLERANCE = 1e-3


def export_model(
    model: Model, path: str | os.PathLike[str], aggressive: Mapping[str, float] | None = None, offline: bool = False
) -> float:
    """Write `model` as one ONNX file: for streams or, if `offline`, for whole trips.

    Returns the largest difference from torch in any output on a test drive.
    """
    if Path(path).suffix.lower() != ".onnx":
        raise InputError(f"{path}: the name of an exported file must end in .onnx")
    if offline:
        if not isinstance(model, Recognizer):
            raise InputError(f"a {model.kind} model has no whole-trip graph; export it without --offline")
        graph, check = offline_graph(model, aggressive_limits(aggressive)), partial(offline_difference, model)
    elif isinstance(model, StepModel):
        graph, check = streaming_graph(model, aggressive_limits(aggressive)), partial(_streaming_difference, model)
    elif isinstance(model, EventsPaper):
        graph, check = segment_graph(model, aggressive_limits(aggressive)), partial(segment_difference, model)
    else:
        raise InputError(f"a {model.kind} model cannot be exported")
    _sign(graph, model.name)
    onnx.checker.check_model(graph)
    with atomic_path(path) as temporary:
        temporary.write_bytes(graph.SerializeToString())
        difference = check(open_onnx(temporary))
        if not difference <= TOLERANCE:
            raise InputError(f"the exported graph differs from torch by {difference:.2g}, so {path} was not written")
    return difference


def _sign(graph: onnx.ModelProto, name: str) -> None:
    """Say which model this is, and what wrote it."""
    graph.producer_name, graph.producer_version = "imunet", version("imunet")
    (entry,) = graph.metadata_props
    signature = {"name": name, "imunet_version": graph.producer_version, "id": file_id(graph.graph.SerializeToString())}
    entry.value = json.dumps(json.loads(entry.value) | signature)


def _streaming_difference(model: StepModel, exported: object) -> float:
    """The exported file gets chunks of many sizes, and torch gets the drive whole."""
    assert isinstance(exported, StepFinder)
    drive = simulate_drive(180, scenario=replace(SCENARIOS["town"], rates=(60,), gaps_per_hour=30))
    ((samples, dt),) = log_chunks(drive.recording, Clock(), tail_seconds=1)
    edges = np.cumsum(np.resize([1, 7, 50, 1, 1, 333], len(dt) // 60))
    chunks = [chunk for chunk in zip(np.split(samples, edges), np.split(dt, edges), strict=True) if len(chunk[1])]
    differences = []
    for mount in ("auto", mount_letters(drive.mount)):
        expected, found = model.run([(samples, dt)], mount, causal=True), exported.run(chunks, mount, causal=True)
        differences += [np.abs(found[name] - rows).max() for name, rows in expected.items()]
    return float(np.max(differences))
