"""Reads a log for `calibrate`, and refuses one that does not show all of one server's work."""

from collections.abc import Mapping
from pathlib import Path
from shlex import quote
from typing import Any

import numpy as np

from simulator.errors import InputError
from simulator.results.table import Table
from simulator.scenario.loading import load
from simulator.scenario.workload import TraceSettings
from simulator.workload.selection import listed
from simulator.workload.trace import Trace, read_trace

MAX_REQUESTS = 1200  # the fit simulates them about a hundred times
LIMITS = ("max_batch_tokens", "max_sequences", "kv_tokens")
_LEAST_REQUESTS = 20
_SERVER_KEYS = [f"server.{key}" for key in (*LIMITS, "prefix_cache")]
_CACHE_FLAGS = (
    "Log them: start vLLM with --enable-prompt-tokens-details, or SGLang with --enable-cache-report. If nothing was "
    "cached, add --set server.prefix_cache=false"
)


def read_log(path: Path, settings: Mapping[str, Any]) -> tuple[Table, dict[str, int], list[str]]:
    """The requests, the server's limits that `settings` give, and notes."""
    for key in settings:
        if not key.startswith("workload.trace.") and key not in _SERVER_KEYS:
            raise InputError(f"--set {key}: takes keys of workload.trace, and {', '.join(_SERVER_KEYS)}.")
    scenario = load("measured", {"workload.trace.path": path, "workload.trace.max_requests": MAX_REQUESTS, **settings})
    assert scenario.workload.trace
    if scenario.workload.trace.speed not in (None, 1) or scenario.workload.trace.rate_per_s:
        raise InputError("workload.trace: measured times hold only at the log's own pace. Remove speed or rate_per_s.")
    read = read_trace(scenario.workload.trace)
    given, notes = read.columns, list(read.notes)
    timed = np.count_nonzero(given.get("measured_latency_s", np.zeros(0)) > 0)
    if timed < _LEAST_REQUESTS or np.isnan(given.get("arrival_s", np.nan)).any():
        raise InputError(
            f"{path}: a fit needs arrival times and at least {_LEAST_REQUESTS} requests with a measured latency, and "
            f"it has {timed}. If a column holds them, give --set workload.trace.columns.measured_latency_s=NAME."
        )
    _check_one_server(read, scenario.workload.trace)
    if settings.get("server.prefix_cache") is not False:
        notes += _check_cache_hits(read, scenario.workload.trace.source)
    columns = {name: given[name] for name in ("input_tokens", "output_tokens", "measured_latency_s")}
    ttft_s = given.get("measured_ttft_s", np.full(len(given["arrival_s"]), np.nan))
    whole = (ttft_s > 0.99 * given["measured_latency_s"]) & (given["output_tokens"] > 1)  # not streamed, so not known
    columns |= {"arrival_s": given["arrival_s"], "measured_ttft_s": np.where(whole, np.nan, ttft_s)}
    columns["cached_tokens"] = np.nan_to_num(given.get("cached_tokens", 0 * given["arrival_s"]))
    if len(ttft_s) == MAX_REQUESTS:
        notes.append(f"Only the first {MAX_REQUESTS:,} requests are used. Choose others with workload.trace.start_s.")
    if np.isnan(columns["measured_ttft_s"]).all():
        notes.append("The log has no times to first token, so waiting and prefill are hard to tell from decoding.")
    limits = {key: getattr(scenario.server, key) for key in LIMITS if f"server.{key}" in settings}
    return Table(columns), limits, notes


def _check_one_server(trace: Trace, settings: TraceSettings) -> None:
    """Several servers fit well as one that is as many times faster. Values that `where` lists are meant to be one."""
    for group in ("replica", "model"):
        values = {value: None for scan in trace.scans for value in scan.selection.groups.get(group, ())}
        if len(values) > 1 and group not in (settings.where or {}):
            pick = quote(f"workload.trace.where.{group}={min(values):.200}")
            raise InputError(
                f"{settings.source}: has the requests of several {group}s ({listed(values)}), and a fit is of one "
                f"server. Pick one, as with --set {pick}"
            )
    if any(scan.selection.sampled for scan in trace.scans):
        raise InputError(f"{settings.source}: has only a sample of the requests, and a fit needs all. Save them all.")


def _check_cache_hits(trace: Trace, source: str) -> list[str]:
    """A hit that was not logged looks like a fast prefill, and the fit's own check cannot tell. Returns notes."""
    if not np.isnan(trace.columns.get("cached_tokens", np.nan)).all():
        return []
    risk = "no counts of cached tokens, so a hit in the server's prefix cache would be taken for a fast prefill"
    from_gateway = any(scan.layout.format.counted_by == "gateway" for scan in trace.scans)
    if from_gateway or np.any(trace.columns.get("history_tokens", 0)):
        raise InputError(f"{source}: is ambiguous. It has {risk}. {_CACHE_FLAGS}")
    return [f"The log has {risk}. {_CACHE_FLAGS}."] if trace.format == "custom" else []
