"""Between a log's clock and a model's: time steps in, times back out."""

from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from imunet.io.recording import Recording
from imunet.nn.frontend.framing import MAX_GAP_SECONDS, TICKS_PER_SECOND, Framer
from imunet.nn.memory import Memory
from imunet.vocabulary import mount_matrix

Chunks = Iterable[tuple[np.ndarray, np.ndarray]]  # samples (N, 7), and the seconds before each (N,)

CHUNK_SECONDS, CHUNK_SAMPLES = 1250, 125_000  # the most model time and samples in one call, which stay in cache
SHORTEST_GAP_SECONDS = 3.0  # that the front end still takes for a long one
FREE_GAP_SECONDS = 3600


def mount_input(mount: str) -> np.ndarray:
    """(4,): the declared forward direction in sensor axes or zeros, then 1 for earth axes."""
    declared = np.zeros(4, np.float32)
    if mount == "earth":
        declared[3] = 1
    elif mount != "auto":
        declared[:3] = mount_matrix(mount)[0]
    return declared


def mount_tensor(mount: str, device: torch.device) -> Tensor:
    """`mount_input`, as a batch of one."""
    return torch.from_numpy(mount_input(mount))[None].to(device)


def finished_frames(
    framer: Framer, samples: np.ndarray, dt: np.ndarray, memory: Memory, device: torch.device
) -> Tensor:
    """(1, steps, 10, channels): the steps that a chunk finishes, which may be none."""
    return framer(torch.from_numpy(samples).to(device), torch.from_numpy(dt).to(device), memory / "framer")[None, :-1]


def log_frames(framer: Framer, chunks: Chunks, device: torch.device) -> Iterator[Tensor]:
    """A whole log's frames, at least one step at a time."""
    memory = Memory()
    return (frames for chunk in chunks if (frames := finished_frames(framer, *chunk, memory, device)).shape[1])


def sample_rows(accel: np.ndarray, gyro: np.ndarray, speed: np.ndarray | None) -> np.ndarray:
    """(N, 7) float32, stored column by column as the framer reads them."""
    rows = np.empty((7, len(accel)), np.float32).T
    rows[:, :3], rows[:, 3:6], rows[:, 6] = accel, gyro, np.nan if speed is None else speed
    return rows


class Clock:
    """Models see a long gap as `MAX_GAP_SECONDS`, so that a week in a car park costs nothing. This keeps the rest."""

    def __init__(self) -> None:
        self.ticks = 0
        self._max_gap_ticks = int(MAX_GAP_SECONDS * TICKS_PER_SECOND)
        self.model_ticks = 0
        self._cuts: list[float] = []  # model seconds, in the middle of each shortened gap
        self._skipped = [0.0]

    def budget_gaps(self, time: np.ndarray) -> None:
        """Shorten gaps further for a whole log (N,) that is mostly gaps, so that its cost follows its samples."""
        steps = np.diff(time)
        long = steps > SHORTEST_GAP_SECONDS
        each = max(steps.sum(where=~long), FREE_GAP_SECONDS) / max(long.sum(), 1)
        self._max_gap_ticks = int(np.clip(each, SHORTEST_GAP_SECONDS, MAX_GAP_SECONDS) * TICKS_PER_SECOND)

    def steps(self, time: np.ndarray) -> np.ndarray:
        """Seconds from the first sample (N,) to time steps (N,) float32. A stamp that goes back gets no time."""
        ticks = np.maximum.accumulate(np.append(self.ticks, np.rint(time * TICKS_PER_SECOND).astype(np.int64)))
        true = np.diff(ticks)
        kept = np.minimum(true, self._max_gap_ticks)
        long_gaps = np.flatnonzero(true > kept)
        if len(long_gaps):
            middles = self.model_ticks + kept.cumsum()[long_gaps] - self._max_gap_ticks / 2
            self._cuts = self._cuts + (middles / TICKS_PER_SECOND).tolist()  # new lists, so that a copy stays as it was
            skipped = self._skipped[-1] + (true - kept)[long_gaps].cumsum() / TICKS_PER_SECOND
            self._skipped = self._skipped + skipped.tolist()
        self.ticks, self.model_ticks = int(ticks[-1]), self.model_ticks + int(kept.sum())
        return (kept / TICKS_PER_SECOND).astype(np.float32)

    def log_time(self, model_time: np.ndarray) -> np.ndarray:
        return model_time + np.asarray(self._skipped)[np.searchsorted(self._cuts, model_time)]

    def model_time(self, log_time: np.ndarray) -> np.ndarray:
        """For times outside the shortened gaps."""
        skipped = np.asarray(self._skipped)
        return log_time - skipped[np.searchsorted(self._cuts + skipped[:-1], log_time)]


def bounded_slices(dt: np.ndarray) -> Iterator[slice]:
    """Cut samples into runs of about `CHUNK_SECONDS`, or of `CHUNK_SAMPLES` where they come faster."""
    elapsed = np.maximum(dt, CHUNK_SECONDS / CHUNK_SAMPLES).cumsum(dtype=np.float64)
    edges = [0, *np.searchsorted(elapsed, np.arange(CHUNK_SECONDS, elapsed[-1], CHUNK_SECONDS)).tolist(), len(dt)]
    return (slice(start, end) for start, end in pairwise(edges) if end > start)


def log_chunks(recording: Recording, clock: Clock, tail_seconds: float) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """A log as (samples, dt), ending in a gap of `tail_seconds` that brings out a model's delayed answers."""
    if recording.gyro is None:
        raise ValueError("the log has no gyroscope")
    clock.budget_gaps(recording.time)
    dt = clock.steps(recording.time)
    for rows in bounded_slices(dt):
        speed = None if recording.speed is None else recording.speed[rows]
        samples = sample_rows(recording.accel[rows], recording.gyro[rows], speed)
        if rows.stop < len(dt):
            yield samples, dt[rows]
        else:
            yield np.hstack([samples.T, samples[-1:].T]).T, np.append(dt[rows], np.float32(tail_seconds))
