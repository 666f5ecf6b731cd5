"""Fills two batches together, by beam search.

Users are taken one at a time. Each allocation so far gives three: the user joins the first batch, the second or
neither. Of those that serve the same number, the few that need least of the GPU are kept. With few users none is
dropped, and the search is exhaustive.
"""

import numpy as np

from simulator.policies.api.formulas import NO_CAPS, Formulas
from simulator.policies.api.problem import Problem
from simulator.policies.api.totals import slack_together_s
from simulator.policies.balance.together import Proposal, rest
from simulator.request import Floats, Ints, Mode

_WIDTH = 64  # allocations kept for each order and number served
_MOST_KEPT = 2048  # and in all
# The rows that describe one batch of an allocation, after those of its sums.
_CAPS, _SHARE, _MEMORY = slice(-2 - len(NO_CAPS), -2), -2, -1


def best_pair(problem: Problem, modes: tuple[Mode, Mode], shares: Floats, beat: int) -> list[Proposal]:
    """Two batches in pooled memory that serve more than `beat`, if it finds them. `shares` are the first's."""
    room = problem.free_bytes("sd" in modes)
    if room <= 0 or not len(shares):
        return []
    first, second = pair = problem.formulas(modes[0]), problem.formulas(modes[1])
    hopeful = first.alone().fits(shares[-1], room) | second.alone().fits(rest(shares)[0], room)
    need = np.minimum(first.alone().least_share(), second.alone().least_share())

    # A beam is short-sighted, and each order of the users blinds it to something else.
    ranks = np.array([need, first.input_tokens, -need, first.budget_s, second.steps])
    orders = hopeful.nonzero()[0][ranks[:, hopeful].argsort(kind="stable")]
    places = _sweep(pair, orders, shares, room, beat) if hopeful.sum() > beat else None
    if places is None:
        return []
    one, other = first.totals(places == 1), second.totals(places == 2)
    spare = (room - float(one.kv_bytes + other.kv_bytes)) / 2
    share = float(shares[slack_together_s(one, other, shares, rest(shares)).argmax()])
    choices = (
        Proposal(modes[0], places == 1, share, float(one.kv_bytes) + spare),
        Proposal(modes[1], places == 2, round(1 - share, 12), float(other.kv_bytes) + spare),
    )
    return [choice for choice in choices if choice.members.any()]


def _sweep(pair: tuple[Formulas, Formulas], orders: Ints, shares: Floats, room: float, beat: int) -> Ints | None:
    """Each user's batch, 1 or 2, or 0 for none, in the best allocation found that serves more than `beat`."""
    count, follows = orders.shape[1], np.arange(len(orders))  # the order that each allocation follows
    beam = np.zeros(
        (2, max(len(each.sums) for each in pair) + len(NO_CAPS) + 2, len(orders))
    )  # [batch, row, allocation]
    beam[:, _CAPS] = NO_CAPS[:, None]
    left_for_second = np.append(rest(shares), -1)
    history = []
    for seen in range(count):
        users, size = orders[follows, seen], len(follows)
        beam = np.concatenate((beam, beam, beam), axis=2)
        for place, formulas in enumerate(pair):
            _join(beam[place, :, (place + 1) * size : (place + 2) * size], formulas, users, room)

        served, memory = beam[0, 0] + beam[1, 0], beam[0, _MEMORY] + beam[1, _MEMORY]
        fits = (beam[1, _SHARE] <= left_for_second[shares.searchsorted(beam[0, _SHARE])]) & (memory <= 1)
        fits &= served >= beat + seen + 2 - count  # or even all the rest would not be enough
        if pair[0] is pair[1]:
            fits &= (beam[0, 0] > 0) | (served == 0)  # or it mirrors another
        kept = fits.nonzero()[0]
        if not len(kept):
            return None
        served, memory, compute = served[kept], memory[kept], beam[0, _SHARE, kept] + beam[1, _SHARE, kept]
        group = served * len(orders) + follows[kept % size]
        ranked = (group * 4 + compute * compute * compute + memory * memory * memory).argsort(kind="stable")
        group = group[ranked]
        width = min(_WIDTH, max(_MOST_KEPT // (group[-1] - group[0] + 1), 2))
        kept = kept[ranked[np.arange(len(kept)) - group.searchsorted(group) < width]]
        beam, follows = beam.take(kept, axis=2), follows[kept % size]
        history.append((users, kept))

    places, allocation = np.zeros(len(pair[0].steps), dtype=np.int64), int(beam[:, 0].sum(axis=0).argmax())
    for users, kept in reversed(history):
        place, allocation = divmod(int(kept[allocation]), len(users))
        places[users[allocation]] = place
    return places


def _join(batches: Floats, formulas: Formulas, users: Ints, room: float) -> None:
    """Adds a user to each of `batches`, in place."""
    sums = batches[: len(formulas.sums)]
    sums += formulas.sums.take(users, axis=1)
    np.maximum(batches[_CAPS], formulas.caps.take(users, axis=1), out=batches[_CAPS])
    totals = formulas.combine(sums, batches[_CAPS])
    batches[_SHARE] = np.where(formulas.eligible[users], totals.least_share(), np.inf)
    batches[_MEMORY] = totals.kv_bytes / room
