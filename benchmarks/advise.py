"""Whether `advise` finds a constraint that was planted, and what it costs."""

from collections.abc import Iterator
from statistics import mean
from typing import Any

import simulator
from benchmarks.harness import Figure, command

_FRESH_SEEDS = range(1000, 1010)
_BASE = {
    "policy": "fcfs-ad",
    "radio.model": "none",
    "workload.arrivals": {"rate_per_s": 6, "duration_s": 40},
    "workload.classes": [{"name": "chat", "deadline_s": 3}],
}
_SURGE = {"kind": "surge", "start_s": 5, "duration_s": 8, "factor": 4}
# Each with the ends of the keys that lift it.
PLANTED: dict[str, tuple[dict[str, Any], tuple[str, ...]]] = {
    "bandwidth": (
        {"radio": {"access": "shared", "radius_m": 50}, "workload.classes.chat.attachment_bytes": 120_000},
        ("uplink.bandwidth_hz",),
    ),
    "KV": ({"server.kv_tokens": 1000}, ("kv_tokens",)),
    "compute": ({"server.gpu": "l4"}, ("gpu", "gpus", "replicas")),
    "epoch length": ({"policy": "balance", "server.epoch_s": 2, "workload.arrivals.rate_per_s": 3}, ("epoch_s",)),
    "hopeless requests": (
        {"server": {"max_sequences": 8, "on_deadline": "finish"}, "workload.arrivals.rate_per_s": 10},
        ("drop_hopeless",),
    ),
    "retries": (
        {
            "server": {"model": "llama-2-7b", "on_deadline": "finish"},
            "workload.arrivals.rate_per_s": 14,
            "workload.classes": [{"name": "chat", "deadline_s": 3, "timeout_s": 3, "retries": 2, "cancels": False}],
            "events": [_SURGE],
        },
        ("retries", "cancels"),
    ),
}
UNCURABLE = {"nothing wrong": {}, "a deadline of a millisecond": {"workload.classes.chat.deadline_s": 0.001}}


def planted(changes: dict[str, Any]) -> simulator.Scenario:
    return simulator.load(simulator.load(simulator.Scenario(), _BASE), changes)


def fresh_gain(scenario: simulator.Scenario, change: dict[str, Any]) -> float:
    def share(changes: dict[str, Any]) -> float:
        runs = (simulator.run(simulator.load(scenario, changes | {"seed": seed})) for seed in _FRESH_SEEDS)
        return mean(run.summary["tasks"]["on_time_share"] for run in runs)

    return share(change) - share({})


def measure() -> Iterator[Figure]:
    for name, (changes, keys) in PLANTED.items():
        scenario = planted(changes)
        remedies = simulator.advise(scenario, jobs=1).remedies
        lifting = [each for each in remedies if any(key.endswith(keys) for key in each["set"])]
        yield Figure(f"{name}: the remedy's rank", remedies.index(lifting[0]) + 1 if lifting else 99, "", 3)
        if lifting:
            gain, fresh = lifting[0]["gain"], fresh_gain(scenario, lifting[0]["set"])
            outside = max(gain["low"] - fresh, fresh - gain["high"], 0)
            yield Figure(
                f"  its {100 * fresh:.1f} points on fresh seeds miss its interval by", 100 * outside, "points", 2
            )
    for name, changes in UNCURABLE.items():
        yield Figure(f"{name}: remedies", len(simulator.advise(planted(changes), jobs=1).remedies), "", 0)
    yield Figure("advise rush-hour", command("advise", "rush-hour").units, "units", 70)
