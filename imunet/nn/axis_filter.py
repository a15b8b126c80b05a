"""The filters that the events paper compares, each applied to every axis apart."""

import math

import torch
from torch import Tensor, nn

from imunet.errors import InputError
from imunet.nn.frontend.framing import FRAME_RATE
from imunet.nn.kalman import KalmanFilter

FILTERS = ("kalman", "low_pass", "none")
MIN_CUTOFF_HZ, MAX_CUTOFF_HZ = 0.05, 10.0
CHUNK_FRAMES = 2**15  # bounds the memory that the covariances take
DECAYS = 8  # time constants of the low-pass filter's response that are kept


class AxisFilter(nn.Module):
    """A causal filter for 50 Hz frames, which passes half the power at `cutoff_hz`.

    `kalman` takes each axis for a random walk in white noise; the cutoff sets the noises' ratio, which is learnable.
    `low_pass` is a second-order Butterworth filter. `none` changes nothing.
    """

    taps: Tensor

    def __init__(self, channels: int, kind: str, cutoff_hz: float) -> None:
        super().__init__()
        if kind not in FILTERS:
            raise InputError(f"no filter is called {kind!r}; choose from {', '.join(FILTERS)}")
        if not MIN_CUTOFF_HZ <= cutoff_hz <= MAX_CUTOFF_HZ:
            raise InputError(f"the cutoff must be from {MIN_CUTOFF_HZ} to {MAX_CUTOFF_HZ:g} Hz, not {cutoff_hz}")
        self.kind, angle = kind, 2 * math.pi * cutoff_hz / FRAME_RATE
        if kind == "kalman":
            ratio = 2 - 2 * math.cos(angle)
            self.kalman = KalmanFilter.per_axis(channels, ratio * FRAME_RATE, 1.0, 1 / FRAME_RATE)
            self.kalman.measurement_noise.requires_grad_(False)  # only the ratio matters
        elif kind == "low_pass":
            phase = torch.arange(0, DECAYS, angle / math.sqrt(2)).flip(0)
            response = (-phase).exp() * phase.sin()
            self.register_buffer("taps", (response / response.sum()).expand(channels, 1, -1), persistent=False)

    def forward(self, frames: Tensor) -> Tensor:
        """(batch, time >= 1, channels) to the same shape."""
        if self.kind == "none":
            return frames
        if self.kind == "low_pass":
            held = nn.functional.pad(frames.mT, (self.taps.shape[2] - 1, 0), mode="replicate")
            return nn.functional.conv1d(held, self.taps, groups=len(self.taps)).mT
        parts, state = [], None
        for chunk in frames.split(CHUNK_FRAMES, 1):
            means, covariances, _ = self.kalman(chunk, state=state, missing=False)
            parts.append(means)
            state = means[:, -1], covariances[:1, -1]
        return torch.cat(parts, 1)
