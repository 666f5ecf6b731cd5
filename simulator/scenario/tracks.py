"""Users' own ways over the ground: the scenario's `radio.tracks`, and the table that it names."""

from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import model_validator

from simulator.errors import InputError
from simulator.request import Floats
from simulator.scenario.limits import MAX_SECONDS, MAX_SPEED_M_PER_S, MAX_USERS
from simulator.scenario.mapping import ColumnName, TimedTableKeys
from simulator.tables.dates import looks_like_date
from simulator.tables.mapping import DEGREES, METRES, PLACE_NAMES, MappedTable, points_in_space, unit_in_name, unix_unit
from simulator.validation import Section

_SUMO_TIME = "timestep_time"  # always in seconds
_USUAL_NAMES = PLACE_NAMES | {
    "time_s": f"time_s|time_ms|{_SUMO_TIME}|timestamp|time|datetime",
    "user": "user|user_id|vehicle_id|person_id|device_id",
    "x_m": "x_m|vehicle_x|person_x",
    "y_m": "y_m|vehicle_y|person_y",
}
_SAME_PLACE_M = 30  # two fixes that a log stamps with one time may be this far apart


class TrackColumns(Section):
    """Which of the table's columns holds each of ours."""

    time_s: ColumnName = None
    user: ColumnName = None
    x_m: ColumnName = None
    y_m: ColumnName = None
    latitude: ColumnName = None
    longitude: ColumnName = None


class TrackSettings(TimedTableKeys):
    """A table of where users are over time. A path alone may stand for all of this."""

    path: str
    """The table: `time_s`, `user`, and `x_m` and `y_m` or `latitude` and `longitude`."""
    columns: TrackColumns | None = None
    """Its own names for those, if they are not the usual ones."""
    start: str | None = None
    """The date and time of second 0, if it has dates. By default the trace's, or else its own earliest."""

    @model_validator(mode="before")
    @classmethod
    def _from_a_path(cls, given: Any) -> Any:
        if isinstance(given, dict) and isinstance(given.get("start"), datetime):  # as TOML reads one with no quotes
            return given | {"start": given["start"].isoformat()}
        return {"path": given} if isinstance(given, str) else given


@dataclass(frozen=True, eq=False)
class Track:
    """A user goes straight from each fix to the next, and stands still before the first and after the last."""

    times_s: Floats  # rising
    points_m: Floats  # in space
    gone_m: Floats  # by each fix


@dataclass(frozen=True)
class Tracks:
    by_user: dict[str, Track]
    in_degrees: bool


def read_tracks(settings: TrackSettings) -> Tracks:
    try:
        changed = Path(settings.path).stat().st_mtime_ns
    except OSError as error:
        raise InputError(f"radio.tracks: cannot read {settings.path}: {error.strerror}. Check the path.") from None
    return _read(settings.model_dump_json(), changed)


@lru_cache(1)  # both the workload and the radio ask
def _read(keys: str, changed: int) -> Tracks:
    settings = TrackSettings.model_validate_json(keys)
    needed = [("time_s", *METRES), ("time_s", *DEGREES)]
    log = settings.mapping("radio.tracks").read(Path(settings.path), _USUAL_NAMES, needed)
    x, y, in_degrees = log.places()
    # SUMO writes a row with a time alone for each step in which nobody is on the road.
    filled = ~np.isnan(x) | ~np.isnan(y) | np.array(log.text("user"), dtype=bool)
    log, x, y = MappedTable(log.table.where(filled), log.names, log.found, log.mapping), x[filled], y[filled]
    table, names = log.table, log.text("user") if "user" in log.names else ["0"] * len(x)
    if not len(table):
        raise InputError(f"{settings.path}: has no rows. Give at least one time and place.")
    for ours, values in zip(log.found[0][1:], (x, y), strict=True):
        table.require(~np.isnan(values), log.names[ours], "a number")
    if not all(names):
        table.stop(names.index(""), f"{log.names['user']} is empty. Say whose place this is.")
    numbers = {name: number for number, name in enumerate(dict.fromkeys(names))}
    if len(numbers) > MAX_USERS:
        raise InputError(f"{settings.path}: has {len(numbers):,} users, and the limit is {MAX_USERS:,}.")

    times_s, user = _times_s(log, settings.start), np.array([numbers[name] for name in names])
    order = np.lexsort((times_s, user))
    times_s, user, points_m = times_s[order], user[order], points_in_space(x, y, in_degrees)[order]
    same_user, spans_s = user[1:] == user[:-1], np.diff(times_s)
    steps_m = np.linalg.norm(np.diff(points_m, axis=0), axis=1) * same_user
    if (jumps := same_user & (steps_m > np.where(spans_s > 0, MAX_SPEED_M_PER_S * spans_s, _SAME_PLACE_M))).any():
        row, before = order[(at := int(jumps.argmax())) + 1], order[at]
        table.stop(
            row,
            f"user '{names[row]:.40}' moves {steps_m[at]:,.0f} m in {spans_s[at]:g} s from {table.place(before)}, "
            f"and the limit is {MAX_SPEED_M_PER_S} m/s. Mend or remove the row, or check the columns and units.",
        )
    kept = np.r_[True, ~same_user | (spans_s > 0)]
    columns = times_s[kept], points_m[kept], np.r_[0, steps_m.cumsum()][kept]
    starts = np.flatnonzero(np.diff(user[kept])) + 1
    tracks = map(Track, *(np.split(column, starts) for column in columns))
    return Tracks(dict(zip(numbers, tracks, strict=True)), in_degrees)


def _times_s(log: MappedTable, start: str | None) -> Floats:
    """On the run's clock. Dates and Unix times count from `start`, or else from the earliest."""
    table, column = log.table, log.names["time_s"]
    if looks_like_date(table.cells(column)[0].strip()):
        times_s = table.microseconds(column) / 1e6
    elif column.lower() == _SUMO_TIME and not (log.mapping.time_unit or unit_in_name(column)):
        times_s = table.numbers(column)
    else:
        times_s = log.seconds("time_s")
    if unix_unit(times_s[0]) == "s" or looks_like_date(table.cells(column)[0].strip()):
        times_s = times_s - (_since_1970_s(start, log) if start else times_s.min())
    table.require(np.abs(times_s) <= MAX_SECONDS, column, f"within {MAX_SECONDS:g} s of the run's start")
    return times_s


def _since_1970_s(start: str, log: MappedTable) -> float:
    """If only one of the two has a time zone, they are taken to be in the same."""
    try:
        moment = datetime.fromisoformat(start)
    except ValueError:
        raise InputError(f"radio.tracks.start: '{start:.40}' is not a date and time, as 2026-03-01T14:00.") from None
    column = log.names["time_s"]
    zone = log.table.zone(column) if looks_like_date(log.table.cells(column)[0].strip()) else UTC
    return moment.replace(tzinfo=(moment.tzinfo or zone) if zone else UTC).timestamp()
