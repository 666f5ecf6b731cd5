"""Figures by task, which is one turn through all its attempts, and on the work that the attempts took."""

from typing import Any

import numpy as np

from simulator.results.table import Table


def task_figures(table: Table, start: int, judged: bool) -> dict[str, Any]:
    """Of the tasks whose first attempt is in row `start` or later, judged from when that was sent."""
    answered, on_time = ~np.isnan(table["latency_s"]), table["miss_cause"] < 0
    if table["attempt"].any():
        key = table["session"] * (int(table["turn"].max()) + 1) + table["turn"]
        _, firsts, task = np.unique(key, return_index=True, return_inverse=True)
        counted = (first := firsts[task]) >= start
        count, attempts = int(np.count_nonzero(firsts >= start)), int(np.count_nonzero(counted))
        rows, in_time = np.flatnonzero(answered & counted), len(np.unique(task[on_time & counted]))
        waited_s = table["latency_s"][rows] + table["arrival_s"][rows] - table["arrival_s"][first[rows]]
    else:
        count = attempts = len(table) - start
        in_time = int(np.count_nonzero(on_time[start:]))
        waited_s = table["latency_s"][start:][answered[start:]]
    return {
        "count": count,
        "answered_share": len(waited_s) / count if count else None,
        "on_time_share": in_time / count if count and judged else None,
        "attempts_per_task": attempts / count if count else None,
        "mean_time_to_answer_s": float(waited_s.mean()) if len(waited_s) else None,
    }


def work_figures(table: Table, span_s: float) -> dict[str, Any]:
    """Of the attempts in `table`. A hit share is of the prompts that started."""
    gpu_s, missed = table["gpu_s"], table["miss_cause"] >= 0
    prompt_tokens = int(table["input_tokens"].sum(where=~np.isnan(table["batch"])))
    answered_tokens = int(table["output_tokens"].sum(where=~np.isnan(table["latency_s"])))
    return {
        "output_tokens_per_s": answered_tokens / span_s if span_s > 0 else 0.0,
        "wasted_share": float(gpu_s.sum(where=missed) / gpu_s.sum()) if gpu_s.any() else 0.0,
        "prefix_cache": {"hit_share": int(table["cached_tokens"].sum()) / prompt_tokens if prompt_tokens else 0.0},
    }
