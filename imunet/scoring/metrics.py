"""Classification scores from counts, with intervals by a bootstrap over independent units such as recordings."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

RESAMPLES = 1000
CONFIDENCE = 0.95

Statistic = Callable[[np.ndarray], Mapping[str, ArrayLike]]


class Estimate(NamedTuple):
    """A figure and its 95% interval. NaN where the data give none."""

    value: float
    low: float = np.nan
    high: float = np.nan


def ratio(above: ArrayLike, below: ArrayLike) -> np.ndarray:
    """`above / below`, and NaN where `below` is 0."""
    return np.asarray(above) / np.where(np.asarray(below) != 0, below, np.nan)


def resample(counts: np.ndarray, statistic: Statistic) -> dict[str, np.ndarray]:
    """Each figure of `statistic`: first on the sum of `counts` (units, ...), then on each resample of the units.

    Units with no counts are left out, and a single unit has no resamples. As many units always get the same resamples.
    """
    counts = counts[counts.any(tuple(range(1, counts.ndim)))]
    units, rng = len(counts), np.random.default_rng(0)
    draws = [statistic(counts.sum(0))] + [
        statistic(np.tensordot(np.bincount(rng.integers(units, size=units), minlength=units), counts, 1))
        for _ in range(RESAMPLES if units > 1 else 0)
    ]
    return {name: np.array([draw[name] for draw in draws], np.float64) for name in draws[0]}


def estimates(draws: Mapping[str, np.ndarray]) -> dict[str, Estimate]:
    """The figures of `resample` that have a value, with percentile intervals."""
    found = {}
    for name, values in draws.items():
        drawn = values[1:][np.isfinite(values[1:])]
        bounds = np.quantile(drawn, [0.5 - CONFIDENCE / 2, 0.5 + CONFIDENCE / 2]).tolist() if len(drawn) else []
        if np.isfinite(values[0]):
            found[name] = Estimate(float(values[0]), *bounds)
    return found


def confusion(truth: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """Counts (true class, predicted class) of the class numbers `truth` and `predicted` (N,)."""
    cells = np.asarray(truth, np.int64) * classes + predicted
    return np.bincount(cells, minlength=classes**2).reshape(classes, classes)


def macro_scores(hits: np.ndarray, true: np.ndarray, predicted: np.ndarray) -> dict[str, np.ndarray]:
    """Precision, recall and F1 from counts (classes,), as means over the classes that have true examples."""
    present = true > 0
    hits, true, predicted = hits[present], true[present], predicted[present]
    by_class = {
        "precision": hits / predicted.clip(min=1e-12),
        "recall": hits / true,
        "F1": 2 * hits / (true + predicted),
    }
    return {name: ratio(values.sum(), len(values)) for name, values in by_class.items()}


def confusion_scores(matrix: np.ndarray) -> dict[str, np.ndarray]:
    """Accuracy, and macro precision, recall and F1, of a square confusion matrix."""
    hits = matrix.diagonal()
    return {"accuracy": ratio(hits.sum(), matrix.sum())} | macro_scores(hits, matrix.sum(1), matrix.sum(0))


def resampled_scores(truth: np.ndarray, predicted: np.ndarray, units: ArrayLike) -> dict[str, np.ndarray]:
    """`confusion_scores` of class numbers (N,), as from `resample`. `units` (N,) names each row's recording."""
    classes = int(max(truth.max(), predicted.max())) + 1
    names, unit = np.unique(units, return_inverse=True)
    counts = np.zeros((len(names), classes, classes))
    np.add.at(counts, (unit, truth, predicted), 1)
    return resample(counts, confusion_scores)


def classification_scores(truth: np.ndarray, predicted: np.ndarray, units: ArrayLike) -> dict[str, Estimate]:
    """`resampled_scores` as figures with intervals."""
    return estimates(resampled_scores(truth, predicted, units))
