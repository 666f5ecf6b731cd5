"""Pictures of what `capacity`, `advise` and `plan` found."""

from typing import Any

import pandas as pd
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import LogLocator

from simulator.report.figures import TEXT_PT, Plot, labels, tidy
from simulator.report.study import plan
from simulator.report.study.advice import cost, short_name
from simulator.report.study.capacity import load_unit, shown_load
from simulator.report.study.layout import StudyPlot, by_panel, intervals, mark_empty, value_names
from simulator.report.study.words import Summary, case_cells, title
from simulator.report.style import INK
from simulator.report.words import number

_MOST_ROWS = 48
_TARGET = "#BBBBBB"
_FILLS: dict[str, dict[str, Any]] = {
    "free": {"facecolor": "#009E73"},
    "needs hardware": {"facecolor": "#E69F00", "hatch": "///", "edgecolor": "white", "linewidth": 0},
    "needs a new scheduler": {"facecolor": "#56B4E9", "hatch": "...", "edgecolor": "white", "linewidth": 0},
}
_FLEETS: dict[str, dict[str, Any]] = {
    "the winner": {"color": "#009E73", "marker": "*", "ms": 11},
    "meets the target": {"color": "#0072B2", "marker": "o", "ms": 4},
    "misses it": {"color": "#D55E00", "marker": "x", "ms": 5},
}


def _shown(summary: Summary, plot: StudyPlot) -> list[Summary]:
    """The results of the plot's policies, in their order at each grid point."""
    points = by_panel(summary["results"], list(summary["vary"])).values()
    return [each for results in points for policy in plot.styles for each in results if each["policy"] == policy]


def _rate_name(results: list[Summary], steady: str, peak: str) -> str:
    return f"{peak if any(result['peak'] for result in results) else steady} ({load_unit(results[0])})"


def plot_shares(summary: Summary, **look: Any) -> Plot:
    """The share on time at each rate tried, with its 95% interval, against the target."""
    plot = StudyPlot(summary, **look)
    results = _shown(summary, plot)
    plot.data = pd.DataFrame(case_cells(result) | at for result in results for at in result["tried"])
    for axes, shown in plot.panels(results, list(summary["vary"])):
        axes.axhline(summary["on_time"] * 100, color=_TARGET, lw=2.5)
        rates = []
        for result in shown:
            places, style = (
                [shown_load(result, at["multiple"]) for at in result["tried"]],
                plot.styles[result["policy"]],
            )
            mean, bars = intervals(result["tried"], 100)
            axes.plot(places, mean, ms=4, **style)
            axes.fill_between(places, mean - bars[0], mean + bars[1], color=style["color"], alpha=0.18, lw=0)
            if result["status"] == "found":
                axes.axvline(shown_load(result), color=style["color"], ls=style["ls"], lw=0.6)
            rates += places
        if not rates:
            mark_empty(axes, shown[0]["status"].replace("_", " "))
            axes.set_xticks([])
            continue
        wide = max(rates) / min(rates) > (100 if len(plot.axes) == 1 else 12)
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1,) if wide else (1, 2, 5)))
        axes.xaxis.set_major_formatter(lambda rate, _: number(rate))
        axes.xaxis.set_minor_formatter("")
    lines = Line2D([], [], color=_TARGET, lw=2.5, label="target"), Line2D([], [], color=INK, lw=0.6, label="capacity")
    share = title(summary["metric"])
    if any(at.get("worst_class") for result in results for at in result["tried"]):
        share = share.replace(" (%)", " or class (%)" if summary["window_s"] else " in the worst class (%)")
    return plot.finish(_rate_name(results, "Load", "Peak load"), share, [*plot.marks(), *lines])


def plot_rates(summary: Summary, **look: Any) -> Plot:
    """Each search's capacity, with its 95% interval."""
    plot = StudyPlot(summary, **look)
    rows = [
        case_cells(result)
        | {"status": result["status"], **result["rate_per_s"]}
        | {f"drawn_{end}": each and shown_load(result, each) for end, each in result["multiple"].items()}
        for result in _shown(summary, plot)
    ]
    plot.data, results = pd.DataFrame(rows), _shown(summary, plot)[:_MOST_ROWS]
    plot.set_figheight(0.75 + 0.3 * len(results))
    axes, end = plot.subplots(), 0.0
    for row, result in enumerate(results):
        rate, low, high = shown_load(result), rows[row]["drawn_low"], rows[row]["drawn_high"]
        colour, hatch = plot.styles[result["policy"]]["color"], "///" if result["estimated_gpus"] else ""
        axes.barh(row, rate, 0.7, color=colour, hatch=hatch, ec="white", lw=0, alpha=0.7)
        if low or high:
            axes.plot([low or 0, high or rate], [row, row], color="black", marker="|", lw=1)
        words = {"found": number(rate), "no_limit": f"over {number(rate)}"}.get(result["status"])
        words = (words or result["status"].replace("_", " ")) + " (estimate)" * bool(result["estimated_gpus"])
        axes.annotate(words, (high or rate, row), (5, 0), textcoords="offset points", va="center", size=TEXT_PT)
        end = max(end, high or rate)
    columns = [value_names([result["settings"][key] for result in results]) for key in summary["vary"]]
    names = map(", ".join, zip(*columns, [plot.names[result["policy"]] for result in results], strict=True))
    axes.set_yticks(range(len(results)), labels(list(names), 24))
    axes.set(xlim=(0, 1.5 * (end or 1)), ylim=(len(results) - 0.5, -0.5))
    tidy(axes, "x")
    if len(results) < len(rows):
        axes.set_title(f"The first {len(results)} of {len(rows):,}; the table holds all", fontsize=TEXT_PT)
    return plot.finish(_rate_name(results, "Capacity", "Peak load at capacity"))


def plot_gains(summary: Summary, **look: Any) -> Plot:
    """Each remedy's gain with its 95% interval, beside all that there is to gain."""
    plot, remedies = StudyPlot(summary, **look), summary["remedies"]
    plot.data = pd.DataFrame({"remedy": r["name"], "flags": r["flags"], "cost": cost(r), **r["gain"]} for r in remedies)
    plot.set_figheight(0.8 + 0.48 * len(remedies))
    axes, (mean, bars) = plot.subplots(), intervals([remedy["gain"] for remedy in remedies], 100)
    names = [short_name(place, remedy) for place, remedy in enumerate(remedies, 1)]
    for row, name in enumerate(labels([plot.names.get(name, name) for name in names], plot.letters - 2)):
        axes.barh(row, mean[row], 0.4, xerr=bars[:, row : row + 1], capsize=3, **_FILLS[cost(remedies[row])])
        axes.text(0.005, row - 0.24, name, transform=axes.get_yaxis_transform(), va="bottom", size=TEXT_PT)
    line = axes.axvline(
        100 - 100 * summary["on_time_share"]["mean"], color=INK, ls="--", lw=0.8, label="all the misses"
    )
    axes.set(yticks=[], ylim=(len(remedies) - 0.6, -0.7), xlim=(0, None))
    tidy(axes, "x")
    kinds = [Patch(label=name, **fill) for name, fill in _FILLS.items() if name in map(cost, remedies)]
    return plot.finish("More requests on time (points)", legend=[*kinds, line])


def plot_costs(summary: Summary, **look: Any) -> Plot:
    """Each fleet's cost against the share on time in its worst class, with the target."""
    plot, others = StudyPlot(summary, **look), summary["others"]
    met, missed = ([fleet for fleet in others if fleet["meets_target"] == meets] for meets in (True, False))
    kinds = dict(zip(_FLEETS, (list(filter(None, [summary["best"]])), met, missed), strict=True))
    plot.data = pd.DataFrame(
        {"fleet": fleet["fleet"], "kind": kind, "cost": plan.cost(fleet), **plan.worst(fleet)}
        for kind, fleets in kinds.items()
        for fleet in fleets
    )
    plot.set_figheight(2.8)
    axes = plot.subplots()
    marks = [axes.axhline(summary["on_time"] * 100, color=_TARGET, lw=2.5, label="target", zorder=1)]
    for kind, fleets in reversed(kinds.items()):
        if fleets:
            mean, bars = intervals(list(map(plan.worst, fleets)), 100)
            axes.errorbar(list(map(plan.cost, fleets)), mean, bars, ls="", elinewidth=0.7, **_FLEETS[kind])
            marks.insert(0, Line2D([], [], ls="", label=kind, **_FLEETS[kind]))
    for fleet in kinds["the winner"] + met[:1]:
        place = plan.cost(fleet), 100 * plan.worst(fleet)["mean"]
        up = 9 if fleet is summary["best"] else -18
        axes.annotate(
            labels([fleet["fleet"]], 40)[0], place, (0, up), textcoords="offset points", ha="center", size=TEXT_PT
        )
    axes.margins(0.15)
    axes.set_yticks([tick for tick in axes.get_yticks() if max(axes.get_ylim()[0], 0) <= tick <= 100])
    axes.locator_params("x", integer=not summary["priced"])
    tidy(axes)
    return plot.finish("Cost an hour" if summary["priced"] else "Cards", "On time in the worst class (%)", marks)
