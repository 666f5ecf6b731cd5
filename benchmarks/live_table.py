"""Prints the tables of docs/live.md: python -m benchmarks.live_table [TABLE]... [--cache FILE]

It is a few thousand short runs, so `make bench` leaves it out.
"""

import argparse
from functools import partial
from itertools import product
from math import log
from pathlib import Path

import numpy as np

from benchmarks.harness import shared
from benchmarks.queues import LIVE, PLAIN, SEEDS, STEP, Runs, capacity, climb, label, settings_of, with_interval

REQUESTS = 800  # in a run, on average
CARDS = ("rtx-4090", "l40s", "a100-80gb")
HIGHEST_RATES = dict(zip(CARDS, (6, 6, 12), strict=True))
ADMISSIONS, SCHEDULERS = ("after-upload", "before-upload"), ("equal", "proportional-fair", "deadline", "policy")
RIVALS = ("live", "edf-sd", "fcfs-ad", "balance", "balance-plus")
LOADS = (0.1, 0.5, 1, 1.5, 3)  # times the queue's capacity


def lognormal(mean, cv):
    return {"dist": "lognormal", "mean": mean, "cv": cv}


def uniform(low, high):
    return {"dist": "uniform", "low": low, "high": high}


def kind(name, prompt, output, acceptance=(0.5, 0.85), **limits):
    return {"name": name, "input_tokens": prompt, "output_tokens": output, "acceptance": uniform(*acceptance)} | limits


def turns(count, think_s, prefix):
    return {"turns": count, "think_s": {"dist": "exponential", "mean": think_s}, "shared_prefix_tokens": prefix}


def paced(deadline_s, token_s):
    return {"deadline_s": deadline_s, "deadline_per_token_s": token_s}


def streamed(ttft_s, tpot_s):
    return {"ttft_limit_s": ttft_s, "tpot_limit_s": tpot_s}


KINDS = {
    "Fixed deadlines": [
        kind("lookup", lognormal(600, 0.8), uniform(10, 80), deadline_s=3.5),
        kind("summary", lognormal(1800, 0.6), lognormal(150, 0.5), deadline_s=12),
    ],
    "By the token": [kind("chat", lognormal(1150, 1), lognormal(210, 0.8), **paced(1, 0.05))],
    "Streaming": [
        kind("voice", lognormal(500, 0.7), lognormal(80, 0.6), **streamed(0.6, 0.05), itl_limit_s=0.15),
        kind("chat", lognormal(1400, 0.8), lognormal(200, 0.8), **streamed(3, 0.08)),
    ],
    "Sessions": [kind("session", uniform(100, 700), lognormal(120, 0.6), **streamed(1, 0.05), **turns(4, 4, 1000))],
}

LLAMA, QWEN = ("llama-3.1-8b", "llama-3.2-1b"), ("qwen3-8b", "qwen3-0.6b")
# These had no say in `live`'s rules or constants. Keep them so.
OTHERS = {
    "Code completion": ("h100-80gb", [kind("c", lognormal(2500, 0.8), lognormal(60, 1), (0.8, 0.95), deadline_s=2)]),
    "Long answers": ("rtx-4090", [kind("w", lognormal(200, 0.7), lognormal(500, 0.6), **paced(2, 0.03))]),
    "Long prompts": (
        "a100-80gb",
        [kind("r", lognormal(4000, 0.4), lognormal(150, 0.6), (0.3, 0.6), **streamed(2, 0.06))],
    ),
    "Mixed limits, on Qwen3-8B": (
        "l40s",
        [
            kind("a", uniform(50, 400), uniform(10, 60), deadline_s=2),
            kind("b", lognormal(1500, 0.7), lognormal(300, 0.6), **streamed(4, 0.1)),
        ],
        QWEN,
    ),
    "Short requests": (
        "rtx-4090",
        [kind("s", uniform(20, 300), uniform(5, 100), (0.3, 0.9), deadline_s=uniform(2.5, 5))],
    ),
    "Agents": ("h100-80gb", [kind("g", uniform(200, 1500), lognormal(80, 0.8), **paced(1, 0.02), **turns(6, 1, 3000))]),
    "A limit on gaps": (
        "a100-80gb",
        [kind("v", lognormal(800, 0.8), lognormal(150, 0.6), ttft_limit_s=1, itl_limit_s=0.1)],
    ),
    "Slow sessions": (
        "l40s",
        [kind("s", lognormal(300, 0.8), lognormal(200, 0.6), **paced(1.5, 0.04), **turns(3, 8, 500))],
    ),
}


class Workload:
    def __init__(self, runs, gpu, classes, models=LLAMA):
        self._runs, self._turns = runs, classes[0].get("turns", 1)
        self._settings = {"server.gpu": gpu, "server.model": models[0], "server.draft": models[1]}
        self._settings |= {"workload.classes": classes, "radio": {"model": "none"}}

    def on_time(self, policy, rate, seeds=SEEDS):
        arrivals = {"rate_per_s": round(rate / self._turns, 4), "duration_s": round(REQUESTS / rate, 2)}
        return self._runs.on_time("gateway", self._settings | {"workload.arrivals": arrivals} | policy, seeds)

    def capacity(self, policy, near, seeds=SEEDS):
        return capacity(lambda rate: self.on_time(policy, rate, seeds).mean(), near)

    def best_at(self, rate, starts, seeds):
        return climb(lambda queue: self.on_time(settings_of(queue), rate, seeds).mean(), starts)

    def best_queue(self):
        """The queue with the highest capacity, and that. It is tuned just above its capacity, on two of the seeds."""
        queue, rate = PLAIN | {"budget": 512}, 4
        for _ in range(2):
            rate = self.capacity(settings_of(queue), rate, SEEDS[:2]) or 1
            queue = self.best_at(STEP ** (int(log(rate, STEP)) + 1), [queue, queue | {"depth": 0}], SEEDS[:2])
        return queue, self.capacity(settings_of(queue), rate)


def workloads(runs):
    for name, classes in KINDS.items():
        for gpu in CARDS:
            yield f"{name} | `{gpu}`", Workload(runs, gpu, classes)


def other_workloads(runs):
    for name, (gpu, *rest) in OTHERS.items():
        yield f"{name} | `{gpu}`", Workload(runs, gpu, *rest)


def capped(queue):
    """Starts for a climb under overload."""
    caps = [{"seats": seats, "places": 1} for seats in (16, 32, 64)]
    return [queue, *(queue | cap for cap in caps), queue | caps[1] | {"depth": 0}]


def print_capacities(runs, live, listed=workloads):
    ratios = []
    for name, workload in listed(runs):
        queue, rate = workload.best_queue()
        ratios.append((ours := workload.capacity(live, rate) if live else rate) / rate)
        print(f"| {name} | {ours:.1f} | {rate:.1f} | {ratios[-1]:.2f} | {label(queue)} |", flush=True)
    print(f"Mean ratio {np.mean(ratios):.2f}, least {min(ratios):.2f}")


def print_loads(runs, live):
    """Points on time that `live` is ahead. Above the queue's capacity, it is tuned again for each load."""
    for name, workload in workloads(runs):
        (queue, most), leads = workload.best_queue(), []
        for load in LOADS:
            rate = STEP ** round(log(load * most, STEP)) if 0.1 < load < 3 else load * most
            if load > 1:
                queue = workload.best_at(rate, capped(queue), SEEDS[:1])
            theirs = workload.on_time(settings_of(queue), rate)
            leads.append(with_interval((workload.on_time(live, rate) if live else theirs) - theirs, "+"))
        print(f"| {name} |", " | ".join(leads), "|", flush=True)


def print_overload(runs, live):
    for name in ("azure-replay", "streaming"):
        for gpu, rate in HIGHEST_RATES.items():
            path = shared(f"scenarios/{name}.toml")
            cell = {"server.gpu": gpu, "workload.trace.rate_per_s": rate, "workload.trace.max_requests": 2500}
            short = cell | {"radio.model": "none", "workload.trace.max_requests": 1200}
            starts = capped(PLAIN | {"depth": 1, "budget": 512})[1:]
            queue = climb(lambda each: runs.on_time(path, short | settings_of(each), [1])[0], starts)  # noqa: B023
            theirs = runs.on_time(path, cell | settings_of(queue))
            ours = runs.on_time(path, cell | live) if live else theirs
            figures = with_interval(ours), with_interval(theirs), f"{ours.mean() / theirs.mean():.2f}", label(queue)
            print(f"| {name} | `{gpu}` | {rate} |", " | ".join(figures), "|", flush=True)


def print_radio(runs, live):
    """Under the scenario's own ordinary cell, `live` without and with admission before the upload; then all pairs."""
    for source in (shared("scenarios/photos.toml"), "stadium"):

        def share(policy, admission, scheduler, seeds=SEEDS, source=source):
            settings = {"policy": policy, "server.admission": admission, "radio.scheduler": scheduler}
            return runs.on_time(source, settings, seeds)

        after, before = (share("live", admission, "equal") for admission in ADMISSIONS)
        joint = share("live", "before-upload", "policy")
        print(f"| {Path(source).stem} |", " | ".join(map(with_interval, (after, before, joint))), "|", flush=True)
        pairs = [each for each in product(RIVALS, ADMISSIONS, SCHEDULERS) if each != ("live", ADMISSIONS[1], "policy")]
        pairs = [each for each in pairs if each[0] == "live" or each[1] == ADMISSIONS[0]]  # only `live` holds uploads
        finalists = sorted(pairs, key=lambda each: share(*each, SEEDS[:1])[0])[-2:]
        best = max(finalists, key=lambda each: share(*each).mean())
        print(f"The best other, {best}: {with_interval(share(*best))}; lead {with_interval(joint - share(*best), '+')}")


def main():
    tables = {"capacity": print_capacities, "others": partial(print_capacities, listed=other_workloads)}
    tables |= {"loads": print_loads, "overload": print_overload, "radio": print_radio}
    parser = argparse.ArgumentParser()
    parser.add_argument("tables", nargs="*", help=f"{', '.join(tables)}; all by default")
    parser.add_argument("--cache", type=Path, help="a file of finished runs; delete it when the code changes")
    parser.add_argument("--queues-only", action="store_true", help="fill the cache with the queues' runs")
    arguments = parser.parse_args()
    runs = Runs(arguments.cache)
    for table in arguments.tables or tables:
        tables[table](runs, None if arguments.queues_only else LIVE)


if __name__ == "__main__":
    main()
