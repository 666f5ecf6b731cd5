"""Whether the servers kept up with their load. The backlog is the requests that were sent and have not yet ended."""

from typing import Any

import numpy as np

from simulator.results.intervals import mean_open
from simulator.results.table import Table


def sending_end_s(requests: Table) -> float:
    """When the last session began. Later turns and retries follow from how the earlier ones went."""
    return float(requests["arrival_s"].max(initial=0, where=(requests["turn"] == 0) & (requests["attempt"] == 0)))


def backlog_figures(requests: Table) -> dict[str, Any]:
    """The backlog when sending ended, and its growth over the second half of that time, which is 0 unless it is clear.

    Over n arrivals, the queue of a server that only just keeps up wanders by about the root of n. So growth is clear
    if the backlog rises from each quarter of the time to the next and to the end, and in all by more than that.
    """
    start_s, end_s = requests["arrival_s"], requests["arrival_s"] + requests["elapsed_s"]
    last_s = sending_end_s(requests)
    at_end, growth_per_s = int(np.count_nonzero((start_s < last_s) & (last_s < end_s))), 0.0
    if at_end:
        (quarters,) = mean_open(start_s, end_s, last_s / 4, 4)
        rise, chance = quarters[3] - quarters[1], np.sqrt(np.count_nonzero(start_s <= last_s) / 2)
        if (np.diff(quarters) > 0).all() and at_end >= quarters[3] and rise > max(chance, 5):
            growth_per_s = float(rise / (last_s / 2))
    return {"at_end": at_end, "growth_per_s": growth_per_s}
