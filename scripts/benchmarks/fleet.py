"""`imunet recognize` on one Parquet table of a fleet. `FLEET_HOURS=1000` is the full size, and takes 6 GB of disk."""

import os
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from pyarrow import parquet

from benchmarks.harness import Case
from benchmarks.product import HOUR, _log, _recognize

DEVICES = 20
FULL_HOURS = 1000
FIRST_SECOND = 1_700_000_000
AXES = ("ax", "ay", "az", "gx", "gy", "gz")


def _round(number: int, devices: int) -> pa.Table:
    """One trip of an hour at 50 Hz from each device, all at once, so that their rows alternate."""
    logs = [_log(HOUR, (number + device) % 4) for device in range(devices)]
    owners = np.repeat(np.arange(devices, dtype=np.int32), [len(log.time) for log in logs])
    seconds = np.concatenate([log.time for log in logs]) + FIRST_SECOND + 2 * HOUR * number
    order = np.argsort(seconds, kind="stable")
    values = np.concatenate([np.hstack([log.accel, log.gyro]) for log in logs])[order]
    columns = {
        "device_id": pa.array([f"van{device:02}" for device in range(devices)]).take(owners[order]),
        "trip_id": number * DEVICES + owners[order].astype(np.int64),
        "time": pa.array(np.rint(1e6 * seconds[order]).astype(np.int64), pa.timestamp("us", "UTC")),
    }
    return pa.table(columns | dict(zip(AXES, values.T, strict=True)))


def write_fleet(path: Path, hours: int) -> None:
    """Compressed with Snappy in row groups of a million, as pyarrow does by default."""
    with parquet.ParquetWriter(path, _round(0, 1).schema, use_dictionary=["device_id", "trip_id"]) as writer:
        for number, done in enumerate(range(0, hours, DEVICES)):
            writer.write_table(_round(number, min(DEVICES, hours - done)))


def cases(suite: str, device: torch.device) -> Iterator[Case]:
    if suite == "sweeps" or device.type != "cpu":
        return
    hours = int(os.environ.get("FLEET_HOURS", DEVICES))
    with tempfile.TemporaryDirectory() as folder:
        write_fleet(table := Path(folder, "fleet.parquet"), hours)
        yield Case(
            "imunet recognize",
            f"one table of {hours:,} trips of 1 h",
            partial(_recognize, table),
            target=30_000 if hours >= FULL_HOURS else None,
            driving_seconds=hours * HOUR,
            slow=True,
            peak_bytes=int,
            memory_limit=int(2e9),
        )
