"""What the numba kernels share: compilation, threads and output memory."""

import ctypes
import math
import os
import zlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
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


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="imunet")


if hasattr(os, "register_at_fork"):  # a forked DataLoader worker inherits the pool without its threads
    os.register_at_fork(after_in_child=_pool.cache_clear)


def run_split(body: Callable[..., Any], count: int, *args: Any, threaded: bool = True) -> None:
    """Call `body(first, last, *args)` over `range(count)`, split across `torch.get_num_threads()` threads.

    numba's own `parallel=True` changes torch's thread count and does not survive a fork.
    """
    parts = min(torch.get_num_threads(), count) if threaded else 1
    if parts <= 1:
        body(0, count, *args)
        return
    edges = [count * part // parts for part in range(parts + 1)]
    others = [_pool().submit(body, edges[part], edges[part + 1], *args) for part in range(1, parts)]
    body(0, edges[1], *args)
    for other in others:
        other.result()


def run_jobs(jobs: Sequence[Callable[[], Any]], threaded: bool = True) -> None:
    """Threads take the jobs in order, as they come free."""
    waiting = iter(jobs)

    def work(first: int, last: int) -> None:
        for job in waiting:
            job()

    run_split(work, len(jobs), threaded=threaded)


def as_array(x: torch.Tensor) -> np.ndarray:
    """Contiguous, and sharing the tensor's memory where it can."""
    return np.ascontiguousarray(x.numpy(force=True))


def empty(shape: tuple[int, ...], dtype: Any) -> torch.Tensor:
    """An output of numpy `dtype`. numpy asks for huge pages, so large outputs fault far less than torch's own."""
    return torch.from_numpy(np.empty(shape, dtype))


def round_up(count: int, step: int) -> int:
    return -(-count // step) * step


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Starts on a cache line, since a vector load that straddles two costs double."""
    memory = np.zeros(math.prod(shape) * np.dtype(dtype).itemsize + 64, np.uint8)
    return np.ndarray(shape, dtype, memory, -ctypes.addressof(ctypes.c_char.from_buffer(memory.data)) % 64)
