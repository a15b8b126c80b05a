"""The Triton kernel without a GPU: run in the interpreter, and compiled for real devices."""

import os
import subprocess
import sys

import pytest
import torch

triton = pytest.importorskip("triton")

# Triton chooses between interpreter and compiler as it is imported, so the interpreter needs a process of its own.
INTERPRET = """
import sys, torch
from imunet.ops.cuda import rbf
results = []
for rbf.PROGRAMS, (grad, *inputs) in torch.load(sys.argv[1]):
    results.append([rbf.rbf_sum(*inputs), *rbf.rbf_sum_backward(grad, *inputs, True)])
torch.save(results, sys.argv[1])
"""
SHARED_MEMORY = 99 * 1024  # the least that a program gets on any device from sm_80 on


def test_interpreted_kernel_is_right_however_the_sum_is_split(problem, assert_right, tmp_path):
    sizes = [
        (1024, (0, 3, 5, 2)),
        (1024, (1, 1, 1, 1)),
        (1024, (40, 33, 35, 5)),
        (1, (40, 5, 40, 3)),
        (2, (5, 2, 70, 131)),
        (1, (5, 130, 4, 3)),
    ]
    cases = [(programs, problem(*size, dtype)) for programs, size in sizes for dtype in (torch.float32, torch.float64)]
    torch.save(cases, exchange := tmp_path / "tensors.pt")
    subprocess.run([sys.executable, "-c", INTERPRET, exchange], env=os.environ | {"TRITON_INTERPRET": "1"}, check=True)
    for results, (_, inputs) in zip(torch.load(exchange), cases, strict=True):
        assert_right(results, *inputs)


@pytest.mark.parametrize("architecture", [80, 90])
@pytest.mark.parametrize(
    ("itemsize", "features", "pull"), [(4, 32, False), (4, 130, True), (8, 3, False), (8, 130, True)]
)
def test_kernel_compiles(architecture, itemsize, features, pull):
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    from imunet.ops.cuda.rbf import constants, sums_kernel

    fixed = constants(features, 15, pull, itemsize)
    types = dict.fromkeys(["own_count", "other_count", "span"], "i32") | dict.fromkeys(fixed, "constexpr")
    signature = {name: types.get(name, f"*fp{8 * itemsize}") for name in sums_kernel.arg_names}
    compiled = triton.compile(ASTSource(sums_kernel, signature, fixed), target=GPUTarget("cuda", architecture, 32))
    assert f"sm_{architecture}" in compiled.asm["ptx"]
    assert compiled.asm["cubin"]
    assert compiled.metadata.shared <= SHARED_MEMORY
