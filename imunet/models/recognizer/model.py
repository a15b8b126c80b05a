"""The default model: alignment, a Kalman filter, and an RBF SVM with an HMM for each track."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from imunet.io.recording import GRAVITY
from imunet.models.base import Layout, Outputs
from imunet.models.feed import Chunks
from imunet.models.recognizer.chain import Chain
from imunet.models.recognizer.settings import EVENT_CLASSES, resolve
from imunet.models.stepwise import StepModel
from imunet.nn.frontend.alignment import Aligned
from imunet.nn.memory import Memory
from imunet.registry import register
from imunet.vocabulary import NONE, STATES

NEIGHBOUR_SHARE = 0.22  # in a peak; with the steps' own taper, a Gaussian of 0.15 s


@register("recognizer")
class Recognizer(StepModel):
    """Motion states and driving events. It holds two chains: one decides live, and one sees the whole log.

    Args:
        states: the state classes; empty for a model without states.
        events: each event track's classes, without `none`.
        settings: `width`, `vectors`, `kernel`, `scorer`, `heads`, `motion`, `kalman` and `hmm`, as `RecognizerTask`
            takes them, except that a part is `{"name": its registered name, "settings": {...}}`.
    """

    def __init__(
        self, states: Sequence[str] = STATES, events: Mapping[str, Sequence[str]] = EVENT_CLASSES, **settings: Any
    ) -> None:
        super().__init__()
        self.name, self.config = self.kind, resolve(states, events, settings)
        self.states, self.tracks = list(states), {track: [NONE, *names] for track, names in events.items()}
        self.causal, self.offline = Chain(self.config, "causal"), Chain(self.config, "offline")

    def layout(self, causal: bool) -> Layout:
        reach = (self.causal if causal else self.offline).reach
        return Layout(self.states, self.tracks, reach.still + reach.state, reach.still + reach.event)

    def forward(self, frames: Tensor, mount: Tensor, memory: Memory) -> dict[str, Tensor]:
        return self._outputs(self.causal, self.front_end(frames, mount, memory / "front_end"), memory / "chain")

    def smooth(self, aligned: Aligned) -> dict[str, Tensor]:
        """Offline outputs for whole logs, with decoded paths."""
        chain = self.offline
        outputs = self._outputs(chain, aligned, Memory())
        for track in list(chain.classes)[1:]:
            outputs[f"{track}_path"] = chain.head(track).decode(outputs[f"{track}_probs"])
        if self.states and "state" not in chain.classes:
            state = _implied_states(outputs["state_probs"]).argmax(1)[outputs["lateral_path"]]
            outputs["state_path"] = state * (outputs["state_probs"][..., 0] < 0.5)
        return outputs

    def run(self, chunks: Chunks, mount: str, causal: bool) -> Outputs:
        if causal:
            return super().run(chunks, mount, causal)
        with torch.inference_mode():
            outputs = self.smooth(*self.align_log(chunks, mount, False))
        return {name: rows[0].cpu().numpy() for name, rows in outputs.items()}

    def _outputs(self, chain: Chain, aligned: Aligned, memory: Memory) -> dict[str, Tensor]:
        scores, signals = chain(aligned.signals, memory)
        reach = chain.reach
        pedal, sideways, horizontal = _smoothed(signals.pick(("pedal", "sideways", "horizontal")), reach.event, memory)
        late = memory.delay("measured", signals.pick(("yaw", "valid", "known", "still")).mT, reach.event)
        yaw, valid, known, still = late.split(1, -1)
        known = known > 0.5

        def in_step(track: str, name: str, x: Tensor) -> Tensor:
            """All event tracks answer together, so one that looks less far ahead waits."""
            return memory.delay(f"{track}_{name}", x, reach.event - chain.head(track).ahead)

        event_probs = {track: in_step(track, "probs", scores[track].classes) for track in self.tracks}
        outputs = {}
        if "state" in scores:
            outputs["state_probs"] = scores["state"].classes
        elif self.states:
            moving = event_probs["lateral"] @ _implied_states(still) * (1 - still)
            outputs["state_probs"] = torch.cat([still, moving[..., 1:]], -1)
        if self.states:
            outputs["state_valid"] = memory.delay("valid", signals.pick(["valid"])[:, 0], reach.state)
        for track, probs in event_probs.items():
            none = torch.eye(probs.shape[-1], dtype=still.dtype, device=still.device)[0]
            outputs[f"{track}_probs"] = probs.where(known, none) if chain.needs_forward(track) else probs
        if self.tracks:
            finishing = [
                in_step(track, "finishing", chain.head(track).finishing(scores[track].phases)) for track in self.tracks
            ]
            along = {"longitudinal": pedal, "lateral": sideways.where(known, horizontal)}
            outputs["finishing"] = torch.cat(finishing, -1)
            outputs["intensity"] = (
                torch.cat([along.get(track, horizontal) for track in self.tracks], -1).abs() / GRAVITY
            )
        return outputs | {
            "motion": torch.cat([pedal, sideways, yaw], -1),
            "event_valid": valid[..., 0],
            "mount_matrix": aligned.mount,
            "mount_known": (aligned.known * aligned.valid)[..., 0],
        }


def _smoothed(rows: Tensor, delay: int, memory: Memory) -> tuple[Tensor, ...]:
    """Each of `rows` (batch, channels, time) as (batch, time, 1), smoothed as peaks are and `delay` >= 1 steps late."""
    history = memory.extend("smoothed", memory.delay("peaks", rows.mT, delay - 1), 2)
    before, centre, after = history[:, :-2], history[:, 1:-1], history[:, 2:]
    return (centre + NEIGHBOUR_SHARE * (before + after - 2 * centre)).split(1, -1)


def _implied_states(like: Tensor) -> Tensor:
    """(lateral classes, states): the state of a moving car during each lateral class."""
    states = ["straight"] + ["turning" if kind.endswith("turn") else "lane_change" for kind in EVENT_CLASSES["lateral"]]
    return like.new_tensor([[state == name for name in STATES] for state in states])
