"""Measured forward passes, and what the cost model makes of them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from simulator.hardware.cost import PassCost
from simulator.tables import read_table

Floats = NDArray[np.float64]
_COUNTS = ("prefill_tokens", "prefill_context", "prefill_sequences", "decode_sequences", "decode_context")


@dataclass(frozen=True)
class MeasuredPasses:
    """The columns of a file for `calibrate`."""

    prefill_tokens: Floats
    prefill_context: Floats
    prefill_sequences: Floats
    decode_sequences: Floats
    decode_context: Floats
    seconds: Floats

    def __len__(self) -> int:
        return len(self.seconds)

    def __getitem__(self, rows: NDArray[np.bool_]) -> "MeasuredPasses":
        return MeasuredPasses(*(column[rows] for column in vars(self).values()))

    @property
    def prefills(self) -> NDArray[np.bool_]:
        return self.prefill_tokens * self.prefill_sequences > 0

    @property
    def new_tokens(self) -> Floats:
        return self.prefill_tokens * self.prefill_sequences + self.decode_sequences

    def shapes(self) -> NDArray[np.intp]:
        """Numbers the passes from 0, so that repeats of one pass share a number."""
        counts = np.column_stack([getattr(self, column) for column in _COUNTS])
        return np.unique(counts, axis=0, return_inverse=True)[1].ravel()

    def predicted_s(self, cost: PassCost) -> Floats:
        decodes = self.decode_sequences, self.decode_sequences * self.decode_context
        decode_s = np.where(self.prefills, cost.decode_s(*decodes, mixed=True), cost.decode_s(*decodes))
        prefill_s = self.prefill_sequences * cost.prefill_s(self.prefill_tokens, self.prefill_context)
        return cost.batch_s(self.new_tokens) + prefill_s + decode_s

    def errors(self, cost: PassCost) -> Floats:
        """By how much of its measured time each pass is predicted too long."""
        return self.predicted_s(cost) / self.seconds - 1


def read_passes(path: Path) -> MeasuredPasses:
    table = read_table(path, (*_COUNTS, "seconds"))
    # Counts need not be whole, since means will do, so it is the seconds that tell decimals from thousands.
    counts = {column: table.numbers(column, low=0, high=1e8, marked_like="seconds") for column in _COUNTS}
    passes = MeasuredPasses(**counts, seconds=table.numbers("seconds", low=1e-6, high=3600))
    has_prompt = (passes.prefill_sequences > 0) | (passes.prefill_tokens == 0)
    table.require(has_prompt, "prefill_sequences", "above 0 where prefill_tokens is")
    table.require(passes.new_tokens > 0, "decode_sequences", "above 0 in a pass that prefills nothing")
    return passes
