"""A small neural network in place of each head's SVM. `network.yaml` trains it."""

import torch
from torch import Tensor, nn

from imunet.nn.scorers import Scorer
from imunet.registry import register


@register("network")
class Network(Scorer):
    """One hidden layer of `hidden` units. The classic fit is the one that every `Scorer` inherits."""

    def __init__(self, features: int, phases: int, hidden: int = 64) -> None:
        super().__init__()
        self.hidden, self.output = nn.Linear(features, hidden), nn.Linear(hidden, phases)

    def forward(self, features: Tensor) -> Tensor:
        return self.output(self.hidden(features).relu())

    @torch.no_grad()
    def rescale(self, factor: float, shift: Tensor | float = 0.0) -> None:
        self.output.weight.mul_(factor)
        self.output.bias.mul_(factor).add_(shift)
