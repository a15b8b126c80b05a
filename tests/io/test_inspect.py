"""`imunet inspect`, and the reading options that it shares with `recognize`."""

import json

import numpy as np
import pytest

from imunet.cli.main import main


def test_shows_columns_units_rate_gaps_and_mount(drive, save, capsys):
    time = (drive.time + 10 * (drive.time > 30)) * 1000
    path = save(drive.text("stamp,AccX,AccY,AccZ,GyrX,GyrY,GyrZ", time, drive.accel / 9.80665, np.degrees(drive.gyro)))
    assert main(["inspect", str(path)]) == 0
    shown = capsys.readouterr().out
    for fact in ("stamp [ms]", "AccX, AccY, AccZ [g] at 20 Hz", "[deg/s]", "30.0 to 40.0 s", "mount    flu", "yes"):
        assert fact in shown


def test_a_table_of_trips_is_counted_and_one_is_shown(drive, save, capsys):
    vans = np.where(drive.time < 30, "a", "b")
    path = save(drive.text("time,ax,ay,az,device_id", drive.time, drive.accel, vans))
    assert main(["inspect", str(path)]) == 0
    shown = capsys.readouterr().out
    for fact in ("drive-a", "2 trips, told apart by device_id", "29.95 s"):
        assert fact in shown


def test_options_and_a_log_that_cannot_be_recognised(drive, save, capsys):
    path = save(drive.text('"left, up",b,c', drive.accel * 2))
    options = ["--columns", "ax=left, up,ay=b", "--columns", "az=3", "--rate", "20", "--accel-unit", "0.5m/s2"]
    assert main(["inspect", str(path), "--json", *options]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert facts["sensors"]["accel"]["columns"] == ["left, up", "b", "c"]
    assert (facts["seconds"], facts["gaps"], facts["mount"]) == (69.95, [], None)
    assert facts["problem"].startswith("no gyroscope")


@pytest.mark.parametrize(
    ("options", "cause"), [([], "empty"), (["--columns", "ax"], "pairs"), (["--rate", "0"], "rate")]
)
def test_a_failure_is_one_line(save, capsys, options, cause):
    assert main(["inspect", str(save("")), *options]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
