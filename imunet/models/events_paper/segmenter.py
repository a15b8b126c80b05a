"""The events paper up to its classifier: nine axes in the car's frame, a filter, and an adaptive window per track."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from imunet.io.recording import GRAVITY, Recording
from imunet.models.feed import Clock, log_chunks, mount_input
from imunet.nn.adaptive_window import AdaptiveWindow, Spans, gather_segments
from imunet.nn.axis_filter import AxisFilter
from imunet.nn.frontend.alignment import SIGNALS, Alignment
from imunet.nn.frontend.evidence import DEGREE, Evidence, EvidenceGatherer
from imunet.nn.frontend.framing import FRAME_RATE, FRAMES_PER_STEP, STEP_SECONDS, Framer
from imunet.nn.frontend.windows import WindowMeans
from imunet.nn.memory import Memory
from imunet.nn.segment_features import AXES
from imunet.nn.vectors import across, cross, dot, unit

CUTOFF_HZ = 0.5
WATCHED = {"lateral": ("ay", "wz"), "longitudinal": ("ax",)}
WATCHED_OTHERWISE = ("ax", "ay", "az", "wz")
YAW = AXES.index("wz")
TAIL_SECONDS = 5 * STEP_SECONDS
TURNING = 3 * DEGREE  # RMS yaw rate
SEGMENTS_AT_ONCE = 128
_SLANT = (0.8, 0.5, 0.33)  # stands in for forward until that is known; no usual mount has up here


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
        self.framer, self.means, self.gatherer = Framer(), WindowMeans(), EvidenceGatherer()
        self.alignments = nn.ModuleList(Alignment(causal) for causal in (False, True))
        self.filter = AxisFilter(len(AXES), filter, cutoff_hz)
        self.watched = [[AXES.index(axis) for axis in WATCHED.get(track, WATCHED_OTHERWISE)] for track in tracks]
        self.windows = nn.ModuleList(AdaptiveWindow(len(axes)) for axes in self.watched)

    @torch.no_grad()
    def frames(self, recording: Recording, mount: str, causal: bool, clock: Clock) -> tuple[Frames, Tensor]:
        """A log as a batch of one, and its mount (steps, 3, 3). The paper takes the mount as given."""
        readings, evidence = self._sensed(recording, clock)
        declared = torch.from_numpy(mount_input(mount))[None].to(readings.device)
        aligned = self.alignments[causal](evidence, declared, Memory())
        valid, known, yaw = (aligned.signals[0, :, SIGNALS.index(name)] for name in ("valid", "known", "yaw"))
        forward, _, up = aligned.mount[0].unbind(1)
        forward = torch.where(known[:, None] > 0.5, forward, unit(across(up.new_tensor(_SLANT), up)))
        axes = torch.stack([forward, cross(up, forward), up], 1)
        signals = (readings[..., : len(AXES)].reshape(len(axes), -1, 3) @ axes.mT).reshape(len(axes), -1, len(AXES))
        signals[..., AXES.index("az")] -= GRAVITY
        signals[..., YAW] -= dot(evidence.now[0, :, 3:6], up) - yaw[:, None]  # the gyro's bias
        usable = (valid > 0.5) & (readings[..., -1].amin(1) > 0.5)
        if mount == "earth":  # turn with the car, from an unknown first heading
            heading = (signals[..., YAW] * usable[:, None]).double().flatten().cumsum(0) / FRAME_RATE
            heading = heading.reshape(len(axes), -1).remainder(2 * torch.pi).float()
            signals = _turned(signals, heading.cos(), heading.sin())
        return Frames(signals[None], usable[None], known[None] > 0.5), aligned.mount[0]

    def _sensed(self, recording: Recording, clock: Clock) -> tuple[Tensor, Evidence]:
        """Frames (steps, 10, 12) of nine readings and `Framer`'s three flags, and what they say about the mount."""
        memory, device, done = Memory(), next(self.buffers()).device, 0
        field = np.zeros((1, 3), np.float32) if recording.mag is None else recording.mag
        readings, evidence = [], []
        for samples, dt in log_chunks(recording, clock, TAIL_SECONDS):
            mag = field.take(np.arange(done, done + len(dt)), 0, mode="clip")
            done += len(dt)
            inputs = (
                torch.from_numpy(array).to(device) for array in (np.hstack([samples[:, :6], mag, samples[:, 6:]]), dt)
            )
            frames = self.framer(*inputs, memory / "framer")[:-1]
            if len(frames):
                inertial = torch.cat([frames[..., :6], frames[..., len(AXES) :]], -1)[None]
                readings.append(frames)
                evidence.append(self.gatherer(self.means(inertial, memory / "means"), memory / "evidence"))
        return torch.cat(readings), Evidence(*(torch.cat(column, 1) for column in zip(*evidence, strict=True)))

    def forward(self, frames: Frames) -> Frames:
        """The same frames, filtered."""
        return frames._replace(signals=self.filter(frames.signals.flatten(1, 2)).unflatten(1, (-1, FRAMES_PER_STEP)))

    def spans(self, filtered: Frames, track: int) -> Spans:
        """In steps."""
        return self.windows[track](filtered.signals[..., self.watched[track]], filtered.valid)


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
