"""Pictures of a run. Each is a matplotlib figure with the numbers that it shows in `data`."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import pandas as pd

from simulator.report.figures import PAGE_INCHES, Plot, percent_ticks, renamed, tidy, top_legend
from simulator.report.run.close_up import plot_episode
from simulator.report.run.dynamics import plot_dynamics, plot_misses
from simulator.report.run.episodes import MAIN_RANKS
from simulator.report.run.findings import is_static, useful_panels
from simulator.report.run.measured import plot_measured
from simulator.report.run.network_map import plot_network
from simulator.report.run.places import plot_places
from simulator.report.run.sinr_map import has_sinr_map, plot_sinr
from simulator.report.run.stages import queue_apart, stage_times_s
from simulator.report.run.tail import plot_tail
from simulator.report.run.where import counted
from simulator.report.style import CLASS_STYLES, INK, fill_style
from simulator.request import OUTCOMES, Bools
from simulator.results.measured import measured_times
from simulator.results.result import Result
from simulator.results.timeseries import largest_classes

_CURVE_POINTS = 400


def plot_drawers(result: Result) -> dict[str, Callable[[], Plot]]:
    """A function for each plot that has something to show, by its name in a page or a file."""
    summary, tables, panels = result.summary, result.tables, useful_panels(result)
    requests = len(tables["requests"])
    outcomes = [name for name in panels if name in ("load", "replicas", "misses", "classes")]  # the rest say why
    plots: dict[str, tuple[Callable[[Result], Plot], object]] = {
        "dynamics": (plot_dynamics, requests),
        "outcomes": (partial(plot_dynamics, panels=outcomes), requests),
        "resources": (partial(plot_dynamics, panels=panels[len(outcomes) :]), requests),
        "misses": (plot_misses, True),
        "tail": (plot_tail, summary["latency_s"]["mean"] is not None),
        **{
            f"episode-{rank}": (partial(plot_episode, rank=rank), rank <= len(tables["episodes"]))
            for rank in MAIN_RANKS
        },
        "stages": (plot_stages, summary["requests"]),
        "slack": (plot_slack, summary["slack_s"]["mean"] is not None),
        "measured": (plot_measured, summary["measured_error"] and measured_times(tables["requests"])),
        "network": (plot_network, result.network),
        "sinr": (plot_sinr, has_sinr_map(result)),
        "servers": (plot_places, requests and "servers" in tables),
        "server-load": (partial(plot_places, panels=["load", "queue", "misses"]), requests and "servers" in tables),
        "server-use": (partial(plot_places, panels=["busy", "memory"]), requests and "servers" in tables),
        "cells": (partial(plot_places, kind="cell"), requests and "cells" in tables),
    }
    return {name: partial(draw, result) for name, (draw, wanted) in plots.items() if wanted}


def plot_slack(result: Result, *, labels: Mapping[str, str] | None = None, width_inches: float = PAGE_INCHES) -> Plot:
    """How much time requests had to spare, by class. A curve starts at the share that never finished."""
    requests, curves = result.counted, {}
    slack_s = (requests["deadline_s"] - requests["latency_s"]).to_numpy()
    judged = requests["deadline_s"].notna().to_numpy()
    names = largest_classes(result.tables["requests"], len(CLASS_STYLES))
    for name in names:
        members = slack_s[judged & (requests["class"] == name).to_numpy()]
        if len(finished := np.sort(members[~np.isnan(members)])):
            ranks = np.unique(np.linspace(0, len(finished) - 1, _CURVE_POINTS).round().astype(int))
            counts = len(members) - len(finished) + np.r_[0, ranks + 1]
            curves[name] = {"class": name, "slack_s": finished[np.r_[0, ranks]], "share": counts / len(members)}

    frames = [pd.DataFrame(curve) for curve in curves.values()]
    data = pd.concat(frames, ignore_index=True) if frames else pd.DataFrame(columns=["class", "slack_s", "share"])
    plot, styles = Plot(data, width_inches), dict(zip(names, CLASS_STYLES, strict=False))
    axes = plot.subplots()
    for key, name in renamed(list(curves), labels or {}).items():
        colour, dash = styles[key]
        axes.step(curves[key]["slack_s"], curves[key]["share"], where="post", color=colour, ls=dash, label=name)
    scale = ""
    if not curves:
        axes.text(0.5, 0.5, "No request with a deadline finished", transform=axes.transAxes, ha="center")
    elif np.ptp(shown_s := plot.data["slack_s"].to_numpy()) > 10 * max(np.median(np.abs(shown_s)), 1):
        axes.set_xscale("symlog", linthresh=1)
        axes.xaxis.set_major_formatter("{x:g}")
        scale = "; log past 1"
    axes.axvline(0, color=INK, ls=":", lw=0.8)
    percent_ticks(axes.yaxis)
    axes.set(
        xlabel=f"Slack: deadline minus latency (s{scale})",
        ylabel="Unfinished, or with at most\nthis slack (% of class)",
        ylim=(0, 1.03),
    )  # fmt: skip
    tidy(axes)
    plot.set_figheight(2.3 + top_legend(axes))
    return plot


def plot_stages(result: Result, *, labels: Mapping[str, str] | None = None, width_inches: float = PAGE_INCHES) -> Plot:
    """Where the time went, for each outcome and for the slowest of those that finished."""
    requests = result.counted
    groups: dict[str, Bools] = {name.replace("_", " "): (requests["outcome"] == name).to_numpy() for name in OUTCOMES}
    if requests["latency_s"].count() >= 100:
        groups["slowest 1% finished"] = (requests["latency_s"] >= result.summary["latency_s"]["p99"]).to_numpy()
    times_s = stage_times_s(counted(result))
    times_s = queue_apart(counted(result), times_s) if is_static(result.summary) else times_s
    columns = {stage: f"{stage.replace(' ', '_')}_s" for stage in times_s}
    rows = [
        [name, members.sum(), *(seconds[members].mean() for seconds in times_s.values())]
        for name, members in groups.items()
        if members.any()
    ]
    means = pd.DataFrame(rows, columns=["group", "requests", *columns.values()])

    plot = Plot(means, width_inches)
    axes = plot.subplots()
    names = [f"{name.removesuffix(' finished')}\n({size:,})" for name, size, *_ in rows]
    left_s = np.zeros(len(means))
    for stage, name in renamed(list(columns), labels or {}).items():
        if (width_s := means[columns[stage]].to_numpy(dtype=float)).any():
            axes.barh(range(len(rows)), width_s, 0.65, left_s, label=name, **fill_style(stage))
            left_s = left_s + width_s
    axes.set_yticks(range(len(rows)), names)
    axes.set(xlabel="Mean time in each stage (s)", ylabel="Outcome (requests)", ylim=(max(len(rows), 1) - 0.4, -0.6))
    axes.set_xlim(0, left_s.max(initial=0) * 1.03 or 1)
    tidy(axes, grid="x")
    plot.set_figheight(max(0.6 + 0.38 * len(means), 1.9) + top_legend(plot))
    return plot
