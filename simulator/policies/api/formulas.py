"""The time and memory of a padded batch, by the paper's equations, summed in closed form.

Both modes have one shape. A member takes `steps` steps: passes under AD, rounds under SD. The first includes
the prefill. Each later one starts from a context `top` + 1 tokens longer than the one before, where `top` is
the batch's largest number of drafts accepted a round, and 0 under AD.

So a batch is known by five sums over its members, and some maxima, its *caps*.

The paper's passes have one fixed time, and its KV grows for ever. With experts, windows or an engine, neither holds,
and the sums gain a row for each user: how many members take at least that user's steps. The paper's users also have
a band each. Where they share cells, the sums gain a row for each cell and direction: the members' airtime there.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from simulator.hardware.machine import Machine
from simulator.hardware.padded import StepCosts, steps_needed
from simulator.hardware.sharing import Demand, Sharing, round_parts
from simulator.hardware.speculation import accepted_drafts
from simulator.policies.api.totals import Totals
from simulator.request import Bools, Floats, Ints

# Stands for "no deadline" where differences are taken. No deadline that a user can state is later.
FAR_S = 1e12
# The rows of `Formulas.caps`. Each rises with what it costs, so deadlines are negated. READY and DEADLINE are a
# user's with its cell to itself, and the last two are the same without its own airtime.
PAD, DEADLINE, READY, TOP, STEPS, BARE_DEADLINE, BARE_READY = range(7)
NO_CAPS = np.array([0, -FAR_S, 0, 0, 0, -FAR_S, 0])  # those of an empty batch
_SUMS = 5  # the paper's rows of `Formulas.sums`


class UserColumns(NamedTuple):
    """An entry for each user of a problem."""

    input_tokens: Floats
    output_tokens: Floats
    acceptance: Floats
    upload_s: Floats
    budget_s: Floats  # when a batch must end
    cell: Floats
    uplink_airtime_s: Floats
    downlink_airtime_s: Floats


class Formulas:
    """One mode's formulas for the users of one problem. No batch can start before `earliest_s`."""

    def __init__(
        self, machine: Machine, depth: int, sharing: Sharing, worst_case_memory: bool, users: UserColumns,
        earliest_s: float, eligible: Bools,
    ) -> None:  # fmt: skip
        self.sharing, self.eligible, self._machine = sharing, eligible, machine
        self.input_tokens, self.budget_s = users.input_tokens, users.budget_s
        self.earliest_s = earliest_s
        self.ready_s = np.maximum(users.upload_s, earliest_s)
        rounds = round_parts(machine, depth) if sharing == "partitioned" else (machine.round(depth),)
        self._costs = [StepCosts.of(each) for each in rounds]
        self.costs = self._costs[0]  # of whole rounds
        self._drafted, self._token_bytes = depth > 0, machine.kv_bytes(depth > 0)
        self._windowed = any(costs.windowed for costs in self._costs)
        depth = self._costs[0].depth
        top = accepted_drafts(users.acceptance, depth)
        self.steps = steps_needed(users.output_tokens, top)
        bare = -users.budget_s - users.downlink_airtime_s, users.upload_s - users.uplink_airtime_s
        self.caps = np.array([users.input_tokens, -users.budget_s, self.ready_s, top, self.steps, *bare])

        later = self.steps - 1
        if depth and not worst_case_memory:
            growth = later  # tokens of KV for each unit of `top`
            own_bytes = self._token_bytes * (np.maximum(later - 1, 0) + depth) + machine.target.kv_bytes
        else:
            growth = later * 0
            own_bytes = self._token_bytes * (users.output_tokens + (depth + 1 if depth else 0))
        self._own_tokens = own_bytes / self._token_bytes
        own_bytes = own_bytes + machine.sequence_bytes(0.0, self._drafted)  # recurrent layers' state
        rows: list[Any] = [np.ones(len(later)), later, later * (later - 1) / 2, growth, own_bytes]
        if not all(costs.linear for costs in self._costs):
            self._longest_first = np.argsort(-later, kind="stable")
            falling = later[self._longest_first]
            self._spans = falling - np.append(falling[1:], 0)  # the steps in which each user is the shortest left
            rows += list(np.arange(len(later))[:, None] >= self._longest_first.argsort())
        self._by_steps = slice(_SUMS, len(rows))

        self._cell, self._airtimes_s = users.cell, (users.uplink_airtime_s, users.downlink_airtime_s)
        self.shares_cells = any(airtime_s.any() for airtime_s in self._airtimes_s)
        if self.shares_cells:
            within = users.cell == np.unique(users.cell)[:, None]
            first, count = len(rows), len(within)
            self._by_cell = slice(first, first + count), slice(first + count, None)
            rows += [*(within * users.uplink_airtime_s), *(within * users.downlink_airtime_s)]
        self.sums = np.array(rows)

    def totals(self, members: Bools) -> Totals:
        """The figures of the batch with these `members`, or of the batches whose members are its rows."""
        caps, empty = (self.caps, NO_CAPS[:, None])
        if members.ndim == 2:
            caps, empty = caps[:, None], empty[:, None]
        return self.combine(self.sums @ members.T, np.where(members, caps, empty).max(axis=-1, initial=-FAR_S))

    def alone(self) -> Totals:
        """The figures of each user in a batch of its own."""
        return self._alone

    def combine(self, sums: Floats, caps: Floats) -> Totals:
        """The figures of batches with these sums and caps."""
        pad, top = caps[PAD], caps[TOP]
        if self._windowed:
            members = np.moveaxis(np.diff(sums[self._by_steps], axis=0, prepend=0), 0, -1)
            each = self._longest_first, np.asarray(pad)[..., None], np.asarray(top)[..., None]
            works_s = [(self._each_s(costs, *each) * members).sum(axis=-1) for costs in self._costs]
            kv_bytes = (self._each_bytes(*each) * members).sum(axis=-1)
        else:
            works_s, kv_bytes = [_work_s(costs, pad, top, sums) for costs in self._costs], self.kv_bytes(pad, top, sums)
        demand = _demand(works_s, [self._fixed_s(costs, sums, caps) for costs in self._costs])
        airtimes_s = [sums[rows].max(axis=0) for rows in self._by_cell] if self.shares_cells else ()
        return self._with_transfers(demand, kv_bytes, caps, airtimes_s)

    def prefixes(self, order: Ints, members: Bools, caps: Floats, with_memory: bool) -> Totals:
        """The figures of each prefix of each row of `members`, whose columns are users in `order` of rising steps.

        Each row is charged for its own column of `caps`, which has the first four.
        """
        charged: list[Any] = list(caps[:, :, None])
        pad, top = charged[PAD], charged[TOP]
        works_s = [(self._each_s(costs, order, pad, top) * members).cumsum(axis=1) for costs in self._costs]
        demand = _demand(works_s, [self._prefix_fixed_s(costs, order, members, pad) for costs in self._costs])
        kv_bytes: Any = (self._each_bytes(order, pad, top) * members).cumsum(axis=1) if with_memory else 0.0
        airtimes_s = []
        if self.shares_cells:
            bare = _so_far(self.caps[BARE_DEADLINE:, None, order], members, NO_CAPS[BARE_DEADLINE:, None, None])
            charged += [self.steps[order], *bare]
            earlier = np.triu(self._cell[order, None] == self._cell[order])  # in the same cell
            airtimes_s = [(members * each_s[order]) @ earlier for each_s in self._airtimes_s]
            if not earlier[0].all():  # the busiest cell counts
                airtimes_s = [_so_far(each_s, members, 0) for each_s in airtimes_s]
        return self._with_transfers(demand, kv_bytes, charged, airtimes_s)

    def kv_bytes(self, pad: Floats, top: Floats, sums: Floats) -> Floats:
        """Of members with these `sums`, in a batch with this `pad` and `top`, while no window is full."""
        kv_bytes: Floats = self._token_bytes * (sums[0] * pad + sums[3] * top) + sums[4]
        return kv_bytes

    @cached_property
    def _alone(self) -> Totals:
        return self.combine(self.sums, self.caps)._replace(budget_s=np.where(self.eligible, self.budget_s, -np.inf))

    def _with_transfers(self, demand: Demand, kv_bytes: Floats, caps: Any, airtimes_s: Sequence[Floats]) -> Totals:
        """A cell is busy until it has carried all its members' bytes, however it divides its time among them."""
        if not airtimes_s:
            return Totals(demand, caps[READY], -caps[DEADLINE], kv_bytes, self.sharing)
        uplink_s, downlink_s = airtimes_s
        ready_s = np.maximum(caps[READY], caps[BARE_READY] + uplink_s)
        budget_s = -np.maximum(caps[DEADLINE], caps[BARE_DEADLINE] + downlink_s)
        return Totals(demand, ready_s, budget_s, kv_bytes, self.sharing, uplink_s, downlink_s)

    def _fixed_s(self, costs: StepCosts, sums: Floats, caps: Floats) -> Any:
        if costs.linear:
            return costs.linear_fixed_s(caps[STEPS])
        by_size_s = costs.fixed_by_size(len(self.steps))[sums[self._by_steps].astype(np.intp)]
        return costs.first_fixed_s(sums[0], caps[PAD]) * (sums[0] > 0) + (by_size_s.T @ self._spans).T

    def _prefix_fixed_s(self, costs: StepCosts, order: Ints, members: Bools, pad: Floats) -> Any:
        if costs.linear:
            return costs.linear_fixed_s(self.steps[order])
        # The k-th longest member of a prefix adds, in each of its steps, what a k-th member adds to a step.
        sizes, rows, places = members.cumsum(axis=1), np.arange(len(members))[:, None], np.arange(len(order) + 1)
        later = np.zeros((len(members), len(places)))
        later[rows, sizes * members] = (self.steps[order] - 1) * members
        added_s = np.append(np.diff(costs.fixed_by_size(len(places))), np.zeros(len(places)))
        later_s = later @ added_s[places - places[:, None]]
        pads, which = np.unique(pad, return_inverse=True)  # many rows have the same
        counts = np.arange(sizes.max(initial=0) + 1.0)
        first_s = np.broadcast_to(costs.first_fixed_s(counts, pads[:, None]), (len(pads), len(counts)))
        return later_s[rows, sizes] + first_s[which.reshape(-1, 1), sizes]

    def _each_s(self, costs: StepCosts, users: Ints, pad: Floats, top: Floats) -> Floats:
        """The work of each of these users, as a member."""
        if costs.windowed:
            return costs.first_s(pad) + costs.later_s(self.steps[users] - 1, pad + top, top)
        return _work_s(costs, pad, top, self.sums[:_SUMS, users])

    def _each_bytes(self, users: Ints, pad: Floats, top: Floats) -> Floats:
        if self._windowed:
            tokens: Floats = pad + self.sums[3, users] * top + self._own_tokens[users]
            return self._machine.sequence_bytes(tokens, self._drafted)
        return self.kv_bytes(pad, top, self.sums[:_SUMS, users])


def _work_s(costs: StepCosts, pad: Floats, top: Floats, sums: Floats) -> Floats:
    """The work of members with these `sums`, in a batch with this `pad` and `top`, while no window is full."""
    base_s, slope_s, _ = costs.line
    work_s: Floats = sums[0] * costs.first_s(pad) + sums[1] * (base_s + slope_s * (pad + top))
    return work_s + sums[2] * (slope_s * (top + 1))  # type: ignore[no-any-return]


def _demand(works_s: list[Floats], fixed_s: list[Floats]) -> Demand:
    """From the figures of each of `RoundParts`, or of the whole alone."""
    if len(works_s) == 1:
        return Demand(works_s[0], fixed_s[0])
    return Demand(works_s[0], fixed_s[0], works_s[1], works_s[2] + fixed_s[2])


def _so_far(values: Floats, members: Bools, empty: Floats | float) -> Floats:
    """The largest of the members' values in each prefix."""
    largest: Floats = np.maximum.accumulate(np.where(members, values, empty), axis=-1)
    return largest
