"""What every study says of its runs: a table, its failures, and what was assumed."""

import logging
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from simulator.errors import InputError
from simulator.experiments.run_spec import RunOutput, RunSpec
from simulator.experiments.studies.grid import ROUTER, Grid
from simulator.report.events import events_of, origin_text
from simulator.report.study.words import as_cells, show_settings
from simulator.report.words import count
from simulator.request import Floats
from simulator.version import RESULTS_FORMAT, VERSION

_MOST_SHOWN = 8


class Replication(NamedTuple):
    settings: dict[str, Any]
    spec: RunSpec
    output: RunOutput

    def __str__(self) -> str:
        return ", ".join(filter(None, [self.spec.label, f"seed {self.spec.seed}", show_settings(self.settings)]))

    @property
    def cells(self) -> dict[str, Any]:
        return {"policy": self.spec.label, **as_cells(self.settings)}


def metric(runs: Sequence[Replication], name: str) -> Floats:
    """NaN where a run has no such figure."""
    return np.array([run.output.metrics.get(name) for run in runs], dtype=float)


def seed_span(seeds: Sequence[int]) -> str:
    return f"{seeds[0]} to {seeds[-1]}" if len(seeds) > 1 else str(seeds[0])


def failed_runs(runs: Sequence[Replication]) -> list[Replication]:
    return [run for run in runs if run.output.error and not run.output.too_small]


def runs_frame(runs: Sequence[Replication]) -> pd.DataFrame:
    table = pd.DataFrame([{"policy": "", "seed": run.spec.seed} | run.cells for run in runs])
    names = dict.fromkeys(name for run in runs for name in run.output.metrics)
    figures = {name: metric(runs, name) for name in names if name not in table}
    return pd.concat([table, pd.DataFrame(figures | {"error": [run.output.error for run in runs]})], axis=1)


def description(kind: str, grid: Grid, runs: Sequence[Replication]) -> dict[str, Any]:
    """The part of a summary that all kinds of study share. Warns of failed runs, and stops if all had bad input."""
    runs = [run for run in runs if not run.output.too_small]
    failed = failed_runs(runs)
    if failed and len(failed) == len(runs) and not any(run.output.traceback for run in runs):
        raise InputError(f"every run failed. The first ({failed[0]}): {failed[0].output.error}")
    if failed:
        lines = [f"  {run}: {run.output.error}" for run in failed[:_MOST_SHOWN]]
        heading = f"{len(failed):,} of {count(len(runs), 'run')} failed{', first' * (len(lines) < len(failed))}:"
        logging.getLogger(__name__).warning("\n".join([heading, *lines]))
    clocks = [run.output.clock for run in runs if not run.output.error]
    return {
        "version": RESULTS_FORMAT,
        "simulator_version": VERSION,
        "plugins": grid.code,
        "kind": kind,
        "assumed": _assumed(grid, runs),
        "across": "policy",
        "vary": grid.vary,
        "policies": list(grid.schemes),
        "seeds": list(grid.seeds),
        "runs": len(runs),
        "failures": [
            {"policy": run.spec.label, "seed": run.spec.seed, "settings": run.settings, "error": run.output.error}
            for run in failed
        ],
        "too_small": [
            {"policy": case.label, "settings": case.settings, "error": case.too_small}
            for case in grid.cases
            if case.too_small
        ],
        "scenario": origin_text(grid.scenario.origin.name, grid.scenario.origin.changes),
        "clock": clocks[0] if clocks and clocks.count(clocks[0]) == len(clocks) else None,
        "events": events_of(grid.scenario),
        "warnings": _sentences(runs, "warnings"),
        "notes": grid.notes + _sentences(runs, "notes"),
    }


def _assumed(grid: Grid, runs: Sequence[Replication]) -> dict[str, str]:
    # From the first seed alone, since figures such as the range of the deadlines differ a little by seed.
    seen: dict[str, dict[str, None]] = {"policy": {}}
    for run in runs:
        for name, value in run.output.assumed.items() if run.spec.seed == grid.seeds[0] else ():
            seen.setdefault(name, {})[str(value)] = None
    assumed = {name: _some(list(values)) for name, values in seen.items() if name != "seed"}
    for name in (name for name in ("lengths", "deadlines") if len(seen.get(name, ())) > 1):
        assumed[name] = f"{next(iter(seen[name]))}, in the first run"
    if ROUTER in grid.vary:
        assumed["routing"] = ", ".join(grid.vary[ROUTER])
    return assumed | {"policy": ", ".join(grid.schemes), "seeds": seed_span(grid.seeds)}


def _some(values: list[str]) -> str:
    rest = len(values) - _MOST_SHOWN
    return "; ".join(values[:_MOST_SHOWN] + [f"and {rest:,} more"] * (rest > 0))


def _sentences(runs: Sequence[Replication], kind: str) -> list[str]:
    """The runs' own warnings or notes. Those that differ only in their figures are given once."""
    alike: dict[str, list[tuple[str, Replication]]] = {}
    for run in runs:
        for note in getattr(run.output, kind):
            alike.setdefault(re.sub(r"\d[\d,.]*", "", note), []).append((note, run))
    return [
        note if len(found) == len(runs) and all(other == note for other, _ in found)
        else f"In {len(found):,} of {count(len(runs), 'run')}, such as {run}: {note}"
        for found in alike.values()
        for note, run in found[:1]
    ]  # fmt: skip
