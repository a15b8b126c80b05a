"""State labels for a chain that has no state head, and reads its states off the lateral track.

Without them, such a chain would learn nothing from `turning`, and would be taught the starting model's `none` there.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import torch

from imunet.models.recognizer.model import implied_states
from imunet.train.data.targets import UNLABELLED

ALLOWED = "allowed"  # a column (steps, lateral classes): those that fit the state label; none where it says nothing


def allowed_laterals(labelled: np.ndarray, classes: Mapping[str, Sequence[str]]) -> np.ndarray:
    """The `ALLOWED` column, from the user's own `labelled` classes (steps, heads). A lateral label says it all."""
    state, lateral = (labelled[:, list(classes).index(track)] for track in ("state", "lateral"))
    fits = implied_states(torch.zeros(1)).T.bool().numpy()
    return fits[state] & ((state != UNLABELLED) & (lateral == UNLABELLED))[:, None]


def without_contradictions(guesses: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """Lateral classes (steps,), less those that a state label rules out."""
    ruled_out = allowed.any(1) & ~allowed[np.arange(len(guesses)), guesses]
    return np.where(ruled_out, UNLABELLED, guesses)
