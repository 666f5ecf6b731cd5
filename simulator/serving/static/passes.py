"""The passes of one padded batch, worked out in advance from its members' acceptance draws."""

from collections.abc import Iterator

import numpy as np

from simulator.hardware.cost_plugin import PluggedCost
from simulator.hardware.machine import Machine
from simulator.hardware.padded import StepCosts
from simulator.hardware.round import Pass, Round
from simulator.hardware.sharing import Demand, round_parts
from simulator.request import Floats, Ints


class BatchPasses:
    """A batch goes in steps: a pass under AD (`depth` 0), or a round under SD. Step 0 includes the prefill."""

    def __init__(self, machine: Machine, pad: int, depth: int, made: list[Ints]) -> None:
        self.pad, self.depth = pad, depth
        self.made = made  # for each member, the tokens that it has after each step
        self.steps = [len(tokens) for tokens in made]  # lowered for a member that is taken out
        costs = StepCosts.of(machine.round(depth))
        self.prefills, self._in_a_step = len(costs.later.models), len(costs.later.passes)
        self._in_first_step = self.prefills + (len(costs.first.passes) if costs.first else 0)
        self._known: tuple[Machine, list[int], Demand] | None = None

    def last_pass(self, step: int) -> int:
        return self._in_first_step - 1 + step * self._in_a_step

    def of_steps(self, by_pass: Ints) -> Ints:
        """The entry of each step's last pass."""
        return by_pass[self.last_pass(0) :: self._in_a_step]

    def demand(self, machine: Machine, plugin: PluggedCost | None) -> Demand:
        """Of each pass. A user's cost model gives the times, which are divided as in the costs fitted to it."""
        if not self._known or self._known[0] is not machine or self._known[1] != self.steps:
            parts, members = round_parts(machine, self.depth), self._members()
            (work_s, fixed_s), arithmetic, reading = (self._sum(each, *members) for each in parts)
            demand = Demand(work_s, fixed_s, arithmetic[0], reading[0] + reading[1])
            if plugin:
                scale = np.fromiter(self._ask(plugin, parts.whole), float) / np.maximum(work_s + fixed_s, 1e-100)
                demand = Demand(work_s * scale, fixed_s * scale, demand.arithmetic_s * scale, demand.reading_s)
            self._known = machine, self.steps.copy(), demand
        return self._known[2]

    def _members(self) -> tuple[Floats, Floats]:
        """By member and later step: whether it is still there, and its context, which lacks its newest token."""
        present, context = np.zeros((2, len(self.made), max(self.steps) - 1))
        for member, (made, count) in enumerate(zip(self.made, self.steps, strict=True)):
            present[member, : count - 1] = 1
            context[member, : count - 1] = made[: count - 1] + (self.pad - 1)
        return present, context

    def _sum(self, each: Round, present: Floats, context: Floats) -> tuple[Floats, Floats]:
        """The work and the fixed time of each pass."""
        first, size, pad = StepCosts.of(each).first, float(len(self.made)), float(self.pad)
        sizes, contexts = present.sum(axis=0), context.sum(axis=0)
        work_s, fixed_s = np.empty((2, self.last_pass(len(sizes)) + 1))
        for place, model in enumerate(each.models):
            work_s[place], fixed_s[place] = size * model.prefill_s(pad), model.batch_s(size * pad, size)
        for place, (_, cost, tokens, ahead) in enumerate(first.passes if first else (), self.prefills):
            work_s[place] = cost.decode_s(size, size * (pad + ahead), tokens)
            fixed_s[place] = cost.batch_s(size * tokens, size)
        for place, (_, cost, tokens, ahead) in enumerate(each.passes, self._in_first_step):
            if cost.windows:  # which each member fills at its own time
                later_s = cost.decode_s(present, context + present * ahead, tokens).sum(axis=0)
            else:
                later_s = cost.decode_s(sizes, contexts + sizes * ahead, tokens)
            work_s[place :: self._in_a_step] = later_s
            fixed_s[place :: self._in_a_step] = cost.batch_s(sizes * tokens, sizes)
        return work_s, fixed_s

    def _ask(self, plugin: PluggedCost, each: Round) -> Iterator[float]:
        def times_s(passes: list[Pass], contexts: list[int]) -> Iterator[float]:
            for one in passes:
                yield plugin.pass_s(one.of_draft, [], [(one.tokens, context + one.ahead) for context in contexts])

        for of_draft in (False, True)[: self.prefills]:
            yield plugin.pass_s(of_draft, [(self.pad, 0)] * len(self.made), [])
        if first := StepCosts.of(each).first:
            yield from times_s(first.passes, [self.pad] * len(self.made))
        for contexts in self._members()[1].T.astype(int):
            yield from times_s(each.passes, contexts[contexts > 0].tolist())
