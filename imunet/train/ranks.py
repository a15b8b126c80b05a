"""What the processes of one run tell each other. With a single process, each function has nothing to do."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any, TypeVar

import torch.distributed as dist
from torch import Tensor

Value = TypeVar("Value")


def _are_many() -> bool:
    return dist.is_available() and dist.is_initialized()


def own_share(work: Sequence[Value]) -> Sequence[Value]:
    """This process's part of `work`. Each item goes to exactly one."""
    return work[dist.get_rank() :: dist.get_world_size()] if _are_many() else work


def gathered(value: Value) -> list[Value]:
    """Every process's `value`, however long the slowest takes to get here."""
    if not _are_many():
        return [value]
    group = dist.new_group(backend="gloo", timeout=timedelta(days=365))
    values: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(values, value, group)
    dist.destroy_process_group(group)
    return values


def mean_counts(counts: Tensor) -> Tensor:
    """What to divide this process's sums of losses by, given how many terms each has.

    DDP averages gradients over processes. With these divisors that gives the gradient of the mean over all their
    terms, as one process with the whole batch would. A count of 0 is taken as 1.
    """
    if not _are_many():
        return counts.clamp(min=1)
    totals = counts.clone()
    dist.all_reduce(totals)
    return totals.clamp(min=1) / dist.get_world_size()
