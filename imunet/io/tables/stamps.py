"""Dates and clock times, written as text, to seconds."""

import re
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta, timezone

import numpy as np

from imunet.io.tables.cells import NUMBER

UNIX_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_DATE = r"(?P<date>\d{1,4}[-/._ ](?:\d{1,2}|[a-z]{3,9})[-/._ ]\d{1,4}|[a-z]{3,9}\.? \d{1,2},? \d{4}|\d{8})"
_WEEKDAY = r"(?:[a-z]{3,9},? )??"
_TAIL = (
    r"(?:(?P<mark>[.,:_]|-(?=\d{3}$|\d{6}$))(?P<fraction>\d{1,12}))?\s*(?P<half>[ap]\.?m\.?)?\s*"
    r"(?:(?P<utc>z|utc|gmt)|[a-z]{2,3}t)?\s*(?:(?P<sign>[-+])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)?\s*"
    r"(?:utc|[a-z]{2,3}t|\([a-z ]+\)|\[[a-z/_]+\])?\s*"  # the zone's name
)
_CLOCK = r"(?P<hour>\d\d?)[-:._](?P<minute>\d\d?)(?:[-:._](?P<second>\d\d?))?"
_SPELLINGS = [
    re.compile(rf"\s*{pattern}", re.IGNORECASE | re.ASCII)
    for pattern in (
        rf"{_WEEKDAY}{_DATE}(?:[-t_, /:]+| at ){_CLOCK}{_TAIL}",
        rf"{_DATE}[-t_ ](?P<hour>\d\d)(?P<minute>\d\d)(?P<second>\d\d){_TAIL}",
        rf"{_WEEKDAY}(?P<date>[a-z]{{3}} +\d\d?) {_CLOCK}{_TAIL}(?P<year>\d{{4}})\s*",  # as Java and C print it
        rf"(?:(?P<days>\d{{1,3}}) days?,? )?(?P<hour>\d{{1,3}}):(?P<minute>\d\d?):(?P<second>\d\d?){_TAIL}",
        rf"(?P<minute>\d{{1,5}}):(?P<second>\d\d?){_TAIL}",
    )
]
_LONGEST_STAMP = 80
_MOST_LAYOUTS = 100  # for one length in one batch; the rest is noise


def match_stamp(text: str) -> re.Match[str] | None:
    """The fields of a date and time, a time of day, or minutes and seconds."""
    if NUMBER.fullmatch(text):  # 1.403.715.273 is a number in groups
        return None
    return next(filter(None, (spelling.fullmatch(text) for spelling in _SPELLINGS)), None)


def midnight(text: str) -> datetime | None:
    """The start of the day that `text` names, unless it may be either of two, as 01/02/2024 may."""
    if not re.fullmatch(_DATE, text, re.IGNORECASE):
        return None
    days = set(filter(None, _ordinals(text)))
    return datetime.fromordinal(days.pop()) if len(days) == 1 else None


class StampParser:
    """Parses one column, batch by batch.

    Stamps with digits in the same places are parsed together as a matrix, so a pattern runs once for each layout.
    """

    def __init__(self, head: list[str]) -> None:
        matches = list(filter(None, map(match_stamp, head)))
        fractions = [match["fraction"] for match in matches if match["mark"] in (":", "_", "-")]
        # After a colon the last field is a count, and some loggers do not pad it: 17:23368 is 17.023368 s.
        widest = max(map(len, fractions), default=0)
        self._count_digits = 3 if widest < 3 and any(len(digits) < widest for digits in fractions) else widest
        fields = matches[0].groupdict() if matches else {}
        self.period = 0.0 if fields.get("date") else 86400.0 if "hour" in fields else 3600.0
        self.zone = _zone(fields)
        self._first_date: list[int | None] | None = None

    @property
    def zero(self) -> datetime | None:
        """The time from which the seconds count, if the dates so far leave no doubt about it."""
        days = set(filter(None, self._first_date or ()))
        if len(days) != 1:
            return None
        start = datetime.fromordinal(days.pop())
        return start.replace(tzinfo=UTC).astimezone(self.zone) if self.zone and start.year > 1 else start

    def __call__(self, cells: Sequence[bytes | None]) -> np.ndarray:
        """Seconds from midnight of the first date, and NaN for what is no time."""
        stamps = np.array(cells, f"S{_LONGEST_STAMP}")
        seconds, lengths = np.full(len(stamps), np.nan), np.strings.str_len(stamps)
        for length in np.flatnonzero(np.bincount(lengths, minlength=1)[:_LONGEST_STAMP]):
            if length < len("0:0"):
                continue
            rows = np.flatnonzero(lengths == length)
            text = stamps.view(np.uint8).reshape(len(stamps), -1)[rows, :length]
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
            years = [f" {year:.0f}" if year else "" for year in number("year")[firsts]]
            days = [self._day(day.decode() + year) for day, year in zip(dates[firsts], years, strict=True)]
            seconds += 86400 * np.repeat(days, np.diff(firsts, append=len(dates)))
        if fields["fraction"]:
            digits = max(len(fields["fraction"]), self._count_digits if fields["mark"] in ":_-" else 0)
            seconds += number("fraction") / 10**digits
        return seconds

    def _day(self, text: str) -> float:
        """Days from the first date. Only this difference matters, so 01/02 takes the order that keeps it least."""
        readings = _ordinals(text)
        if self._first_date is None and any(readings):
            self._first_date = readings
        first_date = self._first_date or []
        days = [now - first if now and first else None for now, first in zip(readings, first_date, strict=False)]
        least = min((day for day in days if day is not None), key=abs, default=np.nan)
        if abs(least) == 1:  # midnight has passed, which shows the order
            self._first_date = [first if day == least else None for first, day in zip(first_date, days, strict=True)]
        return least


def _zone(fields: dict[str, str]) -> timezone | None:
    if fields.get("sign") and int(fields["zone_hour"]) < 15:
        offset = timedelta(hours=int(fields["zone_hour"]), minutes=int(fields["zone_minute"] or 0))
        return timezone(-offset if fields["sign"] == "-" else offset)
    return UTC if fields.get("utc") else None


def _ordinals(text: str) -> list[int | None]:
    """A date's day number when read as year-month-day, day-month-year and month-day-year."""
    parts = [text[:4], text[4:6], text[6:]] if text.isdigit() else re.findall(r"\d+|(?<![a-z])[a-z]{3}", text.lower())
    values = [
        _MONTHS.index(part) + 1 if part in _MONTHS else int(part) for part in parts if part.isdigit() or part in _MONTHS
    ]
    ordinals: list[int | None] = []
    for order in ((0, 1, 2), (2, 1, 0), (2, 0, 1)):
        try:
            year, month, day = (values[index] for index in order)
            is_month_named = any(part in _MONTHS for part in parts)
            is_unused = (is_month_named and parts[order[1]] not in _MONTHS) or (order[1] == 0 and text.count(".") == 2)
            ordinals.append(None if is_unused else date(year + 2000 * (year < 100), month, day).toordinal())
        except (ValueError, IndexError):
            ordinals.append(None)
    return ordinals
