"""Kernels written wholly on `vectors`, which compile several times faster than through numba's type inference."""

from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from imunet.ops.cpu.runtime import kernel
from imunet.ops.cpu.vectors import Array, Value, emitting, without_subnormals


def _argument(context: Any, kind: types.Type, code: ir.Value) -> Array | Value | None:
    if isinstance(kind, types.NoneType):
        return None
    if not isinstance(kind, types.Array):
        return Value(code)
    if kind.layout != "C":
        raise TypeError("a staged kernel takes C-contiguous arrays")
    return Array.from_numba(context, kind, code)


@intrinsic(prefer_literal=True)
def _emit(typing_context: Any, variant: types.StringLiteral, arguments: Any) -> Any:
    module, name, *constants = variant.literal_value.split()

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, codes: Sequence[ir.Value]) -> Any:
        pairs = zip(arguments.types, cgutils.unpack_tuple(builder, codes[1]), strict=True)
        with emitting(builder), without_subnormals():
            getattr(import_module(module), name)(*map(int, constants), *(_argument(context, *pair) for pair in pairs))
        return context.get_dummy_value()

    return types.none(variant, arguments), generate


@cache
def staged(function: Callable[..., None], *constants: int, label: str) -> Callable[..., None]:
    """The kernel `function(*constants, *arguments)`, called with the arguments: arrays, numbers or None.

    `label` must differ between argument types. Each variant then has a cache index of its own, which matters because
    two processes that add to one numba index at once can swap its entries.
    """
    variant = " ".join(map(str, (function.__module__, function.__name__, *constants)))

    def run(*arguments: Any) -> None:
        _emit(variant, arguments)  # type: ignore[call-arg]  # numba supplies the first argument

    run.__qualname__ = "_".join(map(str, (function.__name__, label, *constants)))
    return kernel(run, written_by=function, fastmath=False)
