"""WitMotion's binary layouts, against an encoder written from the protocol."""

import struct
from datetime import datetime, timedelta

import numpy as np
import pytest

from imunet.errors import InputError
from imunet.io import ReadOptions, read_log
from imunet.io.tables import witmotion

G = 9.80665
LAYOUTS = ["frames", "packets", "packets without time"]


def counts_of(drive):
    return np.rint(np.c_[drive.accel / (16 * G), np.degrees(drive.gyro) / 2000] * 32768).astype(np.int16)


def packet(kind, payload):
    body = bytes([0x55, kind]) + payload
    return body + bytes([sum(body) % 256])


def encode(layout, time, counts):
    data = bytearray()
    for seconds, row in zip(time, counts.tolist(), strict=True):
        now = datetime(2024, 2, 29, 23, 59, 58) + timedelta(seconds=seconds)
        stamp = struct.pack("<6BH", now.year - 2000, *now.timetuple()[1:6], now.microsecond // 1000)
        if layout == "frames":
            data += b"\x55\x61" + struct.pack("<9h", *row, 1, 2, 3) + stamp
        else:
            data += packet(0x50, stamp) * (layout == "packets")
            for kind, values in ((0x51, row[:3]), (0x52, row[3:]), (0x53, [1, 2, 3])):
                data += packet(kind, struct.pack("<4h", *values, 2500))
    return data


@pytest.mark.parametrize("layout", LAYOUTS)
def test_values(drive, save, layout):
    path = save(bytes(encode(layout, drive.time, counts_of(drive))), "WIT1.TXT")
    drive.check(read_log(path, ReadOptions(rate=20)), within=0.003)


def test_no_time_asks_for_the_rate_and_lost_bytes_keep_it(drive, save):
    data = encode("packets without time", drive.time, counts_of(drive))
    data[3300:3630] = bytes(330)
    path = save(bytes(data), "WIT1.TXT")
    with pytest.raises(InputError, match="--rate"):
        read_log(path)
    drive.check(read_log(path, ReadOptions(rate=20)), np.r_[:100, 110:1400], within=0.003)


@pytest.mark.parametrize("step", [694, 36000, -860, -0.3])
def test_clock_steps_are_closed(drive, save, step):
    data = encode("frames", drive.time + step * (drive.time >= 30), counts_of(drive))
    recording = read_log(save(bytes(data), "WIT1.TXT"))
    drive.check(recording, np.arange(1400) != 600, seconds=1.0, within=0.003)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_frames_across_blocks(drive, monkeypatch, layout):
    monkeypatch.setattr(witmotion, "BLOCK_BYTES", 101)
    counts = counts_of(drive)[:130]
    for length in range(100, 130):
        samples = witmotion.decode(bytes(encode(layout, drive.time[:length], counts[:length])))
        np.testing.assert_array_equal(samples.counts, counts[:length])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_damage_invents_no_sample(layout):
    """Bytes are cut, inserted and, where there is a checksum to show it, changed."""
    counts = np.random.default_rng(0).integers(-32768, 32768, (300, 6)).astype(np.int16)
    counts[::7, 1] = 0x6155  # values that look like headers
    counts[::5, 4] = 0x5155
    time = np.arange(300) * 0.005
    clean = encode(layout, time, counts)
    # Packets with no time cannot show that whole samples are missing between them, so each sensor is held apart.
    parts = [slice(3), slice(3, 6)] if layout != "frames" else [slice(6)]
    real = [set(map(tuple, counts[:, part].tolist())) for part in parts]
    for seed in range(300):
        rng = np.random.default_rng(seed)
        data = clean.copy()
        for start in sorted(rng.choice(np.arange(200, len(clean) - 400, 400), 4, replace=False), reverse=True):
            start, size = start + rng.integers(44), rng.integers(1, 120)
            if seed % 3 == 0:
                del data[start : start + size]
            elif seed % 3 == 1:
                data[start:start] = rng.bytes(size)
            elif layout == "frames":
                data[start : start + 28 + size] = rng.bytes(28 + size)
            else:
                data[start] ^= size
        samples = witmotion.decode(bytes(data[rng.integers(30) : len(data) - rng.integers(30)]))
        assert len(samples.counts) > 265
        for part, rows in zip(parts, real, strict=True):
            assert set(map(tuple, samples.counts[:, part].tolist())) <= rows, seed


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_cut_or_corruption_is_read_or_refused(drive, save, layout):
    clean = encode(layout, drive.time[:200], counts_of(drive)[:200])
    outcomes = set()
    for seed in range(90):
        rng = np.random.default_rng(seed)
        data = np.frombuffer(clean, np.uint8)[: 3 * seed if seed % 2 else None].copy()
        hits = rng.random(len(data)) < rng.choice([0.001, 0.03, 0.5])
        data[hits] = rng.integers(0, 256, hits.sum())
        try:
            recording = read_log(save(data.tobytes(), "WIT1.TXT"), ReadOptions(rate=20))
        except InputError:
            outcomes.add("refused")
        else:
            outcomes.add("read")
            assert len(recording.time) <= 200
            assert (np.diff(recording.time) > 0).all()
    assert outcomes == {"read", "refused"}
