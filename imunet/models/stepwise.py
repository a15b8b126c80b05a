"""Models that decide five times a second, and how their outputs become findings."""

import hashlib
from abc import abstractmethod
from collections.abc import Mapping
from functools import partial
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from imunet.io.recording import MAX_STEP_SECONDS, Recording
from imunet.io.results.result import Motion
from imunet.models.base import Event, Finder, Findings, Layout, Model, Outputs, Push, State
from imunet.models.feed import Chunks, Clock, finished_frames, log_chunks, log_frames, mount_tensor
from imunet.models.joining import U_TURN_MARGIN_STEPS, Joiner, StateJoiner
from imunet.models.joining.rows import read_events
from imunet.models.live import JoinedLive, Live, joined_rows
from imunet.nn.frontend import Aligned, FrontEnd
from imunet.nn.frontend.framing import (
    CHANNELS,
    FRAMES_PER_STEP,
    MAX_DROPOUT_SECONDS,
    STEP_SECONDS,
    TICKS_PER_SECOND,
    Framer,
)
from imunet.nn.memory import Memory
from imunet.runs import true_runs
from imunet.vocabulary import UNKNOWN

Span = TypeVar("Span", State, Event)


def tail_seconds(layout: Layout) -> float:
    """The gap after a log's end that brings out every delayed answer."""
    return (max(layout.state_delay, layout.event_delay + U_TURN_MARGIN_STEPS) + 5) * STEP_SECONDS


def _delay(name: str, layout: Layout) -> int:
    if name.startswith(("state_", "speed")):
        return layout.state_delay
    return 0 if name.startswith("mount_") else layout.push_delay if name == "push" else layout.event_delay


def in_log_time(spans: list[Span], clock: Clock) -> list[Span]:
    times = clock.log_time(np.array([span[:2] for span in spans]).reshape(-1, 2)).round(6).tolist()
    return [span._replace(start=start, end=end) for span, (start, end) in zip(spans, times, strict=True)]


def _stretches(time: np.ndarray, longest_step: float) -> tuple[np.ndarray, np.ndarray]:
    """When each run of samples without a gap begins and ends."""
    breaks = np.flatnonzero(np.diff(time) > longest_step)
    return time[np.append(0, breaks + 1)], time[np.append(breaks, -1)]


def cover(states: list[State], time: np.ndarray) -> list[State]:
    """Fit ordered `states` to a log's `time` (N,): no holes, from its first sample to its last, and gaps `unknown`.

    Steps are coarser than samples, so what they blur around a gap or an end goes to the state beside it.
    """
    starts, ends = np.array([span[:2] for span in states]).reshape(-1, 2).T
    covered: list[State] = []

    def add(state: State) -> None:
        if covered and covered[-1].label == state.label == UNKNOWN and covered[-1].reason == state.reason:
            state = state._replace(start=covered.pop().start)
        if state.end > state.start:
            covered.append(state)

    for begin, end in zip(*(edges.tolist() for edges in _stretches(time, MAX_STEP_SECONDS)), strict=True):
        add(State(covered[-1].end if covered else 0.0, begin, UNKNOWN, 0.0, "gap"))
        inside = states[np.searchsorted(ends, begin + STEP_SECONDS) : np.searchsorted(starts, end - STEP_SECONDS)]
        inside = inside or [State(begin, end, UNKNOWN, 0.0, "gap")]
        edges = [begin, *(state.start for state in inside[1:]), end]
        for state, start, stop in zip(inside, edges, edges[1:], strict=False):
            # A released export gives no reason, and knows only one besides gaps.
            reason = state.reason or ("handled" if state.label == UNKNOWN else "")
            add(state._replace(start=start, end=stop, reason=reason))
    return covered


def within_data(events: list[Event], time: np.ndarray) -> list[Event]:
    """Trim each event to the stretch of samples that holds its middle."""
    begins, ends = (edges.tolist() for edges in _stretches(time, MAX_DROPOUT_SECONDS))
    stretches = np.searchsorted(ends[:-1], [(event.start + event.end) / 2 for event in events]).tolist()
    trimmed = (
        event._replace(start=max(event.start, begins[stretch]), end=min(event.end, ends[stretch]))
        for event, stretch in zip(events, stretches, strict=True)
    )
    return [event for event in trimmed if event.end > event.start]


class StepFinder(Finder):
    """A model, in torch or ONNX, that follows `Layout`."""

    @abstractmethod
    def layout(self, causal: bool) -> Layout: ...

    @abstractmethod
    def open(self, mount: str, memory: Memory | None = None) -> Push:
        """Begin a causal stream, or go on with the one in `memory`."""

    @abstractmethod
    def fingerprint(self) -> str:
        """Tells this model from any whose memory would mean something else."""

    def live(self, mount: str, limits: Mapping[str, float]) -> Live:
        """Begin a causal stream that also gives events, and checks its inputs."""
        return JoinedLive(partial(self.open, mount), self.layout(causal=True), limits)

    def run(self, chunks: Chunks, mount: str, causal: bool) -> Outputs:
        """The outputs for a whole log."""
        push = self.open(mount)
        parts = [push(*chunk) for chunk in chunks]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def find(self, recording: Recording, mount: str, causal: bool, limits: Mapping[str, float]) -> Findings:
        layout, clock = self.layout(causal), Clock()
        outputs = self.run(log_chunks(recording, clock, tail_seconds(layout)), mount, causal)
        findings = Findings(None, None)
        if layout.states:
            states = StateJoiner(layout.states)
            spans = states.add_outputs(outputs, layout.state_delay) + states.current()
            findings.states = cover(in_log_time(spans, clock), recording.time)
        if layout.tracks:
            joiner, without_alerts = Joiner(layout, limits), {name: outputs[name] for name in outputs.keys() - {"push"}}
            events = read_events(joined_rows(joiner, without_alerts, Memory())["events"], joiner.labels)
            findings.events = within_data(in_log_time(events, clock), recording.time)
        if "mount_matrix" in outputs:
            steps = int(clock.model_ticks / TICKS_PER_SECOND / STEP_SECONDS) + 1
            on_time = {name: rows[_delay(name, layout) :][:steps] for name, rows in outputs.items()}
            add_motion(findings, on_time, layout, clock.log_time(np.arange(steps) * STEP_SECONDS))
        return findings


def add_motion(findings: Findings, outputs: Outputs, layout: Layout, time: np.ndarray) -> None:
    """Fill in the mount and the motion, from `outputs` at `time` (steps,)."""
    valid = outputs["event_valid"] > 0.5
    known = valid & (outputs["mount_known"] > 0.5)
    findings.known_share = float(known.sum() / max(valid.sum(), 1))
    if known.any():
        _, end = max(true_runs(known), key=lambda run: run[1] - run[0])
        findings.mount = outputs["mount_matrix"][end - 1]
    forward, left, yaw_rate = np.where(np.stack([known, known, valid]), outputs["motion"].T, np.nan)
    judged = outputs["state_valid"] > 0.5 if layout.states else valid
    probs = {name: np.where(judged, outputs["state_probs"][:, i], np.nan) for i, name in enumerate(layout.states)}
    speeds = {
        name: np.where(judged | valid, outputs[name], np.nan) for name in ("speed", "speed_sd") if name in outputs
    }
    findings.motion = Motion(time, forward, left, yaw_rate, probs, **speeds)


class StepModel(Model, StepFinder):
    """A torch model from 50 Hz frames on. Its `forward` is the one definition behind streaming and ONNX."""

    def __init__(self) -> None:
        super().__init__()
        self.front_end = FrontEnd()

    @property
    def framer(self) -> Framer:
        return self.front_end.framer

    @abstractmethod
    def forward(self, frames: Tensor, mount: Tensor, memory: Memory) -> dict[str, Tensor]:
        """Causal outputs (batch, steps, ...) for `frames` (batch, steps >= 1, 10, channels) and `mount` (batch, 4)."""

    def align_log(self, chunks: Chunks, mount: str, *causal: bool) -> list[Aligned]:
        """A whole log in vehicle axes, as a batch of one, once for each mode in `causal`."""
        evidence = self.front_end.gather(log_frames(self.framer, chunks, self.device))
        return [self.front_end.align(evidence, mount_tensor(mount, self.device), mode) for mode in causal]

    def fingerprint(self) -> str:
        digest = hashlib.sha256(repr(self.layout(causal=True)).encode())
        for weights in self.state_dict().values():
            digest.update(weights.cpu().numpy().tobytes())
        return digest.hexdigest()[:16]

    def open(self, mount: str, memory: Memory | None = None) -> Push:
        memory, declared = memory or Memory(), mount_tensor(mount, self.device)
        memory.move(self.device)
        with torch.inference_mode():
            nothing = self(torch.zeros(1, 1, FRAMES_PER_STEP, CHANNELS, device=self.device), declared, Memory())

        @torch.inference_mode()
        def push(samples: np.ndarray, dt: np.ndarray) -> Outputs:
            frames = finished_frames(self.framer, samples, dt, memory, self.device)
            steps = frames.shape[1]
            outputs = self(frames, declared, memory / "model") if steps else nothing
            return {name: rows[0, :steps].cpu().numpy() for name, rows in outputs.items()}

        return push
