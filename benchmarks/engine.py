"""The continuous engine: the Azure hour, `live` on it, and how cost grows with the number of requests."""

import json
from tempfile import TemporaryDirectory

from benchmarks.harness import Figure, command, shared

# Requests a second, of the default class on the default GPU. At the second, nearly all of them wait at once.
LOADS = {"steady": 10, "overloaded": 1000}


def saved_run(*arguments, repeats=1):
    with TemporaryDirectory() as folder:
        return command("run", *arguments, "--out", folder, "--no-report", "--json", repeats=repeats)


def synthetic(count, rate, repeats=1):
    with TemporaryDirectory() as folder:
        with open(path := f"{folder}/scenario.toml", "w") as file:
            file.write('policy = "fcfs-ad"\nradio.model = "none"\n')
            file.write(f"workload.arrivals = {{ rate_per_s = {rate}, duration_s = {count / rate} }}\n")
        return saved_run(path, repeats=repeats)


def measure():
    for name, rate in LOADS.items():
        small, large = synthetic(100_000, rate, repeats=3), synthetic(1_000_000, rate)
        count = json.loads(large.output)["requests"]
        yield Figure(f"{count:,} requests, {name}", large.units, "units")
        yield Figure("  against 100,000", large.seconds / small.seconds, "times", 12)
        yield Figure("  memory", large.megabytes, "MB", 1000)
    hour = saved_run(shared("scenarios/speed.toml"), repeats=5)
    yield Figure("the Azure hour under fcfs-ad", hour.units, "units", 3)
    yield Figure("  memory", hour.megabytes, "MB", 250)
    trace = shared("data/traces/mooncake-conversation.jsonl")
    changes = (
        "server.gpu=h100-80gb",
        "server.prefix_cache=true",
        f"workload.trace.path={trace}",
        "workload.trace.speed=0.1",
    )
    cached = saved_run(shared("scenarios/speed.toml"), *(f"--set={change}" for change in changes), repeats=3)
    yield Figure("Mooncake's conversations, with the prefix cache", cached.units, "units", 3)
    yield Figure("  memory", cached.megabytes, "MB", 250)
    live = saved_run(shared("scenarios/azure-replay.toml"), "--policy", "live", repeats=5)
    yield Figure("the Azure hour under live, with fading", live.units, "units", 20)
