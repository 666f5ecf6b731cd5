"""Dates and times, read to the microsecond. One without a time zone is taken as it stands, with no clock changes."""

import re
from collections.abc import Iterable, Sequence
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from itertools import repeat
from operator import sub
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

from simulator.tables.numbers import is_number

DateOrder = Literal["dmy", "mdy", "ymd"]

_STAMP = re.compile(
    r"(?P<day>.{6,40}?)(?:[\sT_,:]+(?P<hour>\d\d?):(?P<minute>\d\d)(?P<second>:\d\d(?:[.,]\d+)?)?"
    r"\s*(?P<half>[ap]m)?\s*(?P<utc>z|utc|gmt)?\s*(?:(?P<offset>[-+]\d\d(?::?\d\d)?)(?:\s+[a-z]{3,5}|\s*\(.+\))?)?"
    r"(?P<year>\s\d{4})?)?",
    re.IGNORECASE,
)
_DOTTED_TIME = re.compile(r"_(\d\d)\.(\d\d)\.(\d\d)")  # as G-NetTrack writes it: 2020.01.16_12.10.03
_NAMED_MONTHS = [
    f"{weekday}{order}".replace("%b", month)
    for weekday in ("", "%a ", "%A ")
    for order in ("%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y")
    for month in ("%b", "%B")
]
_NUMBERED = {"dmy": ("%d %m %Y", "%d %m %y"), "mdy": ("%m %d %Y", "%m %d %y"), "ymd": ("%y %m %d",)}


def looks_like_date(cell: str) -> bool:
    """A bad date too, so that it is reported as one."""
    return not is_number(cell) and re.search(r"\d:\d\d|\d[-/. ]\w{1,9}[-/. ]\d", cell) is not None


def _stamp(cell: str) -> re.Match[str] | None:
    return _STAMP.fullmatch(_DOTTED_TIME.sub(r" \1:\2:\3", cell) if "_" in cell else cell)


@lru_cache(maxsize=4096)
def _day(text: str, order: DateOrder) -> date | None:
    if re.match(r"\d\d?:", text):  # a time of day with no date
        return None
    words = " ".join(re.findall(r"[^\W_]+", text))
    for spelling in ("%Y %m %d", *_NUMBERED[order], *_NAMED_MONTHS):
        try:
            return datetime.strptime(words, spelling).date()
        except ValueError:
            continue
    return None


def to_date(cell: str, order: DateOrder) -> datetime | None:
    """The cell's date and time, or None. `order` matters only to dates such as 01/02/2024."""
    cell = cell.strip()
    try:
        return datetime.fromisoformat(cell)
    except ValueError:
        stamp = _stamp(cell)
    if not stamp or not (day := _day(stamp["day"] + (stamp["year"] or ""), order)):
        return None
    hour = int(stamp["hour"] or 0)
    if stamp["half"] and hour <= 12:
        hour = hour % 12 + 12 * (stamp["half"].lower() == "pm")
    zone = stamp["offset"] or ("Z" if stamp["utc"] else "")
    try:
        return datetime.fromisoformat(f"{day}T{hour:02}:{stamp['minute'] or '00'}{stamp['second'] or ''}{zone}")
    except ValueError:
        return None


def is_date(cell: str) -> bool:
    return any(to_date(cell, order) for order in get_args(DateOrder))


def date_order(cells: Iterable[str]) -> DateOrder | None:
    """The order of day, month and year in a column, or None if two orders fit it and give different intervals."""
    orders: list[DateOrder] = list(get_args(DateOrder))
    seen: set[str] = set()
    bad: set[str] = set()
    for cell in cells:
        stamp = _stamp(cell.strip())
        if not stamp or stamp["day"] in seen or stamp["year"]:  # with the year last, the month is a word
            continue
        if fitting := [order for order in orders if _day(stamp["day"], order)]:
            orders = fitting
            seen.add(stamp["day"])
        else:
            bad.add(stamp["day"])
        if len(orders) == 1 or len(bad) > 100:  # the first bad row will stop the reading
            return orders[0]
    readings = set()
    for order in orders:
        days = [day.toordinal() for text in sorted(seen) if (day := _day(text, order))]
        readings.add(tuple(day - days[0] for day in days))
    return orders[0] if len(readings) == 1 else None


def microseconds(dates: Sequence[datetime], zoned: bool) -> NDArray[np.float64]:
    """Whole microseconds since 1970. Raises TypeError unless all the dates have a zone, or none, as `zoned` says."""
    since = map(sub, dates, repeat(datetime(1970, 1, 1, tzinfo=UTC if zoned else None)))
    return np.round(np.fromiter(map(timedelta.total_seconds, since), np.float64, len(dates)) * 1e6)


def is_mostly_in_order(steps_back: int, rows: int) -> bool:
    """Whether a step back tells of the clock. Half the steps of a shuffled file go back, and all if reversed."""
    return 3 * steps_back < rows
