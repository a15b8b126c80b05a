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


def bootstrap(counts: np.ndarray, statistic: Statistic) -> dict[str, Estimate]:
    """Each figure of `statistic` on the sum of `counts` (units, ...), with a percentile interval.

    Units with no counts are left out, and a single unit gives no interval.
    """
    values = statistic(counts.sum(0))
    counts = counts[counts.any(tuple(range(1, counts.ndim)))]
    units, rng = len(counts), np.random.default_rng(0)
    draws = [
        statistic(np.tensordot(np.bincount(rng.integers(units, size=units), minlength=units), counts, 1))
        for _ in range(RESAMPLES if units > 1 else 0)
    ]
    estimates = {}
    for name, value in values.items():
        drawn = np.array([draw[name] for draw in draws], np.float64)
        drawn = drawn[np.isfinite(drawn)]
        bounds = np.quantile(drawn, [0.5 - CONFIDENCE / 2, 0.5 + CONFIDENCE / 2]).tolist() if len(drawn) else []
        estimates[name] = Estimate(float(np.asarray(value)), *bounds)
    return estimates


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


def classification_scores(truth: np.ndarray, predicted: np.ndarray, units: ArrayLike) -> dict[str, Estimate]:
    """`confusion_scores` of class numbers (N,), with intervals. `units` (N,) names each row's recording or event."""
    classes = int(max(truth.max(), predicted.max())) + 1
    names, unit = np.unique(units, return_inverse=True)
    counts = np.zeros((len(names), classes, classes))
    np.add.at(counts, (unit, truth, predicted), 1)
    return bootstrap(counts, confusion_scores)
