"""A trace's times as seconds, and what casts doubt on them."""

from datetime import UTC, datetime, timedelta, tzinfo
from math import inf

import numpy as np

from simulator.request import Bools, Floats
from simulator.scenario.limits import MAX_SECONDS
from simulator.tables import InputTable
from simulator.tables.dates import is_mostly_in_order, looks_like_date
from simulator.tables.mapping import SECONDS_IN, TimeUnit, unix_unit, unknown_time_unit
from simulator.tables.numbers import to_number
from simulator.workload.layout import KEYS_IN, TraceLayout

UNKNOWN = ("", "NULL", "null", "None", "\\N", "NA", "NaN", "nan", "NaT")  # as databases, R and pandas write no time
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_FAR_S = 1e6  # a trace that starts later than this is on a wall clock


class TraceClock:
    """Times count from `zero_s`, since a float cannot hold both the date and the microsecond."""

    def __init__(self, layout: TraceLayout, unit_is_stated: bool) -> None:
        self._layout, self._unit_is_stated = layout, unit_is_stated
        self.unit: str | None = None  # of the times, or "date"; known once there has been a row
        self._zero = 0.0  # in the file's unit
        self._unit_s = 1.0
        self._zone: tzinfo | None = UTC

    @property
    def zero_s(self) -> float:
        return self._zero * self._unit_s

    @property
    def has_dates(self) -> bool:
        """Unix times count too."""
        return self.unit == "date" or unix_unit(self.zero_s) == "s"

    def date_at(self, seconds: float) -> datetime:
        """The date and time that many seconds after `zero_s`, in the zone of the file's first row."""
        since = timedelta(microseconds=round(self._zero * (self._unit_s * 1e6)) + round(seconds * 1e6))
        return datetime(1970, 1, 1) + since if self._zone is None else (_EPOCH + since).astimezone(self._zone)

    def seconds_at(self, date: datetime) -> float:
        return (date - self.date_at(0)).total_seconds()

    def start(self, table: InputTable, column: str, doubt: str) -> None:
        """Settles the unit and the zero from the first rows. `doubt` is a reason not to take the format's unit."""
        if (given := _given(table, column)).any():
            table = table.where(given)
        cell, unit = table.cells(column)[0].strip(), self._layout.unit
        if self._layout.format.is_log and not self._unit_is_stated:  # whose times are all of this century
            unit = unix_unit(to_number(cell, ".")) or unit
        if looks_like_date(cell) or not (unit or cell[:1].isdigit()):  # a bad date is reported as one
            self.unit, self._unit_s = "date", 1e-6
        elif unit:
            self.unit, self._unit_s = unit, SECONDS_IN[unit]
        else:
            raise unknown_time_unit(table, column, KEYS_IN)
        values = self._values(table, column, optional=False)
        if self.unit == "date":
            self._zone = table.zone(column)
        elif unit:
            table.check_unrounded(column, values, self._unit_s)
            if not self._unit_is_stated and (doubt := doubt or self._doubt(values, unit)):
                raise unknown_time_unit(table, column, KEYS_IN, f" {doubt}.")
        if abs(values[0]) * self._unit_s > _FAR_S:
            self._zero = float(values[0])

    def _doubt(self, values: Floats, unit: TimeUnit) -> str:
        first = abs(float(values[0]))
        if first * self._unit_s > _FAR_S and unix_unit(first) not in (None, unit):
            return f"They should be in {unit}, but look like Unix times in {unix_unit(first)}"
        if self._layout.format.doubt and self._layout.name == self._layout.format.name and (values % 1).any():
            return f"It has {self._layout.format.doubt}, nor its whole milliseconds"
        return ""

    def _values(self, table: InputTable, column: str, optional: bool) -> Floats:
        if self.unit != "date":
            low = 0 if self._layout.name == "native" else -inf
            return table.numbers(column, low=low, missing=UNKNOWN if optional else ())
        if not optional:
            return table.microseconds(column)
        values, given = np.full(len(table), np.nan), _given(table, column)
        values[given] = table.where(given).microseconds(column)
        return values

    def read(self, table: InputTable, column: str, optional: bool = False) -> Floats:
        """Seconds after `zero_s`. If they are `optional`, an empty cell is NaN."""
        return (self._values(table, column, optional) - self._zero) * self._unit_s

    def rounded(self, times: Floats) -> Floats:
        """A float resolves a clock that counts from 1970 to a microsecond, and the digits past that are noise."""
        return np.round(times, 9 if abs(self.zero_s) < 1e7 else 6)

    def check_near(self, table: InputTable, column: str, times: Floats) -> None:
        wanted = f"within {MAX_SECONDS:,.0f} s of the other rows (its unit is taken as {self.unit})"
        table.require(~(np.abs(times) > 2 * MAX_SECONDS), column, wanted)


def _given(table: InputTable, column: str) -> Bools:
    return np.array([cell.strip() not in UNKNOWN for cell in table.cells(column)], dtype=bool)


class Restarts:
    """Watches for a clock that begins again, which sorting the rows would hide."""

    def __init__(self) -> None:
        self._rows = self._steps_back = 0
        self._last, self._earliest, self._latest = -inf, inf, -inf
        self._longest_s, self._place = 0.0, ""

    def watch(self, table: InputTable, times: Floats) -> None:
        rows = np.flatnonzero(~np.isnan(times))
        if not len(rows):
            return
        times = times[rows]
        steps = np.diff(times, prepend=self._last)
        self._rows, self._steps_back = self._rows + len(rows), self._steps_back + int((steps < 0).sum())
        self._last = times[-1]
        self._earliest, self._latest = min(self._earliest, times.min()), max(self._latest, times.max())
        if -steps.min() > self._longest_s:
            self._longest_s, self._place = -float(steps.min()), table.place(int(rows[steps.argmin()]))

    def notes(self) -> list[str]:
        """A log that is written as requests end steps back all the time, but by little of its span."""
        is_long = self._longest_s >= max((self._latest - self._earliest) / 10, 10)
        if not (is_long and is_mostly_in_order(self._steps_back, self._rows)):
            return []
        return [
            f"The trace's clock goes back by {self._longest_s:,.0f} s at {self._place}. Rows are replayed in order of "
            "time, so if the clock restarted there, parts that came one after another now overlap."
        ]
