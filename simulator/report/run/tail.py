"""The tail of the requests' times, on a logarithmic scale."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from simulator.report.figures import PAGE_INCHES, Plot, renamed, tidy, top_legend
from simulator.report.run.findings import TIMES, is_static
from simulator.report.run.where import counted
from simulator.report.style import CLASS_STYLES, INK
from simulator.results.reliability import all_times_s
from simulator.results.result import Result

_POINTS = 300


def plot_tail(result: Result, *, labels: Mapping[str, str] | None = None, width_inches: float = PAGE_INCHES) -> Plot:
    """The share of all requests that took longer than each time. A curve ends at the share that never finished."""
    requests, curves = counted(result), {}
    size = len(requests)
    for name in ("latency_s",) if is_static(result.summary) else ("latency_s", "ttft_s"):
        times_s = np.sort(all_times_s(requests, name))
        if finished := np.count_nonzero(np.isfinite(times_s)):
            # Even steps on the logarithmic axis, which keeps every one of the slowest requests.
            longer = np.unique(np.geomspace(size - finished + 1, size, _POINTS).round().astype(int))[::-1] - 1
            curves[name] = pd.DataFrame({"time": name, "time_s": times_s[size - 1 - longer], "share": longer / size})
    data = (
        pd.concat(curves.values(), ignore_index=True) if curves else pd.DataFrame(columns=["time", "time_s", "share"])
    )
    plot, least = Plot(data, width_inches), 0.5 / max(size, 10)
    axes = plot.subplots()
    styles = dict(zip(curves, CLASS_STYLES, strict=False))
    end_s = data["time_s"].max() * 1.1 if curves else 1
    for key, name in renamed(list(curves), labels or {}, TIMES).items():
        (colour, dash), shares = styles[key], curves[key]["share"].clip(least / 2)
        steps = np.r_[0, curves[key]["time_s"], end_s], np.r_[1, shares, shares.iloc[-1]]
        axes.step(*steps, where="post", color=colour, ls=dash, label=name)
    if not curves:
        axes.text(0.5, 0.5, "No request finished", transform=axes.transAxes, ha="center")
    if size and np.ptp(requests["deadline_s"]) == 0:
        axes.axvline(requests["deadline_s"][0], color=INK, ls=":", lw=0.8, label="deadline")
    axes.set(yscale="log", ylim=(least, 1.3), xlim=(0, end_s or 1))
    axes.set(xlabel="Time (s)", ylabel="Took longer, or never\nfinished (% of requests)")
    axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}")
    axes.yaxis.set_minor_formatter("")
    tidy(axes)
    plot.set_figheight(2.2 + top_legend(axes))
    return plot
