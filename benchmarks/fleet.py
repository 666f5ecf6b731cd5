"""What replicas, their controller and their routers cost, and what `autoscale` saves."""

import time
from collections.abc import Iterator
from typing import Any

import simulator
from benchmarks.harness import Figure, command, shared


def _run_s(source: Any, keys: dict[str, Any]) -> float:
    scenario, start = simulator.load(source, keys), time.process_time()
    simulator.run(scenario)
    return time.process_time() - start


def _many_servers_s(router: str, servers: int, prefix_tokens: int) -> float:
    keys = {
        "policy": "fcfs-ad",
        "workload.arrivals": {"rate_per_s": 4 * servers, "duration_s": 3},
        "workload.classes": [{"turns": 2, "shared_prefix_tokens": prefix_tokens}],
        "server": {"gpu": "h100-80gb"},
        "radio.model": "none",
        "network": {"server_count": servers, "routing": router},
    }
    return _run_s(simulator.Scenario(), keys)


def _scaled_day_s(times: int) -> float:
    """The bundled day, a tenth as long."""
    arrivals = simulator.load("day").workload.arrivals
    assert isinstance(arrivals.rate_per_s, list)
    curve = [[time_s / 10, rate * times] for time_s, rate in arrivals.rate_per_s]
    keys = {"workload.arrivals": {"rate_per_s": curve, "duration_s": arrivals.duration_s / 10}, "server.boot_s": 10}
    for name in ("north", "south", "core"):
        keys |= {f"network.servers.{name}.replicas": times, f"network.servers.{name}.max_replicas": 4 * times}
    return _run_s("day", keys)


def measure() -> Iterator[Figure]:
    _many_servers_s("cache-aware", 2, 0)  # imports
    for router, prefix_tokens in (("cache-aware", 0), ("cache-aware", 100), ("deadline-aware", 0)):
        ratio = _many_servers_s(router, 250, prefix_tokens) / _many_servers_s(router, 25, prefix_tokens)
        yield Figure(f"{router}{', one prefix' * bool(prefix_tokens)}: 250 servers, against 25", ratio, "times", 20)
    yield Figure("autoscale: ten times the replicas and load", _scaled_day_s(10) / _scaled_day_s(1), "times", 15)

    day = shared("scenarios/day.toml")
    yield Figure("four hours under autoscale", command("run", day, "--json").units, "units", 20)
    scaled = simulator.run(simulator.load(day)).summary
    fixed = simulator.run(simulator.load(day, {"control.controller": "none", "server.replicas": 3})).summary
    yield Figure("its misses", 100 * (1 - scaled["on_time_share"]), "%", 2)
    yield Figure(
        "its GPU-hours, of three cards'", 100 * scaled["cost"]["gpu_hours"] / fixed["cost"]["gpu_hours"], "%", 75
    )
