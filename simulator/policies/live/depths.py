"""The members' depths. A pass is as slow as its deepest member's drafts make it, and everyone waits for them."""

from dataclasses import replace
from math import inf
from operator import itemgetter

from simulator.policies.live.estimate import Options, Service
from simulator.policies.live.objective import (
    GAP_USED,
    LATENCY_PRICE,
    SAFE,
    Conditions,
    displaced,
    load,
    miss,
    peak_bytes,
    slack,
)

_STEP_S = 1e-3
_MOST_SPARE = 0.7  # however light the load, depths leave room for a burst of arrivals


def choose_depths(options: list[Options], present: list[Service], conditions: Conditions) -> list[Service]:
    """Of the present depths and those proposed for each cap, the set with the least loss that keeps every limit."""
    fixed_s, room_bytes = conditions.passes.fixed_s, conditions.room_bytes
    if conditions.prices.spare > _MOST_SPARE:
        conditions = replace(conditions, prices=replace(conditions.prices, spare=_MOST_SPARE))
    tried = [present] if all(now.depth in ways for now, ways in zip(present, options, strict=True)) else []
    tried += [batch for batch in _proposals(options, present, conditions) if batch != present]
    if tried == [present]:
        return present
    longest_s = max(min([now.gap_s for now in present]) * GAP_USED, load(present, fixed_s)[1])
    for _, batch in sorted([(_loss(batch, conditions), batch) for batch in tried], key=itemgetter(0)):
        if batch is present:
            break
        # The draft computes a decoding member's context in one pass, which must not be too long a gap.
        warming_s = sum(
            [new.stall_s - now.stall_s for new, now in zip(batch, present, strict=True) if new.stall_s > now.stall_s]
        )
        if load(batch, fixed_s)[1] + warming_s <= longest_s:
            peak = peak_bytes(batch, room_bytes)
            if peak <= room_bytes or peak <= peak_bytes(present):
                return batch
    return present


def _proposals(options: list[Options], present: list[Service], conditions: Conditions) -> list[list[Service]]:
    """For each cap, each member's best depth: by its own loss, and what its work and prefill add to the others'."""
    fixed_s, prices, caution = conditions.passes.fixed_s, conditions.prices, conditions.caution
    stall_s, pass_s, deepest = load(present, fixed_s)
    stalled = slowed = 0.0  # the members' loss from a second more of S, and of P
    for now in present:
        mean_s, std_s = slack(now, stall_s, pass_s)
        stalled, slowed = stalled + LATENCY_PRICE, slowed + LATENCY_PRICE * now.passes
        if mean_s - _STEP_S * now.passes < SAFE * std_s:
            chance = miss(mean_s, std_s)
            stalled += caution * (miss(mean_s - _STEP_S, std_s) - chance) / _STEP_S
            slowed += caution * (miss(*slack(now, stall_s, pass_s + _STEP_S)) - chance) / _STEP_S

    least_cap = max(map(min, options))
    proposals = [] if least_cap else [[ways[0] for ways in options]]
    for cap in range(least_cap or 1, max(map(max, options)) + 1):
        cap_s, batch = fixed_s[cap], []
        period_s = pass_s - fixed_s[deepest] + cap_s
        for ways in options:
            least = inf
            for depth, way in ways.items():
                if depth > cap:
                    break
                loss = displaced(way, cap_s, prices) + stalled * way.stall_s + slowed * way.work_s
                loss += LATENCY_PRICE * way.passes * period_s
                if loss < least and (loss := loss + caution * miss(*slack(way, stall_s, period_s))) < least:
                    best, least = way, loss
            batch.append(best)
        if batch not in proposals:
            proposals.append(batch)
    return proposals


def _loss(batch: list[Service], conditions: Conditions) -> float:
    """The members' part of the objective."""
    prices, caution, loss = conditions.prices, conditions.caution, 0.0
    stall_s, pass_s, deepest = load(batch, conditions.passes.fixed_s)
    fixed_s = conditions.passes.fixed_s[deepest]
    for member in batch:
        loss += caution * miss(*slack(member, stall_s, pass_s)) + displaced(member, fixed_s, prices)
        loss += LATENCY_PRICE * (stall_s + member.passes * pass_s)
    return loss
