"""Runs a file against its test vectors: check_vectors.py [MODEL VECTORS]. Needs only numpy and onnxruntime 1.20+."""

import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

HERE = Path(__file__).parent
MODEL, VECTORS = HERE / "imunet.onnx", HERE / "vectors"
CHUNK_SIZES = (1, 7, 50, 100_000)


def run_in_chunks(session: Any, vector: Mapping[str, Any], size: int) -> dict[str, np.ndarray]:
    """A stream's outputs for a vector's inputs, fed `size` samples at a time. Events and alerts are sorted."""
    samples, dt, mount = (np.array(vector[name], np.float32) for name in ("samples", "dt", "mount"))  # null is NaN
    meta = json.loads(session.get_modelmeta().custom_metadata_map["imunet"])
    names = [output.name for output in session.get_outputs()[:-1]]
    state, parts = np.zeros(meta["state_size"], np.float32), []
    for start in range(0, len(dt), size):
        rows = slice(start, start + size)
        *outputs, state = session.run(None, {"samples": samples[rows], "dt": dt[rows], "mount": mount, "state": state})
        parts.append(outputs)
    found = dict(zip(names, map(np.concatenate, zip(*parts, strict=True)), strict=True))
    rows = {name: np.array(sorted(found[name].tolist())) for name in vector["rows"]}
    return {name: found[name] for name in vector["outputs"]} | rows


def run_once(session: Any, vector: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """The outputs of a file that keeps no state."""
    types = {value.name: np.int64 if "int64" in value.type else np.float32 for value in session.get_inputs()}
    outputs = session.run(
        list(vector["outputs"]), {name: np.array(vector["inputs"][name], types[name]) for name in types}
    )
    return {name: rows if rows.size else np.zeros(0) for name, rows in zip(vector["outputs"], outputs, strict=True)}


def largest_difference(found: Mapping[str, Any], expected: Mapping[str, Any]) -> float:
    """Over all outputs; infinite if their names or shapes differ."""
    if found.keys() != expected.keys() or any(np.shape(found[name]) != np.shape(expected[name]) for name in found):
        return np.inf
    return float(np.max([np.abs(np.subtract(found[name], expected[name])).max(initial=0) for name in found]))


def main(model: str | Path = MODEL, vectors: str | Path = VECTORS) -> int:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options)
    print(f"ONNX Runtime {onnxruntime.__version__}")
    passed = []
    for path in sorted(Path(vectors).glob("*.json")):
        vector = json.loads(path.read_text())
        if "inputs" in vector:
            runs = {"one call": run_once(session, vector)}
        else:
            runs = {f"chunks of {size}": run_in_chunks(session, vector, size) for size in CHUNK_SIZES}
        for how, found in runs.items():
            difference = largest_difference(found, vector["outputs"] | vector.get("rows", {}))
            passed.append(difference <= vector["tolerance"])
            print(f"{'ok' if passed[-1] else 'FAILED'}: {path.name}, {how}, off by {difference:.1e}")
    return 0 if passed and all(passed) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
