"""Programs ask for TF32 to speed up their networks. The general modules must keep float32's digits all the same."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from imunet.functional import kernel_matrix
from imunet.nn import HMM, GaussianEmissions, KalmanFilter, KernelSVM

PRODUCTS = {torch.ops.aten.mm, torch.ops.aten.bmm, torch.ops.aten.addmm, torch.ops.aten.convolution}


class RoundingToTF32(TorchDispatchMode):
    """As a GPU would: the operands of a float32 product keep 10 bits."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function.overloadpacket in PRODUCTS and args[0].dtype == torch.float32:
            args = [(x.view(torch.int32) & -(2**13)).view(torch.float32) for x in args]
        return function(*args, **kwargs or {})


def svm(kernel):
    module = KernelSVM(3, 2, 20, kernel, seed=0)
    return lambda x: [module(x), *torch.autograd.grad(module(x).sum(), x)]


def svm_without_gradients(x):
    with torch.no_grad():
        return [KernelSVM(3, 2, 20, seed=0)(x), kernel_matrix(x, x[0], 0.5)]


def kalman(x):
    x, module = x[..., :2], KalmanFilter(0.9 * torch.eye(3) + 0.03, torch.eye(2, 3) + 0.1, torch.ones(3), torch.ones(2))
    means, covariances, _ = module.filter(x)
    return [*module.smooth(x, state=(means[:, -1], covariances[:, -1])), *module.forecast(x, 2)]


def hmm(x):
    emissions = GaussianEmissions(2, 3, "full").assign(x[0, :2].detach(), torch.eye(3).expand(2, 3, 3) + 0.3)
    return [*HMM(2, emissions).smooth(x), emissions.covariances]


@pytest.mark.parametrize("run", [svm("rbf"), svm("poly"), svm("linear"), svm_without_gradients, kalman, hmm])
def test_results_do_not_move(request, run):
    x = torch.randn(2, 30, 3, generator=torch.Generator().manual_seed(0)).requires_grad_()
    expected = run(x)
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    torch.set_float32_matmul_precision("high")
    with RoundingToTF32():
        torch.testing.assert_close(run(x), expected, atol=1e-5, rtol=1e-5)
