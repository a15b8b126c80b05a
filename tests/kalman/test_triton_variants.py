"""What a GPU would compile, found by recording the launches on CPU tensors instead of making them."""

import re
import subprocess
from importlib import import_module

import pytest
import torch

triton = pytest.importorskip("triton")


@pytest.fixture
def variants(monkeypatch):
    """From Triton's own key for each variant to a function that compiles it for a device."""
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource, make_backend
    from triton.runtime import jit

    backend, found = make_backend(GPUTarget("cuda", 90, 32)), {}

    def record(kernel, *args, grid, warmup, **keywords):
        bound = jit.create_function_from_signature(kernel.signature, kernel.params, backend)(*args, **keywords)

        def build(capability):
            source = ASTSource(kernel, *kernel._pack_args(backend, keywords, *bound)[1:])
            return triton.compile(source, GPUTarget("cuda", capability, 32), bound[2])

        found[kernel.__name__, str(bound[1:])] = build

    monkeypatch.setattr(jit.JITFunction, "run", record)
    return found


def kalman(steps, states=3, channels=2):
    shapes = [(channels,), (states, states), (channels, states), (states, states), (channels, channels), (states,)]
    model = [torch.ones(1, steps, *shape) for shape in shapes]
    prior = torch.ones(1, 1, states, requires_grad=True), torch.ones(1, 1, states, states)
    with torch.no_grad():
        import_module("imunet.ops.cuda.kalman").kalman(*model, *prior, None, False, True)


def running_sum(steps):
    for reverse in False, True:
        inputs = torch.ones(1, steps, 3), torch.ones(1, steps), torch.ones(1, 3)
        import_module("imunet.ops.cuda.recurrence").running_sum(*inputs, reverse)


def rbf(rows):
    inputs = torch.ones(rows, 2), torch.ones(rows, 4), torch.ones(40, 4), torch.ones(40, 2)
    import_module("imunet.ops.cuda.rbf").rbf_sum_backward(*inputs, True)


def hmm(steps):
    inputs = torch.ones(1, steps, 3), torch.ones(3, 3), torch.ones(1, 3), torch.tensor([steps])
    import_module("imunet.ops.cuda.hmm").hmm_smooth(*inputs)


@pytest.mark.parametrize("run", [kalman, running_sum, rbf, hmm])
def test_other_lengths_compile_nothing_new(variants, run):
    run(2001)
    first = set(variants)
    for steps in 1, 16, 33, 64, 257, 512, 1024, 1500:
        run(steps)
    assert first and set(variants) == first


def test_the_kalman_kernels_keep_nine_states_in_registers(variants, tmp_path):
    kalman(40, 9, 9)
    assert {name for name, _ in variants} == {"gains_kernel", "affine_kernel", "stepwise_kernel"}
    for build in variants.values():
        (tmp_path / "kernel").write_bytes(build(90).asm["cubin"])
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", tmp_path / "kernel"]
        assert re.findall(r"STACK:(\d+)", subprocess.check_output(command, text=True)) == ["0"]


def test_the_kernels_compile_for_an_older_device(variants):
    kalman(5)
    running_sum(40)
    assert all("sm_80" in build(80).asm["ptx"] for build in variants.values())
