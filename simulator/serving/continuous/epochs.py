"""A continuous server's rows of `epochs.csv`: the state after the last change in each epoch that had one."""

from array import array
from collections.abc import Sized

import numpy as np

from simulator.clock import NEVER, SECOND, ticks
from simulator.results.records import ServerLog
from simulator.serving.continuous.scheduler import Scheduler

_COUNTS = 7  # in a row


class EpochLog:
    """Keeps plain counts, and works the columns out at the end. `pending` are those that wait for the policy."""

    def __init__(self, log: ServerLog, scheduler: Scheduler, pending: Sized) -> None:
        self._log, self._scheduler, self._pending = log, scheduler, pending
        self._epoch = ticks(log.settings.epoch_s)
        self._rows = array("d")
        self._row: list[float] = []  # of the epoch that is under way
        self._ends = -1

    def note(self, now: int) -> None:
        """Call this once a change has been scheduled."""
        scheduler = self._scheduler
        if now > self._ends:
            self._rows.fromlist(self._row)
            self._ends = now + -now % self._epoch  # `next_multiple`, written out for speed
        scheduler.changed, loaded = False, scheduler.kv.gpu.draft_ready < NEVER
        self._row = [
            self._ends / SECOND, scheduler.waiting.size + len(self._pending), scheduler.joined, len(scheduler.running),
            loaded, loaded and scheduler.drafts.drafting(), scheduler.kv.room_bytes - scheduler.decoding_bytes,
        ]  # fmt: skip

    def close(self) -> None:
        """Writes the log. Its shares are the parts of the batch in each mode."""
        self._rows.fromlist(self._row)
        time_s, waiting, joined, size, loaded, drafting, free_bytes = np.reshape(self._rows, (-1, _COUNTS)).T
        self._rows, self._row = array("d"), []
        kv, joined, sd_share = self._scheduler.kv, np.diff(joined, prepend=0), drafting / np.maximum(size, 1)
        used_bytes = np.take(kv.all_bytes, loaded > 0) - free_bytes
        kv_bytes = (used_bytes - np.take(kv.weight_bytes, loaded > 0)) * (size > 0)
        shares = (size > 0) - sd_share, sd_share
        self._log.add_epochs(time_s, waiting + joined, joined, *shares, used_bytes, kv_bytes, loaded)
