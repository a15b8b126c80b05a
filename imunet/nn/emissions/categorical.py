"""Emissions of symbols."""

import torch
from torch import Tensor, nn

from imunet.functional.inputs import Array, Seed, readable
from imunet.nn.emissions.base import Emissions, draw_indices, store_log_frequencies


class CategoricalEmissions(Emissions):
    """Observations are integers (batch, time) below `num_symbols`. A negative one is missing."""

    missing = -1

    def __init__(self, num_states: int, num_symbols: int) -> None:
        super().__init__()
        self.num_states, self.num_symbols = num_states, num_symbols
        self.logits = nn.Parameter(torch.rand(num_states, num_symbols))  # EM cannot part states that start equal

    @property
    def probs(self) -> Tensor:
        """(K, symbols)."""
        return self.logits.softmax(1)

    def _rows(self, x: Array) -> Tensor:
        """Indices into a table whose row 0 is for missing symbols."""
        x = self.observed(x)
        if x.ndim != 2 or x.is_floating_point():
            raise ValueError(f"symbols must be integers (batch, time), not {x.dtype} of shape {tuple(x.shape)}")
        rows = x.long().clamp(min=-1) + 1
        if x.is_cpu and not torch.compiler.is_compiling() and readable(rows > self.num_symbols).any():
            raise ValueError(f"symbols must be below {self.num_symbols}, and one is {int(readable(x).max())}")
        return rows

    def forward(self, x: Array) -> Tensor:
        table = nn.functional.pad(self.logits.log_softmax(1).T, (0, 0, 1, 0))
        return nn.functional.embedding(self._rows(x), table)

    def statistics(self, x: Array, weights: Tensor) -> Tensor:
        counts = weights.new_zeros(self.num_symbols + 1, self.num_states, dtype=torch.float64)
        return counts.index_add_(0, self._rows(x).flatten(), weights.flatten(0, 1).double())[1:].T

    @torch.no_grad()
    def maximize(self, statistics: Tensor, pseudo_count: float) -> None:
        store_log_frequencies(self.logits, statistics + pseudo_count)

    def sample(self, states: Tensor, seed: Seed = None) -> Tensor:
        return draw_indices(self.probs, states, seed)
