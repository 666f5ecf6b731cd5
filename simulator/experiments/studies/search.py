"""One search for the highest load that keeps a given share of requests on time."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from simulator.experiments.statistics import share_interval
from simulator.experiments.studies.campaign import Campaign
from simulator.experiments.studies.crossing import Crossing
from simulator.experiments.studies.grid import Case
from simulator.experiments.studies.loads import Loads
from simulator.experiments.studies.record import Replication
from simulator.experiments.studies.tally import Tally, as_figures
from simulator.report.study.words import NOT_RANDOM
from simulator.results.causes import CAUSES


@dataclass
class LoadSearch:
    """For one case of a study."""

    case: Case
    loads: Loads
    metric: str
    window_s: float | None
    crossing: Crossing
    runs: dict[int, list[Replication]] = field(default_factory=dict)  # by step
    tallies: dict[int, Tally] = field(default_factory=dict)
    failed: bool = False  # a mean without its failed runs would be biased, so one ends the search

    def next_cases(self) -> dict[int, Case]:
        """What to run now, by step. Nothing is left once the search has ended."""
        steps = [] if self.failed or self.case.too_small else self.crossing.next_steps()
        return {step: replace(self.case, settings=self.settings(step), scenario=self.loads.at(step)) for step in steps}

    def settings(self, step: int) -> dict[str, Any]:
        loads = self.loads
        load = {"clients": loads.clients(step)} if loads.unit == "clients" else {"rate_per_s": loads.rate_per_s(step)}
        return self.case.settings | load | {"multiple": loads.multiple(step)}

    def rate_per_s(self, step: int) -> float:
        if self.loads.unit != "clients":
            return self.loads.rate_per_s(step)
        return float(self._figures(step, "requests")["mean"] / (self._figures(step, "span_s")["mean"] or np.inf))

    def learn(self) -> None:
        """Takes in the steps that have been run since the last call."""
        for step in self.runs.keys() - self.tallies.keys():
            outputs = [run.output for run in self.runs[step]]
            self.tallies[step] = tally = Tally.of(outputs, [self.case.label], len(outputs))
            if not tally.finished.all():
                self.failed = True
                continue
            mean, low, high = tally.means[0, 0, tally.column(self.metric)].tolist()
            if low == high:  # shares of few requests can agree by chance, as they do whenever none missed
                low, high = share_interval(mean, self._judged(step))
            self.crossing.add(step, mean, low, high)
            if self.crossing.best is None and self._beyond_help(step):
                self.crossing.lowest = step

    def _judged(self, step: int) -> float:
        """About how many requests a step's share rests on, over all seeds."""
        in_window = (self.window_s or np.inf) * (self.rate_per_s(step) or 1)
        return float(max(min(self._figures(step, "requests")["mean"], in_window), 1) * len(self.runs[step]))

    def _beyond_help(self, step: int) -> bool:
        """Whether most misses would be misses on an idle server too, and are twice as many as the target allows."""
        if self._main_cause(step) != "infeasible":
            return False
        infeasible, requests = (self._figures(step, name)["mean"] for name in ("miss_causes.infeasible", "requests"))
        return bool(infeasible > 2 * (1 - self.crossing.target) * requests)

    def result(self) -> dict[str, Any]:
        crossing, loads = self.crossing, self.loads
        best = None if self.failed else crossing.best
        status = "failed" if self.failed else "none" if best is None else "found"
        status = "no_limit" if best == crossing.highest else status
        status = "too_small" if self.case.too_small else status
        fixed = (
            bool(self.tallies)
            and not self.failed
            and all(self._figures(step, self.metric).get("note") for step in self.tallies)
        )
        ends = crossing.surely_met, crossing.surely_failed
        if status != "found" or fixed or len(next(iter(self.runs.values()))) < 2:
            ends = None, None
        steps = dict(zip(("mean", "low", "high"), (best if status == "found" else None, *ends), strict=True))
        machines = self.case.machines
        return {
            "policy": self.case.label,
            "settings": self.case.settings,
            "status": status,
            "rate_per_s": {name: None if at is None else self.rate_per_s(at) for name, at in steps.items()},
            "multiple": {name: None if at is None else loads.multiple(at) for name, at in steps.items()},
            "peak_per_s": {name: None if at is None else loads.peak_per_s(at) or None for name, at in steps.items()},
            **({"note": NOT_RANDOM} if fixed else {}),
            "own_load": "trace" if self.case.scenario.workload.trace else "scenario",
            "own_rate_per_s": loads.own_rate_per_s,
            "own_peak_per_s": loads.own_peak_per_s,
            "peak": loads.peak,
            "unit": loads.unit,
            **({"own_clients": loads.clients(0)} if loads.unit == "clients" else {}),
            "retries": any(kind.retries for kind in self.case.scenario.workload.classes),
            "gpu": ", ".join(dict.fromkeys(machine.gpu for machine in machines)),
            "estimated_gpus": list(dict.fromkeys(machine.gpu for machine in machines if machine.estimated)),
            "tried": [
                {
                    "rate_per_s": self.rate_per_s(step),
                    "multiple": loads.multiple(step),
                    "requests": self._figures(step, "requests")["mean"],
                    "mean_latency_s": self._figures(step, "latency_s.mean")["mean"],
                    **self._share(step),
                    "main_cause": self._main_cause(step),
                }
                for step in {loads.multiple(step): step for step in sorted(crossing.shares)}.values()
            ],
        }

    def _figures(self, step: int, metric: str) -> dict[str, Any]:
        return self.tallies[step].figures(0, 0, metric)

    def _share(self, step: int) -> dict[str, Any]:
        mean, low, high = self.crossing.shares[step]
        single = self._figures(step, self.metric)["low"] is None
        return as_figures(np.array([mean, np.nan, np.nan] if single else [mean, low, high]))

    def _main_cause(self, step: int) -> str | None:
        misses = {cause: self._figures(step, f"miss_causes.{cause}")["mean"] for cause in CAUSES}
        return max(misses, key=misses.__getitem__) if any(misses.values()) else None


def run_searches(study: Campaign, searches: Sequence[LoadSearch]) -> None:
    """All go on together, so that every core has runs to do."""
    while plan := [(search, *each) for search in searches for each in search.next_cases().items()]:
        cases = study.run([case for *_, case in plan])
        for (search, step, _), runs in zip(plan, cases, strict=True):
            search.runs[step] = runs
        for search in searches:
            search.learn()
