"""Reading long traces: a million rows of Azure's format, a window of Azure's week, and a gateway's log."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.harness import Figure, call_units, command, unit_s
from simulator.scenario.workload import TraceSettings
from simulator.workload.trace import read_trace

_WEEK_ROWS = 27_000_000
_RATE_PER_S = 45
_LOG_ROWS = 200_000
_CALLS = 20_000


def write_azure(path: Path, rows: int, zone: str = "") -> int:
    """Writes Poisson arrivals in Azure's format. Returns how many are in the second hour."""
    rng, clock, in_window = np.random.default_rng(0), 0, 0
    lengths = [f"{zone},{a},{b}\n" for a, b in rng.integers(1, [4000, 500], (100_000, 2)).tolist()]
    with path.open("w") as file:
        file.write("TIMESTAMP,ContextTokens,GeneratedTokens\n")
        for _ in range(rows // len(lengths)):
            gaps = rng.exponential(1e6 / _RATE_PER_S, len(lengths)).astype(np.int64)
            times = clock + np.cumsum(gaps) - gaps
            clock += int(gaps.sum())
            in_window += int(((times >= 3600e6) & (times < 7200e6)).sum())
            stamps = np.datetime_as_string(np.datetime64("2024-05-12", "us") + times).tolist()
            file.write("".join(map(str.__add__, stamps, lengths)).replace("T", " "))
    return in_window


def write_litellm(path: Path, rows: int) -> None:
    """Writes spend logs as JSON Lines, with prompts of 2 kB and their answers."""
    rng = np.random.default_rng(0)
    starts = np.datetime64("2026-01-05", "ms") + np.cumsum(rng.integers(0, 50, rows))
    stamps = (np.datetime_as_string(starts + later, timezone="UTC").tolist() for later in (0, 80, 2500))
    lengths = rng.integers(1, [4000, 500], (rows, 2)).tolist()
    with path.open("w") as file:
        for row, (start, first, end, (prompt, completion)) in enumerate(zip(*stamps, lengths, strict=True)):
            usage = {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}
            record = usage | {
                "request_id": f"chatcmpl-{row:032x}", "call_type": "acompletion", "api_key": "0" * 64, "spend": 0.001,
                "startTime": start, "completionStartTime": first, "endTime": end, "request_duration_ms": 2500,
                "model": "llama", "model_group": "chat", "api_base": "", "user": "owner", "end_user": f"u{row % 500}",
                "team_id": "team", "cache_hit": "False", "request_tags": [], "status": "success",
                "metadata": {
                    "user_api_key_alias": "app", "user_api_key_team_id": "team", "applied_guardrails": [],
                    "usage_object": usage | {"prompt_tokens_details": {"cached_tokens": 0}},
                },
                "messages": [{"role": "user", "content": f'Résumé {row:06}: "one" more line.\n' * 64}],
                "response": {"choices": [{"message": {"role": "assistant", "content": "An answer. " * 20}}]},
            }  # fmt: skip
            file.write(json.dumps(record) + "\n")


def write_spans(path: Path, calls: int) -> None:
    """Writes OTLP as the collector does, a hundred calls to a line. Each has three spans, one within another."""
    with path.open("w") as file:
        for first in range(0, calls, 100):
            spans = [
                {
                    "traceId": f"{call:032x}", "spanId": f"{depth + 1:016x}", "parentSpanId": f"{depth:016x}",
                    "name": "chat", "startTimeUnixNano": str(1_800_000_000 * 10**9 + call * 20_000_123 + depth),
                    "endTimeUnixNano": str(1_800_000_002 * 10**9 + call * 20_000_123 - depth),
                    "attributes": [
                        {"key": f"gen_ai.usage.{name}_tokens", "value": {"intValue": "90"}}
                        for name in ("input", "output")
                    ],
                }
                for call in range(first, first + 100)
                for depth in range(3)
            ]  # fmt: skip
            file.write(json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}) + "\n")


def _pandas_import_s() -> float:
    code = "import numpy, time; start = time.process_time(); import pandas; print(time.process_time() - start)"
    return min(float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(3))


def measure() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        write_azure(path := Path(folder, "short.csv"), 100_000)
        settings = TraceSettings(path=str(path))
        yield Figure("Reading 100,000 rows of Azure's format", call_units(lambda: read_trace(settings)), "units")
        yield Figure("Importing pandas, which reading does without", _pandas_import_s() / unit_s(), "units")

        write_litellm(path := Path(folder, "litellm.jsonl"), _LOG_ROWS)
        usage = command("trace", "info", path, "--json")
        assert json.loads(usage.output)["measured"]["ttft_s"]["requests"] > 0.99 * _LOG_ROWS
        yield Figure("trace info, 200,000 rows of LiteLLM with their prompts", usage.units, "units", 10)
        yield Figure("trace info, 200,000 rows of LiteLLM with their prompts", usage.megabytes, "MB", 500)
        path.unlink()

        write_spans(path := Path(folder, "spans.jsonl"), _CALLS)
        usage = command("trace", "info", path, "--json")
        assert json.loads(usage.output)["requests"] == _CALLS
        yield Figure("trace info, 20,000 calls in 60,000 nested spans", usage.units, "units")
        yield Figure("trace info, 20,000 calls in 60,000 nested spans", usage.megabytes, "MB")

        path = Path(folder, "azure.csv")
        for year, zone in ((2023, ""), (2024, "+00:00")):
            write_azure(path, 1_000_000, zone)
            usage = command("trace", "info", path, "--json", repeats=3)
            assert json.loads(usage.output)["requests"] == 1_000_000
            yield Figure(f"trace info, a million rows as Azure wrote them in {year}", usage.units, "units", 5)
        yield Figure("trace info, a million rows", usage.megabytes, "MB")

        in_window = write_azure(path, _WEEK_ROWS, "+00:00")
        usage = command("trace", "info", path, "--json", "--set", "start_s=3600", "--set", "duration_s=3600")
        assert json.loads(usage.output)["requests"] == in_window
        yield Figure("trace info, an hour out of 27 million rows", usage.megabytes, "MB", 150)
        yield Figure("trace info, an hour out of 27 million rows", usage.units, "units")
        usage = command("trace", "info", path, "--json")
        assert json.loads(usage.output)["requests"] == _WEEK_ROWS
        yield Figure("trace info, all 27 million rows", usage.megabytes, "MB", 1500)
