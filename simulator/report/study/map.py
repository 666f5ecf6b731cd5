"""The map of which policy wins where."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.lines import Line2D

from simulator.report import figures
from simulator.report.figures import TEXT_PT, Plot
from simulator.report.study.layout import StudyPlot, ordered, tick_values, value_names
from simulator.report.study.words import Labels, Summary, as_cells, key_title, scale, show_number, show_value

_PALE = 0.3  # of the colour, where the lead is unclear
_TIE = "#EEEEEE"
_ROW_HEIGHT, _MOST_ROWS = 0.42, 14


def plot_winners(summary: Summary, labels: Labels = None, **look: Any) -> Plot:
    """A cell for each grid point, in the colour of its best policy, with that policy's lead over the next."""
    (across, columns), (down, rows), *others = ordered(summary["vary"]) + [("", [None])] * (len(summary["vary"]) == 1)
    given = labels if isinstance(labels, dict) else {name: name for name in labels or ()}
    rest = {name: name for name in summary["policies"] if name not in given}  # any may win a cell
    plot, row_names = StudyPlot(summary, given | rest, **look), figures.labels(value_names(rows), 18) if down else []
    plot.data = pd.DataFrame(map(_row, summary["points"]))
    room = plot.letters + 4 - max(map(len, row_names), default=0)
    side_by_side = 2 if len(columns) <= room // 16 and len(plot.data) > len(rows) * len(columns) else 1
    height = min(len(rows), _MOST_ROWS) * _ROW_HEIGHT + 0.4
    for axes, points in plot.panels(summary["points"], list(dict(others)), height, side_by_side):
        at = {(show_value(p["settings"][across]), show_value(p["settings"].get(down))): p["lead"] for p in points}
        leads = [[at[show_value(column), show_value(row)] for column in columns] for row in rows]
        _cells(axes, leads, plot, summary["metric"], room // side_by_side // len(columns))
        tick_values(axes, np.arange(len(columns), dtype=float), columns, room // side_by_side)
        every = 1 + len(rows) // 30
        axes.set_yticks(range(0, len(row_names), every), row_names[::every])
    plot.set_figheight(max(plot.get_figheight(), 2 if down else 0))
    return plot.finish(key_title(across), key_title(down), _legend(plot, summary))


def _row(point: Summary) -> dict[str, Any]:
    row = as_cells(point["settings"])
    if lead := point["lead"]:
        margin = lead["margin"]
        row |= {"best": lead["policy"], "verdict": lead["verdict"], "next": margin["over"], "lead": margin["mean"]}
        row |= {"lead_low": margin["low"], "lead_high": margin["high"]}
    return row


def _colour(lead: Summary | None, plot: StudyPlot) -> tuple[float, ...]:
    if lead is None or lead["verdict"] == "tie":
        return to_rgb(_TIE if lead else "white")
    strength = 1 if lead["verdict"] == "clear" else _PALE
    return tuple(1 - strength * (1 - part) for part in to_rgb(plot.styles[lead["policy"]]["color"]))


def _cells(axes: Axes, leads: list[list[Summary | None]], plot: StudyPlot, metric: str, letters: int) -> None:
    """Draws one panel. A cell names its policy if it has room for that many `letters`, or else shows its marker."""
    colours = np.array([[_colour(lead, plot) for lead in row] for row in leads])
    rows, columns = colours.shape[:2]
    axes.pcolormesh(np.arange(columns + 1) - 0.5, np.arange(rows + 1) - 0.5, colours, ec="white", lw=0.5)
    axes.tick_params(length=0)
    axes.grid(False)
    axes.spines[:].set_visible(False)
    names = dict(zip(plot.names, figures.labels(list(plot.names.values()), max(letters, 6)), strict=True))
    marks: dict[tuple[str, str], list[tuple[int, int]]] = {}
    for y, x in np.ndindex(rows, columns):
        lead, ink = leads[y][x], "black" if colours[y, x] @ [0.3, 0.59, 0.11] > 0.55 else "white"
        if rows <= _MOST_ROWS and letters >= 6:
            axes.text(x, y, _words(lead, metric, names), color=ink, ha="center", va="center", fontsize=TEXT_PT)
        elif lead and lead["verdict"] != "tie":
            marks.setdefault((lead["policy"], ink), []).append((x, y))
    for (policy, ink), places in marks.items():
        size = min(6, 180 / max(rows, columns))
        axes.plot(*zip(*places, strict=True), ls="", marker=plot.styles[policy]["marker"], color=ink, ms=size)


def _words(lead: Summary | None, metric: str, names: dict[str, str]) -> str:
    if lead is None or lead["verdict"] == "tie":
        return "tie" if lead else "no result"
    name, margin = names[lead["policy"]], lead["margin"]["mean"]
    amount = "" if margin is None else show_number(margin * scale(metric), 10 if scale(metric) > 1 else None, "+")
    return f"{name}\n{amount}{'?' * (lead['verdict'] == 'unclear')}"


def _legend(plot: StudyPlot, summary: Summary) -> list[Line2D]:
    leads = [point["lead"] for point in summary["points"] if point["lead"]]
    winners = {lead["policy"] for lead in leads if lead["verdict"] != "tie"}
    # A marker on a thick line of the cell's colour, since a small cell shows the marker in place of the name.
    swatch: dict[str, Any] = {"ls": "-", "lw": 9, "solid_capstyle": "butt", "ms": 4, "mfc": "white", "mec": "white"}
    handles = [Line2D([], [], **plot.styles[policy] | swatch) for policy in plot.styles if policy in winners]
    for verdict, colour, name in (("unclear", "#C8C8C8", "pale: may be chance"), ("tie", _TIE, "tie")):
        if any(lead["verdict"] == verdict for lead in leads):
            handles.append(Line2D([], [], **swatch, color=colour, label=name))
    return handles
