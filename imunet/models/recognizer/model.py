"""The default model: alignment, a Kalman filter, and an RBF SVM with an HMM for each track."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from imunet.io.recording import GRAVITY
from imunet.models.base import Layout, Outputs
from imunet.models.feed import mount_input
from imunet.models.recognizer import feature_sets
from imunet.models.stepwise import Chunks, StepModel
from imunet.nn.filter_bank import pick
from imunet.nn.frontend.alignment import SIGNALS, Aligned, Alignment
from imunet.nn.frontend.evidence import Evidence, EvidenceGatherer
from imunet.nn.frontend.windows import WindowMeans
from imunet.nn.memory import Memory
from imunet.nn.motion import MOTION, MotionFilter
from imunet.nn.track_head import Mirror, Scores, TrackHead
from imunet.vocabulary import NONE, STATES, TRACKS

STILL_CLASSES = ["moving", "still"]
# A U-turn is a definition, not a class: a turn that goes far enough.
EVENT_CLASSES = {track: [kind for kind in kinds if kind != "u_turn"] for track, kinds in TRACKS.items()}
MANOEUVRE_PHASES = 3
PEAK_SMOOTHING = (0.22, 0.56, 0.22)  # with the steps' own taper, a Gaussian of 0.15 s

_SENSED = {name: row for row, name in enumerate((*SIGNALS, "yaw_size"))}
_FILTERED = {name: row for row, name in enumerate((*_SENSED, "still", *MOTION))}
_MEASURED = ("pedal", "sideways", "yaw", "horizontal", "valid", "known", "still")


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

    delays: Tensor

    def __init__(
        self, classes: Mapping[str, Sequence[str]], causal: bool, width: int, vectors: int, kalman: bool, hmm: bool
    ) -> None:
        super().__init__()
        self.reach = CAUSAL_REACH if causal else OFFLINE_REACH
        self.classes = {"still": STILL_CLASSES, **classes}
        self.alignment = Alignment(causal)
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
        self.register_buffer("delays", _delays(self.reach), persistent=False)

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
        self.windows, self.gatherer = WindowMeans(), EvidenceGatherer()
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

    def evidence(self, frames: Tensor, memory: Memory) -> Evidence:
        return self.gatherer(self.windows(frames, memory / "windows"), memory / "evidence")

    def log_evidence(self, chunks: Chunks) -> Evidence:
        """The evidence of a whole log, a chunk at a time."""
        memory = Memory()
        steps = (self.frames(*chunk, memory) for chunk in chunks)
        parts = [self.evidence(frames, memory) for frames in steps if frames.shape[1]]
        return Evidence(*(torch.cat(column, 1) for column in zip(*parts, strict=True)))

    def forward(self, frames: Tensor, mount: Tensor, memory: Memory) -> dict[str, Tensor]:
        aligned = self.causal.alignment(self.evidence(frames, memory), mount, memory / "alignment")
        return self._outputs(self.causal, aligned, memory / "chain")

    def smooth(self, evidence: Evidence, mount: Tensor) -> dict[str, Tensor]:
        """Offline outputs for whole logs, with decoded paths."""
        chain = self.offline
        outputs = self._outputs(chain, chain.alignment(evidence, mount, Memory()), Memory())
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
            declared = torch.from_numpy(mount_input(mount))[None].to(self.device)
            outputs = self.smooth(self.log_evidence(chunks), declared)
        return {name: rows[0].cpu().numpy() for name, rows in outputs.items()}

    def _outputs(self, chain: Chain, aligned: Aligned, memory: Memory) -> dict[str, Tensor]:
        scores, rows = chain(aligned.signals, memory)
        measured = memory.extend("measured", chain.rows(rows, _MEASURED), chain.reach.event + 1, dim=2)
        delayed = nn.functional.conv1d(measured, chain.delays).mT
        motion, horizontal, state_valid, valid, known, still = delayed.split([3, 1, 1, 1, 1, 1], -1)
        known = known > 0.5

        outputs = {}
        if "state" in scores:
            outputs["state_probs"] = scores["state"].classes
        elif self.states:
            moving = scores["lateral"].classes @ _implied_states(rows) * (1 - still)
            outputs["state_probs"] = torch.cat([still, moving[..., 1:]], -1)
        if self.states:
            outputs["state_valid"] = state_valid[..., 0]
        for track, names in self.tracks.items():
            probs, none = scores[track].classes, torch.eye(len(names), dtype=rows.dtype, device=rows.device)[0]
            outputs[f"{track}_probs"] = probs.where(known, none) if chain.needs_forward(track) else probs
        if self.tracks:
            finishing = [chain.head(track).finishing(scores[track].phases) for track in self.tracks]
            along = {"longitudinal": motion[..., :1], "lateral": motion[..., 1:2].where(known, horizontal)}
            outputs["finishing"] = torch.cat(finishing, -1)
            outputs["intensity"] = (
                torch.cat([along.get(track, horizontal) for track in self.tracks], -1).abs() / GRAVITY
            )
        return outputs | {
            "motion": motion,
            "event_valid": valid[..., 0],
            "mount_matrix": aligned.mount,
            "mount_known": aligned.signals[..., _SENSED["known"]],
        }


def _delays(reach: Reach) -> Tensor:
    """Kernels that smooth the accelerations, and make each of `_MEASURED` as late as the heads. Valid comes twice."""
    kernels = torch.zeros(len(_MEASURED) + 1, len(_MEASURED), reach.event + 2)
    for output, name in enumerate((*_MEASURED[:4], "valid", *_MEASURED[4:])):
        kernel = kernels[output, _MEASURED.index(name)]
        if name in ("pedal", "sideways", "horizontal"):
            kernel[:3] = torch.tensor(PEAK_SMOOTHING)
        else:
            kernel[-1 - (reach.state if output == 4 else reach.event)] = 1
    return kernels


def _implied_states(like: Tensor) -> Tensor:
    """(lateral classes, states): the state of a moving car during each lateral class."""
    states = ["straight"] + ["turning" if kind.endswith("turn") else "lane_change" for kind in EVENT_CLASSES["lateral"]]
    return like.new_tensor([[state == name for name in STATES] for state in states])
