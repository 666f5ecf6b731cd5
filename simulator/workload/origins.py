"""Where the run's second 0 lies in each file of a trace."""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from simulator.errors import InputError
from simulator.scenario.limits import MAX_SECONDS
from simulator.scenario.workload import TraceSettings
from simulator.tables.dates import DateOrder, to_date
from simulator.workload.scan import Scan


class Origins(NamedTuple):
    """Where `workload.trace.start_s` counts from."""

    seconds: list[float]  # in each file's own time
    date: datetime | None


def find_origins(scans: Sequence[Scan], earliest_s: Sequence[float], settings: TraceSettings) -> Origins:
    """Files with dates share the date of their earliest request, or the stated `start`. Any other counts from 0."""
    dates = {scan: scan.clock.date_at(at) for scan, at in zip(scans, earliest_s, strict=True) if scan.clock.has_dates}
    if len(examples := {date.tzinfo is None: scan.file.path for scan, date in dates.items()}) > 1:
        raise InputError(
            f"{examples[True]}: its dates have no time zone, and those of {examples[False]} have one or are Unix "
            "times, so they cannot be merged. Give a zone to all or to none."
        )
    date = min(dates.values(), default=None)
    if settings.start is not None:
        date = _stated_start(settings.start, date, settings)
    seconds = [
        scan.clock.seconds_at(date) if date and scan in dates else _own_origin(scan, at)
        for scan, at in zip(scans, earliest_s, strict=True)
    ]
    return Origins(seconds, date)


def _own_origin(scan: Scan, earliest_s: float) -> float:
    """A native trace keeps its own zero."""
    keeps_zero = scan.layout.name == "native" and earliest_s + scan.clock.zero_s < MAX_SECONDS
    return -scan.clock.zero_s if keeps_zero else earliest_s


def no_dates(settings: TraceSettings) -> InputError:
    return InputError(f"{settings.source}: has no dates for workload.trace.start to find. Use start_s, in seconds.")


def _stated_start(text: str, first: datetime | None, settings: TraceSettings) -> datetime:
    """A time of day is on the trace's first day, and a date with no zone is in the trace's own."""
    if first is None:
        raise no_dates(settings)
    spelt = f"{first:%Y-%m-%d} {text.strip()}" if re.match(r"\s*\d\d?:", text) else text
    orders: list[DateOrder] = [settings.date_order] if settings.date_order else ["dmy", "mdy"]
    readings = {to_date(spelt, order) for order in orders}
    if len(dates := [date for date in readings if date]) != 1:
        fault = "does not tell the day from the month" if dates else "is not a date and time, nor a time of day"
        raise InputError(f"workload.trace.start: '{text:.60}' {fault}. Write it as 2024-01-31 14:00, or as 14:00.")
    (start,) = dates
    if start.tzinfo and not first.tzinfo:
        raise InputError(f"workload.trace.start: '{text}' has a time zone, and the trace's dates none. Leave it out.")
    return start if start.tzinfo else start.replace(tzinfo=first.tzinfo)
