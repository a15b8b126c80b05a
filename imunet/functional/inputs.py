"""What callers may pass: arrays in place of tensors, lengths and seeds."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from imunet.ops.library import transformed

Array = Tensor | np.ndarray
Lengths = Array | Sequence[int] | None
Seed = int | torch.Generator | None


def as_tensor(name: str, value: Array, like: Tensor | None = None, missing: float | None = None) -> Tensor:
    """A tensor as it is, or anything that NumPy reads as one on the device of `like`.

    Masked entries become `missing`, and are refused if that is None.
    """
    if isinstance(value, Tensor):
        return value
    masked = np.ma.asarray(value)
    array = np.asarray(masked.data)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, not {array.dtype}")
    if array.dtype.kind == "u":  # torch can do little with these
        array = array.astype(np.int64)
    if np.ma.is_masked(masked):
        if missing is None:
            raise ValueError(f"{name} has masked entries, but all of it is needed")
        array = np.where(masked.mask, missing, array)
    tensor = torch.from_numpy(np.require(array, array.dtype.newbyteorder("="), ["C", "W"]))
    return tensor if like is None else tensor.to(like.device)


def readable(x: Tensor) -> Tensor:
    """The values of `x`, for a check. Under `vmap` they are those of all its calls."""
    return torch.func.debug_unwrap(x) if transformed() else x


def checked_lengths(lengths: Lengths, batch_first: Tensor) -> Tensor:
    """int64 (batch,) on the data's device. Reading values back from a GPU would stall it, so there they are clamped."""
    batch, steps = batch_first.shape[:2]
    if lengths is None:  # without the dtype, torch 2.11 exports floats
        return torch.full((batch,), steps, dtype=torch.int64, device=batch_first.device)
    lengths = as_tensor("lengths", lengths) if isinstance(lengths, np.ndarray) else torch.as_tensor(lengths)
    if lengths.shape != (batch,) or (lengths.is_floating_point() and lengths.numel()):
        raise ValueError(f"lengths must be {batch} integers, not {lengths.dtype} of shape {tuple(lengths.shape)}")
    clamped = lengths.long().clamp(0, steps)
    if lengths.is_cpu and not torch.compiler.is_compiling() and not readable(clamped).equal(readable(lengths)):
        raise ValueError(f"lengths must be from 0 to the {steps} steps given")
    return clamped.to(batch_first.device, non_blocking=lengths.is_cpu)


def require_steps(steps: int) -> None:
    if steps < 1:
        raise ValueError(f"steps must be 1 or more, not {steps}")


def random_source(seed: Seed) -> torch.Generator:
    """A new generator for a number, torch's global one for None, and a generator as it is."""
    if isinstance(seed, torch.Generator):
        return seed
    return torch.default_generator if seed is None else torch.Generator().manual_seed(int(seed))
