"""Whether a device is riding in a vehicle, handled, or in no vehicle."""

from functools import partial

from torch import Tensor, nn

from imunet.nn.filter_bank import Taps
from imunet.nn.frontend.description import DESCRIBED
from imunet.nn.memory import Memory
from imunet.nn.scorers import SvmScorer
from imunet.nn.signals import Signals
from imunet.nn.track_head import TrackHead
from imunet.vocabulary import SITUATIONS

PAST_STEPS, AHEAD_STEPS = 35, 15
WIDTH, VECTORS = 24, 128
LOG_SCALE = 2.0
_ENERGIES = (
    *("heave_change", "heave_sway", "heave_held", "surge_change", "surge_sway", "surge_now", "surge_held", "rattle"),
    *("yaw_change", "yaw_now", "yaw_sway", "tilt_change", "tilt_now", "tilt_sway", "tilt_held", "shake"),
)
TAPS = (*(Taps(name, LOG_SCALE) for name in _ENERGIES), Taps("rhythm", 0.15), Taps("valid", 0.5))


class Situation(nn.Module):
    """A learnt track over the signals of `Describer`. A still device is riding, unless context says otherwise.

    With `causal` it sees no later step, and takes a stream in chunks. Without, it takes a whole log at once.
    """

    def __init__(self, causal: bool) -> None:
        super().__init__()
        self.ahead = 0 if causal else AHEAD_STEPS
        phases, scorer = [1] * len(SITUATIONS), partial(SvmScorer, width=WIDTH, vectors=VECTORS)
        self.head = TrackHead(TAPS, ("valid",), PAST_STEPS, self.ahead, phases, causal, scorer=scorer)

    def features(self, described: Tensor) -> Tensor:
        """(batch, steps, features): what the SVM sees of each step of a whole log."""
        return self.head.features(self._signals(described), Memory())[:, self.ahead :]

    def forward(self, described: Tensor, memory: Memory) -> Tensor:
        """`described` (batch, steps, len(DESCRIBED)) to the chances of `SITUATIONS`, with row i for step i."""
        chances = self.head(self._signals(described), memory).phases
        return chances[:, self.ahead :] if self.ahead else chances

    def _signals(self, described: Tensor) -> Signals:
        """Zeros, which no valid step gives, stand for the time after a log as they do for the time before it."""
        rows = nn.functional.pad(described.mT, (0, self.ahead)) if self.ahead else described.mT
        return Signals(rows, DESCRIBED)


def situation_tracks() -> nn.ModuleDict:
    """Both modes, untrained. `weights/situation.safetensors` holds their state dict."""
    return nn.ModuleDict({"causal": Situation(True), "offline": Situation(False)})
