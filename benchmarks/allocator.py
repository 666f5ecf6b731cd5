"""What the static allocators cost, and how far `balance-plus` is ahead over time."""

import json
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from pathlib import Path

import numpy as np

import simulator
from benchmarks.harness import Figure, call_units, command, shared, unit_s
from simulator.policies.api.problem import Plan, Problem
from simulator.policies.balance.allocator import Balance
from tests.policies.balance.problems import FAMILIES, drawn, drawn_set

_RIVALS = ("balance", "ad-only", "sd-only")
_EPOCHS = 200


def measure() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        ours = Path(folder, "drawn.jsonl")
        ours.write_text("\n".join(map(json.dumps, drawn_set())))
        yield from _snapshots("the drawn set", ours)
        yield from _backlog(Path(folder))
    sixteen = [drawn(family, 16, seed=0) for family in FAMILIES]
    yield Figure("exact, the slowest of 7 problems of 16 users", _slowest(sixteen, "exact"), "units")
    for name in ("edge-cell", "gateway"):
        yield from _lead(name, name, seeds=3)

    yield from _snapshots("the reference set", shared("reference/problems.jsonl"))
    azure = shared("scenarios/azure-replay.toml")
    yield Figure("the Azure hour under balance, whole process", command("run", azure, "--json").units, "units", 10)
    yield from _lead("the Azure hour", azure, seeds=1)


def _snapshots(name: str, path: Path) -> Iterator[Figure]:
    entries = map(json.loads, path.read_text().splitlines())
    largest = [data for entry in entries if len((data := entry.get("problem", entry))["users"]) == 70]
    for policy, whole, one in (("balance", 3, 0.2), ("balance-plus", None, None)):
        units = command("solve", path, "--policy", policy).units
        yield Figure(f"{policy}, {name}, whole process", units, "units", whole)
        yield Figure("its slowest problem of 70 users", _slowest(largest, policy), "units", one)


def _slowest(problems: list[dict[str, object]], policy: str) -> float:
    simulator.solve(problems[0], policy)  # so that no import is timed
    slowest = max(problems, key=lambda data: _solve_s(data, policy))
    return call_units(lambda: simulator.solve(slowest, policy))


def _solve_s(data: dict[str, object], policy: str) -> float:
    start = time.process_time()
    simulator.solve(data, policy)
    return time.process_time() - start


class _EnoughError(Exception):
    pass


class _Stalling:
    """Plans as `balance` does and admits nobody, so that the server asks about the same backlog at every epoch."""

    def __init__(self) -> None:
        self.times: list[tuple[float, float]] = []  # when each plan began and ended

    def plan(self, problem: Problem) -> Plan:
        start = time.process_time()
        Balance().plan(problem)
        self.times.append((start, time.process_time()))
        if len(self.times) > _EPOCHS:
            raise _EnoughError
        return Plan()


def _backlog(folder: Path) -> Iterator[Figure]:
    """Both backlogs have the same 64 earliest deadlines, and 64 is `max_candidates`."""
    lengths = np.random.default_rng(0).integers(1, (1000, 500), (10_000, 2))
    rows = [f"0,{inputs},{outputs},{30 + place / 10}" for place, (inputs, outputs) in enumerate(lengths)]

    def epoch_s(waiting: int) -> np.ndarray:
        """The median time of a whole epoch, and of the server's own part of it."""
        trace, policy = folder / f"{waiting}.csv", _Stalling()
        trace.write_text("\n".join(["arrival_s,input_tokens,output_tokens,deadline_s", *rows[:waiting]]))
        with suppress(_EnoughError):
            simulator.run(simulator.load("edge-cell", {"workload.trace.path": str(trace)}), policy=policy)
        starts, ends = np.array(policy.times).T
        return np.median([np.diff(starts), starts[1:] - ends[:-1]], axis=1)

    few, many = np.min([[epoch_s(64), epoch_s(10_000)] for _ in range(3)], axis=0).tolist()
    yield Figure("1,000 epochs with 10,000 waiting", 1000 * many[0] / unit_s(), "units")
    yield Figure("over their cost with 64 waiting", many[0] / few[0], "times", 1.25)
    yield Figure("the same, for the server's own part", many[1] / few[1], "times", 1.5)


def _lead(name: str, scenario: str | Path, seeds: int) -> Iterator[Figure]:
    for sharing in ("ideal", "time-slice"):
        on_time = dict.fromkeys(("balance-plus", *_RIVALS), 0.0)
        for policy, seed in product(on_time, range(1, seeds + 1)):
            result = simulator.run(
                simulator.load(scenario, {"policy": policy, "seed": seed, "server.sharing": sharing})
            )
            on_time[policy] += 100 * result.summary["on_time_share"] / seeds
        yield from (Figure(f"{name}, {sharing}: on time, {policy}", share, "%") for policy, share in on_time.items())
        behind = max(on_time[rival] for rival in _RIVALS) - on_time["balance-plus"]
        yield Figure("the best of the other three, less balance-plus", behind, "points", 0)
