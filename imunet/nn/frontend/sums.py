"""Named sums over time that forget."""

import torch
from torch import Tensor

from imunet.functional import running_sum
from imunet.nn.memory import Memory


def fading_sums(terms: dict[str, Tensor], keep: Tensor, causal: bool, memory: Memory) -> dict[str, Tensor]:
    """Add up each of `terms` (batch, channels, time) over the past and, unless `causal`, the future too.

    `keep` (batch, 1, time) is the share of a sum that crosses each step. All the terms take one pass.
    """
    values, keep = torch.cat(list(terms.values()), 1), keep[:, 0]
    sums = running_sum(values.mT, keep, memory.recall("sums", values.shape[:2], values))
    memory.store("sums", sums[:, -1])
    sums = sums.mT
    if not causal:
        sums = running_sum(values.mT, keep, reverse=True).mT + sums - values
    return dict(zip(terms, sums.split([term.shape[1] for term in terms.values()], 1), strict=True))
