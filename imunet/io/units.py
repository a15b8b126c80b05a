"""Units, as headers and options spell them."""

import re
import unicodedata
from math import pi

from imunet.errors import InputError
from imunet.vocabulary import GRAVITY

# quantity: {unit: (size in the Recording's unit, spellings once all but letters and digits are gone)}
UNITS: dict[str, dict[str, tuple[float, str]]] = {
    "accel": {
        "m/s2": (1.0, "m(?:per|p)?s(?:ec|s)?2?"),
        "g": (GRAVITY, "gs?"),
        "mg": (GRAVITY / 1000, "mg|millig"),
        "ft/s2": (0.3048, "ftp?s2?"),
        "cm/s2": (0.01, "cms2?|gal"),
    },
    "gyro": {
        "rad/s": (1.0, "rad(?:ians?)?(?:per|p)?(?:s|sec|second)?1?"),
        "deg/s": (pi / 180, "deg(?:rees?)?(?:per|p)?(?:s|sec|second)?1?|dps|[ao]?s|sec"),  # °/s leaves "s"
        "mdeg/s": (pi / 180e3, "mdps|mdegs"),
        "mrad/s": (1e-3, "mrads"),
    },
    "mag": {
        "uT": (1.0, "u?t|microt(?:esla)?"),  # µ is often lost
        "nT": (1e-3, "nt"),
        "gauss": (100.0, "g|gauss"),
        "mG": (0.1, "mg"),
        "T": (1e6, "tesla"),
    },
    "speed": {
        "m/s": (1.0, "m(?:per|p)?s(?:ec)?1?"),
        "km/h": (1 / 3.6, "km(?:p?hr?)?|kph"),
        "mph": (0.44704, "mph|mih"),
        "knots": (1852 / 3600, "kn|kts?|knots?"),
    },
    "time": {
        "s": (1.0, "s|secs?|seconds?"),
        "ms": (1e-3, "ms|msecs?|millis|millisec(?:ond)?s?"),
        "us": (1e-6, "us|usecs?|micros|microsec(?:ond)?s?"),
        "ns": (1e-9, "ns|nsecs?|nanos|nanosec(?:ond)?s?"),
        "min": (60.0, "mins?|minutes?"),
        "h": (3600.0, "h|hours?"),
        "days": (86400.0, "d|days?"),
    },
}


def letters(text: str) -> str:
    """Lower-case letters and digits only, without accents, so that spellings of one name compare equal."""
    text = unicodedata.normalize("NFKD", text).casefold().replace("μ", "u")
    return re.sub(r"[\W_]+", "", text)


def find_unit(quantity: str, text: str) -> str | None:
    """The unit of `quantity` that `text` spells, if any."""
    text = letters(text)
    return next((unit for unit, (_, spellings) in UNITS[quantity].items() if re.fullmatch(spellings, text)), None)


def unit_size(quantity: str, text: str) -> float:
    """The size of a unit, which may start with a factor for raw counts, as in `0.061deg/s`."""
    factor, name = re.findall(r"(?s)\s*(\d*\.?\d+(?:[eE][-+]?\d+)?)?(.*)", text)[0]
    unit = find_unit(quantity, name)
    if unit is None or not 1e-15 < float(factor or 1) < 1e15:
        raise InputError(f"--{quantity}-unit is one of {', '.join(UNITS[quantity])}, after any factor, not {text!r}")
    return float(factor or 1) * UNITS[quantity][unit][0]
