"""The constants of `live`. docs/live.md says how they were chosen."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    spread: float = 0.16  # of the logarithm of the time that a request will take, were its length known
    caution: float = 1.5  # the seconds by which a second of new work delays the members
    tolerance: float = 0.02  # in misses: the harm for which no request is held back, or the part of arrivals shut out
    latency_price: float = 0.0007  # in misses, of a second for one request; it settles what the limits do not
    horizon_s: float = 0.4  # a held request is judged this much later, and the members are reviewed this often
    burst_s: float = 4.0  # how long a burst lasts: load is remembered, and waiting prompts worked off, over this time
