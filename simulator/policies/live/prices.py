"""Prices under overload, from the best steady way to serve requests like the recent ones.

If a pass comes every T seconds, its fixed time takes a known part of the GPU, each request has a known chance of
being on time, and those served share the rest of the time and the memory. That is a knapsack, and so is each cell's
uplink. A price is that at which the first request to be left out breaks even. It is 0 if nearly everyone fits.
"""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from simulator.hardware.machine import Machine
from simulator.policies.live.costs import Passes
from simulator.policies.live.need import Need
from simulator.policies.live.tuning import Tuning
from simulator.request import Floats

_SPARE = np.geomspace(0.9, 0.08, 14)[:, None]  # the passes' fixed time over T
_RECENT, _RECENT_S = 256, 60.0  # the arrivals that prices are made from
_FEW = 8  # arrivals, which say too little
_BURST = 1.6  # the draft is judged at this many times the load
_SWITCH = 0.0025  # the part of the arrivals that loading or unloading the draft must gain


@dataclass(frozen=True)
class Prices:
    """In requests that would be shut out."""

    work: float = 0.0  # of a second of the GPU
    memory: float = 0.0  # of a byte for a second
    period_s: float = 0.0  # T
    members: float = 1.0  # in the batch
    served: float = 1.0  # the part of the arrivals that is on time
    arrivals_per_s: float = 0.0
    patience_s: tuple[float, ...] = ()  # equally likely times for which an arrival's prompt could wait
    airtime: Mapping[int, float] = field(default_factory=dict)  # of a second of each cell's uplink

    def of(self, need: Need, taken_s: float) -> float:
        """Of a request's memory, and of the time that it takes of the GPU."""
        held = need.tokens * need.rounds[need.depth] * (need.now_bytes[need.depth] + need.end_bytes[need.depth]) / 2
        return self.work * taken_s + self.memory * held * self.period_s

    def fill(self, members: int) -> float:
        """The part of the prices that holds in a batch of that size. An emptier one shuts out fewer."""
        return min(members / self.members, 1) ** 2

    def blocked(self, queued_s: float) -> float:
        """The arrivals whose first tokens would be late behind prompts that take so long."""
        late_s = sum([queued_s - wait_s for wait_s in self.patience_s if wait_s < queued_s])
        return late_s and late_s * self.arrivals_per_s / len(self.patience_s)


class RecentArrivals(NamedTuple):
    """An entry for each. The last three have a row for each depth."""

    allowed_s: Floats
    steepness: Floats
    gap_s: Floats
    worth: Floats  # its chance on an idle server
    prefill_tokens: Floats
    prefill_s: Floats
    warming_s: Floats
    draftable: Floats
    cell: Floats
    airtime_s: Floats
    passes: Floats
    work_s: Floats
    kv_bytes: Floats

    @classmethod
    def of(cls, needs: list[Need]) -> "RecentArrivals":
        rows = [
            (need.allowed_s, need.steepness, need.gap_s, need.first_chance(need.prefill_s + job.whole_band_s + 1e-9),
             job.prefill_tokens, need.prefill_s, need.warming_s, job.draftable, job.cell, job.whole_band_s, need.tokens,
             *need.rounds, *need.work_s, *need.now_bytes, *need.end_bytes)
            for need in needs for job in [need.job]
        ]  # fmt: skip
        table = np.array(rows).T
        rounds, work_s, now_bytes, end_bytes = np.split(table[11:], 4)
        return cls._make([*table[:10], rounds * table[10], work_s, (now_bytes + end_bytes) / 2])

    def with_prompts(self, scale: float, passes: Passes, mixed_s: float) -> "RecentArrivals":
        """With that many times the tokens to compute. `prefill_s` is then all that they add, in the best chunks."""
        tokens = scale * self.prefill_tokens
        counts = np.ceil(tokens / np.array(passes.chunks)[:, None]).clip(1)
        chunks_s = counts * (np.interp(tokens / counts, passes.chunks, passes.chunk_s) + mixed_s)
        prefill_s = (scale * self.prefill_s + chunks_s.min(axis=0)).clip(0)
        return self._replace(prefill_tokens=tokens, prefill_s=prefill_s, warming_s=scale * self.warming_s)


class Pricer:
    """Keeps the prices, and whether the draft is worth its memory."""

    def __init__(self, depths: list[int], tuning: Tuning) -> None:
        self.prices, self.draft_wanted = Prices(), max(depths) > 0
        self._depths, self._tuning = depths, tuning
        self._recent: deque[tuple[float, Need]] = deque(maxlen=_RECENT)
        self._seen = self._unseen = 0
        self._crowding = 1.0  # the prompt tokens to compute with the draft loaded, over those without it

    def note(self, now_s: float, need: Need) -> bool:
        """Takes in an arrival that has some limit. Returns whether the prices are due for an update."""
        recent = self._recent
        recent.append((now_s, need))
        self._seen, self._unseen = self._seen + 1, self._unseen + 1
        # The earlier half is left out, since predictions from history start poor.
        while recent[0][0] < now_s - _RECENT_S or len(recent) > max(self._seen // 2, 2 * _FEW):
            recent.popleft()
        if len(recent) < _FEW:
            self.prices = Prices()
        return self._unseen >= max(len(recent) // 3, _FEW) <= len(recent)

    def update(self, machine: Machine, passes: Passes, mixed_s: float) -> None:
        self._unseen, tuning = 0, self._tuning
        # The rate of a few arrivals is uncertain, so it is taken at two standard deviations below what was seen.
        span_s = (self._recent[-1][0] - self._recent[0][0] + tuning.horizon_s) * (1 + 2 / len(self._recent) ** 0.5)
        arrivals, airtime = _price_cells(RecentArrivals.of([need for _, need in self._recent]), span_s, tuning)
        if self.draft_wanted:
            evicted = sum([need.job.evicted_tokens for _, need in self._recent])
            self._crowding = (tokens := arrivals.prefill_tokens.sum() + 1) / max(tokens - evicted, 1)
        scales = (1 / self._crowding, 1) if self.draft_wanted else (1, self._crowding)
        prompted = [arrivals.with_prompts(scale, passes, mixed_s) for scale in scales]  # with the draft out, and in

        def plan(depths: list[int], load: float = 1) -> Prices:
            """Goes deeper for as long as that serves more."""
            best, room_bytes = Prices(served=-1), machine.kv_room_bytes(loaded := depths[-1] > 0)
            for depth in depths:
                found = steady_plan(prompted[loaded], passes, depth, span_s / load, room_bytes, tuning)
                if found.served <= best.served and depth > 1:
                    break
                best = max(best, found, key=lambda each: each.served)
            return best

        if len(self._depths) > 1:
            gain = plan(self._depths[1:], _BURST).served - plan([0], _BURST).served
            self.draft_wanted = gain > (-_SWITCH if self.draft_wanted else _SWITCH)
        waits_s = np.sort([need.job.ttft_limit_s - need.job.waited_s - need.prompt_s for _, need in self._recent])
        waits_s = (waits_s[waits_s > 0] - 3 * passes.fixed_s[0]).clip(0)
        patience_s = tuple(waits_s[len(waits_s) // 16 :: len(waits_s) // 8 or 1].tolist())
        rate = len(waits_s) / span_s
        self.prices = replace(
            plan(self._depths if self.draft_wanted else [0]),
            airtime=airtime,
            arrivals_per_s=rate,
            patience_s=patience_s,
        )


def _price_cells(arrivals: RecentArrivals, span_s: float, tuning: Tuning) -> tuple[RecentArrivals, dict[int, float]]:
    """With no worth for those that their cells have no time for, and each such cell's price."""
    prices, worth = {}, arrivals.worth.copy()
    for cell in set(arrivals.cell[arrivals.airtime_s > 0].tolist()) - {-1}:
        order = np.flatnonzero(arrivals.cell == cell)
        order = order[arrivals.airtime_s[order].argsort()]
        left_out = order[arrivals.airtime_s[order].cumsum() > span_s]
        if len(left_out) > tuning.tolerance * len(order):
            prices[int(cell)], worth[left_out] = 1 / arrivals.airtime_s.item(left_out[0]), 0
    return arrivals._replace(worth=worth), prices


def steady_plan(
    arrivals: RecentArrivals, passes: Passes, depth: int, span_s: float, room_bytes: float, tuning: Tuning
) -> Prices:
    """For the arrivals of `span_s`, if all that can draft do so at that depth. Arrays are by T and request."""
    depths = depth * arrivals.draftable.astype(int)
    own, period_s = (depths, np.arange(len(depths))), passes.fixed_s[depth] / _SPARE
    count, stall_s = arrivals.passes[own], arrivals.prefill_s + arrivals.warming_s * (depths > 0)
    ratio = np.minimum((arrivals.allowed_s - stall_s - arrivals.airtime_s) / count, arrivals.gap_s) / period_s
    chance = arrivals.worth * (1 - 1 / (1 + ratio.clip(0, 10) ** arrivals.steepness))
    work_s = stall_s + count * (arrivals.work_s[own] + np.take(passes.member_s, depths))
    time, stay = work_s.clip(1e-6) / span_s / (1 - _SPARE), count * period_s / span_s
    memory = stay * arrivals.kv_bytes[own] / room_bytes

    value = chance / (time + memory)
    order = np.arange(len(_SPARE))[:, None], (-value).argsort(axis=1)
    fits = (time[order].cumsum(axis=1) <= 1) & (memory[order].cumsum(axis=1) <= 1)
    served = (chance[order] * fits).mean(axis=1)
    best = int(served.argmax())
    taken, left_out = np.split(order[1][best], [fits[best].sum()])
    short = chance[best, left_out].sum() > tuning.tolerance * len(depths)
    margin = float(value[best, left_out[0]]) / span_s if short else 0.0
    members = max(float(stay[best, taken].sum()), 1)
    return Prices(
        margin / (1 - _SPARE.item(best)), margin / room_bytes, period_s.item(best), members, served.item(best)
    )
