"""ROS 1 bags, ROS 2 bags and MCAP files, as a sheet for each topic that is read."""

import re
from array import array
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from math import hypot, nan
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from imunet.errors import InputError
from imunet.io.limits import check_samples
from imunet.io.tables.sheet import BATCH_ROWS, Sheet, arrow_sheet
from imunet.io.tables.stamps import UNIX_EPOCH

BAG_SUFFIXES = (".bag", ".mcap", ".db3")
_COMMANDED = re.compile(r"cmd|command|target|desired|setpoint|request", re.IGNORECASE)
_SAME_CLOCK_SECONDS = 2.0  # the longest that a message takes from its sensor to the bag


def _vector(vector: Any, covariance: np.ndarray) -> tuple[float, float, float]:
    return (nan, nan, nan) if covariance[0] == -1 else (vector.x, vector.y, vector.z)  # -1 marks it as absent


def _imu(message: Any) -> tuple[float, ...]:
    accel = _vector(message.linear_acceleration, message.linear_acceleration_covariance)
    return *accel, *_vector(message.angular_velocity, message.angular_velocity_covariance)


def _fix(message: Any) -> tuple[float, ...]:
    return (message.latitude, message.longitude) if message.status.status >= 0 else (nan, nan)


def _speed(vector: Any) -> tuple[float, ...]:
    return (hypot(vector.x, vector.y, vector.z),)


@dataclass(frozen=True)
class _Kind:
    role: str
    header: tuple[str, ...]
    values: Callable[[Any], tuple[float, ...]]


_IMU_HEADER = (
    *(f"acceleration.{axis} (m/s2)" for axis in "xyz"),
    *(f"angular_velocity.{axis} (rad/s)" for axis in "xyz"),
)
_KINDS = {  # of two in one message, the earlier is read
    "sensor_msgs/msg/Imu": _Kind("imu", _IMU_HEADER, _imu),
    "sensor_msgs/msg/NavSatFix": _Kind("position", ("latitude", "longitude"), _fix),
    "geometry_msgs/msg/Twist": _Kind("velocity", ("speed (m/s)",), lambda twist: _speed(twist.linear)),
}
_VELOCITY_VECTOR = _Kind("velocity", ("speed (m/s)",), lambda message: _speed(message.vector))


@dataclass
class _Topic:
    name: str
    kind: _Kind
    path: tuple[str, ...]  # the fields that lead from the message to the standard type inside it
    count: int
    rows: array = field(default_factory=partial(array, "d"))  # time of arrival, stamp, values

    def add(self, message: Any, arrival: float) -> None:
        stamp = _stamp(message)
        for name in self.path:
            message = getattr(message, name)
            stamp = _stamp(message) or stamp
        self.rows.extend((arrival, stamp, *self.kind.values(message)))

    def table(self) -> np.ndarray:
        return np.frombuffer(self.rows).reshape(-1, 2 + len(self.kind.header))

    def clock(self) -> tuple[np.ndarray, float]:
        """Each message's time, and how far that is behind the bag's. Stamps count unless they were left unset."""
        arrival, stamp = self.table().T[:2]
        is_stamped = 2 * np.count_nonzero(np.diff(stamp)) >= len(stamp) - 1 and stamp.any()
        return (stamp, float(np.median(arrival - stamp))) if is_stamped else (arrival, 0.0)


def is_bag(path: Path) -> bool:
    """Whether a path is a bag's file, or the folder of a ROS 2 bag."""
    if not path.is_dir():
        return path.suffix in BAG_SUFFIXES
    return (path / "metadata.yaml").is_file() and any(any(path.glob(f"*{suffix}*")) for suffix in BAG_SUFFIXES[1:])


def bag_sheets(path: Path, wanted: str | None, notes: list[str]) -> list[Sheet]:
    """The IMU, and a position and a velocity topic where there are any. `wanted` lists topics, with commas."""
    from rosbags.highlevel import AnyReader
    from rosbags.typesys import Stores, get_typestore

    try:
        with AnyReader([path], default_typestore=get_typestore(Stores.LATEST)) as reader:
            topics = {topic.name: topic for topic in _chosen(list(_topics(reader)), wanted, reader, notes)}
            check_samples(sum(topic.count for topic in topics.values()))
            connections = [connection for connection in reader.connections if connection.topic in topics]
            for connection, nanoseconds, data in reader.messages(connections):
                topics[connection.topic].add(reader.deserialize(data, connection.msgtype), nanoseconds / 1e9)
    except (InputError, FileNotFoundError, PermissionError, MemoryError):
        raise
    except Exception as error:  # damage surfaces as whatever the library's storage and decompressors raise
        if "not ros2" in str(error):
            raise InputError("the MCAP file does not hold ROS 2 messages, and only those are read") from None
        raise InputError(
            f"the bag is cut short, damaged or no ROS bag ({' '.join(str(error).split())[:150]}); "
            "rosbag reindex, ros2 bag reindex or mcap recover may mend it"
        ) from None
    filled = [topic for topic in topics.values() if topic.rows]
    return [_sheet(topic, filled[0].clock()[1]) for topic in filled]


def _stamp(message: Any) -> float:
    stamp = getattr(getattr(message, "header", None) or getattr(message, "Header", None), "stamp", None)
    return stamp.sec + stamp.nanosec / 1e9 if stamp else 0.0


def _topics(reader: Any) -> Iterator[_Topic]:
    for name, topic in reader.topics.items():
        if not topic.msgcount or not topic.msgtype or _COMMANDED.search(name):
            continue
        inner = dict(_nested_types(topic.msgtype, reader.typestore.fielddefs))
        if found := next((known for known in _KINDS if known in inner), None):
            is_own = not inner[found] or topic.msgtype.startswith(("geometry_msgs/", "nav_msgs/"))
            if _KINDS[found].role != "velocity" or is_own:  # a twist deep in another type may be another car's
                yield _Topic(name, _KINDS[found], inner[found], topic.msgcount)
        elif topic.msgtype == "geometry_msgs/msg/Vector3Stamped" and re.search(r"(?<!angular_)vel", name):
            yield _Topic(name, _VELOCITY_VECTOR, (), topic.msgcount)


def _nested_types(name: str, definitions: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, tuple[str, ...]]]:
    """A type and those inside it, each with the fields that lead there."""
    for field_name, (_, inner) in reversed(definitions[name][1]) if name in definitions and len(path) < 3 else ():
        if isinstance(inner, str):
            yield from _nested_types(inner, definitions, (*path, field_name))
    yield name, path


def _chosen(topics: list[_Topic], wanted: str | None, reader: Any, notes: list[str]) -> list[_Topic]:
    """The topics to read, the IMU's first."""
    names = {name.strip(" /") for name in (wanted or "").split(",")} - {""}
    if unknown := names - {topic.name.strip("/") for topic in topics}:
        usable = ", ".join(topic.name for topic in topics) or "none"
        raise InputError(f"--sensor names {min(unknown)!r}, but the topics that can be read are {usable}")
    chosen = []
    for role in ("imu", "position", "velocity"):
        found = [topic for topic in topics if topic.kind.role == role]
        found = [topic for topic in found if topic.name.strip("/") in names] or found
        listed = ", ".join(topic.name for topic in found)
        if role == "imu":
            if not found:
                raise InputError(f"no topic holds sensor_msgs/Imu messages, among {', '.join(reader.topics)[:300]}")
            if len(found) > 1 and not _are_halves(found, reader):
                raise InputError(f"several topics hold an IMU ({listed}); choose one with --sensor")
            chosen += found
        elif found:
            chosen.append(max(found, key=lambda topic: topic.count))
            if len(found) > 1:
                notes.append(f"The {role} is from {chosen[-1].name}, of {listed}; --sensor chooses another.")
    return chosen


def _are_halves(topics: list[_Topic], reader: Any) -> bool:
    """Whether one topic has the accelerometer and the other the gyroscope, as depth cameras publish them."""
    absent = []
    for topic in topics:
        connection, _, data = next(reader.messages(reader.topics[topic.name].connections))
        first = _Topic(topic.name, topic.kind, topic.path, 1)
        first.add(reader.deserialize(data, connection.msgtype), 0)
        absent.append(np.isnan(first.table()[0, 2:]).reshape(2, 3).all(axis=1).tolist())
    return sorted(absent) == [[False, True], [True, False]]


def _sheet(topic: _Topic, imu_delay: float) -> Sheet:
    """A topic on the IMU's clock. The bag's own times relate stamps that come from different devices."""
    time, delay = topic.clock()
    columns = {"stamp (s)": time + (delay - imu_delay if abs(delay - imu_delay) > _SAME_CLOCK_SECONDS else 0)}
    values = zip(topic.kind.header, topic.table().T[2:], strict=True)
    columns |= {name: column for name, column in values if not np.isnan(column).all()}
    table = pa.table(columns)
    sheet = arrow_sheet(topic.name, "ROS bag", table.column_names, partial(table.to_batches, BATCH_ROWS))
    if np.median(columns["stamp (s)"]) < 9e8:  # since a device was switched on
        sheet.zero = UNIX_EPOCH + timedelta(seconds=imu_delay)
    return sheet
