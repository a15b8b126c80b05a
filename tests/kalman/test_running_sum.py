import pytest
import torch
from torch.testing import assert_close

from imunet.functional import running_sum


@pytest.fixture
def inputs():
    torch.manual_seed(0)
    return [torch.rand(shape, dtype=torch.float64) for shape in [(2, 6, 11), (2, 6), (2, 11)]]


def test_it_matches_the_closed_form(inputs):
    values, keep, initial = inputs
    kept = keep.cumprod(1)[..., None]
    assert_close(running_sum(*inputs), kept * (initial[:, None] + (values / kept).cumsum(1)))
    assert_close(running_sum(values, torch.ones(2, 6)), values.cumsum(1))


def test_chunks_give_exactly_the_same_sums(inputs):
    values, keep, _ = (x.float() for x in inputs)
    whole = running_sum(values, keep)
    assert torch.equal(running_sum(values[:, 2:], keep[:, 2:], whole[:, 1]), whole[:, 2:])
    assert running_sum(values[:, :0], keep[:, :0]).shape == (2, 0, 11)


def test_gradients_of_first_and_second_order(inputs):
    inputs = [x.requires_grad_() for x in inputs]
    assert torch.autograd.gradcheck(running_sum, inputs, fast_mode=True)
    assert torch.autograd.gradgradcheck(running_sum, inputs, fast_mode=True)


def test_a_wrong_shape_is_named(inputs):
    values, keep, initial = inputs
    with pytest.raises(ValueError, match="keep"):
        running_sum(values, keep[0])
    with pytest.raises(ValueError, match="initial"):
        running_sum(values, keep, initial[0])
