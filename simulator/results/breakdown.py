"""Who is on time: by class, by size and by user."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from simulator.request import Bools, Floats, Ints
from simulator.results.table import Table

_TIMES = {"ttft_s": "ttft_s", "tpot_s": "tpot_s", "itl_s": "longest_gap_s", "latency_s": "latency_s"}


def spread(values: Floats, percentiles: Sequence[int] = (50, 90, 99)) -> dict[str, float | None]:
    values = values[~np.isnan(values)]
    names = ["mean", *(f"p{percentile}" for percentile in percentiles)]
    if not len(values):
        return dict.fromkeys(names)
    # As np.percentile, whose fixed cost is a tenth of a small run.
    ranks = np.multiply(percentiles, (len(values) - 1) / 100)
    found = np.interp(ranks, np.arange(len(values)), np.sort(values))
    return dict(zip(names, [float(values.mean()), *found.tolist()], strict=True))


def by_class(table: Table, on_time: Bools, judged: bool, span_s: float) -> dict[str, dict[str, Any]]:
    """Times are of the finished requests, as in the summary."""
    names, group = table.labels["class"], table["class"]
    tokens = np.bincount(group, on_time * table["output_tokens"], len(names)).tolist()
    good = np.bincount(group, on_time, len(names)).tolist()
    finished = np.flatnonzero(~np.isnan(table["latency_s"]))
    finished = finished[group[finished].argsort(kind="stable")]
    members = np.split(finished, group[finished].searchsorted(np.arange(1, len(names))))
    classes = dict(zip(names, _shares(group, on_time, len(names), judged), strict=True))
    for number, figures in enumerate(classes.values()):
        figures["goodput_per_s"] = good[number] / span_s if span_s > 0 else 0.0
        figures["goodput_tokens_per_s"] = tokens[number] / span_s if span_s > 0 else 0.0
        figures |= {name: spread(table[column][members[number]]) for name, column in _TIMES.items()}
    return classes


def by_size(tokens: Ints, on_time: Bools, judged: bool) -> list[dict[str, Any]]:
    """In quarters, smallest first. Requests of one size stay together, so there may be fewer."""
    if not len(tokens):
        return []
    highs = np.unique(np.quantile(tokens, [0.25, 0.5, 0.75, 1], method="inverted_cdf"))
    quarter = np.searchsorted(highs, tokens)
    return [
        {"low": int(tokens[quarter == number].min()), "high": int(highs[number]), **figures}
        for number, figures in enumerate(_shares(quarter, on_time, len(highs), judged))
    ]


def fairness(table: Table, on_time: Bools, judged: bool) -> dict[str, Any]:
    """Of users' on-time shares. Jain's index is 1 if all are equal, and 1 / users if one user has all the luck."""
    _, user = np.unique(table["user"], return_inverse=True)
    shares = np.bincount(user, on_time) / np.bincount(user)
    known = judged and len(shares) > 0
    index = shares.sum() ** 2 / (len(shares) * (shares**2).sum()) if shares.any() else 1
    return {
        "users": len(shares),
        "jain_index": float(index) if known else None,
        "worst_user_on_time_share": float(shares.min()) if known else None,
    }


def _shares(group: Ints, on_time: Bools, groups: int, judged: bool) -> list[dict[str, Any]]:
    counts = zip(*(np.bincount(group, weights, groups).tolist() for weights in (None, on_time)), strict=True)
    return [{"requests": size, "on_time_share": good / size if judged and size else None} for size, good in counts]
