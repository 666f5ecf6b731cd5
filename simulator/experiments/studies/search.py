"""One search for the highest load at which every class meets a target, and which the servers keep up with."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import ceil, log2
from typing import Any

import numpy as np

from simulator.experiments.studies.campaign import Campaign
from simulator.experiments.studies.crossing import Crossing
from simulator.experiments.studies.grid import Case
from simulator.experiments.studies.loads import MOST_REQUESTS, Loads, longest_s
from simulator.experiments.studies.record import Replication, metric
from simulator.experiments.studies.tally import Tally, as_figures
from simulator.report.study.words import ENDS, NOT_RANDOM
from simulator.request import Floats
from simulator.results.causes import CAUSES
from simulator.scenario.loading import load

# An overload of x makes the mean wait x / 2 of a run's length, so a run of 100 mean latencies hides at most 2%.
_LATENCIES = 100
_AMPLE_REQUESTS = 10_000  # with which the backlog's growth shows an overload as small
_DRAINS = 5  # a run starts empty, and takes about as long to fill as to drain


class LoadRuns:
    """The runs of one load, over all seeds. `shares` has the mean and interval of each share with a target."""

    def __init__(self, case: Case, runs: list[Replication], goal: str) -> None:
        self.case, self.runs = case, runs
        tally = Tally.of([run.output for run in runs], [case.label], len(runs))
        classes = [
            name.removeprefix("by_class.").removesuffix(".on_time_share")
            for name in filter(tally.has, tally.metrics)
            if name.startswith("by_class.") and name.endswith(".on_time_share")
        ]
        columns = {name: f"by_class.{name}.on_time_share" for name in classes if len(classes) > 1} | {None: goal}
        self.shares = {name: tally.means[0, 0, tally.column(column)] for name, column in columns.items()}
        self.fixed = all(tally.fixed[0, 0, tally.column(column)] for column in columns.values())
        self.keeps_up = bool(np.mean(metric(runs, "backlog.growth_per_s") > 0) <= 0.5)

    def mean(self, name: str) -> float:
        values = metric(self.runs, name)
        return float(np.nansum(values)) / max(int(np.count_nonzero(~np.isnan(values))), 1)

    @property
    def share(self) -> Floats:
        """The least of the shares, with the ends of its interval. Without one, the mean stands for its ends."""
        ends = np.array(list(self.shares.values()))
        return np.asarray(np.where(np.isnan(ends), ends[:, :1], ends).min(axis=0))

    @property
    def worst_class(self) -> str | None:
        """None if there is only one, or if the worst window of all requests is worse still."""
        return min(self.shares, key=lambda name: self.shares[name][0] + 1e-9 * (name is None))

    @property
    def main_cause(self) -> str | None:
        misses = {cause: self.mean(f"miss_causes.{cause}") for cause in CAUSES}
        return max(misses, key=misses.__getitem__) if any(misses.values()) else None

    def enough_s(self) -> float:
        """How long a run at this steady rate must be to show what the servers keep up with, or its own length."""
        scenario = self.case.scenario
        duration_s, warmup_s = scenario.workload.arrivals.duration_s, scenario.analysis.warmup_s
        per_s, drain_s = self.mean("requests") / (duration_s - warmup_s), self.mean("span_s") + warmup_s - duration_s
        if not per_s:
            return duration_s
        needed_s = max(min(_LATENCIES * self.mean("latency_s.mean"), _AMPLE_REQUESTS / per_s), _DRAINS * drain_s)
        # In whole doublings, so that neighbouring loads mostly run equally long.
        doubled_s = duration_s * 2.0 ** ceil(log2(max(needed_s / duration_s, 1 if self.keeps_up else 2)))
        return max(min(doubled_s, ceil(MOST_REQUESTS / per_s), longest_s(scenario)), duration_s)


@dataclass
class LoadSearch:
    """For one case of a study."""

    case: Case
    loads: Loads
    steady: Loads | None  # the same rates without the events that pass, if the load is a steady rate
    metric: str
    crossing: Crossing
    tried: dict[int, list[LoadRuns]] = field(default_factory=dict)  # by step: as it stands, and then steady and longer
    failed: list[Replication] = field(default_factory=list)  # a mean without them would be biased, so one ends it
    every_run: list[Replication] = field(default_factory=list)
    _again: dict[int, Case] = field(default_factory=dict)
    _behind: set[int] = field(default_factory=set)  # the steps that the servers did not keep up with

    def next_cases(self) -> dict[int, Case]:
        """What to run now, by step. Nothing is left once the search has ended."""
        if self.failed or self.case.too_small:
            return {}
        again, self._again = self._again, {}
        return again or {step: self._case(self.loads, step) for step in self.crossing.next_steps()}

    def learn(self, step: int, case: Case, runs: list[Replication]) -> None:
        self.every_run += runs
        if any(run.output.error for run in runs):
            self.failed += runs
            return
        tried = self.tried.setdefault(step, [])
        tried.append(found := LoadRuns(case, runs, self.metric))
        # A short run only flatters, so one that surely fails settles the matter.
        if self.steady and self.crossing.meets(found.share[2]):
            if self._has_events and len(tried) == 1:
                self._again[step] = self._case(self.steady, step)
                return
            # A backlog may only be slow to level off, so it must grow in two runs that were lengthened.
            lengthened = tried[1 + self._has_events :]
            behind = len(lengthened) > 1 and not any(each.keeps_up for each in lengthened[-2:])
            if not behind and (enough_s := found.enough_s()) > 1.1 * case.scenario.workload.arrivals.duration_s:
                self._again[step] = self._case(self.steady, step, enough_s)
                return
            self._behind |= set() if found.keeps_up else {step}
        self.crossing.add(step, *(self._share(step) * (step not in self._behind)).tolist())
        # Misses that an idle server would have too, at twice what the target allows, are no fewer at a lower load.
        hopeless = found.mean("miss_causes.infeasible") > 2 * (1 - self.crossing.target) * found.mean("requests")
        if self.crossing.best is None and found.main_cause == "infeasible" and hopeless:
            self.crossing.lowest = step

    def runs(self) -> list[Replication]:
        """Those of the case's own scenario, by rising load. Steps with the same number of clients are listed once."""
        return [run for step in self._steps() for run in self._own(step).runs] + self.failed

    def result(self) -> dict[str, Any]:
        crossing, loads, machines, workload = self.crossing, self.loads, self.case.machines, self.case.scenario.workload
        best = None if self.failed else crossing.best
        status = "failed" if self.failed else "none" if best is None else "found"
        status = "too_small" if self.case.too_small else "no_limit" if best == crossing.highest else status
        fixed = bool(self.tried) and not self.failed and all(self._own(step).fixed for step in self.tried)
        ends = crossing.surely_met, crossing.surely_failed
        if best is None or status != "found" or fixed or len(self._own(best).runs) < 2:
            ends = None, None
        steps = dict(zip(ENDS, (best if status == "found" else None, *ends), strict=True))
        # What binds shows at the next load above the capacity or, if there is none, at the best load.
        above = [step for step in self._steps() if best is None or step > best] * (status in ("found", "none"))
        binds = (above[0] if best is not None else max(above, key=lambda step: self._share(step)[0])) if above else None
        return {
            "policy": self.case.label,
            "settings": self.case.settings,
            "status": status,
            "rate_per_s": {name: None if at is None else self._rate_per_s(at) for name, at in steps.items()},
            "multiple": {name: None if at is None else loads.multiple(at) for name, at in steps.items()},
            "peak_per_s": {name: None if at is None else loads.peak_per_s(at) or None for name, at in steps.items()},
            "binding_class": None if binds is None or binds in self._behind else self._worst(binds).worst_class,
            "falls_behind": binds in self._behind,
            **({"note": NOT_RANDOM} if fixed else {}),
            "own_load": "trace" if loads.replays else "scenario",
            "own_rate_per_s": loads.own_rate_per_s,
            "own_peak_per_s": loads.own_peak_per_s,
            "peak": loads.peak,
            "unit": loads.unit,
            **({"own_clients": loads.clients(0)} if loads.unit == "clients" else {}),
            "retries": any(kind.retries for kind in workload.classes),
            "gpu": ", ".join(dict.fromkeys(machine.gpu for machine in machines)),
            "estimated_gpus": list(dict.fromkeys(machine.gpu for machine in machines if machine.estimated)),
            "tried": list(map(self._row, self._steps())),
        }

    @property
    def _has_events(self) -> bool:
        return bool(self.steady and self.steady.scenario.events != self.loads.scenario.events)

    def _case(self, loads: Loads, step: int, duration_s: float = 0) -> Case:
        scenario = load(loads.at(step), {"workload.arrivals.duration_s": duration_s} if duration_s else {})
        size = {"clients": loads.clients(step)} if loads.unit == "clients" else {"rate_per_s": loads.rate_per_s(step)}
        settings = self.case.settings | size | {"multiple": loads.multiple(step)}
        settings |= {"duration_s": scenario.workload.arrivals.duration_s} if self.steady else {}
        return replace(self.case, settings=settings, scenario=scenario, speed=loads.multiple(step))

    def _steps(self) -> list[int]:
        return list({self.loads.multiple(step): step for step in sorted(self.crossing.shares)}.values())

    def _own(self, step: int) -> LoadRuns:
        return self.tried[step][0 if self._has_events else -1]

    def _worst(self, step: int) -> LoadRuns:
        return min(self._own(step), self.tried[step][-1], key=lambda runs: runs.share[0])

    def _share(self, step: int) -> Floats:
        return np.minimum(self._own(step).share, self.tried[step][-1].share)

    def _rate_per_s(self, step: int) -> float:
        if self.loads.unit != "clients":
            return self.loads.rate_per_s(step)
        return self._own(step).mean("requests") / (self._own(step).mean("span_s") or np.inf)

    def _row(self, step: int) -> dict[str, Any]:
        own, worst = self._own(step), self._worst(step)
        single = np.isnan([share[1] for share in worst.shares.values()]).all()
        return {
            "rate_per_s": self._rate_per_s(step),
            "multiple": self.loads.multiple(step),
            "duration_s": self.tried[step][-1].case.settings.get("duration_s"),
            "requests": own.mean("requests"),
            "mean_latency_s": own.mean("latency_s.mean") or None,
            **as_figures(self._share(step) * (np.array([1, np.nan, np.nan]) if single else 1)),
            "worst_class": worst.worst_class,
            "keeps_up": self.tried[step][-1].keeps_up,
            "main_cause": worst.main_cause,
        }


def run_searches(study: Campaign, searches: Sequence[LoadSearch]) -> None:
    """All go on together, so that every core has runs to do."""
    while plan := [(search, *each) for search in searches for each in search.next_cases().items()]:
        for (search, step, case), runs in zip(plan, study.run([case for *_, case in plan]), strict=True):
            search.learn(step, case, runs)
