"""`balance-plus`: the best allocator that we have found for two padded batches."""

import numpy as np

from simulator.policies.api.problem import Plan, Problem
from simulator.policies.balance.allocator import TENTHS, Allocator, Grid, split
from simulator.policies.balance.beam import best_pair
from simulator.policies.balance.exact import largest_single
from simulator.policies.balance.pricing import priced_plan
from simulator.policies.balance.split import Split, settle, worth_joining
from simulator.policies.balance.together import batches_interact, fitted_pair, rest, served
from simulator.policies.balance.uploads import with_uploads_ending_together
from simulator.request import Mode

_ROOM_TO_GROW = 2  # users that a pair may lack, and still serve most once it has been fitted together


class BalancePlus(Allocator):
    """Our best static allocator: any two batches, in pooled memory. Over time it puts a price on the GPU's time."""

    compute_shares: Grid = TENTHS
    memory_shares: Grid = TENTHS  # only for BALANCE's own answer, which it starts from

    def plan(self, problem: Problem) -> Plan:
        if not problem.users or (problem.running and not worth_joining(problem, problem.running)):
            return Plan()
        grid = split(tuple(self.compute_shares), tuple(self.memory_shares))
        over_time = problem.running or problem.rejected_per_s or any(user.predicted_std for user in problem.users)
        plan = priced_plan(problem, grid) if over_time else self._largest(problem, grid)
        return with_uploads_ending_together(problem, plan) if problem.sets_band else plan

    def _largest(self, problem: Problem, grid: Split) -> Plan:
        best, shares = max(grid.choose(problem), largest_single(problem, grid), key=served), grid.between
        interact = batches_interact(problem)
        either_way = np.union1d(shares, rest(shares))  # two batches of one mode can change places
        pairs: tuple[tuple[Mode, Mode], ...] = (("ad", "sd"), ("ad", "ad"), ("sd", "sd"))
        for modes in pairs:
            tried = either_way if modes[0] == modes[1] else grid.between
            found = best_pair(problem, modes, tried, served(best) - _ROOM_TO_GROW * interact)
            if interact and len(found) == 2:
                found = fitted_pair(problem, found, tried, [problem.formulas(mode).eligible for mode in modes])
            if served(found) > served(best):
                best, shares = found, tried
        return settle(problem, best, shares)
