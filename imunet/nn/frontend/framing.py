"""Samples at any rate become even frames."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from imunet.nn.memory import Memory
from imunet.ops.framing import frame_means
from imunet.vocabulary import MAX_STEP_SECONDS, STEP_SECONDS

FRAME_RATE = 50  # Hz
FRAMES_PER_STEP = round(STEP_SECONDS * FRAME_RATE)
MAX_GAP_SECONDS = 60.0  # a longer gap counts as this long
MAX_DROPOUT_SECONDS = 2.0  # a gap up to this long does not end an event
CHANNELS = 11  # of an inertial sensor's frames
TICKS_PER_SECOND = 1_000_000  # whole ticks add up without drift

_FRAME_TICKS = TICKS_PER_SECOND // FRAME_RATE
_STEP_TICKS = _FRAME_TICKS * FRAMES_PER_STEP
_MAX_READING = 1e4


class Channels(NamedTuple):
    """The last axis of an inertial sensor's frames, by name."""

    accel: Tensor  # (..., 3) m/s²
    gyro: Tensor  # (..., 3) rad/s
    speed: Tensor  # (..., 1) m/s, times `has_speed`
    has_speed: Tensor  # (..., 1) share of the frame
    valid: Tensor  # (..., 1) share of the frame that is not a gap
    dropout: Tensor  # (..., 1) share of the frame that is a gap, but so far a short one
    sparseness: Tensor  # (..., 1) steps from one sample to the next: 1 at 5 Hz, and 0 in a gap

    @classmethod
    def of(cls, frames: Tensor, dim: int = -1) -> "Channels":
        return cls(*frames.split([3, 3, 1, 1, 1, 1, 1], dim))


class Framer(nn.Module):
    """Averages one stream's samples over 50 Hz frames. Each sample stands for the time since the one before it."""

    def forward(self, samples: Tensor, dt: Tensor, memory: Memory) -> Tensor:
        """Frame a chunk of N >= 1 samples.

        Args:
            samples: (N, C + 1): C readings, then speed in m/s, which is NaN or negative where there is none.
            dt: (N,) seconds since the sample before; 0 for a stream's first.

        Returns:
            (S + 1, 10, C + 5): S finished steps of ten frames, then the unfinished one. The channels are the
            readings, and then the last five of `Channels`.
        """
        readings, speed = samples.T.contiguous().split([samples.shape[1] - 1, 1])
        readings, readable = self.screen(readings, memory)
        has_speed, valid = (speed >= 0) & (speed < _MAX_READING), readable & (dt <= MAX_STEP_SECONDS)
        dropout = ~valid & (dt <= MAX_DROPOUT_SECONDS)
        flags = torch.cat([has_speed, valid, dropout]).to(samples.dtype)
        values = torch.cat([readings, speed.where(has_speed, 0), flags, (dt / STEP_SECONDS).where(valid, 0)])

        elapsed = (torch.where(dt > 0, dt, 0).clamp(max=MAX_GAP_SECONDS) * TICKS_PER_SECOND).round()
        ticks = torch.cat([memory.recall("clock", (1,), samples), elapsed.to(samples.dtype)]).long().cumsum(0)
        steps = ticks[-1:] // _STEP_TICKS
        memory.store("clock", (ticks[-1:] - steps * _STEP_TICKS).to(samples.dtype))
        finished = steps.item()
        if torch.compiler.is_exporting():  # the check imports sympy, a quarter of a second
            torch._check(finished >= 0)
        begun = memory.recall("frames", (len(values), FRAMES_PER_STEP), samples)
        frames = frame_means(values, ticks, begun, _FRAME_TICKS, finished + 1)  # type: ignore[arg-type]
        memory.store("frames", frames[..., -1])
        return frames.permute(2, 1, 0)

    def screen(self, readings: Tensor, memory: Memory) -> tuple[Tensor, Tensor]:
        """`readings` (C, N) with zeros for a sample that is not all numbers, and whether each is (1, N)."""
        readable = (readings.abs() < _MAX_READING).to(readings.dtype).amin(0, keepdim=True) > 0
        return readings.where(readable, 0), readable
