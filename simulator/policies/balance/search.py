"""Finds a largest batch: Algorithms 1 and 2 of the paper, by branch and bound.

The paper tries every combination of four caps taken from the users' own values: on input length, deadline,
upload time and drafts accepted. Under fixed caps the longest prefix, in order of steps, that fits is best.

Here a *box* holds a range of each cap. Letting in the users under its highest caps while charging for its lowest
bounds every batch in the box from above; charging for its highest gives a batch that really fits. Boxes that
cannot beat the best batch so far are dropped, and the rest are split, all together in NumPy.

In a shared cell a batch's uploads add up, so a longest prefix is no longer sure to be best. The first boxes then
divide the users by upload time too, and the search finds a large batch but perhaps not the largest.
"""

from functools import cached_property, lru_cache

import numpy as np

from simulator.policies.api.formulas import DEADLINE, NO_CAPS, PAD, READY, TOP, Formulas
from simulator.policies.api.totals import Totals
from simulator.request import Bools, Floats, Ints

_CAPS = np.arange(4)  # the first four of `Formulas.caps`; the prefix implies the others
_PARTS = np.arange(5)  # a box splits in four
_MOST_CELLS = 1 << 20  # boxes times users, in one array
_NOTICEABLE = 0.02
_FEW = 7  # users, of whom trying every subset is quicker than branching


class Search:
    """Answers many queries about one mode at once. A query is the users allowed, a share and some memory.

    It looks only at those `allowed` who could be served alone on the most `share` and `memory_bytes`.
    """

    def __init__(self, formulas: Formulas, allowed: Bools, share: float, memory_bytes: float) -> None:
        self.formulas = formulas
        self.hopeful = allowed & formulas.alone().fits(share, memory_bytes)
        self._share, self._memory_bytes = share, memory_bytes
        order = np.lexsort((formulas.budget_s, formulas.steps))
        self._order: Ints = order[self.hopeful[order]]

    def one(self, tightest: bool = False) -> Bools:
        """A largest batch on that share and memory, with the `tightest` deadlines if need be."""
        share, memory_bytes, few = self._share, self._memory_bytes, len(self._order) <= _FEW
        if len(self._order) < 2 or (not few and self.formulas.totals(self.hopeful).fits(share, memory_bytes)):
            return self.hopeful
        members: Bools = self.largest(self.hopeful[None], np.array([share]), np.array([memory_bytes]))[0]
        return tighten(self.formulas, members, self.hopeful, share, memory_bytes) if tightest and not few else members

    def largest(self, allowed: Bools, shares: Floats, memory_bytes: Floats) -> Bools:
        """A largest batch for each query, as a row of members."""
        if len(self._order) <= _FEW:
            return self._try_all(allowed, shares, memory_bytes)
        queries = np.arange(len(shares))
        return self._run(allowed, shares, memory_bytes, queries, np.zeros_like(queries), 0)[1]

    def best(
        self, allowed: Bools, shares: Floats, memory_bytes: Floats, bonus: Ints, beat: int
    ) -> tuple[int, Bools] | None:
        """The query and batch with the largest size plus `bonus`, if that is more than `beat`."""
        if len(self._order) <= _FEW:
            batches = self._try_all(allowed, shares, memory_bytes)
            served = (batches.sum(axis=1) + bonus) * batches.any(axis=1)
            query = int(served.argmax())
            return (query, batches[query]) if served[query] > beat else None
        queries, members = self._run(allowed, shares, memory_bytes, np.zeros_like(bonus), bonus, beat)
        return (int(queries[0]), members[0]) if members[0].any() else None

    @cached_property
    def _subsets(self) -> tuple[Bools, Totals]:
        subsets = np.zeros((1 << len(self._order), len(self.hopeful)), dtype=bool)
        subsets[:, self._order[np.argsort(self.formulas.budget_s[self._order], kind="stable")]] = _ranked_subsets(
            len(self._order)
        )
        return subsets, self.formulas.totals(subsets)

    def _try_all(self, allowed: Bools, shares: Floats, memory_bytes: Floats) -> Bools:
        subsets, totals = self._subsets
        fits = totals.fits(shares[:, None], memory_bytes[:, None]) & ~(~allowed @ subsets.T)
        fits[:, -1] = True
        largest: Bools = subsets[fits.argmax(axis=1)]
        return largest

    @cached_property
    def _tables(self) -> tuple[Floats, Bools]:
        """Each cap's values, rising, and who is within each: [cap, its value, user]."""
        values = self.formulas.caps[:4, self._order]
        caps = np.sort(values)
        return caps, values[:, None] <= caps[:, :, None]

    def _run(
        self, allowed: Bools, shares: Floats, memory_bytes: Floats, contest: Ints, bonus: Ints, beat: int
    ) -> tuple[Ints, Bools]:
        """Queries with the same `contest` number compete. Returns each contest's winning query and batch."""
        allowed = (allowed & self.formulas.alone().fits(shares[:, None], memory_bytes[:, None]))[:, self._order]
        size, (caps, within) = len(self._order), self._tables
        sums = self.formulas.sums[:, self._order]
        roomy = self.formulas.kv_bytes(caps[PAD, -1], caps[TOP, -1], sums).sum() <= memory_bytes.min()
        best = np.full(contest.max() + 1, beat)
        winners = np.zeros(len(best), dtype=np.int64)
        chosen = np.zeros((len(best), len(self.hopeful)), dtype=bool)

        hopeful = np.flatnonzero(allowed.any(axis=1) & (allowed.sum(axis=1) + bonus > beat))
        pending = [self._first_boxes(hopeful)] if len(hopeful) else []
        while pending:
            query, low, high = pending.pop()
            if len(query) * size > _MOST_CELLS:
                pending += [(query[half], low[half], high[half]) for half in np.array_split(np.arange(len(query)), 2)]
                continue
            members = allowed[query] & within[_CAPS[:, None], high.T].all(axis=0)
            live = (bonus[query] + members.sum(axis=1) > np.maximum(best[contest[query]], bonus[query])).nonzero()[0]
            if not len(live):
                continue
            query, low, high, members = query[live], low[live], high[live], members[live]

            limits = None if roomy else memory_bytes[query]
            count = self._prefix(members, caps[_CAPS, low], shares[query], limits).sum(axis=1)
            bound = bonus[query] + count
            live = ((bound > best[contest[query]]) & (count > 0)).nonzero()[0]
            if not len(live):
                continue
            query, low, high, bound = query[live], low[live], high[live], bound[live]

            limits = None if roomy else memory_bytes[query]
            taken = self._prefix(members[live], caps[_CAPS, high], shares[query], limits)
            count = taken.sum(axis=1)
            score, entered = (bonus[query] + count) * (count > 0), contest[query]
            before = best[entered]
            np.maximum.at(best, entered, score)
            won = ((score > before) & (score == best[entered])).nonzero()[0]
            for entry, box in dict(zip(entered[won].tolist(), won.tolist(), strict=True)).items():
                winners[entry], chosen[entry, self._order] = query[box], taken[box]

            live = (bound > best[entered]).nonzero()[0]
            if len(live):
                pending.append(self._split(query[live], low[live], high[live]))
        return winners, chosen

    def _prefix(self, members: Bools, caps: Floats, shares: Floats, memory_bytes: Floats | None) -> Bools:
        """For each row, the longest prefix of `members` that fits when charged for that row of `caps`."""
        totals = self.formulas.prefixes(self._order, members, caps.T, memory_bytes is not None)
        return totals.fits(shares[:, None], np.inf if memory_bytes is None else memory_bytes[:, None]) & members

    @cached_property
    def _uploads_add_up(self) -> bool:
        """Whether sharing a cell could cost a batch a noticeable part of its time."""
        everyone = self.formulas.totals(self.hopeful)
        return bool(everyone.uplink_s > _NOTICEABLE * everyone.budget_s)

    def _first_boxes(self, queries: Ints) -> tuple[Ints, Ints, Ints]:
        low, high = _grid(len(self._order), 8 if len(queries) < 4 else 4, self._uploads_add_up)
        cells = np.arange(len(queries) * len(low)) % len(low)
        return queries.repeat(len(low)), low[cells], high[cells]

    def _split(self, query: Ints, low: Ints, high: Ints) -> tuple[Ints, Ints, Ints]:
        """Splits each box along the cap whose range is likely to move the batch's time the most."""
        least, most = self._tables[0][_CAPS, low], self._tables[0][_CAPS, high]
        scale = np.abs(least[:, [PAD, DEADLINE, DEADLINE, TOP]]) + np.array([1, 1e-9, 1e-9, 20])
        cap = ((most - least) / scale).argmax(axis=1)
        rows = np.arange(len(query))
        start, width = low[rows, cap, None], (high - low)[rows, cap, None] + 1
        edges = start + width * _PARTS // _PARTS[-1]
        box, part = np.nonzero(edges[:, 1:] > edges[:, :-1])
        rows, low, high = np.arange(len(box)), low[box], high[box]
        low[rows, cap[box]], high[rows, cap[box]] = edges[box, part], edges[box, part + 1] - 1
        return query[box], low, high


@lru_cache(maxsize=_FEW + 1)
def _ranked_subsets(size: int) -> Bools:
    """Every subset as a row: the largest first, and among those the ones with the earliest columns."""
    subsets = np.arange(1 << size)[::-1, None] >> np.arange(size)[::-1] & 1
    ranked: Bools = subsets[np.argsort(-subsets.sum(axis=1), kind="stable")] > 0
    return ranked


@lru_cache(maxsize=256)
def _grid(size: int, parts: int, by_upload: bool) -> tuple[Ints, Ints]:
    """The boxes of a coarse grid over input length and deadline, and perhaps over upload time."""
    caps = [PAD, DEADLINE, READY][: 2 + by_upload]
    cells = np.indices((parts,) * len(caps)).reshape(len(caps), -1).T
    low, high = np.zeros((len(cells), 4), dtype=np.int64), np.full((len(cells), 4), size - 1)
    low[:, caps], high[:, caps] = cells * size // parts, (cells + 1) * size // parts - 1
    return low, high


def tighten(formulas: Formulas, members: Bools, spare: Bools, share: float, memory_bytes: float) -> Bools:
    """Swaps members for `spare` users with tighter deadlines, for as long as the batch still fits."""
    spare = spare & ~members & formulas.alone().fits(share, memory_bytes)
    members = members.copy()
    while members.any():
        inside = members.nonzero()[0]
        outside = (spare & (formulas.budget_s < formulas.budget_s[inside].max())).nonzero()[0]
        if not len(outside):
            break
        sums, caps = formulas.sums[:, inside], formulas.caps[:, inside]
        highest = np.sort(np.hstack((caps, NO_CAPS[:, None])))
        without = np.where(caps == highest[:, -1:], highest[:, -2:-1], highest[:, -1:])
        swapped = formulas.combine(  # [who leaves, who joins]
            (sums.sum(axis=1, keepdims=True) - sums)[:, :, None] + formulas.sums[:, None, outside],
            np.maximum(without[:, :, None], formulas.caps[:, None, outside]),
        )
        gain_s = (formulas.budget_s[inside, None] - formulas.budget_s[outside]) * swapped.fits(share, memory_bytes)
        leaving, joining = divmod(int(gain_s.argmax()), len(outside))
        if gain_s[leaving, joining] <= 0:
            break
        members[inside[leaving]], members[outside[joining]] = False, True
        spare[inside[leaving]], spare[outside[joining]] = True, False
    return members
