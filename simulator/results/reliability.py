"""Reliability over all requests: a bound on the share of misses, the tails, and runs of misses."""

from math import ceil, floor, inf, sqrt
from typing import Any

import numpy as np

from simulator.request import Bools, Floats, Ints
from simulator.results.table import Table

TAILS = {"p50": 0.5, "p90": 0.9, "p99": 0.99, "p999": 0.999}
_BATCHES = 10
_Z, _T = 1.96, 2.262  # the 97.5th percentiles of the normal, and of Student's t for that many batches
_SLOWEST = 0.2  # the share of requests whose bunching stands in for that of misses too rare to show their own


def reliability_figures(table: Table) -> dict[str, Any]:
    missed = table["missed"] >= 0
    trials = effective_requests(missed, table["elapsed_s"], table["deadline_s"])
    return {
        "miss_share": _wilson(float(missed.mean()), trials) if trials else dict.fromkeys(("mean", "low", "high")),
        "effective_requests": trials,
        **{name: _tail(all_times_s(table, name)) for name in ("latency_s", "ttft_s")},
        "bursts": _bursts(missed, table["user"]),
        "by_limit": table.counts("missed"),
    }


def all_times_s(table: Table, name: str) -> Floats:
    """A column of times, in which a request that never finished took for ever."""
    return np.where(np.isnan(table["latency_s"]), inf, table[name])


def miss_runs(missed: Bools) -> tuple[Ints, Ints]:
    """Where each run of consecutive misses starts, and the row after its last."""
    (edges,) = np.diff(missed, prepend=False, append=False).nonzero()
    return edges[::2], edges[1::2]


def effective_requests(missed: Bools, elapsed_s: Floats, deadline_s: Floats) -> float:
    """How many independent trials would tell as much as these requests, whose misses come in bunches.

    This is Korn and Graubard's effective sample size, with batches of consecutive requests as the clusters. A run that
    met few bursts or none would look steadier than it is, so the bunching of the closest shaves counts too.
    """
    if len(missed) < _BATCHES:
        return float(len(missed))
    used = np.where(deadline_s > 0, elapsed_s / deadline_s.clip(1e-12), elapsed_s)
    slowest = missed | (used > np.sort(used)[int(len(used) * (1 - _SLOWEST))] * (1 + 1e-9))
    return len(missed) / max(max(_bunching(missed), _bunching(slowest)) * (_T / _Z) ** 2, 1)


def _bunching(marked: Bools) -> float:
    """The variance of a share between batches, over what it would be if requests were independent."""
    if not 0 < (share := int(np.count_nonzero(marked)) / len(marked)) < 1:
        return 0
    edges = np.arange(_BATCHES + 1) * len(marked) // _BATCHES
    counts, sizes = np.add.reduceat(marked, edges[:-1], dtype=float), edges[1:] - edges[:-1]
    errors = (counts - share * sizes) / np.sqrt(sizes)
    if not (squares := float(errors @ errors)):
        return 0
    # Bursts that outlast a batch make neighbours alike. So few batches understate that by about this much.
    alike = min(max(float(errors[1:] @ errors[:-1]) / squares + 2 / _BATCHES, 0), 0.7)
    return squares / (_BATCHES - 1) / (share * (1 - share)) * (1 + alike) / (1 - alike)


def _wilson(share: float, trials: float) -> dict[str, float]:
    """Wilson's 95% interval, which keeps a width at 0 and at 1."""
    prior = _Z**2 / trials
    middle, half = share + prior / 2, sqrt(prior * share * (1 - share) + prior**2 / 4)
    low, high = (middle - half) / (1 + prior), (middle + half) / (1 + prior)
    return {"mean": share, "low": low if share > 0 else 0.0, "high": high if share < 1 else 1.0}


def _tail(times_s: Floats) -> dict[str, float | None]:
    """Percentiles between the two nearest ranks. One that is infinite is None."""
    ordered, tail = np.sort(times_s), dict.fromkeys(TAILS)
    for name, share in TAILS.items() if len(ordered) else ():
        rank = round(share * (len(ordered) - 1), 9)
        below, above = ordered.item(floor(rank)), ordered.item(ceil(rank))
        tail[name] = below + (above - below) * (rank % 1) if above < inf else None
    return tail


def _bursts(missed: Bools, user: Ints) -> dict[str, Any]:
    starts, stops = miss_runs(missed)
    if not len(starts):
        return {"count": 0, "mean_length": 0.0, "longest": 0, "longest_for_a_user": 0}
    order = user.argsort(kind="stable")
    # A request that did not miss is put between one user's requests and the next's.
    own_starts, own_stops = miss_runs(np.insert(missed[order], np.diff(user[order]).nonzero()[0] + 1, False))
    return {
        "count": len(starts),
        "mean_length": float((stops - starts).mean()),
        "longest": int((stops - starts).max()),
        "longest_for_a_user": int((own_stops - own_starts).max()),
    }
