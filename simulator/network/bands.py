"""How a cell divides its band when policies decide: by reserved parts, and the rest by weight."""

from collections.abc import Collection
from math import inf

import numpy as np

from simulator.network.transfer import Transfer
from simulator.request import Floats

SIGNALLING = inf  # the weight of a notice, which counts as much as the heaviest transfer beside it
_LEAST = 1e-9  # a weight or a part of 0 gets this much of the largest, so it waits, and goes on once it is alone
_LEAST_OF_A_STREAM = 1e-6


def policy_fractions(transfers: Collection[Transfer]) -> list[float]:
    """Each one's part of the cell. A reserved part is held even if the rest of the band is idle.

    Plans that overlap in a cell may together reserve more than all of it, and are then scaled down alike.
    """
    reserved = sum(transfer.reserved for transfer in transfers)
    stated = [transfer.weight for transfer in transfers if not transfer.reserved]
    heaviest = max((weight for weight in stated if weight < SIGNALLING), default=0.0) or 1.0
    weights = [min(max(weight / heaviest, _LEAST), 1.0) for weight in stated]
    spare, each = max(1 - reserved, _LEAST) / (sum(weights) or 1), iter(weights)
    return [transfer.reserved / max(reserved, 1) or spare * next(each) for transfer in transfers]


def weighted_shares(duties: Floats, weights: Floats) -> Floats:
    """What each stream gets while it has a token to send, where `duties` is the part of the time that each needs.

    Each of the others takes what it needs, but no more for its weight than this one gets. So the share x of stream i
    solves x + sum(min(duty_j, x weight_j / weight_i)) = 1 over the others. Those held to their weight are the ones
    that need most for it, and x is the largest answer over how many they are.
    """
    weights = np.maximum(weights / (weights.max() or 1), _LEAST_OF_A_STREAM)
    order = np.argsort(-duties / weights, kind="stable")
    others = np.arange(len(order))[:, None] != order
    held = np.pad((others * weights[order]).cumsum(axis=1), ((0, 0), (1, 0)))
    taken = np.pad((others * duties[order])[:, ::-1].cumsum(axis=1)[:, ::-1], ((0, 0), (0, 1)))
    shares: Floats = ((1 - taken) / (1 + held / weights[:, None])).max(axis=1)
    return shares
