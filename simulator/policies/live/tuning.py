"""The constants of `live`. docs/live.md says how they were chosen."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    caution: float = 2.6  # the weight of a member's miss, whose GPU time is lost with it, against a refusal
    price: float = 0.7  # the factor on prices at admission, in a batch as large as planned
    discount: float = 1.45  # how fast that falls as the batch empties
    patience: float = 1.5  # how much dearer a request counts if it can wait long
    pace_price: float = 0.45  # of a second of extra passes, against a second's worth of the requests served
    spread: float = 0.32  # by how much each resource is varied to find its price
