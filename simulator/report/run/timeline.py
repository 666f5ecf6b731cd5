"""A run as a timeline in the Trace Event Format, which Perfetto opens.

Each server is a process. Slices on one track must nest, so each request takes the first track that is free.
"""

import heapq
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from simulator.report.events import event_name, events_of, span_s
from simulator.report.run.stages import stage_times_s
from simulator.results.result import Result
from simulator.results.table import Table

MAX_TIMELINE_REQUESTS = 50_000
# A request's total in each stage is laid out in the order in which stages usually come.
_ORDERS = {
    "static": ("queue", "uplink", "backhaul", "prefill", "decode", "preempted", "hold", "downlink"),
    "continuous": ("uplink", "backhaul", "queue", "prefill", "decode", "preempted", "hold", "downlink"),
}
_DETAILS = ["id", "class", "user", "input_tokens", "output_tokens", "deadline_s", "batch", "mode", "miss_cause"]
_LATER_DETAILS = ["session", "turn", "attempt", "cached_tokens", "longest_gap_s", "rounds", "reason", "replica"]
_Event = dict[str, Any]


def write_timeline(result: Result, path: Path) -> None:
    """Of the first `MAX_TIMELINE_REQUESTS` requests."""
    with path.open("w", encoding="utf-8") as file:
        file.write('{"displayTimeUnit": "ms", "traceEvents": [')
        for number, event in enumerate(_events(result)):
            file.write((",\n" if number else "\n") + json.dumps(event, separators=(",", ":")))
        file.write("\n]}\n")


def _events(result: Result) -> Iterator[_Event]:
    requests, epochs = result.requests.iloc[:MAX_TIMELINE_REQUESTS], result.epochs
    if len(requests) < len(result.requests):
        epochs = epochs[epochs["time_s"] <= (requests["arrival_s"] + requests["elapsed_s"]).max()]
    for process, (name, server) in enumerate(result.summary["servers"].items(), 1):
        yield {"ph": "M", "pid": process, "name": "process_name", "args": {"name": name}}
        own = epochs[epochs["server"] == name]
        for replica, rows in own.groupby("replica") if server.get("most_replicas", 1) > 1 else [(None, own)]:
            yield from _counters(rows, process, "server" if replica is None else f"replica {replica}")
        yield from _slices(requests[requests["server"] == name], process, _ORDERS[server["batching"]])
    if len(lost := requests[requests["server"].isna()]):
        process = len(result.summary["servers"]) + 1
        yield {"ph": "M", "pid": process, "name": "process_name", "args": {"name": "no server"}}
        yield from _slices(lost, process, _ORDERS["continuous"])
    yield from _incidents(result, len(result.summary["servers"]) + 2)


def _incidents(result: Result, process: int) -> Iterator[_Event]:
    """The scenario's events, each on a track of its own, since they may overlap."""
    last_s = (result.requests["arrival_s"] + result.requests["elapsed_s"]).max()
    events = [event for event in events_of(result.scenario) if event["start_s"] <= last_s]
    if events:
        yield {"ph": "M", "pid": process, "name": "process_name", "args": {"name": "events"}}
    for track, event in enumerate(events, process * MAX_TIMELINE_REQUESTS):
        start, end = (round(min(time_s, last_s) * 1e6) for time_s in span_s(event))
        yield {"ph": "M", "pid": process, "tid": track, "name": "thread_name", "args": {"name": event["kind"]}}
        yield {"ph": "X", "pid": process, "tid": track, "ts": start, "dur": end - start, "name": event_name(event)}


def _counters(epochs: pd.DataFrame, process: int, title: str) -> Iterator[_Event]:
    for name in epochs.filter(["waiting", "ad_share", "sd_share", "memory_bytes", "kv_bytes"]).columns:
        changes = epochs[epochs[name].diff() != 0]
        for time_s, value in zip(changes["time_s"].tolist(), changes[name].tolist(), strict=True):
            yield {"ph": "C", "pid": process, "ts": round(time_s * 1e6), "name": title, "args": {name: value}}


def _slices(requests: pd.DataFrame, process: int, order: tuple[str, ...]) -> Iterator[_Event]:
    stages = stage_times_s(Table.of(requests.select_dtypes(float)), order)
    times_s = np.column_stack([requests["arrival_s"], *stages.values()]).cumsum(axis=1)
    facts = requests.filter([*_DETAILS, *_LATER_DETAILS]).to_dict("records")
    rows = zip(np.rint(times_s * 1e6).astype(int).tolist(), facts, strict=True)
    busy: list[tuple[int, int]] = []  # when each track in use comes free
    free: list[int] = []
    for (times, details), outcome in zip(rows, requests["outcome"], strict=True):
        while busy and busy[0][0] < times[0]:
            heapq.heappush(free, heapq.heappop(busy)[1])
        if free:
            track = heapq.heappop(free)
        else:
            track = process * MAX_TIMELINE_REQUESTS + len(busy)  # a thread's id, so no other process may have it
            yield {"ph": "M", "pid": process, "tid": track, "name": "thread_name", "args": {"name": "requests"}}
        heapq.heappush(busy, (times[-1], track))
        place = {"ph": "X", "pid": process, "tid": track}
        known = {name: value for name, value in details.items() if not pd.isna(value)}
        title = f"{outcome}: {known['miss_cause']}" if "miss_cause" in known else outcome
        title += f" (retry {known['attempt']})" if known.get("attempt") else ""
        yield place | {"ts": times[0], "dur": times[-1] - times[0], "name": title, "args": known}
        for stage, start, end in zip(stages, times, times[1:], strict=False):
            if end > start:
                yield place | {"ts": start, "dur": end - start, "name": stage}
