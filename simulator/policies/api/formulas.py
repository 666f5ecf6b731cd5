"""The time and memory of a padded batch, by the paper's equations, summed in closed form.

Both modes have one shape. A member takes `steps` steps: passes under AD, rounds under SD. The first includes
the prefill. Each later one starts from a context `top` + 1 tokens longer than the one before, where `top` is
the batch's largest number of drafts accepted a round, and 0 under AD.

So a batch is known by five sums over its members, and five maxima, its *caps*.

The paper's passes have one fixed time, and its KV grows for ever. With experts, windows or an engine, neither holds,
and the sums gain a row for each user: how many members take at least that user's steps.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from simulator.hardware.cost import Amount, PassCost, Sharing, shared_s
from simulator.hardware.machine import Machine
from simulator.hardware.speculation import RoundCost, accepted_drafts, round_batch_s, verifiers
from simulator.request import Bools, Floats, Ints, Mode

# Stands for "no deadline" where differences are taken. No deadline that a user can state is later.
FAR_S = 1e12
# The rows of `Formulas.caps`. Each rises with what it costs, so the deadline is negated.
PAD, DEADLINE, READY, TOP, FIXED = range(5)
_SUMS = 5  # the paper's rows of `Formulas.sums`
NO_CAPS = np.array([0, -FAR_S, 0, 0, 0])  # those of an empty batch


def steps_needed(tokens: Amount, accepted: Amount) -> Amount:
    """Rounded up, except where only rounding error lifts the quotient above a whole number."""
    return -(tokens / (accepted + 1) * (1e-12 - 1) // 1)


class Pace:
    """What the steps of one mode cost. AD has no `draft`, and a `depth` of 0."""

    def __init__(self, target: PassCost, draft: PassCost | None, depth: int) -> None:
        self._target, self._draft, self.depth = target, draft, depth
        self.step, self._verifiers = RoundCost.of(target, draft, depth), verifiers(target, draft)
        self.linear = target.linear and (not draft or draft.linear)
        self.windowed = bool(target.windows or (draft and draft.windows))
        self._fixed_by_size = np.zeros(0)
        # In round 1 the draft's prefill stands in for one of its passes.
        self._first = RoundCost.of(target, draft, depth - 1) if draft else RoundCost(0, 0, 0)

    @staticmethod
    def of(machine: Machine, mode: Mode, depth: int) -> "Pace":
        draft = machine.draft.cost if mode == "sd" and machine.draft else None
        return _cached_pace(machine.target.cost, draft, depth if draft else 0)

    def first_s(self, pad: Amount) -> Amount:
        """The work of a member's first step."""
        work_s = self._target.prefill_s(pad)
        if not self._draft:
            return work_s
        if self.windowed:
            work_s = work_s + self._draft.run_s(pad * 0 + self.depth - 1, pad)
            verifying_s = sum(cost.decode_s(pad * 0 + 1, pad, self.depth) for cost in self._verifiers)
            return work_s + self._draft.prefill_s(pad) + verifying_s
        return work_s + self._draft.prefill_s(pad) + self._first.slope_s * pad + self._first.base_s

    def later_s(self, steps: Amount, context: Amount, accepted: Amount) -> Amount:
        """The work of a member's next `steps` steps, from `context`."""
        if not self.windowed:
            return self.step.work_s(steps, context, accepted)
        work_s = steps * 0.0
        for cost in self._verifiers:
            work_s = work_s + cost.run_s(steps, context, accepted + 1, self.depth + 1)
        for done in range(self.depth):
            work_s = work_s + (self._draft or self._target).run_s(steps, context + done, accepted + 1)
        return work_s

    def first_fixed_s(self, size: Amount, pad: Amount) -> Amount:
        """The fixed time of the first step of a batch of that size."""
        fixed_s = self._target.batch_s(size * pad, size)
        if not self._draft:
            return fixed_s
        return (
            fixed_s
            + self._draft.batch_s(size * pad, size)
            + round_batch_s(self._target, self._draft, self.depth - 1, size)
        )

    def fixed_by_size(self, most: int) -> Floats:
        """The fixed time of a later step with 0, 1, ... `most` members."""
        if len(self._fixed_by_size) <= most:
            sizes = np.arange(2.0 * most + 1)
            self._fixed_by_size = round_batch_s(self._target, self._draft, self.depth, sizes) * (sizes > 0)
        return self._fixed_by_size[: most + 1]

    def later_fixed_s(self, steps: Sequence[float]) -> float:
        """The fixed time of the later steps of a batch whose members have that many each."""
        if self.linear:
            return max(steps, default=0) * self.step.fixed_s
        return float(np.diff(self.fixed_by_size(len(steps))) @ sorted(steps, reverse=True))

    def fixed_s(self, steps: Amount) -> Amount:
        """The fixed time of all the passes of a batch that takes `steps` steps, if the costs are linear."""
        return steps * self.step.fixed_s + (self._target.fixed_s if self._draft else 0)

    def alone_s(self, input_tokens: float, output_tokens: float, acceptance: float) -> float:
        """One request's time with the GPU to itself."""
        top = accepted_drafts(acceptance, self.depth)
        steps = steps_needed(output_tokens, top)
        work_s = self.first_s(input_tokens) + self.later_s(steps - 1, input_tokens + top, top)
        if self.linear:
            return work_s + self.fixed_s(steps)
        return float(work_s + self.first_fixed_s(1.0, input_tokens) + (steps - 1) * self.step.fixed_s)


_cached_pace = lru_cache(maxsize=64)(Pace)


class Totals(NamedTuple):
    """What batches need, with an entry for each batch."""

    work_s: Floats
    fixed_s: Floats
    ready_s: Floats
    budget_s: Floats
    kv_bytes: Floats
    sharing: Sharing

    def finish_s(self, share: Floats | float) -> Floats:
        return self.ready_s + shared_s(self.work_s, self.fixed_s, share, self.sharing)

    def slack_s(self, share: Floats | float) -> Floats:
        return self.budget_s - self.finish_s(share)

    def fits(self, share: Floats | float, memory_bytes: Floats | float) -> Bools:
        return (self.finish_s(share) <= self.budget_s) & (self.kv_bytes <= memory_bytes)

    def least_share(self) -> Floats:
        """The share of compute with which it ends just in time; far above 1 if none will do."""
        if self.sharing == "ideal":
            left_s = self.budget_s - self.ready_s - self.fixed_s
            return np.where(left_s < 0, np.inf, self.work_s / np.maximum(left_s, 1e-100))
        left_s = self.budget_s - self.ready_s
        return np.where(left_s < 0, np.inf, (self.work_s + self.fixed_s) / np.maximum(left_s, 1e-100))


@dataclass(eq=False)
class Formulas:
    """One mode's formulas for the users of one problem. Arrays have an entry for each user."""

    machine: Machine
    mode: Mode
    depth: int
    sharing: Sharing
    worst_case_memory: bool
    input_tokens: Floats
    output_tokens: Floats
    acceptance: Floats
    ready_s: Floats  # when a batch could start, for this user's part
    budget_s: Floats  # when the batch must end
    eligible: Bools

    def __post_init__(self) -> None:
        pace = self._pace = Pace.of(self.machine, self.mode, self.depth)
        self._kv_bytes = self.machine.kv_bytes(self.mode == "sd")
        top = accepted_drafts(self.acceptance, pace.depth)
        self.steps = steps_needed(self.output_tokens, top)
        self.caps = np.array([self.input_tokens, -self.budget_s, self.ready_s, top, pace.fixed_s(self.steps)])

        later = self.steps - 1
        if pace.depth and not self.worst_case_memory:
            growth = later  # tokens of KV for each unit of `top`
            own_bytes = self._kv_bytes * (np.maximum(later - 1, 0) + pace.depth) + self.machine.target.kv_bytes
        else:
            growth = later * 0
            own_bytes = self._kv_bytes * (self.output_tokens + (pace.depth + 1 if pace.depth else 0))
        self._own_tokens = own_bytes / self._kv_bytes
        own_bytes = own_bytes + self.machine.sequence_bytes(0.0, self.mode == "sd")  # recurrent layers' state
        self.sums = np.array([np.ones(len(later)), later, later * (later - 1) / 2, growth, own_bytes])
        if not pace.linear:
            self._longest_first = np.argsort(-later, kind="stable")
            falling = later[self._longest_first]
            self._spans = falling - np.append(falling[1:], 0)  # the steps in which each user is the shortest left
            self.sums = np.vstack((self.sums, np.arange(len(later))[:, None] >= self._longest_first.argsort()))

    def work_s(self, pad: Floats, top: Floats, sums: Floats) -> Floats:
        """The work of members with these `sums`, in a batch with this `pad` and `top`, while no window is full."""
        base_s, slope_s, _ = self._pace.step
        work_s: Floats = sums[0] * self._pace.first_s(pad) + sums[1] * (base_s + slope_s * (pad + top))
        return work_s + sums[2] * (slope_s * (top + 1))  # type: ignore[no-any-return]

    def kv_bytes(self, pad: Floats, top: Floats, sums: Floats) -> Floats:
        """Their KV memory, likewise."""
        kv_bytes: Floats = self._kv_bytes * (sums[0] * pad + sums[3] * top) + sums[4]
        return kv_bytes

    def combine(self, sums: Floats, caps: Floats) -> Totals:
        """The figures of batches with these sums and caps."""
        pad, deadline, ready_s, top, fixed_s = caps
        if self._pace.windowed:
            members = np.moveaxis(np.diff(sums[_SUMS:], axis=0, prepend=0), 0, -1)
            each = self._each(self._longest_first, np.asarray(pad)[..., None], np.asarray(top)[..., None])
            work_s, kv_bytes = ((figure * members).sum(axis=-1) for figure in each)
        else:
            work_s, kv_bytes = self.work_s(pad, top, sums), self.kv_bytes(pad, top, sums)
        if not self._pace.linear:
            by_size_s = self._pace.fixed_by_size(len(self.steps))[sums[_SUMS:].astype(np.intp)]
            fixed_s = self._pace.first_fixed_s(sums[0], pad) * (sums[0] > 0) + (by_size_s.T @ self._spans).T
        return Totals(work_s, fixed_s, ready_s, -deadline, kv_bytes, self.sharing)

    def prefix_s(self, order: Ints, members: Bools, pad: Floats, top: Floats) -> tuple[Floats, Floats]:
        """The work and the fixed time of each prefix of each row of `members`, whose columns are users in `order`.

        That must be an order of rising steps. `pad` and `top` have a row for each row.
        """
        pace = self._pace
        each_s = self._each(order, pad, top)[0] if pace.windowed else self.work_s(pad, top, self.sums[:_SUMS, order])
        work_s = (each_s * members).cumsum(axis=1)
        if pace.linear:
            return work_s, self.caps[FIXED, order]
        # The k-th longest member of a prefix adds, in each of its steps, what a k-th member adds to a step.
        sizes, rows, places = members.cumsum(axis=1), np.arange(len(members))[:, None], np.arange(len(order) + 1)
        later = np.zeros((len(members), len(places)))
        later[rows, sizes * members] = (self.steps[order] - 1) * members
        added_s = np.append(np.diff(pace.fixed_by_size(len(places))), np.zeros(len(places)))
        later_s = later @ added_s[places - places[:, None]]
        return work_s, later_s[rows, sizes] + pace.first_fixed_s(sizes * 1.0, pad)

    def prefix_bytes(self, order: Ints, members: Bools, pad: Floats, top: Floats) -> Floats:
        """The KV memory of the same prefixes."""
        each = (
            self._each(order, pad, top)[1] if self._pace.windowed else self.kv_bytes(pad, top, self.sums[:_SUMS, order])
        )
        return (each * members).cumsum(axis=1)

    def _each(self, users: Ints, pad: Floats, top: Floats) -> tuple[Any, Any]:
        """The work and the KV memory of each of these users, as a member."""
        work_s = self._pace.first_s(pad) + self._pace.later_s(self.steps[users] - 1, pad + top, top)
        tokens = pad + self.sums[3, users] * top + self._own_tokens[users]
        return work_s, self.machine.sequence_bytes(tokens, self.mode == "sd")

    def totals(self, members: Bools) -> Totals:
        """The figures of the batch with these `members`, or of the batches whose members are its rows."""
        caps, empty = (self.caps, NO_CAPS[:, None])
        if members.ndim == 2:
            caps, empty = caps[:, None], empty[:, None]
        return self.combine(self.sums @ members.T, np.where(members, caps, empty).max(axis=-1, initial=-FAR_S))

    def alone(self) -> Totals:
        """The figures of each user in a batch of its own."""
        return self._alone

    @cached_property
    def _alone(self) -> Totals:
        return self.combine(self.sums, self.caps)._replace(budget_s=np.where(self.eligible, self.budget_s, -np.inf))
