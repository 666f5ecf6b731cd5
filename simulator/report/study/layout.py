"""What the figures of studies share: each policy's style, panels, axes and intervals."""

import re
from collections.abc import Mapping, Sequence
from itertools import cycle
from math import ceil
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.lines import Line2D

from simulator.report import figures
from simulator.report.figures import PAGE_INCHES, TEXT_PT, Plot, tidy, top_legend
from simulator.report.study.words import CROWDED, ENDS, Labels, Summary, chosen_names, evenly, show_value
from simulator.report.style import POLICY_STYLES
from simulator.request import Floats

_MOST_PANELS = _MOST_TICKS = 12
_SPARE_COLOURS = "#000000", "#0077BB", "#EE3377", "#009988", "#EE7733", "#33BBEE"  # Paul Tol's, as in `style`
_SPARE_MARKERS = "os^Dv<>PXhd"
_DASHES = "-", "--", ":", "-.", (0, (6, 1.5, 1, 1.5, 1, 1.5)), (0, (8, 2)), (0, (1, 3))


class StudyPlot(Plot):
    """`styles` has the policies that it shows, in its order, and `names` what it calls each."""

    def __init__(
        self, summary: Summary, labels: Labels = None, width_inches: float = PAGE_INCHES, xlabel: str | None = None,
        ylabel: str | None = None,
    ) -> None:  # fmt: skip
        super().__init__(pd.DataFrame(), width_inches)
        self.names, styles, self._axis_labels = chosen_names(summary, labels), policy_styles(summary), (xlabel, ylabel)
        texts = figures.labels(list(self.names.values()), 40 if isinstance(labels, Mapping) else 24)
        self.styles: dict[str, Any] = {
            name: styles[name] | {"label": text} for name, text in zip(self.names, texts, strict=True)
        }
        self.letters = max(round((width_inches - 0.75) * 14.3), 10)  # across it, beside its vertical axis

    def panels(
        self, entries: Sequence[Summary], keys: Sequence[str], row_inches: float = 0, most_columns: int = 2
    ) -> list[tuple[Axes, list[Summary]]]:
        """Axes on one vertical scale, each with the entries that agree in `keys`. Of too many, some at even steps."""
        groups = by_panel(entries, keys)
        titles = [list(groups)[place] for place in evenly(len(groups), _MOST_PANELS)]
        columns = min(len(titles), most_columns)
        rows, row_inches = ceil(len(titles) / columns), row_inches or (2.3 if len(groups) == 1 else 1.7)
        self.set_figheight(rows * (row_inches + 0.16 * len(titles[0].splitlines())) + 0.4)
        for place, text in enumerate(titles):
            axes = self.add_subplot(rows, columns, place + 1, sharey=self.axes[0] if place else None)
            some = f"({len(titles)} of {len(groups):,} panels)\n" * (len(titles) < len(groups) and not place)
            axes.set_title(some + text, fontsize=TEXT_PT, y=1)  # a fixed place spares a search for one
            axes.locator_params(nbins="auto" if len(titles) == 1 else 4)
            tidy(axes)
            axes.tick_params(labelleft=place % columns == 0)
        return [(axes, groups[text]) for axes, text in zip(self.axes, titles, strict=True)]

    def marks(self, **changes: Any) -> list[Line2D]:
        """For a legend of the policies."""
        return [Line2D([], [], ms=5, **style | changes) for style in self.styles.values()]

    def finish(self, across: str, up: str = "", legend: Sequence[Any] | None = ()) -> "StudyPlot":
        """Names the axes, once for all panels, and adds a legend, which for None is of what the first panel holds."""
        lone, rooms = len(self.axes) == 1, (self.letters + 4, max(int(self.get_figheight() * 11), 20))
        setters: Any = (self.axes[0].set_xlabel, self.axes[0].set_ylabel) if lone else (self.supxlabel, self.supylabel)
        for name, own, usual, room in zip(setters, self._axis_labels, (across, up), rooms, strict=True):
            # Only a label that the user wrote for the figure may hold mathematics.
            if text := fill(usual, room).replace("$", r"\$") if own is None else own:
                name(text, fontsize=TEXT_PT, ma="center")
        self.set_figheight(self.get_figheight() + top_legend(self, legend))
        for axes in self.axes:  # a crowded panel's marks are saved as pixels, which keeps a page small
            marks = sum(np.size(line.get_xdata()) for line in axes.lines)
            cells = sum(np.size(each.get_coordinates()) // 2 for each in axes.collections if isinstance(each, QuadMesh))
            for artist in (*axes.lines, *axes.collections):
                artist.set_rasterized(max(marks, cells) > CROWDED)
        return self


def policy_styles(summary: Summary) -> dict[str, dict[str, Any]]:
    """A built-in policy keeps its colour. Each has a marker and a dash of its own, which tell them apart in grey."""
    policies, styles = summary["policies"], {}
    usual = {name: POLICY_STYLES[name] for name in policies if name in POLICY_STYLES}
    colours = cycle(_SPARE_COLOURS)
    markers = cycle([each for each in _SPARE_MARKERS if each not in dict(usual.values()).values()] or _SPARE_MARKERS)
    taken = set()
    for name, dash in zip(policies, cycle(_DASHES)):
        colour, marker = usual.get(name) or (next(colours), None)
        marker = next(markers) if marker is None or marker in taken else marker
        taken.add(marker)
        styles[name] = {"color": colour, "marker": marker, "ls": dash}
    return styles


def is_numeric(values: Sequence[Any]) -> bool:
    return all(type(value) in (int, float) for value in values)


def ordered(vary: Summary) -> list[tuple[str, list[Any]]]:
    """The varied keys with their values in order. The first that has several numbers comes first, to go across."""
    keys = sorted(vary, key=lambda key: (len(vary[key]) < 2, not is_numeric(vary[key])))
    return [(key, sorted(vary[key]) if is_numeric(vary[key]) else list(vary[key])) for key in keys]


def by_panel(entries: Sequence[Summary], keys: Sequence[str]) -> dict[str, list[Summary]]:
    """The entries that agree in `keys`, by title. A long key loses its tables, unless another would look the same."""
    ends = [key.rpartition(".")[2] for key in keys]
    names = [end if len(key) > 18 and ends.count(end) == 1 else key for key, end in zip(keys, ends, strict=True)]
    columns = [
        figures.labels([f"{name}={text}" for text in value_names([entry["settings"][key] for entry in entries])], 28)
        for key, name in zip(keys, names, strict=True)
    ]
    panels: dict[str, list[Summary]] = {}
    for entry, *lines in zip(entries, *columns, strict=True):
        panels.setdefault("\n".join(lines), []).append(entry)
    return panels


def mark_empty(axes: Axes, words: str) -> None:
    """Says why a panel shows nothing, or it would pass for one with no misses."""
    axes.text(0.5, 0.5, words, transform=axes.transAxes, ha="center", va="center", style="italic", size=TEXT_PT)


def value_names(values: Sequence[Any]) -> list[str]:
    """A key's values in short. Files go by as little of their paths as tells them apart."""
    paths = {value: re.split(r"[/\\]", value) for value in values if isinstance(value, str)}
    depths = range(1, 1 + max(map(len, paths.values()), default=1))
    depth = next((n for n in depths if len({tuple(parts[-n:]) for parts in paths.values()}) == len(paths)), 0)
    return ["/".join(paths[value][-depth:]) if isinstance(value, str) else _short(value) for value in values]


def _short(value: Any) -> str:
    """A large number is shortened if that loses nothing."""
    if is_numeric([value]) and abs(value) >= 1e6 and float(f"{value:.4g}") == value:
        return f"{value:.4g}".replace("e+0", "e").replace("e+", "e")
    return show_value(value)


def place_values(axes: Axes, values: Sequence[Any], room: int) -> Floats:
    """Sets the horizontal axis up for `values`, with `room` letters of width, and returns their places on it."""
    places = np.array(values if is_numeric(values) else range(len(values)), dtype=float)
    if is_numeric(values) and len(places) > 2 and places[0] > 0 and _uneven(np.log(places)) < _uneven(places) / 2:
        axes.set_xscale("log")
        axes.minorticks_off()
        axes.xaxis.set_major_formatter(lambda value, _: _short(float(value)))  # a power's exponent would be too small
    if not is_numeric(values):
        axes.set_xlim(-0.5, len(values) - 0.5)
    if not is_numeric(values) or len(values) <= _MOST_TICKS:
        tick_values(axes, places, values, room)
    return places


def tick_values(axes: Axes, places: Floats, values: Sequence[Any], room: int) -> None:
    every = ceil(len(values) / max(room // 4, 1))
    names = figures.labels(value_names(values), 18)[::every]
    slant: dict[str, Any] = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}
    axes.set_xticks(places[::every], names, **(slant if (max(map(len, names)) + 1) * len(names) > room else {}))


def _uneven(places: Floats) -> float:
    gaps = np.diff(places)
    return float(gaps.max() / max(gaps.min(), 1e-300))


def intervals(means: Sequence[Summary | None], scale: float = 1) -> tuple[Floats, Floats]:
    """The means, and the lengths of the bars below and above them."""
    rows = [[(each or {}).get(name) for name in ENDS] for each in means]
    mean, low, high = np.array(rows, dtype=float).reshape(-1, 3).T * scale
    return mean, np.nan_to_num([mean - low, high - mean]).clip(0)
