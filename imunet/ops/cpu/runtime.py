"""What the numba kernels share: compilation and arrays."""

import ctypes
import math
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
import torch

# Everything but the flags that assume away NaN and infinity, which mark missing values and forbidden steps.
FAST_MATH = {"contract", "reassoc", "arcp", "nsz"}


@cache
def _sources_checksum(family: Path) -> str:
    """Of all that can shape a kernel in the folder `family`: its files, the shared ones, and the numeric limits."""
    shared = Path(__file__).parent
    limits = (shared.parent / "reference" / name for name in ("rbf.py", "kalman/limits.py"))
    sources = {*family.glob("*.py"), *shared.glob("*.py"), *filter(Path.exists, limits)}
    return f"{zlib.crc32(b''.join(source.read_bytes() for source in sorted(sources))):08x}"


def kernel(function: Callable[..., Any], written_by: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Compile on first use, free of the GIL, and cache on disk wherever numba finds a writable folder.

    `written_by` is the function that emits the body of a staged kernel.
    """
    # numba notices edits only to the kernel's own file, but it files the machine code under this name.
    function.__qualname__ += "_" + _sources_checksum(Path((written_by or function).__code__.co_filename).parent)
    options = {"nogil": True, "error_model": "numpy", "fastmath": FAST_MATH, "no_cfunc_wrapper": True, **options}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # neither the install nor the user's cache folder is writable
        return numba.njit(**options)(function)


def as_array(x: torch.Tensor) -> np.ndarray:
    """Contiguous, and sharing the tensor's memory where it can."""
    return np.ascontiguousarray(x.numpy(force=True))


def round_up(count: int, step: int) -> int:
    return -(-count // step) * step


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Starts on a cache line, since a vector load that straddles two costs double."""
    memory = np.zeros(math.prod(shape) * np.dtype(dtype).itemsize + 64, np.uint8)
    return np.ndarray(shape, dtype, memory, -ctypes.addressof(ctypes.c_char.from_buffer(memory.data)) % 64)
