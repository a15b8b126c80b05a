"""The state that modules carry from one chunk of a stream to the next."""

import torch
from torch import Tensor, nn


class Memory:
    """Named tensors. Whatever has not been stored yet reads as zeros, which is how every stream starts."""

    def __init__(self, tensors: dict[str, Tensor] | None = None, prefix: str = "") -> None:
        self.tensors = {} if tensors is None else tensors
        self._prefix = prefix

    def __truediv__(self, name: str) -> "Memory":
        """The part of this memory that belongs to one submodule."""
        return Memory(self.tensors, f"{self._prefix}{name}.")

    def stored(self, name: str) -> Tensor | None:
        return self.tensors.get(self._prefix + name)

    def recall(self, name: str, shape: tuple[int, ...], like: Tensor) -> Tensor:
        stored = self.stored(name)
        return like.new_zeros(shape) if stored is None else stored

    def store(self, name: str, value: Tensor) -> None:
        self.tensors[self._prefix + name] = value

    def move(self, device: torch.device) -> None:
        """Put this part's tensors on `device`."""
        self.tensors |= {name: x.to(device) for name, x in self.tensors.items() if name.startswith(self._prefix)}

    def extend(self, name: str, x: Tensor, steps: int, dim: int = 1) -> Tensor:
        """`x` with the `steps` steps that came before it, along `dim`."""
        dim %= x.ndim
        shape = (*x.shape[:dim], steps, *x.shape[dim + 1 :])
        extended = torch.cat([self.recall(name, shape, x), x], dim)
        self.store(name, extended[(*[slice(None)] * dim, slice(-steps, None))])
        return extended

    def highest(self, name: str, x: Tensor, steps: int, dim: int = 1) -> Tensor:
        """The most that `x` (3 axes) has been over the last `steps` >= 2 steps along `dim`, this one included."""
        if dim == 1:
            return self.highest(name, x.mT, steps, -1).mT
        history = self.extend(name, x, steps - 1, dim)
        if torch.compiler.is_exporting():  # the faster pool would fix the length
            return nn.functional.max_pool2d(history[:, None], (1, steps), 1)[:, 0]
        return nn.functional.max_pool1d(history, steps, 1)

    def delay(self, name: str, x: Tensor, steps: int, dim: int = 1) -> Tensor:
        """`x` as it was `steps` steps earlier along `dim`."""
        return self.extend(name, x, steps, dim)[(*[slice(None)] * (dim % x.ndim), slice(-steps))] if steps else x
