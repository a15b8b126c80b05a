"""From a sensor's samples to signals in vehicle axes."""

from imunet.nn.frontend.aligned import SIGNALS, Aligned
from imunet.nn.frontend.module import FrontEnd

__all__ = ["SIGNALS", "Aligned", "FrontEnd"]
