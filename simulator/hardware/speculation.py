"""What a round of speculative decoding yields, and what it costs."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate
from operator import mul
from typing import NamedTuple

from simulator.hardware.cost import Amount, PassCost


def accepted_drafts(acceptance: Amount, depth: int) -> Amount:
    """The mean number of drafts accepted a round: A + A^2 + ... + A^depth."""
    accepted = acceptance * 0.0
    for _ in range(depth):
        accepted = acceptance * (1 + accepted)
    return accepted


def tokens_a_round(acceptance: Amount, depth: int) -> Amount:
    """Those accepted, and the target's own."""
    return 1 + accepted_drafts(acceptance, depth)


def verifiers(target: PassCost, draft: PassCost | None) -> tuple[PassCost, ...]:
    """The models that compute a round's drafts again, together, once they are all made."""
    return (target, draft) if draft and draft.mirrors else (target,)


def round_batch_s(target: PassCost, draft: PassCost | None, drafts: int, sequences: Amount) -> Amount:
    """The `batch_s` of a round's passes. Verifying more tokens touches more experts, and hides more of the reading."""
    verifying_s = target.batch_s(sequences * (drafts + 1), sequences)
    if draft and draft.mirrors:
        verifying_s = verifying_s + draft.batch_s(sequences * (drafts + 1), sequences)
    return verifying_s + drafts * draft.batch_s(sequences, sequences) if draft else verifying_s


def rounds_work_s(
    target: PassCost, draft: PassCost, drafts: int, rounds: Amount, context: Amount, stride: Amount
) -> Amount:
    """One sequence's work over that many rounds, whose contexts rise from `context` by `stride` each."""
    verifying_s = sum(cost.run_s(rounds, context, stride, drafts + 1) for cost in verifiers(target, draft))
    return verifying_s + drafts * draft.run_s(rounds, context, stride)


class RoundCost(NamedTuple):
    """One round of one sequence: `base_s` of work plus `slope_s` for each token of context, alone in its passes of
    `fixed_s`. In a larger batch, those take `round_batch_s`.
    """

    base_s: float
    slope_s: float
    fixed_s: float

    @classmethod
    def of(cls, target: PassCost, draft: PassCost | None, drafts: int, context: int = 0) -> "RoundCost":
        """`drafts` draft passes and then the target's pass. With none, that is a pass of AD.

        The line holds around `context`, as far as each model's `linear_until(context)`.
        """
        verifier, drafter = target.linear_at(context), draft.linear_at(context) if draft else None

        def work_s(tokens: float) -> float:
            drafting_s = sum(drafter.decode_s(1.0, tokens + done) for done in range(drafts)) if drafter else 0
            return drafting_s + sum(cost.decode_s(1.0, tokens, drafts + 1) for cost in verifiers(verifier, drafter))

        fixed_s = round_batch_s(target, draft, drafts, 1.0)
        return cls(work_s(0), (work_s(2**20) - work_s(0)) / 2**20, fixed_s)

    def work_s(self, steps: Amount, context: Amount, accepted: Amount) -> Amount:
        """The work of `steps` rounds from `context`, each of which adds `accepted` + 1 tokens."""
        return steps * (self.base_s + self.slope_s * (context + (steps - 1) / 2 * (accepted + 1)))


def even_acceptance(by_position: Sequence[float], depth: int) -> float:
    """The one chance for every draft that yields as many tokens a round as these, of which the last repeats."""
    chances = (by_position[min(place, len(by_position) - 1)] for place in range(depth))
    accepted, steps = sum(accumulate(chances, mul)), 10**9
    return bisect_left(range(steps), accepted, key=lambda step: accepted_drafts(step / steps, depth)) / steps
