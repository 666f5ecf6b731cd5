"""SD sequences kept as sums, for each pass to come. Their draws are fixed, so their rounds are known as they join."""

from bisect import bisect_left
from dataclasses import dataclass
from functools import cache

import numpy as np

from simulator.request import Floats
from simulator.serving.continuous.kv_cache import KvCache
from simulator.serving.continuous.sequence import Sequence
from simulator.serving.continuous.timing import StepTimer

_STRETCH = 512  # tokens that are planned at once; a change of depth wastes the rest
_PASSES = 8 * _STRETCH  # that the sums have room for


@dataclass(slots=True)
class Stretch:
    """A sequence's next rounds."""

    start: int  # the count of passes before the first
    made: bytes  # the tokens that each makes
    rows: Floats  # what each adds to the sums
    ends: bool  # the last completes the sequence
    left: int  # its tokens, after the rounds that are...
    counted: int = 0

    def catch_up(self, sequence: Sequence, passes: int) -> int:
        """Counts its drafts up to that many passes, and returns its tokens left."""
        if made := self.made[self.counted : passes - self.start]:
            tokens, whole = sum(made), sequence.depth + 1
            self.left -= tokens
            self.counted += len(made)
            sequence.drafted = True
            sequence.accepted += tokens - len(made)
            sequence.refused += len(made) - made.count(whole) - (not self.left and made[-1] < whole)
        return self.left


class SdRounds:
    """`work`, `mixed_work` and `held_bytes` are by the count of passes before each, less `zero`.

    The second is what a pass costs on top if it also prefills. Ticks are floats here, and so exact up to hours a pass.
    """

    def __init__(self, timer: StepTimer, kv: KvCache) -> None:
        self._timer, self._kv = timer, kv
        self.depths: tuple[int, ...] = ()  # in order
        self.zero, self._sums = -_PASSES, np.zeros((0, 3))
        self._tables: dict[int, Floats] = {}

    def add(self, sequence: Sequence, left: int, passes: int) -> Stretch:
        request, depth = sequence.request, sequence.depth
        # What a round would make, by the tokens made so far in this stretch.
        yields = sequence.draft_runs[left : left - _STRETCH if left > _STRETCH else 0 : -1].translate(_yields(depth))
        context, starts, done, count = request.input_tokens + request.output_tokens - 1 - left, [], 0, len(yields)
        while done < count:
            starts.append(done)
            done += yields[done]
        made = np.frombuffer(yields, np.uint8).take(places := np.fromiter(starts, np.intp, len(starts))).tobytes()
        if (table := self._tables.get(depth)) is None or len(table) < context + count:
            table = self._tables[depth] = self._table(depth, 2 * (context + count))
        if passes - self.zero >= _PASSES - _STRETCH:
            self._move_to(passes)
        rows, at, place = table[context:].take(places, 0), passes - self.zero, bisect_left(self.depths, depth)
        sums = self._sums[at : at + len(made)]
        sums += rows
        self.depths = (*self.depths[:place], depth, *self.depths[place:])
        return Stretch(passes, made, rows, done == left, left)

    def remove(self, sequence: Sequence, stretch: Stretch, passes: int) -> int:
        """Returns its tokens left."""
        if unused := len(stretch.made) - (passes - stretch.start):
            self._sums[passes - self.zero : passes - self.zero + unused] -= stretch.rows[-unused:]
        place = self.depths.index(sequence.depth)
        self.depths = self.depths[:place] + self.depths[place + 1 :]
        return stretch.catch_up(sequence, passes)

    def _move_to(self, passes: int) -> None:
        coming = self._sums[passes - self.zero :]
        self.zero, self._sums = passes, np.zeros((_PASSES, 3))
        self._sums[: len(coming)] = coming
        self.work, self.mixed_work, self.held_bytes = (column.data for column in self._sums.T)

    def _table(self, depth: int, size: int) -> Floats:
        """What a round adds to the sums, by context. Its KV counts every draft, in whole blocks."""
        table, start, block = np.empty((size, 3)), 0, self._kv.block_tokens
        while start < size:
            line, kv = self._timer.line(depth, start), self._kv.line(True, start)
            contexts = np.arange(start, min(line.until, size), dtype=float)
            held = contexts + (depth + 1)
            held_bytes = kv.base_bytes + (held + -held % block) * kv.token_bytes
            table[start : start + len(contexts)] = np.c_[
                line.base + line.slope * contexts, line.mixed * held, held_bytes
            ]
            start = line.until
        return table


@cache
def _yields(depth: int) -> bytes:
    """From the drafts that would be accepted in a row to the tokens that a round makes."""
    return bytes(min(run, depth) + 1 for run in range(256))
