"""The batch as `live` expects it to go on: its pace, its members' risk, their depths and their memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf

from simulator.policies.live.costs import Costs
from simulator.policies.live.need import LOGISTIC, Need, within
from simulator.policies.live.prices import Prices
from simulator.policies.live.tuning import Tuning

_STEP_S = 0.1  # the delay by which the members' risk is probed
_HORIZONS = (16, 64, 256, 1024, 2048, 4096, 8192, 16384)  # passes from now, at which the KV must fit
_LEAST_OPEN = 0.2  # of the GPU's time, that prompts are taken to leave
_GAP_USED = 0.9  # the part of a limit on gaps that a pass may take; the rest is for the radio's jitter


@dataclass(slots=True)
class BatchLoad:
    """Means over the recent past."""

    prompt_tokens_per_s: float = 0.0
    prefill_share: float = 0.0  # of the GPU's time, which those prompts took
    risk: float = 0.0  # the members'


class BatchForecast:
    """It is made at a review, and then told who joins and leaves. The others are taken to keep its pace."""

    def __init__(self, members: list[Need], costs: Costs, load: BatchLoad, period_s: float, tuning: Tuning) -> None:
        """Later arrivals are expected to bring that `load`. `period_s` is the time from pass to pass of late."""
        self.members = {need.job.id: need for need in members}
        self._tuning, self.costs, self.open = tuning, costs, max(1 - load.prefill_share, _LEAST_OPEN)
        prompt_tokens = round(load.prompt_tokens_per_s * period_s)
        self.passes = costs.passes(len(members) or 1, sum([need.depth + 1 for need in members]) or 1, prompt_tokens)
        # A longer pass meets more prompt tokens, and hides no more of them: those cost their whole time.
        token_s = self.passes.member_s[0] + sum(model.token_s for model in costs.machine.round(costs.depths[-1]).models)
        self._stretch = tuning.caution / max(min(1 - load.prompt_tokens_per_s * token_s, self.open), _LEAST_OPEN)
        self.behind_s = sum([need.prompt_s for need in members if need.job.prefill_tokens])  # a delay for them all
        self._add_up()
        self.risk = self.harm(_STEP_S) / _STEP_S  # the misses that a second's delay would cause

    def _add_up(self) -> None:
        work_s, context, self.deepest, member_s = 0.0, 0, 0, self.passes.member_s
        for need in self.members.values():
            work_s += need.work_s[need.depth] + member_s[need.depth]
            context += need.job.input_tokens + need.job.generated_tokens
            if need.depth > self.deepest:
                self.deepest = need.depth
        self.pass_s = self.passes.fixed_s[self.deepest] + work_s  # with no prompt in it
        self.mixed_s = self.costs.mixed_s(len(self.members), context)
        self.gapped = [need for need in self.members.values() if need.gap_s < inf]
        self._on_time: float | None = None

    def join(self, need: Need) -> None:
        self.members[need.job.id] = need
        self.behind_s += need.stall_s
        self._add_up()

    def withdraw(self, need: Need) -> None:
        """Undoes `join`."""
        del self.members[need.job.id]
        self.behind_s -= need.stall_s
        self._add_up()

    def advance(self, elapsed_s: float, gone: Sequence[int]) -> None:
        self.behind_s, self._on_time = max(self.behind_s - elapsed_s * (1 - self.open), 0), None
        if [number for number in gone if self.members.pop(number, None)]:
            self._add_up()

    def period_s(self, new: Need | None = None) -> float:
        """The time from one pass to the next, with a newcomer if there is one. Later prompts stretch it."""
        if new is None:
            return self.pass_s / self.open
        return self.period_s() + (self.work_s(new) + self._deeper_s(new.depth)) * self._stretch

    def work_s(self, need: Need) -> float:
        return need.work_s[need.depth] + self.passes.member_s[need.depth]

    def _deeper_s(self, depth: int) -> float:
        return max(self.passes.fixed_s[depth] - self.passes.fixed_s[self.deepest], 0)

    def harm(self, delay_s: float, new: Need | None = None) -> float:
        """The misses that a delay would cause among the members, and a newcomer's share of each gap."""
        period_s, members = self.period_s(), self.members.values()
        if self._on_time is None:
            self._on_time = sum([need.chance(period_s, self.behind_s) for need in members])
        harm = self._on_time - sum([need.chance(period_s, self.behind_s + delay_s) for need in members])
        if new and self.gapped:
            slower_s = self.period_s(new)
            harm += sum([need.within(period_s, need.gap_s) - need.within(slower_s, need.gap_s) for need in self.gapped])
        return harm

    def spare_s(self, prompted: Need) -> float:
        """The time that the others' limits on gaps leave in a pass, for that one's prompt."""
        gaps_s = [need.gap_s for need in self.gapped if need.gap_s > self.pass_s and need.job.id != prompted.job.id]
        return min(gaps_s, default=inf) * _GAP_USED - self.pass_s - self.mixed_s

    # Depths.

    def second_price(self, prices: Prices) -> float:
        """What a second of the GPU is worth, in misses."""
        members = self.risk + self._tuning.latency_price * len(self.members)
        return max(members * self._stretch, prices.work)

    def choose_depths(self, allowed: Callable[[Need], Sequence[int]], prices: Prices) -> None:
        """A pass is as slow as its deepest member's drafts make it. Under each such cap, each takes its best depth."""
        fixed_s, second = self.passes.fixed_s, self.second_price(prices)
        caps = range(max(self.deepest - 1, 0), min(self.deepest + 2, len(fixed_s)))
        periods_s = [self.period_s() + (fixed_s[cap] - fixed_s[self.deepest]) * self._stretch for cap in caps]
        choices = [self._best(need, allowed(need), caps, periods_s, second, prices) for need in self.members.values()]
        best = min(zip(*choices, strict=True), key=lambda each: sum([loss for loss, _ in each]), default=())
        for need, (_, depth) in zip(self.members.values(), best, strict=True):
            need.depth = depth
        self._add_up()

    def choose_depth(self, new: Need, allowed: Sequence[int], prices: Prices) -> None:
        """For a newcomer. If it goes deeper than the members, they all wait for its drafts."""
        second, least = self.second_price(prices), inf
        caps = range(self.deepest, min(self.deepest + 2, len(self.passes.fixed_s)) if self.members else allowed[-1] + 1)
        caps = caps if caps and caps[-1] >= allowed[0] else range(allowed[0], allowed[0] + 1)
        periods_s = [self.period_s() + self._deeper_s(cap) * self._stretch for cap in caps]
        for cap, (loss, depth) in zip(caps, self._best(new, allowed, caps, periods_s, second, prices), strict=True):
            if (loss := loss + second * self._deeper_s(cap) * new.tokens * new.rounds[depth]) < least:
                least, new.depth = loss, depth

    def _best(
        self, need: Need, allowed: Sequence[int], caps: range, periods_s: list[float], second: float, prices: Prices
    ) -> list[tuple[float, int]]:
        """For each cap, its least loss and the depth for that: its own miss, its work, and its stay."""
        member_s, allowed_s, steepness = self.passes.member_s, need.allowed_s - self.behind_s, need.steepness
        ways = []
        for depth in allowed:
            if depth <= caps[-1]:
                count = need.tokens * need.rounds[depth]
                taken_s = count * (need.work_s[depth] + member_s[depth]) + (need.warming_s if depth else 0)
                stay = count * (self._tuning.latency_price + prices.memory * need.end_bytes[depth])
                ways.append((depth, count, second * taken_s, stay))
        choices = []
        for cap, period_s in zip(caps, periods_s, strict=True):
            worth = need.within(period_s, need.gap_s) if need.gap_s < inf else 1
            least, best = inf, allowed[0]
            for depth, count, work, stay in ways:
                if depth > cap:
                    break
                if (loss := work + stay * period_s - worth * within(count * period_s, allowed_s, steepness)) < least:
                    least, best = loss, depth
            choices.append((least, best))
        return choices

    # Memory.

    def fits(self, new: Need, free_bytes: float, used_bytes: float) -> bool:
        """Whether the KV that it and the members are expected to hold stays within the room."""
        needs = [*self.members.values(), new]
        growths = [need.end_bytes[need.depth] - need.now_bytes[need.depth] for need in needs]
        if new.now_bytes[new.depth] + 2 * sum(growths) <= free_bytes:
            return True
        # Members may share their cached prefixes, and then hold less than their lengths say.
        own = min(used_bytes / sum([need.now_bytes[need.depth] for need in needs[:-1]], 1.0), 1)
        free_bytes -= new.now_bytes[new.depth] * max(own, new.job.prefill_tokens / new.job.input_tokens)
        for passes in _HORIZONS:
            if free_bytes < 0:
                break
            change = 0.0
            for need, growth in zip(needs, growths, strict=True):
                count = need.tokens * need.rounds[need.depth]
                going = within(passes, count, LOGISTIC / (need.job.predicted_std / need.tokens + 0.1))
                change += going * growth * passes / count - (1 - going) * own * need.now_bytes[need.depth]
            if change > free_bytes:
                return False
            if change < 0:
                break
        return free_bytes >= 0
