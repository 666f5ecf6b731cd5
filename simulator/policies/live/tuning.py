"""The constants of `live`. docs/live.md says how they were chosen."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    caution: float = 0.85  # the weight of a member's miss against a refusal, were all the GPU's time spare
    price: float = 0.7  # the factor on prices at admission, under load and in a batch as large as planned
    discount: float = 1.45  # how fast that falls as the batch empties
    patience: float = 1.0  # how much more the harm that a request does to others counts, if it can wait long
    headroom: float = 0.87  # the part of the time that the expected load leaves which is counted on
    pace_price: float = 0.42  # of a second of extra passes, against the requests served in a second
    spread: float = 0.38  # by how much each resource is varied to find its price
