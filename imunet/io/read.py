"""Any log to a Recording."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from imunet.errors import InputError
from imunet.io.find import log_name
from imunet.io.options import ReadOptions
from imunet.io.recording import Recording

PLAIN = ["time", "ax", "ay", "az", "gx", "gy", "gz", "mx", "my", "mz"]


def read_log(log: Any, options: ReadOptions | None = None) -> Recording:
    """Read a path, a table, a dict of arrays or an (N, 7+) array."""
    if isinstance(log, Recording):
        return log
    name = "log"
    if isinstance(log, str | Path):
        name = log_name(Path(log))
        try:
            if str(log).endswith(".parquet"):
                from pyarrow import parquet

                log = parquet.ParquetFile(log).read()
            else:
                log = pyarrow.csv.read_csv(log)
        except pa.ArrowInvalid as error:
            raise InputError(f"{name}: {error}") from None
    if isinstance(log, np.ndarray):
        log = dict(zip(PLAIN, log.T, strict=False))
    names = log.column_names if isinstance(log, pa.Table) else list(log)
    if missing := [key for key in PLAIN[:7] if key not in names]:
        raise InputError(f"{name}: no column {', '.join(missing)}")
    time, rows = np.unique(np.asarray(log["time"], np.float64), return_index=True)

    def axes(prefix: str) -> np.ndarray:
        return np.stack([np.asarray(log[prefix + axis], np.float32)[rows] for axis in "xyz"], axis=1)

    speed = np.asarray(log["speed"], np.float32)[rows] if "speed" in names else None
    return Recording(name, time - time[0], axes("a"), axes("g"), axes("m") if "mx" in names else None, speed)
