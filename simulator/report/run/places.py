"""Servers or cells over time: a row for each, worst first."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from simulator.errors import InputError
from simulator.report import figures
from simulator.report.events import events_of, span_s
from simulator.report.figures import PAGE_INCHES, TEXT_PT, Plot, tidy
from simulator.report.run.where import KINDS, MOST_PLACES, ranked_places
from simulator.report.spans import event_rows, time_panels
from simulator.report.style import INK
from simulator.results.result import Result

_MOST_STEPS = 60
_ROW_INCHES = 0.17


class _Panel(NamedTuple):
    column: str
    title: str
    colours: str  # each runs from light to dark, so that it reads the same in grey
    least_top: float = 1e-9


_SHARED = {
    "load": _Panel("arrivals_per_s", "Load (requests/s)", "Blues"),
    "queue": _Panel("queue", "Queue (requests waiting)", "Purples", 1),
    "misses": _Panel("misses_per_s", "Misses (requests/s)", "Reds"),
}
_PANELS = {
    "server": _SHARED
    | {
        "busy": _Panel("busy_percent", "GPU computing (% of the time)", "Greens", 100),
        "memory": _Panel("kv_percent", "KV in use (% of capacity)", "Oranges", 100),
    },
    "cell": _SHARED | {"queue": _Panel("queue", "Queue (transfers under way)", "Purples", 1)},
}


def plot_places(
    result: Result, kind: str = "server", panels: Sequence[str] = (), *,
    labels: Mapping[str, str] | None = None, width_inches: float = PAGE_INCHES,
) -> Plot:  # fmt: skip
    """Each `server` or each `cell` over time. Past the ten worst, one row has the mean of the others.

    `panels` chooses among load, queue and misses, and for servers also busy and memory. `labels` renames places, and
    puts them first, in its order.
    """
    if kind not in KINDS or f"{kind}s" not in result.tables:
        raise InputError(f"kind: this result has no time series by {kind!r}. Those by server or cell need several.")
    if not set(panels) <= (known := _PANELS[kind]).keys():
        raise InputError(f"panels: should be a list of some of {', '.join(known)}, not {panels!r}.")
    steps, labels = _steps(result, kind, list(labels or ())), labels or {}
    names, edges = list(steps[kind].unique()), np.r_[steps["start_s"].unique(), steps["end_s"].max()]
    events = event_rows(events_of(result.scenario), edges[0], edges[-1])
    chosen = [known[name] for name in panels or known]
    plot, heights = Plot(steps, width_inches), [max(_ROW_INCHES * len(names), 0.5) + 0.17] * len(chosen)
    column = time_panels(plot, heights, events, edges[0], edges[-1], result.clock)
    for panel, axes in zip(chosen, column, strict=True):
        _heat(axes, panel, steps[panel.column].to_numpy().reshape(len(names), -1), edges)
        axes.set_yticks(np.arange(len(names)) + 0.5, figures.labels([labels.get(name, name) for name in names], 16))
        if kind == "server":
            _hatch_outages(axes, result, names, edges[-1])
    return plot


def _steps(result: Result, kind: str, first: list[str]) -> pd.DataFrame:
    """A row for each place that is shown and each step of time, in that order."""
    series = result.tables[f"{kind}s"].frame()
    starts_s = series["time_s"].unique()
    step = starts_s.searchsorted(series["time_s"]) // -(-len(starts_s) // _MOST_STEPS)
    present, ranked = set(series[kind]), [place.name for place in ranked_places(result, kind)]
    order = [name for name in dict.fromkeys([*first, *ranked]) if name in present]
    shown = order if len(order) <= MOST_PLACES + 1 else order[:MOST_PLACES]
    row = series[kind].astype(object).map({name: row for row, name in enumerate(shown)}).fillna(len(shown))
    length_s = series["end_s"] - series["time_s"]
    values = {"arrivals_per_s": series["arrivals"] / length_s, "misses_per_s": series["misses"] / length_s}
    values["queue"] = series["queue"]
    if kind == "server":
        values["busy_percent"] = 100 * series["busy_share"]
        values["kv_percent"] = 100 * series["kv_bytes"] / series["kv_capacity_bytes"].replace(0, np.nan)
    keys = [row.to_numpy(int), step]
    times = series.groupby(keys).agg(start_s=("time_s", "min"), end_s=("end_s", "max"))
    names = np.array([*shown, f"{len(order) - len(shown):,} others"], object)[times.index.get_level_values(0)]
    steps = times.join(pd.DataFrame(values).groupby(keys).mean()).reset_index(drop=True)
    steps.insert(0, kind, names)
    return steps


def _heat(axes: Axes, panel: _Panel, values: np.ndarray, edges: np.ndarray) -> None:
    top = np.nanmax(np.r_[values.ravel(), panel.least_top]) if np.nan_to_num(values).any() else max(panel.least_top, 1)
    rows = np.arange(len(values) + 1)
    mesh = axes.pcolormesh(edges, rows, values, cmap=panel.colours, vmin=0, vmax=top, rasterized=True)
    axes.hlines(rows[1:-1], edges[0], edges[-1], color="white", lw=1.5)
    axes.set_title(panel.title, loc="left", fontsize=TEXT_PT, pad=3, y=1)
    axes.set_ylim(len(values), 0)
    tidy(axes, grid=None)
    axes.tick_params(axis="y", length=0)
    bar = axes.figure.colorbar(mesh, cax=axes.inset_axes((1.02, 0, 0.03, 1)), format="{x:,.10g}")
    bar.set_ticks(MaxNLocator(2 + len(values) // 5))
    bar.ax.tick_params(labelsize=TEXT_PT)


def _hatch_outages(axes: Axes, result: Result, names: list[str], end_s: float) -> None:
    outages = [event for event in events_of(result.scenario) if event["kind"] == "outage" and "link" not in event]
    for row, name in enumerate(names):
        spans = [span_s(event) for event in outages if event.get("server", name) == name]
        if bars := [(low_s, min(high_s, end_s) - low_s) for low_s, high_s in spans if low_s < end_s]:
            axes.broken_barh(
                bars, (row, 1), facecolor="none", edgecolor=INK, hatch="////", lw=0, rasterized=len(bars) > 99
            )
