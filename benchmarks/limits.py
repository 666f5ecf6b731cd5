"""Input past a stated limit is refused within two seconds, under a 2 GB cap on memory."""

import gzip
import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Figure

_HEADER = "arrival_s,input_tokens,output_tokens"
_SETTINGS = (
    "workload.arrivals.rate_per_s=1e12",
    "workload.arrivals.duration_s=1e9",
    "workload.arrivals.duration_s=1e300",
    "workload.classes.chat.output_tokens=1e12",
    "workload.classes.chat.attachment_bytes=1e18",
    'events=[{kind="surge", start_s=0, factor=1e6}]',
    "radio.users=1e9",
    "network.server_count=1e6",
    "server.draft_tokens=1e6",
    "server.max_candidates=1e6",
    f"policy_options.compute_shares={[step / 5000 for step in range(1, 5000)]}",
    "policy_options.a=" + "[" * 9000 + "]" * 9000,
)
# Past a limit only together.
_COMBINED = (
    ("analysis.window_s=0.0001", "workload.arrivals={rate_per_s=2,duration_s=6000}"),
    ("workload.arrivals={rate_per_s=1000,duration_s=9000}", "workload.classes=[{turns=2}]"),
    ("workload.clients={count=4,duration_s=1e9}", "policy=fcfs-ad"),
)


def _zipped(start: str, piece: str, millions: int) -> bytes:
    return gzip.compress(start.encode()) + gzip.compress(piece.encode() * 10**6) * millions


def _named(column: str) -> bytes:
    return "".join([f"{_HEADER},{column}\n", *(f"0,1,1,u{row}\n" for row in range(1_000_001))]).encode()


def _files() -> Iterator[tuple[str, bytes]]:
    yield "large.toml", b"#" * 50_000_000
    yield "points.toml", b"workload.arrivals.rate_per_s = [" + b"[0, 1], " * 100_000 + b"]"
    yield "classes.toml", b"[[workload.classes]]\n" * 40_000
    yield "line.csv.gz", _zipped(f"{_HEADER}\n", "1", 3000)
    yield "rows.csv.gz", _zipped(f"{_HEADER}\n", "0.5,100,10\n", 100)
    yield "columns.csv", b"a," * 1_000_000
    yield "tokens.csv", f"{_HEADER}\n0,1,1e12\n".encode()
    yield "classes.csv", _named("class")
    yield "nested.jsonl", b'{"a":' * 1_000_000
    yield "document.json.gz", _zipped("[", '{"a":1},\n', 300)


def _refusal_s(*arguments: object) -> float:
    def cap() -> None:
        resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

    line = [sys.executable, "-m", "simulator", "run", *map(str, arguments)]
    before = sum(os.times()[2:4])
    answer = subprocess.run(line, capture_output=True, text=True, preexec_fn=cap, check=False)
    assert answer.returncode == 2, answer.stderr
    assert any(words in answer.stderr for words in ("limit", "at most", "equal to", "from ", "nested")), answer.stderr
    return sum(os.times()[2:4]) - before


def measure() -> Iterator[Figure]:
    slowest = max(_refusal_s("gateway", "--set", setting) for setting in _SETTINGS)
    yield Figure(f"refusing a key past its limit, the slowest of {len(_SETTINGS)}", slowest, "s", 2)
    slowest = max(_refusal_s("edge-cell", "--set", first, "--set", second) for first, second in _COMBINED)
    yield Figure(f"refusing keys that pass a limit together, the slowest of {len(_COMBINED)}", slowest, "s", 2)
    with tempfile.TemporaryDirectory() as folder:
        times = []
        for name, content in _files():
            (path := Path(folder, name)).write_bytes(content)
            times.append(_refusal_s(path) if path.suffix == ".toml" else _refusal_s("--trace", path))
        yield Figure(f"refusing a file past a limit, the slowest of {len(times)}", max(times), "s", 2)
        (path := Path(folder, "users.csv")).write_bytes(_named("user"))
        yield Figure("refusing a trace at its million-and-first user", _refusal_s("--trace", path), "s")
