"""A trace of lengths alone, which takes its times from a rate or is sent by clients in a closed loop."""

from collections.abc import Callable
from math import inf, isfinite, sqrt
from typing import NamedTuple

import numpy as np

from simulator.errors import InputError
from simulator.request import Floats
from simulator.scenario.limits import MAX_USERS
from simulator.scenario.workload import Arrivals, TraceSettings
from simulator.tables.numbers import to_number
from simulator.validation import validate
from simulator.workload.origins import no_dates
from simulator.workload.scan import Columns, Scan
from simulator.workload.window import TraceWindow, joined, too_long

ArrivalTimes = Callable[[Arrivals | None], Floats]  # at the given rate, or else at the scenario's


class UntimedRows(NamedTuple):
    columns: Columns
    notes: list[str]
    clients: int | None = None  # if they are sent in a closed loop


def without_measured(columns: Columns) -> Columns:
    """For rows that arrive otherwise than they did when they were timed."""
    return {name: values for name, values in columns.items() if not name.startswith("measured_")}


def read_untimed(scan: Scan, settings: TraceSettings, arrivals: ArrivalTimes | None, limit: int) -> UntimedRows:
    """Rows take arrivals in order, until either runs out. A session takes one, for its first turn."""
    if settings.start is not None:
        raise no_dates(settings)
    # A benchmark says how it sent its requests, unless the user has set its arrivals aside.
    has_load = scan.has_load and not (settings.columns and settings.columns.arrival_s == "")
    times = arrivals(None) if arrivals and not has_load else None
    chunks, rows, places = [], 0, inf if times is None else len(times)
    for chunk in scan:
        if (used := chunk["time"] < places).any():
            chunks.append({name: values[used] for name, values in chunk.items()})
        rows += len(used)
        if times is None and rows > limit:
            raise too_long(settings, limit)
    if not rows:
        raise scan.selection.refusal(settings.source)
    columns = joined(chunks)
    if not arrivals:
        return UntimedRows(_first_rows(columns, settings), [])

    whose = "those of workload.arrivals"
    if times is None:
        clients, rate_per_s, burstiness = _recorded_load(scan, settings)
        if clients > 0 or rate_per_s == inf:
            return _closed_loop(
                columns, settings, int(min(clients if clients > 0 else rows, rows, MAX_USERS)), rate_per_s
            )
        if rate_per_s > 0:
            gap_cv = 1 / sqrt(burstiness) if burstiness > 0 else 1.0
            ample_s = (rows + 10 * gap_cv * (sqrt(rows) + gap_cv) + 1) / rate_per_s
            own = {"rate_per_s": rate_per_s, "gap_cv": gap_cv, "duration_s": ample_s}
            times = arrivals(validate(Arrivals, own, settings.source))
            whose = f"random ones at the benchmark's own {rate_per_s:g} a second"
        else:
            times = arrivals(None)
    return _at_times(columns, times, settings, limit, f"The trace has no times, so its rows take {whose}", rows)


def _first_rows(columns: Columns, settings: TraceSettings) -> Columns:
    return {name: values[: settings.max_requests] for name, values in columns.items() if name != "time"}


def _recorded_load(scan: Scan, settings: TraceSettings) -> list[float]:
    """The values of `LOAD`, each NaN where the benchmark has no number for it."""
    loads = scan.selection.loads
    if len(loads) > 1:
        runs = ", ".join(
            f"{run} ({clients or 'any number'} at once, {rate} a second)" for (clients, rate, _), run in loads.items()
        )
        raise InputError(
            f"{settings.source}: has runs at different loads, and no times by which to join them: {runs:.400}. "
            f"Choose one, as with --set workload.trace.where.benchmark={next(iter(loads.values()))}"
        )
    return [to_number(cell, ".") for cell in next(iter(loads))]


def _closed_loop(columns: Columns, settings: TraceSettings, clients: int, rate_per_s: float) -> UntimedRows:
    if settings.start_s or settings.duration_s or settings.rate_per_s or settings.speed not in (None, 1):
        raise InputError(
            f"{settings.source}: was sent in a closed loop of {clients:,} clients, so it has no times to cut or to "
            "pace. Cut it with workload.trace.max_requests, and change its load with workload.clients.count."
        )
    columns = _first_rows(columns, settings)
    notes = [f"The trace has no times, so it is replayed as the benchmark's closed loop of {clients:,} clients."]
    if isfinite(rate_per_s):
        notes.append(
            f"The benchmark also sent no more than {rate_per_s:g} requests a second, and the clients here do not wait. "
            'To send at a rate instead, set workload.trace.columns.max_concurrency = "".'
        )
    return UntimedRows(columns | {"arrival_s": np.zeros(len(columns["input_tokens"]))}, notes, clients)


def _at_times(columns: Columns, times: Floats, settings: TraceSettings, limit: int, how: str, rows: int) -> UntimedRows:
    if not len(times):
        raise InputError(
            f"{settings.source}: has no times, and workload.arrivals gives no request. Raise its rate_per_s."
        )
    columns = {name: values[columns["time"] < len(times)] for name, values in columns.items()}
    columns["time"] = times[columns["time"].astype(np.int64)]
    last_s = float(columns["time"].max())
    notes = [f"{how}: {len(columns['time']):,} of its {rows:,} rows arrive, in {last_s:,.1f} s."]
    if len(unmeasured := without_measured(columns)) < len(columns):
        notes.append("Its measured times were taken at other arrivals than these, so no error against them is given.")
    window = TraceWindow(settings, limit)
    window.add(unmeasured, 0)
    return UntimedRows(window.close(last_s), notes)
