"""Labelled rows for an SVM's fit, read a part at a time so that they may be larger than memory."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from imunet.errors import InputError

Array = Tensor | np.ndarray
CHUNK_VALUES = 2**22  # read at once


@dataclass(frozen=True)
class Rows:
    """`x` (rows, features) stays where it is, be it a memory map; the parts that are read come out as `like` is."""

    x: Array
    labels: Tensor  # (rows,) class indices, on the CPU
    class_weights: Tensor  # (classes,) with a mean of 1 over the rows, as `like` is
    like: Tensor

    def read(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        """The rows at `indices`, and their labels."""
        part = self.x.detach()[indices] if isinstance(self.x, Tensor) else torch.from_numpy(self.x[indices.numpy()])
        part = part.to(self.like)
        if not part.sum().isfinite() and (unusable := ~part.isfinite().all(1)).any():
            raise InputError(f"row {int(indices[unusable.cpu()].min())} of x holds NaN or infinity")
        return part, self.labels[indices].to(self.like.device)

    def batches(self, indices: Tensor, size: int, generator: torch.Generator) -> Iterator[tuple[Tensor, Tensor]]:
        """Shuffled batches of at most `size` rows, passing over `indices` again and again."""
        count = -(-len(indices) // size)
        per_chunk = max(1, CHUNK_VALUES // (size * self.x.shape[1]))
        while True:
            batches = indices[torch.randperm(len(indices), generator=generator)].tensor_split(count)
            for first in range(0, count, per_chunk):
                chunk = batches[first : first + per_chunk]
                x, labels = self.read(torch.cat(chunk))
                sizes = [len(batch) for batch in chunk]
                yield from zip(x.split(sizes), labels.split(sizes), strict=True)


def _class_weights(class_weight: Array | list[float] | str | None, sizes: Tensor) -> Tensor:
    if isinstance(class_weight, str):
        if class_weight != "balanced":
            raise InputError(f'class_weight must be "balanced" or one number for each class, not {class_weight!r}')
        weights = 1 / sizes.clamp(min=1)
    else:
        weights = torch.ones_like(sizes) if class_weight is None else torch.as_tensor(class_weight).to(sizes)
    if weights.shape != sizes.shape or not (weights.isfinite() & (weights > 0)).all():
        raise InputError(f"class_weight must be {len(sizes)} positive numbers, one for each class")
    return weights * sizes.sum() / (weights @ sizes)


def labelled_rows(
    x: Array, y: Array, classes: int, class_weight: Array | list[float] | str | None, like: Tensor
) -> Rows:
    """Check `x` (rows, features) and `y` (rows,), for a model whose vectors are `like`."""
    y = y.numpy(force=True) if isinstance(y, Tensor) else np.asarray(y)
    x = x if isinstance(x, Tensor) else np.asarray(x)
    if x.ndim != 2 or x.shape[1] != like.shape[1] or y.shape != x.shape[:1] or len(y) == 0:
        raise ValueError(f"x must be (rows, {like.shape[1]}) and y (rows,), not {tuple(x.shape)} and {y.shape}")
    if y.dtype.kind not in "biu" or y.min() < 0 or y.max() >= classes:
        raise InputError(f"y must hold integers from 0 to {classes - 1}, the indices of the classes")
    labels = torch.from_numpy(y.astype(np.int64))
    weights = _class_weights(class_weight, torch.bincount(labels, minlength=classes).double())
    return Rows(x, labels, weights.to(like), like)
