"""The optimum of the paper's problem, by a table of every subset of the users."""

from typing import ClassVar

import numpy as np

from simulator.errors import InputError
from simulator.policies.api.formulas import NO_CAPS, Formulas
from simulator.policies.api.problem import Plan, Problem
from simulator.policies.api.totals import NO_NEIGHBOUR, Totals, slack_together_s
from simulator.policies.balance.allocator import TENTHS, Grid, split
from simulator.policies.balance.search import Search
from simulator.policies.balance.split import Split, settle
from simulator.policies.balance.together import Proposal, filled, rest, served
from simulator.request import Bools, Floats, Ints
from simulator.validation import Section


class Exact(Section):
    """The optimum for one AD and one SD batch, with their memory pooled. For up to 16 users."""

    compute_shares: Grid = TENTHS

    needs_draft: ClassVar[bool] = True
    most_users: ClassVar[int] = 16

    def plan(self, problem: Problem) -> Plan:
        if len(problem.users) > self.most_users:
            raise InputError(
                f"users: exact takes at most {self.most_users} users, not {len(problem.users)}, because its time "
                "doubles with each one. Use fewer, or the policy balance-plus."
            )
        grid = split(tuple(self.compute_shares), (0, 1))
        if problem.running or not problem.users:
            return grid.plan(problem)
        single = largest_single(problem, grid)
        return settle(problem, _best_pair(problem, grid.between, served(single)) or single, grid.between)


def largest_single(problem: Problem, grid: Split) -> list[Proposal]:
    """The largest batch that has all the memory, if anyone can be served."""
    choices = []
    for mode, shares, _ in grid.slots:
        if len(shares):
            formulas, memory = problem.formulas(mode), problem.free_bytes(mode == "sd")
            members = Search(formulas, formulas.eligible, shares[-1], memory).one()
            choice = Proposal(mode, members, float(shares[-1]), memory)
            if members.any():
                choices.append(filled(problem, choice, formulas.eligible) if formulas.shares_cells else choice)
    return sorted(choices, key=lambda choice: -choice.members.sum())[:1]


def _best_pair(problem: Problem, shares: Floats, beat: int) -> list[Proposal]:
    """The two batches that serve most, if that is more than `beat`. A subset is a number, with a bit for each user."""
    count, room = len(problem.users), problem.free_bytes(True)
    ad, sd = _every_subset(problem.formulas("ad")), _every_subset(problem.formulas("sd"))
    subsets = np.arange(1 << count)
    sizes = np.bitwise_count(subsets).astype(int)
    best: list[Proposal] = []
    for share, other in zip(shares.tolist(), rest(shares).tolist(), strict=True):
        ad_sizes, sd_sizes = sizes * ad.fits(share, room, NO_NEIGHBOUR), sizes * sd.fits(other, room, NO_NEIGHBOUR)
        for size in range(sd_sizes.max(), 0, -1):
            if min(size + ad_sizes.max(), count) <= beat:
                break
            seconds = np.flatnonzero(sd_sizes == size)
            partners = sd.at(seconds)
            firsts = np.flatnonzero(ad_sizes > max(beat - size, 0))
            firsts = firsts[_may_pair(ad.at(firsts), firsts, partners, seconds, share, room, count)]
            for first in firsts[np.argsort(-sizes[firsts], kind="stable")].tolist():
                usable = (seconds & first == 0) & (slack_together_s(ad.at(first), partners, share, other) >= 0)
                sd_bytes = np.where(usable, partners.kv_bytes, np.inf)
                if (spare := (room - ad.kv_bytes[first] - sd_bytes.min()) / 2) >= 0:
                    beat = sizes[first] + size
                    best = [
                        Proposal("ad", _bits(first, count) > 0, share, ad.kv_bytes[first] + spare),
                        Proposal("sd", _bits(seconds[sd_bytes.argmin()], count) > 0, other, sd_bytes.min() + spare),
                    ]
                    break
    return best


def _may_pair(ad: Totals, firsts: Ints, sd: Totals, seconds: Ints, share: float, room: float, count: int) -> Bools:
    """Whether each AD batch leaves an SD batch that fits in memory with it, and one that it can run beside."""

    def least(values: Floats) -> Floats:
        table = np.full(1 << count, np.inf)
        table[seconds] = values
        return _least_within(table, count)[::-1][firsts]  # reversed, it is indexed by a subset's complement

    fits = ad.kv_bytes + least(sd.kv_bytes) <= room
    if ad.sharing != "partitioned":
        return fits
    # Both are delayed by the lesser of their contentions.
    ad_s, sd_s = ad.as_neighbour(share).contention_s, sd.as_neighbour(1 - share).contention_s
    ad_slack_s, sd_slack_s = ad.slack_s(share, NO_NEIGHBOUR), sd.slack_s(1 - share, NO_NEIGHBOUR)
    bears_ad = (ad_s <= ad_slack_s) & (ad_s <= -least(-sd_slack_s))
    return fits & (bears_ad | (least(np.where(sd_s <= sd_slack_s, sd_s, np.inf)) <= ad_slack_s))  # type: ignore[no-any-return]


def _every_subset(formulas: Formulas) -> Totals:
    sums, caps, allowed = np.zeros((len(formulas.sums), 1)), NO_CAPS[:, None], np.ones(1, dtype=bool)
    for user, eligible in enumerate(formulas.eligible):
        sums = np.hstack((sums, sums + formulas.sums[:, [user]]))
        caps = np.hstack((caps, np.maximum(caps, formulas.caps[:, [user]])))
        allowed = np.concatenate((allowed, allowed & eligible))
    totals = formulas.combine(sums, caps)
    return totals._replace(budget_s=np.where(allowed, totals.budget_s, -np.inf))


def _least_within(values: Floats, count: int) -> Floats:
    """For each subset, the least of `values` over its own subsets."""
    least = values.copy()
    for bit in range(count):
        halves = least.reshape(-1, 2, 1 << bit)
        np.minimum(halves[:, 1], halves[:, 0], out=halves[:, 1])
    return least


def _bits(subset: int, count: int) -> Ints:
    return subset >> np.arange(count) & 1
