"""The date and time of a log's first sample."""

from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pyarrow as pa
import pytest

from imunet.io import read_log

LOCAL = datetime(2024, 3, 14, 15, 9, 26, 500000)
UNIX = LOCAL.replace(tzinfo=UTC)
INDIA = LOCAL.replace(tzinfo=timezone(timedelta(hours=5.5)))


def spelled(pattern, start=LOCAL):
    return lambda time: [(start + timedelta(seconds=value)).strftime(pattern) for value in time]


def nanos(time):
    return np.rint((time + UNIX.timestamp()) * 1e3).astype(int) * 10**6


CLOCKS = {
    "from zero": ({"time": lambda time: time}, None),
    "ns since boot that look like ms since 1970": ({"time": lambda time: time * 1e9 + 17e11}, None),
    "time of day": ({"time": spelled("%H:%M:%S.%f")}, None),
    "either of two days": ({"time": spelled("01/02/2024 %H:%M:%S.%f")}, None),
    "never set": ({"time": spelled("1970-01-01 %H:%M:%S.%f")}, None),
    "unix s": ({"time": lambda time: time + UNIX.timestamp()}, UNIX),
    "unix ns": ({"time": nanos}, UNIX),
    "spreadsheet": ({"time": lambda time: 45365 + (time + 54566.5) / 86400}, LOCAL),
    "no zone": ({"time": spelled("%Y-%m-%d %H:%M:%S.%f")}, LOCAL),
    "day first": ({"time": spelled("%d/%m/%Y %H:%M:%S.%f")}, LOCAL),
    "month first": ({"time": spelled("%m/%d/%Y %I:%M:%S.%f %p")}, LOCAL),
    "settled by midnight": (
        {"time": spelled("%m/%d/%Y %H:%M:%S.%f", datetime(2024, 2, 1, 23, 59, 30))},
        datetime(2024, 2, 1, 23, 59, 30),
    ),
    "zulu": ({"time": spelled("%Y-%m-%dT%H:%M:%S.%fZ")}, UNIX),
    "offset": ({"time": spelled("%Y-%m-%dT%H:%M:%S.%f+05:30")}, INDIA),
    "rostopic": ({"time": spelled("%Y/%m/%d/%H:%M:%S.%f")}, LOCAL),
    "dashes": ({"time": spelled("%Y-%m-%d-%H-%M-%S-%f")}, LOCAL),
    "java": ({"time": spelled("%a %b %d %H:%M:%S.%f GMT+05:30 %Y")}, INDIA),
    "javascript": ({"time": spelled("%a %b %d %Y %H:%M:%S.%f GMT+0530 (India Standard Time)")}, INDIA),
    "unix beside elapsed": ({"time": nanos, "seconds_elapsed": lambda time: time + 0.25}, UNIX),
    "boot beside elapsed": ({"time": lambda time: time * 1e9 + 17e11, "seconds_elapsed": lambda time: time}, None),
    "date beside time": ({"date": spelled("%d.%m.%Y"), "time": spelled("%H:%M:%S.%f")}, LOCAL),
}


@pytest.mark.parametrize("clock", CLOCKS)
def test_start(drive, clock):
    columns, expected = CLOCKS[clock]
    recording = read_log(drive.columns(**{name: spell(drive.time) for name, spell in columns.items()}))
    drive.check(recording)
    if expected is None:
        assert recording.start is None
    else:
        assert recording.start.utcoffset() == expected.utcoffset()
        assert abs(recording.start - expected) < timedelta(milliseconds=1)


@pytest.mark.parametrize(("zone", "expected"), [(None, LOCAL), ("UTC", UNIX)])
def test_start_of_a_date_type(drive, zone, expected):
    table = pa.table(drive.columns(time=pa.array(nanos(drive.time), pa.timestamp("ns", zone))))
    assert read_log(table).start == expected
