"""From the settings that a user gives to a config that spells out every head, so that no later default changes it.

A head's setting comes from the first of: `heads.TRACK.MODE`, `heads.TRACK`, the top level, the model that training
starts from, and the defaults. One that is given and reaches no head is an error.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, get_args

from imunet import registry
from imunet.errors import InputError
from imunet.models.recognizer.feature_sets import FEATURE_SETS
from imunet.models.recognizer.own_classes import SIZES, USUAL, brief_classes
from imunet.nn.filter_bank import Form, Taps
from imunet.nn.frontend.framing import STEP_SECONDS
from imunet.nn.motion import CuedMotion, KalmanMotion, MotionEstimator
from imunet.nn.scorers import Scorer, SvmScorer
from imunet.vocabulary import NONE, STATES, TRACKS, track_of

Config = dict[str, Any]

MODES = ("causal", "offline")
STILL_CLASSES = ["moving", "still"]
# A U-turn is a definition, not a class: a turn that goes far enough.
EVENT_CLASSES = {track: [kind for kind in kinds if kind != "u_turn"] for track, kinds in TRACKS.items()}
# These have one phase. Any other class is a manoeuvre, and so is a stop, which begins only after braking.
LASTING = ("moving", NONE, "stationary", "straight")
MANOEUVRE_PHASES = 3
PAST_SECONDS, STILL_PAST_SECONDS = 8.0, 16.0
BRIEF_REACH_SECONDS = 3.0  # the most that a head of brief classes alone looks to each side
AHEAD_SECONDS = {"causal": {"still": 0.0, "state": 0.4}, "offline": {"still": 4.0, "state": 7.0}}
EVENT_AHEAD_SECONDS = {"causal": 2.2, "offline": 7.0}
# Two look-aheads add up, and the gap that brings out a log's last answers counts as a minute at most.
MAX_AHEAD_SECONDS, MAX_PAST_SECONDS = 25, 120
MAX_PHASES, MAX_GROUPS = 16, 16
STILL_DIVISORS = {"width": 2, "vectors": 4}  # of the top level's sizes, for the simplest head

SVM_SETTINGS = ("width", "vectors", "kernel")
HEAD_SETTINGS = ("features", "context", "past", "ahead", "phases", "mirror", "scorer", *SVM_SETTINGS)
TOP_SETTINGS = ("heads", "scorer", *SVM_SETTINGS, "motion", "kalman", "hmm", "own_classes")


def twin(name: str) -> str:
    """The class that `name` becomes in a mirror."""
    return "right".join(part.replace("right", "left") for part in name.split("left"))


def steps(seconds: float) -> int:
    return round(seconds / STEP_SECONDS)


def head_classes(states: Sequence[str], events: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
    """Every head's classes, in the order of the heads."""
    tracks = {track: [NONE, *names] for track, names in events.items()}
    return {"still": STILL_CLASSES} | ({"state": list(states)} if states else {}) | tracks


@contextmanager
def about(setting: str) -> Iterator[None]:
    """Name the `setting` in any complaint."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{setting}: {error}") from error


def resolve(
    states: Sequence[str], events: Mapping[str, Sequence[str]], given: Mapping[str, Any], start: Config | None = None
) -> Config:
    """The full config for these classes and the `given` settings, where `None` is not given.

    With a `start`, which is a trained model's config, its motion filter and each head with the same classes must stay
    as they are, since their weights carry over.
    """
    top = {name: value for name, value in _mapping(given, TOP_SETTINGS).items() if value is not None}
    classes = head_classes(states, events)
    with about("heads"):
        by_track = _mapping(top.get("heads", {}), list(classes))
    had = head_classes(start["states"], start["events"]) if start else {}
    with about("own_classes"):
        own_classes = _own_classes(events, top.get("own_classes", {}), start)
    # Offline, the usual states follow from the other heads, and so always agree with the events.
    implied = list(states) == list(STATES) and list(events.get("lateral", ())) == EVENT_CLASSES["lateral"]
    unused = dict.fromkeys(name for name in top if name in HEAD_SETTINGS)
    used: set[str] = set()
    heads: Config = {}
    for track, names in classes.items():
        with about(f"heads.{track}"):
            own = _mapping(by_track.get(track, {}), (*HEAD_SETTINGS, *MODES))
        trained = start["heads"][track] if start and had.get(track) == names else {}
        heads[track] = {}
        for mode in MODES:
            if (track, mode) == ("state", "offline") and implied and mode not in trained:
                if mode not in own:
                    continue
                _require_same(["heads.state.offline"] if trained else [], "the head state")
            with about(f"heads.{track}.{mode}"):
                layers = {"": top, f"heads.{track}.": own}
                layers[f"heads.{track}.{mode}."] = _mapping(own.get(mode, {}), HEAD_SETTINGS)
            unused |= {prefix + name: None for prefix in layers for name in layers[prefix] if name in HEAD_SETTINGS}
            head = _Head(
                trained.get(mode) or _defaults(track, names, mode, start, brief_classes(own_classes)), track, names
            )
            for prefix, layer in layers.items():
                head.apply(prefix, layer)
            if mode in trained:
                _require_same(head.changed_from(trained[mode]), f"the head {track}")
            heads[track][mode] = head.checked()
            used |= set(head.sources.values())
    if ignored := [name for name in unused if name not in used]:
        raise InputError(f"{', '.join(ignored)} would reach no head, since other settings or scorers take its place")
    config = {"states": list(states), "events": {track: list(names) for track, names in events.items()}}
    return (
        config | _chain_settings(top, start) | {"heads": heads} | ({"own_classes": own_classes} if own_classes else {})
    )


def _own_classes(events: Mapping[str, Sequence[str]], given: Any, start: Config | None) -> Config:
    names = [name for names in events.values() for name in names if not track_of(name)]
    had, given = start.get("own_classes", {}) if start else {}, _mapping(given, names)
    own = {}
    for name in (name for name in names if name in had or name in given):
        with about(name):
            own[name] = traits = USUAL | had.get(name, {}) | _mapping(given.get(name, {}), list(USUAL))
            _switch(traits["brief"], "brief")
            if traits["size"] not in SIZES:
                raise InputError(f"size must be {' or '.join(SIZES)}, not {traits['size']!r}")
    return own


def _chain_settings(top: Mapping[str, Any], start: Config | None) -> Config:
    motion = top.get("motion", start["motion"] if start else {"name": CuedMotion.kind})
    with about("motion"):
        motion = _part(motion, MotionEstimator, 1)
    if "kalman" in top:
        if motion["name"] not in registry.names(KalmanMotion):
            raise InputError(f"kalman is a setting of the built-in motion filters, and this one is {motion['name']!r}")
        motion["settings"]["enabled"] = _switch(top["kalman"], "kalman")
    hmm = _switch(top.get("hmm", start["hmm"] if start else True), "hmm")
    if start:
        same = {"motion": motion == start["motion"], "kalman": motion == start["motion"], "hmm": hmm == start["hmm"]}
        _require_same([name for name in top if not same.get(name, True)], "every head")
    return {"motion": motion, "hmm": hmm}


def _require_same(changes: Sequence[str], what: str) -> None:
    if changes:
        raise InputError(
            f"{', '.join(changes)} would change {what}, whose weights are already trained. Leave that out, set it for "
            "a new track alone under heads, or train from scratch with start_from: null"
        )


def _defaults(track: str, names: Sequence[str], mode: str, start: Config | None, brief: Sequence[str]) -> Config:
    usual = list(names) == list(STATES) if track == "state" else list(names[1:]) == EVENT_CLASSES.get(track)
    features = track if usual or track == "still" else "brief" if set(names) <= {NONE, *brief} else "general"
    reach = BRIEF_REACH_SECONDS if features == "brief" else math.inf
    scorer = _part({"name": SvmScorer.kind}, Scorer, 2)
    lasting = _lasting_scorers(start) if start else []
    if features == "brief":  # a few dozen marks, each a little off, are too few for a curved boundary
        scorer["settings"] |= {"kernel": "linear", "width": len(names), "vectors": 2 * len(names)}
    elif lasting:  # a new head is like the last one
        scorer = lasting[-1]
    elif track == "still":
        scorer["settings"] |= {name: scorer["settings"][name] // by for name, by in STILL_DIVISORS.items()}
    return {
        "features": _features(features),
        "context": list(FEATURE_SETS[features].context),
        "past": STILL_PAST_SECONDS if track == "still" else min(PAST_SECONDS, reach),
        "ahead": min(AHEAD_SECONDS[mode].get(track, EVENT_AHEAD_SECONDS[mode]), reach),
        "phases": {name: 1 if name in (*LASTING, *brief) else MANOEUVRE_PHASES for name in names},
        "mirror": features in ("state", "lateral"),
        "scorer": scorer,
    }


def _lasting_scorers(config: Config) -> list[Config]:
    """Of each head but those of brief classes alone."""
    brief = set(brief_classes(config.get("own_classes", {})))
    knocks = [track for track, names in config["events"].items() if set(names) <= brief]
    return [modes["causal"]["scorer"] for track, modes in config["heads"].items() if track not in knocks]


class _Head:
    """One head's config, as settings are laid over it. `sources` has the full name of each that is still in force."""

    def __init__(self, config: Config, track: str, classes: Sequence[str]) -> None:
        self.config, self.track, self.classes = dict(config), track, classes
        self.usual_phases = config["phases"]
        self.sources: dict[str, str] = {}

    def apply(self, prefix: str, layer: Mapping[str, Any]) -> None:
        for name in (name for name in HEAD_SETTINGS if name in layer):
            with about(prefix + name):
                if name not in SVM_SETTINGS:
                    self._set(name, layer[name])
                elif name in layer.get("scorer", {}).get("settings", {}):
                    raise InputError("the scorer beside it sets that too; keep one of the two")
                elif self.config["scorer"]["name"] == SvmScorer.kind:
                    self._size_svm(name, layer[name], shared=not prefix)
                else:
                    continue
            self.sources[name] = prefix + name

    def _set(self, name: str, value: Any) -> None:
        if name == "features":
            self.config[name] = _features(value)
            if isinstance(value, str) and "context" not in self.sources:
                self.config["context"] = list(FEATURE_SETS[value].context)
        elif name == "context":
            if not isinstance(value, list | tuple) or not all(isinstance(signal, str) for signal in value):
                raise InputError(f"must be a list of signals, not {value!r}")
            self.config[name] = list(value)
        elif name == "past":
            self.config[name] = _seconds(value, STEP_SECONDS, MAX_PAST_SECONDS)
        elif name == "ahead":
            self.config[name] = _seconds(value, 0, MAX_AHEAD_SECONDS)
        elif name == "phases":
            self.config[name] = self.usual_phases | self._phases(value)
        elif name == "mirror":
            self.config[name] = _switch(value, "it")
        else:
            self.config[name] = _part(value, Scorer, 2)
            self.sources = {key: source for key, source in self.sources.items() if key not in SVM_SETTINGS}

    def _size_svm(self, name: str, value: Any, shared: bool) -> None:
        if shared and name in STILL_DIVISORS:
            value = _count(value, STILL_DIVISORS[name]) // (STILL_DIVISORS[name] if self.track == "still" else 1)
        scorer = self.config["scorer"]
        self.config["scorer"] = scorer | {"settings": scorer["settings"] | {name: value}}

    def _phases(self, value: Any) -> dict[str, int]:
        if not isinstance(value, Mapping):
            value = {name: value for name in self.classes if name not in LASTING}
            if not value:
                raise InputError(f"one number is for manoeuvres, and there is none; give {{{self.classes[-1]}: 2}}")
        return {name: _count(count, 1, MAX_PHASES) for name, count in _mapping(value, self.classes).items()}

    def changed_from(self, trained: Config) -> list[str]:
        """The given settings that make this head differ from a `trained` one."""
        now, before = (config | config["scorer"]["settings"] | config for config in (self.config, trained))
        differing = {name for name in HEAD_SETTINGS if now.get(name) != before.get(name)}
        if "context" in differing and "context" not in self.sources:
            differing.add("features")
        return [source for name, source in self.sources.items() if name in differing]

    def checked(self) -> Config:
        phases = self.config["phases"]
        lopsided = [name for name in phases if phases.get(twin(name)) != phases[name]]
        if self.config["mirror"] and lopsided:
            raise InputError(
                f"heads.{self.track}: to mirror, {lopsided[0]} needs a class {twin(lopsided[0])} with as many phases"
            )
        return self.config


def _features(value: Any) -> list[Config]:
    if isinstance(value, str) and value in FEATURE_SETS:
        return [taps._asdict() for taps in FEATURE_SETS[value].taps]
    if not isinstance(value, list | tuple) or not value:
        raise InputError(f"must be one of {', '.join(FEATURE_SETS)}, or a list like [{{signal: yaw, scale: 0.1}}]")
    features = [Taps._field_defaults | _mapping(entry, Taps._fields) for entry in value]
    for taps in features:
        scale = taps.get("scale")
        if not isinstance(taps.get("signal"), str) or not isinstance(scale, int | float) or not 0 < scale < math.inf:
            raise InputError(f"each needs a signal, and a scale that is a number above 0, unlike {taps}")
        if taps["form"] not in get_args(Form):
            raise InputError(f"the form must be one of {', '.join(get_args(Form))}, not {taps['form']!r}")
        with about("groups"):
            _count(taps["groups"], 1, MAX_GROUPS)
    return [Taps(**taps)._asdict() for taps in features]


def _part(value: Any, base: type, supplied: int) -> Config:
    part = _mapping(value, ("name", "settings"))
    cls = registry.lookup(part.get("name", ""), base)
    return {"name": part["name"], "settings": registry.full_settings(cls, supplied, part.get("settings", {}))}


def _mapping(value: Any, allowed: Sequence[str]) -> Config:
    if not isinstance(value, Mapping):
        raise InputError(f"must map some of {', '.join(allowed)} to values, and is {value!r}")
    if strangers := [name for name in value if name not in allowed]:
        raise InputError(f"there is no {strangers[0]!r} here; choose from {', '.join(allowed)}")
    return dict(value)


def _seconds(value: Any, least: float, most: float) -> float:
    if type(value) not in (int, float) or not least <= value <= most or abs(value / STEP_SECONDS - steps(value)) > 1e-6:
        raise InputError(f"must be from {least:g} to {most:g} seconds, in steps of {STEP_SECONDS:g}, not {value!r}")
    return round(steps(value) * STEP_SECONDS, 6)


def _count(value: Any, least: int, most: float = math.inf) -> int:
    if type(value) is not int or not least <= value <= most:
        span = f"from {least} to {most}" if most < math.inf else f"of {least} or more"
        raise InputError(f"must be a whole number {span}, not {value!r}")
    return value


def _switch(value: Any, name: str) -> bool:
    if not isinstance(value, bool):
        raise InputError(f"{name} must be true or false, not {value!r}")
    return value
