"""Dates and clock times, written as text, to seconds."""

import re
from datetime import date

import numpy as np
import pyarrow as pa

from imunet.io.tables.cells import NUMBER

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_DATE = r"(?P<date>\d{1,4}[-/. ](?:\d{1,2}|[a-z]{3,9})[-/. ]\d{1,4}|[a-z]{3,9}\.? \d{1,2},? \d{4}|\d{8})"
_TAIL = (
    r"(?:(?P<mark>[.,:_])(?P<fraction>\d{1,12}))?\s*(?P<half>[ap]\.?m\.?)?"
    r"\s*(?:z|utc|gmt|[a-z]{2,3}t)?\s*(?:(?P<sign>[-+])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)?\s*"
)
_SPELLINGS = [
    re.compile(r"\s*" + pattern + _TAIL, re.IGNORECASE | re.ASCII)
    for pattern in (
        rf"(?:[a-z]{{3,9}},? )??{_DATE}[t_, ]+(?P<hour>\d\d?)[-:.](?P<minute>\d\d?)(?:[-:.](?P<second>\d\d?))?",
        rf"{_DATE}[t_ ](?P<hour>\d\d)(?P<minute>\d\d)(?P<second>\d\d)",
        r"(?:(?P<days>\d{1,3}) days?,? )?(?P<hour>\d{1,3}):(?P<minute>\d\d?):(?P<second>\d\d?)",
        r"(?P<minute>\d{1,5}):(?P<second>\d\d?)",
    )
]
_LONGEST_STAMP = 64
_MOST_LAYOUTS = 100  # for one length in one batch; the rest is noise


def match_stamp(text: str) -> re.Match[str] | None:
    """The fields of a date and time, a time of day, or minutes and seconds."""
    if NUMBER.fullmatch(text):  # 1.403.715.273 is a number in groups
        return None
    return next(filter(None, (spelling.fullmatch(text) for spelling in _SPELLINGS)), None)


class StampParser:
    """Parses one column, batch by batch.

    Stamps with digits in the same places are parsed together as a matrix, so a pattern runs once for each layout.
    """

    def __init__(self, head: list[str]) -> None:
        matches = list(filter(None, map(match_stamp, head)))
        fractions = [match["fraction"] for match in matches if match["mark"] in (":", "_")]
        # After a colon the last field is a count, and some loggers do not pad it: 17:23368 is 17.023368 s.
        widest = max(map(len, fractions), default=0)
        self._count_digits = 3 if widest < 3 and any(len(digits) < widest for digits in fractions) else widest
        fields = matches[0].groupdict() if matches else {}
        self.period = 0.0 if fields.get("date") else 86400.0 if "hour" in fields else 3600.0
        self._first_date: list[int | None] | None = None

    def __call__(self, column: pa.Array) -> np.ndarray:
        """Seconds from midnight of the first date, and NaN for what is no time."""
        column = column if column.type == pa.string() else column.cast(pa.string())
        seconds = np.full(len(column), np.nan)
        _, offset_buffer, data = column.buffers()
        offsets = np.frombuffer(offset_buffer, np.int32)[column.offset : column.offset + len(column) + 1]
        lengths = np.diff(offsets)
        for length in np.flatnonzero(np.bincount(lengths, minlength=1)[:_LONGEST_STAMP]):
            if length < len("0:0"):
                continue
            rows = np.flatnonzero(lengths == length)
            windows = np.lib.stride_tricks.sliding_window_view(np.frombuffer(data, np.uint8), int(length))
            text = windows[offsets[rows]]
            layouts = (text - (text - 48) * (text - 48 < 10)).view(f"S{length}")[:, 0]  # each digit becomes 0
            for _ in range(_MOST_LAYOUTS):
                alike = layouts == layouts[0]
                if match := match_stamp(text[0].tobytes().decode("latin-1")):
                    seconds[rows[alike]] = self._parse(match, text if alike.all() else text[alike])
                if alike.all():
                    break
                rows, text, layouts = rows[~alike], text[~alike], layouts[~alike]
        return seconds

    def _parse(self, match: re.Match[str], text: np.ndarray) -> np.ndarray:
        fields = match.groupdict()

        def number(name: str) -> np.ndarray:
            value = np.zeros(len(text))
            for place in range(*match.span(name)) if fields.get(name) else ():
                value = value * 10 + (text[:, place] - 48)
            return value

        hour = number("hour")
        if fields["half"]:
            hour = hour % 12 + 12 * (fields["half"][0] in "pP")
        seconds = number("days") * 86400 + hour * 3600 + number("minute") * 60 + number("second")
        if fields["sign"]:
            seconds -= int(fields["sign"] + "60") * (number("zone_hour") * 60 + number("zone_minute"))
        if fields.get("date"):
            start, end = match.span("date")
            dates = np.ascontiguousarray(text[:, start:end]).view(f"S{end - start}")[:, 0]
            firsts = np.flatnonzero(np.r_[True, dates[1:] != dates[:-1]])
            days = [self._day(day.decode()) for day in dates[firsts]]
            seconds += 86400 * np.repeat(days, np.diff(firsts, append=len(dates)))
        if fields["fraction"]:
            digits = max(len(fields["fraction"]), self._count_digits if fields["mark"] in ":_" else 0)
            seconds += number("fraction") / 10**digits
        return seconds

    def _day(self, text: str) -> float:
        """Days from the first date. Only this difference matters, so 01/02 takes the order that keeps it least."""
        readings = _ordinals(text)
        if self._first_date is None and any(readings):
            self._first_date = readings
        days = [now - first for now, first in zip(readings, self._first_date or [], strict=False) if now and first]
        return min(days, key=abs, default=np.nan)


def _ordinals(text: str) -> list[int | None]:
    """A date's day number when read as year-month-day, day-month-year and month-day-year."""
    parts = [text[:4], text[4:6], text[6:]] if text.isdigit() else re.findall(r"\d+|[a-z]{3}(?=[a-z]*\W)", text.lower())
    values = [
        _MONTHS.index(part) + 1 if part in _MONTHS else int(part) for part in parts if part.isdigit() or part in _MONTHS
    ]
    ordinals: list[int | None] = []
    for order in ((0, 1, 2), (2, 1, 0), (2, 0, 1)):
        try:
            year, month, day = (values[index] for index in order)
            ordinals.append(date(year + 2000 * (year < 100), month, day).toordinal())
        except (ValueError, IndexError):
            ordinals.append(None)
    return ordinals
