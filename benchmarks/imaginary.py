"""Imaginary cards that the cost model cannot match exactly, and a plain server that runs on them.

They try `calibrate` on more kinds of card than there are public measurements of.
"""

import csv
import itertools
import math
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import mean

import numpy as np

import simulator

STEP_COLUMNS = "prefill_tokens", "prefill_context", "prefill_sequences", "decode_sequences", "decode_context", "seconds"
GRID = [
    (tokens, 0, int(tokens > 0), batch, context)
    for tokens in (0, 16, 32, 64, 128, 256, 512, 1024, 2048)
    for batch, context in [(0, 0), *itertools.product((1, 2, 4, 8, 16, 32, 64, 128), (256, 512, 1024, 2048, 4096))]
    if 0 < tokens + batch <= 2048
]
Row = tuple[float, int, int]  # a request's arrival, input tokens and output tokens


@dataclass(frozen=True)
class Card:
    """Llama-3.1-8B under a roofline with a rounded knee, whose matrices are multiplied in whole tiles."""

    bytes_per_s: float
    flops_per_s: float
    launch_s: float
    mixed: float  # what reading KV costs in a pass that prefills, against one that does not
    knee: float = 3  # the larger, the sharper
    sequence_s: float = 10e-6  # sampling a token

    def pass_s(self, chunks: Sequence[tuple[int, int]], contexts: Sequence[int]) -> float:
        """`chunks` holds each prompt's new tokens and the context before them; `contexts` each decoder's."""
        tokens = sum(new for new, _ in chunks) + len(contexts)
        read_s, compute_s = 15e9 / self.bytes_per_s, 14e9 * 64 * math.ceil(tokens / 64) / self.flops_per_s
        matrices_s = (read_s**self.knee + compute_s**self.knee) ** (1 / self.knee)
        pairs = sum(new * (before + new / 2) for new, before in chunks)
        kv_s = 131_072 * sum(contexts) / self.bytes_per_s * (self.mixed if chunks else 1)
        attention_s = 524_288 * pairs / (0.7 * self.flops_per_s) + kv_s
        return self.launch_s + matrices_s + attention_s + self.sequence_s * len(contexts)

    def profile(self, path: Path) -> Path:
        """Writes the passes of the grid, for `calibrate`."""
        rows = [(*row, self.pass_s([row[:2]] * row[2], [row[4]] * row[3])) for row in GRID]
        return _write(path, STEP_COLUMNS, rows)


CARDS = {
    "small": Card(0.25e12, 60e12, 1e-3, mixed=2.4),
    "soft knee": Card(1.6e12, 230e12, 2e-3, mixed=1.3, knee=2),
    "large": Card(1.5e12, 380e12, 1e-3, mixed=2),
    "fast": Card(2.8e12, 650e12, 1.5e-3, mixed=1),
    "sharp knee": Card(2.8e12, 900e12, 1.5e-3, mixed=3, knee=30, sequence_s=0),
}


def conversations(requests: int, rate_per_s: float, input_tokens: int = 850, output_tokens: int = 650) -> list[Row]:
    """Poisson arrivals, with lognormal lengths of these means."""
    rng = np.random.default_rng(0)

    def lengths(tokens: int, sigma: float) -> list[int]:
        return np.ceil(tokens * rng.lognormal(-(sigma**2) / 2, sigma, requests)).astype(int).tolist()

    arrivals = rng.exponential(1 / rate_per_s, requests).cumsum().tolist()
    return list(zip(arrivals, lengths(input_tokens, 0.7), lengths(output_tokens, 0.25), strict=True))


def latencies_s(card: Card, requests: Sequence[Row], places: int, budget: int = 2048) -> list[float]:
    """First come, first served, with chunked prefill and memory to spare."""
    waiting, computed, latencies, now = deque(range(len(requests))), {}, {}, 0.0
    while waiting or computed:
        if not computed:
            now = max(now, requests[waiting[0]][0])
        left, new = budget, {}
        for index in [*computed, *waiting]:
            if not left or (index not in computed and (len(computed) == places or requests[index][0] > now)):
                break
            if index not in computed:
                computed[waiting.popleft()] = 0
            new[index] = min(max(requests[index][1] - computed[index], 1), left)
            left -= new[index]
        chunks = [(new[index], computed[index]) for index in new if computed[index] < requests[index][1]]
        now += card.pass_s(chunks, [computed[index] for index in new if computed[index] >= requests[index][1]])
        for index, tokens in new.items():
            computed[index] += tokens
            arrival_s, input_tokens, output_tokens = requests[index]
            if computed[index] == input_tokens + output_tokens - 1:
                latencies[index] = now - arrival_s
                del computed[index]
    return [latencies[index] for index in range(len(requests))]


def latency_error(card: Card, steps: Path, requests: Sequence[Row], places: int) -> float:
    """The error in mean latency of a GPU file fitted to `steps`, against the plain server on the card itself."""
    gpu, trace = steps.with_suffix(".toml"), steps.with_name("trace.csv")
    simulator.calibrate(steps, "llama-3.1-8b", gpu, force=True)
    overrides = {
        "radio.model": "none",
        "workload.trace.path": _write(trace, ("arrival_s", "input_tokens", "output_tokens"), requests),
        "server": {"engine": "bare", "gpu": gpu, "kv_tokens": 10**7, "max_sequences": places},
    }
    summary = simulator.run(simulator.load(simulator.Scenario(), overrides), "fcfs-ad").summary
    return summary["latency_s"]["mean"] / mean(latencies_s(card, requests, places)) - 1


def _write(path: Path, columns: Sequence[str], rows: Iterable[Sequence[float]]) -> Path:
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([columns, *rows])
    return path
