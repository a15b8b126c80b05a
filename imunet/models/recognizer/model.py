"""The default model: alignment, a Kalman filter, and an RBF SVM with an HMM for each track."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from imunet.models.base import Layout, Outputs
from imunet.models.feed import Chunks
from imunet.models.recognizer.chain import Chain
from imunet.models.recognizer.own_classes import (
    LEAST_BRIEF_STEPS,
    among,
    breaks,
    brief_classes,
    favouring,
    vertical_classes,
)
from imunet.models.recognizer.settings import EVENT_CLASSES, resolve
from imunet.models.stepwise import StepModel
from imunet.nn.frontend.aligned import Aligned
from imunet.nn.frontend.trust import GAP
from imunet.nn.memory import Memory
from imunet.nn.signals import Signals
from imunet.registry import register
from imunet.vocabulary import GRAVITY, NONE, STATES

LANE_CHANGES = [kind for kind in EVENT_CLASSES["lateral"] if kind.endswith("lane_change")]
FRESH_STEPS = 25
UNNOTICED_STEPS = 4  # live, a swerve may have peaked this long before it is told from a turn
LEAD_STEPS = 7  # live, a hand is on the device for this long before that is plain
# Nats for each step. Live, a false stop wrecks the filter's speed and a missed push is lost, whereas a late stop costs
# a moment and a false push must still pass the test of a finished event. Training leaves these out, or would undo them.
LIVE_LEANS = {"still": -0.5, "stationary": -0.5, "accelerate": 0.1, "brake": 0.1}


@register("recognizer")
class Recognizer(StepModel):
    """Motion states and driving events. It holds two chains: one decides live, and one sees the whole log.

    Args:
        states: the state classes; empty for a model without states.
        events: each event track's classes, without `none`.
        settings: `width`, `vectors`, `kernel`, `scorer`, `heads`, `motion`, `kalman`, `hmm` and `own_classes`, as
            `RecognizerTask` takes them, but a part is `{"name": its registered name, "settings": {...}}`.
    """

    def __init__(
        self, states: Sequence[str] = STATES, events: Mapping[str, Sequence[str]] = EVENT_CLASSES, **settings: Any
    ) -> None:
        super().__init__()
        self.name, self.config = self.kind, resolve(states, events, settings)
        self.states, self.tracks = list(states), {track: [NONE, *names] for track, names in events.items()}
        own = self.config.get("own_classes", {})
        self.brief, self.vertical = brief_classes(own), vertical_classes(own)
        self.causal, self.offline = Chain(self.config, "causal"), Chain(self.config, "offline")

    def layout(self, causal: bool) -> Layout:
        reach = (self.causal if causal else self.offline).reach
        delays = reach.still + reach.state, reach.still + reach.event, reach.still + 1
        return Layout(self.states, self.tracks, *delays, least_steps=dict.fromkeys(self.brief, LEAST_BRIEF_STEPS))

    def forward(self, frames: Tensor, mount: Tensor, memory: Memory) -> dict[str, Tensor]:
        return self._outputs(self.causal, self.front_end(frames, mount, memory / "front_end"), memory / "chain")

    def smooth(self, aligned: Aligned) -> dict[str, Tensor]:
        """Offline outputs for whole logs, with decoded paths."""
        chain = self.offline
        outputs = self._outputs(chain, aligned, Memory())
        for track in list(chain.classes)[1:]:
            outputs[f"{track}_path"] = chain.head(track).decode(outputs[f"{track}_probs"])
        for track in self._tracks_with(self.brief):
            path = outputs[f"{track}_path"]
            is_brief = path.new_tensor([name in self.brief for name in self.tracks[track]])[path][..., None] > 0
            outputs[f"{track}_path"] = path * ~breaks(is_brief, Memory())[..., 0]
        if self.states and "state" not in chain.classes:
            state = implied_states(outputs["state_probs"]).argmax(1)[outputs["lateral_path"]]
            outputs["state_path"] = state * (outputs["state_probs"][..., 0] < 0.5)
        return outputs

    def run(self, chunks: Chunks, mount: str, causal: bool) -> Outputs:
        if causal:
            return super().run(chunks, mount, causal)
        with torch.inference_mode():
            outputs = self.smooth(*self.align_log(chunks, mount, False))
        return {name: rows[0].cpu().numpy() for name, rows in outputs.items()}

    def _tracks_with(self, classes: Sequence[str]) -> list[str]:
        return [track for track, names in self.tracks.items() if not set(names).isdisjoint(classes)]

    def _outputs(self, chain: Chain, aligned: Aligned, memory: Memory) -> dict[str, Tensor]:
        leans = LIVE_LEANS if self.states == list(STATES) else LIVE_LEANS | {"stationary": 0}  # not for a user's own
        scores, signals = chain(aligned.signals, memory, leans if chain.causal else None)
        reach = chain.reach
        measured = chain.measures(signals, memory / "measures")
        yaw, known, still = memory.delay("late", signals.pick(("yaw", "known", "still")).mT, reach.event).split(1, -1)
        sure = aligned.sure * aligned.valid
        # A stream has seen a little of what came next, and goes by what it knows now.
        known = known * (aligned.sure if chain.causal else memory.delay("sure", sure, reach.still + reach.event)) > 0.5
        pedal, sideways = (push.where(known, 0) for push in (measured.pedal, measured.sideways))

        def in_step(track: str, name: str, x: Tensor) -> Tensor:
            """All event tracks answer together, so one that looks less far ahead waits."""
            return memory.delay(f"{track}_{name}", x, reach.event - chain.head(track).ahead)

        event_probs = {track: in_step(track, "probs", scores[track].classes) for track in self.tracks}
        for track in self._tracks_with(self.brief):
            event_probs[track] = favouring(event_probs[track], self.tracks[track], self.brief)
        outputs = {}
        if "state" in scores:
            outputs["state_probs"] = scores["state"].classes
        elif self.states:
            moving = event_probs["lateral"] @ implied_states(still) * (1 - still)
            outputs["state_probs"] = torch.cat([still, moving[..., 1:]], -1)
        if self.states:
            judged = torch.cat([(aligned.reason == 0).to(still.dtype), aligned.reason], -1)
            valid, reason = memory.delay("judged", judged, reach.still + reach.state).unbind(-1)
            outputs |= {"state_valid": valid, "state_reason": reason}
        for track, probs in event_probs.items():
            none = torch.eye(probs.shape[-1], dtype=still.dtype, device=still.device)[0]
            if chain.causal and track in self._tracks_with(self.brief):
                is_brief = among(probs, self.tracks[track], self.brief) & (probs.argmax(-1, keepdim=True) > 0)
                probs = torch.where(breaks(is_brief, memory / f"{track}_breaks"), none, probs)
            outputs[f"{track}_probs"] = probs.where(known, none) if chain.needs_forward(track) else probs
        if self.tracks:
            finishing = [
                in_step(track, "finishing", chain.head(track).finishing(scores[track].phases)) for track in self.tracks
            ]
            # A live filter that gains its axes in mid-turn takes part of the pull for a bank.
            fresh = memory.highest("fresh", (~known).to(still.dtype), FRESH_STEPS) > 0.5 if chain.causal else ~known
            along = {"longitudinal": pedal, "lateral": torch.where(fresh, measured.horizontal, sideways)}
            if chain.causal and "lateral" in self._tracks_with(LANE_CHANGES):
                is_shift = among(event_probs["lateral"], self.tracks["lateral"], LANE_CHANGES)
                lately = memory.highest("unnoticed", along["lateral"].abs(), UNNOTICED_STEPS)
                along["lateral"] = torch.where(is_shift, lately, along["lateral"])
            for track in self._tracks_with(self.vertical):
                jolt = memory.delay(f"{track}_jolt", signals["jolt"][..., None], reach.event)
                is_vertical = among(event_probs[track], self.tracks[track], self.vertical)
                along[track] = torch.where(is_vertical, jolt, along.get(track, measured.horizontal))
            outputs["finishing"] = torch.cat(finishing, -1)
            outputs["intensity"] = (
                torch.cat([along.get(track, measured.horizontal) for track in self.tracks], -1).abs() / GRAVITY
            )
        outputs |= {
            "motion": torch.cat([pedal, sideways, yaw], -1),
            "event_speed": memory.delay("event_speed", _generous_speed(signals), reach.event),
            "event_valid": _event_valid(chain, aligned, memory)[..., 0],
            "mount_matrix": aligned.sure_mount,
            "mount_known": sure[..., 0],
        }
        if "velocity_sd" in signals.names:  # otherwise the filter only passes the log's own speed on
            speeds = memory.delay("speeds", signals.pick(("velocity", "velocity_sd")).mT.abs(), reach.state)
            outputs["speed"], outputs["speed_sd"] = speeds.unbind(-1)
        if chain.causal:
            outputs["push"] = (measured.push * sure * (1 - aligned.settling) / GRAVITY)[..., 0]
        return outputs


def _generous_speed(signals: Signals) -> Tensor:
    """(batch, time). Without forward, speed is a guess, and a lane change gets the benefit of the doubt."""
    doubt = signals["velocity_sd"] * (1 - signals["known"]) if "velocity_sd" in signals.names else 0
    return signals["velocity"].abs() + doubt


def _event_valid(chain: Chain, aligned: Aligned, memory: Memory) -> Tensor:
    """(batch, time, 1), as late as the events."""
    delay = chain.reach.still + chain.reach.event
    if not chain.causal:
        return memory.delay("valid", aligned.valid, delay)
    lead = min(LEAD_STEPS, delay)
    settled = aligned.valid * (1 - aligned.settling)
    disturbed = memory.delay("disturbed", torch.where(aligned.reason == GAP, 0, 1 - aligned.valid), delay - lead)
    return memory.delay("valid", settled, delay) * (1 - memory.highest("lead", disturbed, lead + 1))


def implied_states(like: Tensor) -> Tensor:
    """(lateral classes, states): the state of a moving car during each lateral class."""
    states = ["straight"] + ["turning" if kind.endswith("turn") else "lane_change" for kind in EVENT_CLASSES["lateral"]]
    return like.new_tensor([[state == name for name in STATES] for state in states])
