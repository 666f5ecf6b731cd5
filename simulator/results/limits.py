"""Classes' limits on the first token, the pace and the longest gap, which count as deadlines."""

from math import inf
from typing import Any, NamedTuple

import numpy as np

from simulator.clock import SECOND
from simulator.request import OUTCOMES, Floats, Request, Requests
from simulator.scenario.schema import Scenario

LIMITS = ("deadline", "ttft", "tpot", "itl")
DEADLINE, TTFT, TPOT, ITL = range(len(LIMITS))
KEPT = -1
LATE = OUTCOMES.index("late")
_ROUNDING_S = 1e-9


class Limits(NamedTuple):
    """Each class's limits, infinite where it has none."""

    ttft_s: Floats
    tpot_s: Floats
    itl_s: Floats

    @classmethod
    def of(cls, scenario: Scenario, requests: Requests) -> "Limits":
        known = {
            kind.name: (kind.ttft_limit_s, kind.tpot_limit_s, kind.itl_limit_s) for kind in scenario.workload.classes
        }
        rows = [[limit or np.inf for limit in known.get(name, (None,) * 3)] for name in requests.class_names]
        return cls(*np.array(rows).reshape(-1, 3).T)

    def bind(self, requests: Requests) -> bool:
        """Whether any request has a deadline or a limit."""
        limited = np.isfinite(self.ttft_s) | np.isfinite(self.tpot_s) | np.isfinite(self.itl_s)
        return bool(np.isfinite(requests.deadline_s).any() or limited[requests.group].any())


def missed_limit(request: Request, limits: dict[str, Any], answered: int | None, first: int | None, gap: int) -> int:
    """The first of LIMITS that a request broke, or KEPT. `limits` are its class's, as a `Sender` has them.

    `answered` and `first` are when its last and its first token reached the device, and `gap` is the longest between.
    """
    if answered is None or first is None or answered > request.deadline:
        return DEADLINE
    if limits["ttft_limit_s"] == limits["tpot_limit_s"] == limits["itl_limit_s"] == inf:
        return KEPT
    if (first - request.arrival) / SECOND > limits["ttft_limit_s"] + _ROUNDING_S:
        return TTFT
    if (answered - first) / SECOND / max(request.output_tokens - 1, 1) > limits["tpot_limit_s"] + _ROUNDING_S:
        return TPOT
    return ITL if gap / SECOND > limits["itl_limit_s"] + _ROUNDING_S else KEPT


def answer_times(requests: Requests, records: dict[str, Floats]) -> dict[str, Floats]:
    """The columns `latency_s`, `tpot_s` and `longest_gap_s`, which only an answered request has."""
    latency_s = np.where(records["outcome"] <= LATE, records["elapsed_s"], np.nan)
    tpot_s = (latency_s - records["ttft_s"]) / np.where(requests.output_tokens > 1, requests.output_tokens - 1, np.nan)
    gap_s = np.maximum(records["longest_gap_s"], tpot_s, out=records["longest_gap_s"])  # NaN where that is
    return {"latency_s": latency_s, "tpot_s": tpot_s, "longest_gap_s": gap_s}
