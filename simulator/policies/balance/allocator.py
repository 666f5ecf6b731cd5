"""BALANCE, and the baselines, ablations and control that are the same algorithm on other grids."""

from functools import lru_cache
from typing import Annotated, ClassVar

from pydantic import AfterValidator, Field

from simulator.policies.api.plan_rules import LEAST_SHARE
from simulator.policies.api.problem import Plan, Problem
from simulator.policies.balance.split import Split
from simulator.scenario.limits import MAX_GRID_POINTS
from simulator.validation import Fraction, Section


def _usable(share: float) -> float:
    if 0 < share < LEAST_SHARE or 0 < round(1 - share, 12) < LEAST_SHARE:
        raise ValueError(f"should be 0, 1, or at least {LEAST_SHARE:g} from both, not {share!r}")
    return share


Grid = Annotated[list[Annotated[Fraction, AfterValidator(_usable)]], Field(min_length=1, max_length=MAX_GRID_POINTS)]
TENTHS = [step / 10 for step in range(11)]
_HALF = (0.5,)

split = lru_cache(maxsize=32)(Split)


class Allocator(Section):
    keeps_views: ClassVar[bool] = False


class Balance(Allocator):
    """The paper's algorithm: an AD batch and an SD batch that split the GPU."""

    compute_shares: Grid = TENTHS  # z, the AD batch's share of compute
    memory_shares: Grid = TENTHS  # lambda, its share of the memory that the weights leave

    needs_draft: ClassVar[bool] = True

    def plan(self, problem: Problem) -> Plan:
        return split(tuple(self.compute_shares), tuple(self.memory_shares)).plan(problem)


class AdOnly(Allocator):
    """The paper's baseline: a largest AD batch, and no draft model."""

    uses_draft: ClassVar[bool] = False

    def plan(self, problem: Problem) -> Plan:
        return split((1,), (1,)).plan(problem)


class SdOnly(Allocator):
    """The paper's baseline: a largest SD batch. Only requests too long for the draft use AD."""

    needs_draft: ClassVar[bool] = True
    always_drafts: ClassVar[bool] = True

    def plan(self, problem: Problem) -> Plan:
        return split(tuple(TENTHS), tuple(TENTHS), strict=True).plan(problem)


class EqualCompute(Allocator):
    """The paper's ablation: BALANCE with half of the compute for each batch."""

    memory_shares: Grid = TENTHS

    needs_draft: ClassVar[bool] = True
    lone_share: ClassVar[float] = 0.5

    def plan(self, problem: Problem) -> Plan:
        return split(_HALF, tuple(self.memory_shares)).plan(problem)


class EqualMemory(Allocator):
    """The paper's ablation: BALANCE with half of the KV memory for each batch."""

    compute_shares: Grid = TENTHS

    needs_draft: ClassVar[bool] = True

    def plan(self, problem: Problem) -> Plan:
        return split(tuple(self.compute_shares), _HALF).plan(problem)


class EqualBoth(Allocator):
    """The paper's ablation: BALANCE with half of the compute and of the KV memory for each batch."""

    needs_draft: ClassVar[bool] = True
    lone_share: ClassVar[float] = 0.5

    def plan(self, problem: Problem) -> Plan:
        return split(_HALF, _HALF).plan(problem)


class TwoAd(Allocator):
    """The control: BALANCE's algorithm with two AD batches, and no draft model."""

    compute_shares: Grid = TENTHS
    memory_shares: Grid = TENTHS

    uses_draft: ClassVar[bool] = False

    def plan(self, problem: Problem) -> Plan:
        return split(tuple(self.compute_shares), tuple(self.memory_shares), "ad").plan(problem)
