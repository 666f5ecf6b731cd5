"""Tunes the constants of `live`, or takes each away: python -m benchmarks.tune_live tune STEPS | ablate

Both use parts of the Azure trace and seeds that the published tables do not, with no radio. `ablate` adds a crowd.
"""

import sys
from dataclasses import asdict, replace

import numpy as np

import simulator
from benchmarks.harness import shared
from benchmarks.live_table import CELLS, RATES, with_interval
from simulator.policies.live.policy import Live
from simulator.policies.live.tuning import Tuning

STARTS_S = (530, 800, 1050, 1450, 2130, 2550, 3050, 3250)  # the tables' 2,500 requests end at 528 s
SETTINGS = (("azure-replay", "history"), ("streaming", "history"), ("azure-replay", "truth"))
LOADED = [(gpu, rate) for gpu, rate in CELLS if rate > 1]  # at 1 a second nearly every policy serves everyone
STEP = 0.4  # of a constant's logarithm
SMALLER_STEPS = {"price": 0.3, "spread": 0.3, "headroom": 0.05}
ABSENT = {"caution": 0, "price": 1, "discount": 0, "patience": 0, "headroom": 1, "pace_price": 0, "spread": 0.02}


def trials(rng, requests):
    """A scenario for each loaded cell, in turn under each setting."""
    for number, (gpu, rate) in enumerate(LOADED, rng.integers(len(SETTINGS))):
        name, source = SETTINGS[number % len(SETTINGS)]
        trace = {"rate_per_s": rate, "max_requests": requests, "start_s": rng.choice(STARTS_S)}
        overrides = {f"workload.trace.{key}": value for key, value in trace.items()}
        overrides |= {"server.gpu": gpu, "seed": rng.integers(100, 10**6), "prediction.source": source}
        yield simulator.load(shared(f"scenarios/{name}.toml"), overrides | {"radio.model": "none"})


def under_a_limit_on_gaps(seed):
    """An overloaded RTX 4090, whose batch that limit keeps far smaller than its time and memory would."""
    lengths = {"input_tokens": (100, 1500), "output_tokens": (20, 200)}
    kind = {name: {"dist": "uniform", "low": low, "high": high} for name, (low, high) in lengths.items()}
    workload = {
        "workload.classes": [kind | {"ttft_limit_s": 2, "itl_limit_s": 0.05}],
        "workload.arrivals": {"rate_per_s": 10, "duration_s": 60},
    }
    server = {"server.gpu": "rtx-4090", "server.engine": "bare"}
    return simulator.load("gateway", workload | server | {"radio.model": "none", "seed": seed})


def on_time(scenario, constants):
    kind = type("live", (Live,), {"tuning": replace(Tuning(), **constants)})
    return 100 * simulator.run(scenario, kind()).summary["on_time_share"]


def tune(steps):
    """An evolution strategy: mirrored random changes to all the constants, and a move toward the better of each."""
    rng, start = np.random.default_rng(steps), asdict(Tuning())
    place, widths = np.log(list(start.values())), np.array([SMALLER_STEPS.get(key, STEP) for key in start])
    visited = []
    for step in range(steps):
        shares = []
        for scenario in trials(rng, 700):
            change = rng.choice([-1, 1], len(place)) * widths
            up, down = (
                on_time(scenario, dict(zip(start, np.exp(place + sign * change).tolist(), strict=True)))
                for sign in (1, -1)
            )
            place = place + 0.08 * np.clip(up - down, -4, 4) * change
            shares += [up, down]
        visited.append(place)
        settled = np.exp(np.mean(visited[len(visited) // 2 :], axis=0)).round(3).tolist()
        print(step, f"{np.mean(shares):.1f}%", dict(zip(start, settled, strict=True)), flush=True)


def ablate(names):
    rng = np.random.default_rng(0)
    scenarios = [scenario for _ in range(9) for scenario in trials(rng, 1500)]
    cards = np.array([gpu for gpu, _ in LOADED] * (len(scenarios) // len(LOADED)))
    scenarios += map(under_a_limit_on_gaps, range(100, 110))
    whole = np.array([on_time(scenario, {}) for scenario in scenarios])
    for name in names or ABSENT:
        lost = whole - [on_time(scenario, {name: ABSENT[name]}) for scenario in scenarios]
        lost, with_gaps = np.split(lost, [len(cards)])
        worst = max((lost[cards == card] for card in RATES), key=np.mean)
        figures = f"{getattr(Tuning(), name):g}", f"{ABSENT[name]:g}", *map(with_interval, (lost, worst, with_gaps))
        print(f"| `{name}` |", " | ".join(figures), "|", flush=True)


if __name__ == "__main__":
    tune(int(sys.argv[2])) if sys.argv[1] == "tune" else ablate(sys.argv[2:])
