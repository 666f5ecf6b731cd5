"""The paper's figures, redrawn from our own points."""

import pandas as pd
from matplotlib.axes import Axes

from simulator.report.figures import Plot, label
from simulator.report.style import policy_style

_AXES = {
    "users": "Users",
    "most_deadline_s": "Longest deadline (s)",
    "most_input_tokens": "Longest input (tokens)",
    "most_output_tokens": "Longest output (tokens)",
}
_SHARINGS = {
    "ideal": "Ideal (the paper's rule)",
    "partitioned": "Partitioned (as measured)",
    "time-slice": "Time-slicing",
}
_OURS = ("two-ad", "balance-plus")  # dashed, since the paper does not have them


def plot_served(points: pd.DataFrame, figure: str) -> Plot:
    """The share of users served, under each sharing rule."""
    plot, varied = Plot(points, 11, 3.8), str(points.columns[2])
    panels = plot.subplots(1, len(_SHARINGS), sharey=True)
    for axes, (sharing, title) in zip(panels, _SHARINGS.items(), strict=True):
        _draw(axes, points[points["sharing"] == sharing], varied, "served_share")
        axes.set(title=title, xlabel=_AXES[varied])
    panels[0].set(ylabel="Share of users served")
    plot.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    plot.suptitle(f"Figure {figure}: means, with 95% intervals")
    return plot


def plot_lone_user(points: pd.DataFrame) -> Plot:
    """One user's latency and memory in each mode."""
    plot = Plot(points, 10, 3.8)
    panels = plot.subplots(1, 2)
    quantities = ("latency_s", "Latency (s)", 1), ("memory_bytes", "Weights and KV memory (GiB)", 2**30)
    for axes, (quantity, name, unit) in zip(panels, quantities, strict=True):
        _draw(axes, points[points["quantity"] == quantity], "output_tokens", "mean", unit)
        axes.set(xlabel="Output (tokens)", ylabel=name, ylim=(0, 1.05 * axes.get_ylim()[1]))
    plot.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    plot.suptitle("Figure 1: one user with 500 input tokens; means, with 95% intervals")
    return plot


def _draw(axes: Axes, points: pd.DataFrame, across: str, up: str, unit: float = 1) -> None:
    for name, curve in points.groupby("policy", sort=False):
        style = policy_style(str(name))
        axes.fill_between(
            curve[across], curve["low"] / unit, curve["high"] / unit, color=style["color"], alpha=0.12, lw=0
        )
        axes.plot(
            curve[across], curve[up] / unit, "--" if name in _OURS else "-",
            color=style["color"], marker=style["marker"], markersize=5, label=label(name),
        )  # fmt: skip
    axes.set_xticks(points[across].unique())
    axes.grid(alpha=0.25)
