"""Spellings of time, and clocks that misbehave."""

from datetime import datetime, timedelta

import numpy as np
import pytest

from imunet.errors import InputError
from imunet.io import ReadOptions, read_log, require_motion

HEADER = "{},ax,ay,az,gx,gy,gz"
NUMERIC = {
    "ms": ("time", lambda t: np.rint(t * 1e3).astype(int)),
    "ms with thousands marked": ("time", lambda t: [f'"{value * 1e3:,.0f}"' for value in t]),
    "ms under a header that says s": ("Time (s)", lambda t: t * 1e3),
    "s under a header that says ms": ("time_ms", lambda t: t),
    "minutes": ("Time [min]", lambda t: [f"{value / 60:.10f}" for value in t]),
    "us": ("micros", lambda t: np.rint(t * 1e6).astype(int) + 123),
    "us that overflow": ("t", lambda t: (np.rint(t * 1e6).astype(int) - 10**7) % 2**32),
    "ms that overflow": ("t", lambda t: np.rint(t * 1e3).astype(int) % 2**16),
    "epoch s": ("timestamp", lambda t: t + 1.7e9),
    "epoch ms": ("timestamp", lambda t: np.rint(t * 1e3).astype(int) + 17 * 10**11),
    "epoch ns": ("timestamp", lambda t: np.rint(t * 1e9).astype(int) + 17 * 10**17),
    "ns since boot that look like epoch ms": ("timestamp", lambda t: np.rint(t * 1e9).astype(int) + 17 * 10**11),
    "dotnet ticks": ("time", lambda t: np.rint(t * 1e7).astype(int) + 638 * 10**15),
    "spreadsheet days": ("time", lambda t: [f"{45000 + value / 86400:.11f}" for value in t]),
    "negative start": ("time", lambda t: t - 3),
    "minutes and seconds past the hour": ("time", lambda t: [f"{(59 + s // 60) % 60:02.0f}:{s % 60:06.3f}" for s in t]),
}


@pytest.mark.parametrize("spelling", NUMERIC)
def test_numeric_time(drive, save, spelling):
    name, spell = NUMERIC[spelling]
    path = save(drive.text(HEADER.format(name), spell(drive.time), drive.accel, drive.gyro))
    drive.check(read_log(path), seconds=2e-5)


@pytest.mark.parametrize(
    "pattern",
    [
        "%H:%M:%S.%f",
        "%H:%M:%S:%f",
        "%H%M%S.%f",
        "%I:%M:%S.%f %p",
        "%Y-%m-%dT%H:%M:%S.%fZ",
        "%Y-%m-%d %H:%M:%S.%f+05:30",
        "%Y%m%d_%H%M%S.%f",
        "%d/%m/%Y %H:%M:%S.%f",
        "%m/%d/%y %I:%M:%S.%f %p",
        '"%d.%m.%Y %H:%M:%S,%f"',
        "%d-%b-%Y %H:%M:%S.%f",
        '"%a, %d %B %Y %H:%M:%S.%f"',
        "%Y-%m-%d_%H-%M-%S_%f",
    ],
)
@pytest.mark.parametrize("evening", [(2023, 12, 31), (2024, 2, 1)])
def test_clock_text_past_midnight(drive, save, pattern, evening):
    start = datetime(*evening, 23, 59, 31)
    stamps = [(start + timedelta(seconds=value)).strftime(pattern) for value in drive.time]
    drive.check(read_log(save(drive.text(HEADER.format("time"), stamps, drive.accel, drive.gyro))))


def test_fractions_without_padding(drive, save):
    times = [datetime(2023, 2, 20, 9, 59, 50) + timedelta(seconds=value) for value in drive.time]
    counts = [f"{t.day}-{t.month}-{t.year}_{t.hour}:{t.minute}:{t.second}:{t.microsecond}" for t in times]
    for stamps in (counts, [str(t).rstrip("0") if t.microsecond else str(t) for t in times]):
        drive.check(read_log(save(drive.text(HEADER.format("time"), stamps, drive.accel, drive.gyro))))


def test_a_change_of_time_zone_is_no_gap(drive, save):
    start = datetime(2024, 3, 31, 1, 59, 30)
    stamps = [
        f"{start + timedelta(seconds=value, hours=int(value >= 30))}+0{1 + int(value >= 30)}:00" for value in drive.time
    ]
    drive.check(read_log(save(drive.text(HEADER.format("time"), stamps, drive.accel, drive.gyro))))


def test_a_counter_is_not_taken_for_time(drive):
    log = drive.columns(time=np.arange(len(drive.time)))
    with pytest.raises(InputError, match=r"--time-unit.*--rate"):
        read_log(log)
    drive.check(read_log(log, ReadOptions({"time": ""}, rate=20)))
    drive.check(read_log(log, ReadOptions(time_unit="50ms")))


def reordered(drive, rows):
    return {name: column[rows] for name, column in drive.columns().items()}


ORDERS = {
    "reversed": lambda rows: rows[::-1],
    "shuffled": lambda rows: np.random.default_rng(0).permutation(rows),
    "neighbours swapped": lambda rows: rows ^ 1,
    "a late packet": lambda rows: np.r_[rows[:100], rows[130:200], rows[100:130], rows[200:]],
    "halves swapped": lambda rows: np.roll(rows, 700),
    "rows twice": lambda rows: np.repeat(rows, 2),
    "a packet sent again": lambda rows: np.r_[rows[:300], rows[200:]],
    "the whole log twice": lambda rows: np.r_[rows, rows],
}


@pytest.mark.parametrize("order", ORDERS)
def test_rows_in_any_order(drive, order):
    recording = read_log(reordered(drive, ORDERS[order](np.arange(len(drive.time)))))
    drive.check(recording)
    assert recording.notes


@pytest.mark.parametrize("step", [-0.3, -12.345, -20, -3600, 1.7e9])
def test_a_clock_that_is_set_keeps_the_order_of_the_file(drive, step):
    recording = read_log(drive.columns(time=drive.time + 5000 + step * (drive.time >= 40)))
    drive.check(recording, seconds=1.0 if step > 0 else 1e-3)
    assert "The clock was set" in recording.notes[0]


def test_a_restart_leaves_a_gap(drive):
    recording = read_log(drive.columns(time=drive.time % 40))
    drive.check(recording, seconds=1.0)
    assert np.flatnonzero(np.diff(recording.time) > 0.5).tolist() == [799]


@pytest.mark.parametrize("row", [0, 500, 1399])
@pytest.mark.parametrize("wild", [0, -328883, 4e9, 1e18, np.nan])
def test_a_wild_stamp_costs_one_sample(drive, row, wild):
    time = drive.time + 1.7e9
    time[row] = wild
    drive.check(read_log(drive.columns(time=time)), np.arange(len(time)) != row)


def test_gaps_and_jitter_are_kept(make_drive):
    drive = make_drive(rate=8)
    drive.time += np.random.default_rng(0).uniform(0, 0.06, len(drive.time)) + 7200 * (drive.time > 30)
    recording = read_log(drive.columns())
    drive.check(require_motion(recording), seconds=1e-9)
    assert recording.notes == []


@pytest.mark.parametrize("tick", [0.2, 1.0])
def test_a_coarse_clock_is_spread(drive, tick):
    rows = slice(7, -3)
    log = reordered(drive, rows)
    log["time"] = np.floor(log["time"] / tick + 1e-6) * tick + 1.7e9
    drive.check(read_log(log), rows, seconds=0.01)


def test_stamps_that_a_spreadsheet_rounded_are_refused(drive):
    for time in (np.full(len(drive.time), 1.40364e18), drive.time // 60 * 60 + 1.7e9):
        with pytest.raises(InputError, match="too coarse; pass --columns time= --rate"):
            read_log(drive.columns(time=time))


def test_the_span_is_limited(drive):
    with pytest.raises(InputError, match="spans 30 days, over the limit of 7"):
        read_log(drive.columns(time=drive.time + 30 * 86400 * (drive.time > 30)))


def test_a_slow_sensor_in_fast_rows_is_too_slow(drive):
    held = drive.gyro[np.arange(len(drive.time)) // 10 * 10]
    with pytest.raises(InputError, match="2 Hz, is too low"):
        require_motion(read_log(drive.columns(gyro=held)))


def test_stuck_sensors_are_a_gap(drive):
    stuck = (drive.time > 20) & (drive.time < 30)
    drive.accel[stuck], drive.gyro[stuck] = drive.accel[400], drive.gyro[400]
    drive.check(read_log(drive.columns()), ~stuck)


def test_a_gyroscope_that_drops_out_is_a_gap(drive):
    lost = (drive.time > 20) & (drive.time < 30)
    drive.check(read_log(drive.columns(gyro=np.where(lost[:, None], np.nan, drive.gyro))), ~lost)


def test_time_counts_from_the_top_of_the_log_when_a_sensor_starts_late(drive):
    recording = read_log(drive.columns(gyro=np.where(drive.time[:, None] < 10, np.nan, drive.gyro)))
    np.testing.assert_allclose(recording.time, np.r_[0, drive.time[200:]])
    np.testing.assert_allclose(recording.gyro[1:], drive.gyro[200:], atol=1e-6)


def test_a_gap_of_forty_seconds_is_no_change_of_minute(drive):
    drive.time += 40 * (drive.time >= 60)
    drive.check(read_log(drive.columns()))


def test_stamps_that_differ_by_rounding_error_are_repeats(drive):
    log = reordered(drive, np.repeat(np.arange(len(drive.time)), 2))
    log["time"] -= 30
    log["time"][1::2] += 1e-14
    drive.check(read_log(log))
