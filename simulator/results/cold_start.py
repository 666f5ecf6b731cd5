"""Which misses came of a replica that had yet to boot, or of a model that had yet to load."""

from collections.abc import Sequence

import numpy as np

from simulator.clock import SECOND
from simulator.request import Bools, Floats, Ints
from simulator.results.intervals import merged
from simulator.results.records import ServerLog


def cold_waits(waits: dict[int, int], records: dict[str, Floats]) -> dict[str, Floats]:
    """The column `cold_wait_s`, which is part of `queue_s`, if any request waited for a replica."""
    if not waits:
        return {}
    wait_s = np.zeros(len(records["queue_s"]))
    wait_s[list(waits)] = np.array(list(waits.values())) / SECOND
    return {"cold_wait_s": wait_s, "received_s": records["received_s"] - wait_s}


def met_a_boot(servers: Sequence[ServerLog], replica: Ints, arrival_s: Floats) -> Bools:
    """Whether each request came while another replica of its server and model was booting."""
    boots: dict[tuple[str, str], list[tuple[float, float]]] = {}
    for server in servers:
        if server.ready > server.started:
            boots.setdefault((server.name, server.model), []).append((server.started / SECOND, server.serving_s()[0]))
    met = np.zeros(len(replica), bool)
    for kind, spans_s in boots.items():
        here = np.array([*((server.name, server.model) == kind for server in servers), False])[replica]
        met[here] = merged(np.array(spans_s)).ravel().searchsorted(arrival_s[here], side="right") % 2 == 1
    return met
