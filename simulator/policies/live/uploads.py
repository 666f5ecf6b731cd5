"""The uploads of admitted requests in their cells, under `server.admission = "before-upload"`."""

from collections import defaultdict

from simulator.policies.api.view import Job
from simulator.policies.live.need import Need

_AT_ONCE = 2  # uploads that keep a cell busy, whatever their devices' power and fading
_PRECEDENCE, _RANKS = 30.0, 6  # each of a cell's first few uploads has this many times the weight of the next


class Uploads:
    """A cell that follows `live`'s weights sends the most urgent first. Any other is taken to share equally."""

    def __init__(self, period_s: float, ordered: bool) -> None:
        self._period_s, self._ordered = period_s, ordered
        self._cells: dict[int, list[Need]] = defaultdict(list)

    def add(self, need: Need) -> None:
        if need.job.cell >= 0 and need.job.upload_bytes:
            self._cells[need.job.cell].append(need)

    def queued_s(self, job: Job) -> float:
        return sum([need.job.whole_band_s for need in self._cells.get(job.cell, ())])

    def is_full(self, job: Job, horizon_s: float) -> bool:
        """Whether its cell has enough to send for now. To hold it then wastes nothing, and keeps the choice open."""
        uploading = self._cells.get(job.cell, ()) if job.upload_bytes else ()
        return len(uploading) >= _AT_ONCE and self.queued_s(job) > job.upload_delay_s + horizon_s / 2

    def effect(self, new: Need) -> tuple[float, float]:
        """When a newcomer's prompt would be at the server, and the misses that it would cause in its cell."""
        if not new.job.upload_bytes or not (others := self._cells.get(new.job.cell)):
            return new.job.upload_delay_s + new.job.whole_band_s, 0.0
        new.allow()
        before_s, after_s = self._ends_s(others), self._ends_s([*others, new])
        return after_s[new], sum([self._chance(need, before_s) - self._chance(need, after_s) for need in others])

    def weights(self) -> dict[int, float]:
        return {
            need.job.id: _PRECEDENCE ** max(_RANKS - place, 0)
            for needs in self._cells.values()
            for place, need in enumerate(sorted(needs, key=self._slack_s))
        }

    def _ends_s(self, needs: list[Need]) -> dict[Need, float]:
        ends_s, done_s = {}, 0.0
        for place, need in enumerate(sorted(needs, key=self._slack_s if self._ordered else _airtime_s)):
            own_s = _airtime_s(need)
            sharing = 0 if self._ordered else len(needs) - place - 1  # the longer ones send as much meanwhile
            done_s += own_s
            ends_s[need] = need.job.upload_delay_s + done_s + sharing * own_s
        return ends_s

    def _chance(self, need: Need, ends_s: dict[Need, float]) -> float:
        first_s = ends_s[need] + need.prompt_s + self._period_s
        return need.first_chance(first_s) * need.chance(self._period_s, first_s)

    def _slack_s(self, need: Need) -> float:
        """By when its upload must end. One that cannot be in time goes last."""
        job = need.job
        slack_s = min(
            need.allowed_s - need.tokens * need.rounds[need.depth] * self._period_s, job.ttft_limit_s - job.waited_s
        )
        return slack_s if need.chance(self._period_s, job.whole_band_s) > 0.05 else float("inf")


def _airtime_s(need: Need) -> float:
    return need.job.whole_band_s
