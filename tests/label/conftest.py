from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from imunet.simulate import SCENARIOS, simulate_drive

TRACKED = replace(SCENARIOS["calm"], roads=("town",), rates=(10,), speed_lag=(1, 1.2), speed_glitches_per_hour=20)


@pytest.fixture(scope="session")
def vans():
    """Drives by their name in `table`."""
    return {name: simulate_drive(240, (9, seed), TRACKED) for seed, name in enumerate(("a", "b/c", "d"))}


@pytest.fixture
def table(vans, tmp_path):
    """One long table, in which the last van has no speed."""
    parts = []
    for name, drive in vans.items():
        log = drive.recording
        columns = dict(zip(("ax", "ay", "az", "gx", "gy", "gz"), np.hstack([log.accel, log.gyro]).T, strict=True))
        speed = log.speed * np.float32("nan" if name == "d" else 1)
        parts.append(pa.table({"vehicle": [name] * len(speed), "time": log.time, **columns, "speed": speed}))
    (tmp_path / "logs").mkdir()
    parquet.write_table(pa.concat_tables(parts), tmp_path / "logs" / "vans.parquet")
    return tmp_path / "logs" / "vans.parquet"
