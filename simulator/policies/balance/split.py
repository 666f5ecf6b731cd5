"""Algorithm 3 of the paper: two batches that split the GPU's compute and memory at the points of a grid."""

from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

import numpy as np

from simulator.policies.api.problem import Batch, Plan, Problem, Running
from simulator.policies.api.totals import ANY_NEIGHBOUR, Totals, slack_together_s
from simulator.policies.balance.search import Search, tighten
from simulator.policies.balance.together import (
    Proposal,
    batches_interact,
    filled,
    fitted_pair,
    rest,
    served,
    without_heaviest,
)
from simulator.request import Bools, Floats, Mode

_SAMPLED = 5  # waiting users, whose uploads stand for all
_UPLOADING = 0.5  # of the time that the running batch's passes have left


class Slot(NamedTuple):
    mode: Mode
    shares: Floats  # of compute: above 0, and rising
    memory_share: float  # the most that it may have


class Split:
    """The first slot has the share z of compute and lambda of memory, and chooses its users first."""

    def __init__(
        self, compute_shares: Sequence[float], memory_shares: Sequence[float], second: Mode = "sd", strict: bool = False
    ) -> None:
        shares = np.array(sorted(set(compute_shares)), dtype=float)
        rests = rest(shares)[::-1]
        self.slots = (
            Slot("ad", shares[shares > 0], max(memory_shares)),
            Slot(second, rests[rests > 0], 1 - min(memory_shares)),
        )
        self.between = shares[(shares > 0) & (rest(shares) > 0)]  # the values of z that leave room for two
        self._memory_between = np.array(sorted({part for part in memory_shares if 0 < part < 1}))
        self._drafting = second == "sd"
        self._strict = strict  # AD is only for those who cannot be drafted

    def plan(self, problem: Problem) -> Plan:
        if not problem.users:
            return Plan()
        if problem.running:
            return self.fill(problem, problem.running)
        return settle(problem, self.choose(problem), self.between, self._strict)

    def choose(self, problem: Problem) -> list[Proposal]:
        """The grid point that serves most. One batch wins a tie with two, which leaves a slot free."""
        searches: list[Search] = []
        best: list[Proposal] = []
        merit = (0, 0.0, 0.0)
        for mode, shares, memory_share in self.slots:
            if not len(shares) or not (allowed := _allowed(problem, mode, self._strict)).any():
                continue
            # As in the paper, the draft's weights count unless z is 1.
            memory = memory_share * problem.free_bytes(self._drafting and (mode == "sd" or shares[-1] < 1))
            searches.append(search := Search(problem.formulas(mode), allowed, shares[-1], memory))
            choice = Proposal(mode, search.one(), float(shares[-1]), memory)
            if search.formulas.shares_cells or (problem.sharing == "partitioned" and choice.share < 1):
                choice = filled(problem, choice, allowed)
            totals = problem.formulas(mode).totals(choice.members)
            score = (served([choice]), -float(totals.budget_s), -float(totals.finish_s(shares[-1])))
            if score[0] and score > merit:
                best, merit = [choice], score
        if len(searches) < 2 or merit[0] >= (searches[0].hopeful | searches[1].hopeful).sum():
            return best
        if not batches_interact(problem):
            return self._pair(problem, searches[0], searches[1], merit[0]) or best
        if pair := self._pair(problem, searches[0], searches[1], 0):
            pair = fitted_pair(problem, pair, self.between, [search.hopeful for search in searches])
        return max(best, pair, key=served)

    def fill(self, problem: Problem, running: Running) -> Plan:
        """A largest batch for the free slot, on compute that the running batch can spare."""
        if not worth_joining(problem, running):
            return Plan()
        mode, _, memory_share = self.slots[running.mode == "ad"]
        shares = spare_shares(running, self.between if mode == "ad" else rest(self.between)[::-1])
        if not len(shares) or not (allowed := _allowed(problem, mode, self._strict)).any():
            return Plan()
        room = problem.machine.kv_room_bytes(self._drafting)
        memory = min(problem.free_bytes(self._drafting), memory_share * room)
        members = Search(problem.formulas(mode), allowed, shares[-1], memory).one(tightest=True)
        while members.any():
            totals = problem.formulas(mode).totals(members)
            usable = totals.slack_s(shares, running.rest.as_neighbour(rest(shares))) >= -1e-9
            if (usable := usable & running.bears(rest(shares), totals.as_neighbour(shares))).any():
                share = evenest(totals, running.rest, shares[usable])
                return Plan([Batch(mode, members.nonzero()[0].tolist(), share)], round(1 - share, 12))
            members = without_heaviest(problem.formulas(mode), members)
        return Plan()

    def _pair(self, problem: Problem, first: Search, second: Search, beat: int) -> list[Proposal]:
        """The best grid point with two batches, if it serves more than `beat`."""
        room = problem.free_bytes(self._drafting)
        shares, memories = self.between, self._memory_between * room
        if room <= 0 or not len(shares) or not len(memories):
            return []

        # A batch that is largest with the most memory is also largest with any less that it fits in.
        batches = first.largest(first.hopeful[None], shares, np.full(len(shares), memories[-1]))
        needed = memories[:-1].searchsorted(first.formulas.totals(batches).kv_bytes)
        point, less = np.nonzero(np.arange(len(memories)) < needed[:, None])
        if len(point):
            batches = np.vstack([batches, first.largest(first.hopeful[None], shares[point], memories[less])])
        shares, memories = np.concatenate((shares, shares[point])), memories[np.concatenate((needed, less))]

        rests = rest(shares)
        found = second.best(second.hopeful & ~batches, rests, room - memories, batches.sum(axis=1), beat)
        if found is None:
            return []
        at, members = found
        return [
            Proposal("ad", batches[at], float(shares[at]), memories[at]),
            Proposal(self.slots[1].mode, members, float(rests[at]), room - memories[at]),
        ]


def settle(problem: Problem, choices: list[Proposal], shares: Floats, strict: bool = False) -> Plan:
    """Evens out two batches' slack, over the first's `shares`, and moves to batches with tighter deadlines."""
    if len(choices) == 2:
        first, second = (problem.formulas(choice.mode).totals(choice.members) for choice in choices)
        share = evenest(first, second, shares)
        choices = [choices[0]._replace(share=share), choices[1]._replace(share=round(1 - share, 12))]
    batches = []
    spare = ~np.any([choice.members for choice in choices], axis=0)
    for mode, members, share, memory in choices:
        settled = tighten(problem.formulas(mode), members, spare & _allowed(problem, mode, strict), share, memory)
        spare = (spare | members) & ~settled
        batches.append(Batch(mode, settled.nonzero()[0].tolist(), share))
    if len(batches) == 2 and batches_interact(problem) and not problem.feasible(*batches):  # one has crowded the other
        batches = [Batch(mode, members.nonzero()[0].tolist(), share) for mode, members, share, _ in choices]
    return Plan(batches)


def _allowed(problem: Problem, mode: Mode, strict: bool) -> Bools:
    return ~problem.formulas("sd").eligible if strict and mode == "ad" else problem.formulas(mode).eligible


def worth_joining(problem: Problem, running: Running) -> bool:
    """Whether a second batch should start now, and not wait for the GPU.

    On a partitioned card two batches read the weights twice, and go little faster than by turns. A second one then
    pays only where one of the two would spend much of that time uploading.
    """
    if problem.sharing != "partitioned":
        return True
    sample = problem.users[:: -(-len(problem.users) // _SAMPLED)]
    uploads_s = float(running.rest.ready_s) - running.pass_end_s, median(user.upload_s for user in sample)
    return bool(max(uploads_s) >= _UPLOADING * running.rest.demand.on_share_s(1.0, problem.sharing))


def spare_shares(running: Running, shares: Floats) -> Floats:
    """Those of `shares` that a new batch may take from the running one."""
    spare: Floats = shares[running.bears(rest(shares), ANY_NEIGHBOUR)]
    return spare


def evenest(first: Totals, second: Totals, shares: Floats) -> float:
    """Among `shares` for `first`, with the rest for `second`, the one that evens out their slack."""
    return float(shares[slack_together_s(first, second, shares, rest(shares)).argmax()])
