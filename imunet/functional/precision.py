"""Matrix products that keep float32's digits, whatever the rest of the program has asked of torch."""

from contextlib import AbstractContextManager, nullcontext
from functools import reduce
from typing import Any

import torch
from torch import Tensor


def without_autocast(like: Tensor) -> AbstractContextManager[Any]:
    device = like.device.type
    active = device != "meta" and torch.is_autocast_enabled(device)
    return torch.autocast(device, enabled=False) if active else nullcontext()


def products_round(x: Tensor) -> bool:
    """Whether torch may multiply this in TF32 or bfloat16, as after `torch.set_float32_matmul_precision("high")`."""
    if x.dtype != torch.float32 or torch.compiler.is_compiling() or not (x.is_cuda or x.is_cpu):
        return False
    backend: Any = torch.backends.cuda if x.is_cuda else torch.backends.mkldnn
    return backend.matmul.fp32_precision in ("tf32", "bf16")


def exact_product(*factors: Tensor) -> Tensor:
    """Their matrix product, from the right. In float64 where float32 would be rounded, which covers gradients too."""
    if products_round(factors[0]):
        return exact_product(*(x.double() for x in factors)).float()
    with without_autocast(factors[0]):
        return reduce(lambda right, left: left @ right, reversed(factors))
