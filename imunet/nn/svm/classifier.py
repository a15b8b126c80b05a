"""`KernelSVM` behind scikit-learn's interface. Importing this imports scikit-learn, which takes a second."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state, compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from imunet.nn.svm.module import KernelSVM

_FLOATS = [np.float64, np.float32]


class KernelSVMClassifier(ClassifierMixin, BaseEstimator):
    """A scikit-learn classifier. The settings are those of `KernelSVM` and its `fit`, and `svm_` is the fitted module.

    `class_weight` is "balanced" or a weight for each label. `random_state` is as in scikit-learn.
    """

    def __init__(
        self,
        num_vectors: int = 128,
        kernel: str = "rbf",
        *,
        degree: int = 3,
        coef0: float = 0.0,
        C: float = 10.0,
        gamma: float | None = None,
        class_weight: Mapping[Any, float] | str | None = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.num_vectors, self.kernel, self.degree, self.coef0 = num_vectors, kernel, degree, coef0
        self.C, self.gamma, self.class_weight = C, gamma, class_weight
        self.epochs, self.batch_size, self.random_state = epochs, batch_size, random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit to `X` (rows, features) and labels `y` (rows,) of any kind."""
        _refuse_masked(X=X, y=y)
        rows, labels = validate_data(self, X, y, dtype=_FLOATS)
        check_classification_targets(labels)
        classes, indices = np.unique(labels, return_inverse=True)
        if len(classes) < 2:
            raise ValueError("y must hold at least two classes, but holds one class")
        weights = compute_class_weight(self.class_weight, classes=classes, y=labels)
        seed, vectors = int(check_random_state(self.random_state).randint(2**31 - 1)), min(self.num_vectors, len(rows))
        svm = KernelSVM(
            rows.shape[1], classes.tolist(), vectors, self.kernel, degree=self.degree, coef0=self.coef0, seed=seed
        )
        if rows.dtype == np.float64:
            svm.double()
        svm.fit(
            rows,
            indices,
            C=self.C,
            gamma=self.gamma,
            class_weight=weights,
            epochs=self.epochs,
            batch_size=self.batch_size,
            seed=seed,
        )
        self.classes_, self.svm_ = classes, svm
        return self

    @torch.no_grad()
    def _logits(self, X: ArrayLike) -> torch.Tensor:
        check_is_fitted(self, "svm_")
        _refuse_masked(X=X)
        return self.svm_(validate_data(self, X, dtype=_FLOATS, reset=False)).cpu()

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Logits (rows, classes), or with two classes the second one's lead (rows,)."""
        logits = self._logits(X).numpy()
        return logits[:, 1] - logits[:, 0] if logits.shape[1] == 2 else logits

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Calibrated probabilities (rows, classes), in the order of `classes_`."""
        return self._logits(X).softmax(1).numpy()

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Labels (rows,)."""
        best = self._logits(X).argmax(1).numpy()
        return self.classes_[best]


def _refuse_masked(**arrays: ArrayLike) -> None:
    """scikit-learn would use the values under the mask."""
    for name, array in arrays.items():
        if isinstance(array, np.ma.MaskedArray) and np.ma.is_masked(array):
            raise ValueError(
                f"{name} has masked entries, and an SVM needs whole rows: fill them or leave those rows out"
            )
