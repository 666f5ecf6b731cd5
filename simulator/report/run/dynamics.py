"""A run over time: panels that share one time axis."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import inf

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from simulator.errors import InputError
from simulator.report.events import events_of
from simulator.report.figures import PAGE_INCHES, Plot, percent_ticks, renamed, tidy, top_legend
from simulator.report.run.findings import is_static, useful_panels
from simulator.report.run.steps import time_steps
from simulator.report.spans import event_rows, shade, time_panels
from simulator.report.style import CAUSE_COLOURS, CLASS_STYLES, FAINT, INK, fill_style
from simulator.request import Floats
from simulator.results.result import Result


def plot_misses(
    result: Result, start_s: float = 0, end_s: float = inf, *,
    labels: Mapping[str, str] | None = None, width_inches: float = PAGE_INCHES,
) -> Plot:  # fmt: skip
    """The share of arrivals that missed, over time and by cause."""
    return plot_dynamics(result, start_s, end_s, ["misses"], labels=labels, width_inches=width_inches)


def plot_dynamics(
    result: Result, start_s: float = 0, end_s: float = inf, panels: Sequence[str] = (), *,
    labels: Mapping[str, str] | None = None, width_inches: float = PAGE_INCHES,
) -> Plot:  # fmt: skip
    """Load, misses, the GPU's work, memory, queue and channel on one time axis, over the scenario's events.

    `panels` chooses among load, replicas, misses, classes, modes, memory, queue and channel. By default it is all that
    have something to show. `labels` renames causes, classes, modes and events, and puts them first, in order.
    """
    if not set(panels) <= _PANELS.keys():
        raise InputError(f"panels: should be a list of some of {', '.join(_PANELS)}, not {panels!r}.")
    view = _View(result, time_steps(result, start_s, end_s), labels or {})
    names, (start_s, end_s) = panels or useful_panels(result), view.edges[[0, -1]]
    warmup_s = result.scenario.analysis.warmup_s
    events = {"warm-up": [(start_s, min(warmup_s, end_s))]} if warmup_s > start_s else {}
    events |= event_rows(events_of(result.scenario), start_s, end_s)
    plot, heights = Plot(view.steps, width_inches), [1.4 if name == "misses" else 0.85 for name in names]
    events = {view.labels.get(name, name): spans for name, spans in events.items()}
    for name, axes in zip(names, time_panels(plot, heights, events, start_s, end_s, result.clock), strict=True):
        _PANELS[name](axes, view)
        tidy(axes)
        shade(axes, events)
        plot.set_figheight(plot.get_figheight() + top_legend(axes))
    plot.axes[-1].set_xlabel(f"{plot.axes[-1].get_xlabel()}; requests count on arrival")
    plot.align_ylabels()
    return plot


@dataclass(frozen=True)
class _View:
    result: Result
    steps: pd.DataFrame
    labels: Mapping[str, str]

    @property
    def edges(self) -> Floats:
        return np.append(self.steps["start_s"].to_numpy(), self.steps["end_s"].iloc[-1])

    def stack(self, axes: Axes, layers: Mapping[str, "pd.Series[float]"], names: Mapping[str, str]) -> None:
        """Piles up the shares that are not all 0. Each has the style of its key, and by default the name in `names`."""
        bottom = np.zeros(len(self.steps))
        for key, name in renamed(list(layers), self.labels, names).items():
            if (values := layers[key].fillna(0).to_numpy()).any():
                axes.stairs(bottom + values, self.edges, baseline=bottom, fill=True, label=name, **fill_style(key))
                bottom = bottom + values
        percent_ticks(axes.yaxis)

    def fill(self, axes: Axes, values: "pd.Series[float]", name: str = "") -> None:
        axes.stairs(values, self.edges, fill=True, color=FAINT, label=self.labels.get(name, name), lw=0)

    def line(self, axes: Axes, values: "pd.Series[float]", name: str, colour: str = INK, dash: str = "-") -> None:
        # Not `stairs`, which fails where the first values are NaN.
        times_s = self.steps[["start_s", "end_s"]].to_numpy().ravel()
        axes.plot(times_s, values.to_numpy().repeat(2), color=colour, ls=dash, lw=1, label=self.labels.get(name, name))


def _load(axes: Axes, view: _View) -> None:
    steps = view.steps
    if "first_attempts_per_s" in steps and (steps["first_attempts_per_s"] < steps["arrivals_per_s"]).any():
        view.line(axes, steps["arrivals_per_s"], "with retries", "#D55E00", "--")
        view.line(axes, steps["first_attempts_per_s"], "first attempts")
    else:
        view.line(axes, steps["arrivals_per_s"], "arrived")
    view.fill(axes, steps["on_time_per_s"], "finished" if view.result.summary["on_time_share"] is None else "on time")
    axes.set(ylabel="Load\n(requests/s)", ylim=(0, None))


def _replicas(axes: Axes, view: _View) -> None:
    if "replicas" not in view.steps:
        raise InputError("panels: this result was saved with no count of replicas. Run its scenario again.")
    serving, held = view.steps["replicas"], view.steps["replicas"] + view.steps["booting_replicas"]
    view.fill(axes, serving, "serving")
    if (held > serving).any():
        name = view.labels.get("booting", "booting")
        axes.stairs(held, view.edges, baseline=serving, fill=True, label=name, **fill_style("cold_start"))
    axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))
    axes.set(ylabel="Replicas", ylim=(0, max(held.max(), 1) * 1.1))


def _causes(axes: Axes, view: _View) -> None:
    view.stack(axes, {cause: view.steps[f"{cause}_share"] for cause in CAUSE_COLOURS}, {})
    if not axes.patches:
        axes.text(0.5, 0.5, "No misses", transform=axes.transAxes, ha="center", va="center", color=INK)
        axes.set_ylim(0, 1)
    axes.set(ylabel="Misses by cause\n(% of arrivals)", ylim=(0, None))
    onset_s, end_s = (view.result.episodes[name].to_numpy() for name in ("onset_s", "end_s"))
    shown = (end_s > view.edges[0]) & (onset_s < view.edges[-1])
    if shown.any():
        top = axes.get_ylim()[1] * 1.06
        onset_s, end_s = onset_s[shown], end_s[shown]
        # Gaps too short to see are closed, so that the picture's size is bounded.
        gaps = onset_s[1:] - end_s[:-1] > np.ptp(view.edges) / 1000
        onset_s, end_s = onset_s[np.r_[True, gaps]], end_s[np.r_[gaps, True]]
        times_s = np.column_stack([onset_s, end_s, end_s * np.nan]).ravel()
        name = view.labels.get("episode", "episode")
        axes.plot(times_s, np.full(len(times_s), top * 0.98), color=INK, lw=3, solid_capstyle="projecting", label=name)
        axes.set_ylim(0, top)


def _classes(axes: Axes, view: _View) -> None:
    shares = view.steps.filter(regex="^miss_share:").rename(columns=lambda column: column.partition(":")[2])
    styles = dict(zip(shares.columns, CLASS_STYLES, strict=False))
    for key, name in renamed(list(styles), view.labels).items():
        view.line(axes, shares[key], "", *styles[key])
        axes.lines[-1].set_label(name)
    percent_ticks(axes.yaxis)
    top = shares.fillna(0).to_numpy().max(initial=0.1)
    axes.set(ylabel="Misses\n(% of class)", ylim=(-0.06 * top, 1.08 * top))


def _modes(axes: Axes, view: _View) -> None:
    steps, layers = view.steps, {mode: view.steps[f"{mode}_share"] for mode in ("ad", "sd")}
    if "busy_share" in steps:
        scale = steps["busy_share"] / (steps["ad_share"] + steps["sd_share"])
        layers, title = {mode: shares * scale for mode, shares in layers.items()}, "Computing\n(% of time)"
    else:
        title = "Reserved\n(% of GPU)" if is_static(view.result.summary) else "Mode\n(% of batch)"
    view.stack(axes, layers, {"ad": "AD or device" if view.result.summary["modes"].get("device") else "AD", "sd": "SD"})
    axes.set(ylabel=title, ylim=(0, 1.05))


def _memory(axes: Axes, view: _View) -> None:
    steps = view.steps
    if "kv_bytes" in steps:
        used, room, name, title = steps["kv_bytes"], steps["kv_capacity_bytes"], "in use", "KV memory"
    else:
        total = sum(server["memory_bytes"] for server in view.result.summary["servers"].values())
        used, room, name, title = steps["memory_bytes"], steps["queue"] * 0 + total, "weights and KV", "Memory"
    view.line(axes, room / 1e9, "capacity", dash="--")
    view.fill(axes, used / 1e9, name)
    axes.set(ylabel=f"{title}\n(GB)", ylim=(0, room.max() / 1e9 * 1.1 or 1))


def _queue(axes: Axes, view: _View) -> None:
    view.fill(axes, view.steps["queue"])
    axes.set(ylabel="Queue\n(requests)", ylim=(0, max(view.steps["queue"].max() * 1.1, 1)))


def _channel(axes: Axes, view: _View) -> None:
    view.line(axes, view.steps["uplink_snr_p10_db"], "10th percentile", CAUSE_COLOURS["radio"])
    view.line(axes, view.steps["uplink_snr_p50_db"], "median")
    axes.set(ylabel="Uplink SNR\n(dB)")


_PANELS: dict[str, Callable[[Axes, _View], None]] = {
    "load": _load, "misses": _causes, "classes": _classes, "modes": _modes, "memory": _memory, "queue": _queue,
    "channel": _channel, "replicas": _replicas,
}  # fmt: skip
