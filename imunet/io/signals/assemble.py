"""A log's sheets to a Recording: read the readings, bring them to SI units, and put them on one clock."""

from contextlib import suppress
from typing import Any

import numpy as np

from imunet.errors import InputError
from imunet.io.limits import MAX_SPAN_SECONDS
from imunet.io.names import EARTH_AXES, logger_of
from imunet.io.options import AXES, ReadOptions
from imunet.io.recording import Recording
from imunet.io.signals import calendar, gps, physics, signs
from imunet.io.signals.axes import gyro_order
from imunet.io.signals.clock import usual_step
from imunet.io.signals.columns import select
from imunet.io.signals.driving import DrivingSeconds
from imunet.io.signals.dropping import cut_hidden_pauses, drop_false_readings
from imunet.io.signals.merge import join, resample, update_rate
from imunet.io.signals.physics import Scale
from imunet.io.signals.readings import Readings, SheetReader
from imunet.io.tables.layouts import LogSheets
from imunet.io.tables.sheet import Sheet
from imunet.io.units import letters, unit_size
from imunet.vocabulary import GRAVITY, MAX_STEP_SECONDS, check_mount

_TITLES = {
    "accel": "Acceleration",
    "gravity": "Gravity",
    "gyro": "The gyroscope",
    "speed": "Speed",
    "mag": "The magnetometer",
}
_LONGEST_SPEED_STEP = 3.0


def assemble(name: str, layout: LogSheets, options: ReadOptions) -> Recording:
    """Read and check one log."""
    with np.errstate(all="ignore"):  # blank and absurd cells are found by their results
        return _Assembly(layout, options).recording(name)


def _with_opening_gap(recording: Recording) -> Recording:
    """Repeat the first sample at time 0. Alone before a gap, it marks the start and decides nothing."""
    recording.notes.append(f"The first {recording.time[0]:.2f} s have no whole sample, and are a gap.")
    recording.time = np.r_[0.0, recording.time]
    for field in ("accel", "gyro", "mag", "speed"):
        if (values := getattr(recording, field)) is not None:
            setattr(recording, field, np.concatenate([values[:1], values]))
    return recording


def _declared_mount(sheet: Sheet) -> str | None:
    """What a `mount` column says. One that names a place, or several mounts, says nothing."""
    columns = (index for index, name in enumerate(sheet.header) if letters(name) == "mount")
    with suppress(InputError, ValueError):
        (mount,) = {check_mount(cell) for index in columns for cell in sheet.cells(index) if cell}
        return None if mount == "auto" else mount
    return None


class _Assembly:
    def __init__(self, layout: LogSheets, options: ReadOptions) -> None:
        self.layout, self.options = layout, options
        self.notes = list(layout.notes)
        self.reader = SheetReader(select(layout.sheets, options), options, self.notes)
        self.readings = self.reader.read()
        if "accel" not in self.readings:
            raise InputError("no row has a time and all three axes of the accelerometer")
        channel = self.readings["accel"].channel
        self.is_plain = list(map(letters, channel.names)) == list(AXES["accel"])
        self.logger = layout.logger or logger_of(channel.sheet.header)
        is_known = self.logger or channel.sheet.format in ("WitMotion binary", "GnssLogger")
        self.left_right = "option" if options.negate else "logger" if is_known else "unverified"
        self.sensors = {role: self._describe(role, sensor) for role, sensor in self.readings.items()}

    def recording(self, name: str) -> Recording:
        accel, gyro = self.readings["accel"], self.readings.get("gyro")
        has_gravity, is_counts = self._convert_accel()
        self._apply_known_signs()
        driving = None
        if gyro:
            join(accel, gyro, self.notes)
            driving = self._convert_gyro(gyro, has_gravity, is_counts)
        if drop_false_readings(self.readings, has_gravity, self.notes) and gyro and driving:
            driving = DrivingSeconds(accel.time, accel.values, gyro.values)
        self._align_gps(driving)
        positions = self._positions()
        is_cut = positions is not None and cut_hidden_pauses(
            self.readings, positions, self.logger == "phyphox", self.notes
        )
        if is_cut and gyro and driving:
            driving = DrivingSeconds(accel.time, accel.values, gyro.values)
        # Labels count from the top of the log, so a long start with no whole sample stays in it, as a gap.
        is_late = accel.time[0] - self.reader.start > MAX_STEP_SECONDS
        start = self.reader.start if is_late else accel.time[0]
        if (span := accel.time[-1] - start) > MAX_SPAN_SECONDS:
            raise InputError(
                f"it spans {span / 86400:.3g} days, over the limit of {MAX_SPAN_SECONDS / 86400:g}; "
                "split it, or pass --time-unit if time is in another unit"
            )
        speed = self._raw_speed()
        if gyro and driving:
            self._check_gyro_range(gyro, driving, speed, positions)
        speed = self._convert_speed(speed, driving, positions)
        if driving:
            self._check_signs(driving, speed, positions)
        if positions is not None:
            positions[:, 0] -= start
        is_earth = EARTH_AXES.search(" ".join(accel.channel.names)) or (
            gyro and gyro.channel.sheet is not accel.channel.sheet and EARTH_AXES.search(accel.channel.sheet.name)
        )
        mag = self._mag()
        zero = next((sensor.zero for sensor in self.readings.values() if sensor.zero), None)
        time = accel.time
        time -= start
        recording = Recording(
            name,
            time,
            accel.values,
            gyro.values if gyro else None,
            mag,
            speed,
            positions,
            has_gravity,
            _declared_mount(accel.channel.sheet) or ("earth" if is_earth else None),
            {
                "format": self._format(),
                "time": self.reader.time_source,
                "sensors": self.sensors,
                "left_right": self.left_right,
            },
            list(dict.fromkeys(self.notes)),
            calendar.in_zone(calendar.plausible(calendar.later(zero, start)), self.layout.zone),
        )
        return _with_opening_gap(recording) if is_late else recording

    def _format(self) -> str:
        sheet = self.readings["accel"].channel.sheet
        if self.logger or sheet.format != "table":
            return self.logger or sheet.format
        return "plain log" if self.is_plain else "table"

    def _describe(self, role: str, sensor: Readings) -> dict[str, Any]:
        row_rate = 1 / usual_step(sensor.time)
        rate = update_rate(sensor) if role in ("accel", "gyro") else row_rate
        if rate < 0.9 * row_rate:
            self.notes.append(
                f"{_TITLES[role]} holds each value: it changes at {rate:.3g} Hz in {row_rate:.3g} Hz rows."
            )
        return {
            "table": sensor.channel.sheet.name,
            "columns": sensor.channel.names,
            "unit": "degrees" if role == "position" else sensor.channel.unit,
            "rate_hz": round(rate, 3) if np.isfinite(rate) else None,
        }

    def _given(self, quantity: str) -> Scale | None:
        unit = getattr(self.options, f"{quantity}_unit")
        return Scale(unit, unit_size(quantity, unit)) if unit else None

    def _scale(self, role: str, values: np.ndarray, scale: Scale) -> None:
        if scale.size != 1:
            values *= np.float32(scale.size)
        self.sensors[role]["unit"] = scale.unit
        declared = self.readings[role].channel.unit
        if scale.why and scale.unit != declared:
            claim = f", not the {declared} of its header" if declared else ""
            self.notes.append(f"{_TITLES[role]} is in units of {scale.unit}{claim}: {scale.why}.")

    def _convert_accel(self) -> tuple[bool, bool]:
        """Bring acceleration to m/s², with gravity if the log has it. Says if it has, and if it gave raw counts."""
        accel, gravity = self.readings["accel"], self.readings.get("gravity")
        declared, given = accel.channel.unit, self._given("accel")
        level, spread = physics.gravity_level(accel.time, accel.values)
        is_linear = accel.channel.sensor == "linear" and (declared is not None or self.logger == "Sensor Logger")
        if gravity:
            gravity_level, gravity_spread = physics.gravity_level(gravity.time, gravity.values)
            own = physics.accel_scale(gravity_level, gravity_spread, gravity.channel.unit, False)
            size = given.size if given else physics.known_scale("accel", declared).size if declared else own.size
            if level * size < 0.5 * gravity_level * own.size and (is_linear or spread > 0.2 or level * size < 0.5):
                self._scale("gravity", gravity.values, own)
                self._scale("accel", accel.values, given or Scale(declared or own.unit, size))
                join(accel, gravity, [])
                accel.values += gravity.values
                self.notes.append("Gravity was recorded apart, and was added back.")
                return True, False
            del self.sensors["gravity"]
        scale = given or physics.accel_scale(level, spread, declared, is_linear)
        self._scale("accel", accel.values, scale)
        has_gravity = level * scale.size > 0.4 * GRAVITY
        if not has_gravity:
            self.notes.append("Acceleration has no gravity in it.")
        return has_gravity, scale.size < 0.005 or (scale.size < 0.2 and scale.unit[0].isdigit())

    def _convert_gyro(self, gyro: Readings, has_gravity: bool, is_counts: bool) -> DrivingSeconds | None:
        """Bring the gyroscope to rad/s. Gives what the drive shows, if it has the gravity that this needs."""
        accel = self.readings["accel"].values
        declared = gyro.channel.unit or (
            "rad/s" if self.logger in ("Sensor Logger", "Physics Toolbox", "phyphox") else None
        )
        if not has_gravity:  # a car turns about one axis, which stands in for up
            some = np.clip(gyro.values[:: 1 + len(accel) // 20_000].astype(np.float64), -100, 100)
            accel = accel + np.float32(GRAVITY * np.linalg.eigh(some.T @ some)[1][:, -1])
        driving = DrivingSeconds(gyro.time, accel, gyro.values)
        is_named = self.options.columns.keys() & set(AXES["gyro"])
        if has_gravity and not is_named and (order := gyro_order(driving)):
            gyro.values = gyro.values[:, order].copy()
            names = self.sensors["gyro"]["columns"] = [gyro.channel.names[index] for index in order]
            self.notes.append(f"The gyroscope's axes are in another order, going by the turns: {', '.join(names)}.")
            driving = DrivingSeconds(gyro.time, accel, gyro.values)
        is_counts = is_counts and bool((gyro.values[:1000] % 1 == 0).all())
        scale = self._given("gyro") or physics.gyro_scale(driving, declared, is_counts)
        self._scale("gyro", gyro.values, scale)
        driving.yaw *= scale.size
        if has_gravity:
            return driving
        cornering = driving.cornering()
        is_stated = self.options.accel_unit or self.readings["accel"].channel.unit
        if not is_stated and cornering.correlation > 0.7 and cornering.size < 1.5 and np.nanmax(abs(driving.yaw)) > 0.2:
            raise InputError("acceleration has no gravity and is too small for m/s² in the turns; pass --accel-unit")
        return None

    def _apply_known_signs(self) -> None:
        negate = self.options.negate
        if not negate and (self.layout.platform == "ios" or self.logger == "iOS SensorLog"):
            negate = ["accel"]
            self.notes.append("Acceleration was negated, since iOS gives it the opposite sign.")
        for role in self.readings.keys() & {"accel", "gyro"}:
            for index, name in enumerate(AXES[role]):
                if role in negate or name in negate:
                    self.readings[role].values[:, index] *= -1

    def _check_gyro_range(
        self, gyro: Readings, driving: DrivingSeconds, speed: np.ndarray | None, positions: np.ndarray | None
    ) -> None:
        unit = None if speed is None else self.options.speed_unit or self._expected_speed_unit()
        speed = speed * unit_size("speed", unit) if speed is not None and unit else None
        factor = 1 if self.options.gyro_unit else physics.gyro_range_factor(driving, speed, positions)
        if factor != 1:
            unit = f"{factor:g}{self.sensors['gyro']['unit']}"
            self._scale("gyro", gyro.values, Scale(unit, factor, "its range is set wrongly, going by the turns"))
            driving.yaw *= factor

    def _check_signs(self, driving: DrivingSeconds, speed: np.ndarray | None, positions: np.ndarray | None) -> None:
        if self.options.negate:
            return
        wrong = signs.reversed_sensors(driving, speed, positions)
        if wrong is None and self.layout.platform == "unknown":
            raise InputError(
                "without Sensor Logger's Metadata.csv the accelerometer's sign is unknown; "
                "pass --negate accel for an iPhone, or --negate none for Android"
            )
        if wrong is not None:
            self.left_right = "positions"
        for role in sorted(wrong or ()):
            self.readings[role].values *= -1
            self.notes.append(f"{_TITLES[role]} was negated, so that the turns agree with the positions.")

    def _align_gps(self, driving: DrivingSeconds | None) -> None:
        given = any(sensor.channel.sheet.is_gps for sensor in self.readings.values())
        gps.align(self.readings, driving, self.logger is not None and not given, self.notes)
        self.sensors = {role: facts for role, facts in self.sensors.items() if role in self.readings}

    def _positions(self) -> np.ndarray | None:
        if sensor := self.readings.get("position"):
            time, found = self.readings["accel"].time, gps.fixes(sensor)
            if found is not None and (near := (found[:, 0] > time[0] - 2) & (found[:, 0] < time[-1] + 2)).any():
                return found[near]
            del self.sensors["position"]
            self.notes.append(f"Left out {', '.join(sensor.channel.names)}: they hold no position during the log.")
        return None

    def _raw_speed(self) -> np.ndarray | None:
        sensor, time = self.readings.get("speed"), self.readings["accel"].time
        if sensor is None:
            return None
        values = sensor.values[:, 0]
        values[(values < -0.5) | (values > 1000)] = np.nan  # loggers write -1 for no reading
        np.maximum(values, 0, out=values)
        if sensor.time is not time and not np.isnan(values).all():
            sensor.keep(~np.isnan(values))
        speed = resample(sensor, time, _LONGEST_SPEED_STEP)[:, 0]
        if np.isnan(speed).all():
            if not np.isnan(values).all():
                self.notes.append("Speed was left out, since it has no run of readings during the log.")
            del self.sensors["speed"]
            return None
        return speed

    def _expected_speed_unit(self) -> str | None:
        is_si = self.is_plain or self.logger in ("Sensor Logger", "phyphox")
        return self.readings["speed"].channel.unit or ("m/s" if is_si else None)

    def _convert_speed(
        self, speed: np.ndarray | None, driving: DrivingSeconds | None, positions: np.ndarray | None
    ) -> np.ndarray | None:
        if speed is None:
            return None
        if driving and (frozen := physics.frozen_speed(driving, driving.sample_time, speed)):
            self.notes.append("Speed was left out where it kept one value although the car's motion changed.")
            for rows in frozen:
                speed[rows] = np.nan
            if np.isnan(speed).all():
                del self.sensors["speed"]
                return None
        if scale := self._given("speed") or physics.speed_scale(driving, speed, positions, self._expected_speed_unit()):
            self._scale("speed", speed, scale)
            return speed
        self.notes.append("Speed was left out, since the motion bears out no unit for it; --speed-unit sets one.")
        del self.sensors["speed"]
        return None

    def _mag(self) -> np.ndarray | None:
        if sensor := self.readings.get("mag"):
            self._scale("mag", sensor.values, physics.mag_scale(sensor.values, sensor.channel.unit))
            return resample(sensor, self.readings["accel"].time)
        return None
