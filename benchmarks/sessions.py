"""The cost of a conversation follows its turns, and not their square."""

import time
from collections.abc import Iterator

import simulator
from benchmarks.harness import Figure


def _run_s(turns: int) -> float:
    keys = {
        "workload.arrivals": {"rate_per_s": 1, "duration_s": 10},
        "workload.classes": [{"turns": turns, "input_tokens": 50, "output_tokens": 50}],
        "server": {"gpu": "h200", "prefix_cache": True},
    }
    scenario, times = simulator.load("measured", keys), []
    for _ in range(3):
        start = time.process_time()
        simulator.run(scenario)
        times.append(time.process_time() - start)
    return min(times)


def measure() -> Iterator[Figure]:
    yield Figure("sessions of 500 turns with a prefix cache, against 50", _run_s(500) / _run_s(50), "times", 15)
