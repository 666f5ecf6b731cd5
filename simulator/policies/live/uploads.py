"""The uploads of admitted requests in their cells, under `server.admission = "before-upload"`."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from simulator.policies.api.view import Job
from simulator.policies.live.need import Need

_AT_ONCE = 2  # uploads that keep a cell busy, whatever their devices' power and fading
_PRECEDENCE, _RANKS = 30.0, 6  # each of a cell's first few uploads has this many times the weight of the next


class Uploads:
    """A cell that follows `live`'s weights sends the most urgent first. Any other is taken to share equally.

    An upload is *dear* if its airtime, at its cell's price, is worth more than a request. It gives way to all others.
    """

    def __init__(self, period_s: float, ordered: bool, prices: Mapping[int, float]) -> None:
        self._period_s, self._ordered, self._prices = period_s, ordered, prices
        self._cells: dict[int, list[Need]] = defaultdict(list)

    def add(self, need: Need) -> None:
        if need.job.cell >= 0 and need.job.upload_bytes:
            self._cells[need.job.cell].append(need)

    def price(self, job: Job, horizon_s: float) -> float:
        """The later uploads that it would shut out. That is fewer while its cell has little to send."""
        price = self._full_price(job)
        return price and price * min(sum(map(_airtime_s, self._ahead(job))) / horizon_s, 1)

    def is_full(self, job: Job, horizon_s: float) -> bool:
        """Whether its cell has enough to send for now. To hold it then wastes nothing, and keeps the choice open."""
        ahead = self._ahead(job)
        return len(ahead) >= _AT_ONCE and sum(map(_airtime_s, ahead)) > job.upload_delay_s + horizon_s / 2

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
            for place, need in enumerate(sorted(needs, key=self._turn))
        }

    def _full_price(self, job: Job) -> float:
        return self._prices.get(job.cell, 0.0) * job.whole_band_s

    def _is_dear(self, job: Job) -> bool:
        return self._full_price(job) > 1

    def _ahead(self, job: Job) -> Sequence[Need]:
        """The uploads that it would have to wait for, or share with."""
        others = self._cells.get(job.cell, ()) if job.upload_bytes else ()
        if self._ordered and not self._is_dear(job):
            return [need for need in others if not self._is_dear(need.job)]
        return others

    def _ends_s(self, needs: list[Need]) -> dict[Need, float]:
        ends_s, done_s = {}, 0.0
        for place, need in enumerate(sorted(needs, key=self._turn if self._ordered else _airtime_s)):
            own_s = _airtime_s(need)
            sharing = 0 if self._ordered else len(needs) - place - 1  # the longer ones send as much meanwhile
            done_s += own_s
            ends_s[need] = need.job.upload_delay_s + done_s + sharing * own_s
        return ends_s

    def _chance(self, need: Need, ends_s: dict[Need, float]) -> float:
        first_s = ends_s[need] + need.prompt_s + self._period_s
        return need.first_chance(first_s) * need.chance(self._period_s, first_s)

    def _turn(self, need: Need) -> tuple[int, float]:
        """By when its upload must end. Then come the dear ones, shortest first, and those that cannot be in time."""
        job = need.job
        if need.chance(self._period_s, job.whole_band_s) <= 0.05:
            return 2, 0.0
        if self._is_dear(job):
            return 1, job.whole_band_s
        decoding_s = need.tokens * need.rounds[need.depth] * self._period_s
        return 0, min(need.allowed_s - decoding_s, job.ttft_limit_s - job.waited_s)


def _airtime_s(need: Need) -> float:
    return need.job.whole_band_s
