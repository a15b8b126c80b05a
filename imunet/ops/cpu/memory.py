"""Memory for large outputs. The system clears each fresh page, which takes longer than most kernels do to fill it."""

import math
import weakref
from typing import Any

import numpy as np

REUSED_FROM = 2**25  # bytes; malloc itself reuses smaller blocks
MOST_SPARE = 2**28

_spare: dict[int, np.ndarray] = {}  # by size: the memory of outputs that nothing refers to any more


def release_spare() -> None:
    _spare.clear()


def _keep(block: np.ndarray) -> None:
    if sum(_spare.copy()) + block.size <= MOST_SPARE:
        _spare[block.size] = block


def empty(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """`np.empty`, which asks for huge pages as torch does not. A loop gets back the memory of its earlier results."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size < REUSED_FROM:
        return np.empty(shape, dtype)
    if (block := _spare.pop(size, None)) is None:
        release_spare()  # the work has changed
        block = np.empty(size, np.uint8)
    owner = np.frombuffer(block.data, dtype)  # through a memoryview, so that views keep this alive, and not `block`
    weakref.finalize(owner, _keep, block)
    return owner.reshape(shape)
