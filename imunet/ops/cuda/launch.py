"""Keeps Triton from compiling a kernel again for each length."""

import inspect
from collections.abc import Callable
from typing import Any

import triton
import triton.language as tl


def compiled_once(function: Callable[..., None]) -> Any:
    """`triton.jit`, but with one variant for each set of constants and dtypes.

    By default there is another whenever a size or a stride is 1 or a multiple of 16, or a pointer is less aligned.
    """
    parameters = inspect.signature(function).parameters.values()
    return triton.jit(function, do_not_specialize=[x.name for x in parameters if x.annotation is not tl.constexpr])
