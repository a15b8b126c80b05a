"""What sets a user's own event classes apart: the direction that their size is measured in, and being brief.

A model's config holds these under `own_classes`, by class. A class that is not there is horizontal, and lasts.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from imunet.functional import running_sum
from imunet.nn.memory import Memory
from imunet.nn.signals import Signals

OwnClasses = Mapping[str, Mapping[str, Any]]

SIZES = ("horizontal", "vertical")
USUAL = {"size": SIZES[0], "brief": False}
LEAST_BRIEF_STEPS = 2
BRIEF_PERIOD_STEPS = 11  # a longer run of a brief class is several events, with a step between each and the next
# A mark made by hand is off by about its own length, so a step's chance of lying under one stays well below the chance
# that there is one close by.
BRIEF_ODDS = 3.0
_SHAKEN = ("forward", "left", "pitch", "roll", "yaw")
SHAKES = ("jolt_shake", *(f"{name}_shake" for name in _SHAKEN))


def brief_classes(own: OwnClasses) -> list[str]:
    return [name for name, traits in own.items() if traits["brief"]]


def vertical_classes(own: OwnClasses) -> list[str]:
    return [name for name, traits in own.items() if traits["size"] == "vertical"]


def shakes(signals: Signals, memory: Memory) -> Tensor:
    """(batch, len(SHAKES), time): the squares of the jolt, and of each other signal's change from the step before."""
    rows = signals.pick(_SHAKEN)
    changes = rows - memory.delay("before", rows, 1, dim=2)
    return torch.cat([signals.pick(["jolt"]), changes], 1) ** 2


def favouring(probs: Tensor, classes: Sequence[str], brief: Sequence[str]) -> Tensor:
    """`probs` (batch, time, classes), with `BRIEF_ODDS` on the `brief` classes."""
    weighted = probs * probs.new_tensor([BRIEF_ODDS if name in brief else 1.0 for name in classes])
    return weighted / weighted.sum(-1, keepdim=True).clamp(min=1e-6)


def among(probs: Tensor, classes: Sequence[str], chosen: Sequence[str]) -> Tensor:
    """(batch, time, 1): true where the likeliest event in `probs` (batch, time, classes) is one of the `chosen`."""
    return probs.new_tensor([name in chosen for name in classes[1:]])[probs[..., 1:].argmax(-1, keepdim=True)] > 0.5


def breaks(is_brief: Tensor, memory: Memory) -> Tensor:
    """(batch, time, 1): true at the steps that part one brief event from the next, within runs of `is_brief`."""
    inside = is_brief.to(torch.float32)
    steps = running_sum(inside, inside[..., 0], memory.recall("steps", (inside.shape[0], 1), inside))
    place = steps - BRIEF_PERIOD_STEPS * ((steps + 0.5) / BRIEF_PERIOD_STEPS).floor()
    memory.store("steps", place[:, -1])
    return is_brief & (place < 0.5)
