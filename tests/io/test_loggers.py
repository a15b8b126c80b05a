"""One drive, written as each logger writes it."""

import gzip
import json
import zipfile
from datetime import datetime, timedelta

import numpy as np
import pytest

from imunet.errors import InputError
from imunet.io import ReadOptions, find_logs, limits, read_log

G = 9.80665


def xyz(pattern, separator=",", axes="XYZ"):
    return separator.join(pattern.format(axis) for axis in axes)


def clock(drive, pattern):
    return [(datetime(2024, 5, 1, 12) + timedelta(seconds=value)).strftime(pattern) for value in drive.time]


def nanos(drive):
    return np.rint(drive.time * 1e9).astype(int) + 17 * 10**17


def same(drive, value):
    return [value] * len(drive.time)


def linear(drive):
    return drive.accel - [0, 0, G]


TABLES = {
    "Physics Toolbox": lambda d: d.text(
        "\ntime;gFx;gFy;gFz;ax;ay;az;wx;wy;wz;",
        [stamp[:-2] for stamp in clock(d, "%H:%M:%S:%f")],
        *(d.accel / G, linear(d), d.gyro, same(d, "")),
        separator=";",
    ).replace(".", ","),
    "AndroSensor": lambda d: d.text(
        f"{xyz('ACCELEROMETER {} (m/s²)')},{xyz('GYROSCOPE {} (rad/s)')},Satellites in range,Time since start in ms ",
        *(d.accel, d.gyro, same(d, "0 / 0"), d.time * 1000),
    ).encode("latin-1"),
    "iOS SensorLog": lambda d: d.text(
        "loggingTime(txt),locationTimestamp_since1970(s),accelerometerTimestamp_sinceReboot(s),"
        f"{xyz('accelerometerAcceleration{}(G)')},{xyz('gyroRotation{}(rad/s)')},{xyz('motionUserAcceleration{}(G)')}",
        *(clock(d, "%Y-%m-%d %H:%M:%S"), d.time // 1 + 1.7e9, d.time + 2e5, -d.accel / G, d.gyro, -linear(d) / G),
    ),
    "EuRoC": lambda d: d.text(
        f"#timestamp [ns],{xyz('w_RS_S_{} [rad s^-1]', axes='xyz')},{xyz('a_RS_S_{} [m s^-2]', axes='xyz')}",
        *(nanos(d), d.gyro, d.accel),
    ),
    "ROS CSV": lambda d: d.text(
        "%time,field.header.seq,field.header.stamp,"
        + ",".join(
            xyz(f"field.{name}.{{}}", axes="xyz") for name in ("orientation", "angular_velocity", "linear_acceleration")
        ),
        *(nanos(d) * 2, np.arange(len(d.time)), nanos(d), 0 * d.gyro, d.gyro, d.accel),
    ),
    "RaceBox": lambda d: d.text(
        f"Format,RaceBox CSV\nTrack,Home\n\nRecord,Time,Speed,{xyz('GForce{}')},Lap,{xyz('Gyro{}')}",
        *(np.arange(len(d.time)), clock(d, "%Y-%m-%dT%H:%M:%S.%fZ"), d.speed * 3.6, d.accel / G, same(d, 0)),
        np.degrees(d.gyro),
    ),
    "x-io": lambda d: d.text(
        f"Time (s),{xyz('Gyroscope {} (deg/s)')},{xyz('Accelerometer {} (g)')}", d.time, np.degrees(d.gyro), d.accel / G
    ),
    "Xsens": lambda d: d.text(
        "// Update Rate: 20.0Hz\nPacketCounter;SampleTimeFine;" + xyz("Acc_{}", ";") + ";" + xyz("Gyr_{}", ";"),
        *((np.arange(len(d.time)) + 65000) % 65536, same(d, "NaN"), d.accel, d.gyro),
        separator=";",
    ),
    "Xsens, timed": lambda d: d.text(f"SampleTimeFine,{xyz('Acc_{}')},{xyz('Gyr_{}')}", d.time * 1e4, d.accel, d.gyro),
    "WitMotion text": lambda d: (
        d.text(
            "StartTime: 2019-08-06 07:18\naddress,Time(s),ax(g),ay(g),az(g),wx(°/s),wy(°/s),wz(°/s),AngleX(deg) ",
            *(same(d, "0x50"), clock(d, "%H:%M:%S.%f"), d.accel / G, np.degrees(d.gyro), d.time),
        )
        .replace(",", "\t")
        .encode("gbk")
    ),
    "WitMotion text, Chinese": lambda d: d.text(
        f"\ufeff时间,设备名称,片上时间(),{xyz('加速度{}(g)')},{xyz('角速度{}(°/s)')}",
        *(
            clock(d, " %H:%M:%S.%f"),
            same(d, "COM5"),
            same(d, "2076-28-187"),
            d.accel / G,
            np.degrees(d.gyro),
            same(d, ""),
        ),
    ),
    "phyphox": lambda d: (
        d.text(
            f"Time (s),{xyz('Gyroscope {} (rad/s)', axes='xyz')},{xyz('Acceleration {} (m/s^2)', axes='xyz')}",
            *(d.time, d.gyro, d.accel),
            number="{:.9E}",
        )
        .replace(",", "\t")
        .replace(".", ",")
    ),
    "ROS CSV, version 2": lambda d: d.text(
        f"header.stamp.sec,header.stamp.nanosec,{xyz('angular_velocity.{}')},{xyz('linear_acceleration.{}')}",
        *(nanos(d) // 10**9, nanos(d) % 10**9, d.gyro, d.accel),
    ),
    "table, rates by name": lambda d: d.text(
        "t,accx,accy,accz,yawrate,pitchrate,rollrate", d.time, d.accel, d.gyro[:, ::-1]
    ),
    "table, with a car's own yaw rate": lambda d: d.text(
        f"t,yaw_rate,{xyz('imu_acc_{}')},{xyz('imu_gyro_{}')}", d.time, d.speed, d.accel, d.gyro
    ),
    "table, from a browser": lambda d: d.text(
        f"timeStamp,{xyz('acceleration.{}')},{xyz('accelerationIncludingGravity.{}')},"
        + xyz("rotationRate.{}", axes=("alpha", "beta", "gamma")),
        *(d.time * 1000, linear(d), d.accel, np.degrees(d.gyro)),
    ),
    "iOS SensorLog, motion alone": lambda d: d.text(
        f"motionTimestamp_sinceReboot(s),motionYaw(rad),{xyz('motionRotationRate{}(rad/s)')},"
        f"{xyz('motionUserAcceleration{}(G)')},{xyz('motionGravity{}(G)')}",
        *(d.time + 2e5, d.speed, d.gyro, -linear(d) / G, (linear(d) - d.accel) / G),
    ),
    "AndroSensor, with linear acceleration": lambda d: d.text(
        f"{xyz('ACCELEROMETER {} (m/s²)')},{xyz('LINEAR ACCELERATION {} (m/s²)')},"
        f"{xyz('GYROSCOPE {} (rad/s)', axes=('Roll', 'Pitch', 'Yaw'))},Time since start in ms ",
        *(d.accel, linear(d), d.gyro, d.time * 1000),
    ),
    "table, from an MPU-6050 sketch": lambda d: d.text(f"Time,{xyz('Ac{}')},{xyz('Gy{}')}", d.time, d.accel, d.gyro),
    "table, with indices for axes": lambda d: d.text(
        f"timestamp,{xyz('gyro_rad[{}]', axes='012')},{xyz('accelerometer_m_s2[{}]', axes='012')}",
        *(d.time, d.gyro, d.accel),
    ),
    "table, in the car's terms": lambda d: d.text(
        "Time,Lateral Acc (g),AccelLong (g),vert_accel [g],RollRate,PitchRate,YawRate",
        *(d.time, d.accel[:, [1, 0, 2]] / G, d.gyro),
    ),
    "table, home-made": lambda d: d.text(
        f"millis,{xyz('{}-axis gyro [dps]')},{xyz('mpu6050_acc_{}_mg')},{xyz('bias_acc_{}')}",
        *(d.time * 1000, np.degrees(d.gyro), d.accel / G * 1000, d.gyro),
    ),
}


@pytest.mark.parametrize("logger", TABLES)
def test_tables(drive, save, logger):
    recording = read_log(save(TABLES[logger](drive)))
    drive.check(recording)
    assert recording.source["format"] == logger.partition(",")[0]
    assert (recording.source["left_right"] == "unverified") == logger.startswith("table")


@pytest.fixture(params=["folder", "zip"])
def bundle(request, tmp_path, save):
    """Save several files as one log."""

    def write(parts):
        if request.param == "folder":
            for name, content in parts.items():
                save(content, f"trip/{name}")
            assert find_logs([tmp_path]) == [tmp_path / "trip"]
            return tmp_path / "trip"
        with zipfile.ZipFile(tmp_path / "trip.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in parts.items():
                archive.writestr(f"export/{name}", content)
                archive.writestr(f"__MACOSX/export/._{name}", b"\0\5")
        return tmp_path / "trip.zip"

    return write


def sensor_logger(drive, sign, metadata):
    sensors = {
        "Accelerometer": sign * linear(drive),
        "Gravity": sign * (drive.accel - linear(drive)),
        "Gyroscope": drive.gyro,
    }
    parts = {
        f"{name}.csv": drive.text("time,seconds_elapsed,z,y,x", nanos(drive), drive.time, values[:, ::-1])
        for name, values in sensors.items()
    }
    return (
        parts | {"Annotation.csv": "", "Microphone.mp4": b"\0\1\2"} | ({"Metadata.csv": metadata} if metadata else {})
    )


@pytest.mark.parametrize(
    ("sign", "metadata"),
    [(1, "version,platform\n3,android"), (-1, "version,platform\n3,ios"), (1, "platform,standardisation\nios,true")],
)
def test_sensor_logger(drive, bundle, sign, metadata):
    recording = read_log(bundle(sensor_logger(drive, sign, metadata)))
    drive.check(recording)
    assert recording.name == "trip"


@pytest.mark.parametrize("name", ["WristMotion", "Headphone"])
def test_sensor_logger_with_a_watch_or_headphones(drive, bundle, name):
    header = f"time,seconds_elapsed,{xyz('rotationRate{}')},{xyz('gravity{}')},{xyz('acceleration{}')}"
    worn = drive.text(header, nanos(drive), drive.time, -drive.gyro, drive.accel[::-1] / G, drive.gyro)
    recording = read_log(bundle(sensor_logger(drive, -1, "version,platform\n3,ios") | {f"{name}.csv": worn}))
    drive.check(recording)
    assert name in recording.notes[0]


def test_sensor_logger_without_metadata_asks_for_the_sign(drive, bundle):
    path = bundle(sensor_logger(drive, -1, None))
    with pytest.raises(InputError, match="--negate accel for an iPhone"):
        read_log(path)
    drive.check(read_log(path, ReadOptions(negate="accel")))


@pytest.mark.parametrize(("zone", "hours"), [("Asia/Kolkata", 5.5), ("Nowhere/Known", 0), ("", 0)])
def test_sensor_logger_starts_in_the_phones_time_zone(drive, bundle, zone, hours):
    start = read_log(bundle(sensor_logger(drive, 1, f"recording timezone,platform\n{zone},android"))).start
    assert start.utcoffset().total_seconds() == 3600 * hours
    assert start.timestamp() == pytest.approx(nanos(drive)[0] / 1e9, rel=0, abs=1e-3)


def test_phyphox_starts_in_the_phones_time_zone(drive, bundle):
    clock = "event,experiment time,system time,system time text\nSTART,0,1.75E9,2025-06-15 11:06:40.000 UTC-04:00\n"
    recording = read_log(bundle({"Raw Data.csv": drive.text(), "meta/time.csv": clock, "meta/device.csv": "a,b\n"}))
    assert recording.start.isoformat() == "2025-06-15T11:06:40-04:00"


def test_sensor_logger_json(drive, save):
    records = [{"sensor": "Metadata", "platform": "ios", "version": "3"}]
    for name, content in sensor_logger(drive, -1, None).items():
        header, *rows = [line.split(",") for line in content.splitlines()] if name[:2] in "Ac Gr Gy" else [[]]
        records += [{"sensor": name[:-4], **dict(zip(header, row, strict=True))} for row in rows]
    drive.check(read_log(save(json.dumps(records), "trip.json")))


def test_phyphox_pauses_are_gaps(drive, bundle):
    parts = {
        f"{name}.csv": drive.text('"Time (s)";' + xyz(f'"{{}} ({unit})"', ";"), drive.time, values, separator=";")
        for name, unit, values in [
            ("Linear Accelerometer", "m/s^2", linear(drive)),
            ("Accelerometer", "m/s^2", drive.accel),
            ("Gyroscope", "rad/s", drive.gyro),
        ]
    }
    parts["meta/device.csv"] = '"property";"value"\n"deviceBrand";"Apple"\n'
    parts["meta/time.csv"] = (
        '"event";"experiment time";"system time"\n"START";0.0E0;1.0E9\n"PAUSE";29.99;1000000029.99\n'
        '"START";29.99;1000000129.99\n'
    )
    drive.time += 100 * (drive.time >= 30)
    drive.check(read_log(bundle({name: content.replace(".", ",") for name, content in parts.items()})))


def test_sensors_at_their_own_rates_are_joined_on_time(make_drive, bundle):
    fine = make_drive(rate=100, noise=0)
    parts = {
        name: fine.text(header, nanos(fine)[rows], values[rows])
        for name, header, values, rows in [
            ("acelerometro_terra.csv", "uptimeNanos,x,y,z", fine.accel, slice(0, None, 4)),
            ("aceleracaoLinear_terra.csv", "uptimeNanos,x,y,z", linear(fine), slice(0, None, 4)),
            ("giroscopio_terra.csv", "uptimeNanos,x,y,z", fine.gyro, slice(0, None, 3)),
            ("campoMagnetico_terra.csv", "uptimeNanos,x,y,z", fine.accel, slice(0, None, 10)),
            ("gps.csv", "uptimeNanos,speed", fine.speed, slice(50, 4000, 100)),
        ]
    }
    recording = read_log(bundle(parts | {"groundTruth.csv": "evento, inicio, fim\nfreada,1,2\n"}))
    fine.check(recording, slice(0, None, 4))
    np.testing.assert_allclose(recording.speed[20:950], fine.speed[80:3800:4], atol=0.1)
    assert np.isnan(recording.speed[1100:]).all()
    assert (recording.mount, recording.mag.shape) == ("earth", recording.accel.shape)


def test_sensors_from_different_runs_are_refused(drive, bundle):
    parts = {"acc.csv": drive.text("t,x,y,z", drive.time, drive.accel)}
    parts["gyro.csv"] = drive.text("t,x,y,z", drive.time + 500, drive.gyro)
    with pytest.raises(InputError, match="do not overlap in time"):
        read_log(bundle(parts))


def test_kitti(make_drive, bundle):
    drive = make_drive(8, 10)
    table = np.zeros((len(drive.time), 30))
    table[:, 0], table[:, 1], table[:, 8] = drive.latitude, drive.longitude, drive.speed
    table[:, 11:14], table[:, 17:20] = drive.accel, drive.gyro
    parts = {f"oxts/data/{number:010}.txt": " ".join(map(str, row)) for number, row in enumerate(table)}
    parts["oxts/timestamps.txt"] = "\n".join(clock(drive, "%Y-%m-%d %H:%M:%S.%f000"))
    del parts["oxts/data/0000000007.txt"]
    recording = read_log(bundle(parts))
    rows = np.arange(len(table)) != 7
    drive.check(recording, rows)
    np.testing.assert_allclose(recording.positions, np.c_[drive.time, table[:, :2]][rows])


def test_gnsslogger(drive, save):
    lines = [
        "# Version: v3",
        f"# Accel,utcTimeMillis,elapsedRealtimeNanos,{xyz('Accel{}Mps2')}",
        f"# UncalAccel,utcTimeMillis,elapsedRealtimeNanos,{xyz('UncalAccel{}Mps2')},{xyz('Bias{}Mps2')}",
        f"# UncalGyro,utcTimeMillis,elapsedRealtimeNanos,{xyz('UncalGyro{}RadPerSec')},{xyz('Drift{}RadPerSec')}",
        "# Fix,Provider,LatitudeDegrees,LongitudeDegrees,SpeedMps,elapsedRealtimeNanos",
    ]
    for row, stamp in enumerate(nanos(drive) % 10**12):
        for kind, values in (("UncalAccel", drive.accel), ("UncalGyro", drive.gyro)):
            lines.append(",".join(map(str, [kind, 1700000000000 + row, stamp, *(values[row] + 0.25), *[0.25] * 3])))
        if row % 20 == 0:
            lines += [f"Fix,GPS,{drive.latitude[row]},{drive.longitude[row]},{drive.speed[row]},{stamp}"]
            lines += [f"Fix,NLP,1,1,,{stamp}", "Status,1,2,3"]
    recording = read_log(save("\r\n".join(lines) + "\r\n", "gnss_log.txt"))
    drive.check(recording)
    np.testing.assert_allclose(recording.speed[::20], drive.speed[::20], rtol=1e-5)
    assert len(recording.positions) == 70


def test_a_row_for_each_sensor(drive, save):
    accel = drive.text("time,sensor,x,y,z", drive.time, same(drive, "ACC"), drive.accel)
    gyro = drive.text("", drive.time, same(drive, "GYRO"), drive.gyro)
    drive.check(read_log(save(accel + gyro)))
    blank = np.full(drive.accel.shape, "")
    accel = drive.text("time,ax,ay,az,gx,gy,gz", drive.time, drive.accel, blank)
    drive.check(read_log(save(accel + drive.text("", drive.time, blank, drive.gyro))))


def test_several_devices_need_a_choice(drive, save):
    header = f"time,DeviceName,{xyz('Acc{}(g)')},{xyz('As{}(°/s)')}"
    tables = [
        drive.text(header, drive.time, same(drive, name), sign * drive.accel / G, np.degrees(drive.gyro)).splitlines()
        for name, sign in (("WT1", -1), ("WT2", 1))
    ]
    path = save("\n".join([line for pair in zip(*tables, strict=True) for line in pair][1:]))
    with pytest.raises(InputError, match=r"several devices.*WT1, WT2.*--sensor"):
        read_log(path)
    drive.check(read_log(path, ReadOptions(sensor="WT2")))


def test_an_archive_of_several_logs_is_refused(drive, tmp_path):
    with zipfile.ZipFile(tmp_path / "logs.zip", "w") as archive:
        archive.writestr("a.csv", drive.text())
        archive.writestr("b.csv", drive.text())
    with pytest.raises(InputError, match=r"several logs \(a, b\)"):
        read_log(tmp_path / "logs.zip")


@pytest.mark.parametrize("name", ["big.zip", "big.csv.gz"])
def test_expansion_is_limited(tmp_path, monkeypatch, name):
    monkeypatch.setattr(limits, "FREE_EXPANSION_BYTES", 1 << 20)
    content = b"time,ax,ay,az\n" + b"0,0,0,1\n" * 10**6
    if name.endswith("zip"):
        with zipfile.ZipFile(tmp_path / name, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("a.csv", content)
    else:
        (tmp_path / name).write_bytes(gzip.compress(content))
    with pytest.raises(InputError, match="200 times its size"):
        read_log(tmp_path / name)


def test_size_samples_and_lines_are_limited(drive, save, monkeypatch):
    with pytest.raises(InputError, match="a line is longer than the limit"):
        read_log(save(drive.text() + "1" * (3 << 20)))
    path = save(drive.text())
    monkeypatch.setattr(limits, "MAX_SAMPLES", 1000)
    with pytest.raises(InputError, match="limit of 1,000 samples"):
        read_log(path)
    with pytest.raises(InputError, match="larger than the limit of 16 GiB"):
        limits.check_size(17 << 30, 17 << 30)
