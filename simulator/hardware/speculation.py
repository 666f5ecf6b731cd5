"""What a round of speculative decoding yields."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate
from operator import mul

from simulator.hardware.cost import Amount


def accepted_drafts(acceptance: Amount, depth: int) -> Amount:
    """The mean number of drafts accepted a round: A + A^2 + ... + A^depth."""
    accepted = acceptance * 0.0
    for _ in range(depth):
        accepted = acceptance * (1 + accepted)
    return accepted


def tokens_a_round(acceptance: Amount, depth: int) -> Amount:
    """Those accepted, and the target's own."""
    return 1 + accepted_drafts(acceptance, depth)


def even_acceptance(by_position: Sequence[float], depth: int) -> float:
    """The one chance for every draft that yields as many tokens a round as these, of which the last repeats."""
    chances = (by_position[min(place, len(by_position) - 1)] for place in range(depth))
    accepted, steps = sum(accumulate(chances, mul)), 10**9
    return bisect_left(range(steps), accepted, key=lambda step: accepted_drafts(step / steps, depth)) / steps
