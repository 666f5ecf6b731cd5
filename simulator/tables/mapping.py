"""Which of a file's columns holds each of ours, and in what unit. Traces, channel logs and sites all go by this."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from simulator.errors import InputError, suggest
from simulator.tables.dates import DateOrder, looks_like_date
from simulator.tables.file import TableFile
from simulator.tables.records import Unpack
from simulator.tables.table import InputTable

TimeUnit = Literal["ns", "us", "ms", "s", "min", "h", "d"]
SECONDS_IN: dict[TimeUnit, float] = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1, "min": 60, "h": 3600, "d": 86400}
_UNIT_WORDS: dict[TimeUnit, str] = {
    "ns": "ns|nanos|nanoseconds", "us": "us|µs|μs|micros|microseconds", "ms": "ms|msec|millis|milliseconds",
    "s": "s|sec|secs|seconds",
}  # fmt: skip
_UNIX_S = 1e9, 4e9  # from 2001 to 2096
_UNIX_UNITS: tuple[TimeUnit, ...] = ("s", "ms", "us", "ns")

# The usual names of a place's columns, and the pairs of them that give one.
PLACE_NAMES = {"longitude": "longitude|lon|lng|long", "latitude": "latitude|lat", "x_m": "x_m", "y_m": "y_m"}
DEGREES, METRES = ("longitude", "latitude"), ("x_m", "y_m")
FAR_M = 1e8
EARTH_M = 6_371_000


def points_in_space(x: NDArray[np.float64], y: NDArray[np.float64], in_degrees: bool) -> NDArray[np.float64]:
    """A row of three coordinates in metres for each place: on a plane, or on the globe."""
    if not in_degrees:
        return np.column_stack([x, y, 0 * (x + y)])
    x, y = np.radians(x), np.radians(y)
    across_m = EARTH_M * np.cos(y)
    return np.column_stack([across_m * np.cos(x), across_m * np.sin(x), EARTH_M * np.sin(y) + 0 * x])


def unit_in_name(name: str) -> TimeUnit | None:
    """The unit at the end of a name such as `latency_ms`, `latencyMs` or `Latency (ms)`."""
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    return next((unit for unit, spelt in _UNIT_WORDS.items() if words and re.fullmatch(spelt, words[-1])), None)


def unix_unit(time: float) -> TimeUnit | None:
    """The unit in which a number is a Unix time of this century, if there is one."""
    return next((unit for unit in _UNIX_UNITS if _UNIX_S[0] <= time * SECONDS_IN[unit] < _UNIX_S[1]), None)


def unknown_time_unit(table: InputTable, column: str, keys_in: str, why: str = "") -> InputError:
    cell = table.cells(column)[0].strip()
    return InputError(
        f"{table.path}: column {table.first_of(column)} holds numbers such as {cell:.30}, in an unknown unit.{why} "
        f"Set {keys_in}.time_unit to one of {', '.join(SECONDS_IN)}."
    )


def check_stated(table: InputTable, stated: Mapping[str, str], keys_in: str) -> None:
    """That the file has each column which the user named. A dotted name may be of a key within a cell."""
    for ours, theirs in stated.items():
        if theirs and not table.has(theirs) and not ("." in theirs and table.has(theirs.partition(".")[0])):
            hint = suggest(theirs, table.names[:50]) if table.names else table.found()
            raise InputError(f"{table.path}: {keys_in}.columns.{ours}: there is no column '{theirs}'. {hint}")


@dataclass(frozen=True)
class ColumnMapping:
    """What a scenario's table `keys_in` says of a file. In `columns`, an empty name says that the file has none."""

    keys_in: str
    columns: Mapping[str, str] = field(default_factory=dict)
    time_unit: TimeUnit | None = None
    date_order: DateOrder | None = None
    decimal: str | None = None

    def read(
        self, path: Path, usual: Mapping[str, str], needed: Sequence[Sequence[str]], unpack: Unpack | None = None
    ) -> "MappedTable":
        """The whole of a file that has one of the `needed` sets of our columns, under their `usual` or stated names.

        Of those sets, the ones that the user has said the most about come first.
        """
        names = {ours: theirs for ours, theirs in {**usual, **self.columns}.items() if theirs}
        stated = [sum(bool(self.columns.get(ours)) for ours in each) for each in needed]
        choices = [each for each, count in zip(needed, stated, strict=True) if count == max(stated)]
        layouts = [[names[ours] for ours in each] for each in choices if names.keys() >= {*each}]
        table = TableFile(path, layouts, self.decimal, self.date_order, self.keys_in, unpack).whole()
        check_stated(table := table.opened(list(names.values())), self.columns, self.keys_in)
        names = {ours: table.first_of(theirs) for ours, theirs in names.items() if table.has(theirs)}
        if found := [tuple(each) for each in choices if names.keys() >= {*each}]:
            return MappedTable(table, names, found, self)
        raise InputError(
            f"{path}: needs the columns {'; or '.join(' and '.join(each) for each in needed)}. {table.found()} "
            f"Name its columns in {self.keys_in}.columns, as {_example(table, choices[0], names)}."
        )


def _example(table: InputTable, wanted: Sequence[str], found: Mapping[str, str]) -> str:
    places = {ours: place if table.has("1") else '"..."' for place, ours in enumerate(wanted, 1) if ours not in found}
    return f"{{ {', '.join(f'{ours} = {theirs}' for ours, theirs in places.items())} }}"


@dataclass(frozen=True)
class MappedTable:
    table: InputTable
    names: dict[str, str]  # the file's, by ours, of the columns that it has
    found: list[tuple[str, ...]]  # the needed sets that it has
    mapping: ColumnMapping

    def text(self, ours: str) -> list[str]:
        """Empty cells if the file lacks the column."""
        return self.table.identifiers(self.names[ours]) if ours in self.names else [""] * len(self.table)

    def seconds(self, ours: str) -> NDArray[np.float64]:
        """A column of dates, or of numbers in the stated unit, the one in its name, or else that of a Unix time."""
        table, column = self.table, self.names[ours]
        if looks_like_date(table.cells(column)[0].strip()):
            return table.dates(column)
        times = table.numbers(column)
        unit = self.mapping.time_unit or unit_in_name(column) or unix_unit(times[0])
        if unit is None:
            raise unknown_time_unit(table, column, self.mapping.keys_in)
        table.check_unrounded(column, times, SECONDS_IN[unit])
        return times * SECONDS_IN[unit]

    def places(self) -> tuple[NDArray[np.float64], NDArray[np.float64], bool]:
        """Each row's x and y, or NaN, and whether they are a longitude and a latitude and not metres."""
        in_degrees = {*DEGREES} <= {*self.found[0]}
        limits = zip(DEGREES, (180, 90), strict=True) if in_degrees else zip(METRES, (FAR_M, FAR_M), strict=True)
        x, y = (self.table.numbers(self.names[ours], low=-most, high=most, missing=[""]) for ours, most in limits)
        return x, y, in_degrees
