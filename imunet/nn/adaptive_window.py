"""The events paper's adaptive time window, which cuts manoeuvres out of filtered signals."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from imunet.nn.frontend.framing import FRAMES_PER_STEP
from imunet.runs import runs

MIN_STEPS, MAX_STEPS = 5, 75  # basic windows in a segment: 1 to 15 s
END_SAMPLES = 3  # averaged for each end of a basic window
MAX_PAUSE_STEPS = 10
NEVER = 1e9  # a threshold that nothing passes
SEARCHED_QUANTILES = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9, 0.93, 0.96, 0.98, 0.99, 0.997)
SEARCH_ROUNDS = 4


class Spans(NamedTuple):
    """Segments, in order, as int64 arrays (segments,)."""

    row: np.ndarray  # in the batch
    start: np.ndarray
    end: np.ndarray  # exclusive

    def select(self, which: np.ndarray | slice) -> "Spans":
        return Spans(*(column[which] for column in self))

    def in_frames(self) -> "Spans":
        """From basic windows to 50 Hz frames."""
        return Spans(self.row, self.start * FRAMES_PER_STEP, self.end * FRAMES_PER_STEP)


class Measures(NamedTuple):
    """Of each basic window: (axes, batch, steps)."""

    gradient: Tensor  # absolute change per sample
    crest: Tensor  # whether the mean lies above both ends, or below both
    energy: Tensor  # mean square


def measure(windows: Tensor) -> Measures:
    """`windows` is (batch, steps, samples, axes)."""
    windows = windows.detach().movedim(-1, 0).contiguous()
    first, last, mean = windows[..., :END_SAMPLES].mean(-1), windows[..., -END_SAMPLES:].mean(-1), windows.mean(-1)
    gradient = (last - first).abs() / (windows.shape[-1] - 2 * (END_SAMPLES - 1))
    return Measures(gradient, (mean - first) * (mean - last) > 0, windows.square().mean(-1))


class AdaptiveWindow(nn.Module):
    """Joins basic windows of 0.2 s into segments of 1 to 15 s.

    A basic window is kept if, on any of the `axes`, it is steeper than `gradient`, holds a crest or a trough, or has
    more energy than `energy`, and if it also has more than `min_energy`. Those are buffers (axes,). A segment goes on
    through up to `pause` basic windows that are not kept, since a lane change passes through zero half way.
    """

    gradient: Tensor
    energy: Tensor
    min_energy: Tensor
    pause: Tensor

    def __init__(self, axes: int) -> None:
        super().__init__()
        for name in ("gradient", "energy", "min_energy"):
            self.register_buffer(name, torch.full((axes,), NEVER))
        self.register_buffer("pause", torch.tensor(0))

    def forward(self, windows: Tensor, valid: Tensor) -> Spans:
        """The segments in `windows` (batch, steps, 10, axes). None holds a step that is not `valid` (batch, steps)."""
        return self._join(measure(windows), valid)

    def _join(self, measures: Measures, valid: Tensor) -> Spans:
        gradient, energy, min_energy = (limit[:, None, None] for limit in (self.gradient, self.energy, self.min_energy))
        shaped = (measures.gradient > gradient) | measures.crest | (measures.energy > energy)
        kept = (shaped & (measures.energy > min_energy)).any(0) & valid
        # An invalid step after each row keeps the rows apart.
        kept_steps, valid_steps = (nn.functional.pad(mask, (0, 1)).flatten().cpu().numpy() for mask in (kept, valid))
        starts, ends = runs(kept_steps)
        starts, ends = starts[kept_steps[starts]], ends[kept_steps[starts]]
        stretch = np.searchsorted(np.flatnonzero(~valid_steps), starts)
        joined = np.flatnonzero((starts[1:] - ends[:-1] <= int(self.pause)) & (stretch[1:] == stretch[:-1]))
        starts, ends = np.delete(starts, joined + 1), np.delete(ends, joined)
        row, first = np.divmod(starts, valid.shape[1] + 1)
        return Spans(row, first, first + ends - starts).select(
            (ends - starts >= MIN_STEPS) & (ends - starts <= MAX_STEPS)
        )

    @torch.no_grad()
    def fit(self, windows: Tensor, valid: Tensor, score: Callable[[Spans], float]) -> float:
        """Search for the thresholds whose segments `score` highest, one at a time, and return that score.

        The candidates are quantiles of the measures in `windows`. Each axis takes a turn as the one to start from.
        """
        measures = measure(windows)
        if not valid.any():
            return score(self._join(measures, valid))
        gradients, energies = (_candidates(values[:, valid]) for values in (measures.gradient, measures.energy))
        knobs = [(self.pause, torch.arange(MAX_PAUSE_STEPS + 1))]
        for limits, candidates in ((self.min_energy, energies), (self.energy, energies), (self.gradient, gradients)):
            knobs += zip(limits, candidates, strict=True)

        def improve(knob: Tensor, candidates: Tensor) -> float:
            tried = [knob.clone(), *candidates]  # the present value wins a tie
            scores = [score(self._join(measures, valid)) for _ in map(knob.copy_, tried)]
            knob.copy_(tried[int(np.argmax(scores))])
            return max(scores)

        self.gradient.copy_(gradients[:, len(SEARCHED_QUANTILES) // 2])
        self.energy.zero_()
        self.pause.fill_(MAX_PAUSE_STEPS // 3)
        alone = []
        for limit, candidates in zip(self.min_energy, energies, strict=True):
            self.min_energy.fill_(NEVER)
            alone.append((improve(limit, candidates), self.min_energy.clone()))
        best, start = max(alone, key=lambda trial: trial[0])
        self.min_energy.copy_(start)
        for _ in range(SEARCH_ROUNDS):
            before, best = best, max(improve(*knob) for knob in knobs)
            if best <= before:
                break
        return best


def _candidates(values: Tensor) -> Tensor:
    """(axes, candidates) for `values` (axes, N)."""
    places = (torch.tensor(SEARCHED_QUANTILES) * (values.shape[1] - 1)).long()
    return nn.functional.pad(values.sort(1).values[:, places], (0, 1), value=NEVER)


def gather_segments(signals: Tensor, spans: Spans) -> tuple[Tensor, Tensor]:
    """The `spans` of `signals` (batch, time, C), as (segments, longest, C) padded with zeros, and their lengths."""
    row, start, end = (torch.from_numpy(column).to(signals.device) for column in spans)
    offsets = torch.arange(int((spans.end - spans.start).max(initial=1)), device=signals.device)
    places = row[:, None] * signals.shape[1] + torch.minimum(start[:, None] + offsets, end[:, None] - 1)
    segments = signals.flatten(0, 1).index_select(0, places.flatten()).reshape(*places.shape, signals.shape[2])
    return segments * (offsets < (end - start)[:, None])[..., None], end - start
