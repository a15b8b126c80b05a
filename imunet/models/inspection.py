"""What a model is made of and what it learnt, as plain data in which every number has a name."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from imunet.models.base import Model
from imunet.models.events_paper.model import EventsPaper
from imunet.models.recognizer.chain import Chain
from imunet.models.recognizer.model import Recognizer
from imunet.models.recognizer.settings import MODES
from imunet.models.states_paper.model import StatesPaper
from imunet.nn import HMM, KalmanFilter, KernelSVM, motion
from imunet.nn.frontend.framing import STEP_SECONDS
from imunet.nn.scorers import SvmScorer
from imunet.nn.segment_features import AXES
from imunet.nn.track_head import TrackHead
from imunet.vocabulary import SITUATIONS

Facts = dict[str, Any]

_ACCEL, _ANGLE, _RATE = (
    [f"{quantity} {axis} ({unit})" for axis in ("forward", "left", "up")]
    for quantity, unit in (("acceleration", "m/s²"), ("angle about", "rad"), ("rate about", "rad/s"))
)


def model_facts(model: Model) -> Facts:
    """`config` is what the file stores. `parts` has, by name, each part's make-up and what it learnt."""
    parts = _front_end(model)
    if isinstance(model, Recognizer):
        for mode in MODES:
            parts |= _chain(getattr(model, mode), mode, model.config)
    elif isinstance(model, StatesPaper):
        parts |= _states_paper(model)
    elif isinstance(model, EventsPaper):
        parts |= _events_paper(model)
    else:
        parts |= _general_modules(model)
    return {"name": model.name, "kind": model.kind, "weights": _size(model), "config": model.config, "parts": parts}


def _front_end(model: Model) -> Facts:
    heads = [head for name, head in model.named_modules() if "front_end" in name and isinstance(head, TrackHead)]
    return {f"{'causal' if head.causal else 'offline'} situation": _head(head, SITUATIONS) for head in heads}


def _chain(chain: Chain, mode: str, config: Facts) -> Facts:
    estimator = {"part": config["motion"]["name"], "settings": config["motion"]["settings"]}
    estimator |= {"outputs": list(chain.motion.outputs), "weights": _size(chain.motion)}
    if isinstance(chain.motion, motion.KalmanMotion) and chain.motion.enabled:
        states, readings = (
            {row: f"{name.replace('_', ' ')} ({motion.UNITS[name]})" for row, name in enumerate(names)}
            for names in (chain.motion.states, chain.motion.measurements)
        )
        estimator |= _kalman(chain.motion.kalman, states, readings, "step")
    parts = {f"{mode} motion filter": estimator}
    for track, classes in chain.classes.items():
        own = config["heads"][track][mode]
        window = {"past_seconds": own["past"], "ahead_seconds": own["ahead"]}
        window["delay_seconds"] = round(chain.delay(track) * STEP_SECONDS, 6)
        parts[f"{mode} head {track}"] = window | _head(chain.head(track), classes, own["scorer"]["settings"])
    return parts


def _head(head: TrackHead, classes: Sequence[str], settings: Facts | None = None) -> Facts:
    scorer = {"part": head.scorer.kind, "weights": _size(head.scorer)}
    scorer |= _svm(head.scorer.svm) if isinstance(head.scorer, SvmScorer) else {"settings": settings}
    facts = {"classes": list(classes), "signals": head.bank.signals, "context": head.context}
    phases = _phase_names(classes, [int(count) for count in head.membership.sum(0)])
    hmm = _hmm(head.hmm, phases, STEP_SECONDS) if head.use_hmm else {}
    return facts | {"features": len(head.signs), "mirrored": head.mirrored, "scorer": scorer} | hmm


def _phase_names(classes: Sequence[str], counts: Sequence[int]) -> list[str]:
    def phases(count: int) -> list[str]:
        cores = ["core"] if count == 3 else [f"core {number}" for number in range(1, count - 1)]
        return ["entry", "rest"] if count == 2 else ["entry", *cores, "exit"]

    pairs = zip(classes, counts, strict=True)
    return [f"{name} {phase}".strip() for name, count in pairs for phase in (phases(count) if count > 1 else [""])]


def _states_paper(model: StatesPaper) -> Facts:
    pairs = zip(model.states, model.hidden_counts, strict=True)
    hidden = [f"{name} {index + 1}" if count > 1 else name for name, count in pairs for index in range(count)]
    states, readings = dict(enumerate(_ACCEL + _ANGLE + _RATE)), dict(enumerate(_ACCEL + _RATE))
    symbols, width = model.codebook.centres.shape
    return {
        "Kalman filter": _kalman(model.kalman, states, readings, "second"),
        "codebook": {"features": model.statistics.out_features, "width": width, "symbols": symbols},
        "HMM": _hmm(model.hmm, hidden, STEP_SECONDS / model.per_step),
        "SVM": {"classes": model.states} | _svm(model.svm),
    }


def _events_paper(model: EventsPaper) -> Facts:
    segmenter, axes = model.segmenter, dict(enumerate(AXES))
    parts: Facts = {"filter": {"part": segmenter.filter.kind}}
    if segmenter.filter.kind == "kalman":
        parts["filter"] |= _kalman(segmenter.filter.kalman, axes, axes, "second")
    for index, (track, classes) in enumerate(model.classes.items()):
        window: Any = segmenter.windows[index]
        watched = dict(enumerate(AXES[axis] for axis in segmenter.watched[index]))
        limits = {name: _named(getattr(window, name), watched) for name in ("gradient", "energy", "min_energy")}
        parts[f"window {track}"] = limits | {"pause_seconds": round(int(window.pause) * STEP_SECONDS, 6)}
        for head, count in zip(model.heads_of(index), ("six", "nine"), strict=False):
            facts = {"classes": [" ".join(pair).strip() for pair in classes], "fitted": bool(head.fitted)}
            parts[f"SVM {track}, {count} axes"] = facts | _svm(head.svm)
    return parts


def _general_modules(model: Model) -> Facts:
    """For a user's own kind, whose states have only numbers."""
    parts = {}
    for name, module in model.named_modules():
        if "front_end" in name:
            continue
        if isinstance(module, KernelSVM):
            parts[name] = _svm(module)
        elif isinstance(module, HMM):
            parts[name] = _hmm(module, [str(state) for state in range(module.num_states)])
        elif isinstance(module, KalmanFilter):
            parts[name] = _kalman(module, {}, {}, "second")
    return parts


def _svm(svm: KernelSVM) -> Facts:
    """`kernel_width` is the RBF's standard deviation, in the units of the SVM's input."""
    kernel, gamma = svm.kernel, svm.gamma.item()
    own = {
        "rbf": {"gamma": gamma, "kernel_width": (2 * gamma) ** -0.5},
        "poly": {"gamma": gamma, "degree": kernel.degree, "coef0": kernel.coef0},
        "sigmoid": {"gamma": gamma, "coef0": kernel.coef0},
    }
    return {"kernel": kernel.name, "inputs": svm.in_features, "vectors": svm.num_vectors} | own.get(kernel.name, {})


def _hmm(hmm: HMM, names: Sequence[str], step_seconds: float | None = None) -> Facts:
    """Each allowed transition's chance in one step, and the mean stay that follows, where a state can be left."""
    rows = zip(names, hmm.transition.tolist(), hmm.allowed.tolist(), strict=True)
    transitions = {
        name: {other: chance for other, chance, legal in zip(names, chances, allowed, strict=True) if legal}
        for name, chances, allowed in rows
    }
    if step_seconds is None:
        return {"transitions": transitions}
    leaving = {name: sum(chance for to, chance in row.items() if to != name) for name, row in transitions.items()}
    stays = {name: step_seconds / chance for name, chance in leaving.items() if chance}
    return {"transitions": transitions, "mean_seconds": stays}


def _kalman(kalman: KalmanFilter, states: Mapping[int, str], readings: Mapping[int, str], per: str) -> Facts:
    """Standard deviations. That of the process noise is what one step or second adds."""
    process, measurement = (
        (noise if noise.ndim == 1 else noise.diagonal()).sqrt()
        for noise in (kalman.process_noise(), kalman.measurement_noise())
    )
    return {f"process_sd_per_{per}": _named(process, states), "measurement_sd": _named(measurement, readings)}


def _named(values: Tensor, names: Mapping[int, str]) -> dict[str, float]:
    return {names.get(index, str(index)): value for index, value in enumerate(values.tolist())}


def _size(module: nn.Module) -> int:
    return sum(weight.numel() for weight in module.parameters())
