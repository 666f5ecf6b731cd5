"""What the steps of a padded batch cost, in the paper's model (Qu et al., section III-D).

A *step* is a pass under AD and a round under SD. The first step includes the prefill.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from simulator.hardware.cost import Amount
from simulator.hardware.round import Round
from simulator.hardware.speculation import accepted_drafts


def steps_needed(tokens: Amount, accepted: Amount) -> Amount:
    """Rounded up, except where only rounding error lifts the quotient above a whole number."""
    return -(tokens / (accepted + 1) * (1e-12 - 1) // 1)


class StepCosts:
    """Work is one member's, and fixed time the whole batch's. `accepted` is the drafts accepted in a round."""

    def __init__(self, later: Round) -> None:
        self.later, self.depth, self.line = later, later.depth, later.line()
        # The target's prefill yields AD's first token. The draft's yields SD's first draft, which saves it a pass.
        self.first = Round(later.target, later.draft, later.depth - 1) if later.draft else None
        self.linear = all(model.linear for model in later.models)
        self.windowed = any(model.windows for model in later.models)
        self.lone_fixed_s = later.fixed_s(1.0)
        self._prefill_extra_s = self.first_fixed_s(1.0, 1.0) - self.lone_fixed_s
        self._first_line = self.first and self.first.line()
        self._fixed_by_size = np.zeros(0)

    @staticmethod
    @lru_cache(maxsize=256)
    def of(later: Round) -> "StepCosts":
        return StepCosts(later)

    def prefill_s(self, pad: Amount) -> Amount:
        return sum(model.prefill_s(pad) for model in self.later.models)  # type: ignore[return-value]

    def first_s(self, pad: Amount) -> Amount:
        """The work of a member's first step."""
        if not (self.first and self._first_line):
            return self.later.target.prefill_s(pad)
        if self.windowed:
            return self.prefill_s(pad) + self.first.work_s(pad * 0 + 1, pad)
        return self.prefill_s(pad) + self._first_line.slope_s * pad + self._first_line.base_s

    def later_s(self, steps: Amount, context: Amount, accepted: Amount) -> Amount:
        """The work of a member's next `steps` steps, from `context`."""
        if self.windowed:
            return self.later.work_s(steps, context, accepted + 1)
        return steps * (self.line.base_s + self.line.slope_s * (context + (steps - 1) / 2 * (accepted + 1)))

    def prefill_fixed_s(self, size: Amount, pad: Amount) -> Amount:
        return sum(model.batch_s(size * pad, size) for model in self.later.models)  # type: ignore[return-value]

    def first_fixed_s(self, size: Amount, pad: Amount) -> Amount:
        """The fixed time of the first step of a batch of that size."""
        fixed_s = self.prefill_fixed_s(size, pad)
        return fixed_s + self.first.fixed_s(size) if self.first else fixed_s

    def fixed_by_size(self, most: int) -> NDArray[np.float64]:
        """The fixed time of a later step with 0, 1, ... `most` members."""
        if len(self._fixed_by_size) <= most:
            sizes = np.arange(2.0 * most + 1)
            self._fixed_by_size = self.later.fixed_s(sizes) * (sizes > 0)
        return self._fixed_by_size[: most + 1]

    def later_fixed_s(self, steps: Sequence[float]) -> float:
        """The fixed time of the later steps of a batch whose members have that many each."""
        if self.linear:
            return max(steps, default=0) * self.lone_fixed_s
        return float(np.diff(self.fixed_by_size(len(steps))) @ sorted(steps, reverse=True))

    def linear_fixed_s(self, steps: Amount) -> Amount:
        """The fixed time of all the passes of a batch that takes that many steps, if the costs are `linear`."""
        return steps * self.lone_fixed_s + (steps > 0) * self._prefill_extra_s

    def alone_s(self, prompt: Amount, output: Amount, acceptance: Amount) -> Amount:
        """One request's time with the GPU to itself."""
        accepted = accepted_drafts(acceptance, self.depth)
        later = steps_needed(output, accepted) - 1
        work_s = self.first_s(prompt) + self.later_s(later, prompt + accepted, accepted)
        return work_s + self.first_fixed_s(prompt * 0 + 1.0, prompt) + later * self.lone_fixed_s
