import numpy as np
import pytest
import torch


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return torch.device(request.param)


@pytest.fixture
def problem():
    """Makes `(grad, x, vectors, weights)` whose kernel values are neither all near 0 nor all near 1."""

    def make(rows, features, vectors, outputs, dtype=torch.float64, device="cpu"):
        generator = torch.Generator().manual_seed(rows)
        shapes = (rows, outputs), (rows, features), (vectors, features), (vectors, outputs)
        grad, x, centres, weights = (torch.randn(shape, generator=generator).to(device, dtype) for shape in shapes)
        return grad, x / features**0.5, centres / features**0.5, weights

    return make


@pytest.fixture
def assert_right():
    """Checks a sum and its three gradients against autograd through explicit float64 differences."""

    def check(results, grad, *inputs):
        x, vectors, weights = exact = [tensor.double().requires_grad_() for tensor in inputs]
        sums = (-(x[:, None] - vectors).square().sum(2)).exp() @ weights
        tolerance = 1e-5 if grad.dtype == torch.float32 else 1e-13
        for result, wanted in zip(results, [sums, *torch.autograd.grad(sums, exact, grad.double())], strict=True):
            assert result.dtype == grad.dtype
            size = 1 + wanted.detach().abs().max().item() if wanted.numel() else 1
            torch.testing.assert_close(result.double(), wanted, rtol=0, atol=tolerance * size)

    return check


@pytest.fixture
def blobs():
    """Makes rows of overlapping classes, each of two clusters, and their class indices."""

    def make(rows, classes=4, features=6, seed=0, shares=None):
        centres = 1.3 * np.random.default_rng(0).normal(size=(classes, 2, features))
        draws = np.random.default_rng(seed + 1)
        y = draws.choice(classes, rows, p=shares)
        return (centres[y, draws.integers(2, size=rows)] + draws.normal(size=(rows, features))).astype("f4"), y

    return make
