"""Cross-validation that keeps each recording, or each group such as a driver, on one side."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from imunet.errors import InputError


class Fold(NamedTuple):
    train: np.ndarray  # row numbers
    test: np.ndarray


def group_folds(groups: ArrayLike, count: int, seed: int = 0, labels: ArrayLike | None = None) -> list[Fold]:
    """Split rows by their `groups` (N,) into `count` folds, or one for each group where there are no more than that.

    With `labels` (N,), the folds also share out the classes as evenly as the groups allow.
    """
    from sklearn.model_selection import GroupKFold, StratifiedGroupKFold

    names, group = np.unique(groups, return_inverse=True)
    if min(count, len(names)) < 2:
        raise InputError(f"cross-validation needs 2 folds and 2 recordings or groups, not {count} and {len(names)}")
    if labels is None or count >= len(names):
        splitter = GroupKFold(min(count, len(names)), shuffle=True, random_state=seed)
    else:
        splitter = StratifiedGroupKFold(count, shuffle=True, random_state=seed)
    return [Fold(train, test) for train, test in splitter.split(group, labels, group) if len(test)]
