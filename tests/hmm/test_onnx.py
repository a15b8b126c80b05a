import os

import pytest
import torch
from torch.testing import assert_close

from imunet.nn import HMM, GaussianEmissions

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
onnxruntime = pytest.importorskip("onnxruntime")

LAG = 5
DYNAMIC = torch.export.Dim.DYNAMIC


class Calling(torch.nn.Module):
    def __init__(self, call, emissions=None):
        super().__init__()
        torch.manual_seed(0)
        self.call, self.hmm = call, HMM(4, emissions, torch.ones(4, 4).triu().tril(1))
        torch.nn.init.normal_(self.hmm.transition_logits)

    def forward(self, x, other):
        return self.call(self.hmm, x, other)


def export(module, example, dynamic_shapes):
    """The ONNX graph, and a function that runs it on tensors."""
    model = torch.onnx.export(module.eval(), example, dynamic_shapes=dynamic_shapes, opset_version=18).model_proto
    session = onnxruntime.InferenceSession(model.SerializeToString())

    def run(*inputs):
        feed = {node.name: x.numpy() for node, x in zip(session.get_inputs(), inputs, strict=True)}
        return tuple(map(torch.from_numpy, session.run(None, feed)))

    assert {(opset.domain, opset.version) for opset in model.opset_import} == {("", 18)}
    assert not {"If", "Loop"} & set(operators(model.graph))
    assert not any(value.type.tensor_type.elem_type == 11 for value in model.graph.value_info)  # float64
    return model.graph, run


def operators(graph):
    for node in graph.node:
        yield node.op_type
        for attribute in node.attribute:
            yield from operators(attribute.g)


def test_the_streaming_filter_is_small_and_survives_contradiction():
    module = Calling(lambda hmm, x, initial: (hmm.filter(x, initial=initial).probs,))
    initial = torch.eye(4)[:1]
    graph, run = export(module, (torch.randn(1, 9, 4), initial), ({1: DYNAMIC}, None))
    assert len(list(operators(graph))) <= 10, list(operators(graph))
    contradiction = torch.randn(1, 13, 4) - 200 * (1 - torch.eye(4))[[3] * 5 + [0] * 8]
    for x in (torch.randn(1, 1, 4), torch.randn(1, 5000, 4), contradiction):
        assert_close(run(x, initial), module(x, initial), atol=1e-4, rtol=1e-4)


def test_filter_smoother_and_viterbi_take_any_batch_and_lengths():
    def every(hmm, x, lengths):
        return *hmm.filter(x, lengths), *hmm.smooth(x, lengths), *hmm.viterbi(x, lengths)

    module = Calling(every, GaussianEmissions(4, 2, "full"))
    _, run = export(module, (torch.randn(3, 9, 2), torch.tensor([9, 4, 1])), ({0: DYNAMIC, 1: DYNAMIC}, {0: DYNAMIC}))
    for lengths in ([1], [300, 0, 1, 57]):
        inputs = torch.randn(len(lengths), max(lengths), 2), torch.tensor(lengths)
        assert_close(run(*inputs), module(*inputs), atol=1e-4, rtol=1e-4)


def test_the_smoother_survives_contradiction_offsets_and_states_that_are_ruled_out():
    module = Calling(lambda hmm, x, offset: tuple(hmm.smooth(x + offset)))
    offset = torch.tensor(-3000.0)
    _, run = export(module, (torch.randn(1, 9, 4), offset), ({1: DYNAMIC}, None))
    contradiction = torch.randn(1, 13, 4) - 200 * (1 - torch.eye(4))[[3] * 5 + [0] * 8]
    possible, going_back = (torch.eye(4)[None, path].log() for path in ([0, 1, 1, 2], [0, 1, 0, 0]))
    unexplained = torch.tensor([0, -torch.inf, 0])[None, :, None].repeat(1, 1, 4)
    for x in (torch.randn(1, 1, 4), torch.randn(1, 300, 4), contradiction, possible, going_back, unexplained):
        assert_close(run(x, offset), module(x, offset), atol=2e-4, rtol=1e-4)


def test_fixed_lag_viterbi_streams_from_a_state_of_zeros():
    module = Calling(lambda hmm, x, state: tuple(hmm.fixed_lag_viterbi(x, LAG, state)))
    state, x = torch.zeros(1, LAG + 2, 4), 3 * torch.randn(1, 60, 4)
    x[..., 1:] -= 40 * (torch.arange(60)[:, None] < torch.tensor([10, 30, 45]))
    _, run = export(module, (x[:, :9].clone(), state), ({1: DYNAMIC}, None))
    pieces = []
    for piece in x.split([1, 1, 7, 50, 1], 1):
        path, state = run(piece, state)
        pieces.append(path)
    assert_close((torch.cat(pieces, 1), state), module(x, None), atol=1e-4, rtol=1e-4)
