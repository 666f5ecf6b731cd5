"""A comparison's or a sweep's pictures: means, paired differences, and misses by cause and over time."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from simulator.report.figures import TEXT_PT, Plot, percent_ticks, tidy
from simulator.report.spans import event_rows, shade, time_panels
from simulator.report.study import words
from simulator.report.study.layout import StudyPlot, by_panel, intervals, is_numeric, mark_empty, ordered, place_values
from simulator.report.study.words import ENDS, Summary, as_cells, show_value, unit
from simulator.report.style import CAUSE_COLOURS, INK, fill_style

_MOST_BARS = 15  # on a curve; more make a band


def plot_curves(summary: Summary, metric: str, paired: bool = False, **look: Any) -> Plot:
    """Means with their 95% intervals or, if `paired`, the differences from the first policy."""

    def figures(point: Summary, policy: str) -> Summary:
        own: Summary = point["policies"][policy][metric]
        return own["difference"] if paired else own

    plot, first, name, scale = (
        StudyPlot(summary, **look),
        summary["policies"][0],
        words.title(metric),
        words.scale(metric),
    )
    if paired:
        plot.styles.pop(first, None)
        name = f"{name.removesuffix(f' ({unit(metric)})')}, less that of {plot.names.get(first, first)}"
        name += f" ({words.difference_unit(metric)})" * bool(unit(metric))
    plot.data = pd.DataFrame(
        {summary["across"]: policy, **as_cells(point["settings"]), "metric": metric}
        | {end: figures(point, policy)[end] for end in ENDS}
        for point in summary["points"]
        for policy in plot.styles
    )
    if not summary["vary"]:
        axes = _policy_rows(plot, summary, 0.3)
        for row, (policy, style) in enumerate(plot.styles.items()):
            mean, bars = intervals([figures(summary["points"][0], policy)], scale)
            axes.errorbar(mean, [row], xerr=bars, ms=7, capsize=3, **style | {"ls": ""})
        if paired:
            axes.axvline(0, color=INK, lw=0.8)
        return plot.finish(name)
    (across, values), *others = ordered(summary["vary"])
    panels, numeric = plot.panels(summary["points"], list(dict(others))), is_numeric(values)
    line = {} if numeric else {"ls": ""}
    for axes, points in panels:
        places = place_values(axes, values, plot.letters // min(len(panels), 2))
        at = {show_value(point["settings"][across]): point for point in points}
        if all(why := [point["missing"].get(policy) for point in points for policy in plot.styles]):
            mark_empty(axes, " or ".join(dict.fromkeys(why)))
        for rank, (policy, style) in enumerate(plot.styles.items()):
            mean, bars = intervals([figures(at[show_value(value)], policy) for value in values], scale)
            shifted = places + (
                0 if numeric else (rank - (len(plot.styles) - 1) / 2) * min(0.12, 0.7 / len(plot.styles))
            )
            axes.plot(
                shifted, mean, ms=5, lw=1.3, markevery=1 + len(places) // (_MOST_BARS + 1) * numeric, **style | line
            )
            if numeric and len(places) > _MOST_BARS:
                axes.fill_between(places, mean - bars[0], mean + bars[1], color=style["color"], alpha=0.18, lw=0)
            else:  # the caps are no lines, so that `axes.lines` holds the curves alone
                axes.errorbar(shifted, mean, bars, fmt="none", ecolor=style["color"], lw=0.8, capsize=0)
                ends = np.where(bars > 0, [mean - bars[0], mean + bars[1]], np.nan)
                axes.scatter(np.tile(shifted, 2), ends.ravel(), 25, style["color"], marker="_", lw=0.8)
        if paired:
            axes.axhline(0, color=INK, lw=0.8)
    if not paired and axes.get_ylim()[0] < 0 and not (plot.data["mean"].astype(float) < 0).any():
        axes.set_ylim(bottom=-0.03 * axes.get_ylim()[1])  # an interval may reach below what the metric can be
    return plot.finish(words.key_title(across), name, plot.marks(**line))


def _policy_rows(plot: StudyPlot, summary: Summary, row_inches: float) -> Axes:
    """Axes with a row for each policy. An empty row says why, or it would pass for one with no misses."""
    plot.set_figheight(0.75 + row_inches * len(plot.styles))
    axes = plot.subplots()
    axes.set_yticks(range(len(plot.styles)), [style["label"] for style in plot.styles.values()])
    axes.set_ylim(len(plot.styles) - 0.5, -0.5)
    for row, policy in enumerate(plot.styles):
        if why := summary["points"][0]["missing"].get(policy):
            text = "every run failed" if why == "failed" else why
            axes.text(0.01, row, text, transform=axes.get_yaxis_transform(), va="center", style="italic", size=TEXT_PT)
    tidy(axes, "x")
    return axes


def plot_causes(summary: Summary) -> Plot:
    """Each policy's misses in a run, by cause, at the first grid point."""
    plot, policies = StudyPlot(summary), summary["points"][0]["policies"]
    counts = {
        cause: intervals([own.get(f"miss_causes.{cause}") for own in policies.values()])[0] for cause in CAUSE_COLOURS
    }
    plot.data = pd.DataFrame({summary["across"]: list(policies), **counts})
    axes, left = _policy_rows(plot, summary, 0.35), np.zeros(len(policies))
    for cause, amounts in zip(counts, np.nan_to_num(list(counts.values())), strict=True):
        if amounts.any():
            axes.barh(range(len(policies)), amounts, 0.7, left, label=cause.replace("_", " "), **fill_style(cause))
            left += amounts
    axes.set_xlim(0, left.max() * 1.03)
    return plot.finish("Misses in a run (requests)", legend=None)


def plot_misses(summary: Summary, **look: Any) -> Plot:
    """The share of each window's arrivals that missed, with its 95% interval over the seeds."""
    plot, points = StudyPlot(summary, **look), summary["over_time"]
    plot.data = pd.DataFrame(
        {summary["across"]: policy, **as_cells(point["settings"])}
        | dict(zip(point["policies"][policy], window, strict=True))
        for point in points
        for policy in plot.styles
        for window in zip(*point["policies"][policy].values(), strict=True)
    )
    end_s = float((plot.data["time_s"] + plot.data["window_s"]).max()) if len(plot.data) else 1.0
    events, panels = event_rows(summary["events"], 0, end_s), by_panel(points, list(summary["vary"]))
    heights = [(2.2 if len(panels) == 1 else 1.3) + 0.25 * bool(summary["vary"])] * len(panels)
    column = time_panels(plot, heights, events, 0, end_s, words.clock_of(summary))
    times = plot.axes[-1].get_xlabel().replace("Time", "Arrival time")
    plot.axes[-1].set_xlabel("")
    for axes, (title, (point,)) in zip(column, panels.items(), strict=True):
        for place, (policy, style) in enumerate(plot.styles.items()):
            curve = {name: np.array(values, dtype=float) for name, values in point["policies"][policy].items()}
            middles_s, every = curve["time_s"] + curve["window_s"] / 2, 1 + len(curve["time_s"]) // 8
            axes.plot(middles_s, curve["miss_share"], ms=5, lw=1.3, markevery=(place % every, every), **style)
            axes.fill_between(middles_s, curve["low"], curve["high"], color=style["color"], alpha=0.18, lw=0)
        if absent := [style["label"] for name, style in plot.styles.items() if not point["policies"][name]["time_s"]]:
            mark_empty(axes, "no result" + f" for {words.joined(absent)}" * (len(absent) < len(plot.styles)))
        axes.sharey(plot.axes[0])
        axes.set_title(title.replace("\n", ", ") if len(title) < plot.letters else title, fontsize=TEXT_PT, y=1)
        shade(axes, events)
        percent_ticks(axes.yaxis)
        tidy(axes)
    return plot.finish(times, "Missed (%)", plot.marks())
