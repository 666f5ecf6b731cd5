"""Draws a study's report, from its summary or from its saved folder alone."""

import json
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

from simulator.errors import InputError, later_format
from simulator.report.study.sections import study_document
from simulator.report.study.words import ALSO_DRAWN, Summary, show_settings
from simulator.results.folder import check_unchanged, writing
from simulator.validation import read_text
from simulator.version import RESULTS_FORMAT

_PLOTS = "curves", "differences", "winners", "causes", "rates", "over-time", "gains", "costs", *ALSO_DRAWN
STUDY_FILES = (
    "scenario.toml", "study.json", "runs.csv", "means.csv", "capacity.csv", "failures.txt", "report.html",
    "timeseries.csv", "episodes.csv", "remedies.csv", "plans.csv",
)  # fmt: skip
PLOT_FILES = tuple(f"plot-{name}.{kind}" for name in _PLOTS for kind in ("pdf", "data.csv"))


def is_study(folder: Path) -> bool:
    """Where a folder has both, the run was saved last."""
    return (folder / "study.json").is_file() and not (folder / "summary.json").exists()


def draw_study(summary: Summary, stage: Path, beside: Path, pdf: bool = False) -> str:
    """Writes report.html with no checks, for use inside `writing`. It links the files in `beside`.

    Returns the finding.
    """
    from simulator.report.figures import write_plot
    from simulator.report.page import Drawers, as_page
    from simulator.report.study import map, plots, search_plots

    document, curves = study_document(summary), partial(plots.plot_curves, summary)
    drawers: Drawers = {
        "curves": lambda: search_plots.plot_shares(summary) if "results" in summary else curves(summary["metric"]),
        "differences": lambda: curves(summary["metric"], paired=True),
        "winners": partial(map.plot_winners, summary),
        "causes": partial(plots.plot_causes, summary),
        "rates": partial(search_plots.plot_rates, summary),
        "over-time": partial(plots.plot_misses, summary),
        "costs": partial(search_plots.plot_costs, summary),
        "gains": partial(search_plots.plot_gains, summary),
        **{metric: partial(curves, metric) for metric in ALSO_DRAWN},
    }
    files = [name for name in STUDY_FILES if name != "report.html" and (beside / name).is_file()]
    (stage / "report.html").write_text(as_page(document, drawers, files), encoding="utf-8")
    for name in (each.picture for sections in document.chapters.values() for each in sections if each.picture and pdf):
        write_plot(drawers[name](), stage / f"plot-{name}.pdf")
    return document.finding


def save_study_report(folder: Path, out: Path, *, pdf: bool = False) -> tuple[str, list[str]]:
    """Draws the study saved in `folder` into `out`. Returns its finding, and the names of the files written."""
    path = folder / "study.json"
    check_unchanged(path)
    text = read_text(path)
    try:
        summary = json.loads(text)
        if summary["version"] > RESULTS_FORMAT:
            raise later_format(path, summary["version"], RESULTS_FORMAT)
        with writing(out) as stage:
            return draw_study(_migrated(summary), stage, out, pdf), sorted(file.name for file in stage.iterdir())
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(
            f"{path}: is not as balance-sim wrote it ({type(error).__name__}: {error}). "
            "Restore it, or delete it and run the study again."
        ) from error


def _migrated(summary: dict[str, Any]) -> Summary:
    """With the keys that were added to format 1 after the study was saved."""
    failures = Counter((each["policy"], show_settings(each["settings"])) for each in summary["failures"])
    for point in summary.get("points", ()):
        where, seeds = show_settings(point["settings"]), len(summary["seeds"])
        lost = (policy for policy in point["policies"] if failures[policy, where] == seeds)
        point.setdefault("missing", dict.fromkeys(lost, "failed"))
    for result in summary.get("results", ()):
        later = {"own_peak_per_s": 0, "peak": None, "unit": "requests", "retries": False, "binding_class": None}
        result |= later | {"falls_behind": False} | result
        result["tried"] = [{"duration_s": None} | at for at in result["tried"]]
    return {"across": "policy", "scenario": "", "events": [], "too_small": []} | summary
