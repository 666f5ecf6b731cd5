"""A continuous server's rows of `epochs.csv`: the state after the last change in each epoch that had one."""

from collections.abc import Sized

from simulator.clock import NEVER, SECOND, next_multiple, ticks
from simulator.results.records import ServerLog
from simulator.serving.continuous.scheduler import Scheduler


class EpochLog:
    """`pending` are the requests that wait for the policy, and so are not yet the scheduler's."""

    def __init__(self, log: ServerLog, scheduler: Scheduler, pending: Sized) -> None:
        self._log, self._scheduler, self._pending = log, scheduler, pending
        self._epoch = ticks(log.settings.epoch_s)
        self._row: list[float] = []
        self._ends = -1  # the epoch of that row
        self._joined_before = self._joined = 0  # by the start of that epoch, and by its last change

    def note(self, now: int) -> None:
        """Call this once a change has been scheduled. The shares are the parts of the batch in each mode."""
        scheduler, kv = self._scheduler, self._scheduler.kv
        if now > self._ends:
            self._log.epoch(self._row)
            self._ends, self._joined_before = next_multiple(now, self._epoch), self._joined
        scheduler.changed, self._joined = False, scheduler.joined
        joined, size, loaded = self._joined - self._joined_before, len(scheduler.running), kv.draft_ready < NEVER
        sd_share = scheduler.drafts.drafting() / size if size and loaded else 0.0
        used_bytes = kv.all_bytes[loaded] - (kv.room_bytes - scheduler.decoding_bytes)
        self._row = [
            self._ends / SECOND, scheduler.waiting.size + len(self._pending) + joined, joined,
            1 - sd_share if size else 0.0, sd_share, used_bytes, used_bytes - kv.weight_bytes[loaded] if size else 0,
        ]  # fmt: skip

    def close(self) -> None:
        self._log.epoch(self._row)
        self._row = []
