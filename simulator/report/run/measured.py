"""A trace's measured times against the simulated ones."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator

from simulator.errors import InputError
from simulator.report.figures import TEXT_PT, Plot, tidy, top_legend
from simulator.report.style import INK
from simulator.request import Floats
from simulator.results.measured import measured_times
from simulator.results.result import Result

_TITLES = {"ttft_s": "First token", "latency_s": "Latency"}
_MEASURED, _SIMULATED, _LOST = INK, "#0072B2", "#D55E00"
_MOST_POINTS = 600  # evenly through the run, so that the page stays small


def plot_measured(result: Result) -> Plot:
    """Each request's measured and simulated times: through the run, and one against the other."""
    table = result.tables["requests"].rows(slice(result.summary["warmup_requests"], None))
    times = {name: seconds for name, seconds in measured_times(table).items() if name in _TITLES}
    if not times:
        raise InputError("The run has no measured times. Its trace needs measured_ttft_s or measured_latency_s.")
    rows = np.flatnonzero(np.isfinite(list(times.values())).any(axis=0))
    shown = rows[np.unique(np.linspace(0, len(rows) - 1, _MOST_POINTS).round().astype(int))]
    data = {name: table[name][shown] for name in ("id", "arrival_s")}
    for name, seconds in times.items():
        simulated = np.where(np.isnan(table["latency_s"]), np.nan, table[name])
        data |= {f"measured_{name}": seconds[shown], f"simulated_{name}": simulated[shown]}

    plot = Plot(pd.DataFrame(data), height=0.4 + 1.7 * len(times))
    grid = plot.subplots(len(times), 2, squeeze=False, width_ratios=(1.7, 1))
    for name, (course, scatter) in zip(times, grid, strict=True):
        pair = data[f"measured_{name}"], data[f"simulated_{name}"]
        _through_the_run(course, data["arrival_s"], *pair, _TITLES[name])
        _one_against_the_other(scatter, *pair)
        if error := (result.summary["measured_error"] or {}).get(name):
            words = f"Mean {error['error_of_mean']:+.1%}"
            scatter.text(0.04, 0.98, words, transform=scatter.transAxes, va="top", fontsize=TEXT_PT)
    if len(shown) < len(rows):
        grid[-1, 0].set_xlabel(f"Arrival (s); {len(shown):,} of {len(rows):,} requests")
    top_legend(plot, grid[-1, 0].get_legend_handles_labels()[0])
    return plot


def _through_the_run(axes: Axes, arrival_s: Floats, measured: Floats, simulated: Floats, title: str) -> None:
    lost = np.isnan(simulated)
    axes.plot(arrival_s[~lost], measured[~lost], "o", ms=4.5, mfc="none", mew=0.6, color=_MEASURED, label="Measured")
    axes.plot(arrival_s, simulated, ".", ms=4, color=_SIMULATED, label="Simulated")
    if (lost & np.isfinite(measured)).any():
        axes.plot(arrival_s[lost], measured[lost], "x", ms=4, color=_LOST, label="Unfinished here")
    axes.set(xlabel="Arrival (s)", ylabel=f"{title} (s)", ylim=(0, None))
    tidy(axes)


def _one_against_the_other(axes: Axes, measured: Floats, simulated: Floats) -> None:
    both = np.r_[measured, simulated]
    limits = np.nanmin(both[both > 0]) / 1.3, np.nanmax(both) * 1.3
    axes.plot(limits, limits, color=INK, ls=":", lw=0.8)
    axes.plot(measured, simulated, ".", ms=4, color=_SIMULATED)
    axes.set(xscale="log", yscale="log", xlim=limits, ylim=limits, xlabel="Measured (s)", ylabel="Simulated (s)")
    decades = np.log10(limits[1] / limits[0])
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_locator(
            LogLocator(subs=(1,) if decades > 2 else (1, 3) if decades > 1 else (1, 2, 5), numticks=6)
        )
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter("")
    tidy(axes, grid=None)
