"""A table that names no trips may hold months of each device. It is then cut into days, at gaps where it has them."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from itertools import pairwise

import numpy as np
import pyarrow as pa

from imunet.io.limits import MAX_SPAN_SECONDS
from imunet.io.tables.cells import is_text, numbers
from imunet.io.trips.keys import Key

SLOT_SECONDS = 600  # a slot with no rows is a gap at which a log may be cut
MOST_ROWS = 9_000_000  # of one device among several, as one log: 50 hours at 50 Hz
_SLOTS_IN_DAY = 86_400 // SLOT_SECONDS
_LEAST_ROWS = 20  # fewer in a slot may be wrong stamps
_UNIX_SECONDS = (1e9, 4e9)


def slots(time: pa.Array) -> pa.Array:
    """The ten minutes since 1970 that each stamp falls in. Null if it is no date, Unix time or ISO 8601 text."""
    if is_text(time):
        import pyarrow.compute as pc

        starts = pc.utf8_slice_codeunits(time.cast(pa.string()), 0, len("2024-05-01T08:0")).dictionary_encode()
        return pa.array(map(_slot_of, starts.dictionary.to_pylist()), pa.int64()).take(starts.indices)
    stamps = numbers(time).astype(np.float64, copy=False)
    seconds = stamps
    for size in (1e3, 1e6, 1e9):
        if (is_finer := stamps >= _UNIX_SECONDS[0] * size).any():
            seconds = np.where(is_finer, stamps / size, seconds)
    is_date = (seconds >= _UNIX_SECONDS[0]) & (seconds < _UNIX_SECONDS[1])
    return pa.array((np.where(is_date, seconds, 0) / SLOT_SECONDS).astype(np.int64), mask=~is_date)


def _slot_of(start: str) -> int | None:
    with suppress(ValueError):
        return int(datetime.fromisoformat(f"{start}0").replace(tzinfo=UTC).timestamp()) // SLOT_SECONDS
    return None


def days_of(counts: Mapping[Key, int]) -> dict[Key, Key] | None:
    """From the rows of each (*key, slot) to its (*key, day), or `None` if every key makes one log as it is."""
    used: dict[Key, list[int]] = defaultdict(list)
    rows: dict[Key, int] = defaultdict(int)
    for key, count in counts.items():
        rows[key[:-1]] += count
        if isinstance(key[-1], int) and count >= _LEAST_ROWS:
            used[key[:-1]].append(key[-1])
    is_long = any((max(own) - min(own) + 1) * SLOT_SECONDS > MAX_SPAN_SECONDS for own in used.values())
    if not (is_long or (used and len(rows) > 1 and max(rows.values()) > MOST_ROWS)):
        return None
    firsts = {key: _first_slots(sorted(own)) for key, own in used.items()}

    def day(key: Key, slot: object) -> str | None:
        if key not in firsts:
            return None
        # A trip's first few rows may lie in the slot before its first full one.
        first = firsts[key][max(bisect_right(firsts[key], slot + 1 if isinstance(slot, int) else 0) - 1, 0)]
        return str(date(1970, 1, 1) + timedelta(days=first // _SLOTS_IN_DAY))

    return {key: (*key[:-1], day(key[:-1], key[-1])) for key in counts}


def _first_slots(used: list[int]) -> list[int]:
    """Where each day's log begins: after the day's first gap, or about midnight if there is none for a whole day."""
    firsts = used[:1]
    for before, slot in pairwise(used):
        days_on = slot // _SLOTS_IN_DAY - firsts[-1] // _SLOTS_IN_DAY
        if days_on > 1 or (days_on == 1 and slot - before > 2):
            firsts.append(slot)
    return firsts
