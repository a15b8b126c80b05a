"""The one joiner, for recognition, streams and exported graphs."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from imunet.models.base import Layout
from imunet.models.joining.events import EventJoiner
from imunet.models.joining.measures import Steps
from imunet.models.joining.rows import ALERT_COLUMNS, EVENT_COLUMNS, SEVERITIES, STEP_WRAP
from imunet.models.joining.rules import SIDES
from imunet.models.joining.totals import Runs, chosen
from imunet.nn.memory import Memory
from imunet.vocabulary import AGGRESSIVE_G

_PUSHES = ("accelerate", "brake")


class Joiner(nn.Module):
    """Per-step outputs to rows of events and alerts, for a `layout` with event tracks and aggressive `limits` in g."""

    limits: Tensor

    def __init__(self, layout: Layout, limits: Mapping[str, float]) -> None:
        super().__init__()
        self.layout, self.events = layout, EventJoiner(layout.tracks, layout.least_steps)
        self.labels = self.events.labels
        decisions = (f"{track}_{form}" for track in layout.tracks for form in ("probs", "path"))
        self.inputs = {*decisions, "finishing", "intensity", "motion", "event_speed", "event_valid", "push"}
        self.pushes = [label for label in _PUSHES if label in self.labels]
        own = torch.tensor([limits.get(kind, math.inf) for kind in AGGRESSIVE_G], dtype=torch.float32)
        self.register_buffer("limits", own, persistent=False)

    def description(self) -> dict[str, Any]:
        """What the rows mean, for a file's metadata."""
        return {
            "columns": {"events": EVENT_COLUMNS, "open_events": EVENT_COLUMNS, "alerts": ALERT_COLUMNS},
            "labels": self.labels,
            "severities": SEVERITIES,
            "step_wrap": STEP_WRAP,
        }

    def forward(self, outputs: Mapping[str, Tensor], memory: Memory, limits: Tensor | None = None) -> dict[str, Tensor]:
        """Take the next steps of one stream.

        Args:
            outputs: float32 (steps >= 1, ...), as `Layout` lists them, with their delays.
            limits: (4,) g in the order of `AGGRESSIVE_G`, where 0 leaves the joiner's own.

        Returns:
            `events` that ended and `open_events`, (N, len(EVENT_COLUMNS)), in no set order; and `alerts`,
            (N, len(ALERT_COLUMNS)), if `outputs` has `push` and the model knows of pushes.
        """
        limits = self.limits if limits is None else limits.where(limits > 0, self.limits)
        motion = outputs["motion"]
        since = torch.arange(motion.shape[0], -1, -1, device=motion.device).to(motion.dtype)
        # `seen` only tells the first rows from the rest, so it may lose count.
        seen, now = (memory.recall(name, (1,), since) + since[:1] for name in ("seen", "now"))
        memory.store("seen", seen)
        memory.store("now", now.fmod(STEP_WRAP))

        begun = since[:-1] <= seen - self.layout.event_delay
        steps = self._steps(outputs, begun)
        ended, ongoing = self.events(steps, since, now - self.layout.event_delay, limits, memory / "events")
        rows = {"events": ended.T, "open_events": ongoing.T}
        if "push" in outputs and self.pushes:
            rows["alerts"] = self._alerts(outputs["push"], since[:-1], now, limits, memory / "alerts").T
        return rows

    def _steps(self, outputs: Mapping[str, Tensor], begun: Tensor) -> Steps:
        kinds, chances, finishing = [], [], outputs["finishing"]
        for track in self.layout.tracks:
            probs = outputs[f"{track}_probs"]
            is_decoded = f"{track}_path" in outputs
            kind = outputs[f"{track}_path"].long()[:, None] if is_decoded else probs.argmax(1, keepdim=True)
            kinds.append(kind)
            chances.append(probs.gather(1, kind))
        decoded = [f"{track}_path" in outputs for track in self.layout.tracks]
        if any(decoded):  # such a path is legal, so its events are whole
            finishing = finishing + finishing.new_tensor(decoded)
        by_track = torch.cat([torch.cat(kinds, 1).to(finishing.dtype), *chances, finishing, outputs["intensity"]], 1)
        forward, _, yaw_rate = outputs["motion"].unbind(1)
        speed = outputs["event_speed"] if "event_speed" in outputs else torch.zeros_like(forward)
        kind, chance, finishing, intensity = by_track.T.contiguous().unflatten(0, (-1, len(kinds))).split(1)
        valid = (outputs["event_valid"] > 0.5) & begun
        return Steps(kind, chance, finishing, intensity, valid, forward, yaw_rate, speed)

    def _alerts(self, push: Tensor, left: Tensor, now: Tensor, limits: Tensor, memory: Memory) -> Tensor:
        """Tells of each aggressive push once, as it crosses its limit. The next needs it to have eased to half."""
        kinds = torch.tensor([list(AGGRESSIVE_G).index(label) for label in self.pushes], device=push.device)
        size = push.new_tensor([[[SIDES[label]] for label in self.pushes]]) * push
        limit = limits.index_select(0, kinds)[:, None]
        first_over = Runs(size < limit / 2, memory).ages("over", (size > limit).to(push.dtype), left)
        crosses = (first_over[0, :, 1:] == left).to(push.dtype)
        label = push.new_tensor([[self.labels.index(label) for label in self.pushes]]) @ crosses
        step = now - self.layout.push_delay - left
        return chosen(torch.cat([step[None], label, push.abs()[None]]), label > 0)
