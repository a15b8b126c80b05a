import os

import numpy as np
import pytest
import torch

from imunet.nn import KernelSVM

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
onnx, onnxruntime, svm = map(pytest.importorskip, ["onnx", "onnxruntime", "sklearn.svm"])


def exported(module, path):
    """The graph for (batch, time, features), and a function that runs it."""
    shapes = {"x": {0: torch.export.Dim("batch"), 1: torch.export.Dim("time")}}
    example = torch.zeros(2, 5, module.in_features)
    torch.onnx.export(module.eval(), (example,), path, dynamic_shapes=shapes, opset_version=18, external_data=False)
    session, graph = onnxruntime.InferenceSession(path), onnx.load(path).graph
    assert {node.domain for node in graph.node} == {""}
    assert onnx.TensorProto.DOUBLE not in {tensor.data_type for tensor in graph.initializer}
    return graph, lambda x: session.run(None, {"x": x})[0]


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly", "sigmoid"])
def test_scores_export_with_dynamic_length(blobs, tmp_path, kernel):
    module = KernelSVM(6, 4, 20, kernel)
    graph, run = exported(module, tmp_path / "svm.onnx")
    assert len(graph.node) <= 20
    for batch, time in (1, 1), (3, 7), (1, 3000):
        x = blobs(batch * time)[0].reshape(batch, time, 6)
        np.testing.assert_allclose(run(x), module(torch.from_numpy(x)).detach(), rtol=1e-4, atol=1e-4)


def test_one_against_one_votes_export(blobs, tmp_path):
    svc, x = svm.SVC().fit(*blobs(300, 5)), blobs(500, 5, seed=1)[0]
    _, run = exported(KernelSVM.from_sklearn(svc).float(), tmp_path / "svm.onnx")
    np.testing.assert_array_equal(run(x[None])[0].argmax(1), svc.predict(x))
