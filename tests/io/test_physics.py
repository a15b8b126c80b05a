"""Units and signs: wrong ones are put right or refused, and right ones are left alone."""

import numpy as np
import pytest

from imunet.errors import InputError
from imunet.io import ReadOptions, read_log, require_motion

G = 9.80665
GPS = ("speed", "latitude", "longitude")


def rotation(seed):
    matrix = np.linalg.qr(np.random.default_rng(seed).normal(size=(3, 3)))[0]
    return matrix * np.linalg.det(matrix)


def with_units(columns, accel, gyro):
    units = {"a": accel, "g": gyro}
    return {f"{name} ({units[name[0]]})" if name[0] in units else name: values for name, values in columns.items()}


@pytest.mark.parametrize("road", ["town", "motorway", "parked"])
@pytest.mark.parametrize("noise", [0, 1, 10])
def test_right_logs_pass_unchanged(make_drive, road, noise):
    for seed, (seconds, rate) in enumerate([(5, 50), (15, 10), (70, 20), (300, 10)] * 2):
        drive = make_drive(seconds, rate, seed, road, noise)
        if seed % 2:  # the same drive in a mirror
            drive.accel, drive.gyro, drive.longitude = (
                drive.accel * [1, -1, 1],
                drive.gyro * [-1, 1, -1],
                -drive.longitude,
            )
        drive.accel, drive.gyro = drive.accel @ rotation(seed), drive.gyro @ rotation(seed) + np.radians([2, -2, 2])
        for extra in ((), GPS[:1], GPS):
            recording = read_log(drive.columns(*extra))
            drive.check(require_motion(recording), within=2e-6)
            assert recording.notes == []


@pytest.mark.parametrize("scale", [1 / G, 1000 / G, 1 / 0.3048, 0.5, 4, 0.5 / G, 2 / G, 4096 / G])
def test_gravity_settles_the_accelerometer(drive, scale):
    recording = read_log(drive.columns(accel=drive.accel * scale))
    drive.check(recording)
    assert "gravity reads" in recording.notes[0]


def test_an_unknown_scale_is_refused_with_the_option(drive):
    log = drive.columns(accel=drive.accel * 33)
    with pytest.raises(InputError, match="pass --accel-unit"):
        read_log(log)
    drive.check(read_log(log, ReadOptions(accel_unit=f"{1 / 33}m/s2")))


@pytest.mark.parametrize("road", ["town", "motorway", "parked"])
@pytest.mark.parametrize("header", ["", "rad/s", "°/s"])
def test_degrees_are_found_whatever_the_header_says(make_drive, road, header):
    drive = make_drive(road=road)
    drive.gyro += np.radians(0.5)
    drive.check(read_log(with_units(drive.columns(gyro=np.degrees(drive.gyro)), "", header)))


@pytest.mark.parametrize("road", ["town", "motorway"])
def test_degrees_are_found_from_yaw_alone(make_drive, road):
    drive = make_drive(road=road)
    drive.gyro[:, :2] = 0
    drive.check(read_log(drive.columns(gyro=np.degrees(drive.gyro))))


def test_si_units_are_found_under_other_headers(drive):
    recording = read_log(with_units(drive.columns(), "g", "deg/s"))
    drive.check(recording)
    assert [note.count("of its header") for note in recording.notes] == [1, 1]


def test_an_absurd_start_or_handling_does_not_change_the_unit(drive):
    drive.gyro[:60] = 30
    drive.gyro[600:700] += np.random.default_rng(0).normal(2, 3, (100, 3))
    drive.accel[600:700] = drive.accel[600:700] @ rotation(1)
    drive.check(read_log(drive.columns()))


@pytest.mark.parametrize("extra", [GPS[:1], GPS[1:]])
@pytest.mark.parametrize("factor", [0.5, 2])
def test_speed_or_positions_settle_the_gyroscopes_range(drive, extra, factor):
    drive.check(read_log(drive.columns(*extra, gyro=drive.gyro * factor)))


@pytest.mark.parametrize("extra", [(), GPS[1:]])
@pytest.mark.parametrize("factor", [1, 3.6, 1 / 0.44704])
def test_motion_settles_the_unit_of_speed(drive, extra, factor):
    recording = read_log(drive.columns(*extra, speed=drive.speed * factor))
    np.testing.assert_allclose(recording.speed, drive.speed, rtol=1e-5)


@pytest.mark.parametrize("factor", [1, 3.6])
def test_a_late_speed_shows_its_unit_on_a_straight_road(make_drive, factor):
    drive = make_drive(road="parked")
    drive.accel[:, 0] += 1.5 * np.cos(drive.time / 2)
    late = 12 + 3 * np.sin((drive.time - 1.5) // 1 / 2)
    np.testing.assert_allclose(read_log(drive.columns(speed=late * factor)).speed, late, rtol=1e-5)


@pytest.mark.parametrize(("factor", "cause"), [(0, "kept one value"), (100, "--speed-unit")])
def test_a_speed_that_fits_nothing_is_left_out(drive, factor, cause):
    recording = read_log(drive.columns(speed=drive.speed * factor))
    assert recording.speed is None
    assert cause in recording.notes[0]


@pytest.mark.parametrize(("accel", "gyro"), [(-1, 1), (1, -1), (-1, -1)])
def test_positions_settle_the_signs(drive, accel, gyro):
    recording = read_log(drive.columns(*GPS, accel=drive.accel * accel, gyro=drive.gyro * gyro))
    drive.check(recording)
    assert all("negated" in note for note in recording.notes)


def test_one_mirrored_axis_becomes_a_right_handed_mount(drive):
    recording = read_log(drive.columns(*GPS, accel=drive.accel * [1, -1, 1], gyro=drive.gyro * [1, -1, 1]))
    drive.accel, drive.gyro = drive.accel * [-1, 1, -1], drive.gyro * [-1, 1, -1]
    drive.check(recording)


def test_speed_shows_mirrored_axes_but_not_which(drive):
    log = drive.columns("speed", ay=-drive.accel[:, 1])
    with pytest.raises(InputError, match=r"mirrored.*--negate"):
        read_log(log)
    drive.check(read_log(log, ReadOptions(negate="ay")))


def test_a_declared_mount_settles_a_negated_accelerometer(drive):
    recording = read_log(drive.columns(accel=-drive.accel))
    drive.check(require_motion(recording, "flu"))
    assert recording.accel[:, 2].mean() < 0


@pytest.mark.parametrize(("mount", "message"), [("frd", "reads -g"), ("bru", "would pull to the right")])
def test_a_mount_that_the_drive_contradicts_is_refused(drive, mount, message):
    with pytest.raises(InputError, match=message):
        require_motion(read_log(drive.columns()), mount)


@pytest.mark.parametrize("road", ["town", "motorway", "parked"])
def test_gravity_is_restored_only_where_up_is_declared(make_drive, road):
    drive = make_drive(road=road)
    drive.accel, drive.gyro = drive.accel * [1, -1, -1], drive.gyro * [1, -1, -1]
    recording = read_log(drive.columns(az=drive.accel[:, 2] + G))
    with pytest.raises(InputError, match=r"leaves gravity out.*--mount"):
        require_motion(recording)
    drive.check(require_motion(recording, "frd"))
    assert not recording.has_gravity


def test_g_without_gravity_is_not_taken_for_si(drive):
    log = drive.columns(accel=drive.accel / G - [0, 0, 1])
    with pytest.raises(InputError, match="--accel-unit"):
        read_log(log)
    drive.check(require_motion(read_log(log, ReadOptions(accel_unit="g")), "flu"))


def test_a_dead_gyroscope_is_refused_but_a_resting_one_is_not(drive, make_drive):
    with pytest.raises(InputError, match="only zeros"):
        require_motion(read_log(drive.columns(gyro=0 * drive.gyro)))
    parked = make_drive(road="parked")
    parked.gyro[:] = 0
    parked.check(require_motion(read_log(parked.columns())))


def test_lateral_and_longitudinal_columns_are_no_positions(drive):
    recording = read_log(drive.columns("speed", lat=drive.accel[:, 1], long=drive.accel[:, 0]))
    assert recording.positions is None
    np.testing.assert_allclose(recording.speed, drive.speed, rtol=1e-6)


@pytest.mark.parametrize(("name", "size"), [("mag_{}", 1), ("mag_{}", 100), ("mag_{}", 1e6), ("mag_{} (mG)", 0.1)])
def test_the_earths_field_settles_the_magnetometer(drive, name, size):
    field = drive.accel * 4.5
    columns = {name.format(axis): values / size for axis, values in zip("xyz", field.T, strict=True)}
    np.testing.assert_allclose(read_log(drive.columns(**columns)).mag, field, rtol=1e-5)


def test_all_that_a_log_lacks_is_named(make_drive):
    drive = make_drive(rate=2.5)
    with pytest.raises(InputError, match=r"2.5 Hz, is too low.*leaves gravity out"):
        require_motion(read_log(drive.columns(az=drive.accel[:, 2] - G)))


def test_simulated_drives_pass_unchanged():
    """These have poor sensors, gravity filters, handling and reversing."""
    from imunet.simulate import SCENARIOS, simulate_drive

    for seed, scenario in enumerate(SCENARIOS.values()):
        drive = simulate_drive(120, seed, scenario).recording
        recording = read_log(np.c_[drive.time, drive.accel, drive.gyro, drive.speed])
        np.testing.assert_array_equal(np.c_[recording.accel, recording.gyro], np.c_[drive.accel, drive.gyro])
        assert recording.speed is None or (recording.speed == drive.speed).all()
