"""The constants of `live`. docs/live.md says how they were chosen."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    spread: float = 0.16  # of the logarithm of the time that a request will take, were its length known
    caution: float = 1.5  # the seconds by which a second of new work delays the members
    horizon_s: float = 0.4  # a held request is judged this much later, and the members are reviewed this often
    tolerance: float = 0.02  # in misses: the harm for which no request is held back
    latency_price: float = 0.002  # in misses, of a second for one request; it settles what the limits do not
    price: float = 0.8  # the factor on the prices under overload
    memory_s: float = 10.0  # how long the recent load is remembered
    relief: float = 0.1  # the part of an unusual risk that is expected to pass within `horizon_s`
    drain_s: float = 2.0  # within which the prompts that wait are to be computed
    least_excess: float = 0.05  # the part of the arrivals that must be shut out for there to be prices
