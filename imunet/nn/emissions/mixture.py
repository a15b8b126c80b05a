"""Emissions of real vectors, several Gaussians to a state."""

import math

import torch
from torch import Tensor, nn

from imunet.functional.inputs import Array, Seed, random_source
from imunet.nn.emissions.base import Emissions, draw_indices, store_log_frequencies
from imunet.nn.emissions.gaussian import GaussianEmissions


class GaussianMixtureEmissions(Emissions):
    """Each state mixes `num_components` Gaussians. Observations and the other arguments are `GaussianEmissions`' own.

    `components` holds all the Gaussians, with component c of state k at `k * num_components + c`.
    """

    missing = math.nan

    def __init__(
        self,
        num_states: int,
        num_channels: int,
        num_components: int,
        covariance: str = "diagonal",
        variance_floor: float = 1e-6,
    ) -> None:
        super().__init__()
        if num_components < 1:
            raise ValueError(f"num_components must be 1 or more, not {num_components}")
        self.num_states, self.num_components = num_states, num_components
        self.components = GaussianEmissions(num_states * num_components, num_channels, covariance, variance_floor)
        self.weight_logits = nn.Parameter(torch.zeros(num_states, num_components))

    @property
    def weights(self) -> Tensor:
        """(K, components): p(component | state)."""
        return self.weight_logits.softmax(1)

    def _by_component(self, x: Array) -> Tensor:
        """log p(step, component | state), (batch, time, K, components)."""
        return self.components(x).unflatten(2, self.weight_logits.shape) + self.weight_logits.log_softmax(1)

    def forward(self, x: Array) -> Tensor:
        return self._by_component(x).logsumexp(3)

    def statistics(self, x: Array, weights: Tensor) -> Tensor:
        """Each component's expected count, and then its own sums."""
        shares = (weights[..., None] * self._by_component(x).softmax(3)).flatten(2)
        return torch.cat([shares.double().sum((0, 1))[:, None], self.components.statistics(x, shares)], 1)

    @torch.no_grad()
    def maximize(self, statistics: Tensor, pseudo_count: float) -> None:
        store_log_frequencies(self.weight_logits, statistics[:, 0].reshape_as(self.weight_logits) + pseudo_count)
        self.components.maximize(statistics[:, 1:], pseudo_count)

    def initialize(self, x: Array, labels: Array | None = None) -> None:
        self.components.initialize(x, labels, group=self.num_components)

    def sample(self, states: Tensor, seed: Seed = None) -> Tensor:
        generator = random_source(seed)
        chosen = states * self.num_components + draw_indices(self.weights, states, generator)
        return self.components.sample(chosen, generator)
