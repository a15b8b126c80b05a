"""Which columns of which sheets hold the time and each sensor."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import NamedTuple

import pyarrow as pa

from imunet.errors import InputError
from imunet.io.names import BY_MOTION, QUANTITIES, Meaning, meaning, sensor_in_name
from imunet.io.options import AXES, ReadOptions
from imunet.io.tables.cells import BLANKS, NUMBER
from imunet.io.tables.sheet import Sheet
from imunet.io.tables.stamps import match_stamp
from imunet.io.units import find_unit, letters

_NAMED = -1  # the rank of a column that the user has named
_PLAIN = {name: (sensor, name[1]) for sensor, names in AXES.items() for name in names}
_AHEAD = 1000  # ranks
_MOST_KINDS = 64


@dataclass
class Channel:
    """The columns of one sheet that hold one sensor: x, y and z, or a single one."""

    sheet: Sheet
    sensor: str
    indices: list[int]
    unit: str | None
    rank: int

    @property
    def names(self) -> list[str]:
        return [self.sheet.header[index] for index in self.indices]


class Selection(NamedTuple):
    """The channels to read, by role (`accel`, `gravity`, `gyro`, `mag`, `speed`, `position`), and all those seen."""

    chosen: dict[str, Channel]
    seen: list[Channel]

    def beside(self, sheet: Sheet, sensor: str) -> list[Channel]:
        """A sheet's channels of one kind, the best first."""
        return sorted((c for c in self.seen if c.sheet is sheet and c.sensor == sensor), key=lambda c: c.rank)


def select(sheets: list[Sheet], options: ReadOptions) -> Selection:
    """Choose among all that a log holds. Acceleration with gravity is preferred, and calibrated values to raw ones."""
    headers = [name for sheet in sheets for name in sheet.header]
    own = [sheet for sheet in sheets if not sheet.is_gps]
    for role, name in options.columns.items():
        if name != "" and not any(_named_index(sheet, name) is not None for sheet in sheets):
            raise InputError(f"--columns names {name!r} for {role}, but the columns are {_listed(headers)}")
    if own and not any(sheet.head for sheet in own):
        raise InputError("there are column names, but no samples")
    parts = [part for sheet in sheets if sheet.head for part in _split(sheet, options)]
    seen = [channel for sheet in parts for channel in (_gps_channels if sheet.is_gps else _channels)(sheet, options)]

    def best(*sensors: str) -> Channel | None:
        for sensor in sensors:
            found = sorted((c for c in seen if c.sensor == sensor), key=lambda c: c.rank)
            if len(found) > 1 and found[0].rank == found[1].rank and sensor in ("accel", "linear", "gyro"):
                raise InputError(
                    f"holds several logs ({found[0].sheet.name}, {found[1].sheet.name}); "
                    "put each in a file or folder of its own"
                )
            if found:
                return found[0]
        return None

    gravity = best("gravity")
    accel = best("accel", "linear", "uncal_accel") if gravity else best("accel", "uncal_accel", "linear")
    if accel is None:
        if not headers:
            raise InputError("no table of sensor values was found in it")
        if best("position") and not best("gyro") and not any(channel.sheet.is_gps for channel in seen):
            raise InputError(
                "it has positions but no accelerometer columns; give a GPS file with its motion log as --gps FILE, "
                "or name the columns with --columns"
            )
        raise InputError(
            f"no accelerometer columns (ax, ay, az) among {_listed(headers)}; "
            "name them with --columns, as in time=1,ax=2,ay=3,az=4,gx=5,gy=6,gz=7"
        )
    chosen = {
        "accel": accel,
        "gravity": None if letters(accel.sheet.name).startswith("total") else gravity,
        "gyro": best("gyro", "uncal_gyro"),
        "mag": best("mag", "uncal_mag"),
        "speed": best("speed"),
        "position": best("position"),
    }
    return Selection({role: channel for role, channel in chosen.items() if channel}, seen)


def choose_clock(clocks: list[Channel], preferred: str | None = None, has_fraction: bool = False) -> Channel | None:
    """The best time column that moves and is not coarse, or the one called `preferred`, so that files agree."""
    for clock in clocks:
        if clock.rank == _NAMED or letters(clock.names[0]) == preferred:
            return clock
    if has_fraction and clocks and clocks[0].unit == "s" and set(clocks[0].sheet.cells(clocks[0].indices[0])) != {"0"}:
        return clocks[0]  # whole seconds, with the rest in another column
    distinct = [
        len({cell for cell in clock.sheet.cells(clock.indices[0]) if NUMBER.match(cell) or match_stamp(cell)})
        for clock in clocks
    ]
    return next((c for c, count in zip(clocks, distinct, strict=True) if 4 * count > max(distinct)), None)


def _meanings(sheet: Sheet, options: ReadOptions) -> dict[int, Meaning]:
    """What each column holds. What the user has named replaces what the headers say."""
    found = {index: item for index, name in enumerate(sheet.header) if (item := meaning(name))}
    for role, name in options.columns.items():
        sensor, axis = _PLAIN.get(role, (role, ""))
        found = {
            index: item
            for index, item in found.items()
            if item.sensor != sensor or (name != "" and (item.axis != axis or item.rank == _NAMED))
        }
        if name != "" and (index := _named_index(sheet, name)) is not None:
            spelled = sheet.header[index].replace("[", "(").rpartition("(")[2] if sensor in QUANTITIES else ""
            own = meaning(sheet.header[index])
            unit = own.unit if own and QUANTITIES.get(own.sensor) == sensor else None
            if unit is None and spelled not in ("", sheet.header[index]):
                unit = find_unit(sensor, spelled)
            found[index] = Meaning(sensor, axis, unit, _NAMED)
    return found


def _named_index(sheet: Sheet, name: str | int) -> int | None:
    name = str(name).strip()
    for spell in (str, letters, lambda text: letters(text.replace("[", "(").partition("(")[0])):
        spellings = list(map(spell, sheet.header))
        if spell(name) and spell(name) in spellings:
            return spellings.index(spell(name))
    return int(name) - 1 if name.isdecimal() and 1 <= int(name) <= len(sheet.header) else None


def _split(sheet: Sheet, options: ReadOptions) -> list[Sheet]:
    """One device's rows, and one sheet for each sensor where a column says which sensor a row is from."""
    found = _meanings(sheet, options)
    columns = {item.sensor: index for index, item in reversed(found.items())}
    if "device" in columns and not sheet.is_gps and any(item.axis for item in found.values()):
        cells = sheet.cells(columns["device"])
        devices = sorted(name for name in set(cells) - {""} if cells.count(name) > 2)
        if options.sensor is not None:
            if options.sensor not in _distinct(sheet, columns["device"]):
                raise InputError(f"--sensor names {options.sensor!r}, but the file has {_listed(devices)}")
            sheet = replace(sheet, only=((columns["device"], options.sensor),))
        elif len(devices) > 1:
            raise InputError(f"several devices share the file ({_listed(devices)}); choose one with --sensor")
    if "kind" in columns and "bare" in columns:
        kinds = [kind for kind in _distinct(sheet, columns["kind"]) if sensor_in_name(kind)]
        if kinds:
            return [replace(sheet, name=kind, only=(*sheet.only, (columns["kind"], kind))) for kind in kinds]
    return [sheet]


def _distinct(sheet: Sheet, index: int) -> list[str]:
    values: dict[str, None] = {}
    for batch in sheet.read({index: pa.string()}, []):
        values |= dict.fromkeys(str(value).strip() for value in batch[index].unique().to_pylist()[:_MOST_KINDS])
    return list(values)[:_MOST_KINDS]


def _gps_channels(sheet: Sheet, options: ReadOptions) -> list[Channel]:
    """What a GPS file adds to a log. Its positions and speed come before the log's own."""
    named = {role: name for role, name in options.columns.items() if role in ("speed", "latitude", "longitude")}
    channels = _channels(sheet, ReadOptions(named))
    return [c for c in channels if c.sensor in ("time", "fraction")] + [
        replace(c, rank=c.rank - _AHEAD) for c in channels if c.sensor in ("position", "speed")
    ]


def _channels(sheet: Sheet, options: ReadOptions) -> list[Channel]:
    channels = []
    axes: dict[str, dict[str, list[tuple[int, Meaning]]]] = defaultdict(lambda: defaultdict(list))
    for index, item in _meanings(sheet, options).items():
        if item.sensor == "bare":
            item = _with_sensor(item, sheet.name)
        if item.axis:
            axes[item.sensor][item.axis].append((index, item))
        elif item.sensor in ("latitude", "longitude"):
            axes["position"][item.sensor].append((index, item))
        else:
            channels.append(Channel(sheet, item.sensor, [index], item.unit, item.rank))
    for sensor, columns in axes.items():
        wanted = ("latitude", "longitude") if sensor == "position" else tuple("xyz")
        is_needed = sensor in ("accel", "gyro") and not sheet.is_gps
        if missing := [axis for axis in wanted if axis not in columns]:
            is_yaw_alone = all(item.rank >= BY_MOTION for found in columns.values() for _, item in found)
            if is_needed and not is_yaw_alone:
                names = ", ".join(sensor[0] + axis for axis in missing)
                raise InputError(f"no column {names} among {_listed(sheet.header)}; name it with --columns")
            continue
        picks = [sorted(columns[axis], key=lambda pair: pair[1].rank) for axis in wanted]
        for (first, item), *others in picks if is_needed else ():
            if others and others[0][1].rank == item.rank:
                raise InputError(
                    f"both column {first + 1} ({sheet.header[first]!r}) and column {others[0][0] + 1} "
                    f"({sheet.header[others[0][0]]!r}) may be {sensor[0]}{item.axis}; choose with --columns"
                )
        indices, items = zip(*(pick[0] for pick in picks), strict=True)
        unit = next((item.unit for item in items if item.unit), None)
        if is_needed and len({item.unit for item in items} - {None}) > 1:
            raise InputError(f"the axes {_listed([sheet.header[index] for index in indices])} differ in unit")
        is_blank = all(cell in BLANKS for index in indices for cell in sheet.cells(index))
        rank = min(item.rank for item in items) + 2 * _AHEAD * is_blank
        channels.append(Channel(sheet, sensor, list(indices), unit, rank))
    return channels


def _with_sensor(item: Meaning, name: str) -> Meaning:
    """A bare x, y or z takes its sensor from the file's name, or else from its unit."""
    spelled = item.unit or ""
    by_unit = (sensor for sensor in ("accel", "gyro", "mag") if find_unit(sensor, spelled))
    sensor, rank = sensor_in_name(name) or (next(by_unit, "bare"), item.rank)
    unit = find_unit(QUANTITIES[sensor], spelled) if sensor in QUANTITIES else None
    return Meaning(sensor, item.axis, unit, rank)


def _listed(names: list[str], most: int = 12) -> str:
    shown = [repr(name[:40])[1:-1] for name in dict.fromkeys(names) if name]
    return ", ".join(shown[:most]) + (", ..." if len(shown) > most else "")
