"""Times in words and on axes: seconds of the run, or a trace's own clock."""

from datetime import datetime, timedelta
from math import inf

from simulator.results.wall_clock import WallClock

_MINUTE, _HOUR, _DAY = 60, 3600, 86400
_ROUND_STEPS_S = (
    *(1, 2, 5, 10, 15, 30), *(n * _MINUTE for n in (1, 2, 5, 10, 15, 30)), *(n * _HOUR for n in (1, 2, 3, 6, 12)),
    *(n * _DAY for n in (1, 2, 7, 14, 28, 91, 364)),
)  # fmt: skip


def time_span(start_s: float, end_s: float, clock: WallClock | None = None, dated: bool = True) -> str:
    """Such as `from 4 to 8.5 s`, or `from 14:00:04 to 14:00:08 on 2025-03-01`."""
    if not clock:
        digits = 1 if end_s - start_s >= 1 else 3
        start, end = (f"{round(time_s, digits):,.10g}" for time_s in (start_s, end_s))
        return f"from {start} s on" if end_s == inf else f"at {start} s" if start == end else f"from {start} to {end} s"
    first = clock.at(start_s)
    day = f" on {_day(first)}" * dated
    if end_s == inf:
        return f"from {first:%H:%M:%S}{day} onwards"
    if (last := clock.at(end_s)).date() != first.date():
        return f"from {first:%Y-%m-%d %H:%M:%S} to {last:%Y-%m-%d %H:%M:%S}{_zone(first)}"
    start, end = f"{first:%H:%M:%S}", f"{last:%H:%M:%S}"
    return f"at {start}{day}" if start == end else f"from {start} to {end}{day}"


def instant(time_s: float, clock: WallClock | None) -> str:
    """To the millisecond."""
    if not clock:
        return f"{time_s:,.3f} s"
    moment = clock.at(time_s)
    return f"{moment.time().isoformat('milliseconds')} on {_day(moment)}, which is {time_s:,.3f} s into the run,"


def clock_ticks(clock: WallClock, start_s: float, end_s: float, letters: float) -> tuple[dict[float, str], str]:
    """Round times between two seconds of the run, whose labels fit in that many letters, and the axis's name."""
    first, last = clock.at(start_s), clock.at(end_s)
    span_s, one_day = (last - first).total_seconds(), first.date() == last.date()
    for step_s in _ROUND_STEPS_S:
        form = "%H:%M:%S" if step_s < _MINUTE else "%H:%M" if step_s < _DAY else "%m-%d"
        if span_s / step_s * (len(form) + 3) <= letters:
            break
    midnight = first.replace(hour=0, minute=0, second=0, microsecond=0)
    skipped = -((midnight - first).total_seconds() // step_s)
    moments = [midnight + timedelta(seconds=(skipped + n) * step_s) for n in range(int(span_s / step_s) + 1)]
    ticks = {
        (moment - clock.start).total_seconds() / clock.speed: f"{moment:{form}}"
        + f"\n{moment:%m-%d}" * (not one_day and step_s < _DAY)
        for moment in moments
        if moment <= last
    }
    return ticks, f"Time {'on' if one_day else 'from'} {_day(first)}"


def _day(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d}{_zone(moment)}"


def _zone(moment: datetime) -> str:
    return f" ({moment.tzname()})" if moment.tzinfo else ""
