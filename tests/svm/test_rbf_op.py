import subprocess
import sys

import pytest
import torch

from imunet.functional import Kernel, kernel_matrix, kernel_sum
from imunet.nn import KernelSVM
from imunet.ops import rbf as ops
from imunet.ops.reference import rbf as reference

SIZES = [(0, 3, 5, 2), (1, 1, 1, 1), (7, 2, 65, 3), (97, 33, 130, 17), (195, 8, 64, 8), (1100, 5, 300, 2)]


@pytest.mark.parametrize("body", [ops, reference], ids=["fused", "reference"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("size", SIZES)
def test_sums_and_gradients_match_explicit_differences(problem, assert_right, device, body, dtype, size):
    grad, *inputs = problem(*size, dtype, device)
    assert_right([body.rbf_sum(*inputs), *body.rbf_sum_backward(grad, *inputs, True)], grad, *inputs)


def test_threads_share_the_rows(problem, assert_right, monkeypatch):
    monkeypatch.setattr("imunet.ops.cpu.rbf.sums.THREADED_FROM", 1)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    for rows in 2, 401:
        grad, *inputs = problem(rows, 9, 70, 4)
        assert_right([ops.rbf_sum(*inputs), *ops.rbf_sum_backward(grad, *inputs, True)], grad, *inputs)


def test_inputs_may_have_any_strides(problem, assert_right, device):
    grad, *inputs = (tensor.T.contiguous().T for tensor in problem(50, 7, 20, 3, device=device))
    grad = grad[:1].expand_as(grad)
    assert_right([ops.rbf_sum(*inputs), *ops.rbf_sum_backward(grad, *inputs, True)], grad, *inputs)


@pytest.mark.parametrize(("dtype", "reach", "tolerance"), [(torch.float32, 6, 1e-5), (torch.float64, 19, 1e-12)])
def test_small_kernel_values_keep_their_relative_accuracy(device, dtype, reach, tolerance):
    x = torch.linspace(0, reach, 5000, dtype=dtype, device=device)[:, None]
    values = ops.rbf_sum(x, x.new_zeros(1, 1), x.new_ones(1, 1))
    torch.testing.assert_close(values.double(), (-x.double().square()).exp(), rtol=tolerance, atol=0)


@pytest.mark.parametrize("body", [ops, reference], ids=["fused", "reference"])
def test_a_bad_row_spoils_only_itself(problem, device, body):
    _, x, vectors, weights = problem(9, 4, 20, 3, torch.float32, device)
    clean = body.rbf_sum(x, vectors, weights)
    x[2, 1], x[5] = torch.nan, 1e15
    sums = body.rbf_sum(x, vectors, weights)
    assert sums[2].isnan().all()
    assert sums[5].abs().max() < 1e-15
    torch.testing.assert_close(sums[[0, 1, 3, 4, 6, 7, 8]], clean[[0, 1, 3, 4, 6, 7, 8]])


@pytest.mark.parametrize("name", ["rbf", "linear", "poly", "sigmoid"])
def test_first_and_second_derivatives(problem, device, name):
    _, *inputs = problem(5, 3, 4, 2, device=device)
    inputs = [tensor.requires_grad_() for tensor in (*inputs, inputs[0].new_tensor(0.7))]

    def function(*arguments):
        return kernel_sum(*arguments, Kernel(name, coef0=0.5))

    assert torch.autograd.gradcheck(function, inputs)
    assert torch.autograd.gradgradcheck(function, inputs)


@pytest.mark.parametrize("name", ["rbf", "linear", "poly", "sigmoid"])
def test_kernels_are_scikit_learns(problem, name):
    pairwise = pytest.importorskip("sklearn.metrics.pairwise")
    _, x, vectors, weights = problem(3000, 5, 100, 3)
    wanted = pairwise.pairwise_kernels(x, vectors, name, filter_params=True, gamma=0.3, degree=4, coef0=-0.2)
    kernel, wanted = Kernel(name, 4, -0.2), torch.from_numpy(wanted)
    torch.testing.assert_close(kernel_matrix(x, vectors, 0.3, kernel), wanted)
    sums = kernel_sum(x.view(30, 100, 5), vectors, weights, 0.3, kernel)
    torch.testing.assert_close(sums, (wanted @ weights).view(30, 100, 3))


def test_float32_is_accurate_far_from_the_origin(problem):
    _, x, vectors, weights = problem(50, 8, 30, 3, torch.float32)
    x, vectors = x + 1e4, vectors + 1e4
    wanted = (-(x.double()[:, None] - vectors).square().sum(2)).exp() @ weights.double()
    torch.testing.assert_close(kernel_sum(x, vectors, weights, 1.0), wanted.float())


@pytest.mark.parametrize("to_x", [True, False])
def test_opcheck(problem, device, to_x):
    grad, x, vectors, weights = problem(9, 4, 6, 3, torch.float32, device)
    torch.library.opcheck(ops.rbf_sum_backward.op, (grad, x, vectors, weights, to_x))
    torch.library.opcheck(ops.rbf_sum.op, (x.requires_grad_(to_x), vectors.requires_grad_(), weights.requires_grad_()))


@pytest.mark.parametrize("to_x", [True, False])
def test_the_framed_sum_matches_plain_torch_far_from_the_origin(problem, monkeypatch, to_x):
    monkeypatch.setattr("imunet.ops.cpu.rbf.sums.THREADED_FROM", 1)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    grad, x, vectors, weights = problem(301, 9, 70, 4, torch.float32)
    inputs = x + 1e3, vectors, weights, torch.full((9,), 1e3), torch.tensor(0.7)
    exact = [tensor.double() for tensor in (grad, *inputs)]
    ours = ops.framed_rbf_sum(*inputs), *ops.framed_rbf_sum_backward(grad, *inputs, to_x)
    wanted = reference.framed_rbf_sum(*exact[1:]), *reference.framed_rbf_sum_backward(*exact, to_x)
    torch.testing.assert_close(ours, wanted, rtol=1e-4, atol=1e-4, check_dtype=False)
    torch.library.opcheck(ops.framed_rbf_sum_backward.op, (grad, *inputs, to_x), test_utils="test_faketensor")


def test_compiles_as_one_graph_for_any_number_of_rows(problem, device):
    backend = "inductor" if device.type == "cuda" else "aot_eager"  # on a CPU, inductor needs a C++ compiler
    compiled = torch.compile(kernel_sum, fullgraph=True, dynamic=True, backend=backend)
    for rows in 9, 31:
        grad, *inputs = problem(rows, 4, 6, 3, torch.float32, device)
        inputs = [tensor.requires_grad_() for tensor in (*inputs, grad.new_tensor(0.7))]
        ours, wanted = compiled(*inputs), kernel_sum(*inputs)
        torch.testing.assert_close(ours, wanted)
        torch.testing.assert_close(torch.autograd.grad(ours, inputs, grad), torch.autograd.grad(wanted, inputs, grad))


@pytest.mark.parametrize("form", [{}, {"vectors_per_class": [2, 3, 1]}], ids=["one score a class", "one against one"])
def test_the_module_compiles_and_runs_on_any_device(form):
    module, x = KernelSVM(4, 3, 6, **form), torch.randn(2, 5, 4)
    torch.testing.assert_close(torch.compile(module, fullgraph=True, backend="eager")(x), module(x))
    module.to("meta")(x.to("meta")).sum().backward()
    assert module.vectors.grad.shape == (6, 4)


@pytest.mark.parametrize("name", ["rbf", "poly"])
@pytest.mark.parametrize("training", [True, False])
def test_autocast_leaves_the_kernel_in_float32(problem, device, name, training):
    _, x, vectors, weights = problem(20, 4, 6, 3, torch.float32, device)
    x, kernel = x.bfloat16().requires_grad_(training), Kernel(name)
    with torch.autocast(device.type, torch.bfloat16):
        sums = kernel_sum(x, vectors, weights, 0.7, kernel)
    torch.testing.assert_close(sums, kernel_sum(x.float(), vectors, weights, 0.7, kernel))


@pytest.mark.parametrize(
    ("shapes", "cause"),
    [
        ([(4, 2), (5, 3), (5, 1)], "x must be"),
        ([(4, 3), (5, 3), (6, 1)], "weights"),
        ([(4, 3), (0, 3), (0, 1)], "vectors"),
    ],
)
def test_wrong_shapes_are_named(shapes, cause):
    with pytest.raises(ValueError, match=cause):
        kernel_sum(*map(torch.zeros, shapes), 1.0)


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's peak memory")
def test_small_inference_imports_nothing_slow_and_training_never_stores_the_kernel_matrix():
    script = """
import re, sys, torch
from imunet.nn import KernelSVM
def peak():
    return 1024 * int(re.findall(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[0])
KernelSVM(32, 15, 256).predict(torch.randn(8_000, 32))
print(sorted({"numba", "sklearn", "sympy", "torch._dynamo", "triton"} & set(sys.modules)))
svm = KernelSVM(4, 2, 5000)
svm(torch.randn(10, 4)).sum().backward()
before = peak()
svm(torch.randn(20_000, 4, requires_grad=True)).sum().backward()
print(peak() - before)
"""
    imported, added = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert imported == "[]"
    assert int(added) < 20_000 * 5000 * 4 / 10


@pytest.mark.cuda
def test_a_gpu_training_step_neither_waits_for_the_host_nor_stores_the_kernel_matrix(problem):
    grad, *inputs = problem(200_000, 32, 2048, 15, torch.float32, "cuda")
    inputs = [tensor.requires_grad_() for tensor in (*inputs, grad.new_tensor(0.7))]
    torch.autograd.grad(kernel_sum(*inputs), inputs, grad)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    torch.cuda.set_sync_debug_mode("error")
    try:
        torch.autograd.grad(kernel_sum(*inputs), inputs, grad)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.cuda.max_memory_allocated() - before < 200_000 * 2048 * 4 / 5
