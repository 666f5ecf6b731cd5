"""A window of a trace, in arrival order and at the pace that was asked for."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from itertools import chain
from math import inf
from pathlib import Path

import numpy as np

from simulator.errors import InputError
from simulator.request import Floats
from simulator.scenario.limits import MAX_REQUESTS, MAX_SECONDS
from simulator.scenario.workload import TraceSettings
from simulator.workload.origins import find_origins
from simulator.workload.prefixes import tuples
from simulator.workload.scan import Columns, Scan
from simulator.workload.turns import has_short_turns, number_sessions
from simulator.workload.untimed import ArrivalTimes, read_untimed
from simulator.workload.window import TraceWindow, too_long


@dataclass(frozen=True)
class Trace:
    """A trace's columns under their native names. Only a file of lengths alone has no `arrival_s`.

    A file with sessions of several turns gives `session`, as codes from 0, and `history_tokens`. If some turns wait
    for the answer before, it gives `follows` and `think_s`, and they have the `arrival_s` of the turn before.
    `hash_ids` are tuples that name a prompt's leading blocks, each of `block_tokens`.
    """

    columns: Columns
    scans: list[Scan]  # of each file
    notes: list[str]
    clock_start: str | None = None  # the date and time of second 0, in ISO 8601
    clients: int | None = None  # of the closed loop that the rows were sent in, if they have no times

    @property
    def format(self) -> str:
        return ", ".join(dict.fromkeys(scan.layout.name for scan in self.scans))

    @property
    def time_unit(self) -> str | None:
        """Of the files' times, or "date". None if they have none."""
        return ", ".join(dict.fromkeys(scan.clock.unit for scan in self.scans if scan.clock.unit)) or None

    @property
    def is_record(self) -> bool:
        """Whether it tells what some server did, as a log or a run's own `requests.csv` does."""
        return any(scan.layout.name != "native" or scan.has_outcomes for scan in self.scans)

    @property
    def skipped(self) -> int:
        """The files' rows that are not answered requests."""
        return sum(scan.selection.skipped.total() for scan in self.scans)


def read_trace(
    settings: TraceSettings, arrivals: ArrivalTimes | None = None, limit: int = MAX_REQUESTS, prefixes: bool = True
) -> Trace:
    """Reads a window of at most `limit` requests. A file with no times takes those of `arrivals`, if it is given.

    Without `prefixes`, `hash_ids` are left out, which saves their memory.
    """
    scans = [Scan(Path(path), settings, prefixes) for path in settings.paths]
    is_cut = settings.start or settings.start_s or settings.duration_s or settings.max_requests or settings.where
    for scan in scans:
        if not scan.layout.time and len(scans) > 1:
            raise InputError(f"{scan.file.path}: has no times, so it cannot be merged with others. Give it alone.")
        if not is_cut and (scan.layout.time or not arrivals) and scan.file.is_longer_than(limit):
            raise too_long(settings, limit)
    if scans[0].layout.time:
        trace = _timed(scans, settings, limit)
    else:
        rows = read_untimed(scans[0], settings, arrivals, limit)
        trace = Trace(rows.columns, scans, rows.notes, clients=rows.clients)
    columns, notes = trace.columns, trace.notes
    notes += _doubts(columns, trace.time_unit)
    for scan in scans:
        notes += [f"{scan.file.path.name}: " * (len(scans) > 1) + note for note in scan.notes()]
    if "hash_ids" in columns:
        columns["block_tokens"] = np.nan_to_num(columns["block_tokens"], nan=np.nanmax(columns["block_tokens"]))
    number_sessions(columns)
    if any(scan.layout.format.added_prompts for scan in scans) and not settings.prompts and has_short_turns(columns):
        notes.append(
            "The trace's turns with times of their own are taken as whole prompts, though some are shorter than the "
            'turn before. If each gives only what it adds, set workload.trace.prompts = "added".'
        )
    if "time" in columns:
        columns["arrival_s"] = _paced(columns.pop("time"), settings)
    return trace


def _doubts(columns: Columns, unit: str | None) -> list[str]:
    """Marks that a spreadsheet leaves on a trace, which a true one might have too."""
    doubts = []
    lengths = columns["input_tokens"], columns["output_tokens"]
    if len(lengths[0]) > 3 and all(2 * int(tokens[-1]) == tokens.sum(dtype=np.int64) for tokens in lengths):
        doubts.append("The last request's tokens are the sums of all the others'. If it is a row of totals, delete it.")
    first = columns["time"][:1000] if unit == "date" else np.zeros(0)
    if len(set(first)) < len(first) and not ((first - first[0]) % 60).any():
        doubts.append(
            "The trace's times are whole minutes, so its requests arrive in bunches. A spreadsheet drops the seconds "
            "unless its cells show them."
        )
    return doubts


def _timed(scans: list[Scan], settings: TraceSettings, limit: int) -> Trace:
    """Time counts from the earliest request. That is usually near the top; if it is not, the files are read twice."""
    readers: dict[Scan, Iterable[Columns]] = {}
    earliest_s = []
    for scan in scans:
        if first := next(chunks := iter(scan), None):
            readers[scan] = chain([first], chunks)
            earliest_s.append(float(first["time"].min()))
    if not readers:
        raise scans[0].selection.refusal(settings.source)
    while True:
        origins = find_origins(list(readers), earliest_s, settings)
        window, last_s, moved = TraceWindow(settings, limit), -inf, False
        for place, (scan, reader) in enumerate(readers.items()):
            for chunk in reader if scan.clock.has_dates or not place else _set_apart(reader, place):
                if (least_s := float(chunk["time"].min())) < earliest_s[place]:
                    earliest_s[place] = least_s
                    moved = find_origins(list(readers), earliest_s, settings) != origins
                if not moved:
                    window.add(chunk, origins.seconds[place])
                last_s = max(last_s, chunk["time"].max() - origins.seconds[place])
        if not moved:
            break
        readers = {scan: scan for scan in readers}

    notes = []
    if len(scans) > 1:
        undated = ", ".join(scan.file.path.name for scan in readers if not scan.clock.has_dates)
        how = f"Those with no dates each count from second 0: {undated:.200}" if undated else "They keep their dates"
        notes.append(f"The trace is {len(scans):,} files, merged. {how}.")
    columns = window.close(last_s, origins.date)
    start = origins.date and origins.date + timedelta(seconds=settings.start_s)
    return Trace(columns, scans, notes, start.isoformat() if start else None)


def _set_apart(chunks: Iterable[Columns], file: int) -> Iterator[Columns]:
    """Files with no dates are not parts of one log, so equal names in them are other sessions and other blocks."""
    for chunk in chunks:
        for name in chunk.keys() & {"session", "chat", "parent_chat"}:
            chunk[name] = np.array([label and f"{file}\n{label}" for label in chunk[name]], dtype=object)
        if "hash_ids" in chunk:
            renamed = (tuple(hash((file, each)) for each in ids) for ids in chunk["hash_ids"])
            chunk["hash_ids"] = tuples(renamed, len(chunk["hash_ids"]))
        yield chunk


def _paced(times: Floats, settings: TraceSettings) -> Floats:
    speed = settings.speed or 1.0
    if settings.rate_per_s:
        span_s = float(times[-1] - times[0])
        if not span_s:
            raise InputError(
                f"{settings.source}: its requests all arrive at one instant, so they have no rate to rescale. "
                "Remove workload.trace.rate_per_s, or widen the window."
            )
        speed = settings.rate_per_s * span_s / (len(times) - 1)
    if times[-1] > MAX_SECONDS * speed:
        raise InputError(
            f"{settings.source}: would be played for longer than the limit of {MAX_SECONDS:,.0f} s. "
            "Check workload.trace.time_unit, speed and rate_per_s."
        )
    return times if speed == 1 else np.round(times / speed, 9)
