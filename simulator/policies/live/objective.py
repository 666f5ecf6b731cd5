"""What `live` minimises: the requests expected to miss, present and to come. docs/live.md has these equations."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from math import tanh
from operator import attrgetter

from simulator.policies.live.costs import Passes
from simulator.policies.live.estimate import Service
from simulator.policies.live.tuning import Tuning

LATENCY_PRICE = 5e-3  # of a second for one request; it settles what little else does
_JITTER_VAR = 0.02**2  # of every finish, in seconds squared, from what the estimates leave out
SAFE = 4.0  # standard deviations of slack, past which a miss has a chance of 0.1%
GAP_USED = 0.9  # the part of a limit on gaps that a pass may take; the rest is for the radio's jitter


@dataclass(slots=True, frozen=True)
class ShadowPrices:
    """In arrivals displaced."""

    work: float = 0.0  # lambda: of a second of the GPU
    memory: float = 0.0  # mu: of a byte for a second
    pace: float = 0.0  # pi: of a second that goes on passes which the expected load has no use for
    spare: float = 1.0  # 1 - rho: the part of the GPU's time that this load leaves for the passes' fixed time
    members: float = 1.0  # in the batch under that load


@dataclass(slots=True)
class Conditions:
    """What holds for every request alike."""

    passes: Passes
    prices: ShadowPrices
    room_bytes: float
    tuning: Tuning

    @property
    def caution(self) -> float:
        """The weight of a member's miss, at least a refusal's. A delay grows by the work that arrives during it."""
        return max(self.tuning.caution / self.prices.spare, 1.0)


def load(members: Iterable[Service], fixed_s: list[float]) -> tuple[float, float, int]:
    """S, P and the deepest depth."""
    stall_s, work_s, deepest = 0.0, 0.0, 0
    for member in members:
        stall_s += member.stall_s
        work_s += member.work_s
        if member.depth > deepest:
            deepest = member.depth
    return stall_s, fixed_s[deepest] + work_s, deepest


def slack(service: Service, stall_s: float, pass_s: float) -> tuple[float, float]:
    """The mean of D - S - k P, and its standard deviation."""
    of_length_s = service.due_std_s - service.passes_std * pass_s
    variance = of_length_s * of_length_s + service.rounds_var * (pass_s * pass_s) + _JITTER_VAR
    return service.due_s - stall_s - service.passes * pass_s, variance**0.5


def miss(mean_s: float, std_s: float, tanh: Callable[[float], float] = tanh) -> float:
    """The chance that slack is below 0. This logistic curve is within 0.01 of the normal distribution's."""
    return 0.5 - 0.5 * tanh(0.851 * mean_s / std_s)


def displaced(service: Service, fixed_s: float, prices: ShadowPrices) -> float:
    """The arrivals that a request's work, memory and pace will shut out, if a pass's fixed time is `fixed_s`."""
    passes, allowed_s = service.passes, service.due_s - service.stall_s
    cost = prices.work * (service.stall_s + passes * service.work_s)
    if prices.memory:
        cost += (
            prices.memory / prices.spare * fixed_s * passes * (service.end_bytes - service.growth_bytes * passes / 2)
        )
    if allowed_s > passes * service.gap_s:
        allowed_s = passes * service.gap_s
    extra_s = passes * fixed_s - prices.spare * allowed_s if allowed_s > 0 else passes * fixed_s
    return cost + prices.pace * extra_s if extra_s > 0 else cost


def peak_bytes(members: list[Service], enough_bytes: float = 0.0) -> float:
    """The most KV that they will hold at once, or a bound on that if it is within `enough_bytes`."""
    if (bound := sum([member.end_bytes for member in members])) <= enough_bytes:
        return bound
    # Each grows until it ends, so the peak is just before one does.
    peak = start = growth = 0.0
    for member in sorted(members, key=attrgetter("passes"), reverse=True):
        start += member.end_bytes - member.growth_bytes * member.passes
        growth += member.growth_bytes
        if (held := start + growth * member.passes) > peak:
            peak = held
    return peak
