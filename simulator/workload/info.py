"""What is in a trace: its format, totals, rate over time and lengths."""

import os
from collections.abc import Mapping, Sequence
from itertools import filterfalse, takewhile
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simulator.errors import InputError
from simulator.request import Floats
from simulator.scenario.files import locate_trace, missing_trace
from simulator.scenario.limits import MAX_TRACE_ROWS
from simulator.scenario.loading import load
from simulator.scenario.schema import Scenario
from simulator.workload.scan import Columns
from simulator.workload.trace import read_trace

_ROUND_LENGTHS_S = (0.01, 0.1, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200, 86400)
_MOST_WINDOWS = 16
_PERCENTILES = {"min": 0, "p50": 50, "p90": 90, "p99": 99, "max": 100}


def trace_info(
    path: str | os.PathLike[str] | Sequence[str | os.PathLike[str]], options: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """What `trace info --json` prints, for a file, a trace's name or a list. `options` are keys of `workload.trace`."""
    paths = [path] if isinstance(path, str | os.PathLike) else path
    found = [locate_trace(os.fspath(each), Path.cwd()) for each in paths]
    if missing := next(filterfalse(os.path.exists, found), None):
        raise InputError(missing_trace(missing))
    keys = {f"workload.trace.{key.removeprefix('workload.trace.')}": value for key, value in (options or {}).items()}
    settings = load(Scenario(), {"workload.trace.path": found} | keys).workload.trace
    assert settings
    trace = read_trace(settings, limit=MAX_TRACE_ROWS)
    columns = trace.columns
    return {
        "format": trace.format,
        "time_unit": trace.time_unit,
        "requests": len(columns["input_tokens"]),
        "skipped": trace.skipped,
        **_timing(columns.get("arrival_s"), columns.get("follows")),
        **{name: int(columns[name].sum(dtype=np.int64)) for name in ("input_tokens", "output_tokens")},
        **{name: int(np.nansum(columns.get(name, 0))) for name in ("cached_tokens", "attachment_bytes")},
        "lengths": {name: _spread(columns[f"{name}_tokens"]) for name in ("input", "output")},
        "sessions": _sessions(columns),
        "prefixes": _prefixes(columns),
        "measured": {
            name.removeprefix("measured_"): {"requests": int(known.sum()), "mean": float(values[known].mean())}
            for name, values in sorted(columns.items(), reverse=True)
            if name.startswith("measured_") and (known := ~np.isnan(values)).any()
        },
        "clock_start": trace.clock_start,
        "columns": {ours: theirs for scan in reversed(trace.scans) for ours, theirs in scan.read.items()},
        "unread_columns": list(dict.fromkeys(name for scan in trace.scans for name in scan.unread)),
        "notes": trace.notes,
    }


def _sessions(columns: Columns) -> dict[str, Any] | None:
    if "session" not in columns:
        return None
    turns, follows = np.bincount(columns["session"].astype(np.int64)), columns.get("follows", np.zeros(0)) == 1
    return {
        "count": len(turns),
        "most_turns": int(turns.max()),
        "following_turns": int(follows.sum()),
        "mean_think_s": float(columns["think_s"][follows].mean()) if follows.any() else None,
        "history_tokens": int(columns["history_tokens"].sum()),
    }


def _prefixes(columns: Columns) -> dict[str, Any] | None:
    """`repeated_share` is of the prompts' tokens: those in leading blocks whose ids an earlier prompt had."""
    if "hash_ids" not in columns:
        return None
    seen, repeated = set[int](), []
    for ids in columns["hash_ids"]:
        repeated.append(len(list(takewhile(seen.__contains__, ids))))
        seen.update(ids)
    tokens = np.minimum(repeated * columns["block_tokens"], columns["input_tokens"])
    return {
        "block_tokens": int(columns["block_tokens"].max()),
        "blocks": len(seen),
        "repeated_share": float(tokens.sum() / columns["input_tokens"].sum(dtype=np.int64)),
    }


def _timing(times: Floats | None, follows: Floats | None) -> dict[str, Any]:
    span_s = None if times is None else round(float(times[-1] - times[0]), 9)
    if times is None or not span_s:
        return {"span_s": span_s, "rate_per_s": None, "gap_cv": None, "window_s": None, "rates_per_s": []}
    gaps = np.diff(times if follows is None else times[follows == 0])
    mean_s = span_s / len(gaps)
    gaps -= mean_s
    days = ceil(span_s / _MOST_WINDOWS / 86400)
    window_s = next((length for length in _ROUND_LENGTHS_S if span_s <= length * _MOST_WINDOWS), days * 86400)
    # The last window takes in what is left over, since a sliver would show a wild rate.
    starts = np.arange(max(round(span_s / window_s), 1)) * window_s
    counts = np.diff(np.r_[np.searchsorted(times, times[0] + starts), len(times)])
    return {
        "span_s": span_s,
        "rate_per_s": (len(times) - 1) / span_s,
        "gap_cv": float(np.sqrt(gaps @ gaps / len(gaps))) / mean_s,
        "window_s": window_s,
        "rates_per_s": (counts / np.diff(np.r_[starts, span_s])).tolist(),
    }


def _spread(tokens: NDArray[Any]) -> dict[str, float]:
    figures = np.percentile(tokens, list(_PERCENTILES.values()), method="inverted_cdf").tolist()
    return {"mean": float(tokens.mean()), **dict(zip(_PERCENTILES, figures, strict=True))}


def describe_info(info: Mapping[str, Any]) -> str:
    """`trace_info` as plain text."""
    unit = info["time_unit"]
    times = (
        "none; a run takes the benchmark's load, or else the scenario's arrivals"
        if unit is None
        else "dates"
        if unit == "date"
        else f"read as {unit}"
    )
    facts = {
        "format": info["format"],
        "times": times,
        "second 0": info["clock_start"],
        "read": ", ".join(
            theirs if theirs == ours else f"{theirs} as {ours}" for ours, theirs in info["columns"].items()
        ),
        "not read": ", ".join(info["unread_columns"])[:200],
        "requests": f"{info['requests']:,}" + (f" in {info['span_s']:,.3f} s" if unit else ""),
        "skipped": f"{info['skipped']:,}",
        "cached": info["cached_tokens"]
        and f"{info['cached_tokens']:,} input tokens, or {info['cached_tokens'] / info['requests']:,.0f} a request",
        "attachments": info["attachment_bytes"] and f"{info['attachment_bytes']:,} bytes",
        "mean rate": info["rate_per_s"] and f"{info['rate_per_s']:,.4g} a second",
        "gap_cv": info["rate_per_s"] and f"{info['gap_cv']:.2f} (0 is regular, 1 is Poisson, more is bursty)",
        "sessions": info["sessions"] and _describe_sessions(**info["sessions"]),
        "prefixes": info["prefixes"]
        and "{blocks:,} blocks of {block_tokens:,} tokens; {repeated_share:.1%} of the input repeats an earlier "
        "prompt's start".format(**info["prefixes"]),
        "measured": ", ".join(
            f"mean {name} {times['mean']:.4g} over {times['requests']:,} requests"
            for name, times in info["measured"].items()
        ),
    }
    lines = [f"{name:<13}{value}" for name, value in facts.items() if value]
    lines += ["", f"{'Tokens':<8}{'total':>16}" + "".join(f"{name:>10}" for name in info["lengths"]["input"])]
    for name, spread in info["lengths"].items():
        lines.append(
            f"{name:<8}{info[f'{name}_tokens']:>16,}" + "".join(f"{value:>10,.0f}" for value in spread.values())
        )
    if rates := info["rates_per_s"]:
        lines += ["", f"{'From (s)':>10}  Requests a second"]
        for place, rate in enumerate(rates):
            bar = "#" * round(50 * rate / max(rates))
            lines.append(f"{place * info['window_s']:>10,.10g}  {rate:>9,.4g}  {bar}".rstrip())
    return "\n".join(lines + [f"\nNote: {note}" for note in info["notes"]])


def _describe_sessions(
    count: int, most_turns: int, following_turns: int, mean_think_s: float | None, history_tokens: int
) -> str:
    waits = f"; turns that follow the answer before: {following_turns:,}, after a mean of {mean_think_s or 0:.3g} s"
    history = f"; {history_tokens:,} input tokens are history"
    return f"{count:,}, of up to {most_turns:,} turns{waits * bool(following_turns)}{history * bool(history_tokens)}"
