"""`plan` against an exhaustive search on small cases, and its time on a fleet."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

import simulator
from benchmarks.harness import Figure, command, shared

PRICES = {"l4": 0.6, "l40s": 1.5, "a100-80gb": 2.2, "h100-80gb": 4.0}
_SEEDS, _OTHER_SEEDS = range(100, 103), range(200, 208)
_BASE = {"policy": "fcfs-ad", "radio.model": "none", "server": {"model": "qwen3-8b", "on_deadline": "finish"}}


def _kind(name: str, prompt: int, answer: int, **keys: Any) -> dict[str, Any]:
    lengths = {"input_tokens": prompt, "output_tokens": answer}
    return {"name": name, **{key: {"dist": "lognormal", "mean": n, "cv": 0.4} for key, n in lengths.items()}, **keys}


def _load(rate_per_s: float, *classes: dict[str, Any]) -> dict[str, Any]:
    """It rises to that rate and falls again."""
    curve = [[0, rate_per_s / 2], [15, rate_per_s], [30, rate_per_s / 2]]
    return {"workload.arrivals": {"rate_per_s": curve, "duration_s": 30}, "workload.classes": list(classes)}


_TWO_SITES = {
    "network.servers": [{"name": "near"}, {"name": "far", "delay_s": 0.02}],
    "network.routing": "least-loaded",
}
# Each with its target.
CASES: dict[str, tuple[float, dict[str, Any]]] = {
    "long prompts": (0.95, _load(10, _kind("rag", 2000, 30, ttft_limit_s=2, tpot_limit_s=0.2))),
    "a quick pace": (0.95, _load(6, _kind("agent", 200, 60, ttft_limit_s=1, tpot_limit_s=0.018))),
    "loose deadlines": (0.9, _load(12, _kind("batch", 300, 50, deadline_s=9))),
    "a large model": (0.9, _load(4, _kind("code", 1000, 40, deadline_s=4)) | {"server.model": "qwen3-32b"}),
    "two sites": (
        0.95,
        _load(12, _kind("voice", 300, 25, ttft_limit_s=0.6, weight=2), _kind("rag", 1500, 30, deadline_s=5))
        | _TWO_SITES,
    ),
}


def scenario(changes: dict[str, Any]) -> simulator.Scenario:
    return simulator.load(simulator.load(simulator.Scenario(), _BASE), changes)


def worst_share(case: simulator.Scenario, change: dict[str, Any], seeds: range) -> float:
    summaries = [simulator.run(simulator.load(case, change | {"seed": seed})).summary["by_class"] for seed in seeds]
    return float(min(np.mean([each[name]["on_time_share"] for each in summaries]) for name in summaries[0]))


def exhaustive(case: simulator.Scenario, target: float, prices: dict[str, float]) -> tuple[float, int]:
    """The least cost that meets the target, and the runs that trying every fleet takes.

    It has up to two cards a server and six replicas, with no draft or with each of two. It tries them cheapest first.
    """
    prefixes = [f"network.servers.{site.name}" for site in case.network.servers] or ["server"]
    stocks = list(product(prices, (1, 2), range(1, 6 // len(prefixes) + 1)))
    fleets = [each for each in product([None, *stocks], repeat=len(prefixes)) if any(each)]
    drafts = [{}, {"policy": "fcfs-sd"}, {"policy": "fcfs-sd", "server.draft": "ngram"}]
    costs = {each: sum(prices[gpu] * gpus * count for gpu, gpus, count in filter(None, each)) for each in fleets}
    for fleet, draft in product(sorted(fleets, key=costs.__getitem__), drafts):
        change = {
            f"{prefix}.{key}": value
            for prefix, stock in zip(prefixes, fleet, strict=True)
            for key, value in zip(("gpu", "gpus", "replicas"), stock or ("h100-80gb", 1, 0), strict=True)
        }
        try:
            hopeless = worst_share(case, change | draft, _SEEDS[:1]) < 1 - len(_SEEDS) * (1 - target)
        except simulator.InputError:  # it does not fit
            continue
        if not hopeless and worst_share(case, change | draft, _SEEDS) >= target:
            return costs[fleet], len(fleets) * len(drafts) * len(_SEEDS)
    raise AssertionError("no fleet meets the target")


def measure() -> Iterator[Figure]:
    for name, (target, changes) in CASES.items():
        found = simulator.plan(case := scenario(changes), target, prices=PRICES, jobs=1)
        least, runs = exhaustive(case, target, PRICES)
        yield Figure(
            f"{name}: {found.best['fleet']}, over the least cost", found.best["cost_per_hour"] / least, "x", 1.05
        )
        yield Figure(f"  its {found.summary['runs']} runs, of {runs:,}", 100 * found.summary["runs"] / runs, "%", 25)
        missed = 100 * (1 - worst_share(case, found.best["set"], _OTHER_SEEDS))
        yield Figure("  its worst class misses on other seeds", missed, "%", round(100 * (1 - target), 6))
    prices = [word for card, price in PRICES.items() for word in ("--price", f"{card}={price}")]
    usage = command("plan", shared("scenarios/fleet.toml"), "--on-time", 0.99, *prices, "--jobs", 1)
    yield Figure("plan fleet.toml with four cards", usage.units, "units", 150)
