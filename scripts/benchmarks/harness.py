"""Times one piece of work in imunet and in its peers, and checks that the answers agree."""

import contextlib
import ctypes
import operator
import re
import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from imunet.ops.cpu.memory import release_spare

SAMPLE_SECONDS = 0.15  # a callable is repeated for this long
ENOUGH_SECONDS = 0.5  # or, if it takes longer than this, timed once
SLOW_SECONDS = 2.0  # a first run that compiles nothing and takes this long would gain little from being warm
_PROCESS = Path("/proc/self")


@dataclass(frozen=True)
class Peer:
    """Another library's way to do the work.

    `build` imports the library, prepares its inputs and returns the callable to time, which must wait for its result
    (`jax.block_until_ready`). A `slow` peer is compiled by then, so a first run of seconds is the one timed.
    """

    name: str
    build: Callable[[], Callable[[], Any]]
    slow: bool = False


@dataclass(frozen=True)
class Case:
    """One row of the table."""

    work: str
    size: str
    run: Callable[[], Any]
    peers: Sequence[Peer] = ()
    check: Callable[[Any, Any], object] | None = None  # (our result, a peer's); raises AssertionError on a mismatch
    target: float | None = None  # how many times faster than the fastest peer
    bytes_moved: int | None = None  # inputs read and outputs written, for the GPU's bandwidth floor
    driving_seconds: float | None = None  # if given, real time is a peer
    slow: bool = False  # as for a peer
    peak_bytes: Callable[[Any], int] | None = None  # from the result, for work done in another process
    memory_limit: int | None = None  # bytes; part of the target
    repeats: int = 1  # how often `run` does the work; every figure is of doing it once


@dataclass(frozen=True)
class Measurement:
    seconds: float
    peak_bytes: int | None = None


@dataclass
class Outcome:
    ours: Measurement
    peers: dict[str, Measurement] = field(default_factory=dict)
    absent: list[str] = field(default_factory=list)
    mismatches: list[str] = field(default_factory=list)


def on_threads(calls: Sequence[Callable[[], Any]]) -> Callable[[], list[Any]]:
    """A callable that makes all the calls at once."""
    if len(calls) == 1:
        return lambda: [calls[0]()]
    pool = ThreadPoolExecutor(len(calls))
    return lambda: list(pool.map(operator.call, calls))


def compiled_by_jax(function: Callable[..., Any], parts: Sequence[Sequence[np.ndarray]]) -> Callable[[], list[Any]]:
    """`function`, compiled already, on each part's arguments in a thread of its own."""
    import jax

    wide = parts[0][0].dtype == np.float64
    jax.config.update("jax_enable_x64", bool(wide))
    jitted, parts = jax.jit(function), jax.device_put(parts)
    with jax.default_matmul_precision("highest"):  # a GPU would round to TF32
        calls = [partial(jitted.lower(*part).compile(), *part) for part in parts]
    return on_threads([lambda call=call: jax.block_until_ready(call()) for call in calls])


def _wait_until_idle() -> None:
    """OpenMP, TBB and XLA threads spin for a while after their work, which would slow the next library."""
    for _ in range(50):
        before = time.process_time()
        time.sleep(0.01)
        if time.process_time() - before < 0.002:
            return


def _resident_peak() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", (_PROCESS / "status").read_text())[0])


def _watch_memory(device: torch.device) -> Callable[[], int | None]:
    """Return a reader of the most bytes added from now on. On a GPU it sees only torch's; on a CPU it needs Linux."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        held = torch.cuda.memory_allocated(device)
        return lambda: torch.cuda.max_memory_allocated(device) - held or None
    release_spare()
    with contextlib.suppress(OSError, AttributeError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)  # or memory freed earlier would be reused unseen
        (_PROCESS / "clear_refs").write_text("5")
        resident = _resident_peak()
        return lambda: _resident_peak() - resident
    return lambda: None


@dataclass(frozen=True)
class Bench:
    device: torch.device
    clock: Callable[[], float] = time.perf_counter

    def _timed(self, run: Callable[[], Any]) -> tuple[float, Any]:
        start = self.clock()
        result = run()
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
        return self.clock() - start, result

    def measure(self, run: Callable[[], Any], slow: bool = False) -> tuple[Measurement, Any]:
        """The median time of warm runs, the memory that one run adds, and its result."""
        _wait_until_idle()
        for warm in (False, True):
            peak = _watch_memory(self.device)
            seconds, result = self._timed(run)
            peak_bytes = peak()
            if warm or (slow and seconds >= SLOW_SECONDS):
                break
            result = None  # frees its memory
        if seconds < ENOUGH_SECONDS:
            times: list[float] = []
            while sum(times) < SAMPLE_SECONDS:
                times.append(self._timed(run)[0])
            seconds = statistics.median(times)
        return Measurement(seconds, peak_bytes), result

    def measure_ours(self, case: Case) -> tuple[Measurement, Any]:
        whole, result = self.measure(case.run, case.slow)
        peak_bytes = case.peak_bytes(result) if case.peak_bytes else whole.peak_bytes
        return Measurement(whole.seconds / case.repeats, peak_bytes), result

    def compare(self, case: Case) -> Outcome:
        ours, our_result = self.measure_ours(case)
        outcome = Outcome(ours)
        if case.driving_seconds:
            outcome.peers["real time"] = Measurement(case.driving_seconds)
        for peer in case.peers:
            try:
                run = peer.build()
            except ModuleNotFoundError:
                outcome.absent.append(peer.name)
                continue
            outcome.peers[peer.name], result = self.measure(run, peer.slow)
            try:
                if case.check:
                    case.check(our_result, result)
            except AssertionError as error:
                outcome.mismatches.append(f"{peer.name}: {' '.join(str(error).split())[:300]}")
        return outcome

    def bandwidth(self) -> float:
        """Bytes a second read and written by a large copy."""
        source = torch.ones(2**28, dtype=torch.uint8, device=self.device)
        copy = torch.empty_like(source)
        return 2 * source.numel() / self.measure(lambda: copy.copy_(source))[0].seconds
