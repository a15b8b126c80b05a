"""The ops under torch's own machinery."""

import pytest
import torch
from torch.testing import assert_close

from imunet.functional import hmm_filter, hmm_smooth, viterbi
from imunet.nn import HMM, GaussianEmissions
from imunet.ops import hmm as ops


@pytest.mark.parametrize("name", ["hmm_filter", "hmm_smooth", "hmm_viterbi", "hmm_adjoint", "hmm_best_scores"])
def test_opcheck(draw, name):
    model, lengths = draw(2, 5, 3, dtype=torch.float32), torch.tensor([5, 3])
    others = {"hmm_adjoint": (*model, lengths, torch.ones(2), None), "hmm_best_scores": model}
    arguments = others.get(name) or (*(x.requires_grad_() for x in model), lengths)
    assert set(torch.library.opcheck(getattr(ops, name).op, arguments).values()) == {"SUCCESS"}


def test_a_model_compiles_to_one_graph():
    torch.manual_seed(0)
    hmm, x, lengths = HMM(3, GaussianEmissions(3, 2)), torch.randn(2, 9, 2), torch.tensor([9, 4])

    def loss(x, lengths):
        return hmm.smooth(x, lengths).probs[..., 0].sum() + hmm.filter(x).log_likelihood.sum() + hmm.viterbi(x)[1].sum()

    compiled = torch.compile(loss, fullgraph=True, backend="aot_eager")
    gradients = [torch.autograd.grad(run(x, lengths), list(hmm.parameters())) for run in (compiled, loss)]
    assert_close(*gradients, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("function", [hmm_filter, hmm_smooth, viterbi])
def test_scans_stay_in_float32_under_autocast(draw, function):
    log_likelihoods, transition, initial = draw(2, 50, 3, dtype=torch.float32)
    halved = log_likelihoods.bfloat16().requires_grad_()
    with torch.autocast("cpu"):
        result = function(halved, transition, initial)
    assert_close(result, function(halved.float(), transition, initial), atol=0, rtol=0)
    assert torch.autograd.grad(result[1].sum(), halved)[0].dtype == torch.bfloat16


def test_second_derivatives_are_refused(draw):
    log_likelihoods, transition, initial = draw(1, 4, 3)
    total = hmm_filter(log_likelihoods.requires_grad_(), transition, initial).log_likelihood
    (gradient,) = torch.autograd.grad(total, log_likelihoods, create_graph=True)
    with pytest.raises(NotImplementedError, match="second derivative"):
        gradient.square().sum().backward()
