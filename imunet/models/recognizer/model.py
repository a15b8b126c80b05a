"""The default model: alignment, a Kalman filter, and an RBF SVM with an HMM for each track."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from imunet.io.recording import GRAVITY
from imunet.models.base import Layout, Outputs
from imunet.models.feed import Chunks
from imunet.models.recognizer import feature_sets
from imunet.models.stepwise import StepModel
from imunet.nn.filter_bank import pick
from imunet.nn.frontend.alignment import SIGNALS, Aligned
from imunet.nn.memory import Memory
from imunet.nn.motion import MOTION, MotionFilter
from imunet.nn.track_head import Mirror, Scores, TrackHead
from imunet.vocabulary import NONE, STATES, TRACKS

STILL_CLASSES = ["moving", "still"]
# A U-turn is a definition, not a class: a turn that goes far enough.
EVENT_CLASSES = {track: [kind for kind in kinds if kind != "u_turn"] for track, kinds in TRACKS.items()}
MANOEUVRE_PHASES = 3
NEIGHBOUR_SHARE = 0.22  # in a peak; with the steps' own taper, a Gaussian of 0.15 s

_SENSED = {name: row for row, name in enumerate((*SIGNALS, "yaw_size"))}
_FILTERED = {name: row for row, name in enumerate((*_SENSED, "still", *MOTION))}


class Reach(NamedTuple):
    """Steps that each kind of head sees after the one that it decides."""

    still: int
    state: int
    event: int


CAUSAL_REACH, OFFLINE_REACH = Reach(0, 2, 11), Reach(20, 35, 35)
PAST_STEPS = 40


def _twin(name: str) -> str:
    return "right".join(part.replace("right", "left") for part in name.split("left"))


class Chain(nn.Module):
    """One mode of the recogniser, from aligned signals to posteriors. `classes` names each head's classes."""

    def __init__(
        self, classes: Mapping[str, Sequence[str]], causal: bool, width: int, vectors: int, kalman: bool, hmm: bool
    ) -> None:
        super().__init__()
        self.reach = CAUSAL_REACH if causal else OFFLINE_REACH
        self.classes = {"still": STILL_CLASSES, **classes}
        self.motion = MotionFilter(causal, kalman)
        self.heads = nn.ModuleList()
        for track, names in self.classes.items():
            features, mirror = feature_sets.GENERAL, None
            if track == "still":
                features = feature_sets.STILL
            elif track == "longitudinal" and list(names[1:]) == EVENT_CLASSES[track]:
                features = feature_sets.LONGITUDINAL
            elif list(names) == list(STATES) or (track == "lateral" and list(names[1:]) == EVENT_CLASSES[track]):
                features = feature_sets.STATE if track == "state" else feature_sets.LATERAL
                mirror = Mirror(feature_sets.ODD_SIGNALS, [names.index(_twin(name)) for name in names])
            lasting = names if track == "still" else (NONE, "stationary", "straight")
            phases = [1 if name in lasting else MANOEUVRE_PHASES for name in names]
            ahead = getattr(self.reach, track if track in ("still", "state") else "event")
            size = (width // 2, vectors // 4) if track == "still" else (width, vectors)
            self.heads.append(TrackHead(*features, PAST_STEPS, ahead, phases, causal, mirror, *size, hmm))

    def head(self, track: str) -> TrackHead:
        return self.heads[list(self.classes).index(track)]  # type: ignore[return-value]

    def delay(self, track: str) -> int:
        """Steps by which a head's answers run late."""
        return self.reach.still + (0 if track == "still" else self.head(track).ahead)

    def sensed(self, signals: Tensor) -> tuple[Tensor, Mapping[str, int]]:
        """Aligned signals (batch, time, channels) as the rows (batch, channels, time) that the first head reads."""
        rows = signals.mT
        return torch.cat([rows, rows[:, _SENSED["yaw"], None].abs()], 1), _SENSED

    def with_still(self, sensed: Tensor, still: Tensor, memory: Memory) -> tuple[Tensor, Mapping[str, int]]:
        """Adds the chance of standing `still` (batch, time), which runs late."""
        return torch.cat([memory.delay("sensed", sensed, self.reach.still, dim=2), still[:, None]], 1), _FILTERED

    def filtered(self, sensed: Tensor, still: Tensor, memory: Memory) -> tuple[Tensor, Mapping[str, int]]:
        """Adds that chance and the Kalman filter's estimates: the rows that the other heads read."""
        rows, names = self.with_still(sensed, still, memory)
        return torch.cat([rows, self.motion(rows, names, memory / "motion")], 1), names

    def rows(self, filtered: Tensor, names: Iterable[str]) -> Tensor:
        return pick(filtered, _FILTERED, names)

    def needs_forward(self, track: str) -> bool:
        """Accelerating and braking could be each other until forward is known."""
        return not {"accelerate", "brake"}.isdisjoint(self.classes[track])

    def forward(self, signals: Tensor, memory: Memory) -> tuple[dict[str, Scores], Tensor]:
        """Each head's scores, and the filtered rows, for aligned signals (batch, time, channels)."""
        sensed, names = self.sensed(signals)
        scores = {"still": self.head("still")(sensed, names, memory / "still")}
        rows, names = self.filtered(sensed, scores["still"].classes[..., 1], memory)
        for index, track in enumerate(list(self.classes)[1:]):
            scores[track] = self.head(track)(rows, names, memory / f"head{index}")
        return scores, rows


class Recognizer(StepModel):
    """Motion states and driving events. It holds two chains: one decides live, and one sees the whole log.

    Args:
        states: the state classes; empty for a model without states.
        events: each event track's classes, without `none`.
        width: dimensions of each SVM's input.
        vectors: each SVM's budget of support vectors.
        kalman: `False` leaves the Kalman filter out, to measure what it gives.
        hmm: `False` leaves the HMMs out.
    """

    kind = "recognizer"

    def __init__(
        self,
        states: Sequence[str] = STATES,
        events: Mapping[str, Sequence[str]] = EVENT_CLASSES,
        width: int = 32,
        vectors: int = 160,
        kalman: bool = True,
        hmm: bool = True,
    ) -> None:
        super().__init__()
        self.name = "recognizer"
        self.states, events = list(states), {track: list(names) for track, names in events.items()}
        self.config = {"states": self.states, "events": events, "width": width, "vectors": vectors}
        self.config |= {"kalman": kalman, "hmm": hmm}
        self.tracks = {track: [NONE, *names] for track, names in events.items()}
        with_states = ({"state": self.states} if states else {}) | self.tracks
        # Offline, the usual states follow from the other heads, and so always agree with the events.
        implied = self.states == list(STATES) and events.get("lateral") == EVENT_CLASSES["lateral"]
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            self.causal = Chain(with_states, True, width, vectors, kalman, hmm)
            self.offline = Chain(self.tracks if implied else with_states, False, width, vectors, kalman, hmm)

    def layout(self, causal: bool) -> Layout:
        reach = CAUSAL_REACH if causal else OFFLINE_REACH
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
        scores, rows = chain(aligned.signals, memory)
        pedal, sideways, horizontal = _smoothed(
            chain.rows(rows, ("pedal", "sideways", "horizontal")), chain.reach.event, memory
        )
        late = memory.delay("measured", chain.rows(rows, ("yaw", "valid", "known", "still")).mT, chain.reach.event)
        yaw, valid, known, still = late.split(1, -1)
        known = known > 0.5

        outputs = {}
        if "state" in scores:
            outputs["state_probs"] = scores["state"].classes
        elif self.states:
            moving = scores["lateral"].classes @ _implied_states(rows) * (1 - still)
            outputs["state_probs"] = torch.cat([still, moving[..., 1:]], -1)
        if self.states:
            outputs["state_valid"] = memory.delay("valid", chain.rows(rows, ["valid"])[:, 0], chain.reach.state)
        for track, names in self.tracks.items():
            probs, none = scores[track].classes, torch.eye(len(names), dtype=rows.dtype, device=rows.device)[0]
            outputs[f"{track}_probs"] = probs.where(known, none) if chain.needs_forward(track) else probs
        if self.tracks:
            finishing = [chain.head(track).finishing(scores[track].phases) for track in self.tracks]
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
