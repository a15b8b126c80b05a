"""The Triton bodies: in the interpreter, through the compiler, and on a GPU if there is one."""

import math
import os
import subprocess
import sys

import pytest
import torch
from torch.testing import assert_close

from imunet.functional import hmm_filter, hmm_smooth, viterbi
from imunet.ops.reference import hmm as reference

triton = pytest.importorskip("triton")

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
POINTERS = {torch.float32: "*fp32", torch.float64: "*fp64", torch.int64: "*i64", torch.uint8: "*u8"}


@pytest.fixture
def cuda():
    from imunet.ops.cuda.hmm import scans

    return scans


def calls(log_likelihoods, transition, initial, lengths):
    """Arguments for each op."""
    model = log_likelihoods, transition, initial, lengths
    probs = reference.hmm_filter(*model)[0].nan_to_num(0)
    pushes = probs * torch.arange(probs.numel()).sin().view(probs.shape).to(probs)
    seed = torch.linspace(-1, 2, len(probs)).to(probs)
    return {
        "hmm_filter": model,
        "hmm_smooth": model,
        "hmm_viterbi": model,
        "hmm_adjoint": (*model, seed, pushes - probs * pushes.sum(2, True)),
        "hmm_best_scores": (log_likelihoods[:1], transition.log(), initial[:1].log()),
    }


def assert_bodies_match(cuda, model, lengths, device, tolerance):
    log_likelihoods, lengths = model[0], torch.tensor(lengths)
    log_likelihoods[~reference.within(lengths, log_likelihoods.shape[1])] = math.nan
    for name, arguments in calls(*model, lengths).items():
        ours = getattr(cuda, name)(*(x.to(device) for x in arguments))
        exact = getattr(reference, name)(*(x.double() if x.is_floating_point() else x for x in arguments))
        assert_close(ours, exact, atol=tolerance, rtol=tolerance, check_device=False, check_dtype=False)


@pytest.mark.skipif(INTERPRETED, reason="this is the run that it starts")
def test_kernels_in_the_interpreter():
    """Triton picks the interpreter when it is imported, so that needs a process of its own."""
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__ + "::TestInterpreted"]
    done = subprocess.run(command, env=os.environ | {"TRITON_INTERPRET": "1"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
class TestInterpreted:
    __test__ = INTERPRETED

    @pytest.fixture(autouse=True)
    def small_chunks(self, cuda, monkeypatch):
        monkeypatch.setattr(cuda, "SHORTEST_SPAN", 2)
        monkeypatch.setattr(cuda, "FAN", 2)

    def test_a_tree_of_chunks_under_contradiction(self, cuda, draw):
        assert_bodies_match(cuda, draw(2, 9, 3, "ring", 100, torch.float32), [9, 5], "cpu", 2e-5)

    def test_a_tree_of_chunks_on_a_dense_model(self, cuda, draw):
        assert_bodies_match(cuda, draw(1, 11, 2, "dense", 1, torch.float32), [11], "cpu", 2e-5)

    @pytest.mark.parametrize(("states", "shape", "dtype"), [(9, "dense", torch.float32), (3, "ring", torch.float64)])
    def test_whole_sequences(self, cuda, draw, states, shape, dtype):
        tolerance = 2e-5 if dtype == torch.float32 else 1e-12
        assert_bodies_match(cuda, draw(3, 5, states, shape, 2, dtype), [5, 0, 1], "cpu", tolerance)

    def test_tied_paths_join_up_across_chunks(self, cuda):
        transition = torch.tensor([[0.0, 1], [1, 0]])
        _, path = cuda.hmm_viterbi(torch.zeros(1, 9, 2), transition, torch.full((1, 2), 0.5), torch.tensor([9]))
        assert path.diff().ne(0).all()

    def test_impossible_and_nan_sequences(self, cuda, draw):
        log_likelihoods, *model = (*draw(2, 9, 2, "dense", 1, torch.float32), torch.tensor([9, 9]))
        log_likelihoods[0, 4], log_likelihoods[1, 4, 1] = -math.inf, math.nan
        expected = torch.tensor([-math.inf, math.nan])
        probs, total = cuda.hmm_smooth(log_likelihoods, *model)
        assert not probs[0].any()
        assert_close((total, cuda.hmm_viterbi(log_likelihoods, *model)[0]), (expected, expected), equal_nan=True)


def launches(cuda, monkeypatch, model, names):
    """The distinct kernel variants that the ops launch, without running them."""
    from triton.compiler import ASTSource
    from triton.runtime import JITFunction

    found = {}

    def record(kernel, *arguments, grid, warmup, num_warps, **constants):
        given = dict(zip(kernel.arg_names, arguments, strict=False))
        constants |= {name: None for name, value in given.items() if value is None}
        signature = {
            name: "constexpr" if name in constants else POINTERS.get(getattr(given[name], "dtype", None), "i32")
            for name in kernel.arg_names
        }
        found[kernel.__name__, str(signature), str(constants)] = ASTSource(kernel, signature, constants), num_warps

    monkeypatch.setattr(JITFunction, "run", record)
    monkeypatch.setattr(cuda, "FAN", 2)
    monkeypatch.setattr(cuda, "SHORTEST_SPAN", 2)
    arguments = calls(*model, torch.tensor([model[0].shape[1]]))
    for name in names:
        getattr(cuda, name)(*arguments[name])
    return found.values()


@pytest.mark.skipif(INTERPRETED, reason="needs the compiler")
@pytest.mark.parametrize(("capability", "states", "dtype"), [(80, 3, torch.float64), (90, 9, torch.float32)])
def test_kernels_compile(cuda, draw, monkeypatch, capability, states, dtype):
    from triton.backends.compiler import GPUTarget

    variants = launches(
        cuda, monkeypatch, draw(1, 9, states, dtype=dtype), ["hmm_filter", "hmm_adjoint", "hmm_viterbi"]
    )
    assert {source.name for source, _ in variants} == {
        "forward_chunks", "backward_chunks", "trace_chunks", "forward_groups", "backward_groups"
    }  # fmt: skip
    for source, warps in variants:
        assert triton.compile(source, GPUTarget("cuda", capability, 32), {"num_warps": warps}).asm["cubin"]


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("batch", "steps", "states", "shape", "spread", "dtype"),
    [
        (3, 3001, 8, "dense", 2, torch.float32),
        (3, 3001, 15, "ring", 100, torch.float32),
        (3, 1500, 24, "dense", 2, torch.float32),
        (3, 1500, 7, "chain", 100, torch.float64),
        (300, 200, 33, "dense", 2, torch.float32),
    ],
)
def test_kernels_on_a_gpu(cuda, draw, batch, steps, states, shape, spread, dtype):
    lengths = [steps, 0, *torch.linspace(steps // 2, steps, batch - 2).long().tolist()]
    tolerance = 1e-4 if dtype == torch.float32 else 1e-8
    assert_bodies_match(cuda, draw(batch, steps, states, shape, spread, dtype), lengths, "cuda", tolerance)


@pytest.mark.cuda
def test_ten_hours_on_a_gpu_agree_with_the_cpu(draw):
    model = draw(1, 1_800_000, 8, dtype=torch.float32)
    for function in (hmm_filter, hmm_smooth):
        assert_close(function(*(x.cuda() for x in model)), function(*model), atol=1e-5, rtol=1e-4, check_device=False)


@pytest.mark.cuda
def test_a_training_step_never_waits_for_the_gpu(draw):
    model = [x.cuda().requires_grad_() for x in draw(4, 3000, 7, "ring", 20, torch.float32)]
    lengths = torch.tensor([3000, 5, 1700, 2999], device="cuda")

    def step():
        loss = hmm_smooth(*model, lengths).probs[..., 0].sum() + viterbi(*model, lengths).log_prob.sum()
        return torch.autograd.grad(loss + hmm_filter(*model, lengths).log_likelihood.sum(), model)

    step()
    torch.cuda.set_sync_debug_mode("error")
    try:
        gradients = step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(gradient.isfinite().all() for gradient in gradients)
