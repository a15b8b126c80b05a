"""Files that real loggers wrote. They may not be redistributed, so these tests skip without them."""

import numpy as np
import pytest

from imunet.errors import InputError
from imunet.io import ReadOptions, find_labels, find_logs, read_labels, read_log, require_motion

G = 9.80665
DEGREE = np.pi / 180
# file: seconds, first acceleration and first rates as they stand in the file, and why recognition refuses it
SAMPLES = {
    "androsensor/accel_only.csv": (245.75, [-0.3831, 5.8897, 7.3167], None, "2 Hz, is too low"),
    "arduino/unpadded_microseconds.csv": (36.285, [-1.5272, -2.1582, 1.5875], [-0.0248, 0.0043, -0.0144], "gravity"),
    "euroc/imu0_data.csv": (10.685, [9.0875, 0.1308, -3.6938], [-0.0021, 0.0175, 0.0775], None),
    "ferreira_trip_17": (49.02, [-0.0476, 0.0047, 9.8521], [0.0096, -0.0259, -0.0273], None),
    "gnsslogger/pixel7_static.txt": (508.66, [0.0899, 1.1850, 10.7272], [0.3669, -0.0299, 0.0560], "too low"),
    "ios_sensorlog/car.csv": (35.9, np.array([0.9684, 0.0016, -0.0167]) * -G, [-0.0231, -0.0218, 0.0077], None),
    "kitti_oxts/drive_0005_oxts.zip": (15.8, [-0.2944, 0.0372, 9.9957], [-0.0173, 0.0248, 0.1451], None),
    "phyphox/ios_comma_custom_experiment.zip": (200.15, [0.024, 2.877, 10.3264], [0.0716, -0.0027, -0.1022], None),
    "phyphox/ios_custom_experiment.xls": (12.65, [-1.029, 2.9273, 9.3331], [-0.2124, -0.6585, 0.0228], None),
    "phyphox/ios_semicolon.zip": (3.09, [0.1856, -0.1107, 0.1657], [-0.0287, -0.0076, -0.0083], "gravity"),
    "phyphox/tab_linear_only.csv": (0.87, [-0.0397, 0.0029, 0.157], None, "no gyroscope"),
    "physics_toolbox/car_gforce_semicolon_clock.csv": (36.55, np.array([0.0562, 0.4373, 0.9481]) * G, None, "no gyro"),
    "physics_toolbox/multi_record.csv": (44.1, np.array([-0.1438, 0.4596, 0.809]) * G, [0, 0, 0], None),
    "racebox/skateboard.csv": (121.64, np.array([-0.008, -0.01, 1.001]) * G, np.radians([0.48, -0.92, -0.36]), None),
    "ros_csv/rostopic_gyro_in_deg.csv": (120.68, [0.1914, 0.4211, 9.5129], np.radians([-0.046, 0.656, -0.015]), None),
    "sensor_logger/android_car.zip": (25.98, [-0.5647, 8.8008, 4.0989], [-0.0064, 0.0433, 0.0042], None),
    "sensor_logger/ios_handheld.zip": (15.23, [0.9972, -0.5344, 9.7233], [-0.0098, -0.0507, 1.544], None),
    "witmotion_text_en/latin1_100hz.txt": (8.03, np.array([0, 0.001, 0.9985]) * G, [0, 0, 0], None),
    "witmotion_text_en/utf8_half_scale.txt": (12.19, np.array([0.0002, -0.0012, 0.5007]) * 2 * G, [0, 0, 0], None),
    "witmotion_text_zh/moving_gps.csv": (157.93, [0, 0, 0.999 * G], [0, 0, 0], None),
    "xio/fusion_sensor_data.csv": (
        28.9,
        np.array([0.001, -0.0205, 0.9971]) * G,
        np.radians([0.016, -0.152, 0.108]),
        None,
    ),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_samples(shared, name):
    seconds, accel, gyro, refusal = SAMPLES[name]
    recording = read_log(shared / "formats" / name)
    assert recording.time[-1] == pytest.approx(seconds, abs=0.01)
    np.testing.assert_allclose(recording.accel[0], accel, atol=1e-3)
    assert recording.gyro is None if gyro is None else np.allclose(recording.gyro[0], gyro, atol=2e-4)
    if refusal:
        with pytest.raises(InputError, match=refusal):
            require_motion(recording)
    else:
        assert require_motion(recording).accel is recording.accel


@pytest.mark.parametrize(
    ("name", "count", "accel"),
    [
        ("witmotion_bin11/no_time_packets.TXT", 2017, np.array([3, 11, 0x084D]) / 2048 * G),
        ("xsens/mt_manager_5rows.txt", 5, [0.069663, -0.012828, 9.978389]),
    ],
)
def test_samples_without_time(shared, name, count, accel):
    with pytest.raises(InputError, match="--rate"):
        read_log(shared / "formats" / name)
    recording = read_log(shared / "formats" / name, ReadOptions(rate=100))
    np.testing.assert_allclose(recording.time, np.arange(count) / 100, atol=1e-9)
    np.testing.assert_allclose(recording.accel[0], accel, atol=1e-5)


def test_a_set_clock_and_lost_bytes(shared):
    recording = read_log(shared / "formats/witmotion_bin61/WIT32_clock_set_lost_bytes.TXT")
    assert len(recording.time) > 7100
    assert recording.time[-1] < 200
    assert np.abs(np.linalg.norm(recording.accel, axis=1) - G).max() < 1


@pytest.mark.parametrize(
    ("name", "turns"),
    [
        ("formats/witmotion_bin61/WIT38_car.TXT", [(3, 13, -80), (18, 28, -85), (33, 47, 100)]),
        ("formats/sensor_logger/android_car.zip", [(0, 26, -117)]),
        ("cases/bus_apple_sign.csv", [(143, 151, 90), (197, 204, -70)]),
        ("cases/ros1_circle.bag", [(0, 19, 157)]),
    ],
)
def test_known_turns(shared, name, turns):
    recording = read_log(shared / name)
    up = recording.accel.mean(axis=0) / np.linalg.norm(recording.accel.mean(axis=0))
    for start, end, degrees in turns:
        rows = (recording.time >= start) & (recording.time < end)
        assert np.trapezoid(recording.gyro[rows] @ up, recording.time[rows]) / DEGREE == pytest.approx(degrees, abs=10)


def test_real_drives_pass_unchanged_and_are_found_in_other_units(shared):
    mounts = dict(line.split(",")[:2] for line in (shared / "drives/index.csv").read_text().splitlines()[1:])
    logs = find_logs([shared / "drives"])
    assert len(logs) == len(mounts)
    for log in logs:
        table = np.loadtxt(log, delimiter=",", skiprows=1)
        recording = read_log(log)
        recording = require_motion(recording, mounts[recording.name])
        np.testing.assert_array_equal(np.c_[recording.accel, recording.gyro], table[:, 1:].astype(np.float32))
        if np.abs(recording.gyro).max() > 0.1:  # with no turn at all, degrees can pass for radians
            other = read_log(table * [1000, *[1 / G] * 3, *[1 / DEGREE] * 3])
            np.testing.assert_allclose(
                np.c_[other.time, other.accel, other.gyro], np.c_[recording.time, table[:, 1:]], atol=1e-4
            )
        assert read_labels(find_labels(log))


@pytest.mark.parametrize(
    ("name", "rates", "units"),
    [
        ("roll_rate_dps.csv", [103, 103], ["g", "deg/s"]),
        ("ros_dates.csv", [40, 40], ["m/s2", "rad/s"]),
        ("ros1_circle.bag", [40, 40], ["m/s2", "rad/s"]),
        ("gyro_5hz.csv", [57, 5], ["m/s2", "rad/s"]),
    ],
)
def test_ordinary_files(shared, name, rates, units):
    sensors = require_motion(read_log(shared / "cases" / name)).source["sensors"]
    assert [sensors[role]["rate_hz"] for role in ("accel", "gyro")] == pytest.approx(rates, rel=0.05)
    assert [sensors[role]["unit"] for role in ("accel", "gyro")] == units


def test_phyphox_pauses_without_its_metadata(shared):
    time = read_log(shared / "cases/phyphox_pauses.zip").time
    gaps = np.flatnonzero(np.diff(time) > 0.5)
    pauses = np.array([19.2, 128.0, 153.2, 170.9])
    assert ((time[gaps] < pauses) & (pauses < time[gaps + 1])).all()


def test_ferreiras_labels(shared):
    labels = read_labels(find_labels(shared / "formats/ferreira_trip_17"))
    assert labels[0][:3] == (16.1, 18.5, "troca_faixa_direita_agressiva")


def test_phone_logs_keep_their_units_whether_driven_walked_or_slow(shared):
    for log in find_logs([shared / "wild"]):
        recording = require_motion(read_log(log))
        table = np.loadtxt(log, delimiter=",", skiprows=1, max_rows=100, usecols=range(7))
        np.testing.assert_allclose(np.c_[recording.time, recording.accel, recording.gyro][:100], table, atol=1e-5)
