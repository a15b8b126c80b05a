"""The events paper up to its classifier: nine axes in the car's frame, a filter, and an adaptive window per track."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from imunet.io.recording import Recording
from imunet.models.feed import Clock, log_chunks, log_frames, mount_tensor
from imunet.nn.adaptive_window import AdaptiveWindow, Spans, gather_segments
from imunet.nn.axis_filter import AxisFilter
from imunet.nn.frontend import FrontEnd
from imunet.nn.frontend.evidence import DEGREE
from imunet.nn.frontend.framing import FRAME_RATE, FRAMES_PER_STEP, MAX_DROPOUT_SECONDS, STEP_SECONDS, Channels
from imunet.nn.segment_features import AXES

CUTOFF_HZ = 0.5
WATCHED = {"lateral": ("ay", "wz"), "longitudinal": ("ax",)}
WATCHED_OTHERWISE = ("ax", "ay", "az", "wz")
YAW = AXES.index("wz")
TAIL_SECONDS = MAX_DROPOUT_SECONDS + STEP_SECONDS  # a real gap
TURNING = 3 * DEGREE  # RMS yaw rate
SEGMENTS_AT_ONCE = 128
_FIELD_CHANNELS = 3


class Frames(NamedTuple):
    """Logs in steps of 0.2 s."""

    signals: Tensor  # (batch, steps, 10, 9): `AXES`, forward, left and up; without gravity; no magnetometer reads 0
    valid: Tensor  # (batch, steps), false in gaps and while the device is handled
    known: Tensor  # (batch, steps), false where x and y are level but not known to be forward and left


class Segmenter(nn.Module):
    """Cuts segments for each of the event `tracks`. `filter` and `cutoff_hz` are as for `AxisFilter`."""

    def __init__(self, tracks: Sequence[str], filter: str = "kalman", cutoff_hz: float = CUTOFF_HZ) -> None:
        super().__init__()
        self.config = {"tracks": list(tracks), "filter": filter, "cutoff_hz": cutoff_hz}
        self.front_end = FrontEnd()
        self.filter = AxisFilter(len(AXES), filter, cutoff_hz)
        self.watched = [[AXES.index(axis) for axis in WATCHED.get(track, WATCHED_OTHERWISE)] for track in tracks]
        self.windows = nn.ModuleList(AdaptiveWindow(len(axes)) for axes in self.watched)

    @torch.no_grad()
    def frames(self, recording: Recording, mount: str, causal: bool, clock: Clock) -> tuple[Frames, Tensor]:
        """A log as a batch of one, and its mount (steps, 3, 3). The paper takes the mount as given."""
        device = next(self.buffers()).device
        chunks = list(log_frames(self.front_end.framer, _with_field(recording, clock), device))
        inertial = [chunk[..., _FIELD_CHANNELS:] for chunk in chunks]
        aligned = self.front_end.align(self.front_end.gather(inertial), mount_tensor(mount, device), causal)
        field, channels = torch.cat(chunks, 1)[..., :_FIELD_CHANNELS], Channels.of(torch.cat(inertial, 1))
        signals = aligned.turn(torch.cat([channels.accel, channels.gyro, field], -1))[0]
        usable = (aligned.valid > 0.5)[0, :, 0] & ((channels.valid + channels.dropout).amin(2) > 0.5)[0, :, 0]
        if mount == "earth":  # turn with the car, from an unknown first heading
            heading = (signals[..., YAW] * usable[:, None]).double().flatten().cumsum(0) / FRAME_RATE
            heading = heading.reshape(len(signals), -1).remainder(2 * torch.pi).float()
            signals = _turned(signals, heading.cos(), heading.sin())
        return Frames(signals[None], usable[None], (aligned.sure * aligned.valid)[..., 0] > 0.5), aligned.sure_mount[0]

    def forward(self, frames: Frames) -> Frames:
        """The same frames, filtered."""
        return frames._replace(signals=self.filter(frames.signals.flatten(1, 2)).unflatten(1, (-1, FRAMES_PER_STEP)))

    def spans(self, filtered: Frames, track: int) -> Spans:
        """In steps."""
        return self.windows[track](filtered.signals[..., self.watched[track]], filtered.valid)


def _with_field(recording: Recording, clock: Clock) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """A log's chunks, with the magnetometer's readings, or zeros, ahead of each sample."""
    field, done = np.zeros((1, _FIELD_CHANNELS), np.float32) if recording.mag is None else recording.mag, 0
    for samples, dt in log_chunks(recording, clock, TAIL_SECONDS):
        yield np.hstack([field.take(np.arange(done, done + len(dt)), 0, mode="clip"), samples]), dt
        done += len(dt)


class Cut(NamedTuple):
    """Segments, as a classifier takes them."""

    segments: Tensor  # (segments, longest, 9), padded with zeros
    lengths: Tensor  # (segments,) frames
    known: Tensor  # (segments,), false where forward is not known, and the segment has axes of its own


def cut(filtered: Frames, spans: Spans) -> Cut:
    """`spans` count 50 Hz frames."""
    segments, lengths = gather_segments(filtered.signals.flatten(1, 2), spans)
    steps = Spans(spans.row, spans.start // FRAMES_PER_STEP, -(-spans.end // FRAMES_PER_STEP))
    known = ~gather_segments((filtered.valid & ~filtered.known)[..., None], steps)[0].any(1)[:, 0]
    if not known.all():
        segments = segments.index_put((~known,), _in_own_axes(segments[~known]))
    return Cut(segments, lengths, known)


def cuts(filtered: Frames, spans: Spans) -> Iterator[Cut]:
    """`cut`, a bounded number at a time, and at least once."""
    for first in range(0, max(len(spans.row), 1), SEGMENTS_AT_ONCE):
        yield cut(filtered, spans.select(slice(first, first + SEGMENTS_AT_ONCE)))


def _in_own_axes(segments: Tensor) -> Tensor:
    """Heading-free axes. In a turn, left is where the yaw rate pulls; otherwise x is along the strongest push."""
    level, yaw = segments[..., :2].detach(), segments[..., YAW, None].detach()
    left = (level * yaw).sum(1)
    strongest = level[torch.arange(len(level)), level.norm(dim=2).argmax(1)]
    turning = yaw.square().sum(1) > TURNING**2 * (yaw != 0).sum(1)
    forward = torch.where(turning, torch.stack([left[:, 1], -left[:, 0]], 1), strongest)
    angle = torch.atan2(forward[:, 1:], forward[:, :1])
    return _turned(segments, angle.cos(), angle.sin())


def _turned(signals: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """`signals` (..., 9) in axes that are turned left about z, by an angle that broadcasts to (...)."""
    x, y, z = signals.unflatten(-1, (3, 3)).unbind(-1)
    cos, sin = cos[..., None], sin[..., None]
    return torch.stack([cos * x + sin * y, cos * y - sin * x, z], -1).flatten(-2)
