"""Fits batches together where they slow each other: on a partitioned GPU, or in shared cells.

The searches choose each batch by itself. They allow for a neighbour that lasts as long as the batch does, and know
nothing of its transfers. Once both are known there may be room for more members, or for fewer.
"""

from typing import NamedTuple

import numpy as np

from simulator.policies.api.formulas import NO_CAPS, Formulas
from simulator.policies.api.problem import Problem
from simulator.policies.api.totals import NO_NEIGHBOUR, Totals, slack_together_s
from simulator.request import Bools, Floats, Ints, Mode


class Proposal(NamedTuple):
    """A batch under consideration, with the memory that it is allowed."""

    mode: Mode
    members: Bools
    share: float
    memory_bytes: float


def served(choices: list[Proposal]) -> int:
    return sum(int(choice.members.sum()) for choice in choices)


def rest(shares: Floats) -> Floats:
    """1 - `shares`, without the floats' noise."""
    return (1 - shares).round(12)


def batches_interact(problem: Problem) -> bool:
    return problem.sharing == "partitioned" or problem.formulas("ad").shares_cells


def without_heaviest(formulas: Formulas, members: Bools) -> Bools:
    """Less the member that needs most of its cell."""
    alone = formulas.alone()
    lighter = members.copy()
    lighter[np.where(members, alone.uplink_s + alone.downlink_s, -1).argmax()] = False
    return lighter


def filled(problem: Problem, choice: Proposal, allowed: Bools) -> Proposal:
    """A lone batch, with whoever else fits."""
    formulas, members = problem.formulas(choice.mode), choice.members.copy()
    while len(spare := np.flatnonzero(allowed & ~members)):
        larger = _with_each(formulas, members, spare)
        slack_s = np.where(larger.kv_bytes <= choice.memory_bytes, larger.slack_s(choice.share, NO_NEIGHBOUR), -1)
        if slack_s.max() < 0:
            break
        members[spare[slack_s.argmax()]] = True
    return choice._replace(members=members)


def fitted_pair(problem: Problem, pair: list[Proposal], shares: Floats, allowed: list[Bools]) -> list[Proposal]:
    """The second batch loses members until both are in time. Then each gains those of its `allowed` who fit.

    `shares` are those that the first may have. The answer is empty unless it has two batches.
    """
    formulas, members = [problem.formulas(choice.mode) for choice in pair], [choice.members.copy() for choice in pair]
    both = shares[:, None], rest(shares)[:, None]

    def slack_s(first: Totals, second: Totals) -> Floats:
        """By share and by batch."""
        fit = (first.kv_bytes <= pair[0].memory_bytes) & (second.kv_bytes <= pair[1].memory_bytes)
        return np.where(fit, slack_together_s(first, second, *both), -1)

    totals = [each.totals(chosen) for each, chosen in zip(formulas, members, strict=True)]
    while slack_s(*totals).max() < 0 and members[1].any():
        members[1] = without_heaviest(formulas[1], members[1])
        totals[1] = formulas[1].totals(members[1])
    while True:
        options = []
        for place in (0, 1):
            if len(spare := np.flatnonzero(allowed[place] & ~members[0] & ~members[1])):
                larger = _with_each(formulas[place], members[place], spare)
                left_s = (slack_s(totals[0], larger) if place else slack_s(larger, totals[1])).max(axis=0)
                options.append((left_s.max(), place, spare[left_s.argmax()]))
        if not options or max(options)[0] < 0:
            break
        _, place, user = max(options)
        members[place][user] = True
        totals[place] = formulas[place].totals(members[place])
    if not (members[0].any() and members[1].any()):
        return []
    share = float(shares[slack_s(*totals).argmax()])
    return [
        pair[0]._replace(members=members[0], share=share),
        pair[1]._replace(members=members[1], share=round(1 - share, 12)),
    ]


def _with_each(formulas: Formulas, members: Bools, spare: Ints) -> Totals:
    """The batch with each of the `spare` users in turn."""
    caps = np.hstack((formulas.caps[:, members], NO_CAPS[:, None])).max(axis=1, keepdims=True)
    sums = formulas.sums[:, members].sum(axis=1, keepdims=True)
    return formulas.combine(sums + formulas.sums[:, spare], np.maximum(caps, formulas.caps[:, spare]))
