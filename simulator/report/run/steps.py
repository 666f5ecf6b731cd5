"""A run's time series in few enough steps to draw, with counts as rates and shares."""

import numpy as np
import pandas as pd

from simulator.errors import InputError
from simulator.report.style import CAUSE_COLOURS, CLASS_STYLES
from simulator.results.result import Result
from simulator.results.timeseries import REPLICA_COLUMNS, class_miss_shares, share, window_numbers

_MOST_STEPS = 200
_MEANS = ("ad_share", "sd_share", "memory_bytes", "queue")
_LATER_MEANS = ("busy_share", "kv_bytes", "kv_capacity_bytes", *REPLICA_COLUMNS)  # not in older results


def time_steps(result: Result, start_s: float, end_s: float) -> pd.DataFrame:
    window_s, series = result.summary["window_s"], result.timeseries.drop(columns="time", errors="ignore")
    series = series[(series["time_s"] + window_s > start_s) & (series["time_s"] < end_s)]
    if series.empty:
        raise InputError(f"The run has no window from start_s = {start_s:g} to end_s = {end_s:g}. Widen them.")
    size = -(-len(series) // _MOST_STEPS)
    groups = series.groupby(np.arange(len(series)) // size)
    sums, means, length_s = groups.sum(), groups.mean(), groups.size() * window_s
    arrivals = sums["arrivals"].to_numpy()

    window = window_numbers(result.tables["requests"], window_s) - series.index[0]
    shown = (window >= 0) & (window < len(series))
    requests = result.tables["requests"].rows(shown, "class", "miss_cause", "uplink_snr_db")
    step = window[shown] // size
    snr_db = pd.Series(requests["uplink_snr_db"]).groupby(step)
    columns = {
        "start_s": groups["time_s"].min(),
        "end_s": groups["time_s"].max() + window_s,
        "arrivals_per_s": arrivals / length_s,
        "on_time_per_s": sums["on_time"] / length_s,
        **{f"{cause}_share": share(np.asarray(sums.get(f"miss_{cause}", 0)), arrivals) for cause in CAUSE_COLOURS},
        **class_miss_shares(requests, step, len(sums), len(CLASS_STYLES)),
        **{name: means[name] for name in _MEANS},
        "uplink_snr_p50_db": snr_db.median(),
        "uplink_snr_p10_db": snr_db.quantile(0.1),
        **{name: means[name] for name in _LATER_MEANS if name in series},
    }
    if "retries" in series:
        columns["first_attempts_per_s"] = (arrivals - sums["retries"]) / length_s
    return pd.DataFrame(columns, index=sums.index)
