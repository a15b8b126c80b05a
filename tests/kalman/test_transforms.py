"""Under `torch.func` and in forward mode, a derivative is right or it raises."""

import numpy as np
import pytest
import torch
from torch import func
from torch.autograd import forward_ad
from torch.testing import assert_close

from imunet.functional import hmm_filter, hmm_smooth, kalman_filter, kalman_smooth, kernel_sum, running_sum, viterbi

HMM_SCANS = ["hmm_filter", "hmm_smooth", "viterbi"]
OTHERS = ["kalman_filter", "kalman_smooth", "running_sum", "kernel_sum"]


def normal(*shape):
    return torch.from_numpy(np.random.default_rng(shape).normal(size=shape))


@pytest.fixture
def function(request, random_model):
    """From three numbers, which reach every input, to a few results."""
    lengths = torch.tensor([4, 3])
    y, F, H, Q, R, mean, covariance, control = random_model(2, 4, leading=(), gaps=0.2)

    def kalman(estimate, p):
        model = F * p[1], H * p[2], Q * p[0], R * p[1], mean * p[2], covariance * p[0]
        return estimate(y + p[0], *model, lengths, control=control * p[1])

    def hmm(scan, p):
        transition = (normal(3, 3) * p[1]).softmax(1) * (1 - torch.eye(3).roll(1, 1))
        return scan(normal(2, 4, 3) * p[0], transition, (normal(3) * p[2]).softmax(0), lengths)

    bodies = {
        "kalman_filter": lambda p: kalman(kalman_filter, p),
        "kalman_smooth": lambda p: kalman(kalman_smooth, p),
        "hmm_filter": lambda p: hmm(hmm_filter, p),
        "hmm_smooth": lambda p: hmm(hmm_smooth, p),
        "viterbi": lambda p: hmm(viterbi, p)[1:],
        "running_sum": lambda p: [running_sum(normal(2, 4, 3) * p[0], normal(2, 4) * p[1], normal(2, 3) * p[2])],
        # At START each row lies on a vector.
        "kernel_sum": lambda p: [kernel_sum(normal(9, 3) + p[0] - START[0], normal(9, 3), normal(9, 2) * p[1], p[2])],
    }
    return lambda p: torch.stack([x.sin().sum() for x in bodies[request.param](p)])


START = torch.tensor([0.9, 1.1, 0.7], dtype=torch.float64)


def differences(function, step=1e-5):
    shifts = step * torch.eye(3, dtype=torch.float64)
    return lambda p: torch.stack([(function(p + shift) - function(p - shift)) / (2 * step) for shift in shifts], -1)


def on(names):
    return pytest.mark.parametrize("function", names, indirect=True)


@on(HMM_SCANS + OTHERS)
def test_grad_jacrev_and_vmap(function):
    points = torch.stack([START, 0.9 * START])
    expected = torch.stack([differences(function)(p) for p in points])
    assert_close(func.jacrev(function)(START), expected[0], atol=1e-6, rtol=1e-6)
    assert_close(func.vmap(function, 1)(points.T), torch.stack([function(p) for p in points]))
    assert_close(func.vmap(func.grad(lambda p: function(p).sum()))(points), expected.sum(1), atol=1e-6, rtol=1e-6)
    func.vmap(function)(points.requires_grad_()).sum().backward()
    assert_close(points.grad, expected.sum(1), atol=1e-6, rtol=1e-6)


def tangent(function):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(function(forward_ad.make_dual(START, START))).tangent


@on(OTHERS)
def test_forward_mode_and_hessians(function):
    jacobian, hessian = differences(function)(START), differences(func.jacrev(function))(START)
    assert_close(func.jacfwd(function)(START), jacobian, atol=1e-6, rtol=1e-6)
    assert_close(tangent(function), jacobian @ START, atol=1e-6, rtol=1e-6)
    for outer, inner in [(func.jacfwd, func.jacrev), (func.jacfwd, func.jacfwd), (func.jacrev, func.jacfwd)]:
        assert_close(outer(inner(function))(START), hessian, atol=1e-5, rtol=1e-5)


@on(HMM_SCANS)
def test_forward_mode_through_an_hmm_is_refused(function):
    for attempt in func.jacfwd(function), func.hessian(function), lambda _: tangent(function):
        with pytest.raises(NotImplementedError, match="forward mode"):
            attempt(START)


@pytest.mark.parametrize("by_func", [False, True])
@pytest.mark.parametrize(
    ("function", "refused"),
    [(name, name.startswith(("kalman", "hmm"))) for name in HMM_SCANS + OTHERS],
    indirect=["function"],
)
def test_reverse_mode_twice(function, refused, by_func):
    def total(p):
        return function(p).sum()

    def hessian():
        return func.jacrev(func.grad(total))(START) if by_func else torch.autograd.functional.hessian(total, START)

    if refused:
        with pytest.raises(NotImplementedError):
            hessian()
    else:
        assert_close(hessian(), differences(func.grad(total))(START), atol=1e-5, rtol=1e-5)
