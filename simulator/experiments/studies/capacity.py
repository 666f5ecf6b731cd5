"""The highest arrival rate that keeps a given share of requests on time."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from math import log2
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from simulator.errors import InputError
from simulator.experiments.runner import Progress
from simulator.experiments.studies.campaign import Findings, Folder, campaign
from simulator.experiments.studies.crossing import STEPS_TO_DOUBLE, Crossing, RoughCrossing
from simulator.experiments.studies.grid import Case, Grid, ScenarioSource, Vary
from simulator.experiments.studies.loads import (
    LOAD_KEYS,
    check_target,
    find_loads,
    recovery_scenarios,
    without_passing_events,
)
from simulator.experiments.studies.record import description
from simulator.experiments.studies.search import LoadSearch, run_searches
from simulator.ranges import FASTER, SLOWER, at_end_of_range
from simulator.report.study.capacity import reach, shown_load, statement
from simulator.report.study.words import case_cells
from simulator.results.folder import CAPACITY
from simulator.results.hardware import widest_range

if TYPE_CHECKING:
    from simulator.report.figures import Plot


class _Searches:
    """Those for one case: its capacity, and perhaps what it bears without its events and what it recovers from."""

    def __init__(self, grid: Grid, case: Case, goal: dict[str, Any], recovery: bool, within_s: float | None) -> None:
        own = find_loads(grid, case.scenario)
        self._within_s: float | None
        self._within_s, others = (recovery and recovery_scenarios(own, within_s)) or (None, {})
        steady = find_loads(grid, without_passing_events(case.scenario)) if own.is_steady else None
        self.by_name: dict[str, LoadSearch] = {}
        self.ends: list[LoadSearch] = []  # of the range
        for name, loads in ({"main": own} | {name: find_loads(grid, each) for name, each in others.items()}).items():
            # What follows the events is short and has few requests, but low loads must be tried there too.
            loads = replace(loads, lowest=min(loads.lowest, own.lowest))
            crossing = Crossing(goal["on_time"], loads.lowest, loads.highest)
            self.by_name[name] = LoadSearch(case, loads, steady, goal["metric"], crossing)

    def at_other_speeds(self) -> list[LoadSearch]:
        """Once the main search has found a capacity: the same with slower passes, and with faster."""
        main = self.by_name["main"]
        if main.result()["status"] != "found":
            return []
        for end in SLOWER, FASTER:
            own, steady = (
                loads and replace(loads, scenario=at_end_of_range(loads.scenario, end))
                for loads in (main.loads, main.steady)
            )
            assert own
            guess = (main.crossing.best or 0) - round(STEPS_TO_DOUBLE * log2(widest_range(main.case.machines)[end]))
            crossing = RoughCrossing(main.crossing.target, own.lowest, own.highest, guess=guess)
            self.ends.append(LoadSearch(main.case, own, steady, main.metric, crossing))
        return self.ends

    def _range(self, main: dict[str, Any]) -> dict[str, Any]:
        ends = [search.result() for search in self.ends]
        if not ends or any(end["status"] == "failed" for end in ends):
            return dict.fromkeys(("rate_range_per_s", "multiple_range", "pass_time_range"))
        rates, multiples = ([reach(each, name) for each in (main, *ends)] for name in ("rate_per_s", "multiple"))
        return {
            "rate_range_per_s": [min(rates), max(rates)],
            "multiple_range": [min(multiples), max(multiples)],
            "pass_time_range": widest_range(self.ends[0].case.machines),
        }

    def result(self) -> dict[str, Any]:
        found = {name: search.result() for name, search in self.by_name.items()}
        main = found.pop("main")
        return main | self._range(main) | ({"recovery": {"within_s": self._within_s, **found}} if found else {})


def _ends(name: str, figures: dict[str, float | None] | None) -> dict[str, float]:
    endings = {"mean": "", "low": "_low", "high": "_high"}
    return {name + ending: (figures or {}).get(end) or np.nan for end, ending in endings.items()}


class Capacity(Findings):
    """What `capacity` returns. `table`, `means` and `runs` are the tables capacity.csv, means.csv and runs.csv."""

    def __init__(self, grid: Grid, searches: Sequence[_Searches], goal: dict[str, Any], reused: int) -> None:
        super().__init__([run for each in searches for run in each.by_name["main"].runs()], reused)
        self._tables = {"capacity": "table", "means": "means"}
        every_run = (run for each in searches for search in each.by_name.values() for run in search.every_run)
        failed_ends = [run for each in searches for search in each.ends for run in search.failed]
        self.summary = (
            description("capacity", grid, list({run.spec.key(): run for run in (*every_run, *failed_ends)}.values()))
            | goal
            | {"results": [each.result() for each in searches]}
        )
        for result in self.summary["results"]:
            result["statement"] = statement(self.summary, result)

    @cached_property
    def table(self) -> pd.DataFrame:
        return pd.DataFrame(
            case_cells(result)
            | {"status": result["status"]}
            | _ends("rate_per_s", result["rate_per_s"])
            | _ends("multiple", result["multiple"])
            | _ends("peak_per_s", result["peak_per_s"])
            | ({"clients": round(shown_load(result))} if "own_clients" in result else {})
            | _ends("bears_per_s", result.get("recovery", {}).get("bears", {}).get("rate_per_s"))
            | _ends("recovers_per_s", result.get("recovery", {}).get("recovers", {}).get("rate_per_s"))
            | {name: result[name] for name in ("binding_class", "falls_behind")}
            | dict(zip(("slower_per_s", "faster_per_s"), result["rate_range_per_s"] or [np.nan] * 2, strict=True))
            | {"gpu": result["gpu"], "estimated": bool(result["estimated_gpus"]), "statement": result["statement"]}
            for result in self.summary["results"]
        )

    @cached_property
    def means(self) -> pd.DataFrame:
        return pd.DataFrame(case_cells(result) | at for result in self.summary["results"] for at in result["tried"])

    def plot_curves(self, **look: Any) -> "Plot":
        """The share on time at every rate tried, against the target. `look` is as for `Study.plot_curves`."""
        from simulator.report.study.search_plots import plot_shares

        return plot_shares(self.summary, **look)

    def plot_rates(self, **look: Any) -> "Plot":
        """The capacity of each policy at each grid point."""
        from simulator.report.study.search_plots import plot_rates

        return plot_rates(self.summary, **look)


def capacity(
    scenario: ScenarioSource, on_time: float = 0.95, *, window_s: float | None = None, vary: Vary | None = None,
    policies: Any = None, seeds: int = 5, router: Any = None, routers: Any = None, recovery: bool = True,
    recover_within_s: float | None = None, jobs: int | None = None, scheduler: str | None = None, out: Folder = None,
    report: bool = True, progress: Progress | None = None, with_range: bool = False, **plugins: Any,
) -> Capacity:  # fmt: skip
    """Finds the highest arrival rate at which the share `on_time` of each class is on time, on average over seeds.

    A steady rate counts only if the servers keep up with it, and runs are lengthened until that is known. With
    `window_s`, the share must also hold in each run's worst window of that length. There is a search for each policy
    at each combination of the values in `vary`. The other arguments are those of `sweep`.

    Where a steady rate has a surge, two more searches find the rate that is borne without it, and the highest from
    which the share is back `recover_within_s` after it. `recovery=False` leaves them out.

    `with_range` also finds the rate with passes as much slower and faster as the hardware's errors allow.
    """
    on_time = check_target(on_time)
    for key in (*LOAD_KEYS, *(() if window_s is None else ("analysis.window_s",))):
        if key in (vary or {}):
            raise InputError(f"--vary {key}: capacity sets that key itself. Vary another, or use sweep.")
    metric = "on_time_share" if window_s is None else "worst_window_on_time_share"
    goal = {"on_time": on_time, "window_s": None if window_s is None else float(window_s), "metric": metric}
    changes = {} if window_s is None else {"analysis.window_s": window_s}
    grid = Grid(scenario, vary, policies, seeds, routers, changes, router=router, **plugins)
    with campaign(CAPACITY, grid, jobs, scheduler, out, progress) as study:
        searches = [_Searches(grid, case, goal, recovery, recover_within_s) for case in grid.cases]
        run_searches(study, [search for each in searches for search in each.by_name.values()])
        run_searches(study, [search for each in searches if with_range for search in each.at_other_speeds()])
        found = Capacity(grid, searches, goal, study.runner.reused)
        study.save(found, report)
    return found
