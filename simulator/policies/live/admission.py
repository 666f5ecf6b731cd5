"""Who joins the batch, and at what depth: whoever adds least to the objective, while that is less than a refusal."""

from math import ceil, exp, inf

import numpy as np

from simulator.policies.live import objective
from simulator.policies.live.estimate import NO_LIMIT_S, Service
from simulator.policies.live.objective import GAP_USED, LATENCY_PRICE, Conditions, displaced, miss, peak_bytes, slack
from simulator.request import Bools, Floats

_HOPELESS = 0.9  # the chance of missing, even alone, from which a request is turned away
_PATIENT_S = 2.0  # a request that can wait this long has half of the full patience
_LEAST_CHUNK = 16  # prompt tokens that a pass must have time for
_LONG_EPOCH_S = 0.25


class Admission:
    """The batch as it is planned. `members` has the rows of `Service`, with each member at its depth."""

    def __init__(self, members: Floats, conditions: Conditions, epoch_s: float) -> None:
        self._passes, self._prices, self._room_bytes, self._tuning = conditions
        self._epoch_s = epoch_s
        self._take(members)

    def choose(self, table: Floats, usable: Bools, seats: int) -> tuple[dict[int, int], list[int]]:
        """By their places in `table`: those admitted, each at one of the `usable` depths, and those refused."""
        hopeful, cost = self._appraise(Service(*table))
        places, depths = (hopeful & usable & (cost * self._discount < 1)).nonzero()
        options, cost, place = table[:, places, depths], cost[places, depths], places.tolist()
        new, fixed_s, tried = Service(*options), self._passes.fixed_s[depths], list(range(len(place)))
        admitted: dict[int, int] = {}
        while tried and len(admitted) < seats:
            rise = (self._misses(new, fixed_s) + cost * max(self._discount, 1e-3)).tolist()
            # A rise only grows as the batch does, so an option that is not worth it now is not tried again.
            tried = sorted([option for option in tried if rise[option] < 1 or not self._size], key=rise.__getitem__)
            if (best := self._join_first_that_fits(options, tried)) is None:
                break
            admitted[place[best]] = depths.item(best)
            tried = [option for option in tried if place[option] != place[best]]
        return admitted, [place for place, row in enumerate(hopeful.tolist()) if not any(row)]

    def prefill_tokens(self) -> int | None:
        """The most that a pass can have within the members' limits on gaps, or None if they have none."""
        if self._gap_s >= NO_LIMIT_S / 2:
            return None
        passes, pending = self._passes, Service(*self._members[:, self._batch.chunks > 0])
        work_s = pending.stall_s - np.ceil(pending.chunks) * passes.mixed_s
        mean_s = (work_s / (pending.chunks * passes.chunk_tokens)).max(initial=passes.token_s)
        token_s = max(2 * mean_s - passes.token_s, 1e-9)  # a prompt's last tokens attend to twice the mean context
        return max(int((self._gap_s * GAP_USED - self._pass_s - passes.mixed_s) / token_s), _LEAST_CHUNK)

    def _appraise(self, options: Service) -> tuple[Bools, Floats]:
        """Which could ever be worth admitting, and the arrivals that each would displace."""
        fixed_s, prices, tuning = self._passes.fixed_s, self._prices, self._tuning
        alone_s, first_s = fixed_s + options.work_s, options.first_s - options.stall_s
        hopeful = miss(*slack(options, options.stall_s, alone_s)) + options.barred < _HOPELESS
        hopeful &= (fixed_s[0] <= first_s) & (alone_s <= options.gap_s)

        joined_s = np.maximum(fixed_s, self._fixed_s)
        others = displaced(self._batch, joined_s[:, None], prices).sum(axis=1)
        cost = displaced(options, joined_s, prices) + (others - others[0])
        hopeful &= (cost * min(self._discount, self._discount_at(1)) < 1) | (options.first_s > NO_LIMIT_S / 2)

        # One that can wait must be cheaper, since it will have other chances.
        mean_s, std_s = slack(options, options.stall_s, fixed_s / prices.spare)
        wait_s = np.maximum(np.minimum(mean_s - std_s, first_s), 0)
        cost *= 1 + tuning.patience * wait_s / (wait_s + _PATIENT_S)
        return hopeful, cost + LATENCY_PRICE * (options.stall_s + options.passes * alone_s)

    def _misses(self, new: Service, fixed_s: Floats) -> Floats:
        """The misses that each of `new` would add, its own and the members'. Infinite if it would break a limit.

        `fixed_s` is that of a pass at each one's depth.
        """
        batch, stall_s, pass_s, chunks = self._batch, self._stall_s, self._pass_s, self._chunks
        slower_s = new.work_s + np.maximum(fixed_s - self._fixed_s, 0)
        stalls_s, passes_s = stall_s + new.stall_s, pass_s + slower_s
        misses = miss(*slack(new, stalls_s + int(chunks) * pass_s, passes_s))
        if not self._size:
            return misses

        mean_s, std_s = slack(batch, stall_s, pass_s)
        delay_s = new.stall_s[:, None] + slower_s[:, None] * np.minimum(batch.passes, new.passes[:, None])
        misses += self._tuning.caution * (miss(mean_s - delay_s, std_s) - miss(mean_s, std_s)).sum(axis=1)

        first_s = np.minimum(_least(batch.first_s, stall_s + ceil(chunks) * pass_s), new.first_s)
        least_s = self._passes.mixed_s + _LEAST_CHUNK * self._passes.token_s
        misses[stalls_s + np.ceil(chunks + new.chunks) * passes_s > first_s] = inf
        misses[passes_s + least_s > np.minimum(self._gap_s, new.gap_s) * GAP_USED] = inf
        return misses

    def _join_first_that_fits(self, options: Floats, order: list[int]) -> int | None:
        """Where time is free, one that does not fit may as well wait for memory in the server's own queue."""
        for option in order:
            members = np.concatenate([self._members, options[:, option, None]], axis=1)
            if not self._discount or peak_bytes(Service(*members), self._room_bytes) <= self._room_bytes:
                self._take(members)
                return option
        return None

    def _take(self, members: Floats) -> None:
        self._members, self._batch, self._size = members, (batch := Service(*members)), members.shape[1]
        stall_s, pass_s, deepest = objective.load(batch, self._passes.fixed_s)
        self._stall_s, self._pass_s, self._fixed_s = float(stall_s), float(pass_s), self._passes.fixed_s[deepest]
        self._chunks = float(batch.chunks.sum())
        self._gap_s = _least(batch.gap_s, self._pass_s)
        self._discount = self._discount_at(self._size)
        long_epoch = self._size and self._epoch_s > _LONG_EPOCH_S
        if long_epoch and self._stall_s + batch.passes.max() * self._pass_s < self._epoch_s:
            self._discount = 0.0  # the GPU would go idle before the next decision

    def _discount_at(self, size: int) -> float:
        """The factor on prices, which fall as the batch empties."""
        emptiness = max(1 - size / max(self._prices.members, 1), 0)
        return self._tuning.price * exp(-self._tuning.discount * emptiness) if size else 0.0


def _least(limits_s: Floats, needed_s: float) -> float:
    """The tightest of the limits that are not already lost."""
    least_s: float = min([limit_s for limit_s in limits_s.tolist() if limit_s >= needed_s], default=inf)
    return least_s
