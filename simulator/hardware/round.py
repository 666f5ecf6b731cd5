"""A round of decoding, as a list of forward passes. Every timer and every closed form is a sum over this list."""

from dataclasses import replace
from typing import NamedTuple

from simulator.clock import NEVER
from simulator.hardware.cost import Amount, PassCost

# The places of the passes that check a round's drafts. Those that make them count from 0.
CHECK, MIRROR = -1, -2


class Pass(NamedTuple):
    """One sequence's part in one forward pass."""

    place: int  # sequences at different depths share the passes that have the same place
    cost: PassCost
    tokens: int  # new ones
    ahead: int = 0  # the round's earlier drafts, which this pass has in its context

    @property
    def of_draft(self) -> bool:
        return self.place != CHECK


class RoundLine(NamedTuple):
    """One sequence's work in a round is `base_s` plus `slope_s` for each token of context, below `until`."""

    base_s: float
    slope_s: float
    until: int


class Round:
    """The draft makes `depth` tokens, and the target checks them and adds its own. AD is a round with no draft."""

    def __init__(self, target: PassCost, draft: PassCost | None = None, depth: int = 0) -> None:
        self.target, self.draft, self.depth = target, draft, depth
        self.passes = [Pass(done, draft, 1, done) for done in range(depth)] if draft else []
        if draft and draft.in_blocks and depth:  # the newest token, and a blank for each draft
            self.passes = [Pass(0, draft, depth + 1)]
        checker = replace(target, fixed_s=target.fixed_s + target.check_s, check_s=0) if depth else target
        self.passes.append(Pass(CHECK, checker, depth + 1))
        if draft and draft.mirrors:
            self.passes.append(Pass(MIRROR, draft, depth + 1))

    @property
    def models(self) -> tuple[PassCost, ...]:
        """Each of them prefills the prompt."""
        return (self.target, self.draft) if self.draft else (self.target,)

    def fixed_s(self, sequences: Amount) -> Amount:
        """The part of a round of that many sequences that does not depend on their contexts."""
        return sum(each.cost.batch_s(sequences * each.tokens, sequences) for each in self.passes)  # type: ignore[return-value]

    def work_s(self, rounds: Amount, context: Amount, stride: Amount | float = 1) -> Amount:
        """One sequence's work over that many rounds, whose contexts rise from `context` by `stride` each."""
        return sum(each.cost.run_s(rounds, context + each.ahead, stride, each.tokens) for each in self.passes)  # type: ignore[return-value]

    def line(self, context: int = 0) -> RoundLine:
        """The straight line that holds at this context. It bends where a sliding window fills."""
        base_s = slope_s = 0.0
        until, far = NEVER, 2**20
        for _, cost, tokens, ahead in self.passes:
            straight = cost.linear_at(context + ahead)
            start_s = straight.decode_s(1.0, float(ahead), tokens)
            base_s += start_s
            slope_s += (straight.decode_s(1.0, float(far + ahead), tokens) - start_s) / far
            if (bend := cost.linear_until(context + ahead)) < NEVER:
                until = min(until, bend - ahead)
        return RoundLine(base_s, slope_s, until)
