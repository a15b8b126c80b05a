import copy

import numpy as np
import pytest
import torch

from imunet.train import optimizer
from imunet.train.optimizer import MEMORY, MOMENTUM, Soap, tracked_basis


def valley():
    """A loss of a (4, 12) matrix, whose inputs are strongly correlated."""
    generator = torch.Generator().manual_seed(0)
    turn = torch.linalg.qr(torch.randn(12, 12, generator=generator)).Q
    x = torch.randn(200, 12, generator=generator) * torch.logspace(0, -2, 12) @ turn
    y = x @ torch.randn(12, 4, generator=generator)
    return lambda weight: (x @ weight.T - y).square().mean()


def descend(made, loss, steps):
    (weight,) = made.param_groups[0]["params"]
    for _ in range(steps):
        made.zero_grad()
        made.step(lambda: loss(weight).backward())
    return loss(weight).item()


def zeros(*shape):
    return [torch.zeros(shape, requires_grad=True)]


@pytest.mark.parametrize(("shape", "steps"), [((7,), 30), ((3, 5), 19)])
def test_it_is_adam_for_vectors_and_until_the_first_rotation(shape, steps):
    ours, theirs = zeros(*shape), zeros(*shape)
    target = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    for made in (Soap(ours, 0.02), torch.optim.Adam(theirs, 0.02, (MOMENTUM, MEMORY), 1e-9)):
        descend(made, lambda weight: (weight - target).square().sum(), steps)
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("basis", [optimizer.eigenbasis, tracked_basis])
def test_once_rotated_it_follows_a_gradient_of_rank_one_where_adam_follows_its_signs(monkeypatch, basis):
    monkeypatch.setattr(optimizer, "eigenbasis", basis)
    gradient, (weight,) = torch.outer(torch.tensor([1.0, -3, 0.2]), torch.tensor([5.0, 1, -0.1, 2])), zeros(3, 4)
    made = Soap([weight], 0.1)
    descend(made, lambda weight: (weight * gradient).sum(), 20)
    before = weight.detach().clone()
    descend(made, lambda weight: (weight * gradient).sum(), 1)
    assert torch.cosine_similarity((before - weight).flatten(), gradient.flatten(), 0) > 0.9999


def test_the_basis_for_gpus_descends_as_the_exact_one_does(monkeypatch):
    exact = descend(Soap(zeros(4, 12), 0.03), valley(), 200)
    monkeypatch.setattr(optimizer, "eigenbasis", tracked_basis)
    assert descend(Soap(zeros(4, 12), 0.03), valley(), 200) == pytest.approx(exact, rel=0.2)
    assert exact < 0.02 * valley()(torch.zeros(4, 12))


def test_the_tracked_basis_settles_on_the_eigenvectors_even_of_a_singular_matrix():
    rows = torch.randn(8, 5, dtype=torch.float64, generator=torch.Generator().manual_seed(0)) * 0.5 ** torch.arange(5)
    spread, basis = rows @ rows.T / rows.square().sum(), torch.eye(8)
    for _ in range(20):
        basis = tracked_basis(spread, basis)
    np.testing.assert_allclose(basis.T @ basis, np.eye(8), atol=1e-12)
    np.testing.assert_allclose(basis.T @ spread @ basis, np.diag(np.linalg.eigvalsh(spread)[::-1]), atol=1e-8)
    np.testing.assert_allclose(tracked_basis(0 * spread, basis).abs().sum(), basis.abs().sum())


def test_its_state_carries_a_run_on_and_zero_gradients_move_nothing():
    first = Soap(zeros(4, 12), 0.03)
    descend(first, valley(), 25)
    second = Soap(copy.deepcopy(first.param_groups[0]["params"]), 1.0)
    second.load_state_dict(copy.deepcopy(first.state_dict()))
    assert descend(first, valley(), 20) == descend(second, valley(), 20)
    idle = zeros(3, 3)
    descend(Soap(idle, 0.1), lambda weight: 0 * weight.sum(), 45)
    assert not idle[0].any()


def test_it_takes_weights_together_as_it_takes_each_alone():
    losses = [valley(), lambda weight: (weight - 1).square().sum(), lambda weight: weight.cos().sum() + weight[0, 1]]
    together, alone = ([*zeros(4, 12), *zeros(), *zeros(2, 600)] for _ in range(2))
    made = Soap([*together, *zeros(3)], 0.03)
    for _ in range(25):
        made.zero_grad()
        sum(loss(weight) for loss, weight in zip(losses, together, strict=True)).backward()
        made.step()
    for loss, weight in zip(losses, alone, strict=True):
        descend(Soap([weight], 0.03), loss, 25)
    torch.testing.assert_close(together, alone)


def test_a_checkpoint_with_the_momentum_in_the_weights_own_axes_carries_on():
    first, loss, mean = Soap(zeros(4, 12), 0.03), valley(), torch.zeros(4, 12)
    (weight,) = first.param_groups[0]["params"]
    for _ in range(25):
        descend(first, loss, 1)
        mean.lerp_(weight.grad, 1 - MOMENTUM)
    saved = copy.deepcopy(first.state_dict())
    saved["state"][0]["mean"] = mean
    del saved["state"][0]["momentum"]
    second = Soap([copy.deepcopy(weight)], 0.03)
    second.load_state_dict(saved)
    assert descend(second, loss, 5) == pytest.approx(descend(first, loss, 5), rel=1e-3)
