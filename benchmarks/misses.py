"""Plants one cause at a time in scenarios with hardly any misses, and counts the misses that name another.

These scenarios are not those of the tests.
"""

from collections.abc import Iterator
from typing import Any

import simulator
from benchmarks.harness import Figure

_STATIC = "balance", "ad-only"
_EVERY = (*_STATIC, "live", "fcfs-ad", "edf-sd")
_FEWEST_MISSES = 20  # in a run whose own share is judged


def _arrivals(rate_per_s: float, requests: int = 250) -> dict[str, Any]:
    return {"workload.arrivals": {"rate_per_s": rate_per_s, "duration_s": requests / rate_per_s}}


def _lognormal(mean: float, cv: float) -> dict[str, Any]:
    return {"dist": "lognormal", "mean": mean, "cv": cv}


_SHORT = _arrivals(2) | {"workload.classes.assistant.deadline_s": {"dist": "uniform", "low": 4, "high": 6}}
_LONG = _arrivals(0.6) | {
    "workload.classes": [
        {"name": "assistant", "input_tokens": _lognormal(1100, 0.7), "output_tokens": _lognormal(200, 0.5)}
        | {"deadline_s": 8, "deadline_per_token_s": 0.03}
    ]
}
_FAILING = {"events": [{"kind": "outage", "start_s": 20, "duration_s": 40}]}
_HOPELESS = {"workload.classes.assistant.deadline_s": 0.01, "workload.classes.assistant.deadline_per_token_s": 0}
_GUESSING = {"prediction": {"output_cv": 3, "acceptance_cv": 1}}  # which causes few misses, so its runs are longer
# The policies that a cause can touch, and how it is planted among short requests and among long ones.
_PLANTS: dict[str, tuple[tuple[str, ...], dict[str, Any], dict[str, Any]]] = {
    "radio": (_EVERY, {"radio.uplink.bandwidth_hz": 500}, {"radio.uplink.bandwidth_hz": 1000}),
    "memory": (_EVERY, _arrivals(4) | {"server.kv_tokens": 450}, _arrivals(1.2) | {"server.kv_tokens": 4500}),
    "compute": (_EVERY, _arrivals(10) | {"server.slowdown": 2.5}, _arrivals(3) | {"server.slowdown": 2.5}),
    "infeasible": (_EVERY, _HOPELESS, _HOPELESS),
    "network": (_EVERY, {"network.servers": [{"delay_s": 2.3}]}, {"network.servers": [{"delay_s": 5}]}),
    "epoch": (_STATIC, {"server.epoch_s": 5}, {"server.epoch_s": 20}),
    "prediction": (_STATIC, _arrivals(2, 1500) | _GUESSING, _arrivals(0.6, 1500) | _GUESSING),
    "outage": (_EVERY, _FAILING, _FAILING),
}


def measure() -> Iterator[Figure]:
    near = {"radio.radius_m": 60}
    bases = simulator.load("edge-cell", _SHORT | near), simulator.load("gateway", _LONG | near)
    calm = [simulator.run(base, policy).summary["on_time_share"] for base in bases for policy in _EVERY]
    yield Figure("nothing planted: missed in the worst run", 100 * (1 - min(calm)), "%", 1)
    for cause, (policies, *plants) in _PLANTS.items():
        counts: dict[str, list[tuple[int, int]]] = {"static": [], "continuous": []}
        for base, plant in zip(bases, plants, strict=True):
            for policy in policies:
                found = simulator.run(simulator.load(base, plant), policy).summary["miss_causes"]
                counts["static" if policy in _STATIC else "continuous"].append((found[cause], sum(found.values())))
        for kind, runs in (item for item in counts.items() if item[1]):
            named, misses = map(sum, zip(*runs, strict=True))
            yield Figure(f"{cause}, {kind}: named otherwise, of {misses:,}", 100 * (1 - named / misses), "%", 20)
        shares = [named / misses for runs in counts.values() for named, misses in runs if misses >= _FEWEST_MISSES]
        yield Figure(f"{cause}: named otherwise in the worst run", 100 * (1 - min(shares)), "%", 20)
