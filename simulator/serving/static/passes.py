"""The passes of one padded batch, worked out in advance from its members' acceptance draws."""

import numpy as np

from simulator.clock import SECOND, check_life
from simulator.hardware.cost import Sharing, shared_s
from simulator.hardware.cost_plugin import PluggedCost
from simulator.hardware.machine import Machine
from simulator.hardware.speculation import verifiers
from simulator.request import Ints


class Passes:
    """A batch goes in steps: a pass under AD (`depth` 0), or a round under SD. Step 0 includes the prefill."""

    def __init__(self, pad: int, depth: int, made: list[Ints]) -> None:
        self.pad, self.depth = pad, depth
        self.made = made  # for each member, the tokens that it has after each step
        self.steps = [len(tokens) for tokens in made]  # lowered for a member that is taken out
        self.prefills = 2 if depth else 1
        self.ends: Ints = np.zeros(0, dtype=np.int64)  # of each pass, in ticks after the batch starts
        self._work_s = self._fixed_s = np.zeros(0)  # of each pass
        self._worked_out_for: tuple[Machine | None, list[int]] = None, []

    @property
    def step_ends(self) -> Ints:
        return self.ends[self.last_pass(0) :: self.depth + 1]

    def last_pass(self, step: int) -> int:
        return (step + 1) * (self.depth + 1) + self.prefills - 2

    def begun(self, elapsed: int) -> int:
        """How many passes began before `elapsed`."""
        return min(int(self.ends.searchsorted(elapsed)) + 1, len(self.ends)) if elapsed else 0

    def left_of_step(self, step: int, elapsed: int) -> tuple[float, float]:
        """The work and the fixed time of the passes of `step` that have not begun."""
        left = slice(self.begun(elapsed), self.last_pass(step) + 1)
        return sum(self._work_s[left].tolist()), sum(self._fixed_s[left].tolist())

    def time(
        self, kept: int, machine: Machine, share: float, sharing: Sharing, cost: PluggedCost | None = None
    ) -> None:
        """Times the passes that follow the first `kept`."""
        if self._worked_out_for != (machine, self.steps):
            self._worked_out_for = machine, self.steps.copy()
            self._work_out(machine)
            if cost:
                self._ask(cost)
        seconds = shared_s(self._work_s[kept:], self._fixed_s[kept:], share, sharing)
        before = int(self.ends[kept - 1]) if kept else 0
        check_life(before + seconds.sum() * SECOND)
        ends = np.maximum(np.rint(seconds * SECOND), 1).astype(np.int64).cumsum()
        self.ends = np.concatenate((self.ends[:kept], ends + before)) if kept else ends

    def _work_out(self, machine: Machine) -> None:
        steps, depth = max(self.steps), self.depth
        members, context = np.zeros(steps), np.zeros(steps)
        for made, count in zip(self.made, self.steps, strict=True):
            members[:count] += 1
            context[1:count] += made[: count - 1]
        context[1:] -= members[1:]  # a member's newest token is not yet in its context
        context += members * self.pad

        target, draft = machine.target.cost, (machine.draft or machine.target).cost
        size, pad = float(members[0]), float(self.pad)
        work_s, fixed_s = np.empty((2, steps * (depth + 1) + self.prefills - 1))
        verifying = slice(self.last_pass(0), None, depth + 1)
        checks = verifiers(target, draft if depth else None)
        work_s[verifying] = sum(cost.decode_s(members, context, depth + 1) for cost in checks)
        fixed_s[verifying] = sum(cost.batch_s(members * (depth + 1), members) for cost in checks)
        for done in range(depth):
            work_s[1 + done :: depth + 1] = draft.decode_s(members, context + members * done)
            fixed_s[1 + done :: depth + 1] = draft.batch_s(members, members)
        if depth:
            # The draft's prefill yields the first draft, so round 1 has one draft pass fewer.
            work_s[2 : depth + 1] = work_s[1:depth].copy()
            work_s[1], fixed_s[1] = size * draft.prefill_s(pad), draft.batch_s(size * pad, size)
            work_s[depth + 1] = sum(cost.decode_s(size, size * pad, depth) for cost in checks)
            fixed_s[depth + 1] = sum(cost.batch_s(size * depth, size) for cost in checks)
        work_s[0], fixed_s[0] = size * target.prefill_s(pad), target.batch_s(size * pad, size)
        self._work_s, self._fixed_s = work_s, fixed_s

    def _ask(self, cost: PluggedCost) -> None:
        """Takes each pass's time from the user's model. As much of it is fixed as in the line fitted to that."""
        depth, prompts, seconds = self.depth, [(self.pad, 0)] * len(self.made), []
        seconds += [cost.pass_s(draft, prompts, []) for draft in (False, True)[: self.prefills]]
        for step in range(not depth, max(self.steps)):
            running = (made for made, count in zip(self.made, self.steps, strict=True) if step < count)
            contexts = [self.pad + (made.item(step - 1) - 1 if step else 0) for made in running]
            drafts = depth - (not step)
            seconds += [cost.pass_s(True, [], [(1, each + done) for each in contexts]) for done in range(drafts)]
            seconds.append(cost.pass_s(False, [], [(drafts + 1, each) for each in contexts]))
        self._fixed_s = np.minimum(self._fixed_s, seconds)
        self._work_s = np.array(seconds) - self._fixed_s
