"""Bags, written by rosbags from a known drive."""

import numpy as np
import pytest
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from imunet.errors import InputError
from imunet.io import ReadOptions, find_logs, read_log

IMU, FIX, WRAPPED = "sensor_msgs/msg/Imu", "sensor_msgs/msg/NavSatFix", "lab/msg/Vectornav"
TWIST, ODOMETRY = "geometry_msgs/msg/TwistStamped", "nav_msgs/msg/Odometry"
EPOCH = 1_700_000_000


@pytest.fixture
def drive(make_drive):
    return make_drive(8)


def blank(store, name):
    fields = {}
    for field, (_, kind) in store.fielddefs[name][1]:
        if isinstance(kind, str):
            fields[field] = blank(store, kind)
        else:
            fields[field] = np.zeros(kind[1]) if isinstance(kind[0], tuple) else "" if kind[0] == "string" else 0
    return store.types[name](**fields)


def fill(message, kind, drive, row, topic):
    if kind in (IMU, WRAPPED):
        imu = message if kind == IMU else message.imu
        accel, gyro = imu.linear_acceleration, imu.angular_velocity
        (accel.x, accel.y, accel.z), (gyro.x, gyro.y, gyro.z) = (
            drive.accel[row],
            drive.gyro[row] * ("rear" not in topic),
        )
        imu.linear_acceleration_covariance[0], imu.angular_velocity_covariance[0] = (
            -("gyro" in topic),
            -("accel" in topic),
        )
    elif kind == FIX:
        message.latitude, message.longitude = drive.latitude[row], drive.longitude[row]
    else:
        twist = message.twist if kind == TWIST else message.twist.twist
        twist.linear.x, twist.linear.y = np.array([0.6, 0.8]) * (0 if "cmd" in topic else drive.speed[row])


def write_bag(path, drive, topics, clocks=None):
    """`clocks` gives the seconds at which a topic's stamps start, or None for stamps that are left at zero."""
    is_first = path.suffix == ".bag"
    store = get_typestore(Stores.ROS1_NOETIC if is_first else Stores.LATEST)
    store.register(get_types_from_msg("std_msgs/Header header\nsensor_msgs/Imu imu\nstring raw", WRAPPED))
    storage = rosbag2.StoragePlugin.MCAP if "mcap" in path.name else rosbag2.StoragePlugin.SQLITE3
    serialize = store.serialize_ros1 if is_first else store.serialize_cdr
    with rosbag1.Writer(path) if is_first else rosbag2.Writer(path, version=9, storage_plugin=storage) as writer:
        for topic, kind in topics.items():
            connection, message = writer.add_connection(topic, kind, typestore=store), blank(store, kind)
            start = (clocks or {}).get(topic, EPOCH)
            for row in range(0, len(drive.time), 1 if kind in (IMU, WRAPPED) else 10):
                nanos = round(drive.time[row] * 1e9)
                if start is not None:
                    message.header.stamp.sec, message.header.stamp.nanosec = divmod(start * 10**9 + nanos, 10**9)
                fill(message, kind, drive, row, topic)
                writer.write(connection, EPOCH * 10**9 + nanos, serialize(message, kind))
    return path


@pytest.mark.parametrize(("name", "velocity"), [("a.bag", TWIST), ("sqlite", ODOMETRY), ("mcap", TWIST)])
def test_imu_positions_and_speed(drive, tmp_path, name, velocity):
    bag = write_bag(tmp_path / name, drive, {"/cmd_vel": TWIST, "/imu": IMU, "/fix": FIX, "/vel": velocity})
    assert find_logs([tmp_path]) == [bag]
    for log in (bag, *bag.glob("*.db3"), *bag.glob("*.mcap")):
        recording = read_log(log)
        drive.check(recording)
        np.testing.assert_allclose(recording.positions, np.c_[drive.time, drive.latitude, drive.longitude][::10])
        np.testing.assert_allclose(recording.speed[::10], drive.speed[::10], rtol=1e-5)
        assert (recording.source["format"], recording.start.timestamp()) == ("ROS bag", EPOCH)


@pytest.mark.parametrize("clock", [EPOCH, 500, None])
def test_a_wrapped_imu_on_any_clock(drive, tmp_path, clock):
    recording = read_log(write_bag(tmp_path / "a.bag", drive, {"/imu": WRAPPED, "/fix": FIX}, {"/imu": clock}))
    drive.check(recording)
    np.testing.assert_allclose(recording.positions[:, 0], drive.time[::10], atol=1e-5)
    assert recording.start.timestamp() == pytest.approx(EPOCH, abs=1e-3)


def test_several_imus_need_a_choice_but_two_halves_do_not(drive, tmp_path):
    bag = write_bag(tmp_path / "a.bag", drive, {"/rear": IMU, "/front": IMU})
    with pytest.raises(InputError, match=r"several topics.*/front, /rear.*--sensor"):
        read_log(bag)
    with pytest.raises(InputError, match="--sensor names 'roof'"):
        read_log(bag, ReadOptions(sensor="/roof"))
    drive.check(read_log(bag, ReadOptions(sensor="front")))
    drive.check(read_log(write_bag(tmp_path / "b.bag", drive, {"/gyro/sample": IMU, "/accel/sample": IMU})))


def test_refusals_name_the_cause(drive, tmp_path, save):
    with pytest.raises(InputError, match="no topic holds sensor_msgs/Imu messages, among /fix"):
        read_log(write_bag(tmp_path / "gps.bag", drive, {"/fix": FIX}))
    whole = write_bag(tmp_path / "a.bag", drive, {"/imu": IMU}).read_bytes()
    with pytest.raises(InputError, match="the bag is cut short"):
        read_log(save(whole[: len(whole) // 2], "cut.bag"))
    with pytest.raises(InputError, match="its own extension"):
        read_log(save(whole, "bag.dat"))
