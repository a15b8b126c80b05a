"""The one way from samples to vehicle axes, for every model."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from imunet.nn.frontend.aligned import Aligned
from imunet.nn.frontend.alignment import align
from imunet.nn.frontend.compass import Compass, CueReader, Cues, Votes
from imunet.nn.frontend.description import Describer
from imunet.nn.frontend.evidence import Evidence, LogEnergies, road_vibration, weigh
from imunet.nn.frontend.faults import GuardedFramer
from imunet.nn.frontend.motions import Motions
from imunet.nn.frontend.situation import situation_tracks
from imunet.nn.frontend.steps import Stepper, Steps
from imunet.nn.frontend.trust import judge
from imunet.nn.frontend.windows import WindowMeans
from imunet.nn.memory import Memory
from imunet.nn.vectors import TIME

WEIGHTS = Path(__file__).with_name("weights")


class Gathered(NamedTuple):
    """All that frames show without looking ahead, which is the same live and offline."""

    evidence: Evidence
    votes: Votes
    described: Tensor  # (batch, len(DESCRIBED), time)


class FrontEnd(nn.Module):
    """Decides which samples can be trusted, whether the device is riding in a vehicle, and which way is forward.

    `framer` makes frames (batch, steps, 10, channels) of samples. A stream passes each chunk of them to `forward`. A
    whole log goes through `gather` and then `align`, which may use its future too. `declared` (batch, 4) is forward in
    sensor axes or zeros, then 1 for a log in earth axes.

    The `situation` track and the `compass` start from their shipped weights, which a model's training leaves alone.
    """

    def __init__(self) -> None:
        super().__init__()
        self.framer, self.stepper = GuardedFramer(), Stepper()
        self.windows, self.energies = WindowMeans(), LogEnergies()
        self.cues, self.describer = CueReader(), Describer()
        with torch.random.fork_rng([]):
            self.situation, self.compass = situation_tracks(), Compass()
        for name in ("situation", "compass"):
            self.get_submodule(name).load_state_dict(load_file(WEIGHTS / f"{name}.safetensors"))
        self.requires_grad_(False)

    def forward(self, frames: Tensor, declared: Tensor, memory: Memory) -> Aligned:
        """The next steps of a stream."""
        return self._align(self._gather(frames, memory), declared, True, memory / "alignment")

    def gather(self, chunks: Iterable[Tensor]) -> Gathered:
        """What a whole log's frames show. They come in `chunks`, so that only one is in memory at a time."""
        memory = Memory()
        pieces = [_own_memory(self._gather(frames, memory)) for frames in chunks]
        if len(pieces) == 1:
            return pieces[0]
        evidence, votes, described = zip(*pieces, strict=True)
        return Gathered(Evidence(*_joined(evidence)), Votes(*_joined(votes)), torch.cat(described, TIME))

    def align(self, gathered: Gathered, declared: Tensor, causal: bool) -> Aligned:
        """A whole log."""
        return self._align(gathered, declared, causal, Memory())

    def observe(self, steps: Steps, memory: Memory) -> tuple[Evidence, Cues]:
        """The part that has learnt nothing."""
        windows = self.windows(steps, memory / "windows")
        motions = Motions.of(windows)
        energies = self.energies(windows, motions)
        cues = self.cues(windows, motions, road_vibration(energies), memory / "cues")
        return weigh(steps, windows, motions, energies), cues

    def _gather(self, frames: Tensor, memory: Memory) -> Gathered:
        steps = self.stepper(frames, memory / "steps")
        evidence, cues = self.observe(steps, memory)
        return Gathered(evidence, self.compass.vote(cues), self.describer(steps, memory / "describer").mT)

    def _align(self, gathered: Gathered, declared: Tensor, causal: bool, memory: Memory) -> Aligned:
        situation = self.situation["causal" if causal else "offline"](gathered.described.mT, memory / "situation")
        trust = judge(gathered.evidence, situation, causal, memory / "trust")
        return align(gathered.evidence, trust, gathered.votes, self.compass, declared, causal, memory)


def _own_memory(piece: Gathered) -> Gathered:
    """Some of the evidence is a view, which would keep a tensor twenty times its size alive."""
    return piece._replace(evidence=Evidence._make(rows.clone() for rows in piece.evidence))


def _joined(parts: Iterable[Iterable[Tensor]]) -> list[Tensor]:
    return [torch.cat(column, TIME) for column in zip(*parts, strict=True)]
