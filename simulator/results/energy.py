"""An estimate of the energy that the GPUs used, from their idle power and how hard they worked."""

from collections.abc import Sequence
from typing import Any

from simulator.clock import SECOND
from simulator.hardware import engines
from simulator.results.records import ServerLog


def estimate_energy(servers: Sequence[ServerLog], span_s: float, on_time: int) -> dict[str, Any] | None:
    """Each GPU draws its busy power while it holds a batch, and its idle power for the rest of its life.

    None if a GPU's power is not known.
    """
    joules = 0.0
    for server in servers:
        idle_w, busy_w, limit_w = server.machine.idle_w, server.machine.busy_w, server.machine.power_limit_w
        if idle_w is None or busy_w is None:
            return None
        if limit_w:
            shares, load = engines.fitted()["power"], min(server.work / max(server.busy, 1), 1)
            busy_w = max(limit_w * (shares["reading"] * (1 - load) + shares["working"] * load), idle_w)
        busy_s = server.busy / SECOND
        joules += busy_w * busy_s + idle_w * max(server.life_s(span_s) - busy_s, 0)
    follows = any(server.machine.power_limit_w for server in servers)
    return {
        "joules": joules,
        "joules_per_on_time_request": joules / on_time if on_time else None,
        "basis": f"an estimate from the GPU's {'power limit and load' if follows else 'idle and busy power'}",
        "mean_w": joules / span_s if span_s else None,
    }
