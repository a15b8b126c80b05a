"""The events paper's seven classifiers, and gradient boosting. No setting is tuned on the data."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from scipy.sparse.csgraph import breadth_first_order, minimum_spanning_tree
from sklearn.cluster import KMeans
from sklearn.metrics.pairwise import rbf_kernel

from imunet.compare.classifiers import CLASSIFIERS, make_classifier
from imunet.errors import InputError

PAPERS_CLASSIFIERS = (
    "svm",
    "rbf_network",
    "logistic_regression",
    "bayesian_network",
    "entropy_tree",
    "naive_bayes",
    "knn",
)
MINIROCKET = "minirocket"


def check_classifiers(names: Iterable[str]) -> None:
    known = dict.fromkeys([*PAPERS_CLASSIFIERS, *CLASSIFIERS, MINIROCKET])
    for name in names:
        if name not in known:
            raise InputError(f"no classifier is called {name!r}; choose from {', '.join(known)}")


class RBFNetwork:
    """Gaussian units on each class's k-means `centres`, under a logistic regression. Features must be standardised."""

    def __init__(self, centres: int = 4, seed: int = 0) -> None:
        self.per_class, self.seed = centres, seed

    def fit(self, x: np.ndarray, y: np.ndarray) -> Self:
        by_class = (np.unique(x[y == label], axis=0) for label in np.unique(y))
        clusters = (KMeans(min(self.per_class, len(rows)), random_state=self.seed).fit(rows) for rows in by_class)
        self.centres = np.concatenate([found.cluster_centers_ for found in clusters])
        self.output = make_classifier("logistic_regression").fit(rbf_kernel(x, self.centres), y)
        return self

    def predict(self, x: np.ndarray) -> np.ndarray:
        return self.output.predict(rbf_kernel(x, self.centres))


class BayesianNetwork:
    """Tree-augmented naive Bayes: each feature, cut into `bins` quantiles, depends on the class and one other."""

    def __init__(self, bins: int = 5, pseudo_count: float = 0.5) -> None:
        self.bins, self.pseudo_count = bins, pseudo_count

    def fit(self, x: np.ndarray, y: np.ndarray) -> Self:
        self.edges = np.quantile(x, np.arange(1, self.bins) / self.bins, axis=0)
        self.classes, sizes = np.unique(y, return_counts=True)
        features = x.shape[1]
        cells = np.eye(self.bins)[self._binned(x)].reshape(len(x), -1)
        # counts[class, feature, its bin, other feature, its bin]
        counts = np.stack([cells[y == label].T @ cells[y == label] for label in self.classes])
        counts = counts.reshape(len(self.classes), features, self.bins, features, self.bins)
        independent = counts.sum(4, keepdims=True) * counts.sum(2, keepdims=True) / sizes[:, None, None, None, None]
        information = (counts * np.log(counts.clip(1e-12) / independent.clip(1e-12))).sum((0, 2, 4))
        tree = minimum_spanning_tree(information.max() + 1 - information)
        self.parents = breadth_first_order(tree, 0, directed=False)[1].clip(0)
        family = counts[:, np.arange(features), :, self.parents]  # (feature, class, its bin, the parent's bin)
        alone = family.sum(3, keepdims=True) + self.pseudo_count
        alone /= alone.sum(2, keepdims=True)
        # A parent's bin that a class seldom shows says little, so the table falls back on the class alone.
        family += self.pseudo_count * self.bins * alone
        self.log_tables, self.log_prior = np.log(family / family.sum(2, keepdims=True)), np.log(sizes)
        self.log_tables[0] = np.log(alone[0])  # the root has no parent
        return self

    def predict(self, x: np.ndarray) -> np.ndarray:
        binned = self._binned(x)
        terms = self.log_tables[np.arange(x.shape[1]), :, binned, binned[:, self.parents]]
        return self.classes[(terms.sum(1) + self.log_prior).argmax(1)]

    def _binned(self, x: np.ndarray) -> np.ndarray:
        return (x[:, None] > self.edges).sum(1)


def segment_classifier(name: str, rows: int, seed: int) -> Any:
    """One of the seven, or any that `make_classifier` knows, for a training set of this many `rows`."""
    if name == "rbf_network":
        return RBFNetwork(seed=seed)
    if name == "bayesian_network":
        return BayesianNetwork()
    settings: dict[str, dict[str, Any]] = {
        "svm": {"C": 10.0},
        "knn": {"n_neighbors": min(4, rows)},
        "entropy_tree": {"min_samples_leaf": 2},  # as C4.5
        # Its usual 20 rows to a leaf would leave a small set almost no split.
        "gradient_boosting": {"min_samples_leaf": int(np.clip(rows // 50, 2, 20))},
    }
    return make_classifier(name, seed, **settings.get(name, {}))
