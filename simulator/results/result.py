"""What a run returns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from simulator.clock import SECOND
from simulator.request import Requests
from simulator.results.assumed import assumed
from simulator.results.backlog import backlog_figures
from simulator.results.bandwidth import bandwidth_warnings
from simulator.results.causes import find_causes
from simulator.results.cold_start import cold_waits
from simulator.results.columns import cell_names, epochs_table, requests_table, tokens_table
from simulator.results.cost import cost_figures, cost_notes
from simulator.results.drafting import round_columns
from simulator.results.energy import estimate_energy
from simulator.results.episodes import episodes_table
from simulator.results.hardware import hardware_notes, hardware_warnings, tokens_per_round, trust, widest_range
from simulator.results.limits import Limits, answer_times
from simulator.results.load import airtime_columns
from simulator.results.measured import measured_columns, measured_error, measured_warnings
from simulator.results.places import place_tables
from simulator.results.records import Ledger, ServerLog, by_name
from simulator.results.summary import figures, run_notes
from simulator.results.table import Table
from simulator.results.tasks import task_figures
from simulator.results.timeseries import outcome_series, timeseries_table, window_length_s
from simulator.results.wall_clock import WallClock
from simulator.scenario.schema import Scenario
from simulator.version import RESULTS_FORMAT

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False, eq=False)
class Result:
    """A run's summary and tables. Each is the content of the result file of the same name."""

    scenario: Scenario
    summary: dict[str, Any]
    tables: dict[str, Table]  # internal: the arrays behind the DataFrames
    network: dict[str, Any] | None = None

    def __repr__(self) -> str:
        return f"<Result of {self.scenario.policy}: {self.summary['outcomes']}>"

    @property
    def clock(self) -> WallClock | None:
        """Internal: the trace's own clock, if it has dates."""
        return WallClock.of(self.scenario, self.summary.get("clock_start"))

    @cached_property
    def requests(self) -> "pd.DataFrame":
        return self.tables["requests"].frame()

    @property
    def counted(self) -> "pd.DataFrame":
        """The requests that the summary counts: those that arrived after the warm-up."""
        return self.requests.iloc[self.summary["warmup_requests"] :]

    @cached_property
    def timeseries(self) -> "pd.DataFrame":
        return self.tables["timeseries"].frame()

    @cached_property
    def episodes(self) -> "pd.DataFrame":
        return self.tables["episodes"].frame()

    @cached_property
    def epochs(self) -> "pd.DataFrame":
        return self.tables["epochs"].frame()

    @cached_property
    def servers(self) -> "pd.DataFrame | None":
        return self.tables["servers"].frame() if "servers" in self.tables else None

    @cached_property
    def cells(self) -> "pd.DataFrame | None":
        return self.tables["cells"].frame() if "cells" in self.tables else None

    @cached_property
    def tokens(self) -> "pd.DataFrame | None":
        return self.tables["tokens"].frame() if "tokens" in self.tables else None


def build_result(
    scenario: Scenario,
    requests: Requests,
    ledger: Ledger,
    servers: Sequence[ServerLog],
    notes: Sequence[str] = (),
    network: dict[str, Any] | None = None,
    clock_start: str | None = None,
) -> Result:
    analysis, limits, records = scenario.analysis, Limits.of(scenario, requests), ledger.close(len(requests))
    if requests.session is not None:  # time alone and load are net of what a prefix cache saved
        requests = replace(requests, cached_tokens=np.maximum(requests.cached_tokens, records["cached_tokens"]))
    records |= round_columns(ledger.rounds, records["decode_s"])
    records |= cold_waits(ledger.cold_waits, records)
    records |= airtime_columns(ledger.airtimes, len(requests))
    records |= answer_times(requests, records)
    records |= find_causes(scenario, requests, records, servers)
    table = requests_table(requests, records, servers, cell_names(network))
    table.columns.update(measured_columns(requests, scenario))

    window_s = window_length_s(float(requests.arrival_s.max(initial=0)), analysis.window_s)
    timeseries = timeseries_table(table, servers, scenario.events, window_s)
    warm = int(np.searchsorted(requests.arrival_s, analysis.warmup_s))
    counted, judged = table.rows(slice(warm, None)), limits.bind(requests)
    series = outcome_series(counted, window_s) if warm else timeseries
    episodes = episodes_table(counted, analysis, scenario.events)
    if clock := WallClock.of(scenario, clock_start):
        clock.add_column(timeseries, "time", timeseries["time_s"])
        for edge in ("onset", "end"):
            clock.add_column(episodes, f"{edge}_time", episodes[f"{edge}_s"])
    end_s = float((requests.arrival_s + records["elapsed_s"]).max(initial=0))
    used = [server for server in servers if server.stopped > server.started] or servers  # with a replica
    on_time, (level, reason) = int(np.count_nonzero(records["missed"] < 0)), trust(requests, records, used)
    notes = [*notes, *hardware_notes(requests, records, servers), *cost_notes(servers)]
    warnings = hardware_warnings(servers) + bandwidth_warnings(servers)
    sent = table.counts("server")
    summary = {
        "version": RESULTS_FORMAT,
        "assumed": assumed(scenario, requests, used, bool(ledger.rounds)) | {"trust": f"{level}: {reason}"},
        **figures(counted, series, episodes, judged, analysis.warmup_s, bool(scenario.workload.clients)),
        "on_time_range": None,
        "pass_time_range": widest_range(server.machine for server in used),
        "tokens_per_round": tokens_per_round(records, servers, warm),
        "tasks": task_figures(table, warm, judged),
        "backlog": backlog_figures(table),
        "clock_start": clock_start,
        "window_s": window_s,
        "warmup_requests": warm,
        "gpu_estimated": any(server.machine.estimated for server in used),
        "trust": level,
        "energy": estimate_energy(servers, end_s, on_time),
        "cost": cost_figures(servers, end_s, int(requests.output_tokens[~np.isnan(records["latency_s"])].sum())),
        "measured_error": measured_error(counted),
        "servers": {
            name: _server_figures(replicas, end_s) | {"requests": sent[name]}
            for name, replicas in by_name(servers).items()
        },
        "warnings": warnings + measured_warnings(counted, scenario),
        "notes": [*requests.notes, *notes, *run_notes(scenario, requests, servers, len(counted))],
    }
    tables = {"requests": table, "timeseries": timeseries, "episodes": episodes, "epochs": epochs_table(servers)}
    tables |= place_tables(table, servers, scenario.events, window_s)
    if ledger.tokens is not None:
        tables["tokens"] = tokens_table(requests, ledger.tokens)
    return Result(scenario, summary, tables, network)


def _server_figures(replicas: list[ServerLog], end_s: float) -> dict[str, Any]:
    """Its times are sums over its replicas, and the rest is of the first."""
    server, machine = replicas[0], replicas[0].machine
    room_bytes = max(machine.weight_bytes(loaded) + machine.kv_room_bytes(loaded) for loaded in (False, True))
    return {
        "gpu": machine.gpu,
        "batching": "continuous" if server.streams else "static",
        "memory_bytes": round(room_bytes),
        "busy_s": sum(each.busy for each in replicas) / SECOND,
        "replica_s": sum(each.life_s(end_s) for each in replicas),
        "most_replicas": max((each.replica + 1 for each in replicas if each.stopped > each.started), default=0),
        "model": server.model,
        "gpus": machine.gpus,
        "engine": machine.engine,
        "max_batch_tokens": server.settings.max_batch_tokens,
        "max_sequences": server.settings.max_sequences,
    }
