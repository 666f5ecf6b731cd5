"""A run's headline figures."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from simulator.request import Floats, Requests
from simulator.results.backlog import sending_end_s
from simulator.results.breakdown import by_class, by_size, fairness, spread
from simulator.results.drafting import drafting_figures
from simulator.results.episodes import episode_figures
from simulator.results.records import ServerLog
from simulator.results.reliability import reliability_figures
from simulator.results.table import Table
from simulator.results.tasks import work_figures
from simulator.results.timeseries import share
from simulator.scenario.schema import Scenario


def figures(
    table: Table, series: Table, episodes: Table, judged: bool, start_s: float, closed_loop: bool
) -> dict[str, Any]:
    """Of the requests that count, which arrived from `start_s` on. They are `judged` if any has a deadline."""
    outcomes, judged = table.counts("outcome"), judged and len(table) > 0
    on_time, finished = table["miss_cause"] < 0, ~np.isnan(table["latency_s"])
    windows = share(series["on_time"], series["arrivals"])
    span_s = float((table["arrival_s"] + table["elapsed_s"]).max()) - start_s if len(table) else 0.0
    # Runs of the same arrivals take different times to drain, which must not set their goodputs apart.
    sending_s = max(sending_end_s(table) - start_s, 0)
    offered_s = max(sending_s, span_s - sending_s) if judged and not closed_loop else span_s
    return {
        "requests": len(table),
        "outcomes": outcomes,
        "on_time_share": outcomes["on_time"] / len(table) if judged else None,
        "worst_window_on_time_share": float(np.nanmin(windows)) if judged else None,
        "reliability": reliability_figures(table),
        "episodes": episode_figures(episodes),
        "goodput_per_s": outcomes["on_time"] / offered_s if offered_s > 0 else 0.0,
        **{name: spread(table[name][finished]) for name in ("ttft_s", "tpot_s", "latency_s")},
        "itl_s": spread(gaps_s := table["longest_gap_s"]) | {"max": _largest(gaps_s)},
        "slack_s": spread(table["deadline_s"] - table["latency_s"], (50, 10, 1)),
        "modes": table.counts("mode"),
        "miss_causes": table.counts("miss_cause"),
        "radio_causes": table.counts("radio_cause"),
        "fairness": fairness(table, on_time, judged),
        "by_class": by_class(table, on_time, judged, offered_s),
        "by_size": {name: by_size(table[name], on_time, judged) for name in ("input_tokens", "output_tokens")},
        "span_s": span_s,
        **work_figures(table, span_s),
        **drafting_figures(table),
    }


def _largest(values: Floats) -> float | None:
    return None if np.isnan(values).all() else float(np.nanmax(values))


def run_notes(scenario: Scenario, requests: Requests, servers: Sequence[ServerLog], counted: int) -> list[str]:
    notes = []
    if limited := sum(server.limited_epochs for server in servers):
        notes.append(
            f"At {limited:,} epochs more requests were waiting than server.max_candidates lets the policy see."
        )
    static = not all(server.streams for server in servers)
    if static and (cached := np.count_nonzero(requests.cached_tokens)):
        notes.append(f"Static batches ignore cached_tokens: the {cached:,} prompts that have some are prefilled whole.")
    if static and any(kind.limits_streaming for kind in scenario.workload.classes):
        notes.append(
            "In a static batch, ttft_limit_s bounds the whole latency, and tpot_limit_s and itl_limit_s are always met."
        )
    if any(server.settings.decision_delay_s and not server.decides for server in servers):
        notes.append(f"{scenario.policy} makes no decisions, so server.decision_delay_s has none to delay.")
    if any(server.band_unheeded for server in servers):
        notes.append(
            f"The cells did not follow {scenario.policy}'s band shares or weights. "
            'They do with radio.access = "shared" and radio.scheduler = "policy".'
        )
    if deviceless := sum(server.deviceless for server in servers):
        notes.append(
            f"{deviceless:,} requests ran under AD and not on a device: their class has no device, or they leave no "
            "room for drafts in the model's context or memory."
        )
    if len(requests) and not counted:
        notes.append("Every request arrived during the warm-up, so none is counted. Shorten analysis.warmup_s.")
    return notes
