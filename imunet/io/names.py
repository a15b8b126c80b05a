"""The names that loggers give to columns and files, as data.

Patterns match `letters(name)`. Within a list, earlier words win when a table has several.
"""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

from imunet.io.units import UNITS, find_unit, letters

_ACCEL = "acc|accel|accl|acce|accelerometer|accelerations?|acelerometro|aceleracao|aceleracion|beschleunigung|加速度"
_GYRO = "gyro?s?|gyroscope|gyrometer|giroscopio|gyroskop|angular(?:velocity|vel|rate|speed)|angvel|角速度|陀螺仪"
_MAG = "mag|magn|magnet|magnetometer|magnetic(?:field)?|magfield|magnetometro|campomagnetico|磁场"
_RAW = "uncal|uncalibrated"
_TURN_AXES = {"roll": "x", "pitch": "y", "yaw": "z", "alpha": "x", "beta": "y", "gamma": "z"}  # the last, in browsers
_CAR_AXES = {"long?|longitudinal": "x", "lat|lateral": "y", "vert|vertical": "z"}


class Word(NamedTuple):
    """A way to name a sensor or a clock."""

    sensor: str
    pattern: str
    unit: str | None = None  # what the logger that uses this word means, where the header gives none


SENSOR_WORDS = [
    Word("accel", f"total(?:{_ACCEL})|(?:{_ACCEL})(?:including|with)gravity"),
    Word("accel", "gf", "g"),
    Word("accel", "gforce", "g"),
    Word("accel", "accelerometeracceleration", "g"),
    Word("accel", "arss"),
    Word("linear", "motionuseracceleration", "g"),
    Word("linear", "fieldlinearacceleration"),
    Word("linear", f"(?:linear|lin|user|free)(?:{_ACCEL})|(?:{_ACCEL})(?:linear|withoutg(?:ravity)?)"),
    Word("accel", _ACCEL),
    Word("uncal_accel", f"(?:{_RAW})(?:{_ACCEL})|(?:{_ACCEL})(?:{_RAW})"),
    Word("gravity", "gravity|grav"),
    Word("gyro", "wrss"),
    Word("gyro", f"{_GYRO}|gyrorotation"),
    Word("gyro", "rotationrate|rateofrotation|rateofturn|omega"),
    Word("uncal_gyro", f"(?:{_RAW})(?:{_GYRO})|(?:{_GYRO})(?:{_RAW})"),
    Word("mag", _MAG),
    Word("uncal_mag", f"(?:{_RAW})(?:{_MAG})|(?:{_MAG})(?:{_RAW})"),
    Word("bias", "bias|drift"),
    Word("accel", "ac?"),
    Word("gyro", "as", "deg/s"),
    Word("gyro", "w|gy"),
    Word("gyro", "g"),
    Word("accel", "g", "g"),
    Word("mag", "m"),
    Word("bare", "(?:values?)?"),  # x, y, z: the file's name says which sensor
]
SCALAR_WORDS = [
    Word("time", "accelerometertimestamp(?:sincereboot)?"),
    Word("time", "(?:motion|gyro)timestamp(?:sincereboot)?"),
    Word("time", "elapsedrealtime|uptime|(?:sensor|event|device)time(?:stamp)?"),
    Word("time", "(?:field)?(?:header)?stamp"),
    Word("time", "secondselapsed", "s"),
    Word("time", "sampletimefine", "tick"),
    Word("time", "timesincestart"),
    Word("time", "time|times|timestamps?|(?:elapsed|relative|experiment)(?:time)?|timeelapsed|时间"),
    Word("time", "zeit(?:stempel)?|temps|tempo|tiempo|tijd|czas|(?:unix|epoch|utc|system|logging)(?:time(?:stamp)?)?"),
    Word("time", "ts?|datetime|yyyymoddhhmiss(?:sss)?|chiptime|片上时间|clock|timeofday|cts|date"),
    Word("time", ""),  # a unit alone, such as millis
    Word("fraction", "(?:field)?(?:header)?stamp(?:nanosec|nsecs?)", "ns"),
    Word("counter", "packet(?:counter|number)|sample(?:counter|number|index|no)?|counter|seq"),
    Word("speed", "(?:gps|gnss|location|ground|vehicle)?(?:speed|velocity)(?:overground)?|geschwindigkeit|gps地速|vf"),
    Word("latitude", "(?:gps|gnss|location)?lat(?:itude)?(?:deg(?:rees)?)?|纬度"),
    Word("longitude", "(?:gps|gnss|location)?(?:lon|lng|long|longitude)(?:deg(?:rees)?)?|经度"),
    Word("device", "device(?:name|id)?|address|sensorid|设备名称"),
    Word("kind", "sensor(?:type|name)?|type"),
]
QUANTITIES = {
    **dict.fromkeys(("accel", "linear", "uncal_accel", "gravity"), "accel"),
    **dict.fromkeys(("gyro", "uncal_gyro"), "gyro"),
    **dict.fromkeys(("mag", "uncal_mag"), "mag"),
    "speed": "speed",
    "time": "time",
}
LOGGERS = {  # a column name that only this logger writes
    "Sensor Logger": "secondselapsed",
    "Physics Toolbox": "gfx",
    "AndroSensor": "timesincestartinms",
    "phyphox": "times\n(.*\n)*((linear)?acceleration)?xms2",
    "iOS SensorLog": "(accelerometer|motionuser)accelerationx.*",
    "WitMotion text": "anglexdeg|chiptime|片上时间|asxs",
    "EuRoC": "arssx.*",
    "ROS CSV": "fieldlinearaccelerationx|headerstampsecs?",
    "RaceBox": "gforcex",
    "x-io": "gyroscopexdegs",
    "Xsens": "sampletimefine",
}
EARTH_AXES = re.compile(r"(?<![a-z])(terra|earth|world|enu)(?![a-z])", re.IGNORECASE)

_WORDS = [*SENSOR_WORDS, *SCALAR_WORDS]
BY_MOTION = 2 * len(_WORDS)  # the rank of names such as yaw_rate
_FILLER = re.compile(r"axis|raw|in|body|calibrated|cal")
_DERIVED = re.compile(r"bias|drift|offset|std|var|cov|covariance|err|error|mean|min|max|abs|delta|diff|angle|jerk")
_TURN_RATE = re.compile(f"rate|vel|velocity|speed|rotationrate|{_GYRO}")
_BRACKETS = re.compile(r"[(\[{]([^)\]}]*)[)\]}]?")
_INDEX = re.compile(r"\[([012])\]")  # of a vector, as in gyro_rad[0]
_ANY_UNIT = re.compile("|".join(spellings for units in UNITS.values() for _, spellings in units.values()))
_LONGEST_NAME = 120


class Meaning(NamedTuple):
    """What a column holds. A lower rank is a better match."""

    sensor: str
    axis: str  # x, y or z; empty for a scalar
    unit: str | None  # for a bare axis, as spelled
    rank: int


def words(name: str) -> list[str]:
    """A name split at punctuation and changes of case."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name))
    return [word for word in map(letters, re.split(r"[\W_]+", name)) if word]


@lru_cache(maxsize=4096)
def meaning(name: str) -> Meaning | None:
    """What a column's header says that it holds."""
    if len(name) > _LONGEST_NAME or not re.search(r"[^\W\d_]", name):
        return None
    name = unicodedata.normalize("NFKC", name)
    if index := _INDEX.search(name):
        axis, bare = "xyz"[int(index[1])], _INDEX.sub("", name)
        return meaning(f"{bare} {axis}") or meaning(f"{axis} {bare}") or meaning(bare)
    bracketed = "".join(_BRACKETS.findall(name)[-1:])
    parts = [word for word in words(_BRACKETS.sub(" ", name)) if not _FILLER.fullmatch(word)]
    if not parts:
        return None
    if found := _match("".join(parts), bracketed, 0):
        return found
    for start in range(1, len(parts)):  # a prefix of the user's own, as in imu_acc_x
        if _DERIVED.fullmatch(parts[start - 1]):
            return None
        found = _match("".join(parts[start:]), bracketed, len(_WORDS))
        if found and (found.sensor == "time" or (found.axis and found.sensor != "bare")):
            return found if found.axis or parts[start].startswith("time") else None
    return None


def _match(text: str, bracketed: str, penalty: int) -> Meaning | None:
    """Try each way to split `text` into a name and a unit, the longest name first."""
    for end in range(len(text), -1, -1):
        name, unit = text[:end], text[end:]
        if unit and not _ANY_UNIT.fullmatch(unit):
            continue
        if found := _turn_rate(name, unit, bracketed) or _car_acceleration(name, unit or bracketed):
            return found._replace(rank=found.rank + penalty)
        readings = [(name, "")]
        readings += [
            (rest, axis) for rest, axis in ((name[:-1], name[-1:]), (name[1:], name[:1])) if axis in set("xyz")
        ]
        for stem, axis in readings:
            for rank, word in enumerate(_WORDS):
                if (rank < len(SENSOR_WORDS)) != bool(axis) or not re.fullmatch(word.pattern, stem):
                    continue
                spelled = unit or bracketed
                if word.sensor in ("bare", "bias"):
                    return Meaning(word.sensor, axis, spelled, rank + penalty)
                known = find_unit(QUANTITIES[word.sensor], spelled) if word.sensor in QUANTITIES else None
                if known is None and (unit or (stem == "g" and find_unit("accel", spelled))):
                    continue
                if name or len(unit) > 1:
                    return Meaning(word.sensor, axis, known or word.unit, rank + penalty)
    return None


def _turn_rate(name: str, unit: str, bracketed: str) -> Meaning | None:
    """A gyroscope's axis that is named after the motion about it. Any x, y or z is preferred."""
    for word, axis in _TURN_AXES.items():
        if word in name and _TURN_RATE.fullmatch(name.replace(word, "", 1)):
            known = find_unit("gyro", unit or bracketed)
            in_browser = word in ("alpha", "beta", "gamma") and name.startswith("rotationrate")
            return Meaning("gyro", axis, known or ("deg/s" if in_browser else None), BY_MOTION)
    return None


def _car_acceleration(name: str, unit: str) -> Meaning | None:
    """An accelerometer's axis that is named after its direction in the car. Any x, y or z is preferred."""
    for word, axis in _CAR_AXES.items():
        if re.fullmatch(f"(?:{word})(?:{_ACCEL})|(?:{_ACCEL})(?:{word})", name):
            return Meaning("accel", axis, find_unit("accel", unit), BY_MOTION)
    return None


def sensor_in_name(name: str) -> tuple[str, int] | None:
    """The sensor that a file, a sheet or a kind of row is named after, and the rank of that word."""
    parts = [part.strip("0123456789") for part in words(name[:_LONGEST_NAME])]
    for length in (3, 2, 1):
        for start in range(len(parts) - length + 1):
            text = "".join(parts[start : start + length])
            for rank, word in enumerate(SENSOR_WORDS):
                if len(text) > 2 and word.sensor in QUANTITIES and re.fullmatch(word.pattern, text):
                    return word.sensor, rank
    return None


def logger_of(header: list[str]) -> str | None:
    """The logger that writes these columns, if it is a known one."""
    names = "\n".join(map(letters, header))
    return next((logger for logger, name in LOGGERS.items() if re.search(f"^({name})$", names, re.MULTILINE)), None)


def is_unit(text: str) -> bool:
    """Whether a cell under a header holds a unit."""
    return bool(_ANY_UNIT.fullmatch(letters(text)))
