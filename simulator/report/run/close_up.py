"""One episode from close by. It is drawn from the requests, so it is as fine as the episode needs."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from simulator.errors import InputError
from simulator.report.events import events_of
from simulator.report.figures import PAGE_INCHES, TEXT_PT, Plot, renamed, tidy, top_legend
from simulator.report.run.episodes import ranked_episodes, told_requests
from simulator.report.spans import event_rows, shade, time_panels
from simulator.report.style import CAUSE_COLOURS, FAINT, INK
from simulator.results.result import Result

_MOST_STEPS, _LEAST_A_STEP = 40, 8  # requests in a step of the load
_MOST_MARKS = 400  # of those on time, and again of the misses
_MARGIN_REQUESTS = 30


def plot_episode(
    result: Result, rank: int = 1, *, labels: Mapping[str, str] | None = None, width_inches: float = PAGE_INCHES
) -> Plot:
    """The load, and each request's time, in and around an episode. `rank` 1 is the one with the most misses."""
    size = len(result.tables["episodes"])
    if not 1 <= rank <= size:
        raise InputError(f"rank: should be from 1 to {size:,}." if size else "The run has no episode of misses.")
    episode, table = ranked_episodes(result, rank)[-1], result.tables["requests"]
    arrival_s, margin_s = table["arrival_s"], episode["duration_s"] / 3
    first, last = arrival_s.searchsorted([episode["onset_s"] - margin_s, episode["end_s"] + margin_s])
    rows = slice(max(first - _MARGIN_REQUESTS, 0), last + _MARGIN_REQUESTS)
    requests = table.rows(rows, "id", "arrival_s", "elapsed_s", "miss_cause").frame()
    start_s, end_s = requests["arrival_s"].iloc[[0, -1]]
    pad_s = (end_s - start_s) / 100 or 0.5
    start_s, end_s = start_s - pad_s, end_s + pad_s

    plot, events = Plot(requests, width_inches), event_rows(events_of(result.scenario), start_s, end_s)
    load, times = time_panels(plot, [0.85, 1.5], events, start_s, end_s, result.clock)
    edges = np.linspace(start_s, end_s, min(max(len(requests) // _LEAST_A_STEP, 1), _MOST_STEPS) + 1)
    arrived, on_time = (
        np.histogram(each["arrival_s"], edges)[0] / np.diff(edges)
        for each in (requests, requests[requests["miss_cause"].isna()])
    )
    load.stairs(arrived, edges, baseline=None, color=INK, label="arrived")
    load.stairs(on_time, edges, fill=True, color=FAINT, lw=0, label="on time")
    load.set(ylabel="Load\n(requests/s)", ylim=(0, None))
    _each_request(times, requests, list(told_requests(result, episode)), labels or {})
    for axes in (load, times):
        tidy(axes)
        shade(axes, events)
        plot.set_figheight(plot.get_figheight() + top_legend(axes))
    plot.align_ylabels()
    return plot


def _each_request(axes: Axes, requests: pd.DataFrame, told: list[int], labels: Mapping[str, str]) -> None:
    missed = requests["miss_cause"].notna()
    on_time, misses = (each.iloc[:: len(each) // _MOST_MARKS + 1] for each in (requests[~missed], requests[missed]))
    axes.plot(on_time["arrival_s"], on_time["elapsed_s"], ".", color="#AAAAAA", ms=3, label="on time" * any(~missed))
    for cause, name in renamed(list(misses["miss_cause"].unique()), labels).items():
        own = misses[misses["miss_cause"] == cause]
        axes.plot(own["arrival_s"], own["elapsed_s"], "x", color=CAUSE_COLOURS[cause], ms=4, label=name)
    for letter, point in zip(
        "ABC", requests.set_index("id").loc[told, ["arrival_s", "elapsed_s"]].to_numpy(), strict=False
    ):
        axes.plot(*point, "o", mfc="none", mec=INK, ms=8)
        axes.annotate(
            letter, tuple(point), (0, 6), textcoords="offset points", ha="center", size=TEXT_PT, in_layout=False
        )
    top_s = requests["elapsed_s"].max() or 1
    axes.set(ylabel="Until its\noutcome (s)", ylim=(-0.06 * top_s, 1.2 * top_s))
