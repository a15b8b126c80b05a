"""Vector quantisation, which turns features into the symbols of a discrete HMM."""

import torch
from torch import Tensor, nn


class Codebook(nn.Module):
    """`symbols` centres in a linear projection of the features to `width` dimensions."""

    def __init__(self, in_features: int, width: int, symbols: int) -> None:
        super().__init__()
        self.projection = nn.Linear(in_features, width)
        self.centres = nn.Parameter(torch.randn(symbols, width))

    def closeness(self, features: Tensor) -> Tensor:
        """(..., features) to (..., symbols): minus the squared distance to each centre, but for a constant."""
        return nn.functional.linear(self.projection(features), 2 * self.centres, -(self.centres * self.centres).sum(1))

    def forward(self, features: Tensor) -> Tensor:
        """(..., features) to the nearest centre's number (...)."""
        return self.closeness(features).argmax(-1)
