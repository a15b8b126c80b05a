"""Cuts each track's steps into runs, and measures them."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from imunet.models.joining.rules import INVALID, LEAD_IN_STEPS, U_TURN_MARGIN_STEPS
from imunet.models.joining.totals import Runs, chosen
from imunet.nn.memory import Memory
from imunet.vocabulary import ARC_DEGREES, ARC_END_DEGREES, DEGREE, GENTLE_RATE, STEP_SECONDS


class Steps(NamedTuple):
    """Per-step outputs: (1, tracks, steps) down to `intensity`, and then (steps,)."""

    kind: Tensor  # the class within its track, where 0 is none
    chance: Tensor  # of that class
    finishing: Tensor
    intensity: Tensor  # g
    valid: Tensor  # true or false
    forward: Tensor  # m/s²
    yaw_rate: Tensor  # rad/s
    speed: Tensor  # m/s; 0 from a model that has none, whose lane changes then go untested


class Measured(NamedTuple):
    """The runs that ended in a call, and the last of each track. All are (1, runs) unless said otherwise."""

    label: Tensor  # an index into all the tracks' classes
    since: Tensor  # steps from its end to the call's: 0 while it goes on
    steps: Tensor
    confidence: Tensor
    peaks: Tensor  # (len(PEAKS), runs) g
    speed_change: Tensor  # m/s
    metres: Tensor
    sharp_degrees: Tensor  # steered faster than `GENTLE_RATE`
    degrees: Tensor
    arc_before: Tensor  # degrees
    turned: Tensor  # (len(LEAD_IN_STEPS), runs) degrees, from each lead-in on
    moments: Tensor  # the same, with each step's share times its place in the run, which is negative in a lead-in


class Steering(NamedTuple):
    """How the car turned around each step, in degrees. All are (channels, 1, steps)."""

    lead_ins: Tensor  # over each of `LEAD_IN_STEPS` before it
    lead_in_moments: Tensor
    arc_before: Tensor  # over the margin before it, if that is an arc as `vocabulary.heads_back` has it
    arc_up_to: Tensor  # the same over the margin that it ends


class SteeringWindows(nn.Module):
    windows: Tensor

    def __init__(self) -> None:
        super().__init__()
        ago, second = torch.arange(U_TURN_MARGIN_STEPS, -1, -1), round(1 / STEP_SECONDS)
        lead_ins = (ago > 0) & (ago <= torch.tensor(LEAD_IN_STEPS)[:, None])
        margins = torch.stack([ago > 0, ago < U_TURN_MARGIN_STEPS])
        outermost = torch.stack([ago > U_TURN_MARGIN_STEPS - second, ago < second])
        windows = torch.cat([lead_ins, -ago * lead_ins, margins, outermost])
        self.register_buffer("windows", windows.float(), persistent=False)

    def forward(self, turned: Tensor, memory: Memory) -> Steering:
        """`turned` (steps,) is in degrees."""
        history = memory.extend("turned", turned, U_TURN_MARGIN_STEPS, dim=0)
        sums = nn.functional.conv1d(history[None, None], self.windows[:, None]).transpose(0, 1)
        lead_ins, moments, margins, outermost = sums.split([len(LEAD_IN_STEPS), len(LEAD_IN_STEPS), 2, 2])
        arcs = margins.where((margins.abs() < ARC_DEGREES) & (outermost.abs() < ARC_END_DEGREES), 0)
        return Steering(lead_ins, moments, *arcs.split(1))


def turned_degrees(steps: Steps) -> Tensor:
    return steps.yaw_rate.where(steps.valid, 0) * (STEP_SECONDS / DEGREE)


def measure(
    steps: Steps, turned: Tensor, steering: Steering, first_labels: Tensor, since: Tensor, memory: Memory
) -> Measured:
    """`first_labels` (tracks, 1) is the label of each track's class 0, and `since` (1 + steps,) counts down to 0.

    A filter can change its mind. So a run that never got past its first phase is not an event: it becomes the
    beginning of the next one if that follows at once, and is dropped otherwise, unless invalid steps cut it off.
    """
    kind, left = steps.kind.where(steps.valid, INVALID), since[:-1]
    kinds = memory.extend("kind", kind, 1, dim=2)
    before, was_finishing = kinds[..., :-1], memory.delay("finishing", steps.finishing, 1, dim=2) > 0.5
    changes, is_event, was_event = kind != before, kind > 0, before > 0
    begins = changes & (was_finishing | ~(is_event & was_event))
    ends = changes & was_event & (was_finishing | ~steps.valid)
    runs, begun, in_event = Runs(begins, memory), begins.to(kind.dtype), is_event.to(kind.dtype)

    age = runs.ages("age", begun, left)
    confidence = Runs(changes, memory).peaks("confidence", steps.chance)
    ways = torch.stack([torch.zeros_like(steps.forward), steps.forward, -steps.forward, turned, -turned])[:, None]
    peaks = runs.peaks("peaks", steps.intensity.where(ways >= 0, 0))
    sharp = turned.where(turned.abs() > GENTLE_RATE * STEP_SECONDS, 0) / STEP_SECONDS
    terms = [
        torch.stack([steps.forward, steps.speed, sharp])[:, None] * STEP_SECONDS * in_event,
        begun * steering.arc_before,
        begun * steering.lead_ins + turned,
        begun * steering.lead_in_moments + turned * (age[..., 1:] - left),
    ]
    sums = runs.sums("sums", torch.cat(terms))

    length = age - since
    columns = torch.cat([kinds.clamp(min=0) + first_labels, since.expand_as(age), length, confidence, peaks, sums])
    last = torch.cat([ends, ends.new_ones(*ends.shape[:2], 1)], 2)
    lead_ins = len(LEAD_IN_STEPS)
    *first, arc_before, turns, moments = chosen(columns.flatten(1), last).split(
        [1, 1, 1, 1, len(peaks), 1, 1, 1, 1, lead_ins, lead_ins]
    )
    return Measured._make([*first, turns[:1], arc_before, turns, moments])
