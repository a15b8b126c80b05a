"""The two binary layouts that WitMotion sensors write to SD cards. Files lose bytes, so frames are searched for."""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from imunet.io.tables.files import BLOCK_BYTES, File
from imunet.io.tables.sheet import BATCH_ROWS, Sheet, arrow_sheet

_START = 0x55
_FRAME, _FRAME_BYTES = 0x61, 28  # acceleration, rates, angles and time; no checksum
_TIME, _ACCEL, _GYRO, _LAST_KIND, _PACKET_BYTES = 0x50, 0x51, 0x52, 0x5F, 11  # one quantity and a checksum
_SCALES = np.repeat(np.array([16, 2000], np.float32) / 32768, 3)
_HEADER = ["ax (g)", "ay (g)", "az (g)", "gx (deg/s)", "gy (deg/s)", "gz (deg/s)"]


class Samples(NamedTuple):
    """N decoded samples."""

    counts: np.ndarray  # (N, 6) int16, or (N, 3) with no gyroscope
    clock: np.ndarray  # (N,) seconds if `timed`, else sample numbers
    timed: bool
    skipped_bytes: int


def is_witmotion(head: bytes) -> bool:
    """Whether the start of a file holds frames of either layout."""
    return (b"\x55\x61" in head or b"\x55\x51" in head) and len(decode(head).clock) > 1


def witmotion_sheet(file: File) -> Sheet:
    """A binary file as a sheet."""
    samples = decode(file.read())
    header = ["time (s)" if samples.timed else "sample", *_HEADER[: samples.counts.shape[1]]]

    def batches() -> Iterator[pa.RecordBatch]:
        for start in range(0, len(samples.clock), BATCH_ROWS):
            rows = slice(start, start + BATCH_ROWS)
            values = samples.counts[rows] * _SCALES[: len(header) - 1]
            yield pa.RecordBatch.from_arrays([samples.clock[rows], *values.T], header)

    sheet = arrow_sheet(file.stem, "WitMotion binary", header, batches)
    sheet.continuous, sheet.zero = True, datetime(2000, 1, 1) if samples.timed else None
    if samples.skipped_bytes:
        sheet.notes.append(f"Skipped {samples.skipped_bytes:,} bytes that are damaged, or may be.")
    return sheet


def decode(data: bytes) -> Samples:
    """The samples of whichever layout the bytes hold."""
    raw = np.frombuffer(data, np.uint8)
    start = data[:BLOCK_BYTES]
    return _decode_frames(raw) if start.count(b"\x55\x61") > start.count(b"\x55\x51") else _decode_packets(raw)


def _decode_frames(raw: np.ndarray) -> Samples:
    starts = _starts(raw, _FRAME_BYTES, _FRAME, _FRAME)
    time = _seconds(_gather(raw, starts + 20, 8))
    starts, time = starts[~np.isnan(time)], time[~np.isnan(time)]
    counts = _gather(raw, starts + 2, 12).view("<i2")
    doubted = np.flatnonzero(_spliced(time))
    beside = counts[np.minimum(doubted + np.array([[-1], [1]]), len(counts) - 1)]
    is_repeated = (beside == counts[doubted]).all(axis=2)  # a frame that another repeats is no invention
    torn = doubted[~(is_repeated[0] | (is_repeated[1] & (doubted < len(counts) - 1)))]
    counts, time = np.delete(counts, torn, axis=0), np.delete(time, torn)
    return Samples(counts, time, True, max(0, len(raw) - _FRAME_BYTES * len(time)))


def _spliced(time: np.ndarray) -> np.ndarray:
    """Which frames may be the halves of two. Losing a multiple of 28 bytes leaves every header in place.

    Only the clock shows it, by a longer step than those beside it. But a sound clock also skips a beat, at nearly
    even intervals, so a double step is doubted only if it breaks that rhythm.
    """
    steps = np.diff(time)
    if len(steps) < 3:
        return np.zeros(len(time), bool)
    beside = np.minimum(np.r_[steps[1], steps[:-1]], np.r_[steps[1:], steps[-2]])
    usual = np.maximum(beside, np.median(steps))
    odd = (steps > 1.5 * usual) | (steps < 0)
    skips = np.flatnonzero(odd & (steps > 0) & (steps < 2.5 * usual))
    if len(skips) > 10:
        spacing = np.diff(skips)
        is_even = spacing > 0.6 * np.median(spacing)
        odd[skips[np.r_[False, is_even] & np.r_[is_even, False]]] = False
    return np.r_[False, odd]


def _decode_packets(raw: np.ndarray) -> Samples:
    starts = _starts(raw, _PACKET_BYTES, _TIME, _LAST_KIND)
    starts = np.concatenate([_sound(raw, part) for part in np.array_split(starts, 1 + len(starts) // BATCH_ROWS)])
    kinds = raw[1:][starts]
    skipped = max(0, len(raw) - _PACKET_BYTES * len(starts))
    is_accel = kinds == _ACCEL
    cycle = np.median(np.diff(starts[is_accel][:BATCH_ROWS])) if is_accel.sum() > 1 else 1
    has_gyro, timed = (2 * np.count_nonzero(kinds == kind) > is_accel.sum() for kind in (_GYRO, _TIME))
    touch = np.diff(starts) == _PACKET_BYTES  # packets that do not touch may belong to different samples
    if has_gyro:
        is_accel &= np.r_[touch & (kinds[1:] == _GYRO), False]
    if timed:
        is_accel &= np.r_[False, touch & (kinds[:-1] == _TIME)]
    accel = starts[is_accel]
    del starts, kinds, touch, is_accel
    offsets = (2, 2 + _PACKET_BYTES) if has_gyro else (2,)
    counts = np.hstack([_gather(raw, accel + offset, 6) for offset in offsets]).view("<i2")
    if timed:
        time = _seconds(_gather(raw, accel - _PACKET_BYTES + 2, 8))
        return Samples(counts[~np.isnan(time)], time[~np.isnan(time)], True, skipped)
    numbers = np.cumsum(np.maximum(1, np.rint(np.diff(accel, prepend=accel[:1]) / cycle)))
    return Samples(counts, numbers, False, skipped)


def _sound(raw: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """The packets whose checksum holds. The sum of bytes wraps at 256, as the checksum does."""
    packets = _gather(raw, starts, _PACKET_BYTES)
    return starts[np.einsum("ij->i", packets[:, :10]) == packets[:, 10]]


def _starts(raw: np.ndarray, size: int, first_kind: int, last_kind: int) -> np.ndarray:
    """Where a header stands that has another header, or the end of the file, one frame on."""
    found = [np.empty(0, np.int32)]
    for offset in range(0, len(raw) - size + 1, BLOCK_BYTES):
        block = raw[offset : offset + BLOCK_BYTES + size + 1]
        if offset + len(block) == len(raw):
            block = np.append(block, np.array([_START, first_kind], np.uint8))
        header = (block[:-1] == _START) & (block[1:] >= first_kind) & (block[1:] <= last_kind)
        if offset + len(block) > len(raw):
            header[-2] = block[-3] == _START  # a file may end one byte into a header
        found.append(offset + np.flatnonzero((header[:-size] & header[size:])[:BLOCK_BYTES]).astype(np.int32))
    return np.concatenate(found)


def _gather(raw: np.ndarray, starts: np.ndarray, size: int) -> np.ndarray:
    if len(starts) == 0:
        return np.empty((0, size), np.uint8)
    return np.lib.stride_tricks.sliding_window_view(raw, size)[starts]


def _seconds(stamps: np.ndarray) -> np.ndarray:
    """Rows of year, month, day, hour, minute, second and two bytes of milliseconds; NaN where that is no time."""
    year, month, day, hour, minute, second = stamps[:, :6].T
    milliseconds = stamps.view("<u2")[:, 3]
    valid = (year < 100) & (month <= 12) & (day <= 31) & (hour < 24) & (minute < 60) & (second < 60)
    month_starts = np.arange("1999-12", "2300-01", dtype="M8[M]").astype("M8[D]").astype(np.int32) - 10957
    days = month_starts[year * np.int16(12) + month] + day
    seconds = days * 86400.0 + (hour * np.int32(3600) + minute * np.int32(60) + second)
    return np.where(valid & (milliseconds < 1000), seconds + milliseconds / 1000, np.nan)
