"""A study's misses over time, and its episodes."""

from collections.abc import Sequence
from math import ceil

import numpy as np
import pandas as pd

from simulator.experiments.statistics import mean_intervals
from simulator.experiments.studies.record import Replication
from simulator.request import Floats
from simulator.results.timeseries import share

_COLUMNS = "time_s", "window_s", "arrivals", "miss_share", "low", "high"


def miss_curve(case: Sequence[Replication]) -> dict[str, list[float | None]]:
    """As plain data for a page."""
    columns = zip(_COLUMNS, _curve(case).round(6).tolist(), strict=True)
    return {name: [None if np.isnan(value) else value for value in values] for name, values in columns}


def timeseries_frame(cases: Sequence[Sequence[Replication]]) -> pd.DataFrame:
    curves = [_curve(case) for case in cases]
    rows = np.repeat(range(len(cases)), [curve.shape[1] for curve in curves])
    table = pd.DataFrame([case[0].cells for case in cases]).loc[rows].reset_index(drop=True)
    table[list(_COLUMNS)] = np.concatenate(curves, axis=1).T
    return table


def episodes_frame(runs: Sequence[Replication]) -> pd.DataFrame:
    names = dict.fromkeys(name for run in runs for name in run.output.episodes)
    rows = [
        run.cells | {"seed": run.spec.seed} | dict(zip(run.output.episodes, episode, strict=True))
        for run in runs
        for episode in zip(*run.output.episodes.values(), strict=True)
    ]
    return pd.DataFrame(rows, columns=["policy", "seed", *runs[0].settings, *names])


def _curve(case: Sequence[Replication]) -> Floats:
    """A row for each of `_COLUMNS`. A window's share is the mean of the seeds that had a request in it."""
    if not (outputs := [run.output for run in case if not run.output.error]):
        return np.empty((len(_COLUMNS), 0))
    window_s = max(output.window_s for output in outputs)
    end_s = max(output.window_s * output.series.shape[1] for output in outputs)
    edges = np.arange(ceil(end_s / window_s - 1e-9) + 1) * window_s

    def recount(counts: Floats, own_s: float) -> Floats:
        """A seed's run may have had shorter windows. One that straddles an edge is split in proportion."""
        return np.diff(np.interp(edges, np.arange(len(counts) + 1) * own_s, np.r_[0, np.cumsum(counts)])).round(6)

    arrivals, misses = (np.array([recount(each.series[row], each.window_s) for each in outputs]).T for row in (0, 1))
    shares = np.clip(mean_intervals(share(misses, arrivals)), 0, 1)
    return np.array([edges[:-1], np.full(len(edges) - 1, window_s), arrivals.mean(axis=1), *shares])
