"""Tables, data frames and arrays in memory, as sheets."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from imunet.errors import InputError
from imunet.io.options import PLAIN_COLUMNS
from imunet.io.tables.sheet import BATCH_ROWS, Sheet, arrow_sheet


def memory_sheet(log: Any) -> Sheet:
    """An Arrow table, a data frame, a mapping of columns, or an array whose columns are in the plain order."""
    if hasattr(log, "iloc"):  # pandas, where time may be the index
        is_timed = log.index.name is not None or log.index.dtype.kind in "mMf"
        log = log.rename_axis(log.index.name or "time").reset_index(allow_duplicates=True) if is_timed else log
        table = _table([(str(name), column) for name, column in log.items()])
    elif hasattr(log, "__arrow_c_stream__"):
        table = pa.RecordBatchReader.from_stream(log).read_all()
    elif isinstance(log, Mapping):
        table = _table([(str(name), column) for name, column in log.items()])
    elif isinstance(log, Sequence) or hasattr(log, "__array__"):
        table = _table(_array_columns(_as_array(log)))
    else:
        raise InputError(f"a log is a path, a table, a mapping of columns or an array, not {type(log).__name__}")
    return arrow_sheet("log", "table", table.column_names, partial(table.to_batches, BATCH_ROWS))


def _as_array(values: Any) -> np.ndarray:
    try:
        return np.asarray(values)
    except ValueError:
        raise InputError("the rows differ in length") from None


def _array_columns(array: np.ndarray) -> list[tuple[str, Any]]:
    if array.dtype.names:
        return [(name, array[name]) for name in array.dtype.names]
    names = {6: PLAIN_COLUMNS[1:7], 8: (*PLAIN_COLUMNS[:7], "speed"), 9: PLAIN_COLUMNS[:7]}
    if array.ndim != 2 or not 6 <= array.shape[1] <= 64:
        raise InputError(
            f"an array has a row for each sample, of time, ax ay az, gx gy gz, not the shape {array.shape}"
        )
    return list(zip(names.get(array.shape[1], PLAIN_COLUMNS[:11]), array.T, strict=False))


def _table(named: list[tuple[str, Any]]) -> pa.Table:
    """Columns as a table. An (N, 3) array gives three."""
    names, columns = [], []
    for name, column in named:
        values = _as_array(column)
        is_vector = values.ndim == 2 and values.shape[1] == 3
        if values.ndim != 1 and not is_vector:
            continue
        for suffix, part in zip(("_x", "_y", "_z"), values.T, strict=True) if is_vector else [("", values)]:
            names.append(name + suffix)
            if part.dtype.kind in "fiu":
                columns.append(pa.array(part.astype(part.dtype.newbyteorder("="), copy=False)))
            else:
                columns.append(pa.array(part if part.dtype.kind in "mM" else part.astype(str).tolist()))
    if len(lengths := {len(column) for column in columns}) > 1:
        raise InputError(f"the columns differ in length, from {min(lengths)} to {max(lengths)}")
    return pa.Table.from_arrays(columns, names=names)
