"""One mode of the default model: a head for standing still, a motion filter, and a head for each track."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from torch import Tensor, nn

from imunet import registry
from imunet.errors import InputError
from imunet.models.recognizer.feature_sets import ODD_SIGNALS
from imunet.models.recognizer.measures import Measures
from imunet.models.recognizer.own_classes import SHAKES, brief_classes, shakes
from imunet.models.recognizer.settings import Config, about, head_classes, steps, twin
from imunet.nn.filter_bank import Taps
from imunet.nn.frontend.aligned import SIGNALS
from imunet.nn.memory import Memory
from imunet.nn.motion import REQUIRED_OUTPUTS, MotionEstimator
from imunet.nn.scorers import Scorer
from imunet.nn.signals import Signals
from imunet.nn.track_head import Mirror, Scores, TrackHead

SENSED = (*SIGNALS, "yaw_size")


class Reach(NamedTuple):
    """Steps that each kind of head sees after the one that it decides."""

    still: int
    state: int
    event: int  # the most of any event track, and at least the one step that smoothing a peak takes


class Chain(nn.Module):
    """From aligned signals to posteriors, for one `mode` of a resolved `config`. `classes` has each head's classes."""

    def __init__(self, config: Config, mode: str) -> None:
        super().__init__()
        every = head_classes(config["states"], config["events"])
        self.classes = {track: names for track, names in every.items() if mode in config["heads"][track]}
        with about("motion"):
            self.motion = _motion(config["motion"], mode == "causal")
        self.heads, brief = nn.ModuleList(), brief_classes(config.get("own_classes", {}))
        for track, names in self.classes.items():
            with about(f"heads.{track}"):
                hmm = config["hmm"] and not set(names[1:]) <= set(brief)  # it would join knocks into spells
                self.heads.append(self._head(track, names, config["heads"][track][mode], mode, hmm))
        read = {name for head in map(self.head, self.classes) for name in (*head.bank.signals, *head.context)}
        self.reads_shakes = not read.isdisjoint(SHAKES)
        event = max([1, *(self.head(track).ahead for track in config["events"])])
        state = self.head("state").ahead if "state" in self.classes else event
        self.causal, self.reach = mode == "causal", Reach(self.head("still").ahead, state, event)
        self.measures = Measures(event, self.causal)

    def _head(self, track: str, names: Sequence[str], own: Mapping, mode: str, hmm: bool) -> TrackHead:
        taps = [Taps(**feature) for feature in own["features"]]
        offered = SENSED if track == "still" else (*SENSED, "still", *self.motion.outputs, *SHAKES)
        if absent := [name for name in (*(tap.signal for tap in taps), *own["context"]) if name not in offered]:
            raise InputError(f"there is no signal {absent[0]!r}; this head can read {', '.join(offered)}")
        mirror = None
        if own["mirror"]:
            mirror = Mirror((*ODD_SIGNALS, *self.motion.odd_outputs), [names.index(twin(name)) for name in names])
        scorer = partial(registry.lookup(own["scorer"]["name"], Scorer), **own["scorer"]["settings"])
        window, phases = (steps(own["past"]), steps(own["ahead"])), [own["phases"][name] for name in names]
        return TrackHead(taps, own["context"], *window, phases, mode == "causal", mirror, scorer, hmm)

    def head(self, track: str) -> TrackHead:
        return self.heads[list(self.classes).index(track)]  # type: ignore[return-value]

    def delay(self, track: str) -> int:
        """Steps by which a head's answers run late."""
        return self.reach.still + (0 if track == "still" else self.head(track).ahead)

    def needs_forward(self, track: str) -> bool:
        """Accelerating and braking could be each other until forward is known."""
        return not {"accelerate", "brake"}.isdisjoint(self.classes[track])

    def sensed(self, aligned: Tensor) -> Signals:
        """What the first head reads, from `aligned` signals (batch, time, len(SIGNALS))."""
        signals = Signals(aligned.mT.contiguous(), SIGNALS)
        return signals.with_rows(["yaw_size"], signals["yaw"][:, None].abs())

    def with_still(self, sensed: Signals, still: Tensor, memory: Memory) -> Signals:
        """What the motion filter reads: also the chance of standing `still` (batch, time), which runs late."""
        return sensed.delayed(self.reach.still, memory / "sensed").with_rows(["still"], still[:, None])

    def filtered(self, sensed: Signals, still: Tensor, memory: Memory) -> Signals:
        """What the other heads read: also that chance and the motion filter's estimates."""
        signals = self.with_still(sensed, still, memory)
        signals = signals.with_rows(self.motion.outputs, self.motion(signals, memory / "motion"))
        return signals.with_rows(SHAKES, shakes(signals, memory / "shakes")) if self.reads_shakes else signals

    def forward(
        self, aligned: Tensor, memory: Memory, leans: Mapping[str, float] | None = None
    ) -> tuple[dict[str, Scores], Signals]:
        """Each head's scores, `delay(track)` steps late, and the filtered signals, `reach.still` steps late.

        `leans` favours the classes that it names by so many nats at each step at which forward is known.
        """

        def decide(track: str, signals: Signals, memory: Memory) -> Scores:
            nats = [(leans or {}).get(name, 0.0) for name in self.classes[track]]
            favour = signals["known"][..., None] * aligned.new_tensor(nats) if any(nats) else None
            return self.head(track)(signals, memory, favour)

        sensed = self.sensed(aligned)
        scores = {"still": decide("still", sensed, memory / "still")}
        signals = self.filtered(sensed, scores["still"].classes[..., 1], memory)
        for index, track in enumerate(list(self.classes)[1:]):
            scores[track] = decide(track, signals, memory / f"head{index}")
        return scores, signals


def _motion(part: Config, causal: bool) -> MotionEstimator:
    motion = registry.lookup(part["name"], MotionEstimator)(causal, **part["settings"])
    names = (*SENSED, "still", *motion.outputs)
    if not set(REQUIRED_OUTPUTS) <= set(motion.outputs) or len(set(names)) < len(names):
        raise InputError(
            f"the outputs of {part['name']!r} must include {', '.join(REQUIRED_OUTPUTS)}, and repeat no signal's name"
        )
    return motion
