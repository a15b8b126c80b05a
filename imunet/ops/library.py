"""Registers a primitive with `torch.library`."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import torch

# `torch.library.custom_op` would import dynamo on its first call, which costs a second.
_LIBRARY = torch.library.Library("imunet", "DEF")


def _on_first_call(module: str, name: str) -> Callable[..., Any]:
    """numba and Triton are slow to import, and a process seldom needs both."""
    return lambda *args: getattr(import_module(module), name)(*args)


def define(
    schema: str,
    reference: Callable[..., Any],
    fake: Callable[..., Any],
    backward: Callable[..., Any] | None = None,
    setup_context: Callable[..., Any] | None = None,
) -> Any:
    """Define `imunet::NAME` and return the op.

    `reference` is `ops.reference.FAMILY.NAME`. Its twins in `ops.cpu.FAMILY` and `ops.cuda.FAMILY` serve those
    devices, and it serves every other.
    """
    name = _LIBRARY.define(schema)
    family = reference.__module__.rpartition(".")[2]
    _LIBRARY.impl(name, reference, "CompositeExplicitAutograd")
    _LIBRARY.impl(name, _on_first_call(f"imunet.ops.cpu.{family}", name), "CPU")
    _LIBRARY.impl(name, _on_first_call(f"imunet.ops.cuda.{family}", name), "CUDA")
    torch.library.register_fake(f"imunet::{name}", fake, lib=_LIBRARY)
    if backward is not None:
        torch.library.register_autograd(f"imunet::{name}", backward, setup_context=setup_context, lib=_LIBRARY)
    return getattr(torch.ops.imunet, name).default
