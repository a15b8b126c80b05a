"""Gradients of both bodies, and the ops' life inside torch."""

import pytest
import torch
from torch.testing import assert_close

from imunet.functional import kalman_filter, kalman_smooth, running_sum
from imunet.ops import kalman as ops
from imunet.ops import recurrence
from imunet.ops.cpu import kalman as cpu
from imunet.ops.reference import kalman as reference


@pytest.mark.parametrize("estimate", [kalman_filter, kalman_smooth])
@pytest.mark.parametrize(("leading", "gaps", "lengths"), [(None, 0.3, [4, 2]), ((), 0.0, None), ((1, 4), 0.0, None)])
def test_gradcheck(random_model, estimate, leading, gaps, lengths):
    model = [x.requires_grad_() for x in random_model(2, 4, leading=leading, gaps=gaps)]
    assert torch.autograd.gradcheck(lambda *x: estimate(*x[:7], lengths, control=x[7]), model, fast_mode=True)


@pytest.mark.parametrize("smooth", [False, True])
@pytest.mark.parametrize(
    ("steps", "leading", "gaps", "ragged"),
    [(9, None, 0.3, True), (150, (), 0.0, False), (150, (), 0.005, True), (9, (1, 9), 0.0, False), (1, (), 0.0, False)],
)
def test_slabs_threads_and_settling_match_plain_torch(
    monkeypatch, random_model, op_arguments, smooth, steps, leading, gaps, ragged
):
    monkeypatch.setattr(cpu.slabs, "SLAB_STEPS", 2 * steps)
    monkeypatch.setattr(cpu.slabs, "SEGMENT_STEPS", 4)
    monkeypatch.setattr(cpu.slabs, "THREADED_STEPS", 1)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    lengths = torch.tensor([steps, 0, 1, steps - 1, 3, steps, steps]) if ragged else None
    arguments = (*op_arguments(random_model(7, steps, leading=leading, gaps=gaps)), lengths, not ragged, smooth)
    expected = reference.kalman(*arguments)
    assert_close(cpu.kalman(*arguments), expected, atol=1e-9, rtol=1e-9)
    arguments += tuple(x.cos() for x in expected)
    assert_close(cpu.kalman_backward(*arguments), reference.kalman_backward(*arguments), atol=1e-8, rtol=1e-8)


def test_a_long_settled_filter_matches_the_general_pass(monkeypatch, random_model, op_arguments):
    y, *model, control = random_model(1, 8203, leading=())
    y[:, 4500:, 0], y[:, 4000] = torch.nan, torch.nan
    arguments = (*op_arguments([y, *model, control[:, :1]]), None, False, False)
    monkeypatch.setattr(cpu.passes, "FEWEST_SETTLED", 8)
    found = cpu.kalman(*arguments)
    monkeypatch.setattr(cpu.passes, "FEWEST_SETTLED", 10_000)
    assert_close(found, cpu.kalman(*arguments), atol=1e-11, rtol=1e-11)


def test_the_gradient_is_right_when_the_prior_is_already_the_steady_state(random_model, op_arguments):
    y, F, H, Q, R, mean, covariance, control = random_model(1, 200, leading=())
    steady = F @ kalman_filter(y, F, H, Q, R, mean, covariance).covariances[0, -1] @ F.T + Q
    arguments = (*op_arguments([y, F, H, Q, R, mean, steady, control]), None, False, False, None, None, torch.ones(1))
    assert_close(cpu.kalman_backward(*arguments), reference.kalman_backward(*arguments))


def test_float32_gradients_stay_right_with_variances_from_eleven_decades(vehicle_model, op_arguments):
    inputs = op_arguments(vehicle_model(2, 300))
    rest = (None, False, True, torch.ones(2, 300, 5), None, None)
    exact = reference.kalman_backward(*(x.double() for x in inputs), *rest)
    for ours, expected in zip(cpu.kalman_backward(*inputs, *rest), exact, strict=True):
        assert (ours - expected).abs().max() <= 1e-4 * expected.abs().max()


def test_the_ops_pass_opcheck(random_model, op_arguments):
    inputs = [x.clone().requires_grad_() for x in op_arguments(random_model(2, 4, leading=()))]
    torch.library.opcheck(ops.kalman.op, (*inputs, None, True, True))
    arguments = (*(x.detach() for x in inputs), torch.tensor([4, 2]), False, False)
    torch.library.opcheck(ops.kalman_backward.op, (*arguments, *ops.kalman(*arguments)))
    inputs = [torch.rand(shape, requires_grad=True) for shape in [(2, 4, 3), (2, 4), (2, 3)]]
    torch.library.opcheck(recurrence.running_sum.op, (*inputs, False))


def test_compile_and_autocast_change_nothing(vehicle_model):
    def loss(*x):
        means = kalman_smooth(*x[:7], control=x[7]).means
        return running_sum(means, means[..., 0].sigmoid()).sum()

    model = [x.requires_grad_() for x in vehicle_model(2, 6)]
    expected = loss(*model)
    with torch.autocast("cpu", torch.bfloat16):
        compiled = torch.compile(loss, backend="aot_eager", fullgraph=True)(*model)
        assert kalman_smooth(*(x.bfloat16() for x in model[:7])).means.dtype == torch.float32
    assert_close(compiled, expected)
    assert_close(torch.autograd.grad(compiled, model), torch.autograd.grad(expected, model))
