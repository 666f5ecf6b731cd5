"""AD sequences kept as sums, so that a batch's time and memory are cheap to ask for."""

from functools import cache

import numpy as np

from simulator.request import Ints
from simulator.serving.continuous.kv_cache import KvLine
from simulator.serving.continuous.timing import Line


class AdGroup:
    """AD sequences on one line. Every context grows by one a pass, so sums stand for them all."""

    __slots__ = ("_block", "_unused", "kv", "line", "origins", "size")

    def __init__(self, line: Line, kv: KvLine, block_tokens: int) -> None:
        self.line, self.kv, self._block = line, kv, block_tokens
        self.size = 0
        self.origins = 0  # the sum of the contexts, less one each for every pass so far
        self._unused = np.zeros(block_tokens, np.int64)  # the unused tokens in their last blocks, by `passes % block`

    def count(self, origin: int, sign: int) -> None:
        """Adds (1) or takes out (-1) a sequence whose context is `origin` plus the passes so far."""
        self.size += sign
        self.origins += sign * origin
        self._unused += _unused(origin % self._block, self._block, sign)

    def held_bytes(self, passes: int) -> float:
        """The KV of their contexts after that many passes, in whole blocks."""
        unused = self._unused.item(passes % self._block)
        return (self.origins + passes * self.size + unused) * self.kv.token_bytes + self.size * self.kv.base_bytes


@cache
def _unused(tokens: int, block: int, sign: int) -> Ints:
    """The unused tokens in the last block of a context of that length, after it has grown by 0, 1, ... tokens."""
    return sign * (-(tokens + np.arange(block)) % block)
