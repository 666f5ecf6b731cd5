"""How long passes take on a share of a GPU, and how two batches slow each other. See docs/model/serving.md."""

from dataclasses import replace
from functools import lru_cache
from math import inf
from typing import Any, Literal, NamedTuple

import numpy as np

from simulator.hardware.cost import Matrices, PassCost, Window
from simulator.hardware.machine import LoadedModel, Machine
from simulator.hardware.round import Round

Sharing = Literal["partitioned", "ideal", "time-slice"]

# Fitted by `python -m benchmarks.sharing`. On a share z of a card's multiprocessors:
ARITHMETIC_POWER = 0.79  # arithmetic goes z ** this as fast
READING_POWER = 3.4  # and everything else 1 - (1 - z) ** this as fast
CEILING = 0.8  # the part of the card's peak bandwidth that batches reach together


def reading_speed(share: Any) -> Any:
    """A few multiprocessors can draw most of the bandwidth, so a pass that mostly reads hardly needs its share."""
    return 1 - (1 - share) ** READING_POWER


class Demand(NamedTuple):
    """What passes ask of a whole GPU, as numbers or as arrays. Only `partitioned` sharing reads the last two."""

    work_s: Any  # the sequences' own
    fixed_s: Any
    arithmetic_s: Any = 0.0  # which is part of `work_s`
    reading_s: Any = 0.0  # for which they would fill the bandwidth that batches share

    def on_share_s(self, share: Any, sharing: Sharing) -> Any:
        """Their time with nothing else on the GPU."""
        if sharing == "ideal":
            return self.work_s / share + self.fixed_s
        if sharing == "time-slice":
            return (self.work_s + self.fixed_s) / share
        speed = reading_speed(share)
        arithmetic_speed = np.minimum(share**ARITHMETIC_POWER, speed)
        return (self.work_s + self.fixed_s) / speed + self.arithmetic_s * (1 / arithmetic_speed - 1 / speed)

    def held_s(self) -> Any:
        """`reading_s`, but never more than the passes' own time: a card that was measured to read faster can."""
        return np.minimum(self.reading_s, self.work_s + self.fixed_s)

    def contention_s(self, share: Any) -> Any:
        """The most that they can be stretched by any batch on the rest of the GPU, and the most that they stretch it.

        At any moment they ask for at most `reading_speed(share)` of the bandwidth, and the other batch likewise. The
        stretch is convex in what they ask, so it is worst when they do all their reading at that pace.
        """
        speed = reading_speed(share)
        return self.held_s() * ((speed + reading_speed(1 - share) - 1) / speed)


class RoundParts(NamedTuple):
    """A round three times over, with costs that give the parts of a `Demand`."""

    whole: Round
    arithmetic: Round
    reading: Round


@lru_cache(maxsize=64)
def round_parts(machine: Machine, depth: int) -> RoundParts:
    whole, rate = machine.round(depth), shared_bytes_per_s(machine)
    models = [machine.target, machine.draft] if machine.draft and depth else [machine.target]

    def round_of(target: PassCost, draft: PassCost | None = None) -> Round:
        return Round(target, draft, whole.depth)

    arithmetic = round_of(*(_arithmetic(model.cost) for model in models))
    return RoundParts(whole, arithmetic, round_of(*(_reading(model, rate) for model in models)))


def shared_bytes_per_s(machine: Machine) -> float:
    """The most that batches read together. It is never below the pace of the target's own passes.

    That pace is all that is known where pass times are given in the paper's terms, with no cost for reading.
    """
    cost = machine.target.cost
    lone = machine.target.read_bytes(1.0) / cost.fixed_s if cost.fixed_s else inf
    peak = (machine.bandwidth_bytes_per_s or 0) / machine.slowdown if cost.context_s else 0
    return max(CEILING * peak, lone)


def _arithmetic(cost: PassCost) -> PassCost:
    return replace(
        cost.slowed(0),
        token_s=cost.token_s,
        pair_s=cost.pair_s,
        overlap_s=max(cost.overlap_s, 0),
        windows=tuple(window._replace(context_s=0) for window in cost.windows),
        matrices=(),
        curve=(),
    )


def _reading(model: LoadedModel, bytes_per_s: float) -> PassCost:
    kv_byte_s = 1 / bytes_per_s if model.cost.context_s else 0
    return replace(
        model.cost.slowed(0),
        fixed_s=model.read_bytes(1.0) / bytes_per_s,
        context_s=model.kv_bytes * kv_byte_s,
        overlap_s=-2 * model.state_bytes * kv_byte_s,  # it is read and written
        windows=tuple(Window(tokens, 0, kv_bytes * kv_byte_s) for tokens, kv_bytes in model.kv_windows),
        matrices=tuple(Matrices(weight_bytes / bytes_per_s, 0, used) for weight_bytes, used in model.experts),
        softness=1,
        curve=(),
    )
