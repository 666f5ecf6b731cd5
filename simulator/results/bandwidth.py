"""The memory bandwidth that `ideal` sharing takes for granted.

It lets two batches each read their weights at full speed at once, which a real card may be unable to do.
"""

from collections.abc import Sequence

import numpy as np

from simulator.hardware.sharing import shared_bytes_per_s
from simulator.results.records import ServerLog

_WORTH_A_WARNING = 0.01  # of the time with a batch running


def bandwidth_warnings(servers: Sequence[ServerLog]) -> list[str]:
    warnings = []
    for server in servers:
        card, batches = server.machine.bandwidth_bytes_per_s, server.batches()
        if server.settings.sharing != "ideal" or not card or not server.machine.target.cost.fixed_s:
            continue
        start_s, end_s = batches["start_s"], batches["end_s"]
        rate = batches["reading_s"] * shared_bytes_per_s(server.machine) / np.maximum(end_s - start_s, 1e-9)
        order = np.argsort(times_s := np.r_[end_s, start_s], kind="stable")
        lasting_s = np.diff(times_s[order])
        running = np.r_[-np.ones(len(rate)), np.ones(len(rate))][order].cumsum()[:-1]
        needed = np.r_[-rate, rate][order].cumsum()[:-1]
        over = (running > 1) & (needed > card)
        if lasting_s[over].sum() > _WORTH_A_WARNING * (busy_s := lasting_s[running > 0].sum()):
            mean = np.average(needed[over], weights=lasting_s[over])
            warnings.append(
                f"Ideal sharing implies more memory bandwidth than the {server.machine.gpu} has"
                f"{f' at {server.name}' if len(servers) > 1 else ''}: about {mean / 1e9:,.0f} GB/s against "
                f"{card / 1e9:,.0f} GB/s, for {lasting_s[over].sum() / busy_s:.0%} of its busy time. "
                "No card can give these results. Leave server.sharing at partitioned for ones that it can."
            )
    return warnings
