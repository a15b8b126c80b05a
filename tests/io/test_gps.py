"""GPS in a file of its own, on any clock, and what positions show."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from imunet.errors import InputError
from imunet.io import ReadOptions, find_logs, read_log, require_motion

FIXES = slice(None, None, 20)
NOON = datetime(2024, 5, 1, 12, tzinfo=UTC)


@pytest.fixture
def trip(make_drive):
    return make_drive(150, road="errand")


def gps_text(drive, time=None, header="time,latitude,longitude,speed"):
    columns = (drive.time if time is None else np.asarray(time), drive.latitude, drive.longitude, drive.speed)
    return drive.text(header, *(column[FIXES] for column in columns), number="{:.7f}")


def check_gps(drive, recording, seconds=1e-5):
    drive.check(recording)
    np.testing.assert_allclose(recording.positions[:, 0], drive.time[FIXES], atol=seconds)
    np.testing.assert_allclose(recording.positions[:, 1], drive.latitude[FIXES], atol=1e-7)
    np.testing.assert_allclose(recording.speed[40:-40], drive.speed[40:-40], atol=0.3 + 2 * seconds)


@pytest.mark.parametrize(
    ("motion", "gps"),
    [
        ("town_imu.csv", "town_gps.csv"),
        ("IMU-007.txt", "GPS-007.txt"),
        ("town.csv", "town.gps.csv"),
        ("town.csv", "location_town.csv"),
        ("drive.csv", "gps.csv"),
    ],
)
def test_a_gps_file_belongs_to_the_log_beside_it(drive, save, tmp_path, motion, gps):
    log, fixes = save(drive.text(), motion), save(gps_text(drive), gps)
    assert find_logs([tmp_path]) == find_logs([fixes, log]) == [log]
    check_gps(drive, read_log(log))
    check_gps(drive, read_log(tmp_path))


def test_a_gps_files_accuracy_is_no_acceleration(drive, save):
    save(gps_text(drive, header="time,lat,lon,vert_acc"), "town_gps.csv")
    assert read_log(save(drive.text(), "town_imu.csv")).positions is not None


def test_files_that_are_not_its_gps_stay_apart(drive, save, tmp_path):
    logs = [save(drive.text(), name) for name in ("a.csv", "a_gps.csv", "b.csv")]
    stray = save(gps_text(drive), "gps.csv")
    save(drive.text("time,speed,yaw_rate", drive.time, drive.speed, drive.gyro[:, 2]), "signals.csv")
    assert find_logs([tmp_path]) == [*logs, stray]
    assert read_log(logs[0]).positions is None
    with pytest.raises(InputError, match="holds 4 logs"):
        read_log(tmp_path)
    with pytest.raises(InputError, match=r"positions but no accelerometer.*--gps"):
        read_log(stray)


def test_the_option_gives_any_log_its_gps(drive, save):
    options = ReadOptions(gps=save(gps_text(drive), "elsewhere/track.csv"))
    check_gps(drive, read_log(save(drive.text()), options))
    check_gps(drive, read_log(drive.columns(), options))
    for path, cause in (("absent.csv", "No such file"), (save(drive.text()), "no latitude and longitude")):
        with pytest.raises(InputError, match=f"the GPS file .*{cause}"):
            read_log(drive.columns(), ReadOptions(gps=path))


def test_gpx_meets_unix_time(drive, save):
    points = (
        f'<trkpt lat="{drive.latitude[row]}" lon="{drive.longitude[row]}"><speed>{drive.speed[row]}</speed>'
        f"<time>{NOON + timedelta(seconds=drive.time[row]):%Y-%m-%dT%H:%M:%SZ}</time></trkpt>"
        for row in range(len(drive.time))[FIXES]
    )
    save(f'<gpx xmlns="http://www.topografix.com/GPX/1/0"><trk><trkseg>{"".join(points)}</trkseg></trk></gpx>', "a.gpx")
    log = save(drive.text("time,ax,ay,az,gx,gy,gz", drive.time + NOON.timestamp(), drive.accel, drive.gyro), "a.csv")
    check_gps(drive, read_log(log))


def test_gps_since_1970_is_aligned_to_motion_since_boot(trip, save):
    options = ReadOptions(gps=save(gps_text(trip, (trip.time + NOON.timestamp()) * 1e3)))
    recording = read_log(trip.columns(time=(trip.time + 8000) * 1e9), options)
    check_gps(trip, recording, seconds=0.3)
    assert any("another clock" in note for note in recording.notes)
    assert abs(recording.start - NOON) < timedelta(seconds=0.3)


def test_gps_that_overlaps_at_the_wrong_time_is_moved(trip, save):
    check_gps(trip, read_log(trip.columns(), ReadOptions(gps=save(gps_text(trip, trip.time + 18)))), seconds=0.3)


def test_gps_in_utc_meets_motion_in_local_time(trip, save):
    local = [f"{NOON + timedelta(hours=2, seconds=value):%Y-%m-%d %H:%M:%S.%f}" for value in trip.time]
    options = ReadOptions(gps=save(gps_text(trip, trip.time + NOON.timestamp())))
    check_gps(trip, read_log(trip.columns(time=local), options))


def test_gps_of_another_drive_is_left_out_with_a_note(trip, make_drive, save):
    other = make_drive(150, seed=5, road="errand")
    recording = read_log(trip.columns(), ReadOptions(gps=save(gps_text(other, other.time + 1.7e9))))
    assert (recording.positions, recording.speed, recording.start) == (None, None, None)
    assert "GPS was left out" in recording.notes[0]


@pytest.mark.parametrize("sign", [1, -1])
def test_two_turns_and_late_rough_positions_settle_the_sign(make_drive, sign):
    drive = make_drive(60, road="two turns")
    late = np.maximum(np.arange(len(drive.time)) // 20 * 20 - 30, 0)
    rough = np.random.default_rng(0).normal(0, 2e-5, (2, len(late)))[:, late]
    latitude, longitude = drive.latitude[late] + rough[0], drive.longitude[late] + rough[1]
    recording = require_motion(read_log(drive.columns(accel=sign * drive.accel, lat=latitude, lon=longitude)))
    drive.check(recording)
    assert recording.source["left_right"] == "positions"


@pytest.mark.parametrize(
    ("options", "mount", "settled_by"),
    [(None, "auto", "unverified"), (None, "flu", "mount"), (ReadOptions(negate="none"), "auto", "option")],
)
def test_left_and_right_are_unverified_unless_something_settles_them(drive, options, mount, settled_by):
    recording = require_motion(require_motion(read_log(drive.columns(), options)), mount)
    assert recording.source["left_right"] == settled_by
    assert [note[:29] for note in recording.notes] == ["Left and right are unverified"] * (settled_by == "unverified")


def test_a_jump_of_position_is_a_pause_but_a_stray_fix_is_not(drive):
    held = np.arange(len(drive.time)) // 20 * 20
    for moved, gaps in ((drive.time >= 40, [38.35]), ((drive.time >= 40) & (drive.time < 42), [])):
        recording = read_log(
            drive.columns(latitude=drive.latitude[held] + 0.005 * moved, longitude=drive.longitude[held])
        )
        assert recording.time[:-1][np.diff(recording.time) > 2].tolist() == pytest.approx(gaps, abs=0.1)
        assert recording.time[-1] == drive.time[-1]
