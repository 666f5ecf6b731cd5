"""Chooses a batch over time, where the largest is not the best: while it runs, others wait and expire.

A batch is worth the requests that it serves, less a price for the time that it holds the GPU. Each request that it
leaves, and that could still be served afterwards, adds its chance of that, less the price of its own time.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from simulator.policies.api.formulas import FAR_S, NO_CAPS, READY, Formulas
from simulator.policies.api.problem import Batch, Plan, Problem, with_neighbours
from simulator.policies.api.totals import ANY_NEIGHBOUR, NO_NEIGHBOUR, Totals
from simulator.policies.balance.outlook import BatchOutlook
from simulator.policies.balance.split import Split, spare_shares
from simulator.policies.balance.together import rest, without_heaviest
from simulator.request import Bools, Floats, Ints

# Fitted on simulated runs, on other seeds than the manual's.
_PRICE = 0.5  # of a second, as a part of the requests that the server admits in one
_SCARCE = 0.3  # the part of requests rejected from which the price is paid in full
_SURVIVOR = 0.6  # the chance that a request that can wait is served later
_UNSURE_SURVIVOR = 0.2  # the same where lengths are uncertain, and a later batch may well make it late
_CLEAR_GAIN = 0.05  # of the largest batch's members
_OVERHEAD = 3.0  # the GPU time that it will take then, with padding and its part of the passes, over its own work

_SLOW_UPLOAD = 0.25  # as a part of a batch's time; below it a pair gains nothing, and is not searched for
_LEVELS = 12  # of the caps on input length and on deadline that are tried
_SAMPLED_FINALISTS = 192  # batches that are tried on samples of the lengths
_FINALISTS = 512  # and, where lengths are known, those for which the requests left waiting are counted
_ONE_BATCH = Split((0.0, 1.0), (0.0, 1.0))  # of either mode


class Candidates(NamedTuple):
    """Batches that fit. Each is the users under some caps, in order of steps, up to the `last`."""

    order: Ints
    under: Bools  # [caps, place in `order`]
    caps: Ints
    last: Ints
    sizes: Floats
    totals: Totals

    def members(self, which: Ints, users: int) -> Bools:
        members = np.zeros((len(which), users), dtype=bool)
        members[:, self.order] = self.under[self.caps[which]] & (np.arange(len(self.order)) <= self.last[which, None])
        return members


def priced_plan(problem: Problem, grid: Split) -> Plan:
    """The one batch, of either mode, that is worth most, or BALANCE's pair if that is worth more."""
    running, ended_per_s = problem.running, problem.admitted_per_s + problem.rejected_per_s
    lost = problem.rejected_per_s / ended_per_s if ended_per_s else 0
    # With nobody lost, time is free, and only breaks ties.
    price = max(_PRICE * problem.admitted_per_s * min(lost / _SCARCE, 1), 1e-6)
    price /= 2 if problem.sharing == "ideal" else 1  # where a batch holds one slot of two
    can_wait_s = _can_wait_s(problem)
    outlook = BatchOutlook(problem) if any(user.predicted_std for user in problem.users) else None
    survivor = _UNSURE_SURVIVOR if outlook else _SURVIVOR
    deferred_worth = survivor * np.maximum(1 - price * _OVERHEAD * problem.formulas("ad").alone().demand.work_s, 0)

    best, most = Plan(), -np.inf
    for mode, shares, _ in grid.slots:
        shares = spare_shares(running, shares[shares < 1]) if running else shares[-1:]
        found = len(shares) and _candidates(problem.formulas(mode), shares[-1], problem.free_bytes(mode == "sd"))
        if not found:
            continue
        end_s = found.totals.finish_s(shares[:, None], ANY_NEIGHBOUR if running else NO_NEIGHBOUR)  # [share, batch]
        other_s = running.rest.finish_s(rest(shares))[:, None] + 0 * end_s if running else 0 * end_s
        held_s = np.where(end_s > found.totals.budget_s, np.inf, end_s + other_s)
        worth = found.sizes - price * held_s.min(axis=0)

        finalists = _spread(found.sizes, worth) if outlook else np.argsort(-worth, kind="stable")[:_FINALISTS]
        share, members = held_s[:, finalists].argmin(axis=0), found.members(finalists, len(problem.users))
        on_time, end_s, other_s = found.sizes[finalists], end_s[share, finalists], other_s[share, finalists]
        if outlook:
            on_time, end_s = outlook.of(problem.formulas(mode), members, found.totals.ready_s[finalists], end_s)
        survivors = (can_wait_s > (np.minimum(end_s, other_s) if running else end_s)[:, None]) & ~members
        worth = on_time - price * (end_s + other_s) + survivors @ deferred_worth
        if worth[top := int(worth.argmax())] > most:
            best, most = Plan([Batch(mode, members[top].nonzero()[0].tolist(), float(shares[share[top]]))]), worth[top]

    def worth_of(plan: Plan) -> float:
        on_time, end_s = 0.0, 0.0
        for batch, other in with_neighbours(plan.batches):
            count, start_s, ends_s = np.array(
                [[len(batch.users)], [problem.totals(batch).ready_s], [problem.finish_s(batch, other)]]
            )
            if outlook:
                count, ends_s = outlook.of(problem.formulas(batch.mode), problem.members(batch)[None], start_s, ends_s)
            on_time, end_s = on_time + count.item(), max(end_s, ends_s.item())
        left = ~np.any([problem.members(batch) for batch in plan.batches], axis=0)
        return float(on_time - price * end_s + (left & (can_wait_s > end_s)) @ deferred_worth)

    # The best of many batches on few samples is partly lucky, so it must clearly beat the plain largest one.
    largest = _ONE_BATCH.plan(problem) if outlook and not running else Plan()
    if largest.batches and (worth_of_largest := worth_of(largest) + _CLEAR_GAIN * largest.served) > most:
        best, most = largest, worth_of_largest
    if _pair_may_pay(problem, best, can_wait_s >= 0) and (pair := grid.plan(problem)).served > best.served:
        best = pair if worth_of(pair) > most else best
    return _beside_running(problem, best) if running and best.batches else best


def _spread(sizes: Floats, worth: Floats) -> Ints:
    """The best few batches of each size, since those that are best by the predictions are too large."""
    order = np.lexsort((-worth, sizes))
    rank = np.arange(len(order)) - sizes[order].searchsorted(sizes[order])
    return order[np.argsort(rank, kind="stable")[:_SAMPLED_FINALISTS]]


def _beside_running(problem: Problem, plan: Plan) -> Plan:
    """Without those members whose transfers would make either batch late."""
    (batch,) = plan.batches
    while batch.users and not problem.feasible(batch):
        members = without_heaviest(problem.formulas(batch.mode), problem.members(batch))
        batch = replace(batch, users=members.nonzero()[0].tolist())
    return Plan([batch] if batch.users else [])


def _pair_may_pay(problem: Problem, single: Plan, hopeful: Bools) -> bool:
    """Under time-slicing nothing joins a running batch. A second one lets slow uploads overlap the first's passes."""
    if problem.sharing != "time-slice" or not 0 < single.served < hopeful.sum():
        return False
    return bool(problem.formulas("ad").ready_s[hopeful].max() > _SLOW_UPLOAD * problem.finish_s(single.batches[0]))


def _can_wait_s(problem: Problem) -> Floats:
    """How long each could wait and still be on time alone. `max_batch_s` limits a batch, and not the wait for one."""
    alone = [problem.formulas(mode).alone() for mode in ("ad", "sd")]
    alone_s = np.min([np.where(each.slack_s(1.0) >= 0, each.finish_s(1.0), FAR_S) for each in alone], axis=0)
    can_wait_s: Floats = np.array([user.deadline_s - user.download_s for user in problem.users]) - alone_s
    return can_wait_s


def _candidates(formulas: Formulas, share: float, memory_bytes: float) -> Candidates | None:
    order = np.lexsort((formulas.budget_s, formulas.steps))
    order = order[formulas.alone().fits(share, memory_bytes)[order]]
    if not (size := len(order)):
        return None
    caps = formulas.caps[:, order]
    levels = np.sort(caps[:3])
    # Uploads are capped only where they differ enough to matter.
    uneven = levels[READY, -1] - levels[READY, 0] > 0.05 * formulas.alone().finish_s(share)[order].mean()
    under = np.ones((1, size), dtype=bool)
    for cap, count in enumerate((min(size, _LEVELS), min(size, _LEVELS), min(size, 3) if uneven else 1)):
        tried = levels[cap, np.arange(1, count + 1) * size // count - 1]
        under = (under[:, None] & (caps[cap] <= tried[:, None])).reshape(-1, size)

    sums = (formulas.sums[:, None, order] * under).cumsum(axis=2)
    highest = np.maximum.accumulate(np.where(under, caps[:, None], NO_CAPS[:, None, None]), axis=2)
    totals = formulas.combine(sums, highest)
    fitting = (totals.fits(share, memory_bytes) & under).nonzero()
    if not len(fitting[0]):
        return None
    return Candidates(order, under, fitting[0], fitting[1], sums[0][fitting], totals.at(fitting))
