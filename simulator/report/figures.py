"""A figure that carries its data, and the ways to write one."""

import io
import os
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any, Literal

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from simulator.errors import InputError
from simulator.report.fonts import lend_fonts
from simulator.report.terminal import width
from simulator.report.times import clock_ticks
from simulator.results.csvfile import write_csv
from simulator.results.folder import writing
from simulator.results.wall_clock import WallClock

# No date is written, so that the same figure gives the same bytes.
_METADATA: dict[str, dict[str, Any]] = {"pdf": {"CreationDate": None}, "svg": {"Date": None}, "png": {}}
_LONGEST_LABEL = 32
# A figure this wide is shown on a phone at about a pixel a point, so its text should be no smaller than TEXT_PT.
PAGE_INCHES = 4.8
TEXT_PT = 9
_LETTER_INCHES = 0.6 * TEXT_PT / 72


class Plot(Figure):
    """A matplotlib figure, with the numbers that it shows in `data`."""

    def __init__(self, data: pd.DataFrame, width_inches: float = PAGE_INCHES, height: float = 2.8) -> None:
        super().__init__(figsize=(width_inches, height), layout="constrained")
        self.data = data

    def _repr_png_(self) -> bytes:
        return figure_bytes(self, "png", dpi=130)


def label(text: object, longest: int = _LONGEST_LABEL) -> str:
    """A user's text as matplotlib must get it to draw it as text: no mathematics, and not too long."""
    return labels([text], longest)[0]


def labels(texts: Sequence[object], longest: int = _LONGEST_LABEL) -> list[str]:
    """The `label` of each, cut so that texts which differ still do."""
    whole = ["".join(letter if letter.isprintable() else " " for letter in str(text)) for text in texts]
    short = {text: _cut(text, longest) for text in whole}
    for cut, uses in Counter(short.values()).items():
        if uses > 1:
            alike = [text for text, own in short.items() if own == cut]
            differs = (at for at, letters in enumerate(zip_longest(*alike)) if len(set(letters)) > 1)
            start = max(next(differs) - 4, 0)
            short |= {text: _cut("…" * bool(start) + text[start:], longest) for text in alike}
    uses_of = Counter(short.values())
    short = {text: cut if uses_of[cut] == 1 else f"{cut} ({at})" for at, (text, cut) in enumerate(short.items(), 1)}
    # A legend leaves out a label that starts with an underscore.
    return [(" " * short[text].startswith("_") + short[text]).replace("$", r"\$") for text in whole]


def renamed(keys: Sequence[str], own: Mapping[str, str], usual: Mapping[str, str] | None = None) -> dict[str, str]:
    """Each key's label. Those that a user has labelled in `own` come first, in that order."""
    order = [key for key in dict.fromkeys([*own, *keys]) if key in keys]
    return dict(zip(order, labels([own.get(key, (usual or {}).get(key, key)) for key in order]), strict=True))


def _cut(text: str, longest: int) -> str:
    longest //= 2 if width(text) > len(text) else 1
    return text if len(text) <= longest else f"{text[: longest // 2]}…{text[1 - (longest + 1) // 2 :]}"


def tidy(axes: Axes, grid: Literal["x", "y"] | None = "y") -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_axisbelow(True)
    axes.tick_params(labelsize=TEXT_PT)
    for axis in (axes.xaxis, axes.yaxis):
        axis.label.set_fontsize(TEXT_PT)
    if grid:
        axes.grid(axis=grid, color="#EEEEEE")


def percent_ticks(axis: Axis) -> None:
    """Shows shares as percentages. The axis's label gives the unit."""
    axis.set_major_formatter(lambda share, _: f"{100 * share:g}")


def time_ticks(axes: Axes, clock: WallClock | None) -> None:
    """Round times on the horizontal axis, few enough not to touch, and the axis's name."""
    letters = (axes.figure.bbox.width / axes.figure.dpi - 1.3) / _LETTER_INCHES
    ticks, name = clock_ticks(clock, *axes.get_xlim(), letters) if clock else ({}, "")
    if ticks:
        axes.set_xticks(list(ticks), list(ticks.values()))
    else:
        axes.locator_params(axis="x", nbins=max(int(letters / (len(f"{axes.get_xlim()[1]:,.0f}") + 3)), 1))
        axes.xaxis.set_major_formatter("{x:,.10g}")
    axes.set_xlabel(name if ticks else "Time (s)")
    axes.xaxis.label.set_fontsize(TEXT_PT)
    axes.tick_params(labelsize=TEXT_PT)


def top_legend(owner: Axes | Figure, handles: Sequence[Artist] | None = None) -> float:
    """Above the axes or the figure, in as many columns as fit. Returns the height that it takes, in inches."""
    if handles is None:
        handles = (owner if isinstance(owner, Axes) else owner.axes[0]).get_legend_handles_labels()[0]
    if not handles:
        return 0
    widths = [
        (0.5 if isinstance(owner, Axes) else 0.62) + _LETTER_INCHES * width(str(handle.get_label()))
        for handle in handles
    ]
    room = owner.figure.bbox.width / owner.figure.dpi - (0.85 if isinstance(owner, Axes) else 0.1)
    fits = (n for n in range(len(widths), 1, -1) if sum(map(max, np.array_split(widths, n))) <= room)
    columns = next(fits, 1)
    style: dict[str, Any] = {"handles": handles, "ncols": columns, "frameon": False, "fontsize": TEXT_PT}
    style |= {
        "handlelength": 1.7 if isinstance(owner, Axes) else 2.8,
        "handletextpad": 0.4,
        "columnspacing": 1,
        "labelspacing": 0.2,
        "borderpad": 0,
    }
    if isinstance(owner, Axes):
        owner.legend(loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0.25, **style)
    else:
        owner.legend(loc="outside upper center", **style)
    return 0.04 + 0.16 * -(-len(handles) // columns)


def figure_bytes(figure: Figure, kind: str, dpi: int = 150) -> bytes:
    """The figure as a pdf, svg or png file. The text of the first two stays text."""
    file = io.BytesIO()
    settings: Any = {"svg.fonttype": "none", "svg.hashsalt": "balance-sim", "pdf.fonttype": 42}
    settings |= {"figure.autolayout": False, "figure.constrained_layout.use": False}
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        # A browser has fonts of its own. Only TrueType fonts make a valid PDF when embedded as type 42.
        if kind != "svg" and not all(path.lower().endswith(".ttf") for path in lend_fonts(figure)):
            matplotlib.rcParams["pdf.fonttype"] = 3
        # Left to itself, `savefig` draws the whole figure once more to lay it out.
        if layout := figure.get_layout_engine():
            layout.execute(figure)
        figure.set_layout_engine(None)
        try:
            figure.savefig(file, format=kind, dpi=dpi, metadata=_METADATA[kind])
        finally:
            figure.set_layout_engine(layout)
    return file.getvalue()


def write_plot(plot: Plot, path: Path) -> None:
    """Writes the figure and its data with no checks, for use inside `writing`."""
    path.write_bytes(figure_bytes(plot, path.suffix[1:].lower()))
    write_csv(plot.data, path.with_name(f"{path.stem}.data.csv"))


def save_plot(plot: Plot, path: str | os.PathLike[str]) -> None:
    """Saves a plot as NAME.pdf, NAME.svg or NAME.png, and the numbers that it shows beside it as NAME.data.csv."""
    path = Path(path)
    if path.suffix[1:].lower() not in _METADATA:
        raise InputError(f"{path}: a plot's name should end in .pdf, .svg or .png.")
    with writing(path.parent) as stage:
        write_plot(plot, stage / path.name)
