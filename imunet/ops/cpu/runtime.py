"""What the numba kernels share: compilation, threads and output memory."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numba
import numpy as np
import torch

# Everything but the flags that assume away NaN and infinity, which mark missing values and forbidden steps.
FAST_MATH = {"contract", "reassoc", "arcp", "nsz"}


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Compile on first use, free of the GIL, and cache on disk wherever numba finds a writable folder."""
    options = {"nogil": True, "error_model": "numpy", "fastmath": FAST_MATH, **options}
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


def empty(shape: tuple[int, ...], dtype: Any) -> torch.Tensor:
    """An output of numpy `dtype`. numpy asks for huge pages, so large outputs fault far less than torch's own."""
    return torch.from_numpy(np.empty(shape, dtype))
