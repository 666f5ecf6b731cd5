"""Saves a run's files, and opens them again."""

import gc
import json
import os
from collections.abc import Iterable
from pathlib import Path

from simulator.report.run.sections import run_document
from simulator.results.csvfile import write_records
from simulator.results.folder import RUN, check_folder, check_inputs, check_kind, writing
from simulator.results.result import Result
from simulator.scenario.files import path_slots
from simulator.scenario.loading import as_data, as_toml
from simulator.scenario.schema import Scenario

_TABLES = ("requests", "timeseries", "episodes", "epochs")
_PLOTS = ("dynamics", "misses", "tail", "stages", "slack", "measured", "network", "sinr", "servers", "cells")
_ALWAYS_WRITTEN = ("scenario.toml", "summary.json", *(f"{name}.csv" for name in _TABLES))
_DATA = (*_ALWAYS_WRITTEN, "servers.csv", "cells.csv", "tokens.csv", "network.json")
# All that an earlier run may have left.
RUN_FILES = (
    *_DATA, "report.html", "timeline.json",
    *(f"plot-{name}.{kind}" for name in _PLOTS for kind in ("pdf", "data.csv")),
)  # fmt: skip


def save(
    result: Result, folder: str | os.PathLike[str], *, report: bool = True, timeline: bool = False, pdf: bool = False
) -> None:
    """Writes the result files into `folder`, all or none of them.

    `timeline` adds a timeline for Perfetto, and `pdf` each plot as a PDF with its data.
    """
    check_run_folder(Path(folder), result.scenario)
    with writing(Path(folder), replacing=RUN_FILES) as stage:
        (stage / "scenario.toml").write_text(as_toml(result.scenario), encoding="utf-8")
        for name in ("summary", "network"):
            if (data := getattr(result, name)) is not None:
                (stage / f"{name}.json").write_text(json.dumps(data, indent=2) + "\n", encoding="utf-8")
        for name, table in result.tables.items():
            write_records(table, stage / f"{name}.csv")
        _draw(result, stage, report, timeline, pdf, beside=[path.name for path in stage.iterdir()])


def check_run_folder(folder: Path, scenario: Scenario, extras: Iterable[str] = ()) -> None:
    """Stops unless a run of `scenario` can be saved there, with the `extras` among its files, and nothing be lost."""
    check_kind(folder, RUN)
    check_inputs(folder, [table[name] for _, table, name in path_slots(as_data(scenario))])
    check_folder(folder, [*_ALWAYS_WRITTEN, *extras])


def save_report(result: Result, folder: Path, *, timeline: bool = False, pdf: bool = False) -> list[str]:
    """Writes report.html, and leaves the tables alone. Returns the names of the files written."""
    with writing(folder) as stage:
        _draw(result, stage, True, timeline, pdf, beside=[name for name in _DATA if (folder / name).is_file()])
        return sorted(path.name for path in stage.iterdir())


def open_result(folder: str | os.PathLike[str], *, tokens: bool = True) -> Result:
    """The result saved in `folder`. It needs no other file. Without `tokens`, tokens.csv is not read."""
    from simulator.results.stored import read_result

    return read_result(Path(folder), tokens)


def _draw(result: Result, stage: Path, report: bool, timeline: bool, pdf: bool, beside: list[str]) -> None:
    """The page links the files `beside` it."""
    if timeline:
        from simulator.report.run.timeline import write_timeline

        write_timeline(result, stage / "timeline.json")
    if report or pdf:
        from simulator.report.figures import write_plot
        from simulator.report.page import as_page
        from simulator.report.run.plots import plot_drawers

        gc.collect()  # a finished simulation is full of cycles, and drawing needs its memory
        drawers = plot_drawers(result)
        if report:
            (stage / "report.html").write_text(as_page(run_document(result), drawers, beside), encoding="utf-8")
        for name in drawers.keys() & _PLOTS if pdf else ():
            write_plot(drawers[name](), stage / f"plot-{name}.pdf")
