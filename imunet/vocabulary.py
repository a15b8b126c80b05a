"""The names and definitions that every part of imunet shares."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real

import numpy as np

from imunet.errors import InputError

GRAVITY = 9.80665  # m/s²
DEGREE = math.pi / 180
MAX_STEP_SECONDS = 0.5  # a longer time step is a gap
STEP_SECONDS = 0.2  # between a model's decisions

SITUATIONS = ("riding", "handled", "no_vehicle")
STATES = ("stationary", "straight", "lane_change", "turning")
UNKNOWN = "unknown"
REASONS = ("gap", "handled", "no_vehicle", "sensor")  # why time is unknown
NONE = "none"
TRACKS = {
    "lateral": ("left_turn", "right_turn", "u_turn", "left_lane_change", "right_lane_change"),
    "longitudinal": ("accelerate", "brake"),
}
U_TURN_DEGREES, LOOP_DEGREES, U_TURN_MARGIN_SECONDS = 135.0, 240.0, 5.0
GENTLE_RATE, SHARP_DEGREES = 5.0, 120.0  # a U-turn has this much steering that is faster than a curve's, in °/s
ARC_DEGREES, ARC_END_DEGREES = 80.0, 10.0  # the most that an arc turns: in all, and in the margin's outermost second
AGGRESSIVE_G = {"accelerate": 0.30, "brake": 0.36, "turn": 0.36, "lane_change": 0.28}

_DIRECTIONS = {"f": (1, 0, 0), "b": (-1, 0, 0), "l": (0, 1, 0), "r": (0, -1, 0), "u": (0, 0, 1), "d": (0, 0, -1)}


def track_of(label: str) -> str | None:
    """The track of a built-in state or event, or `None` for any other name."""
    return "state" if label in STATES else next((name for name, kinds in TRACKS.items() if label in kinds), None)


def heads_back(degrees: float, sharp: float, before: Sequence[float], after: Sequence[float]) -> bool:
    """Whether a turn is a U-turn, given the heading in degrees over the `U_TURN_MARGIN_SECONDS` on each side of it.

    `sharp` is the part of its `degrees` that is steered faster than `GENTLE_RATE`.
    Steering beside it counts if it is an arc, such as a roundabout's entry or exit. What is larger, or goes on beyond
    the margin, is the next bend of the road.
    """
    second = round((len(before) - 1) / U_TURN_MARGIN_SECONDS)
    sides = (before[-1] - before[0], before[second] - before[0]), (after[-1] - after[0], after[-1] - after[-1 - second])
    net = degrees + sum(arc for arc, end in sides if abs(arc) < ARC_DEGREES and abs(end) < ARC_END_DEGREES)
    return abs(degrees) > U_TURN_DEGREES and abs(sharp) > SHARP_DEGREES and U_TURN_DEGREES < abs(net) < LOOP_DEGREES


def aggressive_limits(
    changes: Mapping[str, float] | None = None, own: Mapping[str, float] | None = None
) -> dict[str, float]:
    """The peaks in g above which an event is aggressive: `changes`, over a model's `own`, over the defaults."""
    if not isinstance(changes, Mapping | None):
        raise InputError(f"aggressive limits are given by kind, as in {{'brake': 0.3}}, not as {changes!r}")
    for kind, limit in (changes or {}).items():
        if kind not in AGGRESSIVE_G:
            raise InputError(f"no aggressive limit is called {kind!r}; choose from {', '.join(AGGRESSIVE_G)}")
        if not (isinstance(limit, Real) and 0 < limit < math.inf):
            raise InputError(f"the aggressive limit for {kind} must be a positive number of g, not {limit!r}")
    return AGGRESSIVE_G | dict(own or {}) | {kind: float(limit) for kind, limit in (changes or {}).items()}


def limit_for(label: str, limits: Mapping[str, float]) -> float | None:
    """The limit that applies to an event. A user's own class has none."""
    return next((limit for kind, limit in limits.items() if track_of(label) and label.endswith(kind)), None)


def severity(label: str, peak_g: float, limits: Mapping[str, float]) -> str:
    """`normal` or `aggressive`; empty for a class that has no limit."""
    limit = limit_for(label, limits)
    return "" if limit is None else "aggressive" if peak_g > limit else "normal"


def check_mount(text: str) -> str:
    """Return `auto`, `earth` or three letters that make right-handed axes, in lower case."""
    mount = str(text).strip().lower()
    if mount in ("auto", "earth"):
        return mount
    if len(mount) != 3 or not set(mount) <= set(_DIRECTIONS):
        raise InputError(f"mount {text!r} is not auto, earth, or three of the letters fblrud such as flu")
    if np.linalg.det(mount_matrix(mount)) < 0.5:
        raise InputError(f"mount {text!r} does not make right-handed axes, as flu, frd and rfu do")
    return mount


def mount_matrix(letters: str) -> np.ndarray:
    """(3, 3) with rows forward, left and up, in sensor axes."""
    return np.array([_DIRECTIONS[letter] for letter in letters], dtype=np.float32).T


def mount_letters(matrix: np.ndarray) -> str:
    """The declared mount that is nearest to a (3, 3) mount matrix."""
    mounts = [x + y + z for x in _DIRECTIONS for y in _DIRECTIONS for z in _DIRECTIONS]
    matrices = np.stack([mount_matrix(mount) for mount in mounts])
    return mounts[np.where(np.linalg.det(matrices) > 0.5, (matrices * matrix).sum((1, 2)), -np.inf).argmax()]
