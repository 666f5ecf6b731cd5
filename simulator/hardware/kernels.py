"""What a card's kernels achieve of its data sheet's peaks: as measured on it, or else on its nearest kin.

kernels.toml has an `Achieved` for each precision of `matrices` and `experts`, and for `attention`. Its `all_reduce`, by
the count of cards, has a `start_s` and the `link_share` that it reaches of the link's peak.
"""

import tomllib
from collections.abc import Mapping, Set
from dataclasses import dataclass
from functools import cache
from math import log
from pathlib import Path
from typing import Any, Literal, NamedTuple

# The bits at which a card multiplies: "mixed" is 4-bit weights by 8-bit activations. Narrow weights for which it has
# no arithmetic are widened to 16 bits as they are read.
Arithmetic = Literal["16", "8", "4", "mixed", "widened"]

KERNELS = Path(__file__).with_name("kernels.toml")
SHEET = "bandwidth_bytes_per_s", "flops_per_s", "link_bytes_per_s", "power_limit_w"  # of a measured card, for its kin
NVLINK_BYTES_PER_S = 300e9  # the slowest


class Achieved(NamedTuple):
    """By one call of a kernel."""

    start_s: float  # with nothing to do
    bandwidth_share: float
    flops_share: float
    value_bytes: float = 0.0  # moved for each value that a token takes into or out of it


@cache
def measured() -> dict[str, dict[str, Any]]:
    """The figures that `python -m benchmarks.refit` writes, by card."""
    return tomllib.loads(KERNELS.read_text(encoding="utf-8"))


def nearest(bandwidth_bytes_per_s: float, link_bytes_per_s: float, narrow: Set[str]) -> str:
    """The measured card most like this: by its kind of link, then its `narrow` arithmetic, then its bandwidth."""

    def distance(name: str) -> tuple[bool, int, float]:
        card = measured()[name]
        return (
            (card["sheet"]["link_bytes_per_s"] >= NVLINK_BYTES_PER_S) != (link_bytes_per_s >= NVLINK_BYTES_PER_S),
            len(narrow ^ (card["matrices"].keys() - {"16"})),
            abs(log(card["sheet"]["bandwidth_bytes_per_s"] / bandwidth_bytes_per_s)),
        )

    return min(measured(), key=distance)


@dataclass(frozen=True)
class Kernels:
    """A measured card's figures, as they apply to a card that holds `clock` times its share of the peak FLOP/s."""

    figures: Mapping[str, Any]
    clock: float = 1.0

    @classmethod
    def of(cls, name: str, flops_per_s: float | None, power_limit_w: float | None) -> "Kernels":
        """Under dense arithmetic a card slows until it is within its power limit.

        Power is assumed to rise with the square of the clock, and no card to pass its peak unless it was seen to.
        """
        figures = measured()[name]
        if not (flops_per_s and power_limit_w):
            return cls(figures)
        joules_per_flop = figures["sheet"]["power_limit_w"] / figures["sheet"]["flops_per_s"]
        clock = (power_limit_w / flops_per_s / joules_per_flop) ** 0.5
        return cls(figures, min(clock, max(1 / figures["matrices"]["16"]["flops_share"], 1)))

    @property
    def softness(self) -> float:
        return float(self.figures["softness"])

    def matrices(self, arithmetic: Arithmetic) -> Achieved:
        return self._achieved(self.figures["matrices"], arithmetic)

    def experts(self, arithmetic: Arithmetic) -> Achieved:
        return self._achieved(self.figures["experts"], arithmetic)

    @property
    def mixed_ratio(self) -> float | None:
        """How much more slowly it reads context in a pass that also prefills, if that was measured."""
        return self.figures["attention"].get("mixed_ratio")  # type: ignore[no-any-return]

    def has_experts(self, arithmetic: Arithmetic) -> bool:
        return arithmetic in self.figures["experts"]

    def attention(self, kv_bits: float) -> Achieved:
        own = self.figures["attention"]
        share = own.get(f"bandwidth_share_{8 if kv_bits < 16 else 16}", own["bandwidth_share_16"])
        return Achieved(own["start_s"], share, own["flops_share"] * self.clock)

    def all_reduce(self, gpus: int) -> tuple[float, float]:
        """Its seconds with nothing to send, and the share of the link's peak that it reaches.

        Between the measured counts of cards it takes the next. Beyond them, the start grows with the rounds of a tree.
        """
        counts = sorted(map(int, self.figures["all_reduce"]))
        count = next((count for count in counts if count >= gpus), counts[-1])
        own = self.figures["all_reduce"][str(count)]
        return own["start_s"] * max(log(gpus) / log(count), 1), own["link_share"]

    def _achieved(self, by_arithmetic: Mapping[str, Any], arithmetic: Arithmetic) -> Achieved:
        """Shares differ more between cards than between precisions, so one that is missing takes the card's widest."""
        wanted = "4" if arithmetic == "mixed" else arithmetic
        own = next(by_arithmetic[each] for each in (wanted, "16", "8") if each in by_arithmetic)
        return Achieved(own["start_s"], own["bandwidth_share"], own["flops_share"] * self.clock, own["value_bytes"])
