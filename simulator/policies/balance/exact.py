"""The optimum of the paper's problem, by a table of every subset of the users."""

from typing import ClassVar

import numpy as np

from simulator.errors import InputError
from simulator.policies.api.formulas import NO_CAPS, Formulas
from simulator.policies.api.problem import Plan, Problem
from simulator.policies.api.totals import Totals
from simulator.policies.balance.allocator import TENTHS, Grid, split
from simulator.policies.balance.search import Search
from simulator.policies.balance.split import Choice, Split, rest, served, settle
from simulator.request import Floats, Ints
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


def largest_single(problem: Problem, grid: Split) -> list[Choice]:
    """The largest batch that has all the memory, if anyone can be served."""
    choices = []
    for mode, shares, _ in grid.slots:
        if len(shares):
            formulas, memory = problem.formulas(mode), problem.free_bytes(mode == "sd")
            members = Search(formulas, formulas.eligible, shares[-1], memory).one()
            choices += [Choice(mode, members, float(shares[-1]), memory)] if members.any() else []
    return sorted(choices, key=lambda choice: -choice.members.sum())[:1]


def _best_pair(problem: Problem, shares: Floats, beat: int) -> list[Choice]:
    """The two batches that serve most, if that is more than `beat`. A subset is a number, with a bit for each user."""
    count, room = len(problem.users), problem.free_bytes(True)
    ad, sd = _every_subset(problem.formulas("ad")), _every_subset(problem.formulas("sd"))
    subsets = np.arange(1 << count)
    sizes = np.bitwise_count(subsets).astype(int)
    best: list[Choice] = []
    for share, other in zip(shares.tolist(), rest(shares).tolist(), strict=True):
        ad_sizes, sd_sizes = sizes * ad.fits(share, room), sizes * sd.fits(other, room)
        for size in range(sd_sizes.max(), 0, -1):
            if min(size + ad_sizes.max(), count) <= beat:
                break
            sd_bytes = np.where(sd_sizes == size, sd.kv_bytes, np.inf)
            # Reversed, the table is indexed by a subset's complement.
            counts = ad_sizes * (ad.kv_bytes + _least_within(sd_bytes, count)[::-1] <= room)
            first = int(counts.argmax())
            if counts[first] and counts[first] + size > beat:
                second = int(np.where(subsets & first, np.inf, sd_bytes).argmin())
                beat, spare = counts[first] + size, (room - ad.kv_bytes[first] - sd_bytes[second]) / 2
                best = [
                    Choice("ad", _bits(first, count) > 0, share, ad.kv_bytes[first] + spare),
                    Choice("sd", _bits(second, count) > 0, other, sd_bytes[second] + spare),
                ]
    return best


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
