"""The date and time of day at which a log's clock reads zero."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo

import numpy as np

from imunet.io.signals.clock import unix_unit
from imunet.io.signals.columns import Channel
from imunet.io.tables.stamps import UNIX_EPOCH, StampParser, match_stamp, midnight

_EPOCHS = {
    "days": [datetime(1899, 12, 30)],  # spreadsheets
    "100ns": [datetime(1601, 1, 1, tzinfo=UTC), datetime(1, 1, 1)],  # FILETIME and .NET
}
_YEARS = range(2000, 2050)  # outside these, a clock was never set or is no calendar


def later(zero: datetime | None, seconds: float) -> datetime | None:
    """The time that is `seconds` after `zero`, if there is one."""
    with suppress(OverflowError, ValueError):
        return zero + timedelta(seconds=float(seconds)) if zero else None
    return None


def plausible(moment: datetime | None) -> datetime | None:
    """`moment`, if a log can have been recorded then."""
    return moment if moment and moment.year in _YEARS else None


def in_zone(moment: datetime | None, zone: tzinfo | None) -> datetime | None:
    """`moment` at the offset that `zone` had then. It is fixed, so that adding seconds is right when clocks change."""
    if not (moment and moment.tzinfo and zone):
        return moment
    return moment.astimezone(timezone(moment.astimezone(zone).utcoffset() or timedelta()))


def seconds_between(first: datetime, second: datetime) -> float:
    """From `first` to `second`. A time with no zone is taken to be in the zone of the other."""
    return (
        second.replace(tzinfo=second.tzinfo or first.tzinfo) - first.replace(tzinfo=first.tzinfo or second.tzinfo)
    ).total_seconds()


def numeric_zero(unit: str, seconds: float) -> datetime | None:
    """The epoch of a numeric clock that reads `seconds`, if it counts from a known one."""
    return next((epoch for epoch in _EPOCHS.get(unit, [UNIX_EPOCH]) if plausible(later(epoch, seconds))), None)


def zero_from_other_columns(clock: Channel, size: float, others: Iterable[Channel]) -> datetime | None:
    """For a clock in units of `size` seconds that has no calendar, the zero that a date in the same rows gives it."""
    own, parser = _top(clock)
    for other in others:
        if parser and parser.period == 86400 and (day := midnight(other.sheet.cells(other.indices[0])[0])):
            return (
                day.replace(tzinfo=parser.zone)
                if parser.zone is None
                else day.replace(tzinfo=UTC).astimezone(parser.zone)
            )
        stamps, dated = _top(other)
        both = np.isfinite(own) & np.isfinite(stamps)
        if not both.any():
            continue
        unit = None if dated else unix_unit(float(np.median(stamps[both])))
        zero = dated.zero if dated else UNIX_EPOCH if unit else None
        offsets = stamps[both] * (unit[1] if unit else 1) - own[both] * size
        low, middle, high = np.quantile(offsets, [0.1, 0.5, 0.9])
        if zero and high - low < 2 + np.ptp(own[both]) * size:  # the two clocks tick alike
            return later(zero, middle)
    return None


def _top(clock: Channel) -> tuple[np.ndarray, StampParser | None]:
    """The first values of a time column, and their parser if they are text."""
    cells = clock.sheet.cells(clock.indices[0])
    if any(map(match_stamp, cells[:5])):
        parser = StampParser(cells)
        return parser([cell.encode() for cell in cells]), parser
    values = np.full(len(cells), np.nan)
    for row, cell in enumerate(cells):
        with suppress(ValueError):
            values[row] = float(cell.replace(",", "."))
    return values, None
