"""The filter, the smoother and the running sum export with a dynamic length, and agree with torch in ONNX Runtime."""

import pytest
import torch

from imunet.functional import kalman_filter, kalman_smooth, running_sum
from imunet.nn import KalmanFilter
from imunet.ops.reference.kalman.export import exportable_estimate


class Call(torch.nn.Module):
    def __init__(self, function, *modules):
        super().__init__()
        self.function, self.parts = function, torch.nn.ModuleList(modules)

    def forward(self, inputs):
        return self.function(*inputs)


@pytest.fixture
def export(monkeypatch):
    """Exports a function of inputs that `make(steps)` gives, checks it at other lengths, and returns the graph."""
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    def run(module, make, tolerance=1e-4):
        steps = torch.export.Dim("steps")
        shapes = [{1: steps} if x.shape[1:2] == (11,) else {} for x in make(11)]
        program = torch.onnx.export(
            module.eval(), (make(11),), dynamic_shapes=(shapes,), opset_version=18, verbose=False
        )
        session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
        for length in (1, 2, 7, 3000):
            inputs = make(length)
            feed = {slot.name: x.numpy() for slot, x in zip(session.get_inputs(), inputs, strict=True)}
            for exported, eager in zip(session.run(None, feed), module(inputs), strict=True):
                torch.testing.assert_close(torch.from_numpy(exported), eager, atol=tolerance, rtol=tolerance)
        graph = program.model_proto.graph
        loop = next(node for node in graph.node if node.op_type == "Scan")
        body = next(attribute.g for attribute in loop.attribute if attribute.name == "body")
        assert all(node.domain == "" and node.op_type != "If" for node in [*graph.node, *body.node])
        return graph, body

    return run


def test_a_vehicle_model_exports_to_few_nodes(export, vehicle_model):
    def filtered(y, F, H, Q, R, mean, covariance, control):
        result = kalman_filter(y, F, H, Q, R, mean, covariance, control=control, missing=False)
        return result.means, result.covariances

    graph, body = export(Call(filtered), lambda steps: vehicle_model(1, steps), tolerance=1e-3)
    assert len(body.node) <= 40
    assert len(graph.node) <= 40


def test_a_vehicle_models_smoother_exports(export, vehicle_model):
    def smoothed(y, F, H, Q, R, mean, covariance, control):
        return tuple(kalman_smooth(y, F, H, Q, R, mean, covariance, control=control, missing=False))

    export(Call(smoothed), lambda steps: vehicle_model(1, steps), tolerance=1e-3)


def exported_form_and_kernel(y, F, H, Q, R, mean, covariance):
    """The smoother as the graph computes it, in float32, and as the float64 kernel does."""
    model = (x[None, None] for x in (F, H, Q, R))
    found = exportable_estimate(y, *model, None, mean[None], covariance[None], None, True, True)
    return found, kalman_smooth(y, F, H, Q, R, mean, covariance)


def test_the_exported_smoother_keeps_a_small_variance_before_a_sharp_measurement():
    y, one = torch.full((1, 20, 1), torch.nan), torch.ones(1, 1)
    y[0, -1] = 3.0
    found, expected = exported_form_and_kernel(y, one, one, 1e-6 * one, 1e-4 * one[0], torch.zeros(1), 200 * one)
    torch.testing.assert_close(found[1], expected.covariances, atol=0, rtol=1e-4)


def test_the_exported_smoother_takes_states_that_are_known_or_repeat_another():
    torch.manual_seed(0)
    twins = torch.tensor([[1.0, 0, 3], [0, 0, 0], [3, 0, 9]])
    model = torch.eye(3), torch.tensor([[1.0, 1, 0]]), 0.1 * twins, torch.ones(1), torch.tensor([0.0, 2, 0]), twins
    found, expected = exported_form_and_kernel(torch.randn(1, 50, 1), *model)
    torch.testing.assert_close(found, tuple(expected), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("method", [KalmanFilter.filter, KalmanFilter.smooth])
def test_the_module_exports_with_gaps_correlated_noise_and_carried_state(export, method):
    torch.manual_seed(0)
    noise = torch.tensor([[1.0, 0.5, 0.2], [0.5, 2.0, 0.3], [0.2, 0.3, 0.5]])
    model = KalmanFilter(0.9 * torch.eye(4), torch.randn(3, 4), torch.ones(4), noise)

    def make(steps):
        y = torch.randn(2, steps, 3).masked_fill(torch.rand(2, steps, 3) < 0.3, torch.nan)
        return [y, torch.randn(2, 4), torch.eye(4).repeat(2, 1, 1), torch.tensor([steps, steps // 2])]

    def estimate(y, mean, spread, lengths):
        return tuple(method(model, y, state=(mean, spread), lengths=lengths))

    export(Call(estimate, model), make)


def test_the_running_sum_exports(export):
    def make(steps):
        return [torch.randn(1, steps, 3), torch.rand(1, steps), torch.randn(1, 3)]

    _, body = export(Call(lambda *inputs: (running_sum(*inputs),)), make)
    assert len(body.node) <= 3
