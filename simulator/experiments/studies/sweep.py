"""Comparisons and sweeps: every scheme on the same requests and channels, over several seeds."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from simulator.errors import InputError, suggest
from simulator.experiments.runner import Progress
from simulator.experiments.studies import over_time
from simulator.experiments.studies.campaign import Findings, Folder, campaign
from simulator.experiments.studies.grid import ROUTER, Grid, ScenarioSource, Vary
from simulator.experiments.studies.record import Replication, description
from simulator.experiments.studies.tally import Tally, check_metric, more_is_better
from simulator.report.study.latex import as_latex
from simulator.report.study.words import Labels, evenly, headline_metrics, show_value
from simulator.request import Ints
from simulator.results.folder import SWEEP

if TYPE_CHECKING:
    from simulator.report.figures import Plot

# Rows that say nothing unless some run has a figure above a value.
_SHOWN_ONLY_ABOVE = {
    "tasks.answered_share": ("tasks.attempts_per_task", 1),
    "reliability.bursts.longest": ("reliability.bursts.longest", 1),
    "episodes.self_sustaining": ("episodes.self_sustaining", 0),
}
_MOST_OVER_TIME = 6  # grid points that are drawn


class Study(Findings):
    """What `compare` and `sweep` return. `runs`, `means`, `timeseries` and `episodes` are the tables of those names."""

    def __init__(
        self, grid: Grid, runs: Sequence[Replication], metric: str | None, reused: int, across: str = "policy"
    ) -> None:
        super().__init__(runs, reused)
        self._tables = {name: name for name in ("means", "timeseries", "episodes")}
        self._grid, self._order, seeds = grid, _order(grid, across), len(grid.seeds)
        self._cases = [runs[start : start + seeds] for start in range(0, len(runs), seeds)]
        vary = _axes(grid)
        labels = vary.pop(across)
        if across not in ("policy", ROUTER):
            labels = [f"{across.rpartition('.')[2]}={show_value(value)}" for value in labels]
        vary = {key: values for key, values in vary.items() if key != "policy" or len(values) > 1}
        self._points = [dict(zip(vary, values, strict=True)) for values in product(*vary.values())]
        outputs = [run.output for case in self._order.ravel().tolist() for run in self._cases[case]]
        self._tally = tally = Tally.of(outputs, labels, seeds)
        self._metric = metric or ("on_time_share" if tally.has("on_time_share") else "latency_s.mean")
        if tally.metrics:
            tally.column(self._metric)
        self._description = description("sweep" if vary else "compare", grid, runs)
        self._description |= {"across": across, "vary": vary, "policies": labels}
        idle = (key for key, values in grid.vary.items() if len(values) > 1 and self._changed_nothing(key))
        self._description["notes"] += [f"{key} changed nothing: every value gave the same results." for key in idle]

    def across(self, key: str) -> "Study":
        """The same runs, with the values of a varied key set against each other, as policies otherwise are."""
        return Study(self._grid, self._runs, self._metric, self.reused, key)

    @cached_property
    def means(self) -> pd.DataFrame:
        tally, back = self._tally, np.argsort(self._order.ravel())
        cases, metrics = len(self._cases), len(tally.metrics)
        table = pd.DataFrame([case[0].cells for case in self._cases]).loc[np.repeat(range(cases), metrics)]
        table["metric"] = np.tile(np.array(tally.metrics, dtype=object), cases)
        table["runs"] = tally.runs.reshape(cases, metrics)[back].ravel()
        names = ["mean", "low", "high", "difference", "difference_low", "difference_high"]
        figures = np.concatenate([tally.means, tally.differences], axis=3).reshape(cases, metrics, len(names))
        table[names] = figures[back].reshape(-1, len(names))
        return table.reset_index(drop=True)

    @cached_property
    def timeseries(self) -> pd.DataFrame:
        return over_time.timeseries_frame(self._cases)

    @cached_property
    def episodes(self) -> pd.DataFrame:
        return over_time.episodes_frame(self._runs)

    @cached_property
    def summary(self) -> dict[str, Any]:  # type: ignore[override]
        return self._summarise(self._metric, self._tally.metrics)

    def plot_curves(self, metric: str | None = None, *, paired: bool = False, **look: Any) -> "Plot":
        """A metric against the varied keys, with a curve for each policy. With no varied key, a mark for each.

        With `paired`, each policy's difference from the first is drawn instead. `look` is, as for every figure of a
        study: `labels`, which lists the policies to draw, in order, or maps them to their names in the figure;
        `width_inches`; and `xlabel` and `ylabel`.
        """
        from simulator.report.study.plots import plot_curves

        if paired and len(self._tally.policies) < 2:
            raise InputError("paired differences need two policies. For a varied key's values, use across(key).")
        metric = metric or self._metric
        return plot_curves(self._summarise(metric, [metric]), metric, paired, **look)

    def plot_winners(self, metric: str | None = None, **look: Any) -> "Plot":
        """A map of the grid, coloured by the best policy at each point."""
        from simulator.report.study.map import plot_winners

        if not self._description["vary"] or len(self._tally.policies) < 2:
            raise InputError("a map of winners needs a varied key and two policies. Use plot_curves.")
        return plot_winners(self._summarise(metric or self._metric, []), **look)

    def plot_misses(self, **look: Any) -> "Plot":
        """Each policy's share of misses over time, with a 95% band over the seeds."""
        from simulator.report.study.plots import plot_misses

        if not self._tally.finished.any():
            raise InputError("every run failed, so there is nothing to draw.")
        return plot_misses(self._saved, **look)

    def to_latex(
        self,
        metric: str | Sequence[str] | None = None,
        *,
        labels: Labels = None,
        titles: Mapping[str, str] | None = None,
    ) -> str:
        """A `tabular` of the means of a metric, or of several, with their intervals.

        `labels` is as for a figure. `titles` maps metrics and varied keys to LaTeX of your own.
        """
        metrics = [metric or self._metric] if metric is None or isinstance(metric, str) else list(metric)
        return as_latex(self._summarise(self._metric, metrics), metrics, labels, titles or {})

    @cached_property
    def _saved(self) -> dict[str, Any]:
        tally = self._tally
        known = dict.fromkeys(filter(tally.has, tally.metrics))
        for name, (sign, least) in _SHOWN_ONLY_ABOVE.items():
            if name != self._metric and not any((run.output.metrics.get(sign) or 0) > least for run in self._runs):
                known.pop(name, None)
        causes, drawn = [name for name in known if name.startswith("miss_causes.")], []
        finished = np.flatnonzero(tally.finished.any(axis=(1, 2)))
        for point in finished[evenly(len(finished), _MOST_OVER_TIME)]:
            curves = (over_time.miss_curve(self._cases[case]) for case in self._order[point])
            drawn.append({"settings": self._points[point], "policies": dict(zip(tally.policies, curves, strict=True))})
        return self._summarise(self._metric, [*headline_metrics(self._metric, known), *causes]) | {"over_time": drawn}

    def _summarise(self, metric: str, metrics: Iterable[str]) -> dict[str, Any]:
        tally = self._tally
        points = [
            {
                "settings": settings,
                "lead": tally.lead(number, metric) if tally.metrics else None,
                "policies": {
                    label: {name: tally.figures(number, place, name) for name in metrics}
                    for place, label in enumerate(tally.policies)
                },
                "missing": {
                    label: "too small" if self._cases[case][0].output.too_small else "failed"
                    for label, case, finished in zip(tally.policies, cases, tally.finished[number], strict=True)
                    if not finished.any()
                },
            }
            for number, (settings, cases) in enumerate(zip(self._points, self._order, strict=True))
        ]
        better = "higher" if more_is_better(metric) else "lower"
        return self._description | {"metric": metric, "better": better, "points": points}

    def _changed_nothing(self, key: str) -> bool:
        """As the rate of arrivals does, where a trace is replayed."""
        return all(
            ours.output.metrics == first.output.metrics and not ours.output.error
            for row in _order(self._grid, key)
            for case in row[1:]
            for ours, first in zip(self._cases[case], self._cases[row[0]], strict=True)
        )


def _axes(grid: Grid) -> dict[str, list[Any]]:
    return grid.vary | {"policy": list(grid.schemes)}


def _order(grid: Grid, across: str) -> Ints:
    """Each case's place in the grid, with a column for each value of the key `across`."""
    if across not in (axes := _axes(grid)):
        raise InputError(f"--across: '{across}' is not varied. {suggest(across, axes)}")
    cases = np.arange(len(grid.cases)).reshape([len(values) for values in axes.values()])
    return np.moveaxis(cases, list(axes).index(across), -1).reshape(-1, len(axes[across]))


def compare(
    scenario: ScenarioSource, policies: Any, *, seeds: int = 5, router: Any = None, routers: Any = None,
    across: str | None = None, metric: str | None = None, jobs: int | None = None, scheduler: str | None = None,
    out: Folder = None, keep_requests: bool = False, report: bool = True, progress: Progress | None = None,
    **plugins: Any,
) -> Study:  # fmt: skip
    """Runs each policy on one scenario. This is `sweep` with nothing varied."""
    return sweep(
        scenario, {}, policies, seeds=seeds, router=router, routers=routers, across=across, metric=metric, jobs=jobs,
        scheduler=scheduler, out=out, keep_requests=keep_requests, report=report, progress=progress, **plugins,
    )  # fmt: skip


def sweep(
    scenario: ScenarioSource, vary: Vary, policies: Any = None, *, seeds: int = 5, router: Any = None,
    routers: Any = None, across: str | None = None, metric: str | None = None, jobs: int | None = None,
    scheduler: str | None = None, out: Folder = None, keep_requests: bool = False, report: bool = True,
    progress: Progress | None = None, **plugins: Any,
) -> Study:  # fmt: skip
    """Runs each policy at every combination of the values in `vary`, for `seeds` seeds from the scenario's own.

    `policies` lists `Scheme`s or what `simulator.run` takes as a policy, or maps labels of your own to them. So does
    `routers`, whose labels are varied as the key "router". `plugins` are `channel`, `cell_scheduler`, `cost_model` and
    `requests`, as for `run`. `metric` ranks the policies, and differences are from the first. With `across`, a varied
    key's values are ranked and compared instead. Runs go to `jobs` processes (one a core by default), or to the Dask
    `scheduler` at that address. With `out`, the results are written there and a stopped study resumes.
    """
    if keep_requests and out is None:
        raise InputError("--keep-requests needs a folder to keep them in. Add --out DIR.")
    grid = Grid(scenario, vary, policies, seeds, routers, router=router, **plugins)
    across = across or (ROUTER if ROUTER in grid.vary and len(grid.schemes) == 1 else "policy")
    _order(grid, across)
    with campaign(SWEEP, grid, jobs, scheduler, out, progress, keep_requests) as study:
        study.run(grid.cases, check=lambda output: check_metric(metric, output))
        found = Study(grid, study.runs, metric, study.runner.reused, across)
        study.save(found, report)
    return found
