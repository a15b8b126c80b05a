"""A Parquet folder or a Spark group holds its rows in no order, where a log file holds them as they were recorded."""

import numpy as np
import pyarrow as pa

from imunet.io.names import meaning
from imunet.io.options import ReadOptions
from imunet.io.tables.cells import is_text, numbers

_ROUGHER = 1.2


def in_time_order(trip: pa.Table, options: ReadOptions) -> pa.Table:
    """The trip sorted by time, unless its clock was set back: then sorting would shuffle two stretches together."""
    import pyarrow.compute as pc

    names = trip.column_names
    meanings = {index: item for index, name in enumerate(names) if (item := meaning(name))}
    clocks = sorted((item.rank, index) for index, item in meanings.items() if item.sensor == "time")
    named = str(options.columns.get("time"))
    if named not in names and not clocks:
        return trip
    time = trip.column(names.index(named) if named in names else clocks[0][1])
    if time.null_count == len(time) or not pc.any(pc.less(time[1:], time[:-1])).as_py():
        return trip
    ordered = trip.take(pc.sort_indices(time))
    axes = [index for index, name in enumerate(names) if name in options.columns.values() and name != named]
    axes += [index for index, item in meanings.items() if item.axis]
    for index in axes:
        if not is_text(trip.column(index)) and _roughness(ordered, index) > _ROUGHER * _roughness(trip, index):
            return trip
    return ordered


def _roughness(trip: pa.Table, index: int) -> float:
    return float(np.nansum(np.abs(np.diff(numbers(trip.column(index).combine_chunks())))))
