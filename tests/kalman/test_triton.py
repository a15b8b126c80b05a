"""The Triton kernels: interpreted against plain torch, and run on a device if there is one."""

import os
import subprocess
import sys

import pytest
import torch

from imunet.functional import kalman_filter, kalman_smooth, running_sum
from imunet.ops.reference import kalman as reference
from imunet.ops.reference import recurrence as reference_recurrence

pytest.importorskip("triton")
kalman = pytest.importorskip("imunet.ops.cuda.kalman")
products = pytest.importorskip("imunet.ops.cuda.products")
recurrence = pytest.importorskip("imunet.ops.cuda.recurrence")
INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"


def test_the_kernels_in_the_interpreter():
    """Triton chooses the interpreter as it is imported, so that takes another process."""
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", f"{__file__}::TestInterpreted"]
    subprocess.run(command, env=os.environ | {"TRITON_INTERPRET": "1"}, check=True)


class TestInterpreted:
    __test__ = INTERPRETED

    @pytest.fixture(autouse=True)
    def short_chunks(self, monkeypatch):
        """Five steps then take three levels of chunks."""
        monkeypatch.setattr(recurrence, "SHORTEST_CHUNK", 2)
        monkeypatch.setattr(kalman, "stepwise_product", reference.SCANS.product)  # the interpreter is slow

    @pytest.mark.parametrize("left", [(2, 40, 5, 3), (1, 40, 5, 3), (2, 1, 3), (1, 1, 1, 3)])
    @pytest.mark.parametrize("right", [(2, 40, 7, 3), (1, 1, 1, 3)])
    def test_stepwise_products_broadcast_and_take_any_strides(self, left, right):
        torch.manual_seed(0)
        a, b = torch.randn(left).double(), torch.randn(right).double().mT
        torch.testing.assert_close(products.stepwise_product(a, b), reference.SCANS.product(a, b))

    def test_gradients_of_a_ragged_batch_with_gaps_match_plain_torch(self, random_model, op_arguments):
        arguments = (*op_arguments(random_model(2, 3, gaps=0.3)), torch.tensor([3, 2]), False, False)
        arguments += tuple(x.cos() for x in reference.kalman(*arguments))
        expected = reference.kalman_backward(*arguments)
        torch.testing.assert_close(kalman.kalman_backward(*arguments), expected, atol=1e-10, rtol=1e-10)

    def test_a_smoother_that_shares_variances_from_eleven_decades(self, vehicle_model, op_arguments):
        y, *model = op_arguments(vehicle_model(1, 5))
        arguments = (torch.cat([y, -y, y + 1]), *model, None, True, True)
        torch.testing.assert_close(kalman.kalman(*arguments), reference.kalman(*arguments))

    def test_lost_digits_are_found_again_on_the_cpu(self, random_model, op_arguments):
        model = random_model(1, 2)
        model[6] *= 1e18
        arguments = (*op_arguments(model), None, False, True)
        torch.testing.assert_close(kalman.kalman(*arguments), tuple(kalman_smooth(*model[:7], control=model[7])))

    @pytest.mark.parametrize(("reverse", "shape"), [(False, (1, 3, 70)), (True, (2, 5, 3))])
    def test_the_running_sum_matches_plain_torch(self, reverse, shape):
        torch.manual_seed(0)
        arguments = torch.randn(shape), torch.rand(shape[:2]), torch.randn(shape[::2]), reverse
        torch.testing.assert_close(recurrence.running_sum(*arguments), reference_recurrence.running_sum(*arguments))


def values_and_gradients(function, inputs, device):
    inputs = [x.detach().to(device).requires_grad_() for x in inputs]
    torch.cuda.set_sync_debug_mode("error")
    try:
        outputs = function(*inputs)
        gradients = torch.autograd.grad(sum(x.sin().sum() for x in outputs), inputs)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return [x.cpu() for x in (*outputs, *gradients)]


@pytest.mark.cuda
@pytest.mark.parametrize("estimate", [kalman_filter, kalman_smooth])
@pytest.mark.parametrize(
    ("batch", "steps", "states", "channels", "leading", "gaps"),
    [(1, 20_001, 9, 9, (), 0.0), (37, 301, 9, 9, (), 0.0), (3, 1_500, 5, 2, None, 0.2), (2, 1, 1, 1, None, 0.0)],
)
def test_a_gpu_matches_the_cpu_without_waiting(random_model, estimate, batch, steps, states, channels, leading, gaps):
    def run(*inputs):
        return estimate(*inputs[:7], control=inputs[7], missing=gaps > 0)

    model = random_model(batch, steps, states, channels, leading, gaps)
    on_gpu, on_cpu = (values_and_gradients(run, model, device) for device in ("cuda", "cpu"))
    torch.testing.assert_close(on_gpu, on_cpu, atol=1e-6, rtol=1e-6)


@pytest.mark.cuda
def test_the_running_sum_on_a_gpu_matches_the_cpu():
    torch.manual_seed(0)
    inputs = torch.randn(3, 5_001, 40), torch.rand(3, 5_001), torch.randn(3, 40)
    on_gpu, on_cpu = (values_and_gradients(lambda *x: [running_sum(*x)], inputs, device) for device in ("cuda", "cpu"))
    torch.testing.assert_close(on_gpu, on_cpu, atol=1e-4, rtol=1e-4)
