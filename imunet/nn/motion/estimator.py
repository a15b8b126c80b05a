"""The part of a chain that estimates the car's motion, for the heads to read."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from torch import Tensor, nn

from imunet.nn.memory import Memory
from imunet.nn.signals import Signals

# Speed in m/s, and forward and left acceleration in m/s²: results and the loss read these, whatever the heads do.
# A filter that also gives `velocity_sd` has its speed reported.
REQUIRED_OUTPUTS = ("velocity", "pedal", "sideways")


class MotionEstimator(nn.Module, ABC):
    """A subclass is made as `Subclass(causal, **settings)`. A causal one reads no later step."""

    kind: ClassVar[str]
    outputs: Sequence[str] = REQUIRED_OUTPUTS  # the names of the rows that it gives, which heads can take as features
    odd_outputs: Sequence[str] = ()  # those that change sign in a mirror, besides `sideways` and `turning`

    @abstractmethod
    def forward(self, signals: Signals, memory: Memory) -> Tensor:
        """(batch, len(outputs), time), from the aligned signals and `still`. A stream's state goes in `memory`."""

    def fit(self, batches: Sequence[Signals]) -> None:
        """The classic fit, if there is one."""
