"""The one way from samples to vehicle axes, for every model."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from imunet.nn.frontend.alignment import Aligned, Alignment
from imunet.nn.frontend.evidence import Evidence, EvidenceGatherer
from imunet.nn.frontend.framing import Framer
from imunet.nn.frontend.windows import WindowMeans
from imunet.nn.memory import Memory


class FrontEnd(nn.Module):
    """Decides which samples can be trusted, whether the device is riding in a vehicle, and which way is forward.

    `framer` makes frames (batch, steps, 10, 9) of samples. A stream passes each chunk of them to `forward`. A whole log
    goes through `gather` and then `align`, which may use its future too. `declared` (batch, 4) is forward in sensor
    axes or zeros, then 1 for a log in earth axes.
    """

    def __init__(self) -> None:
        super().__init__()
        self.framer, self.windows, self.gatherer, self.alignment = (
            Framer(),
            WindowMeans(),
            EvidenceGatherer(),
            Alignment(),
        )

    def forward(self, frames: Tensor, declared: Tensor, memory: Memory) -> Aligned:
        """The next steps of a stream."""
        return self.alignment(self._evidence(frames, memory), declared, True, memory / "alignment")

    def gather(self, chunks: Iterable[Tensor]) -> Evidence:
        """What a whole log's frames show. They come in `chunks`, so that only one is in memory at a time."""
        memory = Memory()
        parts = [self._evidence(frames, memory) for frames in chunks]
        return Evidence(*(torch.cat(column, 1) for column in zip(*parts, strict=True)))

    def align(self, evidence: Evidence, declared: Tensor, causal: bool) -> Aligned:
        """A whole log."""
        return self.alignment(evidence, declared, causal, Memory())

    def _evidence(self, frames: Tensor, memory: Memory) -> Evidence:
        return self.gatherer(self.windows(frames, memory / "windows"), memory / "evidence")
