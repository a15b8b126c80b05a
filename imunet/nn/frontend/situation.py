"""Whether a device is riding in a vehicle, handled, or in no vehicle."""

from functools import partial

import torch
from torch import Tensor, nn

from imunet.nn.filter_bank import Taps
from imunet.nn.frontend.description import DESCRIBED, SIZES
from imunet.nn.memory import Memory
from imunet.nn.scorers import SvmScorer
from imunet.nn.signals import Signals
from imunet.nn.track_head import TrackHead
from imunet.vocabulary import SITUATIONS

# Training shows far more handling than real logs hold, so it takes odds of two to one against riding.
LEAST_RIDING_CHANCE = 1 / 3
PAST_STEPS, AHEAD_STEPS = 32, 16
OFFLINE_STRIDE = 2  # steps for each decision; nobody waits for it, and it takes a third of the time
WIDTH, VECTORS = 24, 128
LOG_SCALE, SIZE_SCALE = 3.0, 8.0
_ENERGIES = (
    *("heave_change", "heave_sway", "heave_held", "surge_change", "surge_sway", "rattle"),
    *("yaw_change", "yaw_now", "tilt_change", "tilt_now", "tilt_sway", "tilt_held", "shake"),
)
TAPS = (
    *(Taps(name, LOG_SCALE) for name in _ENERGIES),
    *(Taps(f"{name}_size", SIZE_SCALE) for name in SIZES),
    Taps("valid", 0.5),
)
CONTEXT = ("rhythm",)


class Situation(nn.Module):
    """A learnt track over the signals of `Describer`. A still device is riding, unless context says otherwise.

    With `causal` it sees no later step, and takes a stream in chunks. Without, it takes a whole log at once.
    """

    def __init__(self, causal: bool) -> None:
        super().__init__()
        self.causal, self.stride = causal, 1 if causal else OFFLINE_STRIDE
        past, ahead = PAST_STEPS // self.stride, 0 if causal else AHEAD_STEPS // self.stride
        scorer = partial(SvmScorer, width=WIDTH, vectors=VECTORS)
        self.head = TrackHead(TAPS, CONTEXT, past, ahead, [1] * len(SITUATIONS), causal, scorer=scorer)

    def features(self, described: Tensor) -> Tensor:
        """(batch, decisions, features): what the SVM sees of a whole log, once for each `stride` steps."""
        return self.head.features(self._signals(described), Memory())[:, self.head.ahead :]

    def forward(self, described: Tensor, memory: Memory) -> Tensor:
        """`described` (batch, steps, len(DESCRIBED)) to the chances of `SITUATIONS`, with row i for step i."""
        chances = self.head(self._signals(described), memory).phases
        if self.causal:
            return chances
        steps = torch.arange(described.shape[1], device=described.device)
        return chances.index_select(1, (steps + AHEAD_STEPS) // self.stride)

    def _signals(self, described: Tensor) -> Signals:
        if self.causal:
            return Signals(described.mT, DESCRIBED)
        # Zeros, which no valid step gives, stand for the time after a log as they do for the time before it.
        padded = nn.functional.pad(described.mT, (0, AHEAD_STEPS + self.stride - 1))
        return Signals(nn.functional.avg_pool2d(padded[:, None], (1, self.stride))[:, 0], DESCRIBED)


def situation_tracks() -> nn.ModuleDict:
    """Both modes, untrained. `weights/situation.safetensors` holds their state dict."""
    return nn.ModuleDict({"causal": Situation(True), "offline": Situation(False)})
