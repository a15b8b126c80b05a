"""Whether a model that was read back is the one that was saved."""

from copy import deepcopy
from dataclasses import replace
from functools import cache
from itertools import zip_longest

import numpy as np

from imunet.errors import InputError
from imunet.io.recording import Recording
from imunet.models.base import Model
from imunet.models.feed import Clock, log_chunks
from imunet.models.stepwise import StepFinder, tail_seconds
from imunet.simulate import SCENARIOS, simulate_drive
from imunet.vocabulary import AGGRESSIVE_G, mount_letters

DRIVE_SECONDS = 120
TOLERANCE = 1e-5


def require_same(saved: Model, reread: Model) -> None:
    """Both must answer a test drive alike, live and offline, and have the same layers, which that drive may not use."""
    saved = deepcopy(saved).cpu().eval()
    for ours, theirs in zip_longest(repr(saved).splitlines()[1:], repr(reread).splitlines()[1:], fillvalue="nothing"):
        if ours != theirs:
            raise InputError(f"its settings build {theirs.strip()} in place of {ours.strip()}")
    for causal in (True, False):
        expected, found = _answers(saved, causal), _answers(reread, causal)
        for name, rows in expected.items():
            if not _alike(rows, found.get(name)):
                raise InputError(f"its {name} on a test drive would differ, so its config lacks some setting")


@cache
def _drive() -> tuple[Recording, str]:
    drive = simulate_drive(DRIVE_SECONDS, scenario=replace(SCENARIOS["town"], rates=(50,)))
    return drive.recording, mount_letters(drive.mount)


def _answers(model: Model, causal: bool) -> dict[str, np.ndarray]:
    """Each step's probabilities, where there are such, show more than the spans that are made of them."""
    recording, mount = _drive()
    findings = model.find(recording, mount, causal, AGGRESSIVE_G)
    spans = [*(findings.states or ()), *(findings.events or ())]
    answers = {
        "labels": np.array([span.label for span in spans], str),
        "times and confidences": np.array([(span.start, span.end, span.confidence) for span in spans]),
    }
    if isinstance(model, StepFinder):
        answers |= model.run(log_chunks(recording, Clock(), tail_seconds(model.layout(causal))), mount, causal)
    return answers


def _alike(expected: np.ndarray, found: np.ndarray | None) -> bool:
    if found is None or expected.shape != found.shape:
        return False
    if expected.dtype.kind != "f":
        return np.array_equal(expected, found)
    return np.allclose(expected, found, TOLERANCE, TOLERANCE, equal_nan=True)
