"""How the device has just moved, along gravity and across it. None of this needs a mount."""

from typing import NamedTuple

import torch
from torch import Tensor

from imunet.nn.frontend.windows import Windows
from imunet.nn.vectors import dot, unit


class Parts(NamedTuple):
    """An acceleration and a rate, split by gravity. Shapes are (batch, 1, time) unless said otherwise."""

    lift: Tensor  # m/s², upward
    push: Tensor  # (batch, 3, time) m/s², level
    turn: Tensor  # rad/s, to the left
    lean: Tensor  # (batch, 3, time) rad/s, about a level axis
    # The squares of those four.
    heave: Tensor
    surge: Tensor
    yaw: Tensor
    tilt: Tensor


class Motions(NamedTuple):
    """`up` (batch, 3, time) is that of the last 8 s. The others are differences between windows."""

    up: Tensor
    change: Parts  # from one step to the next
    last_change: Parts
    drift: Parts  # of a step from the last 1.6 s
    last_drift: Parts
    wobble: Parts  # of 0.6 s from the last 3.2 s: lane keeping, and the road's undulations
    swing: Parts  # of 1.6 s from the last 8 s: manoeuvres
    earlier_swing: Parts
    shift: Parts  # of 1.6 s from the 1.6 s before
    earlier_shift: Parts
    earliest_shift: Parts
    shortly: Parts  # the last 1.6 s themselves

    @classmethod
    def of(cls, windows: Windows) -> "Motions":
        now, before, two_before = windows.now.inertial, windows.before.inertial, windows.two_before.inertial
        brief, short, long = windows.brief.inertial, windows.short.inertial, windows.long.inertial
        earlier, earliest, oldest = windows.earlier.inertial, windows.earliest.inertial, windows.oldest.inertial
        contrasts = {
            "change": now - before,
            "last_change": before - two_before,
            "drift": now - short,
            "last_drift": before - short,
            "wobble": brief - (short + earlier) / 2,
            "swing": short - long,
            "earlier_swing": earlier - long,
            "shift": short - earlier,
            "earlier_shift": earlier - earliest,
            "earliest_shift": earliest - oldest,
            "shortly": short,
        }
        up = unit(windows.long.accel)
        return cls(up, **dict(zip(contrasts, _split(up, list(contrasts.values())), strict=True)))


def _split(up: Tensor, inertial: list[Tensor]) -> list[Parts]:
    """All of `inertial` (batch, 6, time) in one pass."""
    vectors, up = torch.cat(inertial, 1).unflatten(1, (-1, 3)), up[:, None]  # acceleration and rate take turns
    along = dot(vectors, up)
    level = torch.addcmul(vectors, along, -up)
    alongs, levels = iter(along.flatten(1, 2).split(1, 1)), iter(level.flatten(1, 2).split(3, 1))
    squares = iter(torch.cat([along * along, dot(level, level)], 2).flatten(1, 2).split(1, 1))
    return [
        Parts(next(alongs), next(levels), next(alongs), next(levels), *(next(squares) for _ in range(4)))
        for _ in inertial
    ]
