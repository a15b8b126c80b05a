"""Which way is forward. Every step votes, and a small network has learnt how far each cue can be trusted."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from imunet.nn.frontend.motions import Motions
from imunet.nn.frontend.sums import fading_sums
from imunet.nn.frontend.windows import SPANS, TrailingMeans, Windows
from imunet.nn.memory import Memory
from imunet.nn.vectors import AXIS, across, cross, dot, length, mix, outer, times, unit

POINTERS, AXES = 5, 2  # cues that point forward or back, and cues that lie along the car or across it
CIRCUMSTANCES, HIDDEN = 23, 32
CAPACITY = 100.0  # nats: older votes fade as this many new ones come, so a mount that was turned is given up
DIRECTIONS = 48
FASTEST_REVERSE, SURELY_FORWARD = 2.7, 4.0  # m/s
# Of each square that the network reads: m/s² for `surge` and `heave`, rad/s for `yaw` and `tilt`.
TYPICAL_SIZES = {
    ("wobble", "surge"): 0.05,
    ("swing", "surge"): 0.05,
    ("shift", "surge"): 0.3,
    ("earlier_shift", "surge"): 0.3,
    ("earliest_shift", "surge"): 0.3,
    ("wobble", "yaw"): 0.003,
    ("swing", "yaw"): 0.003,
    ("shortly", "yaw"): 0.03,
    ("wobble", "heave"): 0.05,
    ("wobble", "tilt"): 0.003,
}


class Cues(NamedTuple):
    """What a step has to say about forward, in sensor axes."""

    pointers: Tensor  # (batch, POINTERS, 3, time), of length up to 1
    sideways: Tensor  # (batch, AXES, 3, time), likewise
    circumstances: Tensor  # (batch, CIRCUMSTANCES, time), the same in any mount and in a mirror


class Votes(NamedTuple):
    """A log-likelihood for forward, f: `direction` · f + f' `axis` f."""

    direction: Tensor  # (batch, 3, time)
    axis: Tensor  # (batch, 9, time), a symmetric matrix
    size: Tensor  # (batch, 1, time), nats at stake


class CueReader(nn.Module):
    """Turning pulls sideways by speed × yaw rate, in a corner and in the wobble of lane keeping alike.

    That points forward only at a speed that no car reverses at, which also leaves out a swivel. A push points forward
    if it leaves a stop or raises the log's speed, and is large: the circumstances tell.
    """

    typical: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.trailing = TrailingMeans(SPANS[name] for name in ("brief", "short", "earlier", "earliest", "oldest"))
        typical = list(TYPICAL_SIZES.values())
        self.register_buffer("typical", torch.tensor(typical)[:, None] ** 2, persistent=False)

    def forward(self, windows: Windows, motions: Motions, vibration: Tensor, memory: Memory) -> Cues:
        """`vibration` (batch, 1, time) is a logarithm on a scale of about 1."""
        wobble, swing = motions.wobble, motions.swing
        shifts = motions.shift, motions.earlier_shift, motions.earliest_shift
        pushes = torch.stack([motion.push for motion in (wobble, swing, *shifts)], 1)
        sizes = length(pushes)
        # Windows that a stream has barely reached contrast the present with itself.
        begun = (3 * windows.long.valid - 1).clamp(0, 1)[:, None]
        sideways, along = (pushes * (begun / (sizes + 0.02))).split([AXES, POINTERS - AXES], 1)
        turns = torch.stack([wobble.turn, swing.turn], 1)
        cornering_speeds = sizes[:, :AXES] / (turns.abs() + 1e-4)
        onward = ((cornering_speeds - FASTEST_REVERSE) / (SURELY_FORWARD - FASTEST_REVERSE)).clamp(0, 1)
        aheads = cross(sideways * (onward * turns.sign()), motions.up[:, None])

        squares = torch.cat([getattr(getattr(motions, motion), part) for motion, part in TYPICAL_SIZES], 1)
        shaking = self.trailing(nn.functional.pad(vibration, (0, 0, 0, 1), value=1), 1, memory)[0][:, :, 0]
        shaking_now, shaking_before = shaking.split([1, shaking.shape[1] - 1], 1)
        speeds = torch.cat([windows.brief.speed, windows.earlier.speed], 1)
        gain = (windows.brief.speed - windows.earlier.speed) * windows.brief.has_speed * windows.earlier.has_speed
        trends = [dot(shifts[0].push, shifts[1].push), dot(shifts[1].push, shifts[2].push), gain, speeds / 2]
        circumstances = [
            (squares / self.typical + 1).log() / 2 - 1,
            shaking_now,
            2 * (shaking_before - shaking_now),
            nn.functional.softsign(torch.cat(trends, 1) / 2) * 3,
            windows.long.valid,
            onward[:, :, 0],
        ]
        return Cues(torch.cat([aheads, along], 1), sideways, torch.cat(circumstances, 1))


class Compass(nn.Module):
    """Adds up the votes, and reads forward off the posterior that they give."""

    harmonics: Tensor
    circle: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.trust = nn.Sequential(
            nn.Linear(CIRCUMSTANCES, HIDDEN),
            nn.Tanh(),
            nn.Linear(HIDDEN, HIDDEN),
            nn.Tanh(),
            nn.Linear(HIDDEN, POINTERS + AXES),
        )
        angles = torch.arange(DIRECTIONS)[None] * (2 * torch.pi / DIRECTIONS)
        self.register_buffer("harmonics", _harmonics(angles).T.contiguous(), persistent=False)
        self.register_buffer("circle", torch.cat([angles.cos(), angles.sin()]), persistent=False)

    def vote(self, cues: Cues) -> Votes:
        weights = 0.3 * self.trust(cues.circumstances.mT).mT.contiguous()[:, :, None]
        pointing, lying = weights.split([POINTERS, AXES], 1)
        direction, axis = (pointing * cues.pointers).sum(1), outer(2 * lying * cues.sideways, cues.sideways).sum(1)
        return Votes(direction, axis, length(direction) + length(axis) / 2)

    def tally(self, votes: Votes, keep: Tensor, causal: bool, memory: Memory) -> Votes:
        """`keep` (batch, 1, time) is the share of earlier votes that still counts, whatever the new ones say."""
        terms = {"direction": votes.direction, "axis": votes.axis}
        news = votes.size * votes.size / (votes.size + 1)  # small votes are mostly noise, and should erase nothing
        return votes._replace(**fading_sums(terms, keep * torch.exp(news / -CAPACITY), causal, memory))

    def forward(self, total: Votes, up: Tensor) -> Tensor:
        """(batch, 3, time): the posterior mean of forward. It is as long as it is sure, from 0 to 1."""
        amplitudes, first, second = _in_plane(total, up)
        along, aside = mix(self.circle, mix(self.harmonics, amplitudes).softmax(1)).split(1, 1)
        return along * first + aside * second

    def surprise(self, total: Votes, up: Tensor, forward: Tensor) -> Tensor:
        """(batch, 1, time): the negative log posterior of the true `forward`, in nats."""
        amplitudes, first, second = _in_plane(total, up)
        angle = torch.atan2(dot(forward, second), dot(forward, first) + 1e-9)
        return mix(self.harmonics, amplitudes).logsumexp(1, keepdim=True) - dot(amplitudes, _harmonics(angle))


def _harmonics(angle: Tensor) -> Tensor:
    return torch.cat([angle.cos(), (2 * angle).cos() / 2, (2 * angle).sin()], AXIS)


def _in_plane(total: Votes, up: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The votes as amplitudes of `_harmonics` around a level circle, and that circle's first and second axis."""
    direction = across(total.direction, up)
    first = unit(direction)
    second = cross(up, first)
    bent_first, bent_second = times(total.axis, first), times(total.axis, second)
    amplitudes = [length(direction), dot(first, bent_first) - dot(second, bent_second), dot(first, bent_second)]
    return torch.cat(amplitudes, 1), first, second
