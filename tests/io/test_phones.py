"""What phones and their owners do to a log."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from imunet.errors import InputError
from imunet.io import ReadOptions, read_log, require_motion, write_log
from imunet.simulate import SCENARIOS, Scenario, simulate_drive

G = 9.80665


def on_arrival(time, seconds, apart=3e-4):
    batch = np.floor(time / seconds + 1e-9)
    return (batch + 1) * seconds + (np.arange(len(time)) - np.searchsorted(batch, batch)) * apart


@pytest.mark.parametrize(("seconds", "apart"), [(0.04, 3e-4), (0.1, 3e-4), (0.6, 3e-4), (1, 4e-3), (2, 1e-5)])
@pytest.mark.parametrize("unit", [1, 1e3, 1e9])
def test_rows_stamped_on_arrival_are_spread(make_drive, seconds, apart, unit):
    drive = make_drive(60, 50)
    recording = read_log(drive.columns(time=on_arrival(drive.time, seconds, apart) * unit))
    drive.check(recording, seconds=0.02)
    assert any("stamped on arrival" in note for note in recording.notes)


def test_a_gap_between_batches_stays_a_gap(make_drive):
    drive = make_drive(60, 50)
    drive.time += 6 * (drive.time >= 30)
    drive.check(read_log(drive.columns(time=on_arrival(drive.time, 0.6))), seconds=0.03)


def test_a_link_that_stalls_and_catches_up_leaves_no_gap(drive):
    late = (drive.time > 20) & (drive.time <= 21.5)
    drive.check(read_log(drive.columns(time=np.where(late, 21.5 + (drive.time - 21.5) / 100, drive.time))))


@pytest.mark.parametrize(("on", "period"), [(0.4, 2), (0.4, 60), (6.4, 7)])
@pytest.mark.parametrize("road", ["town", "parked"])
def test_bursts_with_real_pauses_keep_their_times(make_drive, on, period, road):
    drive = make_drive(600, 50, road=road)
    rows = drive.time % period < on
    recording = read_log({name: column[rows] for name, column in drive.columns(time=drive.time * 1e3).items()})
    drive.check(recording, rows)
    if on < 2:
        with pytest.raises(InputError, match=r"nothing to recognise.*bursts of at most 0.\d+ s"):
            require_motion(recording)


@pytest.mark.parametrize("rate", [4, 5])
def test_slow_and_jittery_logs_are_usable(make_drive, rate):
    drive = make_drive(rate=rate)
    drive.time += np.random.default_rng(0).uniform(0, 0.15, len(drive.time))
    drive.check(require_motion(read_log(drive.columns(time=drive.time * 1e3))))


def with_suspension(drive):
    """The body pitches and rolls by 0.4° for each m/s², which is what tells its two level axes apart."""
    smooth = np.c_[drive.speed * np.gradient(np.cumsum(drive.gyro[:, 2])), -np.gradient(drive.speed, drive.time)]
    smooth[:, 0] = np.convolve(smooth[:, 0], np.ones(21) / 21, "same")
    drive.gyro[:, :2] += np.gradient(smooth * np.radians(0.4), drive.time, axis=0)
    return drive


@pytest.mark.parametrize("order", [[2, 0, 1], [1, 2, 0], [2, 1, 0], [0, 2, 1], [1, 0, 2]])
@pytest.mark.parametrize("scale", [1, 180 / np.pi])
def test_gyro_axes_in_another_order_are_mended(make_drive, order, scale):
    drive = with_suspension(make_drive(120))
    recording = read_log(drive.columns(gyro=scale * drive.gyro[:, order]))
    drive.check(recording)
    assert "another order" in recording.notes[0]


@pytest.mark.parametrize(
    ("seconds", "seed", "scenario"),
    [
        pytest.param(104, 164, Scenario(rates=(10, 25, 50)), id="a bias that changes"),
        pytest.param(70, 1033, SCENARIOS["jabbing"], id="a bias that passes for one long bend"),
        pytest.param(104, 229, Scenario(rates=(10, 25, 50)), id="up midway between two axes"),
        pytest.param(40, 390, Scenario(rates=(10, 25, 50)), id="pitching and no turns"),
        pytest.param(104, 12, SCENARIOS["grip_limit"], id="mostly hard bends"),
    ],
)
def test_axes_in_the_right_order_are_left_alone(tmp_path, seconds, seed, scenario):
    write_log(tmp_path / "log.csv", drive := simulate_drive(seconds, seed, scenario).recording)
    np.testing.assert_allclose(read_log(tmp_path / "log.csv").gyro, drive.gyro, atol=1e-6)


def test_an_order_that_is_not_clear_is_refused_and_can_be_named(drive):
    drive.gyro[:, :2] = 0
    log = drive.columns(gyro=drive.gyro[:, [2, 0, 1]])
    with pytest.raises(InputError, match=r"not in the accelerometer's order.*(89|90)° from up.*--columns"):
        read_log(log)
    drive.check(read_log(log, ReadOptions({"gx": "gy", "gy": "gz", "gz": "gx"})))


def walk(seconds, rate=20):
    """A phone in a trouser pocket: two steps a second, and a leg that swings once."""
    time = np.arange(seconds * rate) / rate
    rng = np.random.default_rng(0)
    accel = np.c_[G + 4 * np.sin(4 * np.pi * time), 2 * np.cos(2 * np.pi * time), 0 * time]
    gyro = np.c_[0.5 * np.sin(time / 3), 0.4 * np.sin(time / 2), 2.5 * np.sin(2 * np.pi * 0.9 * time)]
    return accel + rng.normal(0, 0.3, accel.shape), gyro


@pytest.mark.parametrize(("header", "scale"), [("", 1), (" (rad/s)", 1), ("", 180 / np.pi), (" (deg/s)", 180 / np.pi)])
@pytest.mark.parametrize("driven", [slice(None), slice(0)])
def test_walking_teaches_the_checks_nothing(drive, header, scale, driven):
    accel, gyro = (
        np.r_[foot, car[driven], foot] for foot, car in zip(walk(200), (drive.accel, drive.gyro), strict=True)
    )
    recording = read_log(
        {"time": np.arange(len(accel)) / 20, "accel": accel}
        | {f"g{axis}{header}": scale * rates for axis, rates in zip("xyz", gyro.T, strict=True)}
    )
    np.testing.assert_allclose(np.c_[recording.accel, recording.gyro], np.c_[accel, gyro], atol=1e-5)


def test_a_phone_that_is_swivelled_keeps_its_unit(make_drive):
    drive = make_drive(30, road="parked")
    drive.gyro[:, 2] += np.pi * (drive.time % 8 < 1)
    drive.check(read_log(drive.columns()))


@pytest.mark.parametrize("fault", ["high gain", "high gain in g", "stuck gyro"])
def test_faults_that_the_model_handles_pass_through(drive, fault):
    mount = Rotation.from_euler("xy", [40, 25], degrees=True).as_matrix()
    drive.accel, drive.gyro = drive.accel @ mount * (1.3 if "gain" in fault else 1), drive.gyro @ mount
    if fault == "stuck gyro":
        drive.gyro[500:] = [0.5, -0.4, 0.1]
    recording = require_motion(read_log(drive.columns("speed", accel=drive.accel / (G if "in g" in fault else 1))))
    drive.check(recording)
    np.testing.assert_allclose(recording.speed, drive.speed, rtol=1e-6)
