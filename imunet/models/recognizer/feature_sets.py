"""What each head of the default model looks at, unless its settings say otherwise. Files store their own copy."""

from typing import NamedTuple

from imunet.nn.filter_bank import Taps
from imunet.nn.frontend.aligned import LEVELS
from imunet.nn.frontend.evidence import DEGREE, ENERGIES

ODD_SIGNALS = ("yaw", "left", "roll", "sideways", "turning")  # change sign in a mirror


class FeatureSet(NamedTuple):
    taps: tuple[Taps, ...]
    context: tuple[str, ...]


_SITUATION = ("known", "sure", "has_speed", "sparseness", *LEVELS)
_VIBRATION = tuple(Taps(energy, 2.0) for energy in ENERGIES)

STILL = FeatureSet(
    (
        *_VIBRATION,
        Taps("yaw_size", 0.5 * DEGREE),
        Taps("forward", 0.5, 2),
        Taps("forward", 5 * 2.0, 2, "integral"),
        Taps("pitch_fit", 0.3),
        Taps("yaw_fit", 0.3),
        Taps("speed", 0.7),
        Taps("has_speed", 1),
        Taps("valid", 1),
    ),
    _SITUATION,
)
LATERAL = FeatureSet(
    (
        Taps("yaw", 2 * DEGREE, 2),
        Taps("yaw", 0.25 * DEGREE, 2, "detrended"),
        Taps("yaw", 5 * 30 * DEGREE, 2, "integral"),
        Taps("sideways", 0.8),
        Taps("left", 0.1, 2, "detrended"),
        Taps("turning", 0.1, 2, "detrended"),
        Taps("turning", 1.0, 2, "shift"),
        Taps("sideways", 1.0, 2, "shift"),
        Taps("velocity", 10),
        Taps("still", 1),
        Taps("valid", 1),
    ),
    _SITUATION,
)
LONGITUDINAL = FeatureSet(
    (
        Taps("pedal", 0.5, 3),
        Taps("pedal", 5 * 1.5, 1, "integral"),
        Taps("forward", 0.6, 2),
        Taps("pitch", 5 * 4 * DEGREE, 1, "integral"),
        Taps("velocity", 10),
        Taps("speed", 10),
        Taps("still", 1),
        Taps("yaw_size", 10 * DEGREE),
        Taps("heave_change", 2.0),
        Taps("valid", 1),
    ),
    _SITUATION,
)
STATE = FeatureSet(
    (
        *LATERAL.taps[:3],
        Taps("turning", 1.0, 1, "shift"),
        Taps("left", 0.1, 1, "detrended"),
        Taps("turning", 0.1, 1, "detrended"),
        Taps("pedal", 0.7),
        Taps("speed", 0.7),
        *LATERAL.taps[-3:],
        *(Taps(energy, 2.0) for energy in ("heave_change", "tilt_change", "surge_change", "yaw_drift")),
    ),
    _SITUATION,
)
# For classes that we know nothing about.
GENERAL = FeatureSet(
    (
        *LATERAL.taps[:5],
        Taps("pedal", 1.0, 2),
        Taps("horizontal", 1.0, 2),
        Taps("jolt", 2.0),
        *LATERAL.taps[-3:],
        *(Taps(energy, 2.0) for energy in ("heave_change", "tilt_change", "surge_drift", "fast_accel")),
    ),
    ("known",),
)
# For a track of knocks and jerks, which are over in a second.
BRIEF = FeatureSet(
    (
        *(Taps(f"{name}_shake", 1.0, 1, "pooled") for name in ("jolt", "forward", "left")),
        *(Taps(f"{name}_shake", (3 * DEGREE) ** 2, 1, "pooled") for name in ("pitch", "roll", "yaw")),
        Taps("jolt", 2.0),
        Taps("fast_accel", 1.0),
        Taps("pedal", 1.0),
        Taps("sideways", 1.0),
        Taps("yaw", 5 * DEGREE),
    ),
    (),
)
FEATURE_SETS = {
    "still": STILL,
    "state": STATE,
    "lateral": LATERAL,
    "longitudinal": LONGITUDINAL,
    "general": GENERAL,
    "brief": BRIEF,
}
