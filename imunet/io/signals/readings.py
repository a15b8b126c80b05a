"""Each sensor's readings on a repaired clock, in the file's own units."""

import re
from dataclasses import dataclass
from datetime import datetime

import numpy as np

from imunet.errors import InputError
from imunet.io.options import ReadOptions
from imunet.io.signals import arrival, calendar, clock
from imunet.io.signals.columns import Channel, Selection, choose_clock
from imunet.io.signals.load import Loaded, load
from imunet.io.tables.sheet import Sheet
from imunet.io.units import UNITS, letters, unit_size

MOTION = ("accel", "gravity", "gyro")
_STATED_RATE = re.compile(r"(?:rate|frequency)\b[^\d\n]{0,12}(\d+(?:\.\d+)?) ?Hz", re.IGNORECASE)


@dataclass
class Readings:
    """N readings of one sensor. Readings from the same rows share one `time` array."""

    channel: Channel
    time: np.ndarray  # (N,) s, strictly increasing
    values: np.ndarray  # (N, C), finite but for speed
    zero: datetime | None = None  # when `time` reads 0, by the sheet's own calendar

    def keep(self, rows: np.ndarray) -> None:
        self.time, self.values = self.time[rows], self.values[rows]


class SheetReader:
    """Reads the sheets of one log. The accelerometer's goes first, and sets the clock for the others."""

    def __init__(self, selection: Selection, options: ReadOptions, notes: list[str]) -> None:
        self._selection, self._options, self._notes = selection, options, notes
        self._units: dict[str, tuple[str, float]] = {}  # by the time column's name
        self._origin: float | None = None  # s on the first sheet's clock, from which all times count
        self._zero: datetime | None = None  # when that clock reads 0
        self.time_source: dict[str, str] = {}
        self.start = np.inf  # of the first row, even if it is blank

    def read(self) -> dict[str, Readings]:
        """The readings by role. One that has no readings is left out."""
        readings: dict[str, Readings] = {}
        chosen = self._selection.chosen
        sheets = {id(channel.sheet): channel.sheet for channel in chosen.values()}
        for sheet in sheets.values():
            channels = {role: channel for role, channel in chosen.items() if channel.sheet is sheet}
            notes = list(sheet.notes)
            try:
                readings |= self._read_sheet(sheet, channels, notes)
            except InputError as error:
                if channels.keys() & MOTION or (sheet.is_gps and self._options.gps):
                    raise InputError(f"{sheet.name}: {error}" if len(sheets) > 1 else str(error)) from None
                notes = [f"Left out, since {error}."]
            self._notes += [f"{sheet.name}: {note}" if len(sheets) > 1 else note for note in notes]
        return readings

    def _read_sheet(self, sheet: Sheet, channels: dict[str, Channel], notes: list[str]) -> dict[str, Readings]:
        helpers = self._helpers(sheet, channels)
        loaded = load(sheet, channels | helpers, notes)
        values = loaded.values
        if "bias" in values:
            values[next(iter(channels))] -= np.nan_to_num(values.pop("bias"))
            notes.append("The bias that the phone estimated was taken off.")
        for role in ("accel", "gyro"):
            if role in values and not np.isfinite(values[role][:1000]).all(axis=1).any():
                _refuse_blank_axes(channels[role], values[role])
        time, zero = self._seconds(sheet, helpers, loaded, notes)
        if not (timed := np.isfinite(time)).all():
            if not timed.any():
                raise InputError("the time column has no values; pass --columns time= --rate HZ")
            notes.append(f"Left out {np.count_nonzero(~timed):,} rows that have no time.")
            time = time[timed]
            for role in values:
                values[role] = values[role][timed]
        present = {role: finite_rows(values[role]) for role in channels}
        shares = [present[role].mean() for role in channels if role in MOTION]
        # Rows that each hold one sensor may come in batches, so then each sensor's clock is repaired by itself.
        groups = [list(channels)] if min(shares, default=1) > 0.6 else [[role] for role in channels]
        readings = {}
        for group in groups:
            own_time = time
            if len(groups) > 1:
                own_time, values[group[0]] = time[present[group[0]]], values[group[0]][present[group[0]]]
            written = own_time
            own_time, rows = clock.repair(written, [values[role] for role in group[:2]], sheet.continuous, notes)
            # A clock that was set forward was wrong until then.
            set_by = 0.0 if rows is None else written[rows[-1]] - own_time[-1]
            own_zero = calendar.later(zero, set_by) if set_by > 60 else zero
            ordered = {role: values.pop(role) if rows is None else np.take(values.pop(role), rows, 0) for role in group}
            if group[0] in MOTION and not sheet.continuous:
                own_time = arrival.restamped(own_time, ordered.get("gyro", ordered[group[0]]), notes)
            for role in group:
                sensor = Readings(channels[role], own_time, ordered.pop(role), own_zero)
                if role in MOTION and len(own_time):
                    self.start = min(self.start, own_time[0])
                whole = finite_rows(sensor.values)
                if role != "speed" and not whole.all():
                    if role in MOTION and whole.any():
                        notes.append(f"Left out {np.count_nonzero(~whole):,} {role} readings that have a blank cell.")
                    sensor.keep(whole)
                if whole.any():
                    readings[role] = sensor
        return readings

    def _helpers(self, sheet: Sheet, channels: dict[str, Channel]) -> dict[str, Channel]:
        """The columns that give the time, and a bias that has yet to be taken off."""
        beside = self._selection.beside
        helpers = {}
        fractions = beside(sheet, "fraction")
        if time := choose_clock(beside(sheet, "time"), next(iter(self._units), None), bool(fractions)):
            helpers["time"] = time
            if time.unit == "s" and fractions:
                helpers["fraction"] = fractions[0]
        elif counter := choose_clock(beside(sheet, "counter")):
            helpers["counter"] = counter
        if [channel.sensor[:5] for channel in channels.values()] == ["uncal"] and (biases := beside(sheet, "bias")):
            helpers["bias"] = biases[0]
        return helpers

    def _seconds(
        self, sheet: Sheet, helpers: dict[str, Channel], loaded: Loaded, notes: list[str]
    ) -> tuple[np.ndarray, datetime | None]:
        """Each row's time in seconds, and the date at which that is 0."""
        values = loaded.values
        if "time" not in helpers:
            return self._counted_seconds(sheet, values, notes), None
        name = helpers["time"].names[0]
        stamps = values.pop("time")[:, 0]
        if "fraction" in values:
            stamps += values.pop("fraction")[:, 0] * 1e-9
        unit, size = self._time_unit(helpers["time"], stamps, loaded, notes)
        self._units.setdefault(letters(name), (unit, size))
        self.time_source = self.time_source or {"column": name, "unit": unit}
        if self._options.rate and not sheet.is_gps:
            notes.append(f"Time is from {name!r}, not from --rate; --columns time= would leave that column out.")
        timed = np.isfinite(stamps)
        known = stamps if timed.all() else stamps[timed]
        if len(known) == 0:
            return stamps, None
        period, level = loaded.period, np.median(known[:9]) * size
        zero = sheet.zero or (loaded.zero if loaded.in_seconds else calendar.numeric_zero(unit, level))
        is_own_clock = zero is not None or letters(name) != next(iter(self._units))
        others = [other for other in self._selection.beside(sheet, "time") if other is not helpers["time"]]
        zero = zero or calendar.zero_from_other_columns(helpers["time"], size, others)
        if size == 1 and not loaded.in_seconds and (decoded := clock.from_hhmmss(known)) is not None:
            notes.append("Time is written as HHMMSS.")
            known, period, zero = decoded, 86400.0, None
        known = clock.unwrapped(known, period)
        for pause_time, seconds in reversed(sheet.pauses):
            known[known >= pause_time] += seconds
        if sheet.pauses and "accel" in values:
            notes.append(f"Recording was paused {len(sheet.pauses)} times; each pause is a gap of its real length.")
        if self._origin is None:  # taken off before scaling, so that nanoseconds since 1970 keep their precision
            self._origin, self._zero = float(np.median(known[:9])) * size if known[0] * size > 1e6 else 0.0, zero
        origin = self._origin
        if zero and self._zero and is_own_clock:
            origin -= calendar.seconds_between(self._zero, zero)
        known -= origin / size
        known *= size
        stamps[timed] = known
        return stamps, calendar.later(zero, origin)

    def _time_unit(self, channel: Channel, stamps: np.ndarray, loaded: Loaded, notes: list[str]) -> tuple[str, float]:
        if loaded.in_seconds:
            return "clock time", 1.0
        if not loaded.values.keys() & MOTION:
            if channel.unit in UNITS["time"]:
                return channel.unit, unit_size("time", channel.unit)
            return clock.find_slow_time_unit(stamps, next(iter(self._units.values()), ("s", 1.0)))
        if self._options.time_unit:
            return self._options.time_unit, unit_size("time", self._options.time_unit)
        if known := self._units.get(letters(channel.names[0])):
            return known
        motion = loaded.values.get("gyro", next(iter(loaded.values.values())))
        unit, size = clock.find_time_unit(stamps, channel.unit, motion)
        if unit != (channel.unit or "s") and channel.unit != "tick":
            claim = f", although the header says {channel.unit}" if channel.unit else ""
            notes.append(f"Time is in {unit}, going by its steps{claim}.")
        return unit, size

    def _counted_seconds(self, sheet: Sheet, values: dict[str, np.ndarray], notes: list[str]) -> np.ndarray:
        """Time from the rate. A counter, where there is one, shows lost samples."""
        if sheet.is_gps:
            raise InputError("it has no time column")
        self._origin = self._origin or 0.0
        stated = _STATED_RATE.search(sheet.preamble)
        rate = self._options.rate or (float(stated[1]) if stated else 0)
        if not rate:
            raise InputError(
                "no time column; give the rate with --rate HZ, or name the column with --columns time=NAME"
            )
        self.time_source = self.time_source or {"column": "", "unit": f"samples at {rate:g} Hz"}
        notes.append(f"There is no time column, so the rate is taken to be {rate:g} Hz.")
        if "counter" in values:
            counts = clock.unwrapped(values.pop("counter")[:, 0])
            if len(counts) > 1 and (step := np.median(clock.sampled(np.diff(counts)))) > 0:
                return counts / (step * rate)
        return np.arange(len(next(iter(values.values())))) / rate


def finite_rows(values: np.ndarray) -> np.ndarray:
    """Which rows of (N, C) are whole."""
    finite = np.isfinite(values)
    if finite.all():
        return np.ones(len(values), bool)
    return np.logical_and.reduce(list(finite.T))


def _refuse_blank_axes(channel: Channel, values: np.ndarray) -> None:
    blank = [name for name, column in zip(channel.names, values.T, strict=True) if not np.isfinite(column).any()]
    if blank and (len(blank) < 3 or channel.sensor != "gyro"):
        raise InputError(f"column {', '.join(map(repr, blank))} has no values")
