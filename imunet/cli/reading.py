"""The options that say how to read a log, shared by the commands that read one."""

import argparse
import re

from imunet.errors import InputError
from imunet.io import ReadOptions
from imunet.io.trips.keys import column_names
from imunet.io.units import UNITS

_QUANTITIES = ("time", "accel", "gyro", "speed")


def add_by_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--by",
        type=column_names,
        metavar="COLUMN,...",
        help="split a table into logs by these columns, or none (default: those that name devices, vehicles or trips)",
    )


def add_read_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that `read_options` reads."""
    group = parser.add_argument_group(
        "reading", "For what a log does not say itself. A unit may start with a factor, as in 0.061deg/s."
    )
    group.add_argument(
        "--columns",
        action="append",
        default=[],
        metavar="NAME=COLUMN,...",
        help="the header or number of the column for time, ax ay az, gx gy gz, mx my mz, speed, latitude or "
        "longitude; nothing after = leaves it out",
    )
    for quantity in _QUANTITIES:
        group.add_argument(f"--{quantity}-unit", metavar="UNIT", help=", ".join(UNITS[quantity]))
    group.add_argument("--rate", type=float, metavar="HZ", help="samples a second, for a log with no time column")
    group.add_argument(
        "--negate", default="", metavar="NAME,...", help="what has the wrong sign: accel, gyro, ax ... gz, or none"
    )
    group.add_argument(
        "--sensor", metavar="NAME", help="the device to read, where several share a file, or a ROS bag's topic"
    )
    group.add_argument("--gps", metavar="FILE", help="a table or GPX file with the log's positions or speed")


def read_options(args: argparse.Namespace) -> ReadOptions:
    """The options given on the command line."""
    columns = {}
    for pair in (pair for text in args.columns for pair in re.split(r",(?=\s*\w+\s*=)", text)):
        name, equals, column = pair.partition("=")
        if not equals:
            raise InputError(f"--columns takes pairs such as time=stamp,ax=2, not {pair!r}")
        columns[name.strip().lower()] = column.strip()
    units = {f"{quantity}_unit": getattr(args, f"{quantity}_unit") for quantity in _QUANTITIES}
    return ReadOptions(columns, rate=args.rate, negate=args.negate.lower(), sensor=args.sensor, gps=args.gps, **units)
