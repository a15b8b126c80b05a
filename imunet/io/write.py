"""Writing the plain log."""

from pathlib import Path

import pyarrow as pa
import pyarrow.csv

from imunet.errors import InputError
from imunet.io.atomic import atomic_path
from imunet.io.recording import Recording


def write_log(path: str | Path, recording: Recording) -> None:
    """Write `time, ax ay az, gx gy gz, mx my mz, speed`, as far as present, to a `.csv` or `.parquet` file."""
    path = Path(path)
    if path.suffix.lower() not in (".csv", ".parquet"):
        raise InputError(f"{path}: a log is written as .csv or .parquet")
    columns = {"time": recording.time}
    for prefix, values in (("a", recording.accel), ("g", recording.gyro), ("m", recording.mag)):
        if values is not None:
            columns |= {prefix + axis: values[:, index] for index, axis in enumerate("xyz")}
    if recording.speed is not None:
        columns["speed"] = recording.speed
    table = pa.table(columns)
    with atomic_path(path) as temporary:
        if path.suffix.lower() == ".parquet":
            from pyarrow import parquet

            parquet.write_table(table, temporary, use_dictionary=False, compression="none")
        else:
            with temporary.open("wb") as file:
                file.write((",".join(columns) + "\n").encode())
                pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=False))
