"""What a user can say about a log that the log does not say itself."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from imunet.errors import InputError
from imunet.io.units import unit_size

AXES = {"accel": ("ax", "ay", "az"), "gyro": ("gx", "gy", "gz"), "mag": ("mx", "my", "mz")}
PLAIN_COLUMNS = ("time", *AXES["accel"], *AXES["gyro"], *AXES["mag"], "speed", "latitude", "longitude")
NEGATABLE = ("none", "accel", "gyro", *AXES["accel"], *AXES["gyro"])


@dataclass(frozen=True)
class ReadOptions:
    """A field that is given is believed. One left at its default is worked out from the log.

    Attributes:
        columns: The log's column for each plain name (`time`, `ax`, ..., `speed`, `latitude`, `longitude`),
            by its header or its number from 1. An empty string leaves the quantity out.
        time_unit, accel_unit, gyro_unit, speed_unit: Such as `ms`, `g`, `deg/s` and `km/h`.
            Raw counts take a factor, as in `0.061deg/s`.
        rate: Samples a second, for a log with no usable time column.
        negate: The sensors (`accel`, `gyro`) or columns (`ay`, `gz`) whose sign is reversed in the file, or `none`.
        sensor: The device to read, where several share a file, or the topics of a ROS bag, with commas between.
        gps: A file with positions or speed for the log, in place of any that lies beside it.
    """

    columns: Mapping[str, str | int] = field(default_factory=dict)
    time_unit: str | None = None
    accel_unit: str | None = None
    gyro_unit: str | None = None
    speed_unit: str | None = None
    rate: float | None = None
    negate: Sequence[str] = ()
    sensor: str | None = None
    gps: str | None = None

    def __post_init__(self) -> None:
        if self.gps is not None:
            object.__setattr__(self, "gps", os.fspath(self.gps))
        if isinstance(self.negate, str):
            object.__setattr__(self, "negate", tuple(self.negate.replace(",", " ").split()))
        for option, given, known in (("columns", self.columns, PLAIN_COLUMNS), ("negate", self.negate, NEGATABLE)):
            if unknown := [name for name in given if name not in known]:
                raise InputError(f"--{option} takes {', '.join(known)}, not {unknown[0]!r}")
        for quantity in ("time", "accel", "gyro", "speed"):
            if unit := getattr(self, f"{quantity}_unit"):
                unit_size(quantity, unit)
        if self.rate is not None and not 0 < self.rate <= 1e5:
            raise InputError(f"--rate is in samples a second, above 0 and up to 100,000, not {self.rate:g}")
