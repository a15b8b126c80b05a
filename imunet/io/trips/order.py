"""A Parquet folder or a Spark group holds its rows in no order, where a log file holds them as they were recorded."""

import numpy as np
import pyarrow as pa

from imunet.io.names import meaning
from imunet.io.options import ReadOptions
from imunet.io.tables.cells import is_text, numbers

_ROUGHER = 1.2


def time_column(names: list[str], options: ReadOptions) -> int | None:
    """The column that the user has named, or else the one whose name is most like a clock's."""
    if (named := str(options.columns.get("time"))) in names:
        return names.index(named)
    clocks = [
        (item.rank, index) for index, name in enumerate(names) if (item := meaning(name)) and item.sensor == "time"
    ]
    return min(clocks)[1] if clocks else None


def in_time_order(trip: pa.Table, options: ReadOptions) -> pa.Table:
    """The trip sorted by time, unless its clock was set back: then sorting would shuffle two stretches together."""
    import pyarrow.compute as pc

    names = trip.column_names
    meanings = {index: item for index, name in enumerate(names) if (item := meaning(name))}
    if (clock := time_column(names, options)) is None:
        return trip
    time = trip.column(clock)
    if time.null_count == len(time) or not pc.any(pc.less(time[1:], time[:-1])).as_py():
        return trip
    ordered = trip.take(pc.sort_indices(time))
    axes = [index for index, name in enumerate(names) if name in options.columns.values() and index != clock]
    axes += [index for index, item in meanings.items() if item.axis]
    for index in axes:
        if not is_text(trip.column(index)) and _roughness(ordered, index) > _ROUGHER * _roughness(trip, index):
            return trip
    return ordered


def _roughness(trip: pa.Table, index: int) -> float:
    return float(np.nansum(np.abs(np.diff(numbers(trip.column(index).combine_chunks())))))
