"""The search for the highest load at which a noisy share, which need not be monotone, meets a target.

Loads stand on a ladder of whole steps, 64 to a doubling, with the scenario's own load at step 0. All seeds are run
at each step tried, which gives a mean share and its interval there. The answer is the highest step whose mean meets
the target. Its interval runs from the highest step that surely meets it, to the step from which all surely fail.
"""

from dataclasses import dataclass, field

STEPS_TO_DOUBLE = 64
_MEAN, _LOW, _HIGH = range(3)
_ROUNDING = 1e-12  # the mean of 0.9 and 1 meets 0.95


def factor(step: int) -> float:
    return float(2 ** (step / STEPS_TO_DOUBLE))


@dataclass
class Crossing:
    target: float
    lowest: int  # the ladder's ends, which are whole doublings
    highest: int
    shares: dict[int, tuple[float, float, float]] = field(default_factory=dict)  # mean, low and high, by step

    def add(self, step: int, mean: float, low: float, high: float) -> None:
        self.shares[step] = mean, low, high

    @property
    def best(self) -> int | None:
        return self._last_met(_MEAN)

    @property
    def surely_met(self) -> int | None:
        return self._last_met(_LOW)

    @property
    def surely_failed(self) -> int | None:
        """The step from which every one tried surely fails."""
        return self._next_tried(self._last_met(_HIGH))

    def next_steps(self) -> list[int]:
        """The steps to try now. None are left once the search has ended."""
        if not self.shares:
            return [min(max(0, self.lowest), self.highest)]
        top, bottom = max(self.shares), min(self.shares)
        if top < self.highest and not self._hopeless(top):
            return [top + STEPS_TO_DOUBLE]
        if bottom > self.lowest and self.best is None:
            return [bottom - STEPS_TO_DOUBLE]
        if (best := self.best) is None:
            return []
        if halfway := self._halve(best, 1):
            return halfway
        if (sure := self.surely_met) is None and bottom > self.lowest:
            return [bottom - STEPS_TO_DOUBLE]
        # An end of the interval needs less precision the further it lies from the answer.
        ends = [end for end in (sure, self._last_met(_HIGH)) if end is not None]
        return sorted({step for end in ends for step in self._halve(end, abs(end - best) // 4)})

    def _hopeless(self, top: int) -> bool:
        """Whether the share surely fails at the top two rungs, and is not rising. One dip must not end the search."""
        if (below := self.shares.get(top - STEPS_TO_DOUBLE)) is None:
            return False
        here = self.shares[top]
        return not self.meets(here[_HIGH]) and not self.meets(below[_MEAN]) and here[_MEAN] <= below[_MEAN]

    def meets(self, share: float) -> bool:
        return share >= self.target - _ROUNDING

    def _last_met(self, which: int) -> int | None:
        return max((step for step, share in self.shares.items() if self.meets(share[which])), default=None)

    def _next_tried(self, after: int | None) -> int | None:
        return min((step for step in self.shares if after is None or step > after), default=None)

    def _halve(self, met: int, precision: int) -> list[int]:
        failed = self._next_tried(met)
        return [] if failed is None or failed - met <= max(precision, 1) else [(met + failed) // 2]


@dataclass
class RoughCrossing(Crossing):
    """Finds only the answer, and that to within 2%, from a `guess` that is near it."""

    guess: int = 0

    def next_steps(self) -> list[int]:
        if not self.shares:
            return [min(max(self.guess, self.lowest), self.highest)]
        top, bottom = max(self.shares), min(self.shares)
        stride = max(top - bottom, STEPS_TO_DOUBLE // 8)
        if (best := self.best) is None:
            return [max(bottom - stride, self.lowest)] * (bottom > self.lowest)
        return [min(top + stride, self.highest)] if best == top < self.highest else self._halve(best, 2)
