"""A scenario's arrivals at other loads: a rate, a whole rate curve, a trace's speed or a number of clients."""

from dataclasses import dataclass, replace
from math import ceil, floor, log2
from numbers import Real

import numpy as np

from simulator.errors import InputError
from simulator.experiments.studies.crossing import STEPS_TO_DOUBLE, factor
from simulator.experiments.studies.grid import Grid
from simulator.request import Floats, Requests
from simulator.results.limits import Limits
from simulator.results.timeseries import MAX_WINDOWS
from simulator.scenario.limits import MAX_REQUESTS, MAX_SECONDS, MAX_USERS
from simulator.scenario.loading import as_data, load
from simulator.scenario.schema import Scenario
from simulator.workload.requests import complete, workload_columns
from simulator.workload.surges import surges

LOAD_KEYS = (
    "workload.arrivals.rate_per_s",
    "workload.trace.speed",
    "workload.trace.rate_per_s",
    "workload.clients.count",
)
MOST_DOUBLINGS = 10
FEWEST_REQUESTS = 20  # expected in a run; fewer say little about a share
AMPLE_REQUESTS = 200  # a run at a low rate is lengthened to hold this many, or as many as the scenario has
_LEAST_TURNS = 5  # for each client, so that they come to a steady state
_UNEVEN = 1.25  # a part with 200 requests on average seldom holds this many times more by chance
MOST_REQUESTS = 200_000  # unless the scenario itself comes near that


@dataclass(frozen=True)
class Loads:
    scenario: Scenario
    own_rate_per_s: float  # the mean rate of the scenario's arrivals, or of its trace as it was recorded
    first_multiple: float  # of the own rate, at step 0
    lowest: int
    highest: int
    kept_requests: float = 0  # expected after the warm-up, at any load
    own_peak_per_s: float = 0  # the highest rate, where that is not `own_rate_per_s`
    peak: str | None = None  # what makes it: "curve", "surge" or "trace"
    unit: str = "requests"  # what arrives: or "sessions". Or "clients", whose rate is known only from their runs.
    replays: bool = False  # the arrivals are a trace's or a DataFrame's, played faster or slower

    @property
    def is_steady(self) -> bool:
        return not (self.replays or self.unit == "clients" or _is_curve(self.scenario))

    def clients(self, step: int) -> int:
        assert self.scenario.workload.clients
        return max(round(self.scenario.workload.clients.count * factor(step)), 1)

    def multiple(self, step: int) -> float:
        if self.unit == "clients":
            return self.clients(step) / self.clients(0)
        return self.first_multiple * factor(step)

    def rate_per_s(self, step: int) -> float:
        return self.own_rate_per_s * self.multiple(step)

    def peak_per_s(self, step: int) -> float:
        return (self.own_peak_per_s or self.own_rate_per_s) * self.multiple(step)

    def at(self, step: int) -> Scenario:
        if clients := self.scenario.workload.clients:
            count = self.clients(step)
            requests = clients.requests and max(clients.requests, _LEAST_TURNS * count)
            return load(self.scenario, {"workload.clients.count": count, "workload.clients.requests": requests})
        if self.replays:
            return load(
                self.scenario, {"workload.trace.speed": self.multiple(step)} if self.scenario.workload.trace else {}
            )
        arrivals = self.scenario.workload.arrivals
        scaled = np.array(arrivals.rate_per_s) * ([1, factor(step)] if _is_curve(self.scenario) else factor(step))
        duration_s = self.scenario.analysis.warmup_s + self.kept_requests / self.rate_per_s(step)
        changes = {"rate_per_s": scaled, "duration_s": max(arrivals.duration_s, round(duration_s, 6))}
        return load(self.scenario, {f"workload.arrivals.{key}": value for key, value in changes.items()})


def find_loads(grid: Grid, scenario: Scenario) -> Loads:
    """The loads that can be tried, or an error if the scenario has no capacity to speak of."""
    workload = scenario.workload
    if workload.clients:
        require_deadlines(scenario, grid.sample_requests(scenario))
        count = workload.clients.count
        most = max(min(MAX_USERS, MOST_REQUESTS / _LEAST_TURNS) / count, 1)
        return replace(_ladder(scenario, 0, 1, 0.51 / count, most), unit="clients")
    loads = (_trace_loads if workload.trace or "requests" in grid.plugins else _rate_loads)(grid, scenario)
    sessions = loads.unit == "requests" and any(kind.turns != 1 for kind in workload.classes)
    return replace(loads, unit="sessions") if sessions else loads


def without_passing_events(scenario: Scenario) -> Scenario:
    return scenario.model_copy(update={"events": [event for event in scenario.events if event.duration_s is None]})


def recovery_scenarios(loads: Loads, within_s: float | None) -> tuple[float, dict[str, Scenario]] | None:
    """The time allowed for recovery, and the scenarios that ask what a system bears and what it recovers from.

    The first lacks the events that end. The second counts only the requests that arrive that long after the last has
    ended. Unless `within_s` asks for them, there are none but for a steady rate with a surge.
    """
    scenario = loads.scenario
    passing = [event for event in scenario.events if event.duration_s is not None]
    workload, end_s = scenario.workload, max((event.end_s for event in passing), default=0)
    sender = workload.clients or (None if loads.replays else workload.arrivals)
    left_s = ((sender and sender.duration_s) or np.inf) - end_s
    if within_s is None:
        if loads.replays or _is_curve(scenario) or left_s <= 0 or all(event.kind != "surge" for event in passing):
            return None
        within_s = left_s / 2
    if not passing:
        raise InputError(
            "--recover-within: the scenario has no event to recover from. Add one, as with "
            "--set 'events=[{kind=\"surge\",start_s=30,duration_s=10,factor=4}]'"
        )
    if not 0 <= within_s < left_s:
        raise InputError(
            f"--recover-within should be from 0 to the {left_s:g} s for which arrivals outlast the events."
        )
    after = {"analysis.warmup_s": max(end_s + within_s, scenario.analysis.warmup_s)}
    return within_s, {"bears": without_passing_events(scenario), "recovers": load(scenario, after)}


def _is_curve(scenario: Scenario) -> bool:
    return isinstance(scenario.workload.arrivals.rate_per_s, list)


def longest_s(scenario: Scenario) -> float:
    return min(MAX_SECONDS, (scenario.analysis.window_s or np.inf) * MAX_WINDOWS) / 10


def _rate_loads(grid: Grid, scenario: Scenario) -> Loads:
    arrivals = scenario.workload.arrivals
    times, rates = np.array(arrivals.rate_per_s if _is_curve(scenario) else [[0, arrivals.rate_per_s]]).T

    def expected(start_s: float) -> float:
        edges = np.unique(np.r_[start_s, times, arrivals.duration_s].clip(start_s, arrivals.duration_s))
        # The rate is linear between two edges, so its value halfway is its mean there.
        return float(np.sum(np.diff(edges) * np.interp((edges[1:] + edges[:-1]) / 2, times, rates)))

    total, counted = expected(0), expected(scenario.analysis.warmup_s)
    if not counted:
        raise InputError("workload.arrivals: no request arrives after the warm-up. Check rate_per_s and duration_s.")
    most = min(max(MOST_REQUESTS, 8 * total), MAX_REQUESTS)
    own, least, kept = total / arrivals.duration_s, FEWEST_REQUESTS / counted, 0.0
    if not _is_curve(scenario) and not scenario.events:  # a longer run would water down a peak or an event
        kept = min(max(counted, FEWEST_REQUESTS), AMPLE_REQUESTS)
        least = min(kept / longest_s(scenario) / own, max(kept / counted, 1))
    loads = replace(_ladder(scenario, own, 1, least, most / total), kept_requests=kept)
    if (peak_per_s := _peak_per_s(scenario, times, rates)) > own * 1.001:
        loads = replace(loads, own_peak_per_s=peak_per_s, peak="curve" if _is_curve(scenario) else "surge")
    first = loads.at(max(loads.lowest, min(0, loads.highest)))
    require_deadlines(first, grid.sample_requests(first))
    return loads


def _peak_per_s(scenario: Scenario, times_s: Floats, rates: Floats) -> float:
    """The highest rate, surges included. It lies just before or just after a corner of the curve or of a surge."""
    events = [surge for _, surge in surges(scenario)]
    corners_s = np.r_[0, times_s, [edge_s for surge in events for edge_s in (surge.start_s, surge.end_s)]]
    at_s = np.r_[corners_s - 1e-9, corners_s + 1e-9].clip(0, scenario.workload.arrivals.duration_s - 1e-9)
    factors = 1 + sum((surge.factor - 1) * ((surge.start_s <= at_s) & (at_s < surge.end_s)) for surge in events)
    return float(f"{np.max(np.interp(at_s, times_s, rates) * factors):.8g}")


def _trace_loads(grid: Grid, scenario: Scenario) -> Loads:
    frame, analysis = grid.plugins.get("requests"), scenario.analysis
    trace = scenario.workload.trace if frame is None else None
    recorded = load(scenario, {"events": None} | ({"workload.trace.speed": 1} if trace else {}))
    sent, columns, notes, _ = workload_columns(recorded, frame, prefixes=False)
    if columns is None or sent.workload.clients:  # the trace was recorded as a closed loop
        return find_loads(grid, load(scenario, {"workload.clients": as_data(sent)["workload"]["clients"]}))
    times_s = columns["arrival_s"]
    times_s = times_s[columns["follows"] == 0] if "follows" in columns else times_s  # those have no time of their own
    requests = complete(recorded, columns, notes)
    if times_s[-1] == times_s[0]:
        raise InputError("the requests all arrive at once, so there is no rate to raise or lower.")
    require_deadlines(recorded, requests)
    own = float((len(times_s) - 1) / (times_s[-1] - times_s[0]))
    first = (trace and (trace.rate_per_s / own if trace.rate_per_s else trace.speed)) or 1
    # A warm-up is in simulated time. Faster than this, it would take more than half of the trace.
    fastest = times_s[-1] / (2 * analysis.warmup_s) / first if analysis.warmup_s else np.inf
    loads = _ladder(scenario, own, first, times_s[-1] / longest_s(scenario) / first, fastest)
    loads = replace(loads, replays=True, unit="sessions" if len(times_s) < len(requests) else "requests")
    parts = int(np.clip(len(times_s) // AMPLE_REQUESTS, 1, 100))
    busiest = float(np.histogram(times_s, parts)[0].max() * parts / len(times_s))
    if events := surges(scenario):  # they keep their times at any speed, so they may meet any part of the trace
        busiest *= max(surge.factor for _, surge in events)
    return replace(loads, own_peak_per_s=own * busiest, peak="trace") if busiest > _UNEVEN else loads


def _ladder(scenario: Scenario, own_rate_per_s: float, first_multiple: float, least: float, most: float) -> Loads:
    bound = 2.0**MOST_DOUBLINGS
    lowest, highest = ceil(log2(max(least, 1 / bound))), floor(log2(min(most, bound)))
    if lowest >= highest:
        raise InputError(
            "the scenario is too short for its load to be varied. Lengthen it, or shorten analysis.warmup_s."
        )
    return Loads(scenario, own_rate_per_s, first_multiple, lowest * STEPS_TO_DOUBLE, highest * STEPS_TO_DOUBLE)


def check_target(on_time: float) -> float:
    if not isinstance(on_time, Real) or not 0 < on_time <= 1:
        raise InputError(f"--on-time is a share above 0 and at most 1, such as 0.95 for 95%, not {on_time!r}")
    return float(on_time)


def require_deadlines(scenario: Scenario, requests: Requests, lack: str = "no capacity to find") -> None:
    if not Limits.of(scenario, requests).bind(requests):
        name = scenario.workload.classes[0].name
        raise InputError(
            f"no request has a deadline, so none can be late and there is {lack}. "
            f"Give one, as with --set workload.classes.{name}.deadline_s=2"
        )
