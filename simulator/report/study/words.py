"""How a study's settings, metrics and intervals are put into words."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from simulator.errors import InputError, suggest
from simulator.results.wall_clock import WallClock

Summary = Mapping[str, Any]  # what study.json holds, or a part of that
Labels = Mapping[str, str] | Sequence[str] | None  # the policies that a figure shows, in order, perhaps renamed

ENDS = "mean", "low", "high"
CROWDED = 500  # marks in a figure
NOT_RANDOM = "nothing is random"
# In a sweep's report, after the metric that ranks the policies.
ALSO_DRAWN = "on_time_share", "worst_window_on_time_share", "goodput_per_s", "latency_s.p99", "episodes.longest_s"

_NAMES = {
    "on_time_share": "On time",
    "worst_window_on_time_share": "On time in the worst window",
    "goodput_per_s": "Goodput",
    "latency_s.mean": "Mean latency",
    "latency_s.p99": "p99 latency",
    "ttft_s.p99": "p99 first token",
    "reliability.latency_s.p99": "p99 latency of all requests",
    "reliability.latency_s.p999": "p99.9 latency of all requests",
    "reliability.bursts.longest": "Most misses in a row",
    "episodes.count": "Miss episodes",
    "episodes.longest_s": "Longest episode",
    "episodes.total_s": "Time in episodes",
    "episodes.longest_outlasted_s": "Longest after its trigger",
    "episodes.self_sustaining": "Self-sustaining episodes",
    "tasks.answered_share": "Tasks answered",
    "cost.gpu_hours": "GPU-hours",
    "cost.total": "Cost",
}
_NOUNS = {
    "on_time_share": "share on time",
    "worst_window_on_time_share": "share on time in the worst window",
    "cost.gpu_hours": "number of GPU-hours",
    "cost.per_million_output_tokens": "cost of a million output tokens",
    "episodes.count": "number of episodes",
    "reliability.bursts.longest": "run of misses",
    "episodes.longest_s": "length of the longest episode",
    "tasks.answered_share": "share of tasks answered",
}
_TABLES = ("server", "workload", "network", "radio", "classes", "servers", "policy_options", "reliability", "by_class")
_UNITS = {
    "share": "%", "_bytes_per_s": "bytes/s", "_m_per_s": "m/s", "_per_s": "1/s", "_s": "s", "_bytes": "bytes",
    "_dbm_per_hz": "dBm/Hz", "_hz": "Hz", "_db": "dB", "_m": "m", "joules": "J", "_w": "W", "_tokens": "tokens",
}  # fmt: skip


def headline_metrics(metric: str, known: Summary) -> list[str]:
    """The metrics that tables and figures show: the one that ranks the policies, then the usual ones."""
    return [name for name in dict.fromkeys([metric, *_NAMES]) if name in known]


def clock_of(summary: Summary) -> WallClock | None:
    """The clock of a trace with dates, if all of the study's runs have the same."""
    clock = summary.get("clock")
    return WallClock(datetime.fromisoformat(clock["start"]), clock["speed"]) if clock else None


def evenly(count: int, most: int) -> list[int]:
    """The places of at most `most` things, taken at even steps from first to last."""
    return list(range(count)) if count <= most else [round(step * (count - 1) / (most - 1)) for step in range(most)]


def chosen_names(summary: Summary, labels: Labels) -> dict[str, str]:
    """The policies to show, in order, each with its name there."""
    names = dict(labels) if isinstance(labels, Mapping) else {name: name for name in labels or summary["policies"]}
    for name in names.keys() - set(summary["policies"]):
        raise InputError(f"labels: the study has no '{name}'. {suggest(name, summary['policies'])}")
    return names


def unit(name: str) -> str:
    """The unit that a dotted key or metric has in its name."""
    stem = re.sub(r"\.(mean|p\d+|low|high|values)$|\.per_million_output_tokens$", "", name)
    return next((symbol for ending, symbol in _UNITS.items() if stem.endswith(ending)), "")


def scale(metric: str) -> float:
    """Shares are shown as percentages."""
    return 100 if unit(metric) == "%" else 1


def plain(name: str) -> str:
    """A metric or a key in words, without its unit, for a sentence."""
    if name in _NAMES | _NOUNS:
        return _NOUNS.get(name) or _NAMES[name][0].lower() + _NAMES[name][1:]
    parts = [part for part in name.split(".") if part not in _TABLES and not part.isdigit()]
    if len(parts) > 1 and re.fullmatch(r"mean|p\d+", parts[-1]):
        parts.insert(0, parts.pop().replace("p999", "p99.9"))
    ending = "|".join(ending for ending in _UNITS if ending not in ("share", "joules", "_tokens"))
    return " ".join(re.sub(f"({ending})$", "", part) for part in parts).replace("_", " ")


def plain_settings(settings: Mapping[str, Any]) -> str:
    """Such as `gpu l4 and epoch 0.1 s`."""
    symbols = {key: {"%": "", "tokens": "", "1/s": "a second"}.get(unit(key), unit(key)) for key in settings}
    return joined([f"{plain(key)} {show_value(value)} {symbols[key]}".strip() for key, value in settings.items()])


def title(metric: str) -> str:
    """A metric with its unit, for an axis or a column."""
    words = _NAMES.get(metric, metric)
    return f"{words} ({unit(metric)})" if unit(metric) else words


def key_title(key: str) -> str:
    """Likewise a scenario's key. Its values are shown as they were typed, so a share is no percentage."""
    return key if unit(key) == "%" else title(key)


def difference_unit(metric: str) -> str:
    return "points" if unit(metric) == "%" else unit(metric)


def show_value(value: Any) -> str:
    """A setting as it would be typed."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key} = {_inner(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_inner, value)) + "]"
    if isinstance(value, float):
        return f"{value:.12g}"
    return "default" if value is None else json.dumps(value) if isinstance(value, bool) else str(value)


def _inner(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else show_value(value)


def as_cells(settings: Summary) -> dict[str, Any]:
    """Settings as a table holds them."""
    return {key: value if type(value) in (int, float, str) else show_value(value) for key, value in settings.items()}


def case_cells(case: Summary) -> dict[str, Any]:
    return {"policy": case["policy"], **as_cells(case["settings"])}


def show_settings(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={show_value(value)}" for key, value in settings.items())


def show_number(value: float, like: float | None = None, sign: str = "") -> str:
    """`value` to the third significant digit of `like`, or of itself."""
    sign *= value != 0
    size = abs(value if like is None else like)
    return f"{value:{sign},.{max(0, 2 - math.floor(math.log10(size))) if size else 0}f}"


def show_figures(figures: Summary | None, metric: str, symbol: str = "") -> str:
    """A mean with its interval, if it has one. The interval stays within what the metric can be."""
    signed = metric.startswith(("slack_s", "measured_error"))
    return _show(figures, metric, "", symbol, -math.inf if signed else 0)


def show_difference(figures: Summary | None, metric: str, sign: str = "+") -> str:
    return _show(figures, metric, sign, "", -1 if unit(metric) == "%" else -math.inf)


def _show(figures: Summary | None, metric: str, sign: str, symbol: str, least: float) -> str:
    if figures is None or figures["mean"] is None:
        return "-"
    mean, low, high = (scale(metric) * (figures["mean"] if figures[end] is None else figures[end]) for end in ENDS)
    half, least = max(high - mean, mean - low), least * scale(metric)
    like = 10 if unit(metric) == "%" else max(abs(mean), half)
    if half <= 1e-10 * like:  # equal differences can still differ by rounding
        return show_number(mean, like, sign) + symbol
    while half < 0.005 * 10 ** math.floor(math.log10(like)):  # it would be printed as 0
        like /= 10
    most = 100 if unit(metric) == "%" else math.inf
    if least < mean - half and mean + half < most:
        return f"{show_number(mean, like, sign)} ± {show_number(half, like)}{symbol}"
    ends = (
        f"{end:g}" if end in (least, most) else show_number(end, like) for end in (max(low, least), min(high, most))
    )
    return f"{show_number(mean, like, sign)}{symbol} ({' to '.join(ends)})"


def joined(names: list[str]) -> str:
    return " and ".join([", ".join(names[:-1]), names[-1]] if len(names) > 1 else names)
