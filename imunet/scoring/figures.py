"""The figures of whole states and events, from tallies, with intervals over recordings.

tallies = [tally(findings, labels, recording.time) for ...]     # one for each recording
figures(total(tallies))["state error"]
summarize(tallies)["state error"]                               # the same, with its interval
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from imunet.scoring.metrics import Estimate, confusion_scores, estimates, macro_scores, ratio, resample
from imunet.scoring.tallies import Tally

STATE_FIGURES = ("accuracy", "precision", "recall", "F1", "state error")
EVENT_FIGURES = ("event precision", "event recall", "event F1", "14-class F1")
DELAY_FIGURES = ("change delay, s", "change error, s", "changes found", "onset delay, s", "onset error, s")
WITH_UNITS = ("change delay, s", "change error, s", "onset delay, s", "onset error, s", "false events an hour")


def state_confusion(sums: Tally) -> tuple[np.ndarray, list[str]]:
    """Seconds (true, predicted), and the states' names. Those that are never true come last."""
    keys = sorted(key for key in sums if key[0] == "state")
    names = list(dict.fromkeys([*(key[1] for key in keys), *(key[2] for key in keys)]))
    matrix = [[sums.get(("state", true, predicted), 0.0) for predicted in names] for true in names]
    return np.array(matrix).reshape(len(names), len(names)), names


def event_counts(sums: Tally, level: str) -> tuple[np.ndarray, list[str]]:
    """Hits, true events and predicted events (3, classes), and the names, for each `kind` or each `class`."""
    names = sorted({key[2] for key in sums if key[0] == level})
    counts = [[sums.get((level, outcome, name), 0.0) for name in names] for outcome in ("hit", "true", "predicted")]
    return np.array(counts), names


def figures(sums: Tally) -> dict[str, Any]:
    """Every figure of a tally. NaN where it has nothing to go by."""
    states = confusion_scores(state_confusion(sums)[0])
    hits, true, predicted = event_counts(sums, "kind")[0].sum(1)

    def mean(what: str, above: str, below: str = "found") -> np.ndarray:
        return ratio(sums.get((what, above), 0), sums.get((what, below), 0))

    return states | {
        "state error": 1 - states["accuracy"],
        "event precision": ratio(hits, predicted),
        "event recall": ratio(hits, true),
        "event F1": ratio(2 * hits, true + predicted),
        "14-class F1": macro_scores(*event_counts(sums, "class")[0])["F1"],
        "false events an hour": ratio(3600 * (predicted - hits), sums.get(("events", "seconds"), 0)),
        "change delay, s": mean("change", "delay"),
        "change error, s": mean("change", "error"),
        "changes found": mean("change", "found", "all"),
        "onset delay, s": mean("onset", "delay"),
        "onset error, s": mean("onset", "error"),
    }


def resampled_figures(models: Sequence[Sequence[Tally]]) -> list[dict[str, np.ndarray]]:
    """Each model's `figures` as from `resample`, given its tally of each recording. All get the same resamples."""
    keys = sorted({key for tallies in models for one in tallies for key in one})
    counts = np.array([[[one.get(key, 0.0) for key in keys] for one in tallies] for tallies in models])

    def of_each(sums: np.ndarray) -> dict[str, Any]:
        found = [figures(dict(zip(keys, row, strict=True))) for row in sums.tolist()]
        return {name: [one[name] for one in found] for name in found[0]}

    draws = resample(counts.reshape(len(models), len(models[0]), len(keys)).swapaxes(0, 1), of_each)
    return [{name: values[:, model] for name, values in draws.items()} for model in range(len(models))]


def summarize(tallies: Sequence[Tally]) -> dict[str, Estimate]:
    """The `figures` that these recordings give, with intervals by a bootstrap over them."""
    return estimates(*resampled_figures([tallies]))


def resampled_ratios(ours: Mapping[str, np.ndarray], theirs: Mapping[str, np.ndarray]) -> dict[str, Estimate]:
    """One model's errors over another's, from `resampled_figures`: `state error`, and 1 - F1 for events."""
    missing = {f"1 - {name}": ratio(1 - ours[name], 1 - theirs[name]) for name in ("event F1", "14-class F1")}
    return estimates({"state error": ratio(ours["state error"], theirs["state error"])} | missing)


def error_ratios(tallies: Sequence[Tally], others: Sequence[Tally]) -> dict[str, Estimate]:
    """`resampled_ratios` of two models' tallies of the same recordings."""
    return resampled_ratios(*resampled_figures([tallies, others]))
