"""Panels on one time axis, with events as labelled bars."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from simulator.report.events import EventData, event_name, span_s
from simulator.report.figures import TEXT_PT, Plot, labels, time_ticks
from simulator.report.style import INK
from simulator.report.words import count
from simulator.results.intervals import merged
from simulator.results.wall_clock import WallClock

Rows = dict[str, list[tuple[float, float]]]
_ROW_INCHES = 0.27
_MOST_ROWS = 12


def event_rows(events: Sequence[EventData], start_s: float, end_s: float) -> Rows:
    """The spans between two times, by label. Of too many labels, the commonest kinds get one row each."""
    shown = sorted((event for event in events if span_s(event)[0] < end_s and span_s(event)[1] > start_s), key=span_s)
    names, kinds = [event_name(event) for event in shown], [event["kind"] for event in shown]
    for kind, size in Counter(kinds).most_common():
        if len(set(names)) > _MOST_ROWS:
            names = [count(size, kind) if own == kind else name for name, own in zip(names, kinds, strict=True)]
    rows: Rows = {}
    for name, (low_s, high_s) in zip(names, map(span_s, shown), strict=True):
        rows.setdefault(name, []).append((max(low_s, start_s), min(high_s, end_s)))
    return rows


def time_panels(
    plot: Plot, heights: Sequence[float], rows: Rows, start_s: float, end_s: float, clock: WallClock | None = None
) -> list[Axes]:
    """Fills `plot` with panels of those heights in inches, over a bar for each span of `rows`. Returns the panels."""
    inches = [*heights, *[_ROW_INCHES * len(rows)] * bool(rows)]
    plot.set_figheight(sum(inches) + 0.13 * len(inches) + 0.45)
    column = plot.subplots(len(inches), sharex=True, squeeze=False, height_ratios=inches)[:, 0]
    column[-1].set_xlim(start_s, end_s)
    time_ticks(column[-1], clock)
    if rows:
        _draw_rows(column[-1], rows, start_s, end_s)
    return list(column[: len(heights)])


def _draw_rows(axes: Axes, rows: Rows, start_s: float, end_s: float) -> None:
    for row, (name, spans) in enumerate(zip(labels(list(rows), 40), rows.values(), strict=True)):
        # An edge keeps a short span in sight, and a pale face shows where spans of one row overlap.
        bars = [(low_s, high_s - low_s) for low_s, high_s in spans]
        axes.broken_barh(
            bars, (row + 0.68, 0.22), facecolor=(INK, 0.45), edgecolor=INK, lw=0.6, rasterized=len(bars) > 99
        )
        # A label is centred over its first bar, unless it would stick out.
        part = (sum(spans[0]) / 2 - start_s) / (end_s - start_s)
        where = axes.get_yaxis_transform()
        width = len(name) * TEXT_PT * 0.56 / 72 / (axes.figure.bbox.width / axes.figure.dpi - 1.3)
        side = "left" if part < width / 2 else "right" if part > 1 - width / 2 else "center"
        across = {"left": 0, "right": 1, "center": part}[side]
        axes.text(across, row + 0.66, name, transform=where, ha=side, va="bottom", fontsize=TEXT_PT, in_layout=False)
    axes.set(yticks=[], ylim=(len(rows) + 0.05, 0))
    axes.spines[["top", "right", "left"]].set_visible(False)


def shade(axes: Axes, rows: Rows) -> None:
    """Tints the times at which any of the rows is in force."""
    if rows:
        spans = merged(np.array([span for spans in rows.values() for span in spans]))
        bars, where = [(low_s, high_s - low_s) for low_s, high_s in spans.tolist()], axes.get_xaxis_transform()
        axes.broken_barh(bars, (0, 1), transform=where, color="#FBF1D9", lw=0, zorder=0, rasterized=len(bars) > 99)
