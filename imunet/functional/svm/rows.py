"""Rows for an SVM's fit, read a part at a time so that they may be larger than memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from imunet.errors import InputError
from imunet.functional.inputs import Array, as_tensor

ClassWeight = Array | Sequence[float] | str | None
CHUNK_VALUES = 2**22  # read at once
RARE_CLASS = 50  # rows; a smaller class has none to spare


@dataclass(frozen=True)
class FeatureRows:
    """`x` (rows, features) stays where it is. The parts that are read get the dtype and device of `like`."""

    x: Array
    targets: Tensor
    like: Tensor

    @classmethod
    def unlabelled(cls, x: Array, like: Tensor) -> "FeatureRows":
        """Check `x` for a model whose vectors are `like`."""
        if np.ma.is_masked(x):
            raise InputError("x has masked entries, and an SVM needs whole rows: fill them or leave those rows out")
        x = x if isinstance(x, Tensor) else np.asarray(x)
        if x.ndim != 2 or x.shape[1] != like.shape[1] or len(x) == 0:
            raise ValueError(f"x must be (rows, {like.shape[1]} features), with a row or more, not {tuple(x.shape)}")
        return cls(x, torch.zeros(1).expand(len(x)), like)

    @classmethod
    def labelled(cls, x: Array, y: Array, classes: int, like: Tensor) -> "FeatureRows":
        """Check `x` and its class indices `y` (rows,)."""
        x = cls.unlabelled(x, like).x
        if np.ma.is_masked(y):
            raise InputError("y has masked entries: leave the rows without a class out")
        y = y.numpy(force=True) if isinstance(y, Tensor) else np.asarray(y)
        if y.shape != (len(x),):
            raise ValueError(f"y must be ({len(x)} rows,), not {y.shape}")
        if y.dtype.kind not in "biu" or y.min() < 0 or y.max() >= classes:
            raise InputError(f"y must hold integers from 0 to {classes - 1}, the indices of the classes")
        return cls(x, torch.from_numpy(y.astype(np.int64)), like)

    def read(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        """The rows at `indices`, and their targets."""
        part = self.x.detach()[indices] if isinstance(self.x, Tensor) else as_tensor("x", self.x[indices.numpy()])
        part = part.to(self.like)
        if not part.sum().isfinite() and (unusable := ~part.isfinite().all(1)).any():
            raise InputError(f"row {int(indices[unusable.cpu()].min())} of x holds NaN or infinity")
        return part, self.targets[indices].to(self.like.device)

    def batches(self, indices: Tensor, size: int, generator: torch.Generator) -> Iterator[tuple[Tensor, Tensor]]:
        """Shuffled batches of at most `size` rows, passing over `indices` again and again."""
        count = -(-len(indices) // size)
        per_chunk = max(1, CHUNK_VALUES // (size * self.x.shape[1]))
        while True:
            batches = indices[torch.randperm(len(indices), generator=generator)].tensor_split(count)
            for first in range(0, count, per_chunk):
                chunk = batches[first : first + per_chunk]
                x, targets = self.read(torch.cat(chunk))
                sizes = [len(batch) for batch in chunk]
                yield from zip(x.split(sizes), targets.split(sizes), strict=True)


def class_weights(class_weight: ClassWeight, labels: Tensor, classes: int) -> Tensor:
    """One float64 weight for each class, scaled to a mean of 1 over `labels`."""
    sizes = torch.bincount(labels, minlength=classes).double()
    if isinstance(class_weight, str):
        if class_weight != "balanced":
            raise InputError(f'class_weight must be "balanced" or one number for each class, not {class_weight!r}')
        weights = 1 / sizes.clamp(min=1)
    else:
        weights = torch.ones_like(sizes) if class_weight is None else torch.as_tensor(class_weight).to(sizes)
    if weights.shape != sizes.shape or not (weights.isfinite() & (weights > 0)).all():
        raise InputError(f"class_weight must be {classes} positive numbers, one for each class")
    return weights * len(labels) / (weights @ sizes)


def spread_over_classes(labels: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Indices of up to `count` random rows. Each class gets one, then a share by the square root of its size."""
    sizes = torch.bincount(labels)
    shuffled = torch.randperm(len(labels), generator=generator)
    by_class = shuffled[labels[shuffled].argsort(stable=True)]
    rank = torch.arange(len(labels)) - (sizes.cumsum(0) - sizes).repeat_interleave(sizes)
    turn = rank / sizes.sqrt().repeat_interleave(sizes)
    return by_class[turn.topk(min(count, len(labels)), largest=False).indices]


def hold_out(labels: Tensor, count: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Indices of the rows to keep, and of up to `count` others: at most a tenth of all, and none of a rare class."""
    held = torch.zeros(len(labels), dtype=torch.bool)
    held[torch.randperm(len(labels), generator=generator)[: min(count, len(labels) // 10)]] = True
    held &= (torch.bincount(labels) >= RARE_CLASS)[labels]
    return (~held).nonzero()[:, 0], held.nonzero()[:, 0]
