"""What held a static server's slots."""

import numpy as np

from simulator.request import Bools, Floats
from simulator.results.records import ServerLog


class Occupancy:
    """A static batch holds its slot while its decision is delayed, while its members upload, and for its passes."""

    CAUSES = ("epoch", "radio", "network", "compute")

    def __init__(self, server: ServerLog) -> None:
        batches = server.batches()
        marks = [batches["decided_s"] - server.settings.decision_delay_s]
        marks += [batches[name] for name in ("decided_s", "sent_s", "start_s", "end_s")]
        self._marks = [np.sort(times_s) for times_s in marks]
        self._sums = [np.r_[0, times_s.cumsum()] for times_s in self._marks]

    def shares(self, start_s: Floats, end_s: Floats) -> Floats:
        """For each of CAUSES, its part of the time that slots were held in each interval. All compute, if none was."""
        held_s = np.maximum(self._held_s(end_s) - self._held_s(start_s), 0)
        held_s[-1] += 1e-6  # more than the rounding in the sums
        shares: Floats = held_s / held_s.sum(axis=0)
        return shares

    def freed(self, start_s: Floats, end_s: Floats) -> Bools:
        """Whether a batch ended in each interval."""
        ended: Bools = np.searchsorted(self._marks[-1], start_s) < np.searchsorted(self._marks[-1], end_s)
        return ended

    def _held_s(self, until_s: Floats) -> Floats:
        since_s = []  # summed over the batches, the time since each mark
        for times_s, sums in zip(self._marks, self._sums, strict=True):
            passed = np.searchsorted(times_s, until_s)
            since_s.append(passed * until_s - sums[passed])
        return -np.diff(since_s, axis=0)
