"""An estimate of the energy that the GPUs used, from their idle power and how hard they worked."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from simulator.clock import SECOND
from simulator.hardware import engines
from simulator.hardware.speculation import rounds_work_s, tokens_a_round
from simulator.request import Floats, Requests
from simulator.results.records import ServerLog


def estimate_energy(
    servers: Sequence[ServerLog], span_s: float, on_time: int, loads: Sequence[float]
) -> dict[str, Any] | None:
    """Each GPU draws its busy power while it holds a batch, and its idle power for the rest of `span_s`.

    None if a GPU's power is not known.
    """
    joules = 0.0
    for server, load in zip(servers, loads, strict=True):
        idle_w, busy_w, limit_w = server.machine.idle_w, server.machine.busy_w, server.machine.power_limit_w
        if idle_w is None or busy_w is None:
            return None
        if limit_w:
            shares = engines.fitted()["power"]
            busy_w = max(limit_w * (shares["reading"] * (1 - load) + shares["working"] * load), idle_w)
        busy_s = server.busy / SECOND
        joules += busy_w * busy_s + idle_w * max(span_s - busy_s, 0)
    follows = any(server.machine.power_limit_w for server in servers)
    return {
        "joules": joules,
        "joules_per_on_time_request": joules / on_time if on_time else None,
        "basis": f"an estimate from the GPU's {'power limit and load' if follows else 'idle and busy power'}",
        "mean_w": joules / span_s if span_s else None,
    }


def server_loads(requests: Requests, records: dict[str, Floats], servers: Sequence[ServerLog]) -> list[float]:
    """For each server, the share of its busy time that went on sequences' own work, and not on reading weights."""
    loads = []
    for number, server in enumerate(servers):
        rows = np.flatnonzero((records["server"] == number) & (records["generated_tokens"] > 0))
        machine, depth = server.machine, server.settings.draft_tokens
        prompt = np.fmax(requests.input_tokens[rows], records["pad_tokens"][rows])
        known = np.minimum(requests.cached_tokens[rows], prompt - 1) * server.streams
        later, drafted = records["generated_tokens"][rows] - 1, records["drafted"][rows] > 0
        target = machine.target.cost
        work_s = target.prefill_s(prompt - known, known).sum() + target.run_s(later[~drafted], prompt[~drafted]).sum()
        if machine.draft:
            draft, made = machine.draft.cost, tokens_a_round(requests.acceptance[rows][drafted], depth)
            rounds, prompt, known = later[drafted] / made, prompt[drafted], known[drafted]
            work_s += rounds_work_s(target, draft, depth, rounds, prompt, made).sum()
            work_s += draft.prefill_s(prompt - known, known).sum()
        loads.append(min(float(work_s) * SECOND / server.busy, 1.0) if server.busy else 0.0)
    return loads
