"""What every emission model offers."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from imunet.functional.inputs import Array, Seed, as_tensor, random_source


def store_log_frequencies(logits: Tensor, counts: Tensor) -> None:
    """Set `logits` so that their softmax follows `counts`. They stay finite, and a row with no counts is kept."""
    totals = counts.sum(-1, keepdim=True)
    estimate = (counts / totals).clamp(min=torch.finfo(logits.dtype).tiny).log()
    logits.copy_(torch.where(totals > 0, estimate, logits))


def draw_indices(probs: Tensor, rows: Tensor, seed: Seed) -> Tensor:
    """For each of `rows`, an index drawn from that row of `probs`. One of probability 0 never is."""
    generator, drawn = random_source(seed), torch.empty_like(rows, device="cpu")
    for row, odds in enumerate(probs.detach().cpu()):
        if count := int((chosen := rows.cpu() == row).sum()):
            drawn[chosen] = odds.multinomial(count, replacement=True, generator=generator)
    return drawn.to(rows.device)


class Emissions(nn.Module, ABC):
    """Maps observations (batch, time, ...) to log-likelihoods (batch, time, K), and can be fitted by EM."""

    num_states: int
    missing: float  # the observation that says nothing

    @abstractmethod
    def statistics(self, x: Tensor, weights: Tensor) -> Tensor:
        """Sums over the steps under `weights` (batch, time, K). Those of several batches add up."""

    @abstractmethod
    def maximize(self, statistics: Tensor, pseudo_count: float) -> None:
        """Set the parameters to the best fit."""

    def initialize(self, x: Tensor, labels: Tensor | None = None) -> None:
        """Give EM a starting point, if the model needs one and nothing has set it yet."""

    def sample(self, states: Tensor, seed: Seed = None) -> Tensor:
        """Observations (batch, time, ...) drawn for `states` (batch, time)."""
        raise NotImplementedError(f"{type(self).__name__} has no sample method")

    def observed(self, x: Array) -> Tensor:
        """`x` as a tensor. An array goes to this module's device, and its masked entries are missing."""
        return x if isinstance(x, Tensor) else as_tensor("x", x, next(self.parameters(), None), self.missing)
